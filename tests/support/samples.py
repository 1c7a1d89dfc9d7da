"""Inputs on which conversions go wrong: every code of narrow types; ties, limits and noise for wide ones."""

import functools
import zlib

import numpy as np
import reference
from reference.formats import BINARY, BITS, FLOAT4, FLOATS, PARTS, SOURCES, code_dtype, unpack


def seeded(*key):
    """A generator that depends only on `key`, in every process."""
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def random_bytes(random, count):
    return random.bit_generator.random_raw(count // 8 + 1).view(np.uint8)[:count]


def random_codes(random, name, count):
    return unpack(random_bytes(random, -(-count * BITS[name] // 8)), name)[:count]


def encode(values, name):
    """The codes nearest to Python or NumPy numbers."""
    values = np.asarray(values)
    wide = {"c": "complex128", "f": "float64", "u": "uint64"}.get(values.dtype.kind, "int64")
    return reference.cast(values.astype(wide).view(code_dtype(wide)), wide, name)


def values_of(codes, name):
    return reference.cast(codes, name, "float64").view(np.float64)


def with_neighbours(codes):
    return np.concatenate([codes - 1, codes, codes + 1])


@functools.cache
def ties(name):
    """Midpoints between neighbouring magnitudes, and past the largest. For float32, some of each binade."""
    if name == "float32":
        fractions = np.array([0, 1, 2, 0x3FFFFF, 0x400000, 0x555555, 0x7FFFFE, 0x7FFFFF], np.uint32)
        codes = np.append(np.add.outer(np.arange(255, dtype=np.uint32) << 23, fractions), 1 << np.arange(23))
        return (values_of(codes, name) + np.minimum(values_of(codes + 1, name), 2.0**128)) / 2
    grid = values_of(np.arange(2 ** (BITS[name] - 1)), name)
    grid = np.sort(grid[np.isfinite(grid)])
    grid = np.append(grid, 2 * grid[-1] - grid[-2])
    return (grid[:-1] + grid[1:]) / 2


def hard_magnitudes(source, target):
    """Where the result changes, rounding once or by way of float32 or bfloat16."""
    if target not in FLOATS or target == "float64":
        powers = 2.0 ** np.arange(66)
        return np.append(np.add.outer(powers, [-1.5, -1, -0.5, 0, 0.5, 1, 1.5]), np.arange(0, 300, 0.5))
    points = ties(target)
    first_precisions = [24] * (source != "float32") + [8] * (target in FLOAT4)
    half_steps = [np.ldexp(1.0, np.frexp(points)[1] - 1 - precision) for precision in first_precisions]
    return np.concatenate([points, *(points + sign * step for step in half_steps for sign in (-1, 1))])


def wide_float_samples(source, target):
    layout = BINARY[source]
    binades = np.arange(2**layout.exponent_bits, dtype=np.uint64) << layout.fraction_bits
    single_bits = np.uint64(1) << np.arange(layout.fraction_bits, dtype=np.uint64)
    random = seeded(source, target)
    ordinary = np.ldexp(random.random(2000), random.integers(-30, 66, 2000))
    codes = [
        encode(np.append(hard_magnitudes(source, target), ordinary), source),
        binades,
        single_bits,  # subnormals
        single_bits | layout.infinity,  # NaNs, quiet and signalling
    ]
    codes = with_neighbours(np.concatenate(codes).astype(code_dtype(source)))
    return np.concatenate([codes, codes ^ (1 << (BITS[source] - 1))])


def wide_integer_samples(source, target):
    points = hard_magnitudes(source, target)
    points = points[(points >= 0.5) & (points < 2.0 ** BITS[source])].astype(np.uint64)
    # float64 cannot hold its own ties, so these are made as integers.
    float64_ties = [(2**53 + odd) << shift for odd in (1, 3, 2**53 - 1) for shift in range(11)]
    every_length = random_codes(seeded(source), "uint64", 2048) >> (np.arange(2048, dtype=np.uint64) % 64)
    codes = np.concatenate([points, np.array([0, *float64_ties], np.uint64), every_length])
    codes = with_neighbours(codes.astype(code_dtype(source)))
    return np.concatenate([codes, ~codes + 1])


@functools.lru_cache(maxsize=8)
def samples(source, target):
    """An even number of `source` codes that try the conversion to `target`. Do not change them."""
    random = seeded(source, target)
    if source in PARTS:
        part = samples(PARTS[source], PARTS.get(target, target))
        few = [*encode([0.0, -0.0, 1.0, np.nan, -np.inf], PARTS[source]).tolist(), 1]
        codes = np.zeros(part.size, code_dtype(source))
        codes["real"], codes["imag"] = part, part[::-1]
        return np.append(codes, np.array([(real, imag) for real in few for imag in few], codes.dtype))
    if BITS[source] <= 16:
        codes = np.arange(2 ** BITS[source]).astype(code_dtype(source))
    else:
        codes = (wide_float_samples if source in FLOATS else wide_integer_samples)(source, target)
    return np.concatenate([codes, random_codes(random, source, 2022)])


@functools.cache
def telling_codes(name):
    """Codes that stay distinct in most targets, so that a misplaced element shows, and some of any kind."""
    random = seeded(name)
    if name not in SOURCES or BITS[name] <= 8:
        return random_codes(random, name, 1000) * (random.random(1000) < 0.7)
    values = random.normal(size=800) * random.choice([0, 1, 4, 50], 800) + 1j * random.normal(size=800)
    return np.append(encode(values, name), random_codes(random, name, 200))
