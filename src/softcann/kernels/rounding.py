"""Rounding to a narrow dtype's values, in a chosen direction, without leaving the wide float's lanes.

The result is a value of the narrow dtype, or lies beyond its range. So a cast that follows rounds no further,
and deals with overflow and NaN as it always does.
"""

from enum import StrEnum

from softcann.dtypes import DType, Encoding, float32
from softcann.kernels import arithmetic, hifloat8
from softcann.kernels.vector import Vector, where

_RANDOM_BITS = 32
_HIFLOAT8_WIDTH_ENDS = 3, 7, 15  # the greatest |exponent| that has three, two and one mantissa bits


class Rounding(StrEnum):
    """A rule for choosing between the two values that a number lies between."""

    TIES_TO_EVEN = "ties_to_even"
    TIES_AWAY = "ties_away"
    TOWARD_ZERO = "toward_zero"
    STOCHASTIC = "stochastic"
    HYBRID = "hybrid"


def _bits_of(code: Vector, value: float) -> Vector:
    """The code of a constant, in the float format of `code`."""
    return code.as_float().like(value).as_unsigned()


class _Neighbours:
    """The two values of `target` between which a magnitude lies, as codes of `wide`."""

    def __init__(self, code: Vector, wide: DType, target: DType) -> None:
        self.magnitude = code & (wide.sign_mask - 1)
        width, mantissa_bits = wide.bits, wide.mantissa_bits
        field = (self.magnitude >> mantissa_bits).at_least(1)
        significand = self.magnitude - ((field - 1) << mantissa_bits)
        self.exponent = field.as_signed() - wide.bias
        kept, least_step = _precision(self.exponent, target)
        dropped = (mantissa_bits - kept).at_least(0).as_unsigned()

        # The way from `below` to `above`, as a binary fraction as wide as a lane. LLVM leaves a shift by the
        # whole width undefined, so none is that long.
        left = (significand << 1) << (width - 1 - dropped.at_most(width - 1))
        right = significand >> (dropped - width).at_most(width - 1)
        self.fraction = where(dropped < width, left, right)

        is_tiny = kept < 0  # below the least step
        step = code.like(1) << dropped.at_most(mantissa_bits)
        self.below = where(is_tiny, 0, self.magnitude & -step)
        self.above = where(is_tiny, _bits_of(code, least_step), self.below + step)
        self.is_odd = (significand & step).differs(0) & ~is_tiny  # the code of `below`
        if target.encoding is Encoding.TAPERED:  # with no mantissa, codes count exponents from 1
            self.is_odd &= kept.differs(0) | (self.exponent & 1).equals(0)


def _precision(exponent: Vector, target: DType) -> tuple[Vector, float]:
    """The bits that the target keeps after a leading one at this exponent, and its least step."""
    if target.is_integer:
        return exponent, 1.0
    if target.encoding is Encoding.TAPERED:
        kept = (exponent - hifloat8.LEAST_EXPONENT).at_most(0)
        for bits, end in enumerate(reversed(_HIFLOAT8_WIDTH_ENDS), 1):
            kept = where(abs(exponent) <= end, bits, kept)
        return kept, 2.0**hifloat8.LEAST_EXPONENT
    least_exponent = 1 - target.bias - target.mantissa_bits
    return (exponent - least_exponent).at_most(target.mantissa_bits), 2.0**least_exponent


def _hybrid_rounds_up(near: _Neighbours, source: DType, is_half_way: Vector) -> Vector:
    """HiFloat8's rule: outside the precise binades, the input's own lowest bits are the threshold."""
    if source is float32:
        compared_bits = 14
        threshold = near.magnitude & ((1 << compared_bits) - 1)
    else:
        compared_bits = 2
        lowest_bit = (near.magnitude >> (float32.mantissa_bits - source.mantissa_bits)) & 1
        threshold = 2 * lowest_bit + 1
    # Overflow, and all that lies under half the least value, go as they do with ties away.
    is_nearest = (
        (abs(near.exponent) <= _HIFLOAT8_WIDTH_ENDS[0])
        | (near.exponent >= hifloat8.GREATEST_EXPONENT)
        | (near.exponent < hifloat8.LEAST_EXPONENT - 1)
    )
    return where(is_nearest, is_half_way, (near.fraction >> (float32.bits - compared_bits)) >= threshold)


