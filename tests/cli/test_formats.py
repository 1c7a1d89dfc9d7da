import en_dtypes
import ml_dtypes
import numpy as np
import pytest
from reference import formats

PEERS = {
    "float4_e2m1": ml_dtypes.float4_e2m1fn,
    "float8_e8m0": ml_dtypes.float8_e8m0fnu,
    "hifloat8": en_dtypes.hifloat8,
    "float4_e1m2": en_dtypes.float4_e1m2,
}
LIMITS = ("largest", "smallest_normal", "smallest_positive", "epsilon")


@pytest.mark.parametrize(
    "name", [*formats.WIDE_FLOATS, "float8_e5m2", "float8_e4m3fn", "float4_e2m1", "float8_e8m0"]
)
def test_limits_are_those_of_ml_dtypes(softcann, name):
    report, facts = softcann("formats", name, "--json").json, ml_dtypes.finfo(PEERS.get(name, name))
    expected = facts.max, facts.smallest_normal, facts.smallest_subnormal, facts.eps
    assert [report[key] for key in LIMITS] == list(map(float, expected))
    assert [tuple(band.values()) for band in report["bands"]] == [
        (facts.minexp, facts.maxexp - 1, facts.nmant + 1)
    ]


def test_hifloat8(softcann):
    report = softcann("formats", "hif8", "--json").json
    assert [report[key] for key in LIMITS] == [2**15, 2**-15, 2**-22, 2**-3]
    bands = [(-15, -8, 2), (-7, -4, 3), (-3, 3, 4), (4, 7, 3), (8, 15, 2)]
    assert [tuple(band.values()) for band in report["bands"]] == bands
    assert report["cast_to_on"] == ["950"]
    words = softcann("formats", "hif8").words
    assert "Specials inf NaN Rounding to nearest, ties away from zero" in words
    assert "With saturate inf -> 32768, -inf -> -32768, nan -> nan, -0 -> 0" in words


@pytest.mark.parametrize("name", [*formats.FLOAT8, *formats.FLOAT4, "float8_e8m0", "bfloat16"])
def test_codes(softcann, name):
    codes = np.arange(2 ** formats.BITS[name], dtype=formats.code_dtype(name))
    expected = [value.hex() for value in codes.view(PEERS.get(name, name)).astype(np.float32).tolist()]
    lines = [line.split() for line in softcann("formats", name, "--codes").out.splitlines()]
    assert [(int(code, 16), float(value).hex()) for code, value in lines] == list(enumerate(expected))
    assert softcann("formats", name, "--codes", "--json").json == dict(lines)


def test_the_overview_has_every_dtype_that_cast_reads(softcann):
    reports = {each["name"]: each for each in softcann("formats", "--json").json}
    assert {name: each["bits"] for name, each in reports.items()} == {
        n: formats.BITS[n] for n in formats.SOURCES
    }
    for name in (*formats.INTEGERS, "int4"):
        assert (reports[name]["lowest"], reports[name]["largest"]) == formats.integer_range(name)
    assert "float8_e4m3fn 8 448 0.0156 0.00195 4 NaN -0" in softcann("formats").words


def test_every_dtype_has_a_page(softcann):
    for name, bits in formats.BITS.items():
        assert softcann("formats", name).words.startswith(f"{name} Bits {bits}")


@pytest.mark.parametrize("name", [[], ["float32"], ["int8"]])
def test_codes_needs_a_narrow_float(softcann, name):
    assert "up to 16 bits" in softcann("formats", *name, "--codes", status=1).err
