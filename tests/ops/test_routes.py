"""Which unit of which chip runs each step."""

import collections
import itertools
import threading

import numpy as np
import pytest
from reference.chips import ACCEPTED, CHIPS, ON_AI_CORE, cast_unit, l0_cast_unit, passes_dtype_check
from reference.formats import TARGETS
from support.calls import INNER_NULLPTR, INVALID, filled, status_of

import softcann as sc
from softcann import aclnn, l0
from softcann.chips import facts, find_chip
from softcann.dtypes import resolve

DTYPES = (*TARGETS, "uint1")
UNITS = ("aicore", "aicpu", "refused")
# AI Core, AI CPU and refused pairs of different dtypes: for the L0 Cast, and past aclnnCast's dtype check.
COUNTS = {
    "910A": ([33, 178, 295], [32, 150, 0]),
    "310P": ([36, 175, 295], [35, 147, 0]),
    "610Lite": ([24, 187, 295], [23, 159, 0]),
    "910B": ([90, 121, 295], [89, 121, 0]),
    "950": ([159, 99, 248], [158, 99, 184]),
}
each_chip = pytest.mark.parametrize("name", CHIPS)


def count(units):
    counter = collections.Counter(units)
    return [counter[unit] for unit in UNITS]


def units_of(steps, name):
    return [step.unit for step in steps if step.name == name]


def observed_l0_unit(source, target, name):
    executor = l0.Executor(chip=name)
    if status := status_of(l0.Cast, filled(source), target, executor):
        assert status == INNER_NULLPTR
        return "refused"
    (unit,) = units_of(executor.steps, "Cast")
    return unit


@each_chip
def test_l0_cast_routes(name):
    units = {pair: observed_l0_unit(*pair, name) for pair in itertools.permutations(DTYPES, 2)}
    assert count(units.values()) == COUNTS[name][0]
    assert units == {pair: l0_cast_unit(*pair, name) for pair in units}


@each_chip
def test_route(name):
    units = {pair: sc.route(*pair, chip=name).unit for pair in itertools.product(DTYPES, repeat=2)}
    checked = [pair for pair in itertools.permutations(DTYPES, 2) if passes_dtype_check(*pair, name)]
    assert count(units[pair] for pair in checked) == COUNTS[name][1]
    assert units == {pair: cast_unit(*pair, name) for pair in units}


@each_chip
def test_cast_refuses_what_has_no_route(name):
    with sc.use_chip(name):
        for source, target in itertools.product(DTYPES, repeat=2):
            expected = INNER_NULLPTR if cast_unit(source, target, name) == "refused" else 0
            expected = expected if passes_dtype_check(source, target, name) else INVALID
            status = status_of(aclnn.aclnnCastGetWorkspaceSize, filled(source), target, filled(target))
            assert status == expected, (source, target)


def test_route_takes_the_current_chip():
    with sc.use_chip("910A"):
        assert sc.route("int64", "float32").unit == "aicpu"
        assert sc.route(np.int64, sc.float32, chip="910B").unit == "aicore"


@each_chip
def test_recorded_steps_name_their_units(name):
    operators = {"Ceil": ("ceil", sc.ceil), "ZerosLike": ("zero_", sc.zero_)}
    operators["Expand"] = ("expand", lambda x: sc.expand(x, (3, 2, 4)))
    for step, (operator, call) in operators.items():
        for dtype in sorted(ACCEPTED[operator][name]):
            with sc.use_chip(name), sc.record_steps() as steps:
                call(filled(dtype))
            assert units_of(steps, step) == ["aicore" if dtype in ON_AI_CORE[step][name] else "aicpu"], dtype


def test_every_run_is_recorded_and_nothing_else():
    x, out = np.ones(4, np.int64), np.ones(4, np.float32)
    with sc.use_chip("910A"):
        sc.cast(x, "float32")
        with sc.record_steps() as steps:
            size, executor = aclnn.aclnnCastGetWorkspaceSize(x, sc.float32, out)
            assert steps == []
            aclnn.aclnnCast(None, size, executor, None)
            for _ in range(2):
                sc.cast(x, "float32")
            sc.cast(x, "int32")
            sc.cast(x, "int64")
            sc.cast(x[:0], "float32")
            assert status_of(sc.cast, x, "bfloat16") == INVALID
            elsewhere = threading.Thread(target=sc.cast, args=(x, "float16"))
            elsewhere.start()
            elsewhere.join()
        sc.cast(x, "float32")
    assert units_of(steps, "Cast") == ["aicpu", "aicpu", "aicpu", "aicore"]


