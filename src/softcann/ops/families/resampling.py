"""Resizing, and its gradients. Every method is separable: along each dim, an output mixes a few inputs.

A method is a function that lists those inputs and their weights, as `Taps`, while the call is planned.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np

from softcann import graph
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.ops.checks import expect, expect_shape, table_range
from softcann.ops.families.repeating import repeated
from softcann.ops.operator import operator
from softcann.views import Format, Layout, Shape

Numbers = TypeVar("Numbers", Array, Value)

_MOST_UNROLLED_TAPS = 4  # more are added up in a loop
_LONGEST_STEP = 2.0**62  # past any tensor, and far from overflowing


class Taps(NamedTuple):
    """The inputs that each output along a dim mixes, and their weights, with a row for each output."""

    sources: Array
    weights: Array | None  # None for a plain copy of one source


class Dim(NamedTuple):
    """One dim that is resized."""

    length: int
    new_length: int
    scale: float  # the caller's factor, which counts only if it is positive
    aligns_corners: bool

    @property
    def step(self) -> float:
        """The distance between two outputs, in inputs."""
        if self.aligns_corners:
            return (self.length - 1) / (self.new_length - 1) if self.new_length > 1 else 0
        return min(1 / self.scale, _LONGEST_STEP) if self.scale > 0 else self.length / self.new_length

    @property
    def centres(self) -> Array:
        """Where the outputs lie among the inputs, as a column."""
        shift = 0 if self.aligns_corners else 0.5
        return np.asarray((table_range(self.new_length)[:, None] + shift) * self.step - shift)

    def clamped(self, positions: Array) -> Array:
        return np.asarray(positions.clip(0, self.length - 1), np.int64)


Method = Callable[[Dim], Taps]


def _nearest(dim: Dim, shift: float = 0) -> Taps:
    """Nearest-neighbour taps. The rounding decides which, so it is in float32, as in PyTorch and CANN."""
    positions = (table_range(dim.new_length).astype(np.float32)[:, None] + shift) * np.float32(dim.step)
    return Taps(dim.clamped(positions.astype(np.float64)), None)


def _linear(dim: Dim) -> Taps:
    if dim.length == dim.new_length:
        return Taps(table_range(dim.length)[:, None], None)
    centres = dim.centres.clip(0, dim.length - 1)
    sources = np.floor(centres) + np.arange(2)
    return Taps(dim.clamped(sources), _triangle(abs(centres - sources)))


def _cubic(dim: Dim) -> Taps:
    sources = np.floor(dim.centres) + np.arange(-1, 3)
    return Taps(dim.clamped(sources), _keys(abs(dim.centres - sources), CUBIC_SLOPE))


def _antialiased(dim: Dim, kernel: Callable[[Array], Array], radius: int) -> Taps:
    """Taps of a filter that widens as the tensor shrinks. Each output's weights are scaled to add to 1."""
    if dim.length == dim.new_length:
        return _linear(dim)
    stretch, centres = max(dim.step, 1), (table_range(dim.new_length)[:, None] + 0.5) * dim.step - 0.5
    count = min(2 * math.ceil(radius * stretch), dim.length)
    first = (np.floor(centres - radius * stretch) + 1).clip(0, dim.length - count)
    sources = first + table_range(count, dim.new_length)
    weights = kernel(abs(centres - sources) / stretch)
    totals = weights.sum(1, keepdims=True)
    return Taps(dim.clamped(sources), weights / np.where(totals, totals, 1))


def _triangle(distance: Array) -> Array:
    return (1 - distance).clip(0)


CUBIC_SLOPE = -0.75


def cubic_pieces(distance: Numbers, slope: float) -> tuple[Numbers, Numbers]:
    """Keys' cubic kernel with this slope at distance 1: its pieces for distances up to 1, and from 1 to 2."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    return near, (((distance - 5) * distance + 8) * distance - 4) * slope


def _keys(distance: Array, slope: float) -> Array:
    """Keys' cubic kernel at each distance."""
    return np.select([distance <= 1, distance < 2], cubic_pieces(distance, slope))


def _weights(taps: Array, like: Value, axis: int) -> Value:
    """A table of weights, for a tensor that has the outputs along an axis and their taps along the next."""
    table = graph.constant_array(taps.astype(like.widened().dtype.name))
    return table.reshape([*taps.shape, *[1] * (like.ndim - axis - 1)])


