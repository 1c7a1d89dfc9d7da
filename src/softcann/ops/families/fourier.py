"""The short-time Fourier transform, through NumPy's FFT."""

from functools import partial

import numpy as np

from softcann import graph
from softcann.graph import Value
from softcann.graph.promotion import complex_of
from softcann.ops.checks import expect, expect_shape
from softcann.ops.operator import operator


@operator("Stft", order="dtypes same_dtype ordinary_formats shapes")
def stft(
    x: Value,
    window: Value | None,
    size: int,
    hop: int,
    window_size: int,
    is_normalised: bool,
    is_one_sided: bool,
    returns_complex: bool,
) -> Value:
    """The spectrum of each frame of a signal, as (..., frequency, frame). In C its name is `aclStft`.

    Unlike PyTorch, it never pads the signal to centre the frames.
    """
    expect(x.ndim in (1, 2), f"self has shape {list(x.shape)}; expected (L) or (N, L).")
    expect(0 < size <= x.shape[-1], f"nFft is {size}; expected 1 to the signal's length, {x.shape[-1]}.")
    expect(hop > 0, f"hopLength is {hop}; expected 1 or more.")
    expect(0 < window_size <= size, f"winLength is {window_size}; expected 1 to nFft, {size}.")
    expect(not (is_one_sided and x.dtype.part), "a complex signal has no one-sided spectrum. Pass false.")
    window = graph.full((window_size,), 1, x.dtype) if window is None else window
    expect_shape("windowOptional", window, (window_size,))
    margin = size - window_size
    frames = x.windows(-1, size, min(hop, x.shape[-1])) * graph.padded(
        window, [(margin // 2, margin - margin // 2)]
    )
    transform = partial(np.fft.rfft if is_one_sided else np.fft.fft, norm="ortho" if is_normalised else None)
    shape = (*frames.shape[:-1], size // 2 + 1 if is_one_sided else size)
    spectra = graph.numpy_call(transform, [frames], complex_of(x.dtype.part or x.dtype), shape).swapaxes(
        -1, -2
    )
    return (
        spectra
        if returns_complex
        else graph.concatenate([spectra.real[..., None], spectra.imag[..., None]], -1)
    )
