"""Streams, which run work in order on a thread of their own, and events, which mark points in them."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue

from softcann.errors import AclnnError


class _Mark:
    """A point in a stream. Calling it says that the point is reached."""

    def __init__(self) -> None:
        self.reached = threading.Event()
        self.seconds = 0.0

    def __call__(self) -> None:
        self.seconds = time.perf_counter()
        self.reached.set()


class _Worker:
    """The part of a stream that its thread holds, so that the stream itself can be collected."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.unfinished: list[None] = []  # an entry for each piece of work: a counter that needs no lock
        self.failures: list[Exception] = []
        self.process = os.getpid()
        self.thread = threading.Thread(target=self._serve, name="softcann stream", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while (work := self.queue.get()) is not None:
            if isinstance(work, _Mark):
                work()
                continue
            try:
                work()
            except Exception as error:
                self.failures = self.failures or [error]
            del work  # which holds tensors
            self.unfinished.pop()

    def stop(self) -> None:
        self.queue.put(None)


_workers: weakref.WeakSet[_Worker] = weakref.WeakSet()


def _finish_queued_work() -> None:
    for worker in list(_workers):
        worker.stop()
        worker.thread.join()


weakref.finalize(_workers, _finish_queued_work)  # at exit


class Stream:
    """Work runs in the order that it was queued. Work that is still queued at exit is finished first."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._worker = _Worker()
        _workers.add(self._worker)
        weakref.finalize(self, self._worker.stop).atexit = False

    def _live_worker(self) -> _Worker:
        if self._worker.process != os.getpid():
            self._start()  # in a forked child, the thread and its work stayed with the parent
        return self._worker

    def submit(self, work: Callable[[], object]) -> None:
        """Queue a call, and return at once."""
        worker = self._live_worker()
        worker.unfinished.append(None)
        worker.queue.put(work)

    def _mark(self) -> _Mark:
        mark = _Mark()
        self._live_worker().queue.put(mark)
        return mark

    def query(self) -> bool:
        """Whether all queued work is done."""
        return not self._live_worker().unfinished

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for the queued work, at most `timeout` seconds, and raise its first failure."""
        if not self.query() and not self._mark().reached.wait(timeout):
            raise TimeoutError(f"The stream still has work after {timeout} seconds.")
        if self._worker.failures:
            raise self._worker.failures.pop()

    def wait_event(self, event: "Event") -> None:
        """Hold later work back until the point that the event records now is reached."""
        if event._mark:
            self.submit(event._mark.reached.wait)


class Event:
    """A point in a stream. One that was never recorded counts as reached."""

    def __init__(self) -> None:
        self._mark: _Mark | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the end of the work queued so far; with no stream, this moment."""
        self._mark = stream._mark() if stream else _Mark()
        if not stream:
            self._mark()

    def query(self) -> bool:
        return self._mark is None or self._mark.reached.is_set()

    def synchronize(self) -> None:
        if self._mark:
            self._mark.reached.wait()

    def elapsed_time(self, end: "Event") -> float:
        """Milliseconds from this event to `end`."""
        if not (self._mark and end._mark and self.query() and end.query()):
            raise AclnnError("Both events must be recorded and reached. Record them, then synchronize.")
        return (end._mark.seconds - self._mark.seconds) * 1000
