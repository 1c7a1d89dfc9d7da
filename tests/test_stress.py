"""Threads, forks, signals, huge tensors and unkind hosts: no crash, hang, leak or wrong bit."""

import contextlib
import mmap
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import reference
from reference.chips import CHIPS
from reference.formats import BITS, FLOATS, TARGETS, WIDE_FLOATS
from support import operations
from support.calls import filled, status_of
from support.memory import FencedMemory, HostMemory, cases
from support.processes import OLDER_LEVELS, PATIENCE_SECONDS, isolated, python
from support.samples import samples, seeded
from support.views import LENGTHS, dense, pick, strided

import softcann as sc
from softcann import aclnn, l0
from softcann.backends.cpu.threads import allowed_cores

DISTINCT_SHAPES = int(os.environ.get("SOFTCANN_TEST_SHAPES", "30000"))
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def check_threaded_cast(length=2_000_001):
    x = np.arange(length, dtype=np.int32)
    assert np.array_equal(sc.cast(x, "float32").numpy(), x)


@isolated(SOFTCANN_NUM_THREADS="3")
def test_sixteen_threads_each_under_its_own_chip():
    """In a new process, so that they also race to compile and to start the workers."""
    barrier, names = threading.Barrier(16), (None, *CHIPS)
    pairs = [("float32", "float16"), ("float16", "int16"), ("float64", "float16")]
    inputs = {pair: seeded(pair).choice(samples(*pair), 5000) for pair in pairs}

    def work(index):
        name = names[index % len(names)]
        expected = {pair: reference.cast(inputs[pair], *pair, chip=name) for pair in pairs}
        barrier.wait()
        with sc.use_chip(name):
            for repeats in [1, 150, 1, 1, 30] * 3:
                for source, target in pairs:
                    x = np.tile(inputs[source, target], repeats).view(source)
                    assert sc.cast(x, target).tobytes() == expected[source, target].tobytes() * repeats
                assert bool(status_of(sc.cast, filled("hifloat8"), "float32")) == (name not in (None, "950"))
                if index == 0:
                    sc.set_num_threads(1 + repeats % 4)

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))


def test_one_of_many_threads_gets_to_run_a_single_use_executor():
    with ThreadPoolExecutor(4) as pool:
        for _ in range(50):
            _, executor = aclnn.aclnnInplaceZeroGetWorkspaceSize(np.ones(100_000))
            runs = [pool.submit(status_of, aclnn.aclnnInplaceZero, None, 0, executor, None) for _ in range(4)]
            assert sorted(run.result() for run in runs) == [0, 161002, 161002, 161002]


@isolated()
def test_kernels_release_the_gil():
    x, inside, seen = np.ones(2**22, np.float64), [False], threading.Event()
    sc.ceil_(x)

    def watch():
        while not inside[0]:
            time.sleep(0.0001)
        seen.set()

    sys.setswitchinterval(PATIENCE_SECONDS)  # from here on the GIL moves only when it is given up
    threading.Thread(target=watch, daemon=True).start()
    inside[0] = True
    deadline = time.monotonic() + PATIENCE_SECONDS / 2  # before the switch interval would move it
    while not seen.is_set():
        assert sc.ceil_(x) is x and time.monotonic() < deadline


def in_a_fork(function):
    child = os.fork()
    if child == 0:
        try:
            signal.alarm(PATIENCE_SECONDS)
            function()
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


@on_linux
@isolated(SOFTCANN_NUM_THREADS="3")
def test_fork_after_use():
    stream = sc.Stream()

    def use_everything():
        check_threaded_cast()
        stream.submit(check_threaded_cast)
        stream.synchronize()

    use_everything()
    in_a_fork(lambda: (use_everything(), in_a_fork(use_everything)))
    use_everything()


