"""The PTX itself: NVIDIA's assembler takes it, and it has the instructions that it should."""

import re
import subprocess

import pytest
from reference.formats import SOURCES, TARGETS
from support.gpu.machine import find_ptxas
from support.samples import seeded

import softcann as sc
from softcann import l0
from softcann.backends import llvm
from softcann.backends.cuda import kernel_module
from softcann.kernels.gpu.threads import reciprocal
from softcann.views import View, strided

SIDE = 4096


def view(dtype, shape=(SIDE, SIDE), strides=None, offset=0):
    """Planning reads no data, so this has none."""
    dtype = getattr(sc, dtype)
    stride_bits = strides and tuple(stride * dtype.bits for stride in strides)
    return View(strided(dtype, shape, stride_bits, offset * dtype.bits), 0, None)


def job(step, out, *arguments):
    executor = l0.Executor()
    l0.ViewCopy(step(*arguments, executor), out, executor)
    return executor.plan.passes[0].job


def cast(source, target, strides=None, out_strides=None):
    return job(l0.Cast, view(target, strides=out_strides), view(source, strides=strides), target)


def multiply_add(x, y, executor):
    return l0.Div(l0.Add(l0.Mul(x, y, executor), x, executor), y, executor)


JOBS = {
    **{
        f"{source} to {target}": cast(source, target)
        for source, target in zip(SOURCES, [*TARGETS[3:], *TARGETS], strict=False)
    },
    "to hifloat8": cast("float32", "hifloat8"),
    "transposed": cast("float32", "float16", (1, SIDE)),
    "transposed packed": cast("hifloat8", "float4_e2m1", (1, SIDE)),
    "transposed wide": cast("int8", "complex128", (1, SIDE + 1)),
    "strided": cast("int4", "float64", (3 * SIDE, -3)),
    "scattered nibbles": cast("float16", "int4", None, (4 * SIDE, 3)),
    "64-bit indices": cast("bfloat16", "float8_e5m2", (2**32, 1)),
    "fill": job(l0.ZerosLike, view("uint1"), view("uint1")),
    "ceil": job(l0.Ceil, view("float32"), view("float32")),
    "round": job(l0.Round, view("float64"), view("float64")),
    "multiply and add": job(multiply_add, view("float32"), view("float32"), view("float32", (SIDE, 1))),
    "sum": job(l0.ReduceSum, view("float32", (SIDE, 1)), view("float32")),
}


def ptx(job, architecture="sm_90"):
    return llvm.assembly(*kernel_module(job, architecture))


@pytest.mark.parametrize("architecture", ["sm_70", "sm_80", "sm_90"])
@pytest.mark.parametrize("name", JOBS)
def test_it_assembles_to_exact_code_that_stays_in_registers(name, architecture, tmp_path):
    text = ptx(JOBS[name], architecture)
    assert not re.findall(r"\.ftz|\.approx|\.full|\.extern|\.local|\batom\.|\bfma\.|\bmad\S*\.f\d", text)
    # The assembler may fuse a multiply and an add, unless they name their rounding.
    assert not re.findall(r"\b(?:add|sub|mul)\.b?f\d+", text)
    if not (ptxas := find_ptxas()):
        pytest.skip("needs ptxas")
    (tmp_path / "kernel.ptx").write_text(text)
    command = [ptxas, "--verbose", "--warning-as-error", f"--gpu-name={architecture}", "kernel.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert " 0 bytes stack frame, 0 bytes spill stores" in done.stderr


def access_bits(text, instruction):
    found = re.findall(rf"{instruction}\.global(?:\.v(\d))?\.[bufs](\d+)", text)
    return {int(lanes or 1) * int(bits) for lanes, bits in found}


@pytest.mark.parametrize(
    ("source", "target", "strides", "loaded", "stored"),
    [
        ("float32", "int32", None, 128, 128),
        ("int8", "uint8", None, 128, 128),
        ("float32", "float8_e4m3fn", None, 128, 32),
        ("bfloat16", "float4_e2m1", None, 128, 32),
        ("float8_e4m3fn", "bfloat16", None, 64, 128),
        ("complex128", "complex64", None, 128, 64),
        ("float32", "float16", (1, SIDE), 128, 128),
    ],
)
def test_the_wider_side_moves_128_bits_at_a_time(source, target, strides, loaded, stored):
    text = ptx(cast(source, target, strides))
    assert (access_bits(text, "ld"), access_bits(text, "st")) == ({loaded}, {stored})
    assert ("st.shared" in text) == (strides is not None or source == "float8_e4m3fn")


@pytest.mark.parametrize("bits", [32, 64])
def test_reciprocals_divide_exactly(bits):
    random, limit = seeded(bits), 2 ** (bits - 1)
    divisors = [2**power + step for power in range(1, bits - 1) for step in (-1, 0, 1)]
    for divisor in divisors + [int(random.integers(1, divisor + 1)) for divisor in divisors]:
        multiplier, shift = reciprocal(divisor, bits)
        assert multiplier < 2**bits
        last = (limit - 1) // divisor * divisor
        for number in (0, divisor - 1, divisor, last - 1, last, limit - 1):
            assert 2 * number * multiplier >> bits >> shift == number // divisor
