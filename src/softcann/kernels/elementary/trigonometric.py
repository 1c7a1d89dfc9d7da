"""Trigonometric functions and their inverses."""

from softcann.kernels.elementary.coefficients import ASIN, ATAN, COS, PI, SIN
from softcann.kernels.elementary.floating import (
    exact_sum,
    odd_polynomial,
    parts,
    polynomial,
    widened,
    widened_without_fma,
    with_sign,
)
from softcann.kernels.elementary.powers import sqrt
from softcann.kernels.elementary.quadrants import reduce_angle
from softcann.kernels.vector import Type, Vector, where


def _sine_and_cosine(remainder: Vector, precision: Type) -> tuple[Vector, Vector]:
    square = remainder * remainder
    sine = odd_polynomial(remainder, SIN, precision)
    return sine, polynomial(square, COS, precision).multiply_add(square, 1)


def _flipped(x: Vector, bits: Vector) -> Vector:
    """x, negated in the lanes where `bits` has its top bit set."""
    return (x.as_unsigned() ^ (bits & (1 << (x.type.bits - 1)))).as_float()


def _sine(remainder: Vector, turns: Vector) -> Vector:
    """sin(turns * pi/2 + remainder). Bit 0 of `turns` picks the cosine, and bit 1 flips the sign."""
    sine, cosine = _sine_and_cosine(remainder, remainder.type)
    return _flipped(where((turns & 1).equals(0), sine, cosine), turns << (turns.type.bits - 2))


@widened_without_fma
def sin(x: Vector) -> Vector:
    return _flipped(_sine(*reduce_angle(abs(x))), x.as_unsigned())


@widened_without_fma
def cos(x: Vector) -> Vector:
    remainder, turns = reduce_angle(abs(x))
    return _sine(remainder, turns + 1)


def tan(x: Vector) -> Vector:
    def wide(magnitude: Vector, precision: Type) -> Vector:
        remainder, turns = reduce_angle(magnitude)
        sine, cosine = _sine_and_cosine(remainder, precision)
        is_even = (turns & 1).equals(0)
        return where(is_even, sine, -cosine) / where(is_even, cosine, sine)

    return _flipped(widened(wide, abs(x)), x.as_unsigned())


def _turned(turns: Vector, leading: Vector, series: Vector) -> Vector:
    """turns * pi/2 + leading * (1 + series), for 0, 1 or 2 quarter turns."""
    high, low = parts(PI / 2, leading.type)
    total, error = exact_sum(turns * high, leading)
    return total + leading.multiply_add(series, turns.multiply_add(low, error))


def _arcsine(magnitude: Vector) -> tuple[Vector, Vector, Vector]:
    """Which lanes are above 1/2, and an angle as `leading` and `series`: acos for those, else asin."""
    is_far = magnitude > 0.5
    square = where(is_far, 0.5 - 0.5 * magnitude, magnitude * magnitude)  # acos(x) = 2 asin(sqrt(square))
    return is_far, where(is_far, sqrt(4 * square), magnitude), square * polynomial(square, ASIN)


def asin(x: Vector) -> Vector:
    is_far, leading, series = _arcsine(abs(x))
    return with_sign(_turned(where(is_far, x.like(1), 0), where(is_far, -leading, leading), series), x)


def acos(x: Vector) -> Vector:
    is_far, leading, series = _arcsine(abs(x))
    turns = where(is_far, where(x < 0, x.like(2), 0), 1)
    return _turned(turns, with_sign(leading, where(is_far, x, -x)), series)


def _angle(y: Vector, ratio: Vector, turns: Vector, is_subtracted: Vector) -> Vector:
    """turns * pi/2 ± atan(ratio), with the sign of y."""
    square = ratio * ratio
    return with_sign(
        _turned(turns, where(is_subtracted, -ratio, ratio), square * polynomial(square, ATAN)), y
    )


@widened_without_fma
def atan(x: Vector) -> Vector:
    is_steep = abs(x) > 1
    return _angle(x, where(is_steep, 1 / abs(x), abs(x)), where(is_steep, x.like(1), 0), is_steep)


@widened_without_fma
def atan2(y: Vector, x: Vector) -> Vector:
    rise, run = abs(y), abs(x)
    is_steep, is_left = rise > run, x.as_signed() < 0
    ratio = where(is_steep, run, rise) / where(is_steep, rise, run)
    ratio = where(rise.equals(run), where(run > 0, x.like(1), 0), ratio)  # two zeros, or two infinities
    return _angle(y, ratio, where(is_steep, 1, where(is_left, x.like(2), 0)), is_steep ^ is_left)
