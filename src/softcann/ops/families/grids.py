"""Sampling a tensor at the points of a grid, and making affine grids.

Along each dim a point reads 1, 2 or 4 inputs, its *taps*. Values here have the dims (batch, *points, *taps,
channels), with one dim of taps for each spatial dim, so one sum serves every mode and rank. With the channels
last, a tap reads or updates a run of neighbouring elements.
"""

import math
from functools import partial, reduce
from operator import add, and_, mul
from typing import NamedTuple

from softcann import graph
from softcann.dtypes import int64
from softcann.graph import Value
from softcann.ops.checks import expect, expect_shape
from softcann.ops.families.resampling import CUBIC_SLOPE, cubic_pieces, has_channels_last
from softcann.ops.operator import operator
from softcann.views import Layout

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


class _Taps(NamedTuple):
    """The inputs that each point reads along one dim."""

    source: Value
    is_inside: Value
    weight: Value
    slope: Value  # the weight's derivative by the grid's coordinate


def _brought_inside(at: Value, length: int, padding: int, aligns_corners: bool) -> tuple[Value, Value]:
    """A position after the padding mode, and its derivative."""
    slope = graph.full((), 1, at.dtype)
    if padding == _ZEROS:
        return at, slope
    low, span = (0, length - 1) if aligns_corners else (-0.5, length)
    if padding == _REFLECTION and span:
        phase = abs(at - low) - graph.to_integral(abs(at - low) / (2 * span), "floor") * (2 * span)
        slope = graph.where((phase < span) == (at >= low), slope, -1)
        at = graph.minimum(phase, 2 * span - phase) + low
    is_free = (at > 0) & (at < length - 1)
    return graph.minimum(graph.maximum(at, 0), length - 1), graph.where(is_free, slope, 0)


def _cubic_weights(offset: Value, tap: Value) -> tuple[Value, Value]:
    """The weights of taps -1 to 2 for a point that lies `offset` after them, and their derivatives."""
    distance, is_near = abs(offset), (tap == 0) | (tap == 1)
    near = (3 * (CUBIC_SLOPE + 2) * distance - 2 * (CUBIC_SLOPE + 3)) * distance
    far = ((3 * distance - 10) * distance + 8) * CUBIC_SLOPE
    slope = graph.where(is_near, near, far)
    return graph.where(is_near, *cubic_pieces(distance, CUBIC_SLOPE)), graph.where(tap > 0, -slope, slope)


def _taps(
    coordinate: Value, length: int, tap_axis: int, mode: int, padding: int, aligns_corners: bool
) -> _Taps:
    span = length - 1 if aligns_corners else length
    at = ((coordinate + 1) * span - (0 if aligns_corners else 1)) * 0.5
    inside = partial(_brought_inside, length=length, padding=padding, aligns_corners=aligns_corners)
    if mode == _CUBIC:  # which pads each tap, where the others pad the point
        tap = graph.positions((4,) * at.ndim, tap_axis, at.dtype) - 1
        start = graph.to_integral(at, "floor")
        source, (weight, slope) = inside(start + tap)[0], _cubic_weights(at - start - tap, tap)
    elif mode == _LINEAR:
        tap, (at, slope) = graph.positions((2,) * at.ndim, tap_axis, at.dtype), inside(at)
        start = graph.to_integral(at, "floor")
        source, slope = start + tap, slope * (2 * tap - 1)
        weight = graph.where(tap == 0, 1 - (at - start), at - start)
    else:
        source = graph.to_integral(inside(at)[0], "roundeven")
        weight, slope = graph.full((), 1, at.dtype), graph.full((), 0, at.dtype)
    is_inside = (source >= 0) & (source <= length - 1)
    index = graph.where(is_inside, source, -1).converted(int64).stored()
    return _Taps(index, index >= 0, weight.stored(), slope * (span / 2))


