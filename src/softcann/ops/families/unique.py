"""Dropping repeated elements or slices. The outputs for values and counts get their shapes in phase 2."""

import math
from functools import partial

import numpy as np

from softcann import graph
from softcann.dtypes import int64, resolve
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.ops.checks import expect
from softcann.ops.families import sorting
from softcann.ops.families.indexing import with_a_dim
from softcann.ops.families.normalisation import Results
from softcann.ops.operator import Outputs, operator

_NO_DIM = 1000  # UniqueConsecutive's code for the flattened tensor


def _runs(x: Array, codes: Array, order: Array, axis: int) -> tuple[Array, Array, Array]:
    """Group equal neighbours among the slices, taken in an order.

    Returns each group's first slice, the group of each slice, and the groups' sizes.
    """
    rows, is_first = _rows(x, axis).take(order, 0), np.ones(len(order), bool)
    is_first[1:] = (rows[1:] != rows[:-1]).any(1)
    inverse = np.empty_like(order)
    inverse[order] = is_first.cumsum() - 1
    return codes.take(order.compress(is_first), axis), inverse, np.bincount(inverse)


def _rows(x: Array, axis: int) -> Array:
    slices = np.moveaxis(x, axis, 0)
    return slices.reshape(len(slices), math.prod(slices.shape[1:]))


def _lexicographic_order(x: Array, axis: int) -> Array:
    return np.asarray(np.lexsort(_rows(x, axis).T[::-1]))


def _order(slices: Value, axis: int, sorts: bool) -> Value:
    """The positions of the slices, in the order in which they are compared."""
    length = slices.shape[axis]
    if not (sorts and slices.size):
        return graph.arange(length)
    if slices.ndim == 1 and not slices.dtype.part:
        return sorting.order(slices, 0, length)
    return graph.numpy_call(partial(_lexicographic_order, axis=axis), [slices], int64, (length,))


def _distinct(
    x: Value, dim: int | None, outputs: Outputs, *, sorts: bool, with_inverse: bool, with_counts: bool
) -> Results:
    slices, axis = (x.reshape((x.size,)), 0) if dim is None else (with_a_dim(x), x.axis(dim))
    length, out, counts_out = slices.shape[axis], outputs[0], outputs[-1] if with_counts else None
    expect(
        out is None or out.dtype is x.dtype, f"self is {x.dtype}, but valueOut is not. Give it that dtype."
    )
    # A result passes its shape on only if nothing converts it, so narrow floats travel as their codes.
    codes = slices.reinterpreted(resolve(f"uint{x.dtype.bits}")) if x.dtype.bits in (8, 16) else slices
    results = [
        (codes.dtype, out.shape if out else slices.shape),
        (int64, (length,)),
        (int64, counts_out.shape if counts_out else (length,)),
    ]
    inputs = [slices, codes, _order(slices, axis, sorts)]
    values, inverse, counts = graph.numpy_calls(partial(_runs, axis=axis), inputs, results)
    inverse = inverse.reshape(x.shape) if dim is None else inverse
    return values.reinterpreted(x.dtype), inverse if with_inverse else None, counts if with_counts else None


@operator("Unique", has_dynamic_shape=True)
def unique(x: Value, is_sorted: bool, with_inverse: bool, *, outputs: Outputs) -> Results:
    """The distinct values, always sorted, and the inverse."""
    return _distinct(x, None, outputs, sorts=True, with_inverse=with_inverse, with_counts=False)[:2]


@operator("Unique2", has_dynamic_shape=True)
def unique_with_counts(
    x: Value, is_sorted: bool, with_inverse: bool, with_counts: bool, *, outputs: Outputs
) -> Results:
    """The distinct values, always sorted, the inverse and the counts. Counts bring the inverse too."""
    has_room = outputs[1] is None or outputs[1].shape == x.shape
    with_inverse = with_inverse or (with_counts and has_room)
    return _distinct(x, None, outputs, sorts=True, with_inverse=with_inverse, with_counts=with_counts)


@operator("UniqueDim", has_dynamic_shape=True)
def unique_slices(x: Value, is_sorted: bool, with_inverse: bool, dim: int, *, outputs: Outputs) -> Results:
    """The distinct slices, always sorted. The inverse is written whenever its output has the shape for it."""
    has_room = outputs[1] is None or outputs[1].shape == (x.shape or (1,))[x.axis(dim) :][:1]
    return _distinct(x, dim, outputs, sorts=True, with_inverse=with_inverse or has_room, with_counts=True)


@operator("UniqueConsecutive", has_dynamic_shape=True)
def unique_consecutive(
    x: Value, with_inverse: bool, with_counts: bool, dim: int, *, outputs: Outputs
) -> Results:
    """The first of each run of equal slices. A dim of 1000 means the flattened tensor."""
    along = None if dim == _NO_DIM else dim
    return _distinct(x, along, outputs, sorts=False, with_inverse=with_inverse, with_counts=with_counts)
