"""The error function, its complement and its inverse, and GELU."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

from softcann.kernels.elementary import x86
from softcann.kernels.elementary.branches import patched
from softcann.kernels.elementary.coefficients import (
    ERF_FAR,
    ERF_NEAR,
    ERFC,
    ERFINV_FAR,
    ERFINV_NEAR,
    NORMAL_TAIL,
)
from softcann.kernels.elementary.exponentials import LOG2_E, fraction_excess, fraction_power
from softcann.kernels.elementary.floating import (
    Whole,
    by_width,
    capped,
    exact_product,
    exact_sum,
    fused,
    parts,
    polynomial,
    widened,
    widened_without_fma,
    with_sign,
)
from softcann.kernels.elementary.logarithms import logarithm
from softcann.kernels.elementary.piece_tables import ERF_PIECES, NORMAL_EXPONENT_PIECES, NORMAL_PIECES
from softcann.kernels.elementary.pieces import Pieces
from softcann.kernels.vector import F32, Type, Vector, where


def erf(x: Vector) -> Vector:
    magnitude = capped(abs(x), by_width(x, 3.99, 6))  # from here the result rounds to 1
    if pieces := ERF_PIECES.get(x86.table_entries(x)):
        return pieces.saturating(magnitude, x)
    near = polynomial(magnitude * magnitude, ERF_NEAR).multiply_add(magnitude, magnitude)
    exponent = polynomial(magnitude - 1, ERF_FAR)
    whole = Whole.nearest(exponent)
    far = (-fraction_power(exponent - whole.value())).multiply_add(whole.power_of_two(), 1)
    return with_sign(where(magnitude < 1, near, far), x)


def _tail(
    x: Vector, rate: Fraction, pivot: float, table: Mapping[int, Sequence[float]]
) -> tuple[Vector, Vector, Whole]:
    """A Gaussian's tail beyond x >= 0, as ratio * (1 + excess) * 2^whole.

    It is ratio * 2^(P(ratio) - rate * x^2), where ratio = pivot / (x + pivot) leaves P small and smooth.
    """
    total, total_error = exact_sum(x.like(pivot), x)
    ratio = pivot / total
    # What rounding took from the ratio is put back through the exponent.
    residual = (-ratio).multiply_add(total_error, fused(-ratio, total, pivot))
    small = polynomial(ratio - 0.5, table).multiply_add(ratio - 1, residual * (float(LOG2_E) / pivot))

    high, low = parts(-rate, x.type)
    slope, slope_error = exact_product(x, high)
    small = x.multiply_add(x.multiply_add(low, slope_error), small)
    whole = Whole.nearest(x.multiply_add(slope, small))
    fraction = fused(x, slope, -whole.value()) + small
    return ratio, fraction_excess(fraction, x.type), whole


@widened_without_fma
def erfc(x: Vector) -> Vector:
    limit = by_width(x, 10.2, 27.4)  # from here the tail rounds to 0
    vanishes = abs(x) > limit
    ratio, excess, whole = _tail(capped(abs(x), limit), LOG2_E, by_width(x, 0.75, 2), ERFC)
    tail = whole.scale(where(vanishes, 0, ratio.multiply_add(excess, ratio)))
    return where(x < 0, 2 - tail, tail)


def _normal_tail_by_pieces(x: Vector, pieces: Pieces) -> tuple[Vector, Whole]:
    """The normal distribution's tail beyond x >= 0, as (1 + excess) * 2^whole."""
    slope, slope_error = exact_product(x, float(-LOG2_E / 2))
    base, small = pieces.look_up(pieces.bases, x), x.multiply_add(slope_error, pieces.evaluate(x))
    whole = Whole.nearest(x.multiply_add(slope, base + small))
    return fraction_excess(fused(x, slope, base - whole.value()) + small, F32), whole


def _gelu_shortfall(x: Vector) -> Vector:
    """max(x, 0) - gelu(x), which is |x| times the normal distribution's tail beyond |x|."""
    # On the left it rounds to 0, and on the right it is lost in the rounding of x.
    vanishes = (x < by_width(x, -14.5, -38.8)) | (x > 9)
    magnitude = where(vanishes, 0, abs(x))
    if pieces := NORMAL_EXPONENT_PIECES.get(x86.table_entries(x)):
        excess, whole = _normal_tail_by_pieces(magnitude, pieces)
        return whole.scale(magnitude.multiply_add(excess, magnitude))
    ratio, excess, whole = _tail(magnitude, LOG2_E / 2, by_width(x, 1, 3), NORMAL_TAIL)
    product, product_error = exact_product(magnitude, ratio)
    return whole.plus(-1).scale(product + product.multiply_add(excess, product_error))


@widened_without_fma
def gelu(x: Vector) -> Vector:
    """x times the normal distribution function of x."""
    if pieces := NORMAL_PIECES.get(x86.table_entries(x)):
        limit = 6.2  # where the pieces end. Above it, the shortfall is lost in rounding.
        magnitude = capped(abs(x), limit)
        base = pieces.look_up(pieces.bases, magnitude)
        shortfall = magnitude.multiply_add(base, magnitude * pieces.evaluate(magnitude))
        shortfall = patched(x < -limit, shortfall, lambda: _gelu_shortfall(x))
    else:
        shortfall = _gelu_shortfall(x)
    return with_sign(x.at_least(0) - shortfall, x)


def erfinv(x: Vector) -> Vector:
    """The inverse of erf. Divided by x, it is a smooth function of depth = -log(1 - x^2)."""

    def wide(x: Vector, precision: Type) -> Vector:
        depth = -logarithm((1 - x) * (1 + x), precision)

        def far() -> Vector:
            centred = depth.intrinsic("sqrt") - (3 if precision == F32 else 4)
            return where(depth.equals(math.inf), depth, polynomial(centred, ERFINV_FAR, precision))

        return x * patched(depth > 6, polynomial(depth - 2, ERFINV_NEAR, precision), far)

    return widened(wide, x)
