"""Each format's range, precision and special values."""

import math
from itertools import groupby
from typing import NamedTuple

from softcann.advice.values import every_code, widened
from softcann.arrays.functions import cast
from softcann.chips import use_chip
from softcann.dtypes import DType, Encoding, Kind


class Band(NamedTuple):
    """A range of exponents over which a float format has one precision. Both ends are included."""

    lowest_exponent: int
    highest_exponent: int
    significant_bits: int  # with the leading 1


class FloatLimits(NamedTuple):
    """A float format's range and precision."""

    largest: float
    smallest_normal: float
    smallest_positive: float
    epsilon: float  # from 1 to the next value
    has_negative_zero: bool
    bands: tuple[Band, ...]  # of the normal values


def code_values(dtype: DType) -> list[float]:
    """The value of each code of a narrow float."""
    values: list[float] = widened(every_code(dtype)).tolist()
    return values


def float_limits(dtype: DType) -> FloatLimits:
    if dtype.encoding is Encoding.FIXED:
        epsilon, lowest = 2.0**-dtype.mantissa_bits, 1 - dtype.bias
        field, mantissa = divmod(dtype.largest_code, 1 << dtype.mantissa_bits)
        band = Band(lowest, field - dtype.bias, dtype.mantissa_bits + 1)
        largest = math.ldexp(1 + mantissa * epsilon, band.highest_exponent)
        return FloatLimits(largest, 2.0**lowest, math.ldexp(epsilon, lowest), epsilon, True, (band,))
    values = sorted(value for value in code_values(dtype) if 0 < value < math.inf)
    bands = _measured_bands(values)
    if dtype.encoding is Encoding.TAPERED:
        del bands[0]  # the subnormals, which are bare powers of two
    epsilon = next(value for value in values if value > 1) - 1
    return FloatLimits(values[-1], 2.0 ** bands[0].lowest_exponent, values[0], epsilon, False, tuple(bands))


def overflow_threshold(dtype: DType, limits: FloatLimits) -> float:
    """The least magnitude that rounds to more than the largest finite value."""
    top = limits.bands[-1]
    midpoint = limits.largest + math.ldexp(1, top.highest_exponent - top.significant_bits)
    tie_rounds_down = dtype.encoding is Encoding.FIXED and dtype.largest_code % 2 == 0
    return math.nextafter(midpoint, math.inf) if tie_rounds_down else midpoint


def _exponent(value: float) -> int:
    return math.frexp(value)[1] - 1


def _measured_bands(values: list[float]) -> list[Band]:
    """Finds a format's bands by counting its positive `values` in each binade."""
    # Infinity takes the place of the top binade's last value, so that binade is as fine as the one below.
    counts = {exponent: len(list(members)) for exponent, members in groupby(values, _exponent)}
    top = max(counts)
    counts[top] = counts[top - 1]
    runs = ((count, list(exponents)) for count, exponents in groupby(counts, counts.__getitem__))
    return [Band(exponents[0], exponents[-1], count.bit_length()) for count, exponents in runs]


def special_results(dtype: DType, saturate: bool) -> dict[str, float]:
    """What Cast makes of float64's infinities, NaN and -0, with no chip chosen."""
    inputs = {"inf": math.inf, "-inf": -math.inf, "nan": math.nan, "-0": -0.0}
    with use_chip(None):
        results = widened(cast(list(inputs.values()), dtype.part or dtype, saturate=saturate))
    return dict(zip(inputs, results.tolist(), strict=True))


def integer_range(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind is Kind.BOOL else dtype.integer_range
