"""Logarithms. Each splits its argument into a power of two and a mantissa near 1."""

import math
from fractions import Fraction

import numpy as np

from softcann.kernels.elementary.branches import patched_together
from softcann.kernels.elementary.coefficients import LN2, LN10, LOG
from softcann.kernels.elementary.floating import (
    BIAS,
    MANTISSA_BITS,
    exact_sum,
    parts,
    polynomial,
    widened_without_fma,
    with_sign,
)
from softcann.kernels.vector import F32, S32, Type, Vector, where


def _split_normal(x: Vector) -> list[Vector]:
    """`split_exponent` for a positive normal number."""
    least_mantissa = np.array(math.sqrt(0.5), f"f{x.type.bits // 8}").view(f"i{x.type.bits // 8}").item()
    bits, width = x.as_signed(), MANTISSA_BITS[x.type]
    exponent = (bits - least_mantissa) >> width
    mantissa = (bits - (exponent << width)).as_float()
    converts = x.type == F32 or x.emitter.target.converts_int64
    return [mantissa, (exponent if converts else exponent.to(S32)).to(x.type)]


def split_exponent(x: Vector) -> list[Vector]:
    """A mantissa between sqrt(1/2) and sqrt(2), and an exponent.

    Where x is not positive and finite, the exponent is its logarithm, which then outweighs the mantissa's.
    """
    width = MANTISSA_BITS[x.type]

    def unusual() -> list[Vector]:
        mantissa, exponent = _split_normal(x * 2.0**width)
        special = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
        return [mantissa, where((x > 0) & (x < 1), exponent - width, special)]

    # Positive normal numbers have consecutive codes, so one unsigned comparison finds all the others.
    least_normal, normal_count = 1 << width, (2 * BIAS[x.type]) << width
    is_unusual = (x.as_unsigned() - least_normal) >= normal_count
    return patched_together(is_unusual, _split_normal(x), unusual)


def logarithm(x: Vector, precision: Type, correction: Vector | None = None) -> Vector:
    """log(x) + correction, where the correction is tiny."""
    mantissa, exponent = split_exponent(x)
    excess = mantissa - 1
    series, square = polynomial(excess, LOG, precision), excess * excess
    if correction is None:
        return exponent.multiply_add(float(LN2), series.multiply_add(square, excess))
    return exponent.multiply_add(float(LN2), series.multiply_add(square, correction) + excess)


def log(x: Vector) -> Vector:
    return logarithm(x, x.type)


def logarithm_1p(x: Vector, precision: Type) -> Vector:
    """log(1 + x), corrected for the rounding of the sum."""
    total, error = exact_sum(x.like(1), x)
    return with_sign(logarithm(total, precision, where(abs(error) > 0, error / total, 0)), x)


def log1p(x: Vector) -> Vector:
    return logarithm_1p(x, x.type)


def _in_base(x: Vector, log_of_base: Fraction) -> Vector:
    """The logarithm to a base, which is given as its natural logarithm."""
    mantissa, exponent = split_exponent(x)
    excess = mantissa - 1
    high, low = parts(1 / log_of_base, x.type)
    rest = excess * polynomial(excess, LOG).multiply_add(excess * high, low)
    if log_of_base == LN2:
        return exponent + excess.multiply_add(high, rest)
    # An infinite exponent must not meet a part of the opposite sign, so the high part is rounded down.
    step_high = Fraction(math.floor(LN2 / log_of_base * 2**12), 2**12)
    rest = exponent.multiply_add(float(LN2 / log_of_base - step_high), rest)
    return exponent.multiply_add(float(step_high), excess.multiply_add(high, rest))


@widened_without_fma
def log2(x: Vector) -> Vector:
    return _in_base(x, LN2)


@widened_without_fma
def log10(x: Vector) -> Vector:
    return _in_base(x, LN10)
