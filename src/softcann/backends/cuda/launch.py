"""From a job's addresses to its kernels' launches."""

import ctypes
from array import array
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from softcann.backends import llvm
from softcann.backends.cuda.compiling import build_module
from softcann.backends.cuda.driver import api, call
from softcann.backends.cuda.sharing import STREAM
from softcann.backends.cuda.tiling import LaunchGrid, plan_grids
from softcann.backends.job import Job
from softcann.kernels.gpu.loops import GpuKernel
from softcann.kernels.gpu.threads import THREADS, VECTOR_BYTES

_WORD_MASK = (1 << 64) - 1


@cache
def _load(kernel: GpuKernel, ordinal: int, architecture: str) -> Any:
    """Compile a kernel, for good, into the current context, which is that of the GPU `ordinal`."""
    module = call(api.cuModuleLoadData, llvm.assembly(*build_module(kernel, architecture)).encode() + b"\0")
    return call(api.cuModuleGetFunction, module, kernel.name.encode())


class Launcher:
    """Runs one job, given its addresses. Kernels depend on how those are aligned, so they are chosen here."""

    def __init__(
        self, job: Job, ordinal: int, architecture: str, in_order: Callable[..., AbstractContextManager[None]]
    ) -> None:
        self._job, self._target, self._in_order = job, (ordinal, architecture), in_order
        self._grids: dict[tuple[int, ...], list[tuple[LaunchGrid, Any]]] = {}

    def __call__(self, *addresses: int) -> None:
        misalignments = tuple(address % VECTOR_BYTES for address in addresses)
        with self._in_order(*addresses):
            if misalignments not in self._grids:
                # Everything is loaded before anything runs, so that a failure writes nothing.
                grids = plan_grids(self._job, misalignments)
                self._grids[misalignments] = [(grid, _load(grid.kernel, *self._target)) for grid in grids]
            for grid, function in self._grids[misalignments]:
                _launch(grid, function, addresses)


def _launch(grid: LaunchGrid, function: Any, addresses: tuple[int, ...]) -> None:
    operands = []
    for address, offset_bits, access in zip(addresses, grid.offsets, grid.kernel.accesses, strict=True):
        byte, bit = divmod(8 * (address & -VECTOR_BYTES) + offset_bits, 8)
        if access.is_immediate:
            code = int.from_bytes(ctypes.string_at(byte, access.element.bits // 8), "little")
            code = (code >> bit) & access.mask
            operands += [code, code >> 64]
        else:
            operands += [byte, bit]
    for start_bit in grid.start_bits:
        # The driver copies the arguments, through an array of pointers to them, before it returns.
        words = array("Q", [word & _WORD_MASK for word in (*operands, start_bit, *grid.arguments)])
        start, count = words.buffer_info()
        pointers = array("Q", range(start, start + 8 * count, 8))
        shape = grid.blocks, 1, 1, THREADS, 1, 1
        call(api.cuLaunchKernel, function, *shape, 0, STREAM, pointers.buffer_info()[0], 0)
