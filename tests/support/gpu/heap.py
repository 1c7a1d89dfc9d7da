"""The stand-in's device memory. Its addresses mean nothing to the host, and none is given out twice."""

import mmap

import numpy as np

FIRST_ADDRESS, SIZE = 1 << 45, 1 << 38
_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE
_POISON = 0xDB


class Heap:
    def __init__(self):
        self._map = mmap.mmap(-1, SIZE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        self.bytes = np.frombuffer(self._map, np.uint8)
        self.live = {}  # address: size
        self._next = FIRST_ADDRESS

    def reserve(self, size):
        """An address for `commit`. NVIDIA's are multiples of 256."""
        address = self._next
        self._next = address + size + 511 & -256
        return address

    def commit(self, address, size):
        self.live[address] = size
        self._poison(address, size)
        return address

    def release(self, address):
        size = self.live[address]
        self._poison(address, size)
        del self.live[address]
        start, end = address + mmap.PAGESIZE - 1 & -mmap.PAGESIZE, address + size & -mmap.PAGESIZE
        if start < end:
            self._map.madvise(mmap.MADV_DONTNEED, start - FIRST_ADDRESS, end - start)

    def _poison(self, address, size):
        self.at(address, size)[: 1 << 24] = _POISON  # further pages stay untouched, and take no memory

    def check(self, addresses, size):
        """Each address starts `size` bytes of one allocation."""
        low, high = int(np.min(addresses)), int(np.max(addresses))
        spans = [
            (start, start + n) for start, n in list(self.live.items()) if start <= high and low < start + n
        ]
        inside = sum(
            np.count_nonzero((addresses >= start) & (addresses + size <= end)) for start, end in spans
        )
        assert inside == np.size(addresses), f"{size} bytes between {low:#x} and {high:#x} are not allocated"

    def at(self, address, size):
        self.check(address, size)
        return self.bytes[address - FIRST_ADDRESS :][:size]
