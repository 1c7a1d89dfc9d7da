"""What the kinds of pooling share: their checks, and the windows of the adaptive ones."""

from collections.abc import Sequence

import numpy as np

from softcann import graph
from softcann.graph import Value
from softcann.ops.checks import expect, table_range
from softcann.ops.windows import Slides, sliding

Integers = tuple[int, ...]


def expect_planes(name: str, x: Value, rank: int) -> None:
    """Check that a tensor has channels, perhaps a batch, and `rank` pooled axes that are not empty."""
    expect(
        x.ndim - rank in (1, 2) and all(x.shape[-rank:]),
        f"{name} has shape {list(x.shape)}; expected {rank + 1} or {rank + 2} dims, and no empty plane.",
    )


def pooling_slides(
    rank: int,
    x: Value,
    kernel: Integers,
    stride: Integers | None,
    padding: Integers,
    dilation: Integers,
    is_ceil: bool,
) -> Slides:
    """A pooling operator's checked windows. With no stride, they lie side by side."""
    expect_planes("self", x, rank)
    slides = sliding(rank, kernel, stride or kernel, padding or (0,), dilation, is_ceil)
    expect(
        all(slide.before + slide.after <= slide.size for slide in slides),
        f"padding is {list(padding)}, which is over half of the kernel {list(kernel)}. Pad less.",
    )
    return slides


def adaptive_bounds(length: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each of so many windows that cover an axis starts and ends."""
    numbers = table_range(count)
    return numbers * length // max(count, 1), -(-(numbers + 1) * length // max(count, 1))


def adaptive_windows(x: Value, counts: Sequence[int], fill: float) -> Value:
    """`[..., *lengths]` as `[..., *counts, *sizes]`. A window that is shorter than others ends in `fill`."""
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        length = x.shape[axis]
        if count and length % count == 0:
            x = x.unflatten(axis, (count, length // count))
        else:
            starts, ends = adaptive_bounds(length, count)
            places = starts[:, None] + table_range(int((ends - starts).max(initial=1)), count)
            is_inside = graph.constant_array(places < ends[:, None])[(..., *[None] * (x.ndim - axis - 1))]
            x = graph.where(is_inside, graph.take(x, axis, graph.constant_array(places)), fill)
        x = x.moveaxis(axis + 1, -1)
    return x
