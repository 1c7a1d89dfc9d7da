"""Max pooling over fixed and adaptive windows, with its gradients, and unpooling.

An index is a position within a channel's plane, counted row-major.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import add, rshift

import numpy as np

from softcann import graph
from softcann.chips import current_chip
from softcann.dtypes import int8, int32, int64, uint8
from softcann.graph import Value
from softcann.graph.assembly import Combine
from softcann.ops.checks import expect, expect_shape, is_chip
from softcann.ops.operator import operator
from softcann.ops.pooling import Integers, adaptive_windows, expect_planes, pooling_slides
from softcann.ops.windows import Slides, last_axes, per_axis, window_counts, windows
from softcann.views import Shape

Windows = Callable[[Value, float], Value]  # gives a tensor's windows, padded with a number
_INDEX_BYTES = 4


def _maxima(x: Value, rank: int, windows_of: Windows) -> tuple[Value, Value]:
    """Each window's maximum and the first index that holds it. NaN wins."""
    wide, area = x.widened(), math.prod(x.shape[-rank:])
    patches = windows_of(wide, wide.dtype.integer_range[0] if wide.dtype.is_integer else -math.inf)
    places = windows_of(graph.arange(area, int32 if area < 2**31 else int64).reshape(x.shape[-rank:]), area)
    taps = last_axes(patches, rank)
    largest = graph.amax(patches, taps)
    indices = graph.amin(graph.where((patches == largest) | graph.is_nan(patches), places, area), taps)
    return largest.squeeze(taps).labelled(x.dtype), indices.squeeze(taps)


def _sliding_maxima(x: Value, slides: Slides) -> tuple[Value, Value]:
    return _maxima(x, len(slides), lambda each, fill: windows(each, slides, fill))


def _slides(
    rank: int,
    x: Value,
    kernel: Integers,
    stride: Integers,
    padding: Integers,
    dilation: Integers,
    is_ceil: bool,
) -> Slides:
    expect(
        set(dilation) <= {1} or is_chip("950") or not current_chip().is_real,
        f"dilation is {list(dilation)}, but this chip pools only with a dilation of 1.",
    )
    return pooling_slides(rank, x, kernel, stride, padding, dilation, is_ceil)


def _flat(x: Value, rank: int) -> Value:
    return x.reshape((*x.shape[:-rank], math.prod(x.shape[-rank:])))


def _checked(indices: Value, like: Value, lengths: Shape) -> dict[int, Value]:
    """Indices, as `gather` and `scatter` take them for flattened planes of these lengths."""
    expect_shape("indices", indices, like.shape)
    flat = graph.checked_index(_flat(indices, len(lengths)), math.prod(lengths), "indices", from_end=False)
    return {flat.ndim - 1: flat}


def _placed(x: Value, indices: Value, lengths: Shape, combine: Combine | None) -> Value:
    """Planes of zeros, with x's elements at their indices."""
    outer, values = x.shape[: -len(lengths)], _flat(x, len(lengths)).widened()
    zeros = graph.zeros((*outer, math.prod(lengths)), values.dtype)
    planes = graph.scatter(zeros, _checked(indices, x, lengths), values, combine)
    return planes.reshape((*outer, *lengths)).labelled(x.dtype)


@operator("MaxPool")
def max_pool(
    x: Value,
    kernel: Integers,
    stride: Integers,
    auto_pad: int,
    padding: Integers,
    dilation: Integers,
    is_ceil: int,
) -> Value:
    """Max pooling in two dims, without indices.

    Unlike PyTorch, it steps by 1 if given no strides, and four pads are top, left, bottom and right.
    """
    expect(auto_pad == 0, f"autoPad is {auto_pad}; expected 0. Give the padding in pads.")
    expect(set(dilation) <= {1}, f"dilations is {list(dilation)}; expected only 1s.")
    pairs = (*padding[::2], *padding[1::2])
    return _sliding_maxima(x, pooling_slides(2, x, kernel, stride or (1,), pairs, (1,), bool(is_ceil)))[0]


@operator("MaxPool3dWithArgmax")
def max_pool_with_indices(
    x: Value,
    kernel: Integers,
    stride: Integers,
    padding: Integers,
    dilation: Integers,
    is_ceil: bool,
    *,
    rank: int = 3,
) -> tuple[Value, Value]:
    return _sliding_maxima(x, _slides(rank, x, kernel, stride, padding, dilation, is_ceil))


operator("MaxPool2dWithIndices")(partial(max_pool_with_indices, rank=2))


