"""CANN's rules for mixing dtypes, and the dtypes that arithmetic is carried out in."""

from functools import cache

from softcann import dtypes
from softcann.dtypes import DType, Kind, named
from softcann.errors import AclnnError

_CATEGORIES = {
    Kind.BOOL: 0,
    Kind.UNSIGNED: 1,
    Kind.SIGNED: 1,
    Kind.QUANTISED: 1,
    Kind.FLOAT: 2,
    Kind.COMPLEX: 3,
}
_COMPLEX = {dtypes.float16: dtypes.complex32, dtypes.float64: dtypes.complex128}
_UNMIXED = named("uint16 uint32 uint64 uint1 quantised")  # CANN gives these no common type with a real dtype


def category(dtype: DType) -> int:
    """The rank of a dtype's kind in promotion: bool, then integer, then float, then complex."""
    return _CATEGORIES[dtype.kind]


def is_inexact(dtype: DType) -> bool:
    """Whether a dtype is a float or complex."""
    return dtype.kind in (Kind.FLOAT, Kind.COMPLEX)


def complex_of(part: DType) -> DType:
    """The complex dtype whose parts hold this real dtype."""
    return _COMPLEX.get(part, dtypes.complex64)


@cache
def computed_in(dtype: DType) -> DType:
    """The dtype that holds this one's values during arithmetic."""
    if dtype.kind is Kind.FLOAT and dtype.bits < 32:
        return dtypes.float32
    wider = {dtypes.complex32: dtypes.complex64, dtypes.int4: dtypes.int8, dtypes.uint1: dtypes.uint8}
    return wider.get(dtype, dtype)


@cache
def promote(first: DType, second: DType) -> DType:
    """The common type of two tensors. A 0-d tensor counts like any other."""
    if first is second:
        return first
    if first in _UNMIXED and second in named("complex64 complex128"):
        return dtypes.complex128 if first is dtypes.uint64 else second
    if first in _UNMIXED or second in _UNMIXED:
        raise AclnnError(f"{first} and {second} have no common type. Cast one to the other's.")
    if any(dtype.kind is Kind.FLOAT and dtype.bits <= 8 for dtype in (first, second)):
        wide = [dtype for dtype in (first, second) if is_inexact(dtype) and dtype.bits >= 32]
        return promote(dtypes.float32, *wide) if wide else dtypes.float32
    low, high = sorted((first, second), key=lambda dtype: (category(dtype), dtype.bits))
    if high.kind is Kind.COMPLEX and is_inexact(low):
        return complex_of(promote(low.part or low, high.part or high))
    if category(low) < category(high):
        return high
    if high.kind is Kind.FLOAT:
        return dtypes.float32 if low.bits == high.bits else high
    return dtypes.int16 if high.bits == 8 and dtypes.uint8 in (low, high) else high


@cache
def promote_number(tensor: DType, number: DType) -> DType:
    """The common type of a tensor and a scalar: the tensor's, unless the scalar's category is higher."""
    if category(number) <= category(tensor):
        return tensor
    if number.kind is Kind.COMPLEX:
        return dtypes.complex128 if tensor is dtypes.float64 else dtypes.complex64
    return dtypes.float32 if number.kind is Kind.FLOAT else number


def can_cast(result: DType, out: DType) -> bool:
    """Whether CANN stores a result in that dtype: never in a lower category."""
    return category(result) <= category(out)
