"""Values and layouts at the sizes that reach the GPU's vector, tiled and tabulated loops."""

import numpy as np
import pytest
import reference
from reference.formats import SOURCES, TARGETS, WIDE_FLOATS
from support import operations
from support.operations import cast, expand, fill, rounding, zero
from support.samples import samples, seeded
from support.views import dense, pick, random_input, random_output, strided

import softcann as sc
from softcann import l0
from softcann.backends.cuda.tiling import SMALL_ELEMENTS as LARGE

OPERATIONS = [
    cast("float32", "float16"),
    cast("hifloat8", "float32"),
    cast("bfloat16", "float4_e2m1"),
    cast("float4_e1m2", "hifloat8"),
    cast("int8", "complex128"),
    expand("uint1"),
]
each_operation = pytest.mark.parametrize("operation", OPERATIONS, ids=repr)
emulated_twice = pytest.mark.usefixtures("each_emulator")


def many(codes):
    return np.resize(codes, -(-max(codes.size, LARGE) // 32) * 32)


def check(memory, operation, shape, source_strides, out_strides, offsets=(0, 0), **options):
    source = strided(operation.source, shape, source_strides).moved(offsets[0])
    out = strided(operation.target, shape, out_strides).moved(offsets[1])
    memory.check_layout(operation, source, out, **options)


@pytest.mark.parametrize("source", SOURCES)
def test_every_cast(memory, source):
    for number, target in enumerate(TARGETS, SOURCES.index(source)):
        memory.check_values(cast(source, target, number % 3 == 0), many(samples(source, target)))


@emulated_twice
def test_each_dtype_as_source_and_target_in_long_and_short_tensors(memory):
    for number, source in enumerate(SOURCES):
        target = TARGETS[(number + 5) % len(TARGETS)]
        for codes in (many(samples(source, target)), samples(source, target)[-1001:]):
            memory.check_values(cast(source, target, number % 2 == 0), codes)


@pytest.mark.parametrize("dtype", WIDE_FLOATS)
def test_rounding_to_whole_numbers(memory, dtype):
    for name in reference.ROUNDINGS:
        memory.check_values(rounding(name, dtype), many(samples(dtype, "int64")))


@emulated_twice
@pytest.mark.parametrize(
    "operation", [*OPERATIONS, zero("int4"), fill("complex128", 0.1 - 0.2j), fill("float4_e2m1", 3)], ids=repr
)
def test_ragged_ends_and_unaligned_data(memory, operation):
    check(memory, operation, [LARGE + 13], [1], [1], (3, 3))
    check(memory, operation, [LARGE + 1], [1], [1], (0, 1), misalignments=(1, 8))
    check(memory, operation, [LARGE], [1], [1], misalignments=(4, 3))
    check(memory, operation, [5, 4099], [4128, 1], [4160, 1], (0, 5))


@emulated_twice
@each_operation
def test_transposes(memory, operation):
    check(memory, operation, [160, 224], [1, 160], [224, 1])
    check(memory, operation, [131, 129], [1, 131], [129, 1], (1, 1))
    check(memory, operation, [2, 3, 4100], [12300, 1, 3], [12300, 4100, 1])
    check(memory, operation, [4100, 4], [1, 4100], [4, 1])


@emulated_twice
@pytest.mark.parametrize("seed", range(3))
def test_random_layouts(memory, seed):
    random = seeded("gpu layouts", seed)
    for _ in range(20):
        memory.check_random_layout(random, operations.random_operation(random), shared=random.random() < 0.3)
        operation = operations.random_operation(random)
        shape = [pick(random, [1, 2, 3, 8, 33, 64]) for _ in range(random.integers(3))]
        shape.insert(
            random.integers(len(shape) + 1), -(-LARGE // int(np.prod(shape))) + pick(random, [0, 1, 32])
        )
        source, out = (
            random_input(random, operation.source, shape),
            random_output(random, operation.target, shape),
        )
        memory.check_layout(operation, source, out, shared=random.random() < 0.2)


@pytest.mark.parametrize("operation", [cast("float32", "int32"), cast("float4_e2m1", "int4")], ids=repr)
def test_overlap(memory, operation):
    for offsets in [(0, 0), (1, 1), (0, 1), (1, 0)]:
        check(memory, operation, [LARGE + 3], [1], [1], offsets, shared=True)
    check(memory, operation, [130, 130], [1, 130], [130, 1], shared=True)
    check(memory, operation, [LARGE], [2], [2], (0, 1), shared=True)


def test_a_broadcast_input(memory):
    for dtype in ("int4", "float32", "complex128"):
        for shape in [(), (160,), (128, 1)]:
            memory.check_layout(expand(dtype), dense(dtype, shape).moved(1), dense(dtype, (128, 160)))


def reduced(step, *tensors):
    executor = l0.Executor()
    out = sc.empty((*tensors[0].shape[:-1], 1), "float32", device="cuda")
    l0.ViewCopy(
        step(l0.Mul(l0.Cast(tensors[0], "float32", executor), tensors[1], executor), executor), out, executor
    )
    executor.run()
    return out.numpy()


@emulated_twice
@pytest.mark.parametrize("shape", [(1,), (300, 3), (7, 5, 32), (9, 20, 128), (3, 10007), (40000,)])
def test_reductions(gpu, shape):
    # Sums of small integers are exact in any order.
    values = seeded(shape).integers(-50, 50, shape).astype(np.float16)
    scales = seeded(shape).integers(1, 4, (*shape[:-1], 1)).astype(np.float32)
    operands = sc.tensor(values).to("cuda"), sc.tensor(scales).to("cuda")
    assert np.array_equal(reduced(l0.ReduceSum, *operands), (values * scales).sum(-1, keepdims=True))
    values.flat[-1] = np.nan
    largest = reduced(l0.ReduceAbsMax, sc.tensor(values).to("cuda")[..., ::-1], operands[1])
    assert np.array_equal(largest, np.abs(values * scales).max(-1, keepdims=True), equal_nan=True)


@emulated_twice
def test_arithmetic_rounds_each_step_and_keeps_subnormals(gpu):
    random = seeded("arithmetic")
    x, y, z = (
        random.normal(size=(3, 144, 144)) * 2.0 ** random.choice([0, -70, -130], (3, 144, 144))
    ).astype("f4")
    executor, out = l0.Executor(), sc.tensor(z).to("cuda")
    first, second = (sc.tensor(each).to("cuda") for each in (x, y))
    total = l0.Add(l0.Mul(first.T, second, executor), out, executor)
    l0.ViewCopy(l0.Div(total, np.float32(3), executor), out, executor)
    executor.run()
    assert out.tobytes() == ((x.T * y + z) / np.float32(3)).tobytes()


@emulated_twice
@pytest.mark.parametrize("direction", [1, -1])
def test_positions_past_32_bits(gpu, direction):
    far = 2**32 + 4096
    buffer = sc.empty(far + 2**16, "uint8", device="cuda")
    spread = sc.frombuffer(buffer, "uint8", (2, 128, 128), (far, 128, 1))[::direction]
    values = seeded().integers(0, 256, spread.shape, np.uint8)
    sc.copy_(spread, sc.tensor(values).to("cuda"))
    assert buffer[far : far + 128 * 128].tobytes() == values[::direction][1].tobytes()
    transposed = sc.frombuffer(buffer, "uint8", (2, 128, 128), (far, 1, 128))[::direction]
    assert np.array_equal(sc.cast(transposed, "int16").numpy(), values.transpose(0, 2, 1))
    assert np.array_equal(reduced(l0.ReduceSum, spread, np.float32(1)), values.sum(-1, keepdims=True))
    nibbles = sc.frombuffer(buffer, "int4", (2, 128 * 128), (2 * far, 2), 1)[::direction]
    assert np.array_equal(sc.cast(nibbles, "int8").numpy(), values.view(np.int8).reshape(2, -1) >> 4)
