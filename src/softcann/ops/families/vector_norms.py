"""The p-norms of vectors, and the distances that they measure."""

import math

import numpy as np

from softcann import graph
from softcann.dtypes import DType, float64
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.kernels import arithmetic, elementary
from softcann.ops.checks import expect, expect_shape
from softcann.ops.families.reductions import Dims, dropped
from softcann.ops.operator import operator

_INFINITE_ORDER = 2.0**31 - 1  # CANN writes an infinite p as the largest int
_ROWS_WORTH_TRANSPOSING = 16  # from here a vector's lanes take one row of x2 each, from a transposed copy


def vector_norm(x: Value, p: Value, axes: Dims) -> Value:
    """The p-norm of real values, widened. For p = 0 it counts those that are not zero; of nothing it is 0."""
    size, p = abs(x.widened()), p.converted(float64)
    if not x.size:
        return graph.sum(size, axes)
    is_infinite = abs(p) >= _INFINITE_ORDER
    exponent = graph.where(is_infinite, 2, p)  # the cheapest, where the sum goes unused
    total = graph.sum(
        graph.where((size == 0) & (p == 0), 0, graph.mapped(elementary.power, size, exponent)), axes
    )
    root = graph.mapped(elementary.power, total, graph.where(p == 0, 1, 1 / exponent))
    extreme = graph.reduce(graph.where(p < 0, -size, size), axes, arithmetic.maximum, -math.inf)
    return graph.where(is_infinite, abs(extreme), root)


@operator("Norm")
def norm(x: Value, p: Value, dims: Dims, keep: bool) -> Value:
    axes = x.axes(dims, "dim")
    return dropped(vector_norm(x, p, axes), axes, keep)


@operator("LinalgVectorNorm")
def norm_in(x: Value, p: Value, dims: Dims, keep: bool, dtype: DType) -> Value:
    return norm(x.astype(dtype), p, dims, keep).labelled(dtype)


@operator("Renorm", "InplaceRenorm")
def renorm(x: Value, p: Value, dim: int, limit: Value) -> Value:
    expect(x.ndim >= 2, f"self has shape {list(x.shape)}; expected at least 2 dims.")
    graph.require(p >= 0, "p is {}; expected 0 or more.", p)
    graph.require(limit >= 0, "maxNorm is {}; expected 0 or more.", limit)
    length = vector_norm(x, p, tuple(axis for axis in range(x.ndim) if axis != x.axis(dim)))
    return (x * graph.where(length > limit, limit / (length + 1e-7), 1).stored()).labelled(x.dtype)


def _differences(x: Value, y: Value) -> Value:
    """Each row of `x` less each row of `y`, which takes no memory: (..., rows of x, rows of y, columns)."""
    expect(
        min(x.ndim, y.ndim) >= 2 and x.shape[-1] == y.shape[-1],
        f"x1 has shape {list(x.shape)} and x2 {list(y.shape)}; expected matrices with rows of one length.",
    )
    if min(x.shape[-2], y.shape[-2]) >= _ROWS_WORTH_TRANSPOSING:
        y = y.swapaxes(-1, -2).stored().swapaxes(-1, -2)
    return x[..., None, :] - y[..., None, :, :]


def _compiled_order(p: float) -> Value:
    """A distance's order as a constant of the plan, so that the usual ones compile without a power."""
    expect(p >= 0, f"p is {p}; expected 0 or more.")
    return graph.full((), p, float64)


@operator("Cdist")
def distances(x: Value, y: Value, p: float, compute_mode: int) -> Value:
    """The distance from each row of x1 to each of x2. Every compute mode subtracts the rows, for accuracy."""
    expect(compute_mode in (0, 1, 2), f"compute_mode is {compute_mode}; expected 0, 1 or 2.")
    return norm(_differences(x, y), _compiled_order(p), (-1,), keep=False).labelled(x.dtype)


@operator("CdistBackward")
def distances_backward(gradient: Value, x: Value, y: Value, distance: Value, order: float) -> Value:
    """The gradient for x1. A p of -1 stands for infinity."""
    difference, p = _differences(x, y), _compiled_order(math.inf if order == -1 else order)
    expect_shape("grad", gradient, difference.shape[:-1])
    expect_shape("cdist", distance, difference.shape[:-1])
    size, distance = abs(difference), distance[..., None]
    if order in (-1, math.inf):
        slope = (size.rounded() == distance).converted(size.held)
    else:
        slope = graph.mapped(elementary.power, size / distance, p - 1)
    is_flat = (size == 0) | (distance == 0) | (p == 0)
    slope = graph.where(is_flat, 0, graph.where(difference < 0, -slope, slope))
    return graph.sum(gradient[..., None] * slope, [-2]).squeeze([-2]).labelled(x.dtype)


def _above_diagonal(square: Array) -> Array:
    return np.asarray(square[~np.tri(len(square), dtype=bool)])


@operator("Pdist")
def distances_within(x: Value, p: float) -> Value:
    expect(x.ndim == 2, f"self has shape {list(x.shape)}; expected a matrix.")
    return graph.numpy_call(_above_diagonal, [distances(x, x, p, 0)], x.dtype, (math.comb(x.shape[0], 2),))
