"""The library inside a Python that is already running."""

import pytest
from support.processes import python

PRELUDE = """
import ctypes, signal, sys, threading, time
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint64, c_void_p
import numpy as np

acl = ctypes.{loader}(sys.argv[1])
acl.aclCreateTensor.restype = c_void_p
acl.aclrtGetSocName.restype = acl.aclGetRecentErrMsg.restype = c_char_p

def tensor(array, dtype):
    shape, one, data = (c_int64 * 1)(array.size), c_uint64(1), c_void_p(array.ctypes.data)
    return c_void_p(acl.aclCreateTensor(shape, one, dtype, None, c_int64(0), 2, shape, one, data))

def cast(x, source, out, target):
    size, executor = c_uint64(), c_void_p()
    tensors = tensor(x, source), tensor(out, target)
    status = acl.aclnnCastGetWorkspaceSize(tensors[0], target, tensors[1], byref(size), byref(executor))
    return status or acl.aclnnCast(None, size, executor, None) or acl.aclrtSynchronizeStream(None)
"""


def run(tree, code, loader="CDLL"):
    done = python("-c", PRELUDE.format(loader=loader) + code, tree.library)
    assert done.stderr == ""


def test_the_library_and_python_keep_their_own_default_chips(tree):
    code = """
import softcann as sc
# Looking an attribute up on a capsule changes a field that cffi uses as a lock.
assert not hasattr(np.zeros(1).__array_struct__, "missing")
handler = signal.getsignal(signal.SIGINT)
assert acl.aclInit(None) == acl.aclrtSetDevice(0) == 0
codes = np.zeros(1, np.uint8)
assert cast(np.float32([1]), 0, codes, 36) == 0 and codes[0] == 0x38
assert cast(np.int64([2]), 9, codes, 36) == 561103 and b"on 950" in acl.aclGetRecentErrMsg()
assert sc.current_chip().name == "none" and sc.cast(np.int64([2]), "float8_e4m3fn").tobytes() == b"\\x40"
with sc.use_chip("910B"):
    assert cast(np.float32([1]), 0, codes, 36) == 161002 and acl.aclrtGetSocName() == b"Ascend910B3"
assert signal.getsignal(signal.SIGINT) is handler
"""
    run(tree, code)


@pytest.mark.parametrize("loader", ["CDLL", "PyDLL"])  # the second calls with the GIL held
def test_threads_race_to_start_it(tree, loader):
    code = """
from concurrent.futures import ThreadPoolExecutor
def work(number):
    x, out = np.full(1 << 5 * number, number, np.float32), np.zeros(1 << 5 * number, np.float16)
    return acl.aclrtSetDevice(0) == cast(x, 0, out, 1) == 0 and (out == number).all()
assert all(ThreadPoolExecutor(4).map(work, [1, 2, 3, 4] * 3))
"""
    run(tree, code, loader)


def test_the_size_of_a_converted_weight(tree):
    code = """
import softcann as sc
acl.aclCreateIntArray.restype = c_void_p
def size_of(dtype, *shape):
    dims, size = acl.aclCreateIntArray((c_int64 * len(shape))(*shape), c_uint64(len(shape))), c_uint64(7)
    return acl.aclnnCalculateMatmulWeightSizeV2(c_void_p(dims), dtype, byref(size)), size.value
assert size_of(1, 510, 270) == size_of(27, 510, 270) == (0, 512 * 272)
assert size_of(2, 3, 500, 270) == (0, 3 * 512 * 288)
assert size_of(1, 16) == size_of(1, 0, 16) == size_of(1, 2**62, 2**62) == (161002, 7)
assert acl.aclnnCalculateMatmulWeightSizeV2(None, 1, None) == 161001
with sc.use_chip("910A"):
    assert size_of(1, 16, 16) == (361001, 7)
"""
    run(tree, code)


def test_ctrl_c_while_planning_reaches_the_caller(tree):
    code = """
assert acl.aclrtSetDevice(0) == 0
from softcann.capi import planning
signal.signal(signal.SIGINT, signal.default_int_handler)  # which a background job lacks
planning.plan = lambda *arguments: signal.raise_signal(signal.SIGINT)
try:
    cast(np.float32([1]), 0, np.float16([0]), 1)
    time.sleep(60)
except KeyboardInterrupt:
    assert b"KeyboardInterrupt" in acl.aclGetRecentErrMsg()
else:
    raise AssertionError
"""
    run(tree, code)


