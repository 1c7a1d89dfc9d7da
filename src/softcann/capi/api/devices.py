"""The device, its contexts and their streams."""

import threading

from softcann.capi.api import checking
from softcann.capi.api.handles import Table
from softcann.capi.api.locks import new_lock
from softcann.capi.api.native import EXPORTS, Pointer, exported
from softcann.capi.api.queues import Queue
from softcann.capi.codes import AclError, Code

_HOST_RUN_MODE = 1
_COMPLETE, _NOT_READY = range(2)


class Context:
    def __init__(self) -> None:
        self.queues: dict[int, Queue] = {}  # by handle, with the default stream at 0; empty once closed
        self.handle = 0

    def open(self) -> None:
        self.queues = {0: Queue()}
        self.handle = CONTEXTS.add(self)

    def close(self) -> list[Queue]:
        """Withdraw the context and its streams. The caller waits for those, outside the lock."""
        queues, self.queues = self.queues, {}
        del CONTEXTS.live[self.handle]
        for handle in filter(None, queues):
            del STREAMS.live[handle]
        return list(queues.values())


class _Thread(threading.local):
    context = Context()


CONTEXTS: Table[Context] = Table("aclrtContext")
STREAMS: Table[Queue] = Table("aclrtStream", "destroyed, or went with its context")
DEFAULT_CONTEXT = Context()
_thread = _Thread()
_lock = new_lock()
_device_users = 0


def current_context() -> Context:
    context = _thread.context
    if not context.queues:
        raise AclError(
            "This thread has no live context. Call aclrtSetDevice or aclrtSetCurrentContext on it first.",
            Code.ACL_ERROR_RT_CONTEXT_NULL,
        )
    return context


def queue_of(stream: int) -> Queue:
    """A stream of the current context. NULL is its default one."""
    if queue := _thread.context.queues.get(stream):
        return queue
    current_context()
    STREAMS.get(stream, "stream")
    raise AclError(
        "stream belongs to another context. Call aclrtSetCurrentContext with that one first.",
        Code.ACL_ERROR_RT_STREAM_CONTEXT,
    )


def _synchronize(queues: list[Queue]) -> None:
    for queue in queues:
        queue.stream.wait()  # all of them, before any raises its failure
    for queue in queues:
        queue.synchronize()


def _all_queues() -> list[Queue]:
    with _lock:
        return [queue for context in CONTEXTS.live.values() for queue in context.queues.values()]


def finish() -> None:
    """Wait for all queued work."""
    for queue in _all_queues():
        queue.stream.wait()


def _check_device(device: int) -> None:
    if device != 0:
        raise AclError(f"deviceId is {device}; the only device is 0.", Code.ACL_ERROR_RT_INVALID_DEVICEID)


@exported
def aclrtGetDeviceCount(count: Pointer) -> None:
    count[0] = 1


@exported
def aclrtGetRunMode(mode: Pointer) -> None:
    mode[0] = _HOST_RUN_MODE


@exported
def aclrtGetDevice(device: Pointer) -> None:
    current_context()
    device[0] = 0


@exported
def aclrtSetDevice(device: int) -> None:
    global _device_users
    _check_device(device)
    with _lock:
        if not _device_users:
            DEFAULT_CONTEXT.open()
        _device_users += 1
    _thread.context = DEFAULT_CONTEXT


@exported
def aclrtResetDevice(device: int, is_forced: bool = False) -> None:
    global _device_users
    _check_device(device)
    with _lock:
        if not _device_users:
            raise AclError(
                "The device is not set. Reset it once for each aclrtSetDevice.",
                Code.ACL_ERROR_RT_CONTEXT_RELEASE_ERROR,
            )
        _device_users = 0 if is_forced else _device_users - 1
        queues = [] if _device_users else DEFAULT_CONTEXT.close()
    _synchronize(queues)


@exported
def aclrtResetDeviceForce(device: int) -> None:
    aclrtResetDevice(device, is_forced=True)


@exported
def aclrtSynchronizeDevice() -> None:
    _synchronize(list(current_context().queues.values()))


@exported
def aclrtCreateContext(result: Pointer, device: int) -> None:
    _check_device(device)
    context = Context()
    with _lock:
        context.open()
    _thread.context, result[0] = context, context.handle


@exported
def aclrtDestroyContext(handle: int) -> None:
    with _lock:
        context = CONTEXTS.get(handle, "context")
        if context is DEFAULT_CONTEXT:
            raise AclError("context is the device's default one. Call aclrtResetDevice to release it.")
        queues = context.close()
    _synchronize(queues)


@exported
def aclrtSetCurrentContext(handle: int) -> None:
    _thread.context = CONTEXTS.get(handle, "context")


@exported
def aclrtGetCurrentContext(result: Pointer) -> None:
    result[0] = current_context().handle


@exported
def aclrtCreateStream(result: Pointer, priority: int = 0, flag: int = 0) -> None:
    with _lock:
        context, queue = current_context(), Queue()
        result[0] = handle = STREAMS.add(queue)
        context.queues[handle] = queue


@exported
def aclrtDestroyStream(stream: int) -> None:
    with _lock:
        STREAMS.get(stream, "stream")
        queue = queue_of(stream)
        del STREAMS.live[stream], current_context().queues[stream]
    queue.synchronize()


EXPORTS.update(aclrtCreateStreamWithConfig=aclrtCreateStream, aclrtDestroyStreamForce=aclrtDestroyStream)


@exported
def aclrtSynchronizeStream(stream: int) -> None:
    queue_of(stream).synchronize()


@exported
def aclrtSynchronizeStreamWithTimeout(stream: int, milliseconds: int) -> None:
    if milliseconds < -1:
        raise AclError(f"timeout is {milliseconds}; expected milliseconds, or -1 for no limit.")
    queue_of(stream).synchronize(None if milliseconds == -1 else milliseconds / 1000)


@exported
def aclrtStreamQuery(stream: int, status: Pointer) -> None:
    queue = queue_of(stream)
    clock, is_complete = queue.timeline.clock(), queue.stream.query()
    if is_complete:
        checking.settle(clock)
    status[0] = _COMPLETE if is_complete else _NOT_READY
