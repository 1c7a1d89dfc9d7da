"""Ceil, Floor, Trunc and Round."""

import numpy as np

from reference.formats import BINARY, BITS, code_dtype
from reference.numbers import ONE, decode, to_float

# Whether the magnitude goes up, given the sign, the whole part and the fraction's first and later bits.
ROUNDINGS = {
    "ceil": lambda negative, whole, half, more: ~negative & (half | more),
    "floor": lambda negative, whole, half, more: negative & (half | more),
    "trunc": lambda negative, whole, half, more: False,
    "round": lambda negative, whole, half, more: half & (more | (whole & ONE == 1)),
}


def to_integral(codes, name, rounding):
    """Round to a whole number of the same dtype. Every result, zero and NaN included, keeps its sign."""
    flat = np.asarray(codes, code_dtype(name)).reshape(-1)
    if name not in BINARY:
        return flat.reshape(np.shape(codes))
    numbers = decode(flat, name)
    exponent = np.maximum(numbers.exponent, 0)
    whole, half, more = numbers.divide(exponent)
    whole = whole + ROUNDINGS[rounding](numbers.negative, whole, half, more)
    rounded = to_float(numbers._replace(significand=whole, exponent=exponent), name)
    return (rounded | (flat & (1 << (BITS[name] - 1)))).reshape(np.shape(codes))
