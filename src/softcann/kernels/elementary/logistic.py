"""The logistic function, and the activations that are made of it."""

from fractions import Fraction

from softcann.kernels.elementary.coefficients import EXP2, SQRT_2_OVER_PI
from softcann.kernels.elementary.exponentials import LOG2_E, bounded, exponential, split_product
from softcann.kernels.elementary.floating import (
    Whole,
    by_width,
    exact_product,
    exact_sum,
    fused,
    horner,
    parts,
    widened,
    widened_without_fma,
)
from softcann.kernels.elementary.logarithms import logarithm_1p
from softcann.kernels.vector import Type, Vector, where

_ROUNDS_TO_ONE = 44  # from here the logistic function is 1, even in float64


def _times_logistic(factor: Vector, whole: Whole, fraction: Vector) -> Vector:
    """factor / (1 + 2^-(whole + fraction)), as 2^whole * factor / (2^whole + 2^-fraction).

    This form rounds its denominator once, and does not overflow in the negative tail.
    """
    total, total_error = exact_sum(factor.like(1), whole.at_least(-64).power_of_two())
    first, *rest = (each * (-1) ** power for power, each in enumerate(EXP2[factor.type.bits], 1))
    small = horner(fraction, rest).multiply_add(fraction * fraction, total_error)
    denominator = total + fraction.multiply_add(first, small)
    return whole.scale(factor / denominator)


@widened_without_fma
def sigmoid(x: Vector) -> Vector:
    # Here and below, the lower bound is where the result rounds to 0.
    exponent, vanishes = bounded(x, by_width(x, -104, -745.2), _ROUNDS_TO_ONE)
    return _times_logistic(where(vanishes, 0, x.like(1)), *split_product(exponent, *parts(LOG2_E, x.type)))


@widened_without_fma
def silu(x: Vector) -> Vector:
    """x * sigmoid(x)."""
    exponent, vanishes = bounded(x, by_width(x, -109, -752), _ROUNDS_TO_ONE)
    return _times_logistic(where(vanishes, -0.0, x), *split_product(exponent, *parts(LOG2_E, x.type)))


_LINEAR = 2 * SQRT_2_OVER_PI * LOG2_E
_CUBIC = _LINEAR * Fraction("0.044715")
_LINEAR_HIGH = Fraction(round(_LINEAR * 2**18), 2**18)  # so short that subtracting the slope is exact


@widened_without_fma
def gelu_tanh(x: Vector) -> Vector:
    """x/2 * (1 + tanh(y)), where y = sqrt(2/pi) * (x + 0.044715 x^3). That is x * sigmoid(2y)."""
    inner, vanishes = bounded(x, by_width(x, -11, -21.7), 8)
    # The negative tail magnifies the exponent's error a hundredfold, so its slope is kept in two floats.
    square, square_error = exact_product(inner, inner)
    cubic_high, cubic_low = parts(_CUBIC, x.type)
    slope = square.multiply_add(cubic_high, float(_LINEAR_HIGH))
    low = square.multiply_add(cubic_low, float(_LINEAR - _LINEAR_HIGH))
    low = square_error.multiply_add(cubic_high, low) + fused(square, cubic_high, float(_LINEAR_HIGH) - slope)
    return _times_logistic(where(vanishes, -0.0, x), *split_product(inner, slope, low))


def softplus(x: Vector) -> Vector:
    """log(1 + e^x)."""

    def wide(x: Vector, precision: Type) -> Vector:
        return x.at_least(0) + logarithm_1p(exponential(-abs(x), precision), precision)

    return widened(wide, x)
