"""The product kernels for each processor, on operands that lie against unreadable pages.

Operands hold small whole numbers, so every sum is exact in any order and results are compared bit for bit.
"""

import ctypes
import itertools
import mmap
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from support.memory import cases

from softcann import dtypes
from softcann.backends import llvm
from softcann.backends.cpu.products import plan_product, scratch_bytes
from softcann.backends.products import Product
from softcann.kernels.target import NAMED_TARGETS
from softcann.views import strided

HOST = llvm.native_target()
TARGETS = {"host": HOST} | {
    name: replace(target, triple=HOST.triple)
    for name, target in NAMED_TARGETS.items()
    if target.is_x86 and HOST.is_x86 and target.features <= HOST.features and name != "x86-64-v4"
}
ARM_TOOLS = COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"


class Dtypes(NamedTuple):
    output: str
    left: str
    right: str
    addend: str | None = None
    scales: str | None = None
    offsets: str | None = None


MIXES = [
    Dtypes("float32", "float32", "float32"),
    Dtypes("bfloat16", "bfloat16", "bfloat16", addend="bfloat16"),
    Dtypes("float16", "float16", "int4", scales="float16"),
    Dtypes("int32", "int8", "int8", addend="int32"),
]
MORE_MIXES = [
    Dtypes("float32", "float32", "float16", addend="float32"),
    Dtypes("bfloat16", "bfloat16", "int8", "float32", "bfloat16", "bfloat16"),
    Dtypes("float16", "float8_e5m2", "float8_e4m3fn", scales="float32"),
    Dtypes("int32", "int4", "int4"),
]
LENGTHS = [1, 2, 3, 5, 8, 9, 16, 17, 31, 32, 33, 64, 70, 128, 139, 290]


def fenced(size_bytes, random):
    """Random bytes with an unreadable page just before them, or just after."""
    pages = -(-size_bytes // mmap.PAGESIZE) + 2
    memory = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), np.uint8)
    for fence in (memory, memory[-mmap.PAGESIZE :]):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), mmap.PAGESIZE, 0)
    start = mmap.PAGESIZE if random.random() < 0.3 else memory.size - mmap.PAGESIZE - size_bytes
    buffer = memory[start : start + size_bytes]
    buffer[:] = 0xFF  # NaN in every float format
    return buffer


class Operand:
    """A view with random strides, in a buffer that ends where the view does."""

    def __init__(self, random, dtype, shape, may_repeat=True, is_plain=False):
        order = [*range(len(shape))]
        if random.random() < 0.5:
            order[-2:] = order[:-3:-1]
        is_odd = not is_plain and random.random() < 0.4
        strides, step = [0] * len(shape), int(random.choice([1, 1, 2])) if is_odd else 1
        for axis in reversed(order):
            if not may_repeat or is_plain or random.random() > (0.4 if axis < len(shape) - 2 else 0.06):
                strides[axis] = -step if is_odd and random.random() < 0.2 else step
                step = step * shape[axis] + is_odd * int(random.integers(4))
        places = sum(index * stride for index, stride in zip(np.indices(shape), strides, strict=True))
        offset = int(-places.min()) + (is_odd and dtype == "int4")
        self.dtype, self.places, bits = dtype, places + offset, dtypes.resolve(dtype).bits
        self.layout = strided(dtypes.resolve(dtype), shape, tuple(bits * s for s in strides), bits * offset)
        self.buffer = fenced(self.layout.reach_bytes[1], random)

    def written(self, values):
        """The buffer's bytes once the view holds `values`."""
        if self.dtype == "int4":
            nibbles = np.stack([self.buffer & 15, self.buffer >> 4], axis=1).ravel()
            nibbles[self.places] = values.astype(np.uint8) & 15
            return nibbles[::2] | nibbles[1::2] << 4
        elements = self.buffer.copy().view(getattr(ml_dtypes, self.dtype, self.dtype))
        elements[self.places] = values.astype(elements.dtype)
        return elements.view(np.uint8)

    def fill(self, random, choices):
        values = random.choice(choices, self.places.max() + 1)[self.places]
        self.buffer[:] = self.written(values)
        return values.astype(np.float64)