class _Sampling:
    """The taps of a grid's points in a tensor of (batch, *lengths, channels)."""

    def __init__(
        self, x: Value, grid: Value, rank: int, mode: int, padding: int, aligns_corners: bool
    ) -> None:
        expect(
            mode in (_LINEAR, _NEAREST) or (mode, rank) == (_CUBIC, 2),
            f"interpolationMode is {mode}; expected 0 (linear), 1 (nearest) or, in two dims, 2 (cubic).",
        )
        expect(
            0 <= padding <= 2, f"paddingMode is {padding}; expected 0 (zeros), 1 (border) or 2 (reflection)."
        )
        expect(
            0 not in x.shape[1:-1], f"input's spatial dims are {list(x.shape[1:-1])}; expected none empty."
        )
        expect(grid.ndim == rank + 2, f"grid has shape {list(grid.shape)}; expected {rank + 2} dims.")
        expect_shape("grid", grid, (x.shape[0], *grid.shape[1:-1], rank))
        self.shape, self.tap_axes = (*grid.shape[:-1], x.shape[-1]), range(rank + 1, 2 * rank + 1)
        coordinates = self.spread(grid.widened())[..., ::-1]  # the grid lists the last dim first
        self.taps = [
            _taps(coordinates[..., at : at + 1], length, axis, mode, padding, aligns_corners)
            for at, (length, axis) in enumerate(zip(x.shape[1:-1], self.tap_axes, strict=True))
        ]
        self.indices = {axis: each.source for axis, each in enumerate(self.taps, 1)}
        self.is_inside = reduce(and_, (each.is_inside for each in self.taps))

    def spread(self, x: Value) -> Value:
        """With the dims of the taps, each of length 1."""
        return x[(..., *[None] * len(self.tap_axes), slice(None))]

    def read(self, x: Value) -> Value:
        """The input at each tap, or 0 outside it."""
        if 4 * math.prod(self.shape) >= x.size:  # enough is read to pay for bringing the channels together
            x = x.stored()
        return graph.where(self.is_inside, graph.gather(self.spread(x.widened()), self.indices), 0)

    def weights(self, derived: _Taps | None = None) -> Value:
        """Each tap's weight, which is the product over the dims; or its derivative along one dim."""
        return reduce(mul, (each.slope if each is derived else each.weight for each in self.taps))


def _channel_axis(x: Value, rank: int, out: Layout | None) -> int:
    """In three dims, the format NDHWC puts the channels last in the shape."""
    expect(x.ndim == rank + 2, f"shape {list(x.shape)} should have a batch, channels and {rank} more dims.")
    return -1 if rank == 3 and has_channels_last(out) else 1


def sample(
    x: Value, grid: Value, mode: int, padding: int, aligns_corners: bool, *, rank: int, out: Layout | None
) -> Value:
    """Interpolate `x` at each point of the grid."""
    channels = _channel_axis(x, rank, out)
    x = x.moveaxis(channels, -1)
    points = _Sampling(x, grid, rank, mode, padding, aligns_corners)
    result = graph.sum(points.read(x) * points.weights(), points.tap_axes).reshape(points.shape)
    return result.moveaxis(-1, channels).labelled(x.dtype)


def sample_backward(
    gradient: Value,
    x: Value,
    grid: Value,
    mode: int,
    padding: int,
    aligns_corners: bool,
    wanted: tuple[bool, ...],
    *,
    rank: int,
    out: Layout | None,
) -> tuple[Value | None, Value | None]:
    """The gradients of the input and the grid."""
    expect(len(wanted) == 2, f"outputMask has {len(wanted)} entries; expected 2.")
    channels = _channel_axis(x, rank, out)
    x = x.moveaxis(channels, -1)
    points = _Sampling(x, grid, rank, mode, padding, aligns_corners)
    expect_shape("gradOutput", gradient, graph.zeros(points.shape, x.dtype).moveaxis(-1, channels).shape)
    spread = points.spread(gradient.moveaxis(channels, -1).stored().widened())
    shares = graph.where(points.is_inside, spread * points.weights(), 0)
    total = graph.scatter(points.spread(graph.full(x.shape, 0, spread.dtype)), points.indices, shares, add)
    # Adding 0 keeps the scatter in the workspace. In the output, its channels would lie far apart.
    for_x = (total.reshape(x.shape) + 0).labelled(x.dtype)
    by_tap = graph.sum(points.read(x) * spread, [-1])
    by_dim = [graph.sum(by_tap * points.weights(each), points.tap_axes) for each in reversed(points.taps)]
    for_grid = graph.concatenate([each.reshape((*grid.shape[:-1], 1)) for each in by_dim], -1)
    return (
        for_x.moveaxis(-1, channels) if wanted[0] else None,
        for_grid.labelled(grid.dtype) if wanted[1] else None,
    )


for _rank in (2, 3):
    operator(f"GridSampler{_rank}D")(partial(sample, rank=_rank))
    operator(f"GridSampler{_rank}DBackward")(partial(sample_backward, rank=_rank))


@operator("AffineGrid")
def affine_grid(theta: Value, size: tuple[int, ...], aligns_corners: bool) -> Value:
    expect(len(size) in (4, 5) and min(size) >= 0, f"size is {list(size)}; expected 4 or 5 lengths.")
    rank, wide = len(size) - 2, theta.widened()
    expect_shape("theta", theta, (size[0], rank, rank + 1))
    columns = wide[(slice(None), *[None] * rank)]
    total = columns[..., rank]
    for at, length in enumerate(size[2:]):
        steps = 2 * graph.positions((*size[2:], 1), at, wide.dtype) - (length - 1)
        total += columns[..., rank - 1 - at] * (steps / max(length - aligns_corners, 1))
    return total.labelled(theta.dtype)
