"""Exponentials. Each splits its exponent, in base 2, into a whole number and a fraction within 1/2."""

from softcann.kernels.elementary.coefficients import EXP2, LN2
from softcann.kernels.elementary.floating import (
    Whole,
    capped,
    fused,
    horner,
    parts,
    polynomial,
    widened,
)
from softcann.kernels.vector import F32, Operand, Type, Vector, where

LOG2_E = 1 / LN2


def split_product(x: Vector, high: Operand, low: Operand) -> tuple[Whole, Vector]:
    """x * (high + low) as a whole number and a fraction."""
    whole = Whole.nearest(x, high)
    return whole, x.multiply_add(low, fused(x, high, -whole.value()))


def fraction_power(fraction: Vector, precision: Type | None = None) -> Vector:
    """2^fraction."""
    return polynomial(fraction, EXP2, precision).multiply_add(fraction, 1)


def fraction_excess(fraction: Vector, precision: Type) -> Vector:
    """2^fraction - 1, with its leading term rounded only once."""
    first, *rest = EXP2[precision.bits]
    return fraction.multiply_add(first, horner(fraction, rest) * (fraction * fraction))


def bounded(x: Vector, low: float, high: float) -> tuple[Vector, Vector]:
    """x capped at `high` and zeroed below `low`, and which lanes were below.

    Those lanes' results are set to zero before scaling, since an underflow is slow on many processors.
    """
    vanishes = x < low
    return where(vanishes, 0, capped(x, high)), vanishes


def exponential(x: Vector, precision: Type) -> Vector:
    """e^x, as accurate as `precision` needs. Outside the bounds it rounds to 0 or to infinity."""
    x, vanishes = bounded(x, *((-104, 89) if precision == F32 else (-745.2, 710)))
    whole, fraction = split_product(x, *parts(LOG2_E, x.type))
    return whole.scale(where(vanishes, 0, fraction_power(fraction, precision)))


def exp(x: Vector) -> Vector:
    return exponential(x, x.type)


def binary_exponential(x: Vector, precision: Type, correction: Vector | None = None) -> Vector:
    """2^(x + correction), where the correction is tiny."""
    x, vanishes = bounded(x, *((-150, 129) if precision == F32 else (-1075, 1025)))
    whole = Whole.nearest(x)
    fraction = x - whole.value() if correction is None else x - whole.value() + correction
    return whole.scale(where(vanishes, 0, fraction_power(fraction, precision)))


def exp2(x: Vector) -> Vector:
    return binary_exponential(x, x.type)


def quarter_expm1(x: Vector, precision: Type) -> Vector:
    """(e^x - 1) / 4 in float64. The quarter stays finite for as long as sinh and cosh do."""
    # Below -40 the result rounds to -1/4, and above 710.6 sinh and cosh overflow.
    whole, fraction = split_product(where(x < -40, -40, capped(x, 710.6)), *parts(LOG2_E, x.type))
    power = whole.plus(-2).power_of_two()
    return fraction_excess(fraction, precision).multiply_add(power, power - 0.25)


def unless_tiny(x: Vector, result: Vector) -> Vector:
    """The result of a function that is x to first order, or x itself where it is that small."""
    return where(abs(x) < 2**-54, x, result)


def expm1(x: Vector) -> Vector:
    return unless_tiny(x, widened(lambda x, precision: 4 * quarter_expm1(x, precision), x))