@on_linux
@isolated(SOFTCANN_NUM_THREADS="3")
def test_fork_while_other_threads_compile_and_run():
    done = threading.Event()

    def compile_kernels():
        for source, target in (
            (source, target) for source in TARGETS for target in TARGETS if not done.is_set()
        ):
            sc.cast(filled(source), target)

    def run_kernels():
        while not done.is_set():
            check_threaded_cast()

    def child():
        check_threaded_cast()
        assert sc.floor(np.float16([1.5])).numpy()[0] == 1

    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(compile_kernels), pool.submit(run_kernels)]
        try:
            for _ in range(10):
                time.sleep(0.01)
                in_a_fork(child)
        finally:
            done.set()
    assert [task.result() for task in busy] == [None, None]


def interrupt_in(seconds):
    """Have Ctrl-C's handler run in that time, even if nothing gives up the GIL."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)


@on_linux
@isolated(SOFTCANN_NUM_THREADS="3")
def test_ctrl_c_leaves_no_worker_writing_and_the_library_usable():
    random, x, out = seeded("interrupt"), np.ones(2**22, np.float32), np.zeros(2**22, np.float16)
    for delay in random.uniform(0.0001, 0.02, 40):  # the first ones land in the compiler
        with contextlib.suppress(KeyboardInterrupt):
            interrupt_in(delay)
            for _ in range(10_000):
                sc.cast(x, "float16", out=out)
            pytest.fail("the interrupt was swallowed")
        out[:] = 0
        check_threaded_cast()
        assert not out.view(np.uint16).any()


@on_linux
@isolated()
def test_ctrl_c_stops_one_very_long_call():
    """Under a chip an output may overlap itself, so a call can last for days on little memory."""
    x = sc.frombuffer(np.ones(2**16, np.float32), "float32", (2**34, 2**16), (0, 1))
    out = sc.frombuffer(np.ones(2**16, np.float16), "float16", x.shape, x.strides)
    with sc.use_chip("950"), contextlib.suppress(KeyboardInterrupt):
        interrupt_in(0.3)
        sc.cast(x, "float16", out=out)
    check_threaded_cast()


@on_linux
@isolated()
def test_ctrl_c_stops_the_wait_for_a_stream():
    stream, gate = sc.Stream(), threading.Event()
    stream.submit(lambda: gate.wait(PATIENCE_SECONDS))
    with pytest.raises(KeyboardInterrupt):
        interrupt_in(0.05)
        stream.synchronize()
    assert not stream.query()
    gate.set()
    stream.synchronize()


def test_exit_with_work_queued(tmp_path):
    script = """
import sys, time, threading, numpy as np, softcann as sc
from softcann import aclnn
def forever():
    while True:
        sc.cast(np.ones(2**21), "float16")
threading.Thread(target=forever, daemon=True).start()
stream, out = sc.Stream(), np.memmap(sys.argv[1], np.float32, "w+", shape=2**21)
stream.submit(lambda: time.sleep(0.1))
for value in range(20):
    aclnn.aclnnInplaceFillScalar(None, *aclnn.aclnnInplaceFillScalarGetWorkspaceSize(out, value), stream)
