"""Kernels respect the stack of the thread that calls them, and workers the cores that they are given."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
from support.processes import isolated

import softcann as sc

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's thread calls")


@isolated()
def test_kernels_with_large_buffers_run_from_a_thread_with_a_small_stack():
    codes = np.random.default_rng(0).integers(-9, 9, (1024, 1024), np.int8)
    matrix = codes[:40, :40].astype(np.float32)
    threading.stack_size(128 << 10)
    with ThreadPoolExecutor(1) as thread:
        transposed = thread.submit(sc.cast, codes.T, "int8", out=np.empty_like(codes)).result()
        product = thread.submit(sc.matmul, matrix, matrix).result()
    assert np.array_equal(transposed, codes.T)
    assert np.array_equal(product, matrix @ matrix)


def cores_by_thread():
    """The main thread comes first."""
    cores = {os.getpid(): os.sched_getaffinity(0)}
    for thread in psutil.Process().threads():
        with suppress(ProcessLookupError):  # an idle worker has ended
            cores[thread.id] = os.sched_getaffinity(thread.id)
    return cores


@pytest.mark.skipif(sys.platform == "linux" and len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@isolated(SOFTCANN_NUM_THREADS="2", OPENBLAS_NUM_THREADS="1")
def test_a_worker_stays_on_the_cores_that_the_process_is_pinned_to():
    """Even if those are the very cores that it had limited itself to while it slept."""
    x, everywhere = np.ones(1 << 20, np.int32), os.sched_getaffinity(0)
    pinned = None
    while not pinned:
        others = cores_by_thread().keys()
        sc.cast(x, "float32")
        while not pinned and (now := cores_by_thread()).keys() - others:
            pinned = next((cores for cores in now.values() if cores != everywhere), None)
            time.sleep(0.001)
    for thread in cores_by_thread():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, pinned)
    for _ in range(20):
        sc.cast(x, "float32")
        time.sleep(0.001)
        assert all(cores <= pinned for cores in cores_by_thread().values())
