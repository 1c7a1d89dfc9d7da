"""What the elementary functions are built from: polynomials, exact products and powers of two."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import wraps
from typing import NamedTuple, TypeVar, cast

import numpy as np

from softcann.kernels.elementary import x86
from softcann.kernels.vector import F32, F64, Operand, Type, Vector, where

MANTISSA_BITS = {F32: 23, F64: 52}
BIAS = {F32: 127, F64: 1023}

_Function = TypeVar("_Function", bound=Callable[..., Vector])


def by_width(x: Vector, single: float, double: float) -> float:
    """The constant for x's type: float32's or float64's."""
    return single if x.type == F32 else double


def parts(constant: Fraction, type: Type, count: int = 2) -> list[float]:
    """Floats of a type whose sum is the constant, each holding what those before it rounded away."""
    result = []
    for _ in range(count):
        result.append(float(np.float32(float(constant))) if type == F32 else float(constant))
        constant -= Fraction(result[-1])
    return result


def horner(x: Vector, coefficients: Sequence[Operand]) -> Vector:
    """A polynomial, given lowest power first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def polynomial(x: Vector, table: Mapping[int, Sequence[float]], precision: Type | None = None) -> Vector:
    """A table's polynomial for x's type, or the shorter one for a result that will be narrowed."""
    return horner(x, table[(precision or x.type).bits])


def odd_polynomial(x: Vector, table: Mapping[int, Sequence[float]], precision: Type | None = None) -> Vector:
    """x + x^3 P(x^2). It may lose the sign of a zero."""
    square = x * x
    return (polynomial(square, table, precision) * square).multiply_add(x, x)


def fused(first: Vector, second: Operand, addend: Operand) -> Vector:
    """`first * second + addend` with an exact product, for sums that cancel."""
    if first.emitter.target.fuses_multiply_add:
        return first.intrinsic("fma", second, addend)
    # Dekker's product: the halves of two floats multiply without rounding.
    (first_high, first_low), (second_high, second_low) = _halves(first), _halves(first.like(second))
    product = first * second
    error = first_high * second_high - product + first_high * second_low + first_low * second_high
    return (product + addend) + (error + first_low * second_low)


def _halves(x: Vector) -> tuple[Vector, Vector]:
    """x as the sum of its mantissa's upper half and the rest."""
    low_bits = MANTISSA_BITS[x.type] // 2 + 1
    high = (x.as_signed() & -(1 << low_bits)).as_float()
    return high, x - high


def exact_product(first: Vector, second: Operand) -> tuple[Vector, Vector]:
    """The rounded product, and what the rounding lost."""
    product = first * second
    return product, fused(first, second, -product)


def exact_sum(larger: Vector, smaller: Operand) -> tuple[Vector, Vector]:
    """The rounded sum, and what the rounding lost (Dekker's fast two-sum)."""
    total = larger + smaller
    return total, (larger - total) + smaller


def capped(x: Vector, limit: float) -> Vector:
    """The minimum of x and a limit. A NaN stays."""
    return where(x > limit, limit, x)


def with_sign(magnitude: Vector, sign: Vector) -> Vector:
    return magnitude.intrinsic("copysign", sign)


class Whole(NamedTuple):
    """Whole numbers that are to become powers of two, held as `number + shift`.

    The shift is a float so large that its last bit is worth 1, so adding it rounds to a whole number. It also
    holds the exponent's bias: the sum's low bits, moved up into the exponent field, are 2^number.
    """

    shifted: Vector

    @staticmethod
    def shift(type: Type) -> float:
        return 1.5 * 2.0 ** MANTISSA_BITS[type] + BIAS[type]

    @classmethod
    def nearest(cls, x: Vector, factor: "Operand | None" = None) -> "Whole":
        """The whole number nearest to x, or to its product with a factor."""
        shift = cls.shift(x.type)
        return cls(x + shift if factor is None else x.multiply_add(factor, shift))

    def value(self) -> Vector:
        return self.shifted - self.shift(self.shifted.type)

    def plus(self, step: int) -> "Whole":
        return Whole(self.shifted + step)

    def at_least(self, least: int) -> "Whole":
        return Whole(self.shifted.at_least(self.shift(self.shifted.type) + least))

    def power_of_two(self) -> Vector:
        """2^n, which must be a normal number."""
        return (self.shifted.as_unsigned() << MANTISSA_BITS[self.shifted.type]).as_float()

    def scale(self, x: Vector) -> Vector:
        """x * 2^n, rounded once. Both 2^(n/2) and its product with x must be normal, or x zero."""
        if x86.can_scale(x):
            return x86.scale(x, self.value())
        # Two factors of about 2^(n/2) each. `both` is the sum of their biased exponents.
        both = self.shifted.as_unsigned() + BIAS[x.type]
        first = both >> 1
        return x * Whole(first.as_float()).power_of_two() * Whole((both - first).as_float()).power_of_two()


def widened(function: Callable[..., Vector], *arguments: Vector) -> Vector:
    """Call `function(*arguments, precision)` in float64, and round its result to the arguments' type."""
    precision = arguments[0].type
    return function(*(each.to(F64) for each in arguments), precision).to(precision)


def widened_without_fma(function: _Function) -> _Function:
    """Mark a function whose float32 bound needs fused multiply-add. Other processors use float64."""

    @wraps(function)
    def wrapper(*arguments: Vector) -> Vector:
        if arguments[0].emitter.target.fuses_multiply_add:
            return function(*arguments)
        return function(*(each.to(F64) for each in arguments)).to(arguments[0].type)

    return cast(_Function, wrapper)
