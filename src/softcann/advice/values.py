"""Test values that tell two casts apart, and helpers to compare and print the results."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softcann import dtypes
from softcann.arrays.functions import cast
from softcann.arrays.tensors import Tensor, frombuffer, tensor
from softcann.chips import use_chip
from softcann.dtypes import DType, Kind

Number = int | float | complex

# Tried before the rest, so that an example is easy to read where it can be.
_FAMILIAR = (0.5, -1, 0.1, 300, 40_000, 70_000, 2**24 + 1, 3e9, 1e20, 1e-10, 1e-60, np.inf, -np.inf, np.nan)


def widened(values: Tensor) -> NDArray[Any]:
    """The same numbers in the widest NumPy dtype of their kind, which holds them exactly."""
    widest = {Kind.FLOAT: "float64", Kind.COMPLEX: "complex128", Kind.UNSIGNED: "uint64"}
    with use_chip(None):
        return cast(values, widest.get(values.dtype.kind, "int64")).numpy()


def every_code(dtype: DType) -> Tensor:
    """Each bit pattern of a type of at most 16 bits, in order."""
    codes = np.arange(1 << dtype.bits, dtype=f"u{-(-dtype.bits // 8)}")
    if dtype.bits < 8:
        bits = np.unpackbits(codes[:, None], axis=1, count=dtype.bits, bitorder="little")
        return frombuffer(np.packbits(bits, bitorder="little"), dtype, len(codes))
    return frombuffer(codes, dtype, len(codes))


def is_exhaustive(dtype: DType) -> bool:
    """Whether `probes` holds every value."""
    return dtype.bits <= 16


@cache
def probes(dtype: DType) -> Tensor:
    """Test values of a dtype: all of them if it has up to 16 bits, or else its edge cases.

    Their number is even, as a cast to int4 needs.
    """
    with use_chip(None):
        if dtype.part:
            parts = widened(probes(dtype.part))
            zeros = np.zeros_like(parts)
            pairs = np.concatenate([np.stack([parts, zeros], 1), np.stack([zeros, parts], 1)])
            return cast(pairs.reshape(-1), dtype.part).view(dtype)
        familiar = widened(cast(np.array(_FAMILIAR), dtype, saturate=dtype.is_integer))
        if is_exhaustive(dtype):
            rest = widened(every_code(dtype))
        else:
            rest = widened(cast(_integer_edges(), dtype)) if dtype.is_integer else _float_edges(dtype)
        return cast(np.concatenate([familiar, rest]), dtype)


@cache
def _integer_edges() -> NDArray[np.int64]:
    """Sums of two signed powers of two, and their neighbours. They include every type's ties and limits."""
    powers = np.int64(1) << np.arange(64)
    powers = np.concatenate([[0], powers, -powers])
    sums = np.add.outer(powers, powers[1:])
    return np.ravel([sums, sums + 1, sums - 1])


def _float_edges(dtype: DType) -> NDArray[Any]:
    """Both 16-bit floats' values, the ties between them, and the neighbours of all those in `dtype`."""
    edges = [_integer_edges().astype(np.float64)]
    for narrow in (dtypes.float16, dtypes.bfloat16):
        values = widened(every_code(narrow))
        finite = values[np.isfinite(values)]
        edges += [values, (finite + np.roll(finite, 1)) / 2]
    codes = cast(np.concatenate(edges), dtype).view(f"int{dtype.bits}").numpy()
    return widened(tensor(np.concatenate([codes, codes + 1, codes - 1])).view(dtype))


def differing(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks where two results of `widened` differ. +0 differs from -0, and all NaNs are equal."""
    if first.dtype.kind == "c":
        return differing(first.real, second.real) | differing(first.imag, second.imag)
    unequal = (first != second) | (np.signbit(first) != np.signbit(second))
    return np.asarray(unequal & ~(np.isnan(first) & np.isnan(second)))


def format_number(value: Number) -> str:
    """A number with all its digits, and without a closing ".0"."""
    if isinstance(value, complex):
        return repr(value).strip("()")
    return repr(value).removesuffix(".0")
