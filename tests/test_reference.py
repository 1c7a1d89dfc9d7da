"""The oracle, checked against rational arithmetic, NumPy, ml_dtypes, en_dtypes and gfloat."""

import bisect
import math
from fractions import Fraction

import gfloat
import gfloat.formats
import numpy as np
import pytest
import reference
from reference import numbers
from reference.formats import (
    BITS,
    FLOAT4,
    FLOAT8,
    FLOATS,
    INTEGERS,
    PARTS,
    WIDE_FLOATS,
    code_dtype,
    integer_range,
    is_float,
    pack,
    unpack,
)
from support.bits import as_numpy, assert_same_codes, numpy_dtype
from support.samples import encode, samples, seeded, values_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")

NUMPY = ("float16", "float32", "float64", *INTEGERS, "bool", "complex64", "complex128")
ML_DTYPES = ("bfloat16", "float8_e5m2", "float8_e4m3fn", "float4_e2m1")
EN_DTYPES = ("hifloat8", "float4_e1m2")
GFLOAT = {
    "float16": gfloat.formats.format_info_binary16,
    "bfloat16": gfloat.formats.format_info_bfloat16,
    "float32": gfloat.formats.format_info_binary32,
    "float8_e5m2": gfloat.formats.format_info_ocp_e5m2,
    "float8_e4m3fn": gfloat.formats.format_info_ocp_e4m3,
    "float4_e2m1": gfloat.formats.format_info_ocp_e2m1,
}

# Every intended disagreement with the peers' `astype`: source, target, input, our code, their code.
# `disagrees_by_design` says which inputs belong to each kind.
DISAGREEMENTS = {
    "we drop a NaN's sign and payload": [
        ("float32", "float16", math.nan, 0x7FFF, 0x7E00),
        ("float32", "bfloat16", math.nan, 0x7FFF, 0x7FC0),
        ("float32", "float8_e5m2", math.nan, 0x7F, 0x7E),
        ("float32", "float8_e4m3fn", -465.0, 0x7F, 0xFF),
    ],
    "float4 has no NaN, and we give +0": [
        ("float32", "float4_e2m1", math.nan, 0x0, 0x8),
        ("float32", "float4_e1m2", -math.nan, 0x0, 0x8),
    ],
    "en_dtypes rounds float64 twice": [("float64", "hifloat8", 1.0625 - 2**-40, 0x08, 0x09)],
    # What a peer gives depends on the processor.
    "C leaves a float outside the integer's range undefined": [
        ("float32", "int32", 3e9, 0x7FFF_FFFF, None),
        ("float32", "uint32", -1.5, 0, None),
    ],
}


def is_nan(codes, name):
    return numbers.decode(codes, name).nan


def disagrees_by_design(codes, ours, theirs, source, target):
    if target in PARTS:
        both_nan = [
            is_nan(ours[part], PARTS[target]) & is_nan(theirs[part], PARTS[target])
            for part in ours.dtype.names
        ]
        return (both_nan[0] | (ours["real"] == theirs["real"])) & (
            both_nan[1] | (ours["imag"] == theirs["imag"])
        )
    values = values_of(codes, source)
    if target in FLOATS:
        allowed = np.isnan(values) if target in FLOAT4 else is_nan(ours, target) & is_nan(theirs, target)
        if source == "float64" and target in EN_DTYPES:
            allowed |= theirs == reference.cast(reference.cast(codes, source, "float32"), "float32", target)
        return allowed
    if target != "bool" and is_float(PARTS.get(source, source)):
        lowest, highest = integer_range(target)
        return ~((np.trunc(values) >= lowest) & (np.trunc(values) < float(highest + 1)))
    return np.zeros(codes.shape, bool)


def check_against_astype(source, target):
    codes = samples(source, target)
    codes = codes & 1 if source == "bool" else codes
    ours = reference.cast(codes, source, target)
    theirs = as_numpy(codes, source).astype(numpy_dtype(target)).view(code_dtype(target))
    differ = ours != theirs
    codes, ours, theirs = codes[differ], ours[differ], theirs[differ]
    wrong = ~disagrees_by_design(codes, ours, theirs, source, target)
    assert_same_codes(ours[wrong], theirs[wrong], codes[wrong], f"{source} to {target}")


@pytest.mark.parametrize("source", NUMPY)
def test_agrees_with_numpy(source):
    for target in NUMPY:
        check_against_astype(source, target)


@pytest.mark.parametrize("narrow", ML_DTYPES + EN_DTYPES)
@pytest.mark.parametrize("wide", ["float16", "float32", "float64"])
def test_agrees_with_ml_dtypes_and_en_dtypes(wide, narrow):
    check_against_astype(wide, narrow)
    check_against_astype(narrow, wide)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("int32", "int4"),
        ("int4", "int32"),
        ("int4", "float32"),
        ("float8_e8m0", "float32"),
        ("int32", "bfloat16"),
    ],
)
def test_agrees_with_ml_dtypes_on_other_pairs(source, target):
    check_against_astype(source, target)