def test_an_outer_recording_sees_an_inner_ones_steps():
    with sc.use_chip("910B"), sc.record_steps() as outer:
        sc.cast(filled("float32"), "float16")
        with sc.record_steps() as inner:
            sc.cast(filled("float64"), "float16")
    assert units_of(inner, "Cast") == ["aicpu"]
    assert units_of(outer, "Cast") == ["aicore", "aicpu"]


@pytest.mark.parametrize(
    ("dtype", "name", "unit"),
    [
        ("float32", "950", "aicore"),
        ("float64", "950", "aicpu"),
        ("complex64", "910B", "aicpu"),
        ("bfloat16", "910A", "aicpu"),
    ],
)
def test_a_strided_output_is_a_step_of_its_own(dtype, name, unit):
    with sc.use_chip(name), sc.record_steps() as steps:
        sc.zero_(filled(dtype, [4], [2]))
    assert units_of(steps, "ViewCopy") == [unit]


@pytest.mark.parametrize(
    ("operator", "dtype", "unit"),
    [
        # CANN hands bools to a logical step, and not to the one that the operator is named for.
        *((name, "bool", "aicore") for name in ("BitwiseAndTensor", "BitwiseOrTensor", "BitwiseXorTensor")),
        ("BitwiseAndTensor", "int8", "aicpu"),
        ("Maximum", "bool", "aicore"),
        ("Maximum", "float32", "aicore"),
        ("Minimum", "int64", "aicore"),
        ("Minimum", "float64", "aicpu"),
        ("Flip", "float32", "aicore"),
        ("Flip", "float64", "aicpu"),
    ],
)
def test_the_units_of_steps_that_models_lean_on(operator, dtype, unit):
    x, plan = filled(dtype), getattr(aclnn, f"aclnn{operator}GetWorkspaceSize")
    with sc.use_chip("910B"), sc.record_steps() as steps:
        size, executor = plan(x, [0] if operator == "Flip" else x, filled(dtype))
        getattr(aclnn, f"aclnn{operator}")(None, size, executor, None)
    assert [step.unit for step in steps] == [unit]


@pytest.mark.parametrize(
    ("operator", "chip", "dtype", "unit"),
    [
        ("Abs", "910B", "complex64", "aicore"),  # ComplexAbs
        ("Addr", "910B", "float64", "aicpu"),  # Mul and Add
        ("Bincount", "950", "int32", "unknown"),  # the weights decide
        ("Embedding", "910B", "float64", "aicpu"),  # GatherV2
        ("Frac", "610Lite", "int64", "aicore"),  # ZerosLike
        ("Gather", "910B", "bool", "aicpu"),  # GatherElements
        ("Ger", "910B", "int16", "aicpu"),  # Mul
        ("Glu", "910B", "float64", "aicpu"),  # Sigmoid
        ("IsFinite", "910B", "int64", "aicore"),  # Fill
        ("LogicalXor", "910B", "float64", "aicore"),  # NotEqual, of bools
        ("MaskedSelect", "910B", "float32", "aicore"),  # MaskedSelectV3
        ("MedianDim", "910B", "int32", "aicpu"),  # Sort
        ("Muls", "910B", "float64", "aicpu"),  # Mul
        ("Polar", "310P", "float32", "aicpu"),  # Complex
        ("ReduceNansum", "910B", "int16", "aicpu"),  # ReduceSumOp
        ("ReduceSum", "910B", "bool", "aicore"),  # ReduceAny
        ("ScatterAdd", "910B", "float32", "aicore"),  # ScatterElements
        ("ScatterAdd", "910B", "int64", "aicpu"),
        ("ScatterAdd", "950", "float32", "unknown"),  # the index's strides decide
        ("Signbit", "910B", "float64", "aicpu"),  # Less
        ("Sinc", "910B", "float64", "aicpu"),  # Sin
    ],
)
def test_an_operator_with_several_steps_has_the_unit_of_the_one_that_cann_picks(operator, chip, dtype, unit):
    assert facts(operator).unit(find_chip(chip), resolve(dtype)) == unit
