"""The loops for data beyond the cache, made to run on small data so that many layouts can be tried."""

import pytest
from support import operations
from support.memory import cases
from support.operations import cast
from support.samples import seeded
from support.views import pick, strided

from softcann.backends import llvm
from softcann.backends.cpu import launch, tiling

pytestmark = pytest.mark.skipif(not llvm.host_target().is_x86, reason="only x86-64 has these loops")


@pytest.fixture
def loops(monkeypatch):
    """The loops that get launched."""
    seen, kernel = [], launch.compiled
    monkeypatch.setattr(tiling, "_STREAMING_BYTES", 0)
    monkeypatch.setattr(tiling, "_BEYOND_CACHE_BYTES", 0)
    monkeypatch.setattr(tiling, "_STREAMING_RUN_BYTES", 256)
    monkeypatch.setattr(launch, "compiled", lambda loop: seen.append(loop) or kernel(loop))
    return seen


@pytest.mark.parametrize("shared", [False, True])
def test_random_layouts(memory, loops, shared):
    random = seeded("streaming", shared)
    for _ in range(60):
        memory.check_random_layout(random, operations.random_operation(random), shared=shared)
    assert any(loop.streams for loop in loops)


@pytest.mark.parametrize(
    "operation",
    [
        cast("bfloat16", "float32"),
        cast("float16", "bfloat16"),
        cast("hifloat8", "int8"),
        cast("int4", "float16"),
        cast("uint1", "float32"),
        cast("int8", "complex128"),
    ],
    ids=repr,
)
def test_random_layouts_of_staged_transposes(memory, loops, threads, operation):
    random = seeded("staged", operation)
    for _ in cases(10):
        rows, columns = pick(random, [128, 129, 200, 531]), 1024 + pick(random, [0, 1, 8, 63, 127, 511])
        source_pitch, out_pitch = (length + pick(random, [0, 0, 1, 8]) for length in (rows, columns))
        memory.check_layout(
            operation,
            strided(operation.source, [rows, columns], [1, source_pitch * pick(random, [1, -1])]),
            strided(operation.target, [rows, columns], [out_pitch, 1]).moved(pick(random, [0, 1, 7])),
            misalignments=(0, pick(random, [0, 0, 1, 16, 63])),
        )
    assert any(loop.staging and loop.streams for loop in loops)


@pytest.mark.parametrize(
    "operation", [cast("float32", "bfloat16"), cast("float16", "float16"), cast("int8", "float32")], ids=repr
)
def test_transposes_with_crowded_pitches(memory, monkeypatch, loops, threads, operation):
    monkeypatch.setattr(tiling, "_BEYOND_CACHE_BYTES", 1 << 40)
    monkeypatch.setattr(tiling, "_STAGED_FROM_BYTES", 0)
    random = seeded("crowded", operation)
    for _ in cases(4):
        shape = [pick(random, [128, 129, 255, 300]), pick(random, [256, 257, 511, 1000])]
        source = strided(operation.source, shape, [1, pick(random, [1024, -1024, 301])])
        out = strided(operation.target, shape, [1024, 1]).moved(pick(random, [0, 1, 7]))
        memory.check_layout(operation, source, out, misalignments=(0, pick(random, [0, 1, 63])))
    assert all(loop.staging and not loop.streams for loop in loops)


@pytest.mark.parametrize("misalignment", [0, 2, 32])
def test_transposes_into_rows_of_whole_lines(memory, loops, threads, misalignment):
    source, out = strided("float32", [131, 608], [1, 131]), strided("float16", [131, 608], [608, 1])
    memory.check_layout(cast("float32", "float16"), source, out, misalignments=(0, misalignment))
    assert llvm.host_target().vector_bits < 512 or all(loop.streams for loop in loops)
