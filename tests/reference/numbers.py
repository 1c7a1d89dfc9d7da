"""Arrays of exact numbers: reading them from codes, and rounding them to codes."""

from typing import NamedTuple

import numpy as np

from reference.formats import (
    BINARY,
    BITS,
    HIFLOAT8_INFINITY,
    HIFLOAT8_LARGEST,
    HIFLOAT8_NAN,
    code_dtype,
    hifloat8_magnitude,
    integer_range,
)

ONE = np.uint64(1)
ALL_ONES = np.uint64(2**64 - 1)

HIFLOAT8_SIGNIFICANDS, HIFLOAT8_EXPONENTS = np.array([hifloat8_magnitude(code) for code in range(128)]).T
HIFLOAT8_UNITS = HIFLOAT8_SIGNIFICANDS << (HIFLOAT8_EXPONENTS + 22)  # in units of the least value, 2^-22
HIFLOAT8_ASCENDING = np.argsort(HIFLOAT8_UNITS)


class Numbers(NamedTuple):
    """±significand * 2^exponent (uint64 and int64), except where `infinite` or `nan`."""

    negative: np.ndarray
    significand: np.ndarray
    exponent: np.ndarray
    infinite: np.ndarray
    nan: np.ndarray

    @property
    def zero(self):
        return (self.significand == 0) & ~self.infinite & ~self.nan

    @property
    def binade(self):
        """floor(log2 |x|); far below every format's range for zero."""
        smeared = self.significand
        for distance in (1, 2, 4, 8, 16, 32):
            smeared = smeared | (smeared >> distance)
        return np.where(smeared == 0, -5000, self.exponent + np.bitwise_count(smeared) - 1)

    def divide(self, exponent):
        """|x| / 2^exponent: its whole part, whether the rest is at least 1/2, and whether more follows.

        NumPy shifts by 64 or more give 0, which is the exact answer on the right. On the left the caller
        must know that the whole part fits.
        """
        left = np.maximum(self.exponent - exponent, 0).astype(np.uint64)
        right = np.maximum(exponent - self.exponent, 0).astype(np.uint64)
        below_half = np.maximum(right, ONE) - ONE
        half = (right > 0) & ((self.significand >> below_half) & ONE == 1)
        more = self.significand & ~(ALL_ONES << below_half) != 0
        return (self.significand >> right) << left, half, more


def decode(codes, name):
    codes = codes.astype(np.uint64)
    never, unscaled = np.zeros(codes.shape, bool), np.zeros(codes.shape, np.int64)
    top_bit = codes >> (BITS[name] - 1) == 1
    rest = codes & (2 ** (BITS[name] - 1) - 1)
    if name in BINARY:
        layout = BINARY[name]
        field = (rest >> layout.fraction_bits).astype(np.int64)
        leading_one = (field > 0).astype(np.uint64) << layout.fraction_bits
        significand = leading_one | (rest & (2**layout.fraction_bits - 1))
        exponent = np.maximum(field, 1) - layout.bias - layout.fraction_bits
        infinite = never if layout.infinity is None else rest == layout.infinity
        return Numbers(top_bit, significand, exponent, infinite, (rest > layout.largest) & ~infinite)
    if name == "hifloat8":
        significand, exponent = HIFLOAT8_SIGNIFICANDS[rest].astype(np.uint64), HIFLOAT8_EXPONENTS[rest]
        return Numbers(top_bit, significand, exponent, rest == HIFLOAT8_INFINITY, codes == HIFLOAT8_NAN)
    if name == "float8_e8m0":
        return Numbers(never, np.ones_like(codes), codes.astype(np.int64) - 127, never, codes == 0xFF)
    if name == "bool":
        return Numbers(never, np.minimum(codes, ONE), unscaled, never, never)
    if name.startswith("int"):
        magnitude = np.where(top_bit, 2 ** (BITS[name] - 1) - rest, rest)
        return Numbers(top_bit, magnitude, unscaled, never, never)
    return Numbers(never, codes, unscaled, never, never)


def to_float(numbers, name, saturate=False):
    """One rounding into the float format `name`."""
    codes = to_hifloat8(numbers, saturate) if name == "hifloat8" else to_binary(numbers, name, saturate)
    return codes.astype(code_dtype(name))


def to_binary(numbers, name, saturate):
    """Nearest, ties to even."""
    layout = BINARY[name]
    least_binade = 1 - layout.bias
    binade = np.maximum(numbers.binade, least_binade)
    steps, half, more = numbers.divide(binade - layout.fraction_bits)
    steps = steps + (half & (more | (steps & ONE == 1)))
    # The leading one of `steps`, and a carry out of it, add to the exponent field.
    magnitude = ((binade - least_binade).astype(np.uint64) << layout.fraction_bits) + steps
    sign = numbers.negative.astype(np.uint64) << (BITS[name] - 1)
    if saturate or layout.nan is None:
        too_large = sign | layout.largest
    else:
        too_large = np.uint64(layout.nan) if layout.infinity is None else sign | layout.infinity
    codes = np.where(numbers.infinite | (magnitude > layout.largest), too_large, sign | magnitude)
    return np.where(numbers.nan, np.uint64(layout.nan or 0), codes)


def to_hifloat8(numbers, saturate):
    """Nearest, ties away from zero."""
    binade = np.clip(numbers.binade, -22, 16)
    fraction_bits = np.select([abs(binade) <= 3, abs(binade) <= 7, abs(binade) <= 15], [3, 2, 1], 0)
    steps, half, _ = numbers.divide(binade - fraction_bits)
    units = (steps + half).astype(np.int64) << (binade - fraction_bits + 22)
    too_large = numbers.infinite | (binade == 16) | (units > HIFLOAT8_UNITS[HIFLOAT8_LARGEST])
    rank = np.searchsorted(HIFLOAT8_UNITS, np.where(too_large, 0, units), sorter=HIFLOAT8_ASCENDING)
    magnitude = np.where(
        too_large, HIFLOAT8_LARGEST if saturate else HIFLOAT8_INFINITY, HIFLOAT8_ASCENDING[rank]
    )
    codes = magnitude + 0x80 * (numbers.negative & (magnitude != 0))
    return np.where(numbers.nan, HIFLOAT8_NAN, codes)


def to_integer(numbers, name, clamp_to):
    """Truncate, clamp to the range of the type `clamp_to` (NaN gives 0), and keep the low bits."""
    whole, _, _ = numbers.divide(0)
    whole = np.where(numbers.infinite | (numbers.binade >= 64), ALL_ONES, whole)
    lowest, highest = integer_range(clamp_to)
    whole = np.minimum(whole, np.where(numbers.negative, np.uint64(-lowest), np.uint64(highest)))
    twos_complement = np.where(numbers.negative, ~whole + ONE, whole)
    return (np.where(numbers.nan, 0, twos_complement) & (2 ** BITS[name] - 1)).astype(code_dtype(name))
