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


@pytest.mark.parametrize("loader", ["CDLL", "PyDLL"])  # the second calls with Python's lock held
def test_threads_race_to_start_it(tree, loader):
    code = """
from concurrent.futures import ThreadPoolExecutor
def work(number):
    x, out = np.full(1 << 5 * number, number, np.float32), np.zeros(1 << 5 * number, np.float16)
    return acl.aclrtSetDevice(0) == cast(x, 0, out, 1) == 0 and (out == number).all()
assert all(ThreadPoolExecutor(4).map(work, [1, 2, 3, 4] * 3))
"""
    run(tree, code, loader)


def test_ctrl_c_reaches_the_caller_and_exit_finishes_the_work(tree):
    code = """
block, size = c_void_p(), c_size_t(1 << 24)
assert acl.aclrtSetDevice(0) == acl.aclrtMalloc(byref(block), size, 0) == 0
from softcann.capi.api import devices
gate = threading.Event()
devices.queue_of(0).stream.submit(gate.wait)
threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
try:
    acl.aclrtSynchronizeStream(None)
    time.sleep(5)
except KeyboardInterrupt:
    gate.set()
assert gate.is_set() or gate.set()
for _ in range(20):
    assert acl.aclrtMemsetAsync(block, size, 1, size, None) == 0
"""
    run(tree, code)
