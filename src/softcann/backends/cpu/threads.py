"""How many threads kernels use, and the memory that those threads share."""

import ctypes
import math
import operator
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from softcann.backends.cpu.pool import APART_BYTES, MAXIMUM_THREADS, STATE_BYTES, THREADS
from softcann.errors import AclnnError
from softcann.kernels.counts import round_up

_memory = ctypes.create_string_buffer(STATE_BYTES + APART_BYTES)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_memory))  # workers outlive the interpreter
STATE = round_up(ctypes.addressof(_memory), APART_BYTES)
_threads = ctypes.c_int64.from_address(STATE + THREADS)


def _forget_workers() -> None:
    """A forked child has none of its parent's threads. It starts its own when it needs them."""
    threads = _threads.value
    ctypes.memset(STATE, 0, STATE_BYTES)
    _threads.value = threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


@cache
def allowed_cores(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such cgroup version, or a quota of "max"
            quota, period = (int(word) for name in files for word in (cgroups / name).read_text().split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def set_num_threads(count: int) -> None:
    """Use at most this many threads, the caller's included, in every later call of the process."""
    if not hasattr(count, "__index__") or count < 1:
        raise AclnnError(f"The number of threads is {count!r}; expected a whole number of at least 1.")
    _threads.value = min(operator.index(count), MAXIMUM_THREADS)


def get_num_threads() -> int:
    """The limit in force: `set_num_threads`, or else SOFTCANN_NUM_THREADS, or else the allowed cores."""
    if not _threads.value:
        text = os.environ.get("SOFTCANN_NUM_THREADS", "").strip()
        if text and not (text.isdecimal() and int(text)):
            raise AclnnError(f"SOFTCANN_NUM_THREADS is {text!r}; expected a whole number of at least 1.")
        set_num_threads(int(text) if text else allowed_cores())
    return _threads.value
