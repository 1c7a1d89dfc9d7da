"""Reductions and scans. A reduction keeps its axes, with the length 1; `squeeze` drops them."""

import math
import operator
from collections.abc import Iterable

from softcann import dtypes
from softcann.dtypes import Kind
from softcann.errors import AclnnError
from softcann.graph.assembly import concatenate
from softcann.graph.elements import arange, is_nan, truth, where
from softcann.graph.nodes import POSITIONS, Fold, Result
from softcann.graph.values import Value, complex_from, full, number_bytes, on_codes, result_of
from softcann.kernels import arithmetic
from softcann.kernels.expression import Constant, Reduction
from softcann.kernels.floats import code_type
from softcann.kernels.vector import Vector
from softcann.views import MAXIMUM_RANK, strided

# The most elements in one fold. Longer ones go in blocks, which keeps sums accurate and lets threads share.
_LONGEST_ROW = 1 << 16
# The same where the axis of smallest stride is not reduced. A block's rows then stay in cache.
_LONGEST_COLUMN = 256
_FEWEST_COLUMNS = 8  # with fewer, the elements of one column lie nearly as close together as a row's
_RANK_DTYPES = {  # for floats that are compared as integers
    dtypes.float16: dtypes.int16,
    dtypes.bfloat16: dtypes.int16,
    dtypes.float32: dtypes.int32,
    dtypes.float64: dtypes.int64,
}


def _fold(
    x: Value, axes: tuple[int, ...], combine: Reduction, identity: float, is_scan: bool = False
) -> Value:
    """One reduction or scan, as a single stage, in the dtype that `x` is computed in."""
    wide = x.widened()
    shape = tuple(1 if axis in axes and not is_scan else length for axis, length in enumerate(x.shape))
    if not x.size:
        return full(shape, identity, wide.dtype).labelled(x.dtype)
    code = int.from_bytes(number_bytes(identity, wide.dtype), "little")
    stage = Fold(
        wide,
        axes,
        arithmetic.OnValues(combine, (wide.dtype,) * 2),
        Constant(code, code_type(wide.dtype)),
        is_scan,
        is_blocked=combine is operator.add and wide.dtype.kind is Kind.FLOAT,
        results=(strided(wide.dtype, shape),),
    )
    return result_of(Result(stage)).labelled(x.dtype)


def _innermost_axis(x: Value) -> int | None:
    """The axis of smallest stride in the largest of a value's loads, or None if no load has a stride."""
    strides = [
        {
            axis: abs(stride)
            for axis, stride in enumerate(load.layout.stride_bits)
            if stride and x.shape[axis] > 1
        }
        for load in x.loads
        if load.source != POSITIONS
    ]
    largest = max(strides, key=lambda each: math.prod(x.shape[axis] for axis in each), default={})
    return min(largest, key=largest.__getitem__, default=None)


