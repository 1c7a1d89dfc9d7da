"""The operators as array functions."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeVar, overload

from softcann.arrays.calls import apply, apply_extension, update
from softcann.arrays.rounding import RoundingName, find_rounding, seed_for
from softcann.arrays.tensors import Tensor
from softcann.dtypes import DType, DTypeLike, resolve
from softcann.ops import OPERATORS
from softcann.ops.extensions import ROUNDING_CAST, SATURATING_ROUNDING_CAST
from softcann.ops.families.conversion import SATURATING_CAST
from softcann.ops.parameters import NEW, NEW_OF

Array = TypeVar("Array")

_CAST = OPERATORS["Cast"]
_resolve = lru_cache(256)(resolve)


@overload
def cast(
    x: object,
    dtype: DTypeLike,
    out: None = None,
    *,
    saturate: bool = False,
    rounding: RoundingName | None = None,
    seed: int | None = None,
) -> Tensor: ...
@overload
def cast(
    x: object,
    dtype: DTypeLike,
    out: Array,
    *,
    saturate: bool = False,
    rounding: RoundingName | None = None,
    seed: int | None = None,
) -> Array: ...
def cast(
    x: object,
    dtype: DTypeLike,
    out: object = None,
    *,
    saturate: bool = False,
    rounding: RoundingName | None = None,
    seed: int | None = None,
) -> Any:
    """Convert each element to `dtype`.

    `saturate` turns infinities and overflow into the target's largest finite value and keeps NaN. For an
    integer target it clamps in place of wrapping.

    `rounding` replaces the target's own, and any chip's rules. Stochastic rounding depends on nothing but an
    element's value, its row-major position and `seed`; with no seed each call draws its own.
    """
    try:
        target = dtype if type(dtype) is DType else _resolve(dtype)
    except TypeError:  # it cannot be a cache key
        target = resolve(dtype)
    if out is None:
        out = NEW_OF[target]
    if rounding is None and seed is None:
        return apply(SATURATING_CAST if saturate else _CAST, x, target, out)
    mode, operator = find_rounding(rounding), SATURATING_ROUNDING_CAST if saturate else ROUNDING_CAST
    return apply_extension(operator, x, target, mode, seed_for(mode, seed), out)


def expand(x: object, size: Iterable[int], out: object = None) -> Any:
    """Repeat `x` to fill real memory of shape `size`. With no chip, -1 keeps a dim."""
    return apply(OPERATORS["Expand"], x, size, NEW if out is None else out)


def ceil(x: object, out: object = None) -> Any:
    """Round towards +infinity."""
    return apply(OPERATORS["Ceil"], x, NEW if out is None else out)


def floor(x: object, out: object = None) -> Any:
    """Round towards -infinity."""
    return apply(OPERATORS["Floor"], x, NEW if out is None else out)


def trunc(x: object, out: object = None) -> Any:
    """Round towards zero."""
    return apply(OPERATORS["Trunc"], x, NEW if out is None else out)


def round(x: object, out: object = None) -> Any:
    """Round to the nearest whole number, ties to even."""
    return apply(OPERATORS["Round"], x, NEW if out is None else out)


def ceil_(x: Array) -> Array:
    """`ceil` in place."""
    return update(OPERATORS["InplaceCeil"], x)


def floor_(x: Array) -> Array:
    """`floor` in place."""
    return update(OPERATORS["InplaceFloor"], x)


def trunc_(x: Array) -> Array:
    """`trunc` in place."""
    return update(OPERATORS["InplaceTrunc"], x)


def round_(x: Array) -> Array:
    """`round` in place."""
    return update(OPERATORS["InplaceRound"], x)


def zero_(x: Array) -> Array:
    """Set every element of the view to zero."""
    return update(OPERATORS["InplaceZero"], x)


def one_(x: Array) -> Array:
    """Set every element of the view to one."""
    return update(OPERATORS["InplaceOne"], x)


def fill_(x: Array, value: object) -> Array:
    """Set every element of the view to a number, converted as `cast` does with no chip."""
    return update(OPERATORS["InplaceFillScalar"], x, value)


def copy_(destination: Array, source: object) -> Array:
    """Write `source` into `destination`, converting and broadcasting it."""
    return update(OPERATORS["InplaceCopy"], destination, source)
