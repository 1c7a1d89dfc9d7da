"""Streams, which run work in order on a thread of their own, and events, which mark points in them."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue

from softcann.errors import AclnnError


class _Task:
    """A piece of work, with an identity of its own even if the same call is queued twice."""

    __slots__ = ("work",)

    def __init__(self, work: Callable[[], object]) -> None:
        self.work = work


class _Mark:
    """A point in a stream. It is reached once it has left the stream's unfinished entries."""

    def __init__(self, unfinished: "set[_Task | _Mark]") -> None:
        self.unfinished = unfinished
        self.passed = threading.Event()
        self.seconds = time.perf_counter()

    def is_reached(self) -> bool:
        return self not in self.unfinished

    def wait(self, timeout: float | None = None) -> bool:
        return self.is_reached() or self.passed.wait(timeout)


class _Worker:
    """The part of a stream that its thread holds, so that the stream itself can be collected."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[_Task | _Mark | None] = SimpleQueue()
        self.unfinished: set[_Task | _Mark] = set()
        self.turn = threading.Lock()  # held by whichever thread is doing the stream's work
        self.failures: list[BaseException] = []
        self.is_orphaned = False
        self.thread = threading.Thread(target=self._serve, name="softcann stream", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while (entry := self.queue.get()) is not None:
            with self.turn:
                if isinstance(entry, _Mark):
                    entry.seconds = time.perf_counter()
                    self.unfinished.discard(entry)
                    entry.passed.set()
                    continue
                try:
                    entry.work()
                except BaseException as error:  # sys.exit too, which would end this thread
                    self.failures = self.failures or [error]
                del entry.work  # which holds tensors
                self.unfinished.discard(entry)

    def put(self, entry: _Task | _Mark) -> None:
        self.unfinished.add(entry)
        self.queue.put(entry)

    def stop(self) -> None:
        self.queue.put(None)


_workers: weakref.WeakSet[_Worker] = weakref.WeakSet()


def _finish_queued_work() -> None:
    """Work may queue more, and so may later exit handlers: the threads are left running."""
    while any(worker.unfinished for worker in list(_workers)):
        time.sleep(0.001)


def _orphan_workers() -> None:
    """In a forked child, the threads and their work stayed with the parent."""
    for worker in _workers:
        worker.is_orphaned = True
        worker.unfinished.clear()
    _workers.clear()


weakref.finalize(_workers, _finish_queued_work)  # at exit
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_orphan_workers)


class Stream:
    """Work runs in the order that it was queued. Work that is still queued at exit is finished first."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._worker = _Worker()
        _workers.add(self._worker)
        weakref.finalize(self, self._worker.stop).atexit = False

    def _live_worker(self) -> _Worker:
        if self._worker.is_orphaned:
            self._start()
        return self._worker

    def submit(self, work: Callable[[], object]) -> None:
        """Queue a call, and return at once."""
        self._live_worker().put(_Task(work))

    def run_if_idle(self, work: Callable[[], object]) -> bool:
        """Make the call on this thread if nothing is queued, which spares brief work two thread switches."""
        worker = self._live_worker()
        if worker.unfinished:
            return False
        with worker.turn:
            work()
        return True

    def _mark(self) -> _Mark:
        worker = self._live_worker()
        mark = _Mark(worker.unfinished)
        if worker.unfinished:
            worker.put(mark)
        return mark

    @property
    def backlog(self) -> int:
        """How many queued calls and events are unfinished."""
        return len(self._worker.unfinished)

    def query(self) -> bool:
        """Whether all queued work is done."""
        return not self._worker.unfinished

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the queued work, at most `timeout` seconds, and say whether it is done."""
        if self.query():
            return True
        if threading.current_thread() is self._worker.thread:
            raise AclnnError(
                "Work on a stream cannot wait for that stream. Submit what follows as more work."
            )
        return self._mark().wait(timeout)

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for the queued work, at most `timeout` seconds, and raise its first failure."""
        if not self.wait(timeout):
            raise TimeoutError(f"The stream still has work after {timeout} seconds.")
        if self._worker.failures:
            raise self._worker.failures.pop()

    def wait_event(self, event: "Event") -> None:
        """Hold later work back until the point that the event records now is reached."""
        if (mark := _mark_of(event, "event")) and not mark.is_reached():
            self.submit(mark.wait)


def check_stream(stream: object) -> None:
    if not isinstance(stream, Stream | None):
        raise AclnnError(f"stream is {stream!r}. Pass a softcann.Stream, or None to act at once.")


class Event:
    """A point in a stream. One that was never recorded counts as reached."""

    def __init__(self) -> None:
        self._mark: _Mark | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the end of the work queued so far; with no stream, this moment."""
        check_stream(stream)
        self._mark = stream._mark() if stream else _Mark(set())

    def query(self) -> bool:
        return self._mark is None or self._mark.is_reached()

    def synchronize(self) -> None:
        if self._mark:
            self._mark.wait()

    def elapsed_time(self, end: "Event") -> float:
        """Milliseconds from this event to `end`."""
        first, second = self._mark, _mark_of(end, "end")
        if not (first and second and first.is_reached() and second.is_reached()):
            raise AclnnError("Both events must be recorded and reached. Record them, then synchronize.")
        return (second.seconds - first.seconds) * 1000


def _mark_of(event: object, name: str) -> _Mark | None:
    if not isinstance(event, Event):
        raise AclnnError(f"{name} is {event!r}. Pass a softcann.Event.")
    return event._mark
