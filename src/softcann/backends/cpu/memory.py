"""Host memory: the addresses of NumPy arrays, and blocks for new tensors."""

import atexit
import ctypes
import mmap
import sys
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from softcann.views import Layout

if sys.platform != "win32":
    import resource

_BYTE, _empty = np.dtype(np.uint8), np.empty
_ALIGNMENT = 64
_BYTES_HEADER = bytes.__basicsize__ - 1
_OBJECT_HEADER_BYTES = object.__basicsize__
_word_at, _byte_at = ctypes.c_size_t.from_address, ctypes.c_uint8.from_address

# Memory fresh from the system must be cleared page by page, which takes longer than most casts do, and the C
# library often hands large blocks straight back. So the last two that were freed are kept, as *spares*. From
# _MARKED_BYTES on, a spare is marked with MADV_FREE, so that the system can take its pages if it needs them.
_MARKED_BYTES = 64 << 20
_LEAST_RECYCLED_BYTES, _MOST_RECYCLED_BYTES = 4_000_000, 512 << 20
_HUGE_PAGE_BYTES = 2 << 20
_spares: deque["_Mapping"] = deque(maxlen=2)
_leased: dict[int, tuple[weakref.ref[Any], "_Mapping"]] = {}  # by the id of a weak reference to the owner
atexit.register(_leased.clear)  # so that no callback runs while Python takes this module apart


def array_address(array: np.ndarray[Any, Any]) -> int:
    """`array.ctypes.data` in a sixth of the time. NumPy's ABI puts the pointer first in an array object."""
    return _word_at(id(array) + _OBJECT_HEADER_BYTES).value


def bytes_address(data: bytes) -> int:
    """Where the contents of a bytes object lie. Its basic size ends with their first byte."""
    return id(data) + _BYTES_HEADER


def allocate(layout: Layout) -> tuple[object, int]:
    """The owner and the address of new memory for a layout. See `Backend.allocate`."""
    size_bytes = layout.reach_bytes[1]
    owner: object
    try:
        if _LEAST_RECYCLED_BYTES <= size_bytes < _MOST_RECYCLED_BYTES:
            block = _take_spare(size_bytes) or _Mapping(size_bytes)
            owner, address = _lease(block), block.address
        else:
            # NumPy asks for huge pages, which makes the first write to a large block several times quicker.
            owner = _empty(size_bytes + _ALIGNMENT, _BYTE)
            start = _word_at(id(owner) + _OBJECT_HEADER_BYTES).value  # `array_address`, less a call
            address = (start + (_ALIGNMENT - 1)) & -_ALIGNMENT
    except MemoryError:
        if not _spares:
            raise
        _spares.clear()
        return allocate(layout)
    if layout.width_bits < 8 and size_bytes:
        _byte_at(address + size_bytes - 1).value = 0
    return owner, address


def prefer_huge_pages(address: int, size_bytes: int) -> None:
    """Ask for huge pages in another library's new block, as NumPy does in its own. It changes no contents."""
    if size_bytes >= _LEAST_RECYCLED_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size_bytes - skipped)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)


class _Mapping:
    """A mapping of whole huge pages."""

    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = -(-size_bytes // _HUGE_PAGE_BYTES) * _HUGE_PAGE_BYTES
        try:
            self.memory = mmap.mmap(-1, self.size_bytes, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError(f"Cannot allocate {size_bytes} bytes: {error.strerror}.") from None
        with suppress(OSError, AttributeError):  # a system without huge pages
            self.memory.madvise(mmap.MADV_HUGEPAGE)
        self.address = array_address(np.frombuffer(self.memory, _BYTE))


def _lease(block: _Mapping) -> object:
    """An owner for a block while a tensor uses it. When the owner dies, the block becomes a spare.

    It is an array because the cycle collector ignores those. The collector calls weak references back before
    it runs finalisers, which may still read the tensor.
    """
    owner = np.frombuffer(block.memory, _BYTE)
    reference = weakref.ref(owner, _keep_spare)
    _leased[id(reference)] = reference, block
    return owner


def _take_spare(size_bytes: int) -> _Mapping | None:
    """A spare that is large enough, and at most about a quarter larger."""
    for block in list(_spares):
        if size_bytes <= block.size_bytes <= size_bytes * 5 // 4 + _HUGE_PAGE_BYTES:
            try:
                _spares.remove(block)
            except ValueError:  # another thread was quicker
                continue
            return block
    return None


def _has_memory_limit() -> bool:
    """Whether `ulimit` caps the process's mappings. A spare could then starve any other library."""
    if sys.platform == "win32":
        return False
    unlimited, limit = resource.RLIM_INFINITY, resource.getrlimit
    return limit(resource.RLIMIT_AS)[0] != unlimited or limit(resource.RLIMIT_DATA)[0] != unlimited


def _keep_spare(reference: weakref.ref[Any]) -> None:
    _, block = _leased.pop(id(reference))
    if _has_memory_limit():
        _spares.clear()
        return
    if block.size_bytes >= _MARKED_BYTES:
        try:
            block.memory.madvise(mmap.MADV_FREE)
        except (OSError, AttributeError):  # a system that cannot take pages back gets the whole mapping
            return
    _spares.append(block)
