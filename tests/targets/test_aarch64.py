"""Kernels of every family and loop shape, compiled for AArch64 and run under qemu, give the right values."""

import ctypes
import itertools
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from reference.formats import pack
from support.elementary import (
    ORACLES,
    arity,
    evaluate,
    expected,
    float32_bound,
    float32_errors,
    float64_bound,
)
from support.processes import TESTS
from support.rows import Memory, Sample, samples_of
from support.samples import samples, seeded

import softcann as sc
from softcann import aclnn, graph, l0
from softcann.backends import llvm
from softcann.backends.cpu import plan_pieces, pool
from softcann.graph.nodes import Literal
from softcann.kernels import elementary
from softcann.kernels.function import new_module
from softcann.kernels.target import NAMED_TARGETS
from softcann.runtime.linking import operand, place_buffers
from softcann.runtime.programs import program

ARM = NAMED_TARGETS["aarch64"]
COMPILER, SYMBOLS, EMULATOR = "aarch64-linux-gnu-gcc", "aarch64-linux-gnu-nm", "qemu-aarch64"

needs_emulator = pytest.mark.skipif(
    not os.environ.get("CI") and not all(map(shutil.which, (COMPILER, SYMBOLS, EMULATOR))),
    reason="needs Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross",
)

EVERY_DTYPE = [
    *("float16", "bfloat16", "float32", "float64", "bool", "complex32", "complex64", "complex128"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "int4"),
    *("hifloat8", "float8_e5m2", "float8_e4m3fn", "float4_e2m1", "float4_e1m2"),
]


