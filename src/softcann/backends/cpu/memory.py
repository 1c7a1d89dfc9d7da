"""Host memory: the addresses of NumPy arrays, and blocks for new tensors."""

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
_word_at, _OBJECT_HEADER_BYTES = ctypes.c_size_t.from_address, object.__basicsize__

# Memory fresh from the system must be cleared page by page, which takes longer than most casts do, and the C
# library often hands large blocks straight back. So the last two are kept. The largest are marked as the
# system's to take back.
_MARKED_BYTES = 64 << 20
_LEAST_RECYCLED_BYTES, _MOST_RECYCLED_BYTES = 4_000_000, 512 << 20
_HUGE_PAGE_BYTES = 2 << 20
_spares: deque[mmap.mmap] = deque(maxlen=2)


def array_address(array: np.ndarray[Any, Any]) -> int:
    """`array.ctypes.data` in a sixth of the time. NumPy's ABI puts the pointer first in an array object."""
    return _word_at(id(array) + _OBJECT_HEADER_BYTES).value


def bytes_address(data: bytes) -> int:
    """Where the contents of a bytes object lie. Its basic size ends with their first byte."""
    return id(data) + _BYTES_HEADER


def allocate(layout: Layout) -> tuple[object, int]:
    size_bytes = layout.reach_bytes[1]
    try:
        # NumPy asks for huge pages, which makes the first write to a large block several times quicker.
        if _LEAST_RECYCLED_BYTES <= size_bytes < _MOST_RECYCLED_BYTES:
            block = _recycled(size_bytes)
        else:
            block = _empty(size_bytes + _ALIGNMENT, _BYTE)
    except MemoryError:
        if not _spares:
            raise
        _spares.clear()
        return allocate(layout)
    start = _word_at(id(block) + _OBJECT_HEADER_BYTES).value  # `array_address`, less a call
    address = (start + (_ALIGNMENT - 1)) & -_ALIGNMENT
    if layout.width_bits < 8 and size_bytes:
        block[address - start + size_bytes - 1] = 0
    return block, address


def prefer_huge_pages(address: int, size_bytes: int) -> None:
    """Ask for huge pages in another library's new block, as NumPy does in its own. It changes no contents."""
    if size_bytes >= _LEAST_RECYCLED_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size_bytes - skipped)
        ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)


def _recycled(size_bytes: int) -> np.ndarray[tuple[int], np.dtype[np.uint8]]:
    mapping = _take_spare(size_bytes)
    if mapping is None:
        try:
            mapping = mmap.mmap(
                -1, -(-size_bytes // _HUGE_PAGE_BYTES) * _HUGE_PAGE_BYTES, access=mmap.ACCESS_COPY
            )
        except OSError as error:
            raise MemoryError(f"Cannot allocate {size_bytes} bytes: {error.strerror}.") from None
        with suppress(OSError, AttributeError):  # a system without huge pages
            mapping.madvise(mmap.MADV_HUGEPAGE)
    block = np.frombuffer(mapping, _BYTE)
    weakref.finalize(block, _keep_spare, mapping).atexit = False
    return block


def _take_spare(size_bytes: int) -> mmap.mmap | None:
    for mapping in list(_spares):
        if size_bytes <= len(mapping) <= size_bytes * 5 // 4 + _HUGE_PAGE_BYTES:
            with suppress(ValueError):  # another thread was quicker
                _spares.remove(mapping)
                return mapping
    return None


def _has_memory_limit() -> bool:
    """Whether `ulimit` caps the process's mappings. A spare could then starve any other library."""
    if sys.platform == "win32":
        return False
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(limit != resource.RLIM_INFINITY for limit in limits)


def _keep_spare(mapping: mmap.mmap) -> None:
    if _has_memory_limit():
        _spares.clear()
        return
    with suppress(OSError, AttributeError):  # a system that cannot take pages back gets the whole mapping
        if len(mapping) >= _MARKED_BYTES:
            mapping.madvise(mmap.MADV_FREE)
        _spares.append(mapping)
