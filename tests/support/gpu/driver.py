"""A stand-in for libcuda. The real cuda-bindings calls it, so each call's arguments face NVIDIA's checks.

Streams are as late as CUDA allows: queued work runs only once something waits for it. A missing wait then
gives wrong values every time. The annotations are the parameters' types in C.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
import threading
from collections import defaultdict, deque
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64
from pathlib import Path

import numpy as np

from support.gpu import ir, ptx
from support.gpu.heap import Heap

DEVICES = 2
LEGACY_STREAM = 1
INVALID_VALUE, OUT_OF_MEMORY, LAUNCH_FAILED = 1, 2, 719
Handle = c_uint64
Integer, Word = POINTER(c_int), POINTER(c_uint64)
_CONTEXTS, _POOLS, _STREAMS = 0x1000, 0x2000, 0x3000


class _Refusal(Exception):
    """An error that the real driver would return to a correct program."""


class Driver:
    def __init__(self, native):
        self.native, self.heap = native, Heap()
        self.engine = "ptx"  # or "ir"
        self.sources = {}  # for each PTX text, a function that gives the IR that it came from
        self.calls, self.faults, self.refusals = [], [], {}
        self.launches = []  # each kernel's name and PTX
        self.allocations = {}  # address: device, from the call that allocates to the one that frees
        self.events, self._modules = {}, []
        self.contexts = defaultdict(list)  # each thread's stack
        self._queues, self._done = defaultdict(deque), defaultdict(int)
        self._streams, self._handles = {}, iter(range(_STREAMS, 1 << 40))
        self._lock = threading.RLock()

    def callback(self, name):
        method = getattr(self, name)

        def call(*arguments):
            with self._lock:
                self.calls.append(name)
                try:
                    return self.refusals.get(name) or method(*arguments) or 0
                except _Refusal as refusal:
                    return refusal.args[0]
                except Exception as fault:
                    self.faults.append(fault)
                    return LAUNCH_FAILED

        return ctypes.CFUNCTYPE(c_int, *method.__annotations__.values())(call)

    def new_stream(self, device=0):
        """A stream that does not wait for the default one, like PyTorch's."""
        handle = next(self._handles)
        self._streams[handle] = device
        return handle

    def queue(self, stream, work, device=0):
        self._queues[device, stream].append(work)

    def finish(self, stream, device=0, until=None):
        key = device, stream
        while self._queues[key] and (until is None or self._done[key] < until):
            work = self._queues[key].popleft()
            self._done[key] += 1
            work()

    def finish_all(self, devices=range(DEVICES)):
        for device, stream in list(self._queues):
            if device in devices:
                self.finish(stream, device)

    def _device(self, stream=LEGACY_STREAM):
        stack = self.contexts[threading.get_ident()]
        assert stack, "no context is current"
        assert stream == LEGACY_STREAM or self._streams[stream] == stack[-1], "the stream is another GPU's"
        return stack[-1]

    def cuInit(self, flags: c_uint):
        assert flags == 0

    def cuDeviceGetCount(self, count: Integer):
        count[0] = DEVICES

    def cuDeviceGet(self, device: Integer, ordinal: c_int):
        assert 0 <= ordinal < DEVICES
        device[0] = ordinal

    def cuDeviceGetAttribute(self, result: Integer, attribute: c_int, device: c_int):
        major_capability, has_memory_pools = 75, 115
        result[0] = {major_capability: (9, 8)[device], has_memory_pools: 1}[attribute]

    def cuDevicePrimaryCtxRetain(self, context: Word, device: c_int):
        context[0] = _CONTEXTS + device

    def cuCtxPushCurrent(self, context: Handle):
        self.contexts[threading.get_ident()].append(range(_CONTEXTS, _CONTEXTS + DEVICES).index(context))

    def cuCtxPopCurrent(self, context: Word):
        context[0] = _CONTEXTS + self.contexts[threading.get_ident()].pop()

    def cuCtxSynchronize(self):
        self.finish_all([self._device()])

    def cuStreamSynchronize(self, stream: Handle):
        self.finish(stream, self._device(stream))

    def cuEventCreate(self, event: Word, flags: c_uint):
        event[0] = next(self._handles)
        self.events[event[0]] = self._device()

    def cuEventRecord(self, event: Handle, stream: Handle):
        key = self._device(stream), stream
        assert self.events[event] == key[0]
        self.events[event] = functools.partial(
            self.finish, stream, key[0], self._done[key] + len(self._queues[key])
        )

    def cuStreamWaitEvent(self, stream: Handle, event: Handle, flags: c_uint):
        assert flags == 0
        self.queue(stream, self.events[event], self._device(stream))

    def cuEventDestroy(self, event: Handle):
        del self.events[event]

    def cuMemPoolCreate(self, pool: Word, properties: Integer):
        pinned, no_handles, on_device = 1, 0, 1
        assert properties[:4] == [pinned, no_handles, on_device, self._device()]
        pool[0] = _POOLS + self._device()

    def cuMemPoolSetAttribute(self, pool: Handle, attribute: c_int, value: Word):
        release_threshold = 4
        assert (pool, attribute) == (_POOLS + self._device(), release_threshold) and value[0]

    def cuMemAllocFromPoolAsync(self, address: Word, size: c_size_t, pool: Handle, stream: Handle):
        assert size and pool == _POOLS + self._device()
        if size > 1 << 34:
            raise _Refusal(OUT_OF_MEMORY)
        address[0] = self.heap.reserve(size)
        self.allocations[address[0]] = self._device()
        self.queue(stream, functools.partial(self.heap.commit, address[0], size), self._device(stream))

    def cuMemFreeAsync(self, address: c_uint64, stream: Handle):
        assert self.allocations.pop(address) == self._device()
        self.queue(stream, lambda: self.heap.release(address), self._device(stream))

    def cuMemsetD8Async(self, address: c_uint64, byte: c_ubyte, size: c_size_t, stream: Handle):
        self.queue(stream, lambda: self.heap.at(address, size).fill(byte), self._device(stream))

    def cuMemcpyHtoDAsync(self, address: c_uint64, host: c_uint64, size: c_size_t, stream: Handle):
        self.queue(
            stream, lambda: np.copyto(self.heap.at(address, size), _host(host, size)), self._device(stream)
        )

    def cuMemcpyDtoHAsync(self, host: c_uint64, address: c_uint64, size: c_size_t, stream: Handle):
        self.queue(
            stream, lambda: np.copyto(_host(host, size), self.heap.at(address, size)), self._device(stream)
        )

    def cuModuleLoadData(self, module: Word, image: c_char_p):
        text = image.decode()
        assert f".target sm_{(90, 80)[self._device()]}" in text
        self._modules.append((self._device(), text, {}))
        module[0] = len(self._modules)

    def cuModuleGetFunction(self, function: Word, module: Handle, name: c_char_p):
        assert f".entry {name.decode()}(" in self._modules[module - 1][1]
        function[0] = module

    def cuLaunchKernel(
        self,
        function: Handle,
        blocks: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        threads: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: Handle,
        parameters: POINTER(Word),
        extra: Handle,
    ):
        device, text, programs = self._modules[function - 1]
        assert device == self._device(stream) and 0 < blocks < 2**31 and 0 < threads <= 1024
        assert (grid_y, grid_z, block_y, block_z, shared_bytes, extra) == (1, 1, 1, 1, 0, 0)
        if self.engine not in programs:
            programs[self.engine] = (
                ptx.Program(text, self.heap)
                if self.engine == "ptx"
                else ir.Program(self.sources[text](), self.native, self.heap)
            )
        words = [parameters[number][0] for number in range(text.count(".param .u64"))]
        self.launches.append((re.search(r"\.entry (\w+)", text)[1], text))
        self.queue(stream, functools.partial(programs[self.engine].run, blocks, threads, words), device)


def _host(address, size):
    return np.ctypeslib.as_array((c_ubyte * size).from_address(address))


@functools.cache
def install():
    """Load the stand-in, for the rest of the process. The real driver must not be on this machine."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("native.c"), Path(folder, "libcuda.so.1")
        subprocess.run(
            ["cc", "-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library], check=True
        )
        driver = Driver(ctypes.CDLL(str(library)))
    driver.callbacks = {name.encode(): driver.callback(name) for name in dir(Driver) if name.startswith("cu")}
    driver.find = ctypes.CFUNCTYPE(ctypes.c_void_p, c_char_p)(
        lambda name: ctypes.cast(driver.callbacks.get(name), ctypes.c_void_p).value
    )
    ctypes.c_void_p.in_dll(driver.native, "find_function").value = ctypes.cast(
        driver.find, ctypes.c_void_p
    ).value
    return driver