exported = np.from_dlpack(sc.cast([1], "int8")), sc.cast([1], "int8").__dlpack__()
"""
    assert python("-c", script, tmp_path / "out", SOFTCANN_NUM_THREADS="3").stderr == ""
    assert (np.fromfile(tmp_path / "out", np.float32) == 19).all()


@on_linux
@isolated(prelude="import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})")
def test_one_allowed_core():
    before = psutil.Process().num_threads()
    check_threaded_cast()
    assert (sc.get_num_threads(), psutil.Process().num_threads()) == (1, before)
    sc.set_num_threads(8)
    for _ in range(20):
        check_threaded_cast()


@on_linux
@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({}, 64),
    ],
)
def test_a_containers_quota_limits_the_threads(files, quota, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert allowed_cores(tmp_path) == quota


@isolated(SOFTCANN_NUM_THREADS="4", OPENBLAS_NUM_THREADS="1")
def test_idle_workers_use_no_processor_time():
    before, stream = psutil.Process().num_threads(), sc.Stream()
    check_threaded_cast(2**23)
    assert psutil.Process().num_threads() >= before + 3
    stream.submit(check_threaded_cast)
    stream.synchronize()
    time.sleep(0.2)
    used = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - used < 0.005


@pytest.mark.skipif(psutil.virtual_memory().available < 6 * 2**30, reason="needs 6 GiB of free memory")
@isolated()
def test_more_than_two_billion_elements():
    codes = np.zeros(2**31 + 3, np.uint8)  # pages that are only read take no memory
    marks = [0, 2**30 + 1, 2**31 - 1, 2**31, 2**31 + 2]
    codes[marks] = 0x38
    result = sc.cast(sc.frombuffer(codes, "float8_e4m3fn", codes.shape), "float16").numpy()
    assert result[marks].tolist() == [1.0] * 5
    assert np.count_nonzero(result.view(np.uint16)) == 5


@pytest.mark.parametrize("dtype", ["int4", "int8", "int32"])
def test_offsets_and_strides_past_32_bits(dtype):
    with mmap.mmap(-1, 2**32 + 2**27, flags=mmap.MAP_PRIVATE) as sparse:
        step = (2**32 * 8 // BITS[dtype]) // 64 + 2
        values = np.arange(65, dtype=np.int16) % 7 + 1
        sc.cast(values, dtype, out=sc.frombuffer(sparse, dtype, [65], [step]))
        assert [sparse[index * step * BITS[dtype] // 8] for index in range(65)] == values.tolist()
        backwards = sc.cast(sc.frombuffer(sparse, dtype, [65], [-step], 64 * step), "int16")
        assert backwards.numpy().tolist() == values[::-1].tolist()


@isolated(timeout=3000)
def test_distinct_shapes_leave_memory_flat():
    """SOFTCANN_TEST_SHAPES=1000000 runs a million."""
    source, target = np.arange(2**17, dtype=np.float32), np.zeros(2**17, np.int32)

    def resident_after(indices):
        for index in map(int, indices):
            planes, rows, columns = index // 10_000 + 1, index // 100 % 100 + 1, index % 100 + 1
            x = sc.frombuffer(source, "float32", (planes, rows, columns), (0, 101, 1))
            if planes * rows * columns > target.size:
                result = sc.cast(x, "int32").numpy()
            else:
                result = sc.cast(x, "int32", out=target[: planes * rows * columns].reshape(x.shape))
            assert result[-1, -1, -1] == (rows - 1) * 101 + columns - 1
        return psutil.Process().memory_info().rss

    order = seeded("shapes").permutation(DISTINCT_SHAPES)
    warm = resident_after(order[:15_000])
    growth = resident_after(order[15_000:]) - warm
    assert growth < 8 * 2**20, growth


@isolated()
def test_short_broadcasts_of_int4_do_not_hang_the_compiler():
    """With AVX-512, LLVM loops for ever if it may merge these tiles' shuffles."""
    pairs = [("int4", "int8"), ("int4", "int16"), ("int4", "int64"), ("int4", "float32"), ("int8", "int4")]
    for source, target in pairs:
        for shape, strides in [((400, 3, 2), (2, 0, 1)), ((1038, 4), (1, 0)), ((1038, 3), (1, 0))]:
            views = strided(source, shape, strides), dense(target, shape)
            HostMemory().check_layout(operations.cast(source, target), *views)


@on_linux
@pytest.mark.parametrize("level", ["host", *OLDER_LEVELS])
def test_views_that_touch_an_unreadable_page(level):
    python("-c", "import test_stress; test_stress.check_fenced_views()", SOFTCANN_TARGET=level)


