"""The cache of compiled kernels. It is bounded, because each takes two of a process's limited mappings."""

import gc
import itertools
import mmap
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from softcann.backends import llvm
from softcann.backends.cpu.pieces import Kernel

MAXIMUM_KERNELS = 4096
_SPARE_MAPPINGS = 24  # LLVM aborts the process if it cannot map its code, so this many are tried first


class Compiled(NamedTuple):
    """A kernel's machine code."""

    address: int
    code: llvm.Code  # whoever may call the address holds this


_kernels: dict[tuple[type, Kernel], Compiled] = {}
_numbers = itertools.count()
_releases: list[Callable[[], object]] = [_kernels.clear]


def on_overflow(release: Callable[[], object]) -> None:
    """Register a cache that holds compiled kernels, to be emptied when there are too many."""
    _releases.append(release)


def _can_map() -> bool:
    try:
        with ExitStack() as mappings:
            for _ in range(_SPARE_MAPPINGS):
                mappings.enter_context(mmap.mmap(-1, 1))
    except OSError:
        return False
    return True


def _make_room() -> None:
    if len(_kernels) >= MAXIMUM_KERNELS or not _can_map():
        for release in _releases:
            release()
        gc.collect()
        llvm.free_unused_code()
        if not _can_map():
            raise MemoryError(
                "Cannot map memory for a new kernel: the process is at its limit of memory or of mappings "
                "(vm.max_map_count). Free some, or raise the limit."
            )


def compiled(kernel: Kernel) -> Compiled:
    """A kernel's code for this processor, compiled on first use."""
    key = type(kernel), kernel
    if (found := _kernels.get(key)) is None:
        with llvm.LOCK:
            if (found := _kernels.get(key)) is None:
                _make_room()
                name = f"{kernel.name}_{next(_numbers)}"
                code = llvm.Code(kernel.build(llvm.host_target(), name))
                found = _kernels[key] = Compiled(code.address(name), code)
    return found
