"""Integers: reading them, and conversions to and from floats that are defined for every input."""

import math

from softcann.dtypes import DType, Kind, float16, float64, int32, int64, uint8, uint16, uint32
from softcann.kernels.floats import code_type, round_to_odd
from softcann.kernels.vector import F32, F64, S32, U64, Type, Vector, where


def decode(code: Vector, dtype: DType) -> Vector:
    """The integer that a code holds. Any bool byte but zero is 1."""
    if dtype.kind is Kind.BOOL:
        return code.at_most(1)
    if dtype.kind is Kind.UNSIGNED:
        return code
    return ((code ^ dtype.sign_mask) - dtype.sign_mask if dtype.bits < 8 else code).as_signed()


def encode(value: Vector, dtype: DType, saturate: bool) -> Vector:
    """An integer's low bits, after clamping if asked."""
    if saturate:
        lowest, highest = dtype.integer_range
        is_signed = value.type.kind == "s"
        if highest < (1 << (value.type.bits - is_signed)) - 1:
            value = value.at_most(highest)
        if is_signed and lowest > -(1 << (value.type.bits - 1)):
            value = value.at_least(lowest)
    code = value.to(code_type(dtype))
    return code & ((1 << dtype.bits) - 1) if dtype.bits < 8 else code


def to_float(value: Vector, dtype: DType) -> Vector:
    """A float from which one more rounding, to `dtype`, gives the correctly rounded integer."""
    if value.type.bits < 32:
        return value.to(S32).to(F64 if dtype is float64 else F32)
    if dtype is float64:
        return _to_float64(value)
    if dtype.bits < 32 and dtype.bias > 23:
        # bfloat16 reaches past the integers that float32 holds; other narrow formats overflow before them.
        return (
            _drop_to_odd(value, 24).to(F32) if value.type.bits == 32 else _to_float64(_drop_to_odd(value, 53))
        )
    if value.type.bits == 64 and not value.emitter.target.converts_int64:
        return _to_float64(_drop_to_odd(value, 53)).to(F32)
    return value.to(F32)


def _drop_to_odd(value: Vector, precision: int) -> Vector:
    """Make an integer fit `precision` bits, keeping a sticky bit where it has more."""
    bits = value.as_unsigned()
    fits = bits + (1 << precision) < (2 << precision) if value.type.kind == "s" else bits < (1 << precision)
    return where(fits, value, round_to_odd(value, value.type.bits - precision))


def _to_float64(value: Vector) -> Vector:
    if value.type.bits < 64 or value.emitter.target.converts_int64:
        return value.to(F64)
    # Each half becomes the mantissa of a float64, so that only the final sum rounds.
    shift = 1 << 63 if value.type.kind == "s" else 0
    bits = value.as_unsigned() ^ shift
    high = ((bits >> 32) | ((1023 + 84) << 52)).as_float() - float(2**84 + 2**52 + shift)
    return high + ((bits & 0xFFFFFFFF) | ((1023 + 52) << 52)).as_float()


def from_float(value: Vector, source: DType, target: DType, saturate: bool) -> Vector:
    """Truncate, clamp to the integer that the hardware converts to, and wrap that into `target`."""
    if saturate or target.bits >= 32:
        return encode(_truncate(value, target), target, saturate=False)
    if target is uint16 or (target is uint8 and source is float64):
        return encode(_truncate(value, uint32), target, saturate=False)
    # The rest keep low bits. Those of a lower limit are zeros, as NaN's are, and an upper limit's are ones.
    if target is uint8 and source is not float16:
        # Through int64. A float32 past int32 is a multiple of 256.
        clamp, integer = int64, where(value.intrinsic("fabs") < 2.0**31, value.to(S32), 0)
    else:
        clamp, integer = int32, where(value > -(2.0**31), value, -(2.0**31)).to(S32)
    return encode(where(value >= float(clamp.integer_range[1] + 1), -1, integer), target, saturate=False)


def _truncate(value: Vector, dtype: DType) -> Vector:
    """Towards zero, clamped to `dtype`'s range. NaN gives 0."""
    lowest, highest = dtype.integer_range
    result = S32 if dtype.bits < 32 else Type("s" if lowest else "u", dtype.bits)
    if result.bits == 64 and not value.emitter.target.converts_int64:
        return _truncate_by_shifts(value, dtype)
    # LLVM leaves a conversion undefined out of range, so only values inside the range reach it.
    raised = value.at_least(lowest) if lowest else value
    if highest < 2 ** (24 if value.type == F32 else 53):
        integer = raised.at_most(highest).to(result)
    else:
        integer = where(value >= float(highest + 1), highest, raised.to(result))
    return where(value.is_nan(), 0, integer) if lowest else where(value > 0, integer, 0)


def _truncate_by_shifts(value: Vector, dtype: DType) -> Vector:
    """The same for 64 bits, on processors that convert only one such lane at a time."""
    lowest, highest = dtype.integer_range
    wide = value.to(F64)
    bits = wide.as_unsigned()
    shift = bits.like(1023 + 63) - ((bits >> 52) & 0x7FF)
    magnitude = where(shift < 64, ((bits << 11) | (1 << 63)) >> shift, 0)
    negated = magnitude.like(0) - magnitude if lowest else magnitude.like(0)
    integer = where(bits.as_signed() < 0, negated, magnitude)
    integer = where(wide >= math.ldexp(1, highest.bit_length()), highest, integer)
    return (where(wide <= float(lowest), lowest, integer) if lowest else integer).view(U64)