def check_fenced_views():
    random, memories = seeded("fenced"), [FencedMemory("start"), FencedMemory("end")]
    layouts = [([1], [1]), ([2], [1]), ([3], [1]), ([-1], [1]), ([1], [2]), ([1], [-1]), ([0], [1])]
    layouts += [([4, 1], [3, 1]), ([3, 1], [4, 1]), ([1, 3000], [3, 1]), ([3, 1], [1, 3000])]
    for source, target in [
        ("float32", "hifloat8"),
        ("float8_e5m2", "float16"),
        ("int4", "float4_e2m1"),
        ("uint1", "int64"),
    ]:
        for source_strides, out_strides in layouts:
            for length, memory in ((length, memory) for length in LENGTHS for memory in memories):
                shape = [length, 3][: len(out_strides)]
                views = strided(source, shape, source_strides), strided(target, shape, out_strides)
                memory.check_layout(operations.cast(source, target), *views)
        for shape, memory in (
            (shape, memory) for shape in [(33, 17), (65, 67), (19, 130)] for memory in memories
        ):
            memory.check_layout(
                operations.cast(source, target), dense(source, shape, (1, 0)), dense(target, shape)
            )
    for _ in cases(40):
        operation, seed = operations.random_operation(random), random.integers(2**32)
        for memory in memories:
            memory.check_random_layout(seeded(seed), operation)


@isolated(prelude="import torch; assert torch.set_flush_denormal(True)", SOFTCANN_NUM_THREADS="3")
def test_a_host_that_flushes_subnormals_to_zero():
    """The mode is on before softcann is imported, so its compiler and its workers have it too."""
    memory, tiny = HostMemory(), np.uint32([1] * 8).view(np.float32)
    for source in (*WIDE_FLOATS, "float8_e8m0", "float8_e5m2", "hifloat8", "complex64"):
        for target in (*(FLOATS if BITS[source] == 32 else WIDE_FLOATS), "bool"):
            memory.check_values(operations.cast(source, target), samples(source, target))
    for dtype in WIDE_FLOATS:
        for rounding in ("ceil", "floor"):
            memory.check_values(operations.rounding(rounding, dtype), samples(dtype, "int64"))
    assert (sc.ceil(np.tile(tiny, 2**19)).numpy() == 1).all()
    assert sc.fill_(sc.empty([1], "float32"), 2.0**-149).tobytes() == tiny[:1].tobytes()
    executor, product = l0.Executor(), np.zeros(8, np.float32)
    l0.ViewCopy(l0.Mul(tiny, np.float32([2]), executor), product, executor)
    executor.run()
    assert product.view(np.uint32).tolist() == [2] * 8
    assert not (tiny * np.float32(2)).view(np.uint32).any(), "the caller's mode must be restored"


@isolated()
def test_random_sequences_of_valid_and_invalid_calls():
    """Executors are planned, repeated, moved, queued and destroyed at random, beside a model of each."""
    random, stream = seeded("sequences"), sc.Stream()
    buffers = [random.normal(0, 50, 40).astype(np.float32) for _ in range(4)]
    models = [buffer.copy() for buffer in buffers]
    windows = [(0, 1), (3, 1), (0, 2), (39, -1)]
    plans = []

    def plan():
        name, function = pick(random, [("Ceil", np.ceil), ("Floor", np.floor), ("Round", np.round)])
        sides = [[int(random.integers(4)), *pick(random, windows)] for _ in range(2)]
        lengths = [17, pick(random, [17, 17, 17, 16])]
        tensors = [
            sc.frombuffer(buffers[index], "float32", [length], [step], offset)
            for (index, offset, step), length in zip(sides, lengths, strict=True)
        ]
        with sc.use_chip(pick(random, [None, "910B", "950"])):
            phase_one = getattr(aclnn, f"aclnn{name}GetWorkspaceSize")
            if lengths[1] != 17:
                assert status_of(phase_one, *tensors) == 161002
                return
            entry = {"executor": phase_one(*tensors)[1], "state": "once"}
        plans.append(entry | {"function": function, "sides": sides, "tensors": tensors})

    def run(entry):
        queue = pick(random, [None, stream])
        if queue is None:
            stream.synchronize()
        status = status_of(aclnn.aclnnCeil, None, 0, entry["executor"], queue)
        assert status == (161002 if entry["state"] == "spent" else 0)
        if status == 0:
            x, out = (models[index][offset::step][:17] for index, offset, step in entry["sides"])
            out[:] = entry["function"](x)
            entry["state"] = "spent" if entry["state"] == "once" else entry["state"]

    def repeat(entry):
        status = status_of(aclnn.aclSetAclOpExecutorRepeatable, entry["executor"])
        assert bool(status) == (entry["state"] == "spent")
        entry["state"] = "spent" if status else "repeatable"

    def move(entry):
        side, index = int(random.integers(2)), int(random.integers(4))
        status = status_of(
            aclnn.aclSetTensorAddr, entry["executor"], side, entry["tensors"][side], buffers[index]
        )
        assert entry["state"] == "spent" or status == 0
        entry["sides"][side][0] = index

    def destroy(entry):
        status = status_of(aclnn.aclDestroyAclOpExecutor, entry["executor"])
        assert entry["state"] == "spent" or status == 0
        entry["state"] = "spent"

    for step in cases(6000):
        if not plans or random.random() < 0.25:
            plan()
        else:
            pick(random, [run, run, run, repeat, repeat, move, destroy])(pick(random, plans[-4:]))
        if step % 20 == 0:
            stream.synchronize()
            assert np.array(buffers).tobytes() == np.array(models).tobytes(), step
            for buffer, model in zip(buffers, models, strict=True):
                buffer[:] = model[:] = random.normal(0, 50, 40)


