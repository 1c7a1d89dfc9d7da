"""One GPU: its context, its memory, and the order of work on it.

Allocating, launching and freeing all happen on one stream, so none of them can overtake another, and scratch
memory may be dropped as soon as its kernel is queued. Other libraries' streams are joined to that one.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from softcann.backends.cuda.driver import api, call, count_devices, runtime_error
from softcann.backends.cuda.jobs import gpu_job
from softcann.backends.cuda.launch import Launcher
from softcann.backends.cuda.sharing import STREAM, Address, Sharing, current_streams, has_unknown_streams
from softcann.backends.cuda.tiling import main_kernel
from softcann.backends.job import AnyJob
from softcann.errors import AclnnError
from softcann.views import Layout

_ARCHITECTURES = (90, 80, 70)  # the driver compiles PTX for any later GPU
_KEPT_BYTES = 1 << 30  # of freed memory, for the next tensor; the rest goes back at a synchronisation


class _Allocation:
    """The owner of device memory."""


class Device:
    """The back end for one GPU."""

    def __init__(self, ordinal: int) -> None:
        if ordinal >= (count := count_devices()):
            raise AclnnError(f"There is no cuda:{ordinal}: the driver sees {count} GPUs, numbered from 0.")
        self.ordinal = ordinal
        handle, attribute = call(api.cuDeviceGet, ordinal), api.CUdevice_attribute
        major, has_pools = (
            call(api.cuDeviceGetAttribute, each, handle)
            for each in (
                attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
            )
        )
        if 10 * major < min(_ARCHITECTURES) or not has_pools:
            raise runtime_error(
                f"cuda:{ordinal} lacks compute capability 7.0 or memory pools, and softcann needs both. "
                "Use another GPU, or the CPU."
            )
        self.architecture = f"sm_{next(each for each in _ARCHITECTURES if each <= 10 * major)}"
        self._context = call(api.cuDevicePrimaryCtxRetain, handle)  # the one that other libraries use
        with self._current():
            self._pool = self._create_pool()

    def _create_pool(self) -> Any:
        """A pool of our own, since the device's default one has settings that other libraries rely on."""
        properties = api.CUmemPoolProps()
        properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.ordinal
        pool = call(api.cuMemPoolCreate, properties)
        threshold = api.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call(api.cuMemPoolSetAttribute, pool, threshold, api.cuuint64_t(_KEPT_BYTES))
        return pool

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Be this thread's device, then restore the caller's."""
        call(api.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            call(api.cuCtxPopCurrent)

    @contextmanager
    def in_order(self, *addresses: int) -> Iterator[None]:
        """Work queued inside runs after what the memory's users have queued, and before what they will."""
        streams, must_block = current_streams(self.ordinal), any(map(has_unknown_streams, addresses))
        with self._current():
            if must_block:
                call(api.cuCtxSynchronize)
            for stream in streams:
                _hold_back(STREAM, stream)
            try:
                yield
            finally:
                for stream in streams:
                    _hold_back(stream, STREAM)
                if must_block:
                    call(api.cuStreamSynchronize, STREAM)

    def allocate(self, layout: Layout) -> tuple[object, int]:
        size_bytes = layout.reach_bytes[1]
        if not size_bytes:
            return None, 0
        owner, sharing = _Allocation(), Sharing()
        with self._current():
            address = int(call(api.cuMemAllocFromPoolAsync, size_bytes, self._pool, STREAM))
            weakref.finalize(owner, self._free, address, sharing).atexit = False
            if layout.reach_bits[1] % 8:
                call(api.cuMemsetD8Async, address + size_bytes - 1, 0, 1, STREAM)
        return owner, Address(address, sharing)

    def _free(self, address: int, sharing: Sharing) -> None:
        # This fails only where the memory is lost already: in a forked child, or after a fault on the GPU.
        with suppress(AclnnError), self._current():
            if sharing.is_exported:
                call(api.cuCtxSynchronize)
            call(api.cuMemFreeAsync, address, STREAM)

    def prepare(self, job: AnyJob) -> Callable[..., None]:
        return Launcher(gpu_job(job), self.ordinal, self.architecture, self.in_order)

    def describe(self, job: AnyJob) -> str:
        kernel = main_kernel(gpu_job(job))
        shape = f"tile {kernel.tile[0]}x{kernel.tile[1]}" if kernel.tile else f"runs of {kernel.run}"
        return f"{kernel.name} loop on cuda:{self.ordinal}, {shape}"

    def upload(self, address: int, host_address: int, size_bytes: int) -> None:
        with self.in_order(address):
            call(api.cuMemcpyHtoDAsync, int(address), host_address, size_bytes, STREAM)
            call(api.cuStreamSynchronize, STREAM)  # pinned memory is read after the call returns

    def download(self, host_address: int, address: int, size_bytes: int) -> None:
        with self.in_order(address):
            call(api.cuMemcpyDtoHAsync, host_address, int(address), size_bytes, STREAM)
            call(api.cuStreamSynchronize, STREAM)

    def lend(self, address: int, stream: int | None) -> None:
        """Make memory ready for a DLPack consumer's stream. None is the default one; -1 means no wait."""
        if stream is not None and (type(stream) is not int or stream < -1):
            raise BufferError(f"stream is {stream!r}. Pass a CUDA stream's handle, None or -1.")
        if isinstance(address, Address):
            address.sharing.is_exported = True
        with self.in_order(address):
            if not stream or stream == STREAM:
                return
            if stream != -1:
                _hold_back(stream, STREAM)
        if isinstance(address, Address):
            # The handle cannot be kept for later, because its owner may destroy the stream.
            address.sharing.has_unknown_streams = True

    def deferred(self, work: Callable[[], object]) -> Callable[[], None]:
        """Work for another thread: it follows this thread's streams, and returns once the GPU has done it."""
        with self._current():
            for stream in current_streams(self.ordinal):
                _hold_back(STREAM, stream)

        def run() -> None:
            work()
            with self._current():
                call(api.cuStreamSynchronize, STREAM)

        return run


def _hold_back(stream: int, until: int) -> None:
    """Make one stream's later work wait for all that is now queued on another."""
    event = call(api.cuEventCreate, api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    try:
        call(api.cuEventRecord, event, until)
        call(api.cuStreamWaitEvent, stream, event, 0)
    finally:
        call(api.cuEventDestroy, event)