def _mask_shape(x: Value, slides: Slides) -> Shape:
    """The shape of CANN's mask, which has two bytes or more for each tap of each window."""
    taps, count = math.prod(slide.size for slide in slides), math.prod(window_counts(x.shape, slides))
    return *x.shape[:-2], taps, (-(-count // 16) + 1) * 32


def _byte_shifts() -> Value:
    return graph.constant_array(8 * np.arange(_INDEX_BYTES, dtype=np.int32))[:, None]


@operator("MaxPool2dWithMask")
def max_pool_2d_with_mask(
    x: Value, kernel: Integers, stride: Integers, padding: Integers, dilation: Integers, is_ceil: bool
) -> tuple[Value, Value]:
    """The maxima, and a mask that records where each was.

    Unlike PyTorch, it gives no indices but a mask in a private layout, which only its gradient reads.

    Each plane of softcann's mask holds its indices' lowest bytes, then their second bytes and so on, and then
    zeros. A window of one element needs no index.
    """
    slides = _slides(2, x, kernel, stride, padding, dilation, is_ceil)
    (maxima, indices), shape = _sliding_maxima(x, slides), _mask_shape(x, slides)
    mask = graph.zeros(shape, int8)
    if shape[-2] == 1:
        return maxima, mask
    data = _flat(graph.mapped(rshift, _flat(indices, 2).unsqueeze(-2), _byte_shifts()).converted(int8), 2)
    widths = [*[(0, 0)] * (x.ndim - 2), (0, math.prod(shape[-2:]) - data.shape[-1])]
    return maxima, graph.padded(data, widths).reshape(shape)


def _indices_in_mask(mask: Value, x: Value, slides: Slides) -> Value:
    """The indices that `max_pool_2d_with_mask` packed."""
    expect_shape("indices", mask, _mask_shape(x, slides))
    if mask.shape[-2] == 1:
        return _sliding_maxima(x, slides)[1]
    counts = window_counts(x.shape, slides)
    data = _flat(mask, 2)[..., : _INDEX_BYTES * math.prod(counts)].unflatten(-1, (_INDEX_BYTES, *counts))
    digits = data.reinterpreted(uint8).converted(int32)
    lowest, *others = (digits.along(-3, at) * (1 << (8 * at)) for at in range(_INDEX_BYTES))
    return sum(others, lowest).stored()


@operator("MaxPool3dWithArgmaxBackward")
def max_pool_backward(
    gradient: Value,
    x: Value,
    indices: Value,
    kernel: Integers,
    stride: Integers,
    padding: Integers,
    dilation: Integers,
    is_ceil: bool,
    *,
    rank: int = 3,
) -> Value:
    slides = _slides(rank, x, kernel, stride, padding, dilation, is_ceil)
    expect_shape("gradOutput", gradient, (*x.shape[:-rank], *window_counts(x.shape, slides)))
    if indices.dtype is int8 and rank == 2:
        indices = _indices_in_mask(indices, x, slides)
    return _placed(gradient, indices, x.shape[-rank:], add)


operator("MaxPool2dWithIndicesBackward", "MaxPool2dWithMaskBackward")(partial(max_pool_backward, rank=2))


@operator("AdaptiveMaxPool3d")
def adaptive_max_pool(x: Value, counts: Integers, *, rank: int = 3) -> tuple[Value, Value]:
    expect_planes("self", x, rank)
    counts = per_axis("outputSize", counts, rank, 0)
    return _maxima(x, rank, lambda each, fill: adaptive_windows(each, counts, fill))


@operator("AdaptiveMaxPool3dBackward")
def adaptive_max_pool_backward(gradient: Value, x: Value, indices: Value, *, rank: int = 3) -> Value:
    expect_planes("self", x, rank)
    expect_shape("gradOutput", gradient, (*x.shape[:-rank], *((1,) * rank + gradient.shape)[-rank:]))
    return _placed(gradient, indices, x.shape[-rank:], add)


operator("AdaptiveMaxPool2d")(partial(adaptive_max_pool, rank=2))
operator("AdaptiveMaxPool2dBackward")(partial(adaptive_max_pool_backward, rank=2))


@operator("MaxUnpool2d")
def max_unpool(x: Value, indices: Value, lengths: Integers, *, rank: int = 2) -> Value:
    expect_planes("self", x, rank)
    return _placed(x, indices, per_axis("outputSize", lengths, rank, 1), None)


def _expect_unpooling(stride: Integers, padding: Integers) -> None:
    """Check the stride and padding, as CANN does, though neither affects the result."""
    per_axis("stride", stride, 3, 1)
    per_axis("padding", padding, 3, 0)


@operator("MaxUnpool3d", overwrites=True)
def max_unpool_3d(
    x: Value, indices: Value, lengths: Integers, stride: Integers, padding: Integers, out: Value
) -> Value:
    _expect_unpooling(stride, padding)
    return max_unpool(x, indices, lengths, rank=3)


@operator("MaxUnpool2dBackward")
def max_unpool_backward(
    gradient: Value, x: Value, indices: Value, lengths: Integers, *, rank: int = 2
) -> Value:
    expect_planes("self", x, rank)
    lengths = per_axis("outputSize", lengths, rank, 1)
    expect_shape("gradOutput", gradient, (*x.shape[:-rank], *lengths))
    return graph.gather(_flat(gradient, rank), _checked(indices, x, lengths)).reshape(x.shape)


@operator("MaxUnpool3dBackward")
def max_unpool_3d_backward(
    gradient: Value, x: Value, indices: Value, lengths: Integers, stride: Integers, padding: Integers
) -> Value:
    _expect_unpooling(stride, padding)
    return max_unpool_backward(gradient, x, indices, lengths, rank=3)