def reduce(x: Value, axes: Iterable[int], combine: Reduction, identity: float) -> Value:
    """Reduce real elements with an associative function. The order depends on nothing but the layouts.

    A long reduction goes in blocks. For a row of 150,000 elements, one fold gives the totals of two blocks of
    65,536, another the total of the rest, and a third reduces those three.
    """
    chosen = tuple(sorted(axis % x.ndim for axis in axes))
    innermost = _innermost_axis(x)
    is_row = innermost is None or innermost in chosen or x.shape[innermost] < _FEWEST_COLUMNS
    room = _LONGEST_ROW if is_row else _LONGEST_COLUMN
    for axis in reversed(chosen) if x.size else ():
        if x.shape[axis] <= room:
            room //= x.shape[axis]
            continue
        if x.ndim == MAXIMUM_RANK:  # blocks need one more axis, so set aside one of length 1
            spare = x.shape.index(1)
            rest = [each - 1 if each > spare else each for each in chosen if each != spare]
            return reduce(x.squeeze([spare]), rest, combine, identity).unsqueeze(spare)
        # A block takes the later axes whole, and `room` elements of this one.
        later, whole = [each for each in chosen if each > axis], x.shape[axis] // room * room
        blocks = x.along(axis, slice(whole)).unflatten(axis, (whole // room, room))
        totals = [
            _fold(blocks, tuple(each + 1 for each in (axis, *later)), combine, identity).squeeze([axis + 1])
        ]
        if whole < x.shape[axis]:
            totals.append(_fold(x.along(axis, slice(whole, None)), (axis, *later), combine, identity))
        return reduce(
            concatenate([each.widened() for each in totals], axis), chosen, combine, identity
        ).labelled(x.dtype)
    return _fold(x, chosen, combine, identity)


def scan(x: Value, axis: int, combine: Reduction, identity: float) -> Value:
    """The running results of an associative function along an axis."""
    return _fold(x, (axis % x.ndim,), combine, identity, is_scan=True) if x.ndim else x


def sum(x: Value, axes: Iterable[int]) -> Value:
    """The sum along some axes. For bools it is `any`."""
    axes = tuple(axes)
    if x.dtype.part:
        return complex_from(sum(x.real, axes), sum(x.imag, axes))
    return any(x, axes) if x.dtype is dtypes.bool_ else reduce(x, axes, operator.add, 0)


def mean(x: Value, axes: Iterable[int]) -> Value:
    axes = tuple(axes)
    return sum(x.inexact(), axes) / math.prod(x.shape[axis] for axis in axes)


def cumsum(x: Value, axis: int) -> Value:
    if x.dtype.part:
        return complex_from(cumsum(x.real, axis), cumsum(x.imag, axis))
    if x.dtype.kind is not Kind.FLOAT:
        return scan(x, axis, operator.or_ if x.dtype is dtypes.bool_ else operator.add, 0)
    # A running total cannot be added up in blocks, so it is kept in float64.
    return (
        scan(x.converted(dtypes.float64), axis, operator.add, 0).held_in(x.widened().dtype).labelled(x.dtype)
    )


def any(x: Value, axes: Iterable[int]) -> Value:
    return reduce(truth(x), axes, operator.or_, False)


def all(x: Value, axes: Iterable[int]) -> Value:
    return reduce(truth(x), axes, operator.and_, True)


def limits(x: Value) -> tuple[float, float]:
    """The least and the greatest that a real value can be while it is computed with."""
    if x.dtype.kind is Kind.FLOAT:
        return -math.inf, math.inf
    return (False, True) if x.dtype is dtypes.bool_ else x.widened().dtype.integer_range


def _refuse_empty(x: Value, axes: Iterable[int]) -> tuple[int, ...]:
    """The axes, unless one of them has no element."""
    axes = tuple(axes)
    if 0 in (x.shape[axis] for axis in axes):
        raise AclnnError(
            f"shape {list(x.shape)} is empty along a reduced dim, so there is no element to pick."
        )
    return axes


def _extreme(x: Value, axes: Iterable[int], side: int) -> Value:
    """The greatest if `side` is 1, and the least if it is -1."""
    axes, combine = _refuse_empty(x, axes), Vector.at_least if side > 0 else Vector.at_most
    if x.dtype.kind is not Kind.FLOAT:
        return reduce(x, axes, arithmetic.maximum if side > 0 else arithmetic.minimum, limits(x)[side < 0])
    floats = x if x.held in _RANK_DTYPES else x.widened()
    ranks = on_codes(arithmetic.to_rank, [floats], _RANK_DTYPES[floats.held], floats.held, side)
    best = reduce(ranks, axes, combine, limits(ranks)[side < 0])
    return on_codes(arithmetic.from_rank, [best], floats.held, floats.held, side).widened().labelled(x.dtype)


def amax(x: Value, axes: Iterable[int]) -> Value:
    """The maximum along some axes, or NaN if any element is NaN."""
    return _extreme(x, axes, 1)


def amin(x: Value, axes: Iterable[int]) -> Value:
    """The minimum along some axes, or NaN if any element is NaN."""
    return _extreme(x, axes, -1)


def peak(x: Value, axes: Iterable[int]) -> Value:
    """A quicker `amax` that may ignore NaN, as for the shift in a softmax. Of nothing it is -infinity."""
    return reduce(x, axes, Vector.at_least, -math.inf)


def largest_magnitude(x: Value, axes: Iterable[int]) -> Value:
    """The maximum of `abs(x)`, for float32 or a narrower float.

    It compares the bits as integers: without their signs they are in the values' order, with NaN on top.
    """
    codes = abs(x.widened()).reinterpreted(dtypes.uint32)
    return reduce(codes, axes, Vector.at_least, 0).reinterpreted(dtypes.float32).labelled(x.dtype)


def first_position(x: Value, wanted: Value, axes: Iterable[int]) -> Value:
    """The first position along some axes, counted row-major, that holds `wanted` or NaN. It is an int64."""
    axes = tuple(axes)
    shape = [length if axis in axes else 1 for axis, length in enumerate(x.shape)]
    count = math.prod(shape)
    index = arange(count, dtypes.int32 if count < 2**31 else dtypes.int64).reshape(shape)
    return amin(where((x == wanted) | is_nan(x), index, count), axes).converted(dtypes.int64)
