"""Writing elements by index along one dim, or by position.

In place, the time grows with the updates, however large the tensor is.
"""

from collections.abc import Mapping
from functools import partial
from operator import add, le, mul

import numpy as np

from softcann import graph
from softcann.chips import current_chip
from softcann.dtypes import bfloat16, float16, int64
from softcann.graph import Value
from softcann.graph.assembly import Combine
from softcann.graph.promotion import is_inexact
from softcann.ops.checks import expect, expect_shape, is_chip
from softcann.ops.families.indexing import element_indices, expect_vector, on_axis, unravelled, with_a_dim
from softcann.ops.operator import operator

_REPLACE, _ADD, _MULTIPLY, _MAXIMUM, _MINIMUM, _MEAN = range(6)
_COMBINE = {_ADD: add, _MULTIPLY: mul, _MAXIMUM: graph.maximum, _MINIMUM: graph.minimum, _MEAN: add}


def _accumulated(x: Value, indices: Mapping[int, Value], update: Value, combine: Combine) -> Value:
    """`graph.accumulate`, which takes three scatters for a 16-bit float. Many updates go to a float32 copy.

    Rounding that copy must give back each element that had no update, which saturation would not.
    """
    is_dense = 4 * update.size >= x.size
    if not (is_dense and x.dtype in (float16, bfloat16)) or current_chip().saturates_float16:
        return graph.accumulate(x, indices, update, combine)
    totals = graph.scatter(x.widened(), indices, update.widened(), combine)
    return graph.where(graph.is_nan(x), x, totals.labelled(x.dtype).rounded())  # a NaN keeps its bits


def _reduced(x: Value, indices: Mapping[int, Value], update: Value, reduce: int, include_self: bool) -> Value:
    """`x` with the updates combined into it, by one of CANN's `reduce` codes."""
    if reduce == _REPLACE:
        return graph.scatter(x, indices, update)
    if include_self and reduce != _MEAN:
        return _accumulated(x, indices, update, _COMBINE[reduce])
    # An extreme may start from any of its own updates, since taking one in twice changes nothing.
    empty = update if reduce in (_MAXIMUM, _MINIMUM) else graph.full((), reduce == _MULTIPLY, x.dtype)
    start = graph.gather(x, indices) if include_self else empty
    totals = graph.scattered_totals(x.shape, indices, start, update, _COMBINE[reduce])
    if reduce == _MEAN:
        first, one = graph.full((), include_self, int64), graph.full((), 1, int64)
        counts = graph.scattered_totals(x.shape, indices, first, one, add)
        totals = totals / counts if is_inexact(x.dtype) else totals.converted(int64) // counts
    return graph.scatter(x, indices, totals)


def _scattered(
    x: Value, dim: int, index: Value, source: Value, reduce: int, include_self: bool = True
) -> Value:
    axis, base, index, source = x.axis(dim), with_a_dim(x), with_a_dim(index), with_a_dim(source)
    if not index.size:
        return x[...]
    expect(
        index.ndim == source.ndim and all(map(le, index.shape, source.shape)),
        f"index has shape {list(index.shape)} and src has {list(source.shape)}. "
        "Give src as many dims, and none shorter.",
    )
    update = source[tuple(map(slice, index.shape))]
    indices = element_indices(base, axis, index, from_end=False)
    return _reduced(base, indices, update, reduce, include_self).reshape(x.shape)


@operator("Scatter", "InplaceScatter")
def scatter(x: Value, dim: int, index: Value, source: Value, reduce: int) -> Value:
    expect(
        reduce in (_REPLACE, _ADD, _MULTIPLY), f"reduce is {reduce}; expected 0 (none), 1 (add) or 2 (mul)."
    )
    return _scattered(x, dim, index, source, reduce)


@operator("ScatterValue", "InplaceScatterValue")
def scatter_value(x: Value, dim: int, index: Value, value: Value, reduce: int) -> Value:
    return scatter(x, dim, index, value.converted(x.dtype).broadcast_to(index.shape), reduce)


@operator("ScatterAdd")
def scatter_add(x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scattered(x, dim, index, source, _ADD)


@operator("ScatterReduce", "InplaceScatterReduce")
def scatter_reduce(x: Value, dim: int, index: Value, source: Value, reduce: int, include_self: bool) -> Value:
    expect(
        _REPLACE <= reduce <= _MEAN,
        f"reduce is {reduce}; expected 0 (none), 1 (add), 2 (mul), 3 (max), 4 (min) or 5 (mean).",
    )
    expect(
        (reduce == _ADD and include_self) or not is_chip("910B"),
        f"reduce is {reduce} and includeSelf is {include_self}; this chip takes only 1 (add) and true.",
    )
    return _scattered(x, dim, index, source, reduce, include_self)


def _slice_indices(x: Value, dim: int, index: Value, source: Value) -> dict[int, Value]:
    """The checked indices of the slices of `x` to which those of `source` go."""
    expect_vector(index)
    axis = x.axis(dim)
    expect_shape("source", with_a_dim(source), (*x.shape[:axis], index.size, *x.shape[axis + 1 :]))
    return on_axis(x, axis, graph.checked_index(index, x.shape[axis], from_end=False))


@operator("IndexCopy", "InplaceIndexCopy")
def index_copy(x: Value, dim: int, index: Value, source: Value) -> Value:
    """Copy slices to their indices. Of two slices with one index, the later wins."""
    base = with_a_dim(x)
    return graph.scatter(base, _slice_indices(base, dim, index, source), source).reshape(x.shape)


@operator("IndexAdd")
def index_add(x: Value, dim: int, index: Value, source: Value, alpha: Value) -> Value:
    base, scaled = with_a_dim(x), source * alpha.converted(source.widened().dtype).labelled(source.dtype)
    return graph.accumulate(base, _slice_indices(base, dim, index, source), scaled, add).reshape(x.shape)


def _filled(old: Value, is_inside: Value, value: Value) -> Value:
    return graph.where(is_inside, value, old)


@operator("IndexFill", "InplaceIndexFill")
def index_fill(x: Value, dim: int, index: Value, value: Value) -> Value:
    """Fill the slices at some indices.

    Unlike PyTorch, it skips an index that is out of range.
    """
    expect_vector(index)
    axis, base = x.axis(dim), with_a_dim(x)
    indices, length = on_axis(base, axis, index), base.shape[axis]
    wide = indices[axis].converted(int64)
    fill = partial(_filled, value=value.converted(x.dtype))
    return graph.scatter(base, indices, (wide >= -length) & (wide < length), fill).reshape(x.shape)


@operator("IndexFillTensor", "InplaceIndexFillTensor")
def index_fill_listed(x: Value, dim: int, index: tuple[int, ...], value: Value) -> Value:
    length = with_a_dim(x).shape[x.axis(dim)]
    for each in index if x.size else ():
        expect(-length <= each < length, f"index holds {each}. Keep it from {-length} to {length - 1}.")
    return index_fill(x, dim, graph.constant_array(np.array(index, np.int64)), value)


@operator("InplacePut")
def put(x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    expect(index.size == source.size, f"index has {index.size} elements, but source has {source.size}.")
    expect(x.size or not index.size, "selfRef is empty, so it has no element to write.")
    base = x.reshape([x.size]) if x.can_view_as((x.size,)) else x
    update = on_axis(base, 0, source)[0]
    return _reduced(base, unravelled(base, index), update, _ADD if accumulate else _REPLACE, True).reshape(
        x.shape
    )