def _signed(magnitude: Vector, near: _Neighbours, code: Vector, wide: DType) -> Vector:
    """A rounded magnitude with the input's sign. An infinity or a NaN stays as it was."""
    return where(near.magnitude > wide.largest_code, code, magnitude | (code & wide.sign_mask))


def directed(code: Vector, wide: DType, target: DType, rounding: Rounding, source: DType) -> Vector:
    """Round by any rule that takes no random bits. `code` is of `wide`, and was widened from `source`."""
    near, half = _Neighbours(code, wide, target), wide.sign_mask
    if rounding is Rounding.TOWARD_ZERO:  # which never overflows to infinity
        below = near.below if target.is_integer else near.below.at_most(_bits_of(code, target.largest))
        return _signed(below, near, code, wide)
    is_up = near.fraction >= half
    if rounding is Rounding.TIES_TO_EVEN:
        is_up &= near.is_odd | near.fraction.differs(half)
    elif rounding is Rounding.HYBRID:
        is_up = _hybrid_rounds_up(near, source, is_up)
    return _signed(where(is_up, near.above, near.below), near, code, wide)


def stochastic(code: Vector, random: Vector, wide: DType, target: DType) -> Vector:
    """Round away from zero if the lowest 32 random bits, as a fraction, are below `_Neighbours.fraction`."""
    near = _Neighbours(code, wide, target)
    threshold = (random & ((1 << _RANDOM_BITS) - 1)).to(code.type)
    is_up = threshold < (near.fraction >> (wide.bits - _RANDOM_BITS))
    return _signed(where(is_up, near.above, near.below), near, code, wide)


def nearest(code: Vector, target: DType) -> Vector:
    """The float32 nearest in a dtype of 16 bits or fewer, with Cast's ties, clamped. NaN gives any value."""
    if target.is_integer:
        lowest, highest = target.integer_range
        clamped = code.as_float().at_least(lowest).at_most(highest).as_unsigned()
        whole = arithmetic.to_integral(clamped, float32, "roundeven").as_float()
        return (whole + 0.0).as_unsigned()  # an integer has no negative zero
    magnitude = (code & (float32.sign_mask - 1)).at_most(_bits_of(code, target.largest))
    sign = code & float32.sign_mask
    if target.encoding is Encoding.TAPERED:
        return _nearest_hifloat8(magnitude, sign)
    # Add a power of two so large that the sum's last bit is the target's step: the adder then rounds.
    binade = (magnitude & (float32.largest_code + 1)).at_least(_bits_of(code, 2.0 ** (1 - target.bias)))
    addend = (binade + ((float32.mantissa_bits - target.mantissa_bits) << float32.mantissa_bits)).as_float()
    return (magnitude.as_float() + addend - addend).as_unsigned() | sign


def _nearest_hifloat8(magnitude: Vector, sign: Vector) -> Vector:
    distance = abs((magnitude >> float32.mantissa_bits).as_signed() - float32.bias)
    half_step = magnitude.like(1 << (float32.mantissa_bits - 1))
    for bits, end in enumerate(reversed(_HIFLOAT8_WIDTH_ENDS), 1):
        half_step = where(distance <= end, 1 << (float32.mantissa_bits - 1 - bits), half_step)
    least = 2.0**hifloat8.LEAST_EXPONENT
    rounded = ((magnitude + half_step) & -(2 * half_step)).at_least(_bits_of(magnitude, least))
    return where(magnitude < _bits_of(magnitude, least / 2), 0, rounded | sign)