def noise(dtype, *shape):
    data = np.random.default_rng(shape).integers(0, 256, 16 * np.prod(shape), np.uint8)
    return sc.frombuffer(data[: -(-np.prod(shape) * sc.empty(0, dtype).dtype.bits // 8)], dtype, shape)


def hard_values(source, target):
    codes = samples(source, target)
    return sc.frombuffer(bytearray(pack(codes, source)), source, len(codes))


def planned(write, out, chip="none"):
    executor = l0.Executor(chip)
    l0.ViewCopy(write(executor), out, executor)
    return executor


def cast(x, out, saturate=False, chip="none"):
    def write(executor):
        return l0.Expand(l0.Cast(x, out.dtype, executor, saturate=saturate), out.shape, executor)

    return planned(write, out, chip)


def cast_values(source, target, **options):
    x = hard_values(source, target)
    return cast(x, noise(target, *x.shape), **options)


def casts():
    for dtype in EVERY_DTYPE:
        for other in ("float32", "float64", "int64", "bfloat16", "hifloat8", "float4_e2m1"):
            yield cast_values(dtype, other)
        yield cast_values("float32", dtype)
        yield cast_values("float64", dtype, saturate=True)
        yield cast_values("float16", dtype)
    yield from (cast_values(source, "float16") for source in ("uint1", "float8_e8m0", "float8_e5m2"))
    yield cast_values("float32", "float16", chip="310P")
    yield cast_values("float32", "float4_e2m1", chip="950")


def other_steps():
    for dtype in ("float16", "bfloat16", "float32", "float64"):
        x = hard_values(dtype, "int32")
        for step in (l0.Ceil, l0.Floor, l0.Trunc, l0.Round):
            yield planned(lambda e, step=step, x=x: step(x, e), noise(dtype, *x.shape))
    for out in (noise("float32", 999), noise("int4", 999)[1:], noise("complex128", 99)[::2]):
        yield planned(lambda e, out=out: l0.ZerosLike(out, e), out)
    x, scale = noise("float32", 50, 130), noise("float32", 50, 1)
    yield planned(lambda e: l0.Cast(l0.Div(x, scale, e), "hifloat8", e), noise("hifloat8", 50, 130))
    finite = sc.cast(noise("int8", 50, 130), "float32")  # whose sums are exact in any order
    for step in (l0.ReduceAbsMax, l0.ReduceSum):
        yield planned(lambda e, step=step: step(finite, e), noise("float32", 50, 1))
        yield planned(lambda e, step=step: step(finite[:, :32], e), noise("float32", 50, 1))


def layouts():
    pairs = [("float32", "float16"), ("uint8", "uint8"), ("float4_e2m1", "bfloat16"), ("float64", "int4")]
    for source, target in [*pairs, ("complex128", "complex64")]:
        yield cast(noise(source, 90, 70).T, noise(target, 70, 90))
        yield cast(noise(source, 3000, 3).T, noise(target, 3, 3000))
        yield cast(noise(source, 3000, 4)[:, :3], noise(target, 3000, 3))
        yield cast(noise(source, 3000, 1), noise(target, 3000, 3))
        yield cast(noise(source, 6002)[::-2], noise(target, 3002)[1:])
        yield cast(noise(source, 3001)[1:], noise(target, 6000)[::2])
        yield cast(noise(source, 3000, 9)[:, 0], noise(target, 3000))
        yield cast(noise(source, 5), noise(target, 5))


def memory_of(view):
    """The bytes that a view lies in: its whole buffer, where that is an array of bytes."""
    owner = view.owner
    if (
        isinstance(owner, np.ndarray)
        and owner.dtype == np.uint8
        and owner.ndim == 1
        and owner.strides == (1,)
    ):
        return owner
    start, end = view.layout.reach_bytes
    return np.frombuffer((ctypes.c_uint8 * (end - start)).from_address(view.address + start), np.uint8)


def run_on_arm(executors, folder):
    """Each output buffer as the emulator leaves it, from the buffers as they are now, and the loops run."""
    pieces = [[plan_pieces(each.job, ARM) for each in executor.plan.passes] for executor in executors]
    flat = [piece for passes in pieces for each in passes for piece in each]
    image = bytearray(8 + 32 * len(flat))

    def place(data):
        image.extend(bytes(-len(image) % 64))
        image.extend(data)
        return len(image) - len(data)

    records, outputs = [len(flat)], []
    for executor, plan_of_pieces in zip(executors, pieces, strict=True):
        plan, buffers = executor.plan, [*map(memory_of, executor.views)]
        starts = [place(buffer.tobytes()) for buffer in buffers]
        outputs.append([(starts[slot], buffers[slot]) for slot in plan.written_slots])
        frame = [
            at + start - each.ctypes.data
            for at, start, each in zip(executor.frame, starts, buffers, strict=True)
        ]
        frame += [
            place(bytes(plan.scratch_bytes)),
            place(bytes(8)),
            0,
        ]  # the workspace, a verdict, and no slot
        in_workspace, _ = place_buffers(plan.passes)
        for each, job_pieces in zip(plan.passes, plan_of_pieces, strict=True):
            offsets = []
            for source in each.sources:
                slot, distance = operand(source, len(buffers), in_workspace)
                offsets.append(place(source.data) if isinstance(source, Literal) else frame[slot] + distance)
            for piece in job_pieces:
                schedule, operands = (place(np.int64(words).tobytes()) for words in (piece.words, offsets))
                records += [piece.units, schedule, len(offsets), operands]
    image[: 8 * len(records)] = np.int64(records).tobytes()
    place(b"")

    symbols = {kernel: f"kernel{at}" for at, kernel in enumerate(dict.fromkeys(each.kernel for each in flat))}
    objects = [folder / f"{name}.o" for name in symbols.values()]
    for (kernel, name), path in zip(symbols.items(), objects, strict=True):
        path.write_bytes(llvm.object_code(kernel.build(ARM, name), ARM))
    undefined = subprocess.run([SYMBOLS, "-uA", *objects], capture_output=True, text=True, check=True)
    assert undefined.stdout == "", "a kernel calls a runtime library"
    names = [symbols[piece.kernel] for piece in flat]
    (folder / "table.c").write_text(
        f"void {'(), '.join(names)}();\nvoid (*const kernels[])() = {{{', '.join(names)}}};\n"
    )
    sources = Path(__file__).with_name("run_kernels.c"), folder / "table.c"
    subprocess.run([COMPILER, "-static", "-o", folder / "run", *sources, *objects], check=True)
    command = [EMULATOR, folder / "run", str(len(image))]
    after = subprocess.run(command, input=image, capture_output=True, check=True).stdout
    results = [[(after[at : at + buffer.nbytes], buffer) for at, buffer in each] for each in outputs]
    return results, {piece.kernel.name for piece in flat}


def take_results_from_arm(executors, folder):
    """Leave the emulator's results in the executors' outputs, which the host never computes."""
    results, shapes = run_on_arm(executors, folder)
    for on_arm, buffer in itertools.chain(*results):
        buffer[:] = np.frombuffer(on_arm, np.uint8)
    return shapes


@needs_emulator
@pytest.mark.parametrize(
    ("family", "loop_shapes"),
    [
        (casts, {"contiguous"}),
        (other_steps, {"fill", "contiguous", "row"}),
        (layouts, {"transposed", "interleaved", "strided"}),
    ],
)
def test_arm_gives_the_hosts_bits(family, loop_shapes, tmp_path):
    executors = list(family())
    results, shapes = run_on_arm(executors, tmp_path)
    assert shapes >= loop_shapes
    for executor, [(on_arm, buffer)] in zip(executors, results, strict=True):
        executor.run()
        is_same = on_arm == buffer.tobytes()
        assert is_same, executor


SWEEPS = {
    "reductions": "ReduceSum Mean Amax ArgMax Any VarCorrection",
    "softmax": "Softmax LogSoftmax",
    "norms": "RmsNorm LayerNorm",
    "scans": "Cumsum Cummax",
    "gathers": "Gather IndexSelect Embedding",
    "scatters": "Scatter ScatterAdd IndexAdd",
}


@needs_emulator
@pytest.mark.parametrize("family", SWEEPS)
def test_sweeps_give_their_references_values(family, tmp_path):
    """The first samples of each row in the operators' table, and one in a narrower dtype."""
    table, calls, executors = runpy.run_path(str(TESTS / "ops/test_operators.py")), [], []
    for row in (table["ROWS"][name] for name in SWEEPS[family].split()):
        dtypes = table["sampled_dtypes"](row)
        for dtype, count in zip(dtypes, [2, 1], strict=False):
            for sample in (Sample(row, dtype, each) for each in samples_of(row, dtype)[:count]):
                calls.append((sample, call := sample.call(Memory())))
                executors.append(getattr(aclnn, f"aclnn{row.name}GetWorkspaceSize")(*call)[1])
    assert take_results_from_arm(executors, tmp_path) & {"row", "column"}
    for sample, call in calls:
        sample.assert_right(sample.outputs(call))


@needs_emulator
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_keep_their_bounds(dtype, tmp_path):
    """float32 is held to the float64 oracles, and float64 to the host's results, which are tested apart."""
    random, cases, executors = seeded("arm"), [], []
    any_bits = random.integers(0, 256, 2000 * dtype().itemsize, np.uint8).view(dtype)
    special = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan]
    x = np.concatenate([any_bits, dtype([*special, *random.normal(0, 1, 2000), *random.normal(0, 30, 1000)])])
    for name in ORACLES:
        inputs, out = [x, random.permutation(x)][: arity(name)], np.zeros_like(x)

        def function(*values, name=name):
            return [graph.mapped(getattr(elementary, name), *values)]

        executors.append(program(function, [*map(sc.tensor, inputs)], [sc.tensor(out)]))
        cases.append((name, inputs, out))
    take_results_from_arm(executors, tmp_path)
    for name, inputs, out in cases:
        if dtype is np.float32:
            assert float32_errors(out, expected(name, *inputs)).max() <= float32_bound(name), name
        else:
            on_host, bound = evaluate(name, *inputs, lanes=2), 2 * float64_bound(name)
            np.testing.assert_allclose(out, on_host, bound * 2.0**-52, bound * 2.0**-1074, err_msg=name)


@pytest.mark.parametrize("pair", [("float32", "hifloat8"), ("float4_e2m1", "bfloat16")])
def test_tables_are_neon_look_ups(pair):
    job = cast(noise(pair[0], 4096), noise(pair[1], 4096)).plan.passes[0].job
    assert re.search(
        r"\btbl\s+v\d+\.16b", llvm.assembly(plan_pieces(job, ARM)[0].kernel.build(ARM, "k"), ARM)
    )


def test_the_hand_off_orders_memory_and_calls_only_thread_functions():
    module = new_module(ARM)
    pool.add_pool(module, ARM, state=1 << 20)
    text = llvm.assembly(module, ARM)
    # Every read-modify-write both acquires and releases, and flags are read with acquire.
    assert set(re.findall(r"\b(ld[a]?xr|st[l]?xr|ldar)\b", text)) == {"ldaxr", "stlxr", "ldar"}
    assert set(re.findall(r"\bbl\s+(\w+)", text)) <= {
        "PyThread_allocate_lock",
        "PyThread_acquire_lock_timed",
        "PyThread_release_lock",
        *("pthread_create", "pthread_detach", "pthread_sigmask", "sigfillset"),
        *("getpid", "sched_getaffinity", "sched_getcpu", "sched_setaffinity"),
        "call_worker",
        "take_units",
    }
    assert re.search(r"\bmsr\s+FPCR", text)
