"""The basic element functions other than Cast. They take and return codes, unless `OnValues` wraps them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from softcann.dtypes import DType, Kind, bfloat16, float32
from softcann.kernels import floats
from softcann.kernels.vector import BOOL, U8, Type, Vector, interleave, where


def to_integral(code: Vector, dtype: DType, direction: str) -> Vector:
    """Round to a whole number. `direction` is LLVM's name: ceil, floor, trunc or roundeven."""
    value = floats.decode(code, dtype)
    if code.emitter.target.rounds_to_integral:
        whole = value.intrinsic(direction)
    else:
        whole = _to_integral_by_addition(value, direction)
    # A whole number fits its own format, so bfloat16 can drop the lower half without rounding.
    if dtype is bfloat16:
        result = whole.high_half()
    else:
        result = floats.encode(whole, dtype, saturate=False, may_be_nan=False)
    if dtype.bits > 16:
        is_nan = value.is_nan()
    else:
        is_nan = floats.magnitude_of(code, dtype).as_signed() > dtype.largest_code + 1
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


def low_bits(code: Vector, bits: int) -> Vector:
    return code & ((1 << bits) - 1)


def widen(code: Vector, dtype: DType) -> Vector:
    """A 16-bit float as a float32. Unlike Cast, it leaves a NaN's payload as it comes."""
    return floats.decode(code, dtype).as_unsigned()


def with_one_nan(code: Vector) -> Vector:
    """A float32 code with every NaN replaced by the one that Cast gives."""
    return floats.encode(code.as_float(), float32, saturate=False, may_be_nan=True)


def select(condition: Vector, chosen: Vector, otherwise: Vector) -> Vector:
    return where(condition.differs(0), chosen, otherwise)


def complex_part(code: Vector, part: int) -> Vector:
    """The real (0) or imaginary (1) half."""
    halves = code.view(Type("u", code.type.bits // 2))
    return halves.shuffle(range(part, halves.lanes, 2))


def complex_from_parts(real: Vector, imaginary: Vector) -> Vector:
    return interleave(real, imaginary).view(Type("u", 2 * real.type.bits))


@dataclass(frozen=True)
class OnValues:
    """An element function that takes and returns codes, made from one that takes and returns numbers.

    `dtypes` are the operands', and must be ones that processors compute in. A bool is passed as a BOOL lane.
    """

    function: Callable[..., Vector]
    dtypes: tuple[DType, ...]

    @property
    def __name__(self) -> str:
        return self.function.__name__

    def __call__(self, *arguments: Any) -> Vector:
        values = map(_value, arguments, self.dtypes)
        result = self.function(*values, *arguments[len(self.dtypes) :])
        return result.to(U8) if result.type == BOOL else result.as_unsigned()


def _value(code: Vector, dtype: DType) -> Vector:
    if dtype.kind is Kind.BOOL:
        return code.differs(0)
    if dtype.kind is Kind.FLOAT:
        return code.as_float()
    return code.as_signed() if dtype.kind is Kind.SIGNED else code


def maximum(first: Vector, second: Vector) -> Vector:
    """The greater, where NaN wins."""
    if not first.type.is_float:
        return first.at_least(second)
    return where(first.is_nan(), first, first.at_least(second))


def minimum(first: Vector, second: Vector) -> Vector:
    """The lesser, where NaN wins."""
    if not first.type.is_float:
        return first.at_most(second)
    return where(first.is_nan(), first, first.at_most(second))


def to_rank(code: Vector, dtype: DType, nan_side: int) -> Vector:
    """A float's place in the order of all floats, as a signed integer of its own width.

    Every NaN comes last if `nan_side` is 1, and first if it is -1. Integers compare sooner than floats that
    may be NaN do, and 16-bit ones need no widening.
    """
    # In the plain order, NaNs lie at both ends. Moving it round by their count brings them together.
    return (_flip_negative(code.as_signed()) - nan_side * _nan_count(dtype)).as_unsigned()


def from_rank(rank: Vector, dtype: DType, nan_side: int) -> Vector:
    """The inverse of `to_rank`."""
    return _flip_negative(rank.as_signed() + nan_side * _nan_count(dtype)).as_unsigned()


def _flip_negative(bits: Vector) -> Vector:
    """Convert from sign and magnitude to an integer in the same order, or back. -0 becomes -1."""
    sign_bit = bits.type.bits - 1
    return bits ^ ((bits >> sign_bit) & ((1 << sign_bit) - 1))


def _nan_count(dtype: DType) -> int:
    """How many NaN codes there are of each sign."""
    return (1 << dtype.mantissa_bits) - 1


def floor_divide(dividend: Vector, divisor: Vector) -> Vector:
    """Integer division that rounds down and never traps: over 0 gives 0, and the least over -1 wraps."""
    is_zero = divisor.equals(0)
    if divisor.type.kind == "u":
        return where(is_zero, 0, dividend // where(is_zero, 1, divisor))
    is_negation = divisor.equals(-1)
    quotient = dividend // where(is_zero | is_negation, 1, divisor)
    return where(is_zero, 0, where(is_negation, -dividend, quotient))


def remainder(dividend: Vector, divisor: Vector) -> Vector:
    """The integer remainder, with the divisor's sign. A divisor of 0 gives 0."""
    return where(divisor.equals(0), 0, dividend - floor_divide(dividend, divisor) * divisor)