@pytest.mark.parametrize(
    ("source", "target", "value", "ours", "theirs"), [row for rows in DISAGREEMENTS.values() for row in rows]
)
def test_intended_disagreements(source, target, value, ours, theirs):
    array = np.array([value], source)
    assert reference.cast(array.view(code_dtype(source)), source, target) == ours
    assert theirs in (None, array.astype(numpy_dtype(target)).view(code_dtype(target)))


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize("target", GFLOAT)
def test_agrees_with_gfloat(target, saturate):
    codes = samples("float64", target)
    codes = codes[~is_nan(codes, "float64")]
    clamp = saturate or target in FLOAT4
    theirs = gfloat.round_ndarray(GFLOAT[target], codes.view(np.float64), gfloat.RoundMode.TiesToEven, clamp)
    ours = values_of(reference.cast(codes, "float64", target, saturate=saturate), target)
    ours, theirs = (np.where(np.isnan(side), np.nan, side).view(np.uint64) for side in (ours, theirs))
    assert_same_codes(ours, theirs, codes)


def nearest_by_search(value, grid, ties_away):
    """The index in the ascending `grid` nearest to a rational value; the last for anything beyond."""
    above = min(bisect.bisect_left(grid, value), len(grid) - 1)
    if above == 0:
        return 0
    lean = (value - grid[above - 1]) - (grid[above] - value)
    return above if lean > 0 or (lean == 0 and (ties_away or above % 2 == 0)) else above - 1


@pytest.mark.parametrize("target", ["float16", "bfloat16", *FLOAT8, *FLOAT4])
def test_rounds_as_a_search_among_rationals_does(target):
    """Covers what the peers round twice: 64-bit integers and float64 into the narrow floats."""
    grid = as_numpy(np.arange(2 ** (BITS[target] - 1)), target).astype(np.float32)
    grid = [Fraction(value) for value in np.sort(grid[np.isfinite(grid)]).tolist()]
    for source in ("float64", "int64", "uint64"):
        inputs = as_numpy(seeded(source, target).choice(samples(source, target), 1500), source)
        inputs = inputs[np.isfinite(inputs)]
        codes = reference.cast(inputs.view(np.uint64), source, target, saturate=True)
        for value, result in zip(
            inputs.tolist(), as_numpy(codes, target).astype(np.float32).tolist(), strict=True
        ):
            magnitude = grid[nearest_by_search(abs(Fraction(value)), grid, target == "hifloat8")]
            assert result == math.copysign(magnitude, value), (source, value)


@pytest.mark.parametrize("target", [*INTEGERS, "int4"])
@pytest.mark.parametrize("source", ["float32", "float64", "int64", "uint64"])
def test_saturates_as_python_integers_do(source, target):
    codes = seeded(source, target).choice(samples(source, target), 1500)
    lowest, highest = integer_range(target)
    expected = [
        0 if math.isnan(value) else int(min(max(value, lowest), highest)) % 2 ** BITS[target]
        for value in as_numpy(codes, source).tolist()
    ]
    assert reference.cast(codes, source, target, saturate=True).tolist() == expected


@pytest.mark.parametrize("rounding", reference.ROUNDINGS)
@pytest.mark.parametrize("name", WIDE_FLOATS)
def test_whole_numbers_agree_with_numpy(name, rounding):
    codes = samples(name, "int64")
    codes = codes[~is_nan(codes, name)]
    theirs = getattr(np, rounding)(as_numpy(codes, name).astype(np.float64)).astype(numpy_dtype(name))
    assert_same_codes(reference.to_integral(codes, name, rounding), theirs.view(codes.dtype), codes)


def test_hifloat8_worked_examples():
    values = [1.0625, 15.5, 18, 240, 40959, 40960, 2**-23, 1.5 * 2**-16, -1e-9]
    assert encode(values, "hifloat8").tobytes().hex(" ") == "09 40 41 60 6e 6f 01 7e 00"


def test_packing_puts_the_first_element_lowest():
    assert pack([1, 2, 3], "int4").tobytes() == b"\x21\x03"
    assert pack([1, 0, 0, 0, 0, 0, 0, 0, 0, 1], "uint1").tobytes() == b"\x01\x02"
    assert unpack(b"\x21\x43", "float4_e2m1").tolist() == [1, 2, 3, 4]
    assert unpack(b"\x81", "uint1").tolist() == [1, 0, 0, 0, 0, 0, 0, 1]
