"""Sorting, and picking elements by rank. NaN counts as the greatest, and equals keep their order."""

import math
from functools import partial

import numpy as np

from softcann import graph
from softcann.dtypes import Kind, int32, int64
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.ops.checks import expect
from softcann.ops.families.indexing import with_a_dim
from softcann.ops.families.reductions import dropped
from softcann.ops.operator import operator

_PLACES = 1 << 31  # a key of up to 33 bits and a position below this share one int64


def _keys(x: Value) -> Value:
    """64-bit integer keys that sort as x's elements do."""
    if x.dtype.kind is not Kind.FLOAT:
        return x if x.dtype.bits == 64 else x.converted(int64)
    signed = int64 if x.dtype.bits == 64 else int32
    largest = signed.integer_range[1]
    codes = (x.widened() + 0).reinterpreted(signed)  # adding 0 turns -0 into 0
    ordered = graph.where(codes < 0, codes ^ largest, codes)  # a negative float falls as its magnitude rises
    return graph.where(graph.is_nan(x), largest, ordered).converted(int64)


def _least(keys: Array, count: int) -> Array:
    if count < keys.shape[-1]:
        keys = np.partition(keys, max(count - 1, 0))[..., :count]
    return np.sort(keys)


def _stable_order(keys: Array, count: int) -> Array:
    """A stable argsort of 64-bit keys, from NumPy's unstable sorts: two of those beat a stable one."""
    if keys.shape[-1] > _PLACES:
        return np.argsort(keys, stable=True)[..., :count]
    positions = np.argsort(keys)
    ordered = np.take_along_axis(keys, positions, -1)
    rises = ordered[..., 1:] != ordered[..., :-1]
    if not rises.all():  # sort again by rank, and then by position
        positions[..., 1:] += rises.cumsum(-1) * _PLACES
        positions = np.sort(positions) & (_PLACES - 1)
    return positions[..., :count]


def order(x: Value, axis: int, count: int, descending: bool = False) -> Value:
    """The positions along an axis of the first `count` elements in sorted order."""
    keys = _keys(x).moveaxis(axis, -1)
    keys, shape = ~keys if descending else keys, (*keys.shape[:-1], count)
    if x.dtype.bits > 32 or x.shape[axis] > _PLACES:
        return graph.numpy_call(partial(_stable_order, count=count), [keys], int64, shape).moveaxis(-1, axis)
    # With its position in its low bits every key is distinct, so NumPy's fast, unstable methods serve.
    distinct = keys * _PLACES + graph.arange(x.shape[axis])
    found = graph.numpy_call(partial(_least, count=count), [distinct], int64, shape)
    return (found & (_PLACES - 1)).moveaxis(-1, axis)


def _lines(x: Value, dim: int) -> tuple[Value, int, int]:
    """x with at least one dim, the axis to sort along, and its length."""
    lines, axis = with_a_dim(x), x.axis(dim)
    return lines, axis, lines.shape[axis]


def _picked(x: Value, axis: int, index: Value, keep: bool = True) -> tuple[Value, Value]:
    """The elements at these positions, and the positions. A 0-d tensor gives 0-d results."""
    values, keep = graph.gather(with_a_dim(x), {axis: index}), keep and bool(x.ndim)
    return dropped(values, [axis], keep), dropped(index, [axis], keep)


@operator("Sort")
def sort(x: Value, stable: bool, dim: int, descending: bool) -> tuple[Value, Value]:
    """The sorted values and their positions. The sort is always stable."""
    lines, axis, length = _lines(x, dim)
    return _picked(x, axis, order(lines, axis, length, descending))


@operator("Argsort")
def argsort(x: Value, dim: int, descending: bool) -> Value:
    return sort(x, True, dim, descending)[1]


@operator("Topk", reshapes_single=True)
def top(x: Value, count: int, dim: int, largest: bool, is_sorted: bool) -> tuple[Value, Value]:
    """The k greatest or least values and their positions, always sorted."""
    lines, axis, length = _lines(x, dim)
    expect(0 <= count <= length, f"k is {count}; expected 0 to {length}, the length of the dim.")
    return _picked(x, axis, order(lines, axis, count if x.ndim else 1, largest))


@operator("Kthvalue", reshapes_single=True)
def kth_least(x: Value, rank: int, dim: int, keep: bool) -> tuple[Value, Value]:
    lines, axis, length = _lines(x, dim)
    expect(1 <= rank <= length, f"k is {rank}; expected 1 to {length}, the length of the dim.")
    return _picked(x, axis, order(lines, axis, rank).along(axis, slice(-1, None)), keep)


def _middle(x: Value, dim: int, keep: bool, skips_nan: bool) -> tuple[Value, Value]:
    """The median and its position. Of two it is the lower, and unless NaN is skipped the first NaN wins."""
    lines, axis, length = _lines(x, dim)
    expect(length, f"shape {list(x.shape)} is empty along dim {dim}, so there is no element to pick.")
    numbers = graph.sum((~graph.is_nan(lines)).converted(int64), [axis])
    rank = graph.maximum(numbers - 1, 0) // 2
    rank = rank if skips_nan else graph.where(numbers < length, numbers, rank)
    return _picked(x, axis, graph.gather(order(lines, axis, length), {axis: rank}), keep)


def _middle_of_all(x: Value, skips_nan: bool) -> Value:
    if not x.size:
        return graph.full((), math.nan if x.dtype.kind is Kind.FLOAT else 0, x.dtype)
    return _middle(x.reshape((x.size,)), 0, False, skips_nan)[0]


@operator("MedianDim", reshapes_single=True)
def median_along(x: Value, dim: int, keep: bool) -> tuple[Value, Value]:
    return _middle(x, dim, keep, skips_nan=False)


@operator("NanMedianDim", reshapes_single=True)
def median_of_numbers_along(x: Value, dim: int, keep: bool) -> tuple[Value, Value]:
    return _middle(x, dim, keep, skips_nan=True)


@operator("Median", reshapes_single=True)
def median(x: Value) -> Value:
    return _middle_of_all(x, skips_nan=False)


@operator("NanMedian", reshapes_single=True)
def median_of_numbers(x: Value) -> Value:
    return _middle_of_all(x, skips_nan=True)
