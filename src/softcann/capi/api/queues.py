"""A C program's stream: which thread does a piece of work, and when the caller has to wait for it."""

from collections.abc import Callable
from functools import partial

from softcann.capi.api import checking, native
from softcann.capi.api.memory import Lease
from softcann.capi.codes import AclError, Code
from softcann.runtime.streams import Stream

_SERIAL_BYTES = 64 << 10  # work this small starts no threads
_BRIEF_BYTES = 4 << 20  # and this small, is done sooner than the stream's thread could wake and answer
_BACKLOG = 4096  # a full queue holds the caller up, so memory stays bounded


class _Stream(Stream):
    def _start(self) -> None:
        native.without_signals(super()._start)  # in a forked child too, where the thread starts anew


class Queue:
    def __init__(self) -> None:
        self.stream = _Stream()
        self.timeline = checking.Timeline()

    def ran_here(self, work: Callable[[], object], size: int) -> bool:
        """Do work that moves `size` bytes on the caller's thread, if it is brief and nothing is queued."""
        if size <= _SERIAL_BYTES:
            return self.stream.run_if_idle(work)
        return size <= _BRIEF_BYTES and self.stream.run_if_idle(partial(native.without_signals, work))

    def hold(self, leases: list[Lease | None], must_wait: bool = False) -> None:
        """Keep the memory of the work just queued until it is done."""
        # The program's own memory may be gone once the call returns, and nothing here can keep it.
        must_wait = must_wait or None in leases or self.stream.backlog > _BACKLOG
        self.stream.submit(leases.clear)
        if must_wait:
            self.stream.wait()

    def synchronize(self, timeout_seconds: float | None = None) -> None:
        clock = self.timeline.clock() if checking.is_on else {}
        try:
            self.stream.synchronize(timeout_seconds)
        except TimeoutError as error:
            raise AclError(f"{error} Wait again.", Code.ACL_ERROR_RT_STREAM_SYNC_TIMEOUT) from None
        checking.settle(clock)
