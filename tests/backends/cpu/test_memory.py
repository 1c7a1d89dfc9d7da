"""Freed results are kept for reuse, but never at the price of a failed allocation."""

import gc
import sys

import numpy as np
import pytest
from support.processes import python

import softcann as sc

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on memory")

PRELUDE = """
import resource, numpy, psutil, softcann
softcann.empty(1, "uint8")
start = psutil.Process().memory_info()

def limit(kind="RLIMIT_AS", used=start.vms):
    resource.setrlimit(getattr(resource, kind), (used + (1000 << 20), resource.RLIM_INFINITY))

def leave_spares():
    return len([softcann.empty(450 << 20, "uint8") for _ in range(2)])
"""


@pytest.mark.parametrize("megabytes", [200, 800])
def test_spares_are_given_up_when_an_allocation_fails(megabytes):
    script = f"""
leave_spares()
limit()
print(softcann.empty({megabytes} << 20, "uint8").size >> 20)
try:
    softcann.empty(2000 << 20, "uint8")
except MemoryError:
    print("refused")
"""
    assert python("-c", PRELUDE + script).stdout.split() == [str(megabytes), "refused"]


@pytest.mark.parametrize("limit", ["limit()", "limit('RLIMIT_DATA', start.data)"])
def test_under_a_limit_spares_take_nothing_from_other_libraries(limit):
    script = f"{limit}; leave_spares(); print(numpy.empty(800 << 20, 'u1').size >> 20)"
    assert python("-c", PRELUDE + script).stdout == "800\n"


def test_a_result_keeps_its_memory_while_a_finaliser_in_a_cycle_can_read_it():
    ones, sums = np.ones(3 << 20, np.int8), []

    class Holder:
        def __del__(self):
            others = [sc.cast(ones * 0, "float32") for _ in range(2)]  # which take any spares
            sums.extend(each.numpy().sum() for each in (self.result, *others))

    holder = Holder()
    holder.result, holder.cycle = sc.cast(ones, "float32"), holder
    del holder
    gc.collect()
    assert sums == [ones.size, 0, 0]


def test_a_freed_results_memory_is_reused():
    sc.cast(np.full(5 << 20, 7, np.int8), "float32")
    unwritten = [sc.empty(5 << 20, "float32") for _ in range(2)]
    assert any(each.numpy()[0] == 7 for each in unwritten)
