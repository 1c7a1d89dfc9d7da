"""The dtypes and how their bits are laid out."""

from typing import NamedTuple

import numpy as np


class Binary(NamedTuple):
    """A sign, a biased exponent and a fraction. The last three fields are codes of positive values."""

    exponent_bits: int
    fraction_bits: int
    bias: int
    largest: int
    infinity: int | None
    nan: int | None


BINARY = {
    "float64": Binary(11, 52, 1023, 0x7FEF_FFFF_FFFF_FFFF, 0x7FF0_0000_0000_0000, 0x7FFF_FFFF_FFFF_FFFF),
    "float32": Binary(8, 23, 127, 0x7F7F_FFFF, 0x7F80_0000, 0x7FFF_FFFF),
    "float16": Binary(5, 10, 15, 0x7BFF, 0x7C00, 0x7FFF),
    "bfloat16": Binary(8, 7, 127, 0x7F7F, 0x7F80, 0x7FFF),
    "float8_e5m2": Binary(5, 2, 15, 0x7B, 0x7C, 0x7F),
    "float8_e4m3fn": Binary(4, 3, 7, 0x7E, None, 0x7F),
    "float4_e2m1": Binary(2, 1, 1, 0x7, None, None),
    "float4_e1m2": Binary(1, 2, 1, 0x7, None, None),
}
PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}

WIDE_FLOATS = ("float16", "bfloat16", "float32", "float64")
FLOAT8 = ("hifloat8", "float8_e5m2", "float8_e4m3fn")
FLOAT4 = ("float4_e2m1", "float4_e1m2")
FLOATS = (*WIDE_FLOATS, *FLOAT8, *FLOAT4)
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
QUANTISED = ("qint8", "qint16", "qint32", "quint8", "quint16")
TARGETS = (*FLOATS, *INTEGERS, "int4", "bool", *PARTS)
SOURCES = (*TARGETS, "uint1", "float8_e8m0")

BITS = {
    name: bits
    for bits, names in {
        1: ("uint1",),
        4: (*FLOAT4, "int4"),
        8: (*FLOAT8, "float8_e8m0", "int8", "uint8", "bool", "qint8", "quint8"),
        16: ("float16", "bfloat16", "int16", "uint16", "qint16", "quint16"),
        32: ("float32", "int32", "uint32", "qint32", "complex32"),
        64: ("float64", "int64", "uint64", "complex64"),
        128: ("complex128",),
    }.items()
    for name in names
}

HIFLOAT8_LARGEST, HIFLOAT8_INFINITY, HIFLOAT8_NAN = 0x6E, 0x6F, 0x80
# The prefix after the sign: (bits of the exponent's magnitude that are stored, the least magnitude).
HIFLOAT8_PREFIXES = {"11": (3, 8), "10": (2, 4), "01": (1, 2), "001": (0, 1)}


def hifloat8_magnitude(code):
    """(significand, exponent) of the low seven bits. Infinity reads as 49152, the value that it displaces."""
    text = f"{code & 0x7F:07b}"
    if text.startswith("0000"):
        return (1, int(text, 2) - 23) if "1" in text else (0, 0)
    if text.startswith("0001"):
        return int("1" + text[4:], 2), -3
    prefix = next(prefix for prefix in HIFLOAT8_PREFIXES if text.startswith(prefix))
    stored, least = HIFLOAT8_PREFIXES[prefix]
    sign, rest = text[len(prefix)], text[len(prefix) + 1 :]
    magnitude, fraction = least + int("0" + rest[:stored], 2), rest[stored:]
    return int("1" + fraction, 2), (-magnitude if sign == "1" else magnitude) - len(fraction)


def is_float(name):
    return name in FLOATS or name == "float8_e8m0"


def integer_range(name):
    bits = BITS[name]
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if name.startswith("int") else (0, 2**bits - 1)


def code_dtype(name):
    """The NumPy dtype that holds one code."""
    if name in PARTS:
        return np.dtype([("real", code_dtype(PARTS[name])), ("imag", code_dtype(PARTS[name]))])
    return np.dtype(f"u{max(BITS[name] // 8, 1)}")


def pack(codes, name):
    """The bytes of `codes` in row-major order; within a byte the earlier element takes the lower bits."""
    flat = np.ascontiguousarray(codes, code_dtype(name)).reshape(-1)
    if BITS[name] == 1:
        return np.packbits(flat, bitorder="little")
    if BITS[name] == 4:
        flat = np.pad(flat, (0, flat.size % 2))
        return flat[0::2] | (flat[1::2] << 4)
    return flat.view(np.uint8)


def unpack(data, name):
    """Every code in the bytes `data`, as a new array."""
    data = np.frombuffer(data, np.uint8)
    if BITS[name] == 1:
        return np.unpackbits(data, bitorder="little")
    if BITS[name] == 4:
        return np.stack([data & 0xF, data >> 4], axis=-1).reshape(-1)
    return data.view(code_dtype(name)).copy()
