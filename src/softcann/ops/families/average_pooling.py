"""Average pooling over fixed and adaptive windows, with its gradients."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from softcann import graph
from softcann.dtypes import DType
from softcann.graph import Value
from softcann.ops.checks import expect_shape, is_chip, table_range
from softcann.ops.cube import narrowed
from softcann.ops.operator import operator
from softcann.ops.pooling import Integers, adaptive_bounds, adaptive_windows, expect_planes, pooling_slides
from softcann.ops.windows import Overlay, Slide, Slides, last_axes, per_axis, tap_sums, window_counts, windows
from softcann.views import Shape


def _areas(sizes: Sequence[np.ndarray], dtype: DType) -> Value:
    """The elements in each window, from its size along each axis."""
    factors = [
        graph.constant_array(each.astype(dtype.name))[(..., *[None] * later)]
        for later, each in enumerate(reversed(sizes))
    ]
    return math.prod(factors[1:], start=factors[0])


def _divided(x: Value, lengths: Shape, slides: Slides, counts_padding: bool, divisor: int) -> Value:
    """Each window's value divided by `divisor`, or else by its count of elements.

    What hangs over the padding's end never counts.
    """
    if divisor:
        return x / divisor
    sizes = []
    for slide, length in zip(slides, lengths, strict=True):
        starts = table_range(slide.windows_in(length)) * slide.stride - slide.before
        low, high = (-slide.before, length + slide.after) if counts_padding else (0, length)
        sizes.append(np.minimum(starts + slide.size, high) - np.maximum(starts, low))
    return x / _areas(sizes, x.dtype)


def _on_matrix_unit(x: Value, cube_math_type: int) -> Value:
    """The input as the chip narrows it: the older chips pool in two dims by a convolution."""
    return narrowed(x, x, cube_math_type)[0] if is_chip("910A 310P 610Lite") else x


@operator("AvgPool3d")
def average_pool(
    x: Value,
    kernel: Integers,
    stride: Integers,
    padding: Integers,
    is_ceil: bool,
    counts_padding: bool,
    divisor: int,
    *,
    rank: int = 3,
) -> Value:
    slides = pooling_slides(rank, x, kernel, stride, padding, (1,), is_ceil)
    totals = tap_sums(windows(x, slides).widened(), rank)
    return _divided(totals, x.shape[-rank:], slides, counts_padding, divisor).labelled(x.dtype)


@operator("AvgPool2d")
def average_pool_2d(
    x: Value,
    kernel: Integers,
    stride: Integers,
    padding: Integers,
    is_ceil: bool,
    counts_padding: bool,
    divisor: int,
    cube_math_type: int,
) -> Value:
    x = _on_matrix_unit(x, cube_math_type)
    return average_pool(x, kernel, stride, padding, is_ceil, counts_padding, divisor, rank=2)


@operator("AvgPool3dBackward")
def average_pool_backward(
    gradient: Value,
    x: Value,
    kernel: Integers,
    stride: Integers | None,
    padding: Integers,
    is_ceil: bool,
    counts_padding: bool,
    divisor: int,
    *,
    rank: int = 3,
) -> Value:
    slides = pooling_slides(rank, x, kernel, stride, padding, (1,), is_ceil)
    expect_shape("gradOutput", gradient, (*x.shape[:-rank], *window_counts(x.shape, slides)))
    shares = _divided(gradient.widened(), x.shape[-rank:], slides, counts_padding, divisor)
    # An axis at a time, so the passes grow with the sum of the kernel's sizes and not with their product.
    for axis, slide in zip(last_axes(x, rank), slides, strict=True):
        along = [slide, *[Slide(1)] * (x.ndim - axis - 1)]
        taps = shares[(..., *[None] * len(along))].broadcast_to(
            (*shares.shape, *(each.size for each in along))
        )
        shape = (*x.shape[: axis + 1], *shares.shape[axis + 1 :])
        shares = Overlay(shape, along, shares.shape[axis:], shares.dtype).add(taps).total
    return shares.labelled(gradient.dtype)


@operator("AvgPool2dBackward")
def average_pool_2d_backward(
    gradient: Value,
    x: Value,
    kernel: Integers,
    stride: Integers | None,
    padding: Integers,
    is_ceil: bool,
    counts_padding: bool,
    divisor: int,
    cube_math_type: int,
) -> Value:
    gradient = _on_matrix_unit(gradient, cube_math_type)
    return average_pool_backward(
        gradient, x, kernel, stride, padding, is_ceil, counts_padding, divisor, rank=2
    )


def _adaptive_areas(lengths: Shape, counts: Shape, dtype: DType) -> Value:
    return _areas([ends - starts for starts, ends in map(adaptive_bounds, lengths, counts)], dtype)


def _adaptive_sum(x: Value, counts: Shape) -> Value:
    """The sum of each adaptive window, an axis at a time.

    The last axis is the slowest to gather along, so it is done while the tensor is at its smallest.
    """
    steps = [*zip(last_axes(x, len(counts)), counts, strict=True)]
    for axis, count in steps[::-1] if math.prod(counts) > math.prod(x.shape[-len(counts) :]) else steps:
        patches = adaptive_windows(x, (count, *x.shape[axis + 1 :]), 0)
        x = graph.sum(patches, range(x.ndim, patches.ndim)).reshape(patches.shape[: x.ndim])
    return x


@operator("AdaptiveAvgPool3d")
def adaptive_average_pool(x: Value, counts: Integers, *, rank: int = 3) -> Value:
    expect_planes("self", x, rank)
    counts, wide = per_axis("outputSize", counts, rank, 0), x.widened()
    means = _adaptive_sum(wide, counts) / _adaptive_areas(x.shape[-rank:], counts, wide.dtype)
    return means.labelled(x.dtype)


@operator("AdaptiveAvgPool3dBackward")
def adaptive_average_pool_backward(gradient: Value, x: Value, *, rank: int = 3) -> Value:
    """The gradient of adaptive average pooling, as a pooling from the output's size to the input's.

    The windows that hold an element are exactly that element's window in the reverse pooling.
    """
    expect_planes("self", x, rank)
    expect_planes("gradOutput", gradient, rank)
    expect_shape("gradOutput", gradient, (*x.shape[:-rank], *gradient.shape[-rank:]))
    lengths, wide = x.shape[-rank:], gradient.widened()
    shares = wide / _adaptive_areas(lengths, gradient.shape[-rank:], wide.dtype)
    return _adaptive_sum(shares, lengths).labelled(gradient.dtype)


operator("AdaptiveAvgPool2d")(partial(adaptive_average_pool, rank=2))
operator("AdaptiveAvgPool2dBackward")(partial(adaptive_average_pool_backward, rank=2))