class Case:
    """A random job, and the bytes that its output must come to hold."""

    def __init__(self, random, mix, lengths=None, batch=None):
        is_plain = lengths is not None
        rows, depth, columns = lengths or map(int, random.choice(LENGTHS, 3))
        batch = [(), (), (3,), (2, 3)][random.integers(4)] if batch is None else batch
        group = int(random.choice([0, 32, 96])) if mix.scales else 0
        groups = -(-depth // group) if group else 1
        shapes = (rows, columns), (rows, depth), (depth, columns), (rows, columns), *[(groups, columns)] * 2
        operands = [
            dtype and Operand(random, dtype, (*batch, *shape), number > 0, is_plain)
            for number, (dtype, shape) in enumerate(zip(mix, shapes, strict=True))
        ]
        output, left, right, addend, scales, offsets = operands
        weights = right.fill(random, range(-128, 128) if mix[1:3] == ("int8", "int8") else range(-8, 8))
        for operand, choices, combine in ((offsets, [-1, 0, 2], np.add), (scales, [0.5, -1, 2], np.multiply)):
            if operand:
                weights = combine(
                    weights, operand.fill(random, choices)[..., np.arange(depth) // (group or depth), :]
                )
        result = left.fill(random, range(-4, 5)) @ weights + (
            addend.fill(random, range(-9, 9)) if addend else 0
        )
        self.expected = output.written(result + 0.0)
        self.buffers = [operand.buffer for operand in operands if operand]
        self.job = Product(*(operand and operand.layout for operand in operands), group=group)

    def plan(self, target, random):
        if size_bytes := scratch_bytes(self.job, target):
            self.buffers.insert(1, fenced(size_bytes, random))
            self.job = self.job._replace(scratch=strided(dtypes.uint8, (size_bytes,)))
        return plan_product(self.job, target)

    def check(self, output):
        assert np.array_equal(output, self.expected), [
            (each.shape, each.stride_bits) for each in self.job.layouts
        ]


class TapsCase(Case):
    """A job whose right operand is a convolution's images. Hidden pixels would lie outside their channel."""

    def __init__(self, random, mix):
        rows, columns = map(int, random.choice(LENGTHS, 2))
        taps, channels = int(random.choice([2, 3, 9, 49])), int(random.choice([2, 4, 30]))
        output = Operand(random, mix.output, (rows, columns), may_repeat=False)
        left = Operand(random, mix.left, (rows, channels * taps))
        images = random.integers(-8, 8, (channels, columns)).astype(getattr(ml_dtypes, mix.right, mix.right))
        shifts = random.integers(-70, 70, (taps, 1))
        places = np.arange(columns) + shifts
        visible = (places >= 0) & (places < columns) & (random.random(places.shape) < 0.8)
        matrix = np.where(visible, images.astype(np.float64)[:, places % columns], 0).reshape(-1, columns)
        self.expected = output.written(left.fill(random, range(-4, 5)) @ matrix + 0.0)
        self.buffers, layouts = [output.buffer, left.buffer], {}
        for name, array in {"right": images, "shifts": shifts, "visible": visible}.items():
            self.buffers.append(fenced(array.nbytes, random))
            self.buffers[-1][:] = array.view(np.uint8).ravel()
            layouts[name] = strided(dtypes.resolve(array.dtype), array.shape)
        self.job = Product(output.layout, left.layout, **layouts)


_NAMES = (f"tested_product_{number}" for number in itertools.count())


@cache
def compiled(kernel, target):
    name = next(_NAMES)
    (address,) = llvm.load(kernel.build(target, name), name, target=target)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(address)


def run(case, target, random):
    """Run the units in a random order, check the output, and return the kinds of kernel that ran."""
    pieces = case.plan(target, random)
    addresses = np.int64([buffer.ctypes.data for buffer in case.buffers])
    for piece in pieces:
        kernel, words = compiled(piece.kernel, target), np.int64(piece.words)
        for unit in random.permutation(piece.units).tolist():
            kernel(words.ctypes.data, addresses.ctypes.data, unit)
    case.check(case.buffers[0])
    return {type(piece.kernel).__name__ for piece in pieces}


@pytest.mark.parametrize(
    ("target", "mix"),
    [*itertools.product(TARGETS, MIXES), *itertools.product(["host"], MORE_MIXES)],
    ids=lambda value: value if isinstance(value, str) else f"{value.left}_by_{value.right}",
)
def test_random_shapes_and_strides(target, mix):
    random = np.random.default_rng(1)
    kinds = set().union(*(run(Case(random, mix), TARGETS[target], random) for _ in cases(90)))
    assert kinds == {"LeftPacking", "Dots", "Strips", "Blocks"}


@pytest.mark.parametrize(("target", "dtype"), [*itertools.product(TARGETS, ["float32", "bfloat16"])])
def test_windows_are_read_from_the_images(target, dtype):
    random = np.random.default_rng(3)
    for _ in cases(25):
        run(TapsCase(random, Dtypes(dtype, dtype, dtype)), TARGETS[target], random)


@pytest.mark.parametrize("mix", MIXES[:3], ids=lambda mix: mix.right)
@pytest.mark.parametrize("lengths", [(3, 9000, 20), (2, 40, 9000), (1100, 20, 1100), (200, 300, 600)])
def test_lengths_past_every_block(mix, lengths):
    random = np.random.default_rng(lengths)
    for _ in range(4):
        run(Case(random, mix, lengths, batch=()), HOST, random)


def test_new_shapes_compile_nothing():
    def kernels(rows, depth, columns):
        weights = strided(dtypes.float16, (depth, columns), (16, 16 * depth))
        job = Product(
            strided(dtypes.float16, (rows, columns)), strided(dtypes.float16, (rows, depth)), weights
        )
        return {piece.kernel for piece in plan_product(job, HOST)}

    assert kernels(1, 576, 192) == kernels(1, 70, 49152)
    assert kernels(50, 576, 192) == kernels(999, 70, 4099)


@pytest.mark.skipif(not all(map(shutil.which, ARM_TOOLS)), reason=f"needs {' and '.join(ARM_TOOLS)}")
def test_aarch64(tmp_path):
    target, random = NAMED_TARGETS["aarch64"], np.random.default_rng(2)
    every_case = [Case(random, mix) for mix in MIXES for _ in range(16)]
    every_case += [TapsCase(random, MIXES[0]) for _ in range(4)]
    plans = [case.plan(target, random) for case in every_case]
    kernels = {
        kernel: f"kernel{number}" for number, kernel in enumerate({p.kernel for plan in plans for p in plan})
    }
    for kernel, name in kernels.items():
        (tmp_path / f"{name}.o").write_bytes(llvm.object_code(kernel.build(target, name), target))
    # The program reads every buffer from its input, runs the pieces, and writes the buffers back.
    image, calls, outputs = bytearray(), [], []
    for case, plan in zip(every_case, plans, strict=True):
        outputs.append(slice(len(image), len(image) + case.buffers[0].size))
        addresses = []
        for buffer in case.buffers:
            addresses.append(f"image + {len(image)}")
            image += buffer.tobytes()
        calls += [
            f"for (long unit = 0; unit < {piece.units}; unit++) {kernels[piece.kernel]}("
            f"(long[]){{{', '.join(map(str, piece.words))}}}, (char *[]){{{', '.join(addresses)}}}, unit);"
            for piece in plan
        ]
    Path(tmp_path, "main.c").write_text(
        f"#include <stdio.h>\ntypedef void Kernel(long *, char **, long);\n"
        f"Kernel {', '.join(kernels.values())};\n"
        f"char image[{len(image)}];\nint main(void) {{\nfread(image, 1, sizeof image, stdin);\n"
        f"{''.join(calls)}\nfwrite(image, 1, sizeof image, stdout);\n}}\n"
    )
    subprocess.run([COMPILER, "-static", "-o", "run", *tmp_path.iterdir()], cwd=tmp_path, check=True)
    after = subprocess.run([EMULATOR, tmp_path / "run"], input=image, capture_output=True, check=True).stdout
    for case, output in zip(every_case, outputs, strict=True):
        case.check(np.frombuffer(after[output], np.uint8))
