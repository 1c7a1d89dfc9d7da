"""Every operator, by its row in `table`: times dtypes, layouts, aliasing, bad arguments, chips and faces.

By default each dtype but the first gets one of a row's samples. SOFTCANN_TEST_EFFORT above 1 runs them all.
"""

import contextlib
import runpy
from pathlib import Path

import numpy as np
import pytest
from support.calls import INNER_NULLPTR, INVALID, NULLPTR, refused, status_of
from support.memory import EFFORT, cases
from support.rows import ROWS, Memory, Sample, over_tensors, python_face, samples_of
from support.samples import seeded

import softcann as sc
from softcann import aclnn
from softcann.chips import CHIPS, NO_CHIP, find_chip
from softcann.chips.operators import known_operators
from softcann.ops import OPERATORS
from softcann.ops.parameters import ParameterKind

if not ROWS:
    for path in sorted(Path(__file__).with_name("table").glob("*.py")):
        runpy.run_path(path)

DTYPES = [
    *("float32", "float16", "bfloat16", "int32", "int64", "float64", "bool", "int8", "uint8", "int16"),
    *("complex64", "complex128", "uint16", "uint32", "uint64", "float8_e4m3fn"),
]
each_row = pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)


def listed_dtypes(row, chip):
    operator = OPERATORS[row.name]
    support = (operator.facts.documented | operator.facts.dtypes).get(operator.first_tensor.name)
    is_known = support and (chip is NO_CHIP or support.is_known(chip))
    listed = {dtype.name for dtype in support.on(chip)} if is_known else [] if support else DTYPES[:3]
    return [
        dtype
        for dtype in row.dtypes or DTYPES
        if (row.dtypes or dtype in listed) and dtype not in row.without
    ]


def sampled_dtypes(row):
    """Those of any chip, and an 8-bit float where that is taken with no chip."""
    chips = [chip for chip in CHIPS if chip.name not in OPERATORS[row.name].facts.refused_on]
    on_chips = {dtype for chip in chips for dtype in listed_dtypes(row, chip)} | {"float8_e4m3fn"}
    return [dtype for dtype in listed_dtypes(row, NO_CHIP) if dtype in on_chips]


def first_sample(row, dtype=None):
    dtype = dtype or sampled_dtypes(row)[0]
    return Sample(row, dtype, samples_of(row, dtype)[0])


def test_every_operator_has_a_row_of_data_and_a_row_here():
    assert sorted(ROWS) == sorted(OPERATORS) == sorted(known_operators())


@each_row
def test_values(row):
    for number, dtype in enumerate(sampled_dtypes(row)):
        samples = samples_of(row, dtype)
        for arguments in samples if number == 0 or EFFORT > 1 else samples[:1]:
            Sample(row, dtype, arguments).check()


@each_row
def test_layouts(row):
    random, dtypes = seeded("layouts", row.name), sampled_dtypes(row)
    for case in cases(2):
        dtype = random.choice(dtypes[:3]) if case else dtypes[0]
        samples = samples_of(row, dtype)
        Sample(row, dtype, samples[random.integers(len(samples)) if case else 0]).check(Memory(random))


@each_row
def test_an_output_may_overlap_an_input(row):
    """The first output and each tensor that is only read share memory: from the same byte, and shifted."""
    sample = first_sample(row)
    written = next(at for at, each in enumerate(sample.parameters) if each.is_written)
    is_update = sample.parameters[written].is_read
    for at, parameter in enumerate(sample.parameters):
        for shift in (0, 16) if not (parameter.is_written or is_update) else ():
            call = sample.call(Memory())
            source, out = call[at], call[written]
            if isinstance(source, np.ndarray) and isinstance(out, np.ndarray):
                shared = np.zeros(source.nbytes + out.nbytes + shift, np.uint8)
                call[written] = np.ndarray(out.shape, out.dtype, shared, shift)
                call[at] = np.ndarray(source.shape, source.dtype, shared)
                call[at][...] = source
                python_face(row.name, call)
                sample.assert_right(sample.outputs(call))
    sample.check()


@each_row
def test_bad_arguments_are_refused_with_nothing_written(row):
    sample, memory = first_sample(row), Memory()
    call, first_phase = sample.call(memory), getattr(aclnn, f"aclnn{row.name}GetWorkspaceSize")

    def read_only(array):
        view = array.view()
        view.flags.writeable = False
        return view

    for at, parameter in enumerate(sample.parameters):
        if not parameter.is_optional:
            with refused(NULLPTR, naming=[row.name, parameter.name]):
                first_phase(*call[:at], None, *call[at + 1 :])
        with refused(INVALID, naming=[row.name]):
            first_phase(*call[:at], object(), *call[at + 1 :])
        if parameter.is_written and call[at] is not None and getattr(call[at], "size", 1):
            with refused(INVALID, naming=["read-only"]):
                first_phase(*call[:at], over_tensors(read_only, call[at]), *call[at + 1 :])
        if parameter.kind is ParameterKind.TENSOR and call[at] is not None:
            # Any other shape either makes sense or is refused: planning never fails in another way.
            for shape in [(), (0,), (1, 1, 13), (*call[at].shape, 2)]:
                with contextlib.suppress(sc.AclnnError):
                    first_phase(*call[:at], np.zeros(shape, call[at].dtype), *call[at + 1 :])
    memory.assert_nothing_else_changed()


@each_row
def test_chips_take_their_dtypes_and_refuse_others(row):
    operator, first_phase = OPERATORS[row.name], getattr(aclnn, f"aclnn{row.name}GetWorkspaceSize")
    for dtype in sampled_dtypes(row):
        call = first_sample(row, dtype).call(Memory())
        for chip in CHIPS:
            is_listed = all(
                sc.tensor(each).dtype in accepted
                for parameter, argument in zip(operator.parameters, call, strict=True)
                if (accepted := operator.facts.accepted(parameter.name, chip)) is not None
                for each in (argument if isinstance(argument, list) else [argument])
                if isinstance(each, np.ndarray)
            )
            with sc.use_chip(chip):
                status = status_of(first_phase, *call)
            if not is_listed:
                assert status == INVALID, (chip, dtype)
            elif chip.name in operator.facts.refused_on:
                assert status in (INVALID, INNER_NULLPTR), (chip, dtype)
            elif chip.name in ("910B", "950") and dtype in listed_dtypes(row, chip)[:3]:
                assert status == 0, (chip, dtype)


@each_row
def test_values_on_a_chip(row):
    chips = (find_chip(name) for name in ("910B", "950", "310P"))
    chip = next(
        each
        for each in chips
        if each.name not in OPERATORS[row.name].facts.refused_on and listed_dtypes(row, each)
    )
    with sc.use_chip(chip):
        first_sample(row, listed_dtypes(row, chip)[0]).check()


@pytest.mark.parametrize(
    "row", [row for row in ROWS.values() if row.array_function], ids=lambda row: row.name
)
def test_array_functions(row):
    for dtype in sampled_dtypes(row)[:2]:
        sample = first_sample(row, dtype)
        results = row.array_function(*(over_tensors(np.copy, each) for each in sample.arguments))
        sample.assert_right(
            [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]
        )
