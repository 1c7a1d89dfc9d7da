"""The counts of values that a cast destroys."""

import math
from collections import Counter
from math import inf, nan

import numpy as np
import pytest
import reference
from reference import formats
from support.samples import values_of

import softcann as sc
from softcann.files import losses


def counted(inputs, target, chip=None, saturate=False):
    inputs = sc.tensor(inputs)
    with sc.use_chip(chip):
        results = sc.cast(inputs, target, saturate=saturate)
        counter = losses.LossCounter(inputs.dtype, results.dtype)
        counter.add(inputs, results)
    return {name: count for name, count in counter.losses._asdict().items() if count}


@pytest.mark.parametrize(
    ("inputs", "target", "options", "expected"),
    [
        (np.float32([65519, 65520, -1e9, inf, nan]), "float16", {}, {"overflowed": 2}),
        (
            np.float32([65519, 65520, inf, nan]),
            "float16",
            {"chip": "310P"},
            {"overflowed": 2, "became_zero": 1},
        ),
        (np.float64([65520 - 2**-20]), "float16", {}, {}),
        (np.float64([65520 - 2**-20]), "float16", {"chip": "950"}, {"overflowed": 1}),
        (np.float32([464, 465, inf, nan]), "e4m3", {}, {"became_nan": 2}),
        (np.float32([464, 465, -inf, nan]), "e4m3", {"saturate": True}, {"overflowed": 2}),
        (np.float32([40959, 40960]), "hifloat8", {"saturate": True}, {"overflowed": 1}),
        (np.float32([6.9, 7, nan, 0.25, 0.26, -0.0]), "e2m1", {}, {"overflowed": 1, "became_zero": 2}),
        (np.float64([1e39, 3.4028235e38, 1e-46, 1e-45]), "float32", {}, {"overflowed": 1, "became_zero": 1}),
        (np.float32([inf, 3e38]), "float64", {"saturate": True}, {"overflowed": 1}),
        (np.float32([127.9, -128.9, 128, -129, 256, 0.9]), "int8", {}, {"wrapped": 3, "became_zero": 1}),
        (np.float32([128, -129, nan]), "int8", {"saturate": True}, {"overflowed": 2, "became_zero": 1}),
        (np.float64([-(2.0**63), 2.0**63, -inf]), "int64", {}, {"overflowed": 2}),
        (np.float32([-0.5, -1]), "uint32", {}, {"overflowed": 1, "became_zero": 1}),
        (np.float16([40000]), "int16", {"chip": "910B"}, {"overflowed": 1}),
        (np.uint64([2**63 - 1, 2**63]), "int64", {}, {"wrapped": 1}),
        (np.int64([-(2**63), -1, 2**63 - 1]), "uint64", {}, {"wrapped": 2}),
        (np.int32([-(2**31), 65519]), "float16", {}, {"overflowed": 1}),
        (np.complex64([1, 1j, 1e9 + 2j]), "float16", {}, {"overflowed": 1, "lost_imaginary_part": 2}),
        (np.complex64([1e9 + 1e9j, 1e-20j]), "complex32", {}, {"overflowed": 2, "became_zero": 1}),
        (np.float32([1e9, 1, 1e-20]), "complex32", {}, {"overflowed": 1, "became_zero": 1}),
        (np.complex64([1j, nan, 1e-40]), "bool", {}, {}),
    ],
)
@pytest.mark.parametrize("step", [1, 64])
def test_cases_worked_by_hand(monkeypatch, step, inputs, target, options, expected):
    monkeypatch.setattr(losses, "_STEP_ELEMENTS", step)
    assert counted(inputs, target, **options) == expected


@pytest.mark.parametrize("source", ["float16", "bfloat16", "hifloat8", "float8_e8m0", "int16"])
@pytest.mark.parametrize("target", ["float8_e5m2", "float8_e4m3fn", "int4", "uint8"])
def test_many_codes_against_the_reference(source, target):
    codes = np.arange(0, 2 ** formats.BITS[source], 1 if formats.BITS[source] == 8 else 37)
    codes = codes.astype(formats.code_dtype(source))
    results = reference.cast(codes, source, target)
    fates = Counter()
    for value, result in zip(
        values_of(codes, source).tolist(), values_of(results, target).tolist(), strict=True
    ):
        if "int" in target and not math.isnan(value) and (math.isinf(value) or int(value) != result):
            fates["wrapped"] += 1
        elif math.isnan(result):
            fates["became_nan"] += not math.isnan(value)
        elif math.isinf(result):
            fates["overflowed"] += not math.isinf(value)
        elif result == 0:
            fates["became_zero"] += value != 0
    assert counted(sc.frombuffer(codes, source, len(codes)), target) == +fates