@isolated()
def test_any_arguments_at_all_give_a_result_or_an_aclnn_error():
    random = seeded("nonsense")
    tensors = [
        filled(dtype, *layout)
        for dtype in ("float32", "int4", "qint8")
        for layout in [[], [()], [(0,)], [(4,), (0,)]]
    ]
    arrays = [
        np.ones((2, 4), np.float32),
        np.ones(4, ">i2"),
        np.ones(()),
        np.ones((1,) * 40),
        np.array(["a"]),
    ]
    others = [
        None,
        "float16",
        "950",
        sc.int4,
        -1,
        0,
        2**70,
        1.5,
        (2, 4),
        [4],
        [-1],
        [[]],
        {},
        b"12345678",
        ...,
        sc.Stream(),
    ]
    functions = [
        (getattr(sc, name), count)
        for count, names in {
            1: "tensor ceil floor_ round zero_ one_",
            2: "cast ceil trunc expand fill_ copy_ empty",
            3: "expand frombuffer route",
        }.items()
        for name in names.split()
    ]
    functions += [
        (aclnn.aclnnCastGetWorkspaceSize, 3),
        (aclnn.aclnnExpandGetWorkspaceSize, 3),
        (aclnn.aclnnCast, 4),
    ]
    functions += [
        (aclnn.aclSetAclOpExecutorRepeatable, 1),
        (aclnn.aclDestroyAclOpExecutor, 1),
        (aclnn.aclSetTensorAddr, 4),
    ]
    functions += [
        (sc.frombuffer, 5),
        (sc.Stream().wait_event, 1),
        (sc.Event().record, 1),
        (sc.Event().elapsed_time, 1),
    ]
    functions += [
        (l0.Contiguous, 2),
        (l0.Cast, 3),
        (l0.Expand, 3),
        (l0.ViewCopy, 3),
        (l0.Ceil, 2),
        (l0.Mul, 3),
        (l0.ReduceAbsMax, 2),
    ]
    escaped = {}
    for _ in cases(20_000):
        function, count = pick(random, functions)
        arguments = [pick(random, pick(random, [tensors, arrays, others, others])) for _ in range(count)]
        with sc.use_chip(pick(random, [None, None, "910A", "950"])):
            if function.__name__ in vars(l0) and random.random() < 0.9:
                arguments[-1] = l0.Executor()
            try:
                with contextlib.suppress(MemoryError):
                    status_of(function, *arguments)
            except Exception as error:
                escaped[function.__name__, type(error).__name__] = f"{error} from {arguments}"[:300]
    assert not escaped, "\n".join(f"{key}: {text}" for key, text in escaped.items())
