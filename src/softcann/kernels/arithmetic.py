"""Element functions other than Cast. Each takes and returns codes."""

import operator

from softcann.dtypes import DType, bfloat16, float32
from softcann.kernels import floats
from softcann.kernels.vector import Vector, where


def to_integral(code: Vector, dtype: DType, direction: str) -> Vector:
    """Round to a whole number. `direction` is LLVM's name: ceil, floor, trunc or roundeven."""
    value = floats.decode(code, dtype)
    if code.emitter.target.rounds_to_integral:
        whole = value.intrinsic(direction)
    else:
        whole = _to_integral_by_addition(value, direction)
    # A whole number fits its own format, so bfloat16 can drop the lower half without rounding.
    result = whole.high_half() if dtype is bfloat16 else floats.encode(whole, dtype, False, may_be_nan=False)
    is_nan = (
        value.is_nan()
        if dtype.bits > 16
        else (code & dtype.sign_mask - 1).as_signed() > dtype.largest_code + 1
    )
    return where(is_nan, code | floats.nan_code(dtype), result)


def _to_integral_by_addition(value: Vector, direction: str) -> Vector:
    if direction == "trunc":
        return _to_integral_by_addition(value.intrinsic("fabs"), "floor").intrinsic("copysign", value)
    first_without_fraction = 2.0 ** (23 if value.type.bits == 32 else 52)
    magnitude = value.intrinsic("fabs")
    nearest = (magnitude + first_without_fraction - first_without_fraction).intrinsic("copysign", value)
    if direction == "ceil":
        nearest = where(nearest < value, nearest + 1, nearest)
    elif direction == "floor":
        nearest = where(nearest > value, nearest - 1, nearest)
    return where(magnitude < first_without_fraction, nearest.intrinsic("copysign", value), value)


def combine(first: Vector, second: Vector, operation: str) -> Vector:
    """float32 arithmetic. `operation` is Python's name: add, sub, mul or truediv."""
    result = getattr(operator, operation)(first.as_float(), second.as_float())
    return floats.encode(result, float32, saturate=False, may_be_nan=True)


def absolute(code: Vector) -> Vector:
    return code & float32.sign_mask - 1


def low_bits(code: Vector, bits: int) -> Vector:
    return code & (1 << bits) - 1


def reduce_maximum(first: Vector, second: Vector) -> Vector:
    """The greater float32 magnitude. Without their signs the codes are in order, with NaN on top."""
    return absolute(first).at_least(absolute(second))


def reduce_sum(first: Vector, second: Vector) -> Vector:
    return (first.as_float() + second.as_float()).as_unsigned()
