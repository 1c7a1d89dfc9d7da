"""The processor as a back end."""

import numpy as np

from softcann.backends.cpu.launch import array_address, prepare
from softcann.backends.cpu.threads import get_num_threads, set_num_threads
from softcann.backends.cpu.tiling import plan_loops
from softcann.backends.job import Job
from softcann.backends.llvm import host_target
from softcann.views import Layout

__all__ = ["allocate", "array_address", "describe", "get_num_threads", "prepare", "set_num_threads"]

_BYTE = np.dtype(np.uint8)


def allocate(layout: Layout) -> tuple[object, int]:
    size_bytes = layout.reach_bytes[1]
    # NumPy asks for huge pages, which makes the first write to a large block several times quicker.
    block = np.empty(size_bytes + 64, _BYTE)
    start = array_address(block)
    address = start + 63 & -64
    if layout.width_bits < 8 and size_bytes:
        block[address - start + size_bytes - 1] = 0
    return block, address


def describe(job: Job) -> str:
    loop = plan_loops(job, host_target())[0].loop
    return f"{loop.shape_name} loop, tile {'x'.join(map(str, loop.tile))}"
