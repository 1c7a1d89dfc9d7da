"""Allocating, freeing, copying and filling memory."""

import ctypes
from collections.abc import Callable
from functools import partial

from softcann.capi.api import checking, memory
from softcann.capi.api.devices import current_context, queue_of
from softcann.capi.api.memory import DEVICE, HOST
from softcann.capi.api.native import EXPORTS, Pointer, exported
from softcann.capi.codes import AclError, Code

_COPY_KINDS, _MEMORY_KINDS = range(6), range(18)
_DEVICE_ENDS = {1: ("dst",), 2: ("src",), 3: ("dst", "src"), 5: ("dst",)}  # by aclrtMemcpyKind


def _invalid(message: str) -> AclError:
    return AclError(message, Code.ACL_ERROR_INVALID_PARAM)


def _allocate(allocator: str, result: Pointer, size: int, policy: int = 0) -> None:
    if not size:
        raise _invalid("size is 0. Allocate only when there is at least one byte to hold.")
    if allocator == DEVICE:
        current_context()
    result[0] = memory.allocate(size, allocator)


def _free(function: str, allocator: str, address: int) -> None:
    if not address:
        raise _invalid(f"The pointer is null. Pass one from {allocator}.")
    if allocator == DEVICE:
        current_context()
    block = memory.release(address, allocator)
    if checking.is_on:
        checking.note(function, [checking.byte_access(address, block.size, is_write=True)])


EXPORTS.update(
    aclrtMalloc=partial(_allocate, DEVICE),
    aclrtMallocAlign32=partial(_allocate, DEVICE),
    aclrtMallocHost=partial(_allocate, HOST),
    aclrtFree=partial(_free, "aclrtFree", DEVICE),
    aclrtFreeHost=partial(_free, "aclrtFreeHost", HOST),
)


@exported
def aclrtGetMemInfo(attribute: int, free: Pointer, total: Pointer) -> None:
    if attribute not in _MEMORY_KINDS:
        raise _invalid(f"attr is {attribute}; expected an aclrtMemAttr, such as ACL_HBM_MEM.")
    current_context()
    free[0], total[0] = memory.TOTAL_BYTES - memory.used_bytes, memory.TOTAL_BYTES


def _transfer(
    function: str,
    work: Callable[[], object],
    pointers: dict[str, int],
    room: int,
    count: int,
    stream: int | None,
    device_ends: tuple[str, ...] = (),
) -> None:
    """Check and do `work`, which writes `count` bytes at the first pointer and reads them at any other."""
    if count > room:
        raise AclError(f"count is {count}, but the destination is said to hold {room} bytes. Pass less.")
    leases = [memory.lease(name, address, 0, count) for name, address in pointers.items()]
    queue = None if stream is None else queue_of(stream)
    if any(map(memory.is_on_device, pointers.values())):
        current_context()
    if checking.is_on:
        function += "Async" * bool(queue)
        for name in device_ends:
            checking.expect_device_memory(function, name, pointers[name])
        accesses = [
            checking.byte_access(each, count, not index) for index, each in enumerate(pointers.values())
        ]
        checking.note(function, accesses, queue.timeline if queue else None)
    if not queue:
        work()
    elif not queue.ran_here(work, count * len(pointers)):
        queue.stream.submit(work)
        queue.hold(leases)


@exported
def aclrtMemcpy(
    target: int, room: int, source: int, count: int, kind: int, stream: int | None = None
) -> None:
    if not count:
        return
    if not (target and source):
        raise _invalid(f"{'src' if target else 'dst'} is null. Pass a pointer.")
    if kind not in _COPY_KINDS:
        raise _invalid(f"kind is {kind}; expected 0 to 5, such as ACL_MEMCPY_HOST_TO_DEVICE.")
    work = partial(ctypes.memmove, target, source, count)
    pointers = {"dst": target, "src": source}
    _transfer("aclrtMemcpy", work, pointers, room, count, stream, _DEVICE_ENDS.get(kind, ()))


@exported
def aclrtMemset(target: int, room: int, value: int, count: int, stream: int | None = None) -> None:
    if not count:
        return
    if not target:
        raise _invalid("devPtr is null. Pass a pointer.")
    work = partial(ctypes.memset, target, value, count)
    _transfer("aclrtMemset", work, {"devPtr": target}, room, count, stream)


EXPORTS.update(aclrtMemcpyAsync=aclrtMemcpy, aclrtMemsetAsync=aclrtMemset)
