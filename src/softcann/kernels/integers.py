"""Integers: reading them, and conversions to and from floats that are defined for every input."""

import math

from softcann.dtypes import DType, Kind, float16, float32, float64, int32, int64, uint8, uint16, uint32
from softcann.kernels.floats import code_type, round_to_odd
from softcann.kernels.vector import F32, F64, S32, U64, Type, Vector, where

# The bits of a significand. Every integer up to 2^precision is exact.
_FLOAT32_PRECISION, _FLOAT64_PRECISION = float32.mantissa_bits + 1, float64.mantissa_bits + 1


def decode(code: Vector, dtype: DType) -> Vector:
    """The integer that a code holds. Any bool byte but zero is 1."""
    if dtype.kind is Kind.BOOL:
        return code.at_most(1)
    if dtype.kind is Kind.UNSIGNED:
        return code
    if dtype.bits < 8:
        code = (code ^ dtype.sign_mask) - dtype.sign_mask  # extends the sign through the byte
    return code.as_signed()


def encode(value: Vector, dtype: DType, saturate: bool) -> Vector:
    """An integer's low bits, after clamping if asked."""
    if saturate:
        lowest, highest = dtype.integer_range
        is_signed = value.type.kind == "s"
        magnitude_bits = value.type.bits - 1 if is_signed else value.type.bits
        if highest < (1 << magnitude_bits) - 1:
            value = value.at_most(highest)
        if is_signed and lowest > -(1 << magnitude_bits):
            value = value.at_least(lowest)
    code = value.to(code_type(dtype))
    return code & ((1 << dtype.bits) - 1) if dtype.bits < 8 else code


def to_float(value: Vector, dtype: DType) -> Vector:
    """A float from which one more rounding, to `dtype`, gives the correctly rounded integer."""
    if value.type.bits < 32:
        return value.to(S32).to(F64 if dtype is float64 else F32)
    if dtype is float64:
        return _to_float64(value)
    if dtype.bits < 32 and dtype.bias >= _FLOAT32_PRECISION:
        # bfloat16 reaches past the integers that float32 holds; other narrow formats overflow before them.
        if value.type.bits == 32:
            return _drop_to_odd(value, _FLOAT32_PRECISION).to(F32)
        return _to_float64(_drop_to_odd(value, _FLOAT64_PRECISION))
    if value.type.bits == 64 and not value.emitter.target.converts_int64:
        return _to_float64(_drop_to_odd(value, _FLOAT64_PRECISION)).to(F32)
    return value.to(F32)


def _drop_to_odd(value: Vector, precision: int) -> Vector:
    """Make an integer fit `precision` bits, keeping a sticky bit where it has more."""
    bits, limit = value.as_unsigned(), 1 << precision
    fits = (bits + limit < 2 * limit) if value.type.kind == "s" else (bits < limit)
    return where(fits, value, round_to_odd(value, value.type.bits - precision))


def _to_float64(value: Vector) -> Vector:
    if value.type.bits < 64 or value.emitter.target.converts_int64:
        return value.to(F64)
    # Each half becomes the mantissa of a float64, so that only the final sum rounds.
    bias = (1 << 63) if value.type.kind == "s" else 0  # makes a signed integer unsigned
    bits = value.as_unsigned() ^ bias
    low_exponent, high_exponent = float64.mantissa_bits, float64.mantissa_bits + 32
    high = ((bits >> 32) | _float64_bits(high_exponent)).as_float()  # 2^84 + the upper half * 2^32
    high -= float(2**high_exponent + 2**low_exponent + bias)
    low = ((bits & 0xFFFFFFFF) | _float64_bits(low_exponent)).as_float()  # 2^52 + the lower half
    return high + low


def _float64_bits(exponent: int) -> int:
    """The float64 code of 2^exponent."""
    return (float64.bias + exponent) << float64.mantissa_bits


def from_float(value: Vector, source: DType, target: DType, saturate: bool) -> Vector:
    """Truncate, clamp to the integer that the hardware converts to, and wrap that into `target`."""
    if saturate or target.bits >= 32:
        return encode(_truncate(value, target), target, saturate=False)
    if target is uint16 or (target is uint8 and source is float64):
        return encode(_truncate(value, uint32), target, saturate=False)
    # The rest keep only low bits: all zeros for NaN and at the lower limit, and all ones at the upper limit.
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
    if highest < 2 ** (_FLOAT32_PRECISION if value.type == F32 else _FLOAT64_PRECISION):
        integer = raised.at_most(highest).to(result)
    else:
        integer = where(value >= float(highest + 1), highest, raised.to(result))
    return where(value.is_nan(), 0, integer) if lowest else where(value > 0, integer, 0)


def _truncate_by_shifts(value: Vector, dtype: DType) -> Vector:
    """`_truncate` for 64 bits, on processors that convert only one such lane at a time."""
    lowest, highest = dtype.integer_range
    wide = value.to(F64)
    bits = wide.as_unsigned()
    exponent_field = (bits >> float64.mantissa_bits) & ((1 << float64.exponent_bits) - 1)
    shift = bits.like(float64.bias + 63) - exponent_field
    is_at_least_one = shift < 64
    significand = (bits << float64.exponent_bits) | (1 << 63)  # with its leading one in the top bit
    magnitude = where(is_at_least_one, significand >> shift, 0)
    negated = magnitude.like(0) - magnitude if lowest else magnitude.like(0)
    integer = where(bits.as_signed() < 0, negated, magnitude)
    integer = where(wide >= math.ldexp(1, highest.bit_length()), highest, integer)
    return (where(wide <= float(lowest), lowest, integer) if lowest else integer).view(U64)