@pytest.mark.parametrize("exception", ["KeyboardInterrupt", "SystemExit"])
def test_one_interruption_while_planning_waits_for_the_call(tree, exception):
    """A failed call would make torch_npu raise another exception in its place."""
    code = f"""
assert acl.aclrtSetDevice(0) == 0
from softcann.capi import planning
def interrupted(*arguments, plan=planning.plan):
    planning.plan = plan
    raise {exception}
planning.plan = interrupted
try:
    cast(np.float32([1]), 0, np.float16([0]), 1)
    time.sleep(60)
except {exception}:
    assert acl.aclGetRecentErrMsg() is None
else:
    raise AssertionError
"""
    run(tree, code)


def test_a_cycle_of_calls_that_overflows_the_cache_soon_fits(new_tree, tmp_path):
    code = """
assert acl.aclrtSetDevice(0) == 0
from softcann.capi import planning
made = []
planning.plan = lambda *arguments, plan=planning.plan: made.append(0) or plan(*arguments)
for _ in range(5):
    made.clear()
    for length in range(100, 200):
        assert cast(np.ones(length, np.float32), 0, np.ones(length, np.float16), 1) == 0
assert not made
"""
    run(new_tree(tmp_path / "tree", CC="cc -O0 -DPLAN_LIMIT=256"), code)


def test_the_runtime_and_cached_plans_never_take_the_gil(tree):
    """A C thread does a whole call's work while this one keeps the GIL and waits for it."""
    helper = tree.build("without_gil.c", "-shared", "-fPIC", f"-Wl,-rpath,{tree.root}/lib64")
    run(tree, f"assert ctypes.PyDLL({str(helper)!r}).work_while_the_gil_is_held() == 0")


def test_exit_while_daemon_threads_are_inside_a_cpp_caller(tree):
    helper = tree.build("busy_threads.cpp", "-shared", "-fPIC", f"-Wl,-rpath,{tree.root}/lib64")
    code = f"""
helper = ctypes.CDLL({str(helper)!r})
for seed in range(3):
    threading.Thread(target=helper.cast_for_ever, args=[seed], daemon=True).start()
helper.wait_for_calls(3)
"""
    run(tree, code)


def test_a_wait_lets_go_of_the_gil(tree):
    code = """
called = []
function = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: called.append(True))
assert acl.aclrtSetDevice(0) == acl.aclrtLaunchHostFunc(None, function, None) == 0
assert acl.aclrtSynchronizeStream(None) == 0 and called
"""
    run(tree, code, "PyDLL")


def test_a_signal_handler_may_call_while_an_operator_is_in_python(tree):
    code = """
from softcann.runtime.plan import Plan
assert acl.aclrtSetDevice(0) == 0
x, inner, usual = np.float32([1, 2, 3]), np.float16([0]), Plan.run_frame
signal.signal(signal.SIGUSR1, lambda *_: cast(np.float32([7]), 0, inner, 1))
Plan.run_frame = lambda *arguments: signal.raise_signal(signal.SIGUSR1) or usual(*arguments)
assert cast(x[:2], 0, x[1:], 0) == 0  # these overlap, which Python handles
assert list(x) == [1, 1, 2] and inner[0] == 7
"""
    run(tree, code)


def test_too_much_compiled_code_empties_the_cache_of_plans(tree):
    code = """
import gc
from softcann.backends.cpu import compiled
from softcann.capi.planning import Call
assert acl.aclrtSetDevice(0) == 0
compiled.MAXIMUM_KERNELS = 2
for _ in range(2):
    for number, dtype in {1: np.float16, 2: np.int8, 3: np.int32, 9: np.int64, 11: np.float64}.items():
        out = np.zeros(1, dtype)
        assert cast(np.float32([3]), 0, out, number) == 0 and out[0] == 3
assert 0 < sum(isinstance(each, Call) for each in gc.get_objects()) <= 2
"""
    run(tree, code)


def test_every_operator_refuses_null_arguments(tree):
    code = """
from softcann.ops import OPERATORS
size, executor = c_uint64(), c_void_p()
for name, operator in OPERATORS.items():
    is_real = [each.c_type.split()[-1] in ("float", "double") for each in operator.parameters]
    zeros = [ctypes.c_double(0) if each else c_void_p() for each in is_real]
    status = acl[f"{operator.c_name}GetWorkspaceSize"](*zeros, byref(size), byref(executor))
    assert status == 161001 and b"is null" in acl.aclGetRecentErrMsg(), (name, status)
"""
    run(tree, code)
