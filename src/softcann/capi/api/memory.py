"""The blocks of `aclrtMalloc` and `aclrtMallocHost`, and whether a range of bytes is safe to touch.

A freed block keeps its addresses for a while, so that a stale pointer is recognised, and does not lead into
whatever was allocated next.
"""

import bisect
import mmap
import os
from collections import deque
from contextlib import suppress

import numpy as np

from softcann.backends.cpu import array_address
from softcann.capi.api import native
from softcann.capi.api.locks import new_lock
from softcann.capi.codes import AclError, Code

DEVICE, HOST = "aclrtMalloc", "aclrtMallocHost"  # the allocators
TOTAL_BYTES = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
_ALIGNMENT = 64
_MAPPED_BYTES = 32 << 10  # a block this large has pages of its own, which go back to the system when freed
_HUGE_BYTES = 4 << 20  # and from here on huge ones, as a NumPy array has
_REMEMBERED_BLOCKS, _REMEMBERED_BYTES = 1024, TOTAL_BYTES


class Lease:
    """Keeps a block's contents. Queued work holds one, so a block that is freed too early stays whole."""

    def __init__(self, storage: mmap.mmap | bytearray) -> None:
        self._storage = storage

    def __del__(self, discard: int = mmap.MADV_DONTNEED) -> None:
        if hasattr(self._storage, "madvise"):
            self._storage.madvise(discard)


class Block:
    def __init__(self, size: int, allocator: str) -> None:
        self.size, self.allocator = size, allocator
        # The spare bytes after the block make a pointer just past its end recognisable.
        padded = size + 2 * _ALIGNMENT
        self.storage: mmap.mmap | bytearray | None
        if size < _MAPPED_BYTES:
            self.storage = bytearray(b"\xa5") * padded  # not zeros, which a device does not promise
        else:
            self.storage = mmap.mmap(-1, padded, mmap.MAP_PRIVATE)
            if size >= _HUGE_BYTES:
                with suppress(OSError):  # a kernel without huge pages
                    self.storage.madvise(mmap.MADV_HUGEPAGE)
        self.start = array_address(np.frombuffer(self.storage, np.uint8)) + _ALIGNMENT - 1 & -_ALIGNMENT
        self.end = self.start + size
        self.lease: Lease | None = Lease(self.storage)  # None once freed

    def __str__(self) -> str:
        return f"the {self.size}-byte {self.allocator} block at {self.start:#x}"


_lock = new_lock()
_blocks: dict[int, Block] = {}  # by start, live and remembered
_starts: list[int] = []  # the same, negated and in order: mappings tend to descend, and appending is quick
_freed: deque[Block] = deque()
_freed_bytes = 0
used_bytes = 0


def _forget_oldest() -> None:
    global _freed_bytes
    block = _freed.popleft()
    _freed_bytes -= block.size
    del _starts[bisect.bisect_left(_starts, -block.start)], _blocks[block.start]
    block.storage = None


def _new_block(size: int, allocator: str) -> Block:
    while size <= TOTAL_BYTES - used_bytes:
        with suppress(OSError, MemoryError):
            return Block(size, allocator)
        if not _freed:
            break
        _forget_oldest()
    raise AclError(
        f"{size} bytes are not available; blocks already hold {used_bytes}. Free some, or ask for less.",
        Code.ACL_ERROR_RT_MEMORY_ALLOCATION,
    )


def allocate(size: int, allocator: str) -> int:
    global used_bytes
    with _lock:
        block = _new_block(size, allocator)
        _blocks[block.start] = block
        bisect.insort(_starts, -block.start)
        used_bytes += size
    return block.start


def release(address: int, allocator: str) -> Block:
    global used_bytes, _freed_bytes
    with _lock:
        block = _nearest(address, address + 1)
        if block is None:
            raise AclError(f"{address:#x} is not a live block. Pass a pointer from {allocator}, once.")
        if not block.lease:
            raise AclError(f"{block} was already freed. Free each block once.")
        if (block.start, block.allocator) != (address, allocator):
            raise AclError(f"{address:#x} lies in {block}. Pass the very pointer that {allocator} gave.")
        block.lease = None
        used_bytes -= block.size
        _freed.append(block)
        _freed_bytes += block.size
        while len(_freed) > _REMEMBERED_BLOCKS or _freed_bytes > _REMEMBERED_BYTES:
            _forget_oldest()
    return block


def live_blocks() -> list[Block]:
    with _lock:
        return [block for block in _blocks.values() if block.lease]


def _nearest(start: int, end: int) -> Block | None:
    index = bisect.bisect_right(_starts, -end)
    block = _blocks[-_starts[index]] if index < len(_starts) else None
    return block if block and start < block.end + _ALIGNMENT else None


def block_at(address: int, size: int = 1) -> Block | None:
    """A block that these bytes meet, live or freed."""
    if block := _blocks.get(address):
        return block
    with _lock:
        return _nearest(address, address + size)


def is_on_device(address: int) -> bool:
    return (block := block_at(address)) is not None and block.allocator == DEVICE


def lease(name: str, address: int, low: int, high: int, block: Block | None = None) -> Lease | None:
    """Check the bytes from `address + low` up to `address + high`. None means the program's own memory.

    `block` is where the address led when the program gave it, if that is known.
    """
    start, end = address + low, address + high
    block = block or block_at(address) or block_at(start, end - start)
    if block is None:
        if not (0 < start < end < 1 << 63 and native.library.softcann_is_mapped(start, end - start)):
            raise AclError(
                f"{name} spans {start:#x} to {end:#x}, which is not all memory of this process. "
                "Pass a live pointer from aclrtMalloc."
            )
        return None
    if not (held := block.lease):
        raise AclError(f"{name} lies in {block}, which was freed. Free memory after its last use.")
    if start < block.start or end > block.end:
        raise AclError(
            f"{name} spans bytes {start - block.start} to {end - block.start} of {block}. "
            "Allocate more, or correct the sizes and offsets."
        )
    return held