def _resampled(x: Value, axis: int, taps: Taps) -> Value:
    """`x` resized along one axis."""
    count, length = len(taps.sources), x.shape[axis]
    sources = graph.constant_array(taps.sources)
    if taps.weights is None:
        factor = max(count // length, 1)
        if count == length * factor and np.array_equal(taps.sources.ravel(), np.arange(count) // factor):
            return repeated(x, [factor if each == axis else 1 for each in range(x.ndim)], is_interleaved=True)
        return graph.take(x, axis, sources[:, 0])
    weights, x = _weights(taps.weights, x, axis), x.widened()
    if sources.shape[1] <= _MOST_UNROLLED_TAPS:
        terms = (graph.take(x, axis, sources[:, tap]) * weights[:, tap] for tap in range(sources.shape[1]))
        return reduce(add, terms)
    products = graph.where(weights == 0, 0, graph.take(x, axis, sources) * weights)  # no infinity times 0
    return graph.sum(products, [axis + 1]).squeeze([axis + 1])


def _spread_back(gradient: Value, axis: int, taps: Taps, length: int) -> Value:
    """The transpose of `_resampled`."""
    shape = (*gradient.shape[:axis], length, *gradient.shape[axis + 1 :])
    total = graph.full(shape, 0, gradient.dtype).unsqueeze(axis + 1)
    update = gradient.unsqueeze(axis + 1)
    if taps.weights is not None:
        update = update * _weights(taps.weights, gradient, axis)
    sources = graph.constant_array(taps.sources)[(*[None] * axis, ..., *[None] * (gradient.ndim - axis - 1))]
    return graph.scatter(total, {axis: sources}, update, add).reshape(shape)


def has_channels_last(out: Layout | None) -> bool:
    return out is not None and out.format in (Format.NHWC, Format.NDHWC)


def _first_axis(x: Value, sizes: Shape, rank: int, out: Layout | None) -> int:
    """The first of the dims that are resized."""
    expect(
        len(sizes) == rank and min(sizes) > 0,
        f"outputSize is {list(sizes)}; expected {rank} positive lengths.",
    )
    expect(x.ndim == rank + 2, f"shape {list(x.shape)} should have a batch, channels and {rank} more dims.")
    return 1 if has_channels_last(out) else 2


def _dims(old: Shape, new: Shape, scales: Sequence[float], aligns_corners: bool) -> list[Dim]:
    expect(min(old) > 0, f"the input's dims {list(old)} hold nothing to resize. Make each at least 1.")
    return [Dim(*each, aligns_corners) for each in zip(old, new, scales or [0] * len(old), strict=True)]


def _expect_output(shape: Shape, out: Layout | None) -> None:
    """Check `out` before the tables of taps are made, since those grow with its shape."""
    if out is not None:
        expect(out.shape == shape, f"out has shape {list(out.shape)}; expected {list(shape)}.")


def resize(
    x: Value,
    sizes: Shape,
    aligns_corners: bool,
    *scales: float,
    method: Method,
    rank: int,
    out: Layout | None,
) -> Value:
    """Resize the spatial dims. The formats NHWC and NDHWC put the channels last in the shape."""
    first = _first_axis(x, sizes, rank, out)
    _expect_output((*x.shape[:first], *sizes, *x.shape[first + rank :]), out)
    dims = [*enumerate(_dims(x.shape[first : first + rank], sizes, scales, aligns_corners), first)]
    # The last dim is the slowest to gather along, so it is done while the tensor is at its smallest.
    result = x
    for axis, dim in dims[::-1] if math.prod(sizes) > math.prod(dim.length for _, dim in dims) else dims:
        result = _resampled(result.in_memory() if result is not x else x, axis, method(dim))
    return result.labelled(x.dtype)


def resize_backward(
    gradient: Value,
    sizes: Shape,
    input_shape: Shape,
    aligns_corners: bool,
    *scales: float,
    method: Method,
    rank: int,
    out: Layout | None,
) -> Value:
    """The gradient of `resize`.

    With channels last, `inputSize` may have them second or last: CANN's operators differ in that.
    """
    first = _first_axis(gradient, sizes, rank, out)
    expect(len(input_shape) == rank + 2, f"inputSize is {list(input_shape)}; expected {rank + 2} lengths.")
    if out and first == 1 and input_shape == out.shape:
        input_shape = (input_shape[0], input_shape[-1], *input_shape[1:-1])
    before, after = input_shape[:first], input_shape[first:2]
    expect_shape("the gradient", gradient, (*before, *sizes, *after))
    _expect_output((*before, *input_shape[2:], *after), out)
    total = gradient.widened()
    for axis, dim in enumerate(_dims(input_shape[2:], sizes, scales, aligns_corners), first):
        total = _spread_back(total, axis, method(dim), dim.length)
    return total.labelled(gradient.dtype)


def resize_nearest(
    x: Value, sizes: Shape, *scales: float, method: Method, rank: int, out: Layout | None
) -> Value:
    return resize(x, sizes, False, *scales, method=method, rank=rank, out=out)


def resize_nearest_backward(
    gradient: Value,
    sizes: Shape,
    input_shape: Shape,
    *scales: float,
    method: Method,
    rank: int,
    out: Layout | None,
) -> Value:
    return resize_backward(gradient, sizes, input_shape, False, *scales, method=method, rank=rank, out=out)


def _declare(method: Method, rank: int, forward_names: str, backward_names: str) -> None:
    is_nearest = forward_names.startswith("Nearest")
    forward: Callable[..., Value] = resize_nearest if is_nearest else resize
    backward: Callable[..., Value] = resize_nearest_backward if is_nearest else resize_backward
    for body, names in ((forward, forward_names), (backward, backward_names)):
        operator(*(f"Upsample{name}" for name in names.split()))(partial(body, method=method, rank=rank))


_declare(_nearest, 1, "Nearest1d Nearest1dV2", "Nearest1dBackward")
_declare(_nearest, 2, "Nearest2d Nearest2dV2", "Nearest2dBackward")
_declare(_nearest, 3, "Nearest3d", "Nearest3dBackward")
for _rank in (1, 2, 3):
    _declare(partial(_nearest, shift=0.5), _rank, f"NearestExact{_rank}d", f"NearestExact{_rank}dBackward")
_declare(_linear, 1, "Linear1d", "Linear1dBackward")
_declare(_linear, 2, "Bilinear2d", "Bilinear2dBackward Bilinear2dBackwardV2")
_declare(_linear, 3, "Trilinear3d", "Trilinear3dBackward")
_declare(_cubic, 2, "Bicubic2d", "Bicubic2dBackward")
_declare(partial(_antialiased, kernel=_triangle, radius=1), 2, "Bilinear2dAA", "Bilinear2dAABackward")
_declare(
    partial(_antialiased, kernel=partial(_keys, slope=-0.5), radius=2), 2, "Bicubic2dAA", "Bicubic2dAAGrad"
)
