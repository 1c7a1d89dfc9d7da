"""Roots and powers."""

import math
from fractions import Fraction

from softcann.kernels.elementary.branches import patched
from softcann.kernels.elementary.coefficients import ATANH
from softcann.kernels.elementary.exponentials import LOG2_E, binary_exponential
from softcann.kernels.elementary.floating import (
    MANTISSA_BITS,
    exact_product,
    exact_sum,
    fused,
    parts,
    polynomial,
    widened,
)
from softcann.kernels.elementary.logarithms import split_exponent
from softcann.kernels.vector import F32, F64, Type, Vector, where


def sqrt(x: Vector) -> Vector:
    return x.intrinsic("sqrt")


def rsqrt(x: Vector) -> Vector:
    return 1 / sqrt(x)


def power(x: Vector, y: Vector) -> Vector:
    """C's pow. The exponents 2, 3, 1, 0, -1, -2 and ±1/2 take no logarithm, and 2 is the quickest."""
    square = x * x

    def reciprocal() -> Vector:
        return 1 / x / where(y.equals(-2), x, 1)  # 1 / square would overflow too early

    def root() -> Vector:
        result = sqrt(where(x.equals(-math.inf), math.inf, x + 0))  # pow gives -0 and -inf positive roots
        return patched(y < 0, result, lambda: 1 / result)

    def other() -> Vector:
        is_product = y.equals(3) | y.equals(2) | y.equals(1) | y.equals(0)
        is_reciprocal, is_root = y.equals(-1) | y.equals(-2), abs(y).equals(0.5)
        result = where(y.equals(3), square * x, where(y.equals(1), x, 1))
        result = patched(is_root, patched(is_reciprocal, result, reciprocal), root)
        return patched(~(is_product | is_reciprocal | is_root), result, lambda: _general_power(x, y))

    return patched(y.differs(2), square, other)


def _is_whole(magnitude: Vector) -> Vector:
    """Whether a value that is not negative has no fraction."""
    first_without_fraction = 2.0 ** MANTISSA_BITS[magnitude.type]
    nearest = magnitude + first_without_fraction - first_without_fraction
    return (magnitude >= first_without_fraction) | nearest.equals(magnitude)


def _general_power(x: Vector, y: Vector) -> Vector:
    """x^y through a logarithm, with C's rules for signs and special values."""
    magnitude = widened(_positive_power, *split_exponent(abs(x)), y)
    is_whole = _is_whole(abs(y))
    is_odd = is_whole & ~_is_whole(abs(y) * 0.5)
    result = where(is_odd & (x.as_signed() < 0), -magnitude, magnitude)
    result = where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return where(x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf)), 1, result)


def _positive_power(mantissa: Vector, exponent: Vector, y: Vector, precision: Type) -> Vector:
    """(mantissa * 2^exponent)^y. The logarithm needs about ten bits more than the result."""
    if precision == F32:
        ratio = (mantissa - 1) / (mantissa + 1)
        square = ratio * ratio
        series = polynomial(square, ATANH, F32).multiply_add(square, 1 / 3).multiply_add(square, 1)
        return binary_exponential(y * series.multiply_add(ratio * float(2 * LOG2_E), exponent), F32)
    high, low = _times(*_half_logarithm(mantissa), 2 * LOG2_E)
    high, error = exact_sum(exponent, high)
    product, product_error = exact_product(y, high)
    correction = where(abs(product) < 2000, y.multiply_add(low + error, product_error), 0)
    return binary_exponential(product, F64, correction)


def _times(high: Vector, low: Vector, constant: Fraction) -> tuple[Vector, Vector]:
    """(high + low) * constant, in two floats."""
    constant_high, constant_low = parts(constant, F64)
    product, error = exact_product(high, constant_high)
    return product, high.multiply_add(constant_low, low.multiply_add(constant_high, error))


def _half_logarithm(mantissa: Vector) -> tuple[Vector, Vector]:
    """log(mantissa) / 2 in two floats. It is atanh(ratio) = ratio + ratio^3 / 3 + ..."""
    total, total_error = exact_sum(mantissa.like(1), mantissa)
    ratio = (mantissa - 1) / total
    ratio_error = (fused(-ratio, total, mantissa - 1) - ratio * total_error) / total
    square, square_error = exact_product(ratio, ratio)
    cube, cube_error = exact_product(square, ratio)
    third, third_error = _times(cube, square_error.multiply_add(ratio, cube_error), Fraction(1, 3))
    leading, leading_error = exact_sum(ratio, third)
    slope = square.multiply_add(square + 1, 1)
    errors = ratio_error.multiply_add(slope, leading_error + third_error)
    return exact_sum(leading, polynomial(square, ATANH).multiply_add(cube * square, errors))
