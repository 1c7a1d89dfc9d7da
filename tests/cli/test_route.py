from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest
import reference
from reference import chips, formats
from reference.numbers import decode

import softcann as sc
from softcann.advice.chains import find_chain


def answer(softcann, source, target, chip):
    (only,) = softcann("route", source, target, "--chip", chip, "--json").json["chips"]
    return only


def test_a_pair_is_answered_for_each_chip(softcann):
    report = softcann("route", "i64", "FP32", "--json").json
    assert (report["source"], report["target"]) == ("int64", "float32")
    units = {each["chip"]: each["unit"] for each in report["chips"]}
    assert units == {chip: chips.cast_unit("int64", "float32", chip) for chip in chips.CHIPS}
    words = softcann("route", "i64", "FP32").words
    assert (
        "910A AI CPU AI Core chain: int64 -> int32 -> float32 It can change values: 3000000000 gives" in words
    )
    assert words.endswith("910B AI Core 950 AI Core")


@pytest.mark.parametrize(
    ("source", "target", "chip", "status"),
    [
        ("bfloat16", "float32", "910A", 161002),
        ("float32", "int4", "910B", 161002),
        ("hifloat8", "int8", "950", 561103),
    ],
)
def test_a_refusal_has_the_status_of_the_call(softcann, source, target, chip, status):
    assert answer(softcann, source, target, chip)["status"] == status
    assert str(status) in softcann("route", source, target, "--chip", chip).out
    x = sc.empty(2, source)
    with sc.use_chip(chip), pytest.raises(sc.AclnnError) as refusal:
        sc.cast(x, target)
    assert refusal.value.status == status


@pytest.mark.parametrize(
    ("chip", "path", "example"),
    [
        ("950", "float64 float32 float16", None),  # the AI CPU takes the same two steps
        ("950", "float8_e4m3fn float32 int32 int4", None),
        ("910B", "int16 float32 bfloat16", None),
        ("950", "float16 int64 float64", ("0.5", "0", "0.5")),
        ("950", "float32 int64 uint32", ("-1", "4294967295", "0")),  # not through float16, which clamps more
        ("950", "complex64 float32 bool", ("0.5j", "0", "1")),
        ("310P", "int32 float32 int16", ("16777217", "0", "1")),
    ],
)
def test_chains(softcann, chip, path, example):
    source, *_, target = path.split()
    chain = answer(softcann, source, target, chip)["chain"]
    assert chain["dtypes"] == path.split()
    assert chain["can_change_values"] == bool(example)
    assert chain["example"] == (example and dict(zip(("value", "by_chain", "direct"), example, strict=True)))
    assert chain["every_value_tried"] == (formats.BITS[source] <= 16)
    assert bool(chain["caveat"]) == (source == "float64")


def test_a_pair_with_no_chain_says_so(softcann):
    assert "no chain" in softcann("route", "float64", "float16", "--chip", "910B").out


def is_reachable(source, target, chip):
    """By any number of AI Core casts through any dtypes but bool, which keeps nothing of a value."""
    reached = {source}
    for _ in formats.TARGETS:
        reached |= {b for a, b in chips.AI_CORE_CASTS[chip] if a in reached and (a != "bool" or a == source)}
    return target in reached and chips.passes_dtype_check(source, target, chip)


def random_codes(name, generator):
    """Any bits at all, and values near 1, where most of a narrow type's ties lie."""
    codes = formats.unpack(generator.bytes(256 * max(formats.BITS[name] // 8, 1)), name)
    ordinary = generator.standard_normal(256) * 10.0 ** generator.integers(-2, 6, 256)
    codes = codes & 1 if name == "bool" else codes
    return np.concatenate([codes, reference.cast(ordinary.view("u8"), "float64", name)])


def without_nan_bits(codes, name):
    if name in formats.PARTS:
        return [without_nan_bits(codes[part], formats.PARTS[name]) for part in ("real", "imag")]
    return np.where(decode(codes, name).nan, None, codes).tolist()


@pytest.mark.parametrize("chip", chips.CHIPS)
def test_every_chain_is_found_and_judged_as_the_reference_does(chip):
    generator = np.random.default_rng(0)
    for source, target in product(formats.TARGETS, repeat=2):
        unit, chain = chips.cast_unit(source, target, chip), find_chain(sc.route(source, target, chip))
        is_expected = unit in ("aicpu", "refused") and is_reachable(source, target, chip)
        assert (chain is not None) == is_expected, (source, target)
        if chain is None:
            continue
        steps = list(pairwise(dtype.name for dtype in chain.dtypes))
        assert (steps[0][0], steps[-1][1]) == (source, target)
        assert set(steps) <= chips.AI_CORE_CASTS[chip]
        if chain.difference:
            value = np.array([chain.difference.value])
            codes = reference.cast(
                formats.unpack(value.tobytes(), value.dtype.name), value.dtype.name, source
            )
        else:
            codes = random_codes(source, generator)
        direct = reference.cast(codes, source, target, chip=chip if unit == "aicpu" else None)
        for step in steps:
            codes = reference.cast(codes, *step, chip=chip)
        is_same = without_nan_bits(codes, target) == without_nan_bits(direct, target)
        assert is_same == (chain.difference is None), steps


def test_the_matrix(softcann):
    pairs = formats.TARGETS
    expected = {
        chip: {a: {b: chips.cast_unit(a, b, chip) for b in pairs} for a in pairs} for chip in chips.CHIPS
    }
    assert softcann("route", "--json").json == expected
    with sc.use_chip("A2"):
        assert list(softcann("route", "--json").json) == ["910B"]


@pytest.mark.parametrize("chip", ["910A", "950"])
def test_the_grid_reads_without_colour(softcann, chip):
    out = softcann("route", "--chip", chip).out
    rows = {words[0]: words[1:] for words in map(str.split, out.splitlines()) if words[0] in formats.TARGETS}
    assert set(rows) == chips.ACCEPTED["cast_to"][chip]
    marks = {"aicore": "#", "aicpu": "o", "refused": ".", "copy": "="}
    assert rows == {a: [marks[chips.cast_unit(a, b, chip)] for b in rows] for a in rows}
    counts = Counter(mark for row in rows.values() for mark in row)
    assert f"# AI Core ({counts['#']})   o AI CPU ({counts['o']})" in out


def test_the_grid_is_coloured_on_a_terminal(softcann, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b[33m  o" in softcann("route", "--chip", "910A").out


def test_bad_arguments(softcann):
    assert "Did you mean float16" in softcann("route", "flaot16", "int8", status=1).err
    assert "ambiguous" in softcann("route", "--chip", "Ascend910B", status=1).err
    assert "both dtypes" in softcann("route", "float16", status=2).err
