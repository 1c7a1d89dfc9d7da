"""Streams, which run work in order on a thread of their own, and events, which mark points in them.

Ctrl-C can interrupt a caller between any two calls. So callers change shared state in single steps, and
wait on locks of their own: `threading.Event` holds a lock that an interrupt can leave held.
"""

import atexit
import logging
import os
import sys
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

from softcann.backends import llvm
from softcann.errors import AclnnError

_log = logging.getLogger("softcann")


class _Failure:
    """An exception from queued work. It is raised to the first caller who waits, or else logged."""

    def __init__(self, error: BaseException | None = None) -> None:
        self.error = error  # None once it has been raised
        self.is_logged = False
        self.key = object()  # in `_unraised`, which must not keep the traceback's tensors alive

    def raise_once(self) -> None:
        error, self.error = self.error, None
        _unraised.pop(self.key, None)
        if error is not None:
            raise error

    def log(self) -> None:
        if self.error is not None and not self.is_logged:
            self.is_logged = True
            _log.error(
                "Work on a softcann.Stream failed, and no synchronize() raised it.", exc_info=self.error
            )


_NO_FAILURE = _Failure()
_unraised: dict[object, str] = {}  # the messages of the failures that a synchronize() is yet to raise


class _Task:
    """An entry in a stream's queue. One with no work is the point that an event records."""

    __slots__ = ("end_seconds", "failure", "waiters", "work", "worker")

    def __init__(self, worker: "_Worker | None", work: Callable[[], object] | None = None) -> None:
        self.worker, self.work = worker, work
        self.end_seconds: float | None = None
        self.failure = _NO_FAILURE  # of this task, or of an earlier one on its stream
        self.waiters: list[threading.Lock] = []

    @property
    def is_done(self) -> bool:
        return self.end_seconds is not None

    def finish(self, failure: _Failure) -> None:
        self.work, self.failure = None, failure  # the work holds tensors
        self.end_seconds = time.perf_counter()
        for waiter in self.waiters.copy():
            waiter.release()

    def wait(self, timeout: float | None = None) -> bool:
        if self.is_done:
            return True
        if self.worker and self.worker.thread is threading.current_thread():
            raise AclnnError(
                "Work on a stream cannot wait for that stream. Submit what follows as more work."
            )
        limit = -1 if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX)
        waiter = threading.Lock()
        waiter.acquire()
        self.waiters.append(waiter)
        try:
            return self.is_done or waiter.acquire(timeout=limit)
        finally:
            self.waiters.remove(waiter)


class _Worker:
    """A stream's queue and thread. The thread refers only to this, so that the Stream can be collected."""

    def __init__(self, failure: _Failure) -> None:
        self.tasks: deque[_Task] = deque()  # each leaves only once it is done
        self.wake_ups: SimpleQueue[bool] = SimpleQueue()  # False ends the thread
        self.failure = failure
        self.is_orphaned = False  # the process has forked, and the thread stayed with the parent
        self.thread = threading.Thread(target=self._serve, name="softcann stream", daemon=True)
        _workers.add(self)
        self.thread.start()

    def _serve(self) -> None:
        while self.wake_ups.get():
            while self.tasks:
                self._run(self.tasks[0])
                self.tasks.popleft()
        self.failure.log()

    def _run(self, task: _Task) -> None:
        try:
            if task.work:
                task.work()
        except BaseException as error:  # sys.exit too, which would end this thread
            failure = _Failure(error)
            if self.failure.error is None:
                _unraised[failure.key] = traceback.format_exception_only(error)[-1].strip()
            self.fail(failure)
        task.finish(self.failure)

    def fail(self, failure: _Failure) -> None:
        """Keep a failure for the next caller who waits. One that follows it is logged at once."""
        if self.failure.error is None:
            self.failure = failure
        elif failure is not self.failure:
            failure.log()

    def put(self, task: _Task) -> None:
        try:
            self.tasks.append(task)
        finally:
            self.wake_ups.put(True)  # even if Ctrl-C comes between the two

    def last_unfinished(self) -> _Task | None:
        try:
            task = self.tasks[-1]
        except IndexError:
            return None
        return None if task.is_done else task


_workers: weakref.WeakSet[_Worker] = weakref.WeakSet()
_is_exiting = False
_finalizer: Any = None  # of `multiprocessing`, which drops it as a child starts


def _finish_queued_work() -> None:
    """At exit, wait for all streams. Their threads stay, since later exit handlers may queue more."""
    global _is_exiting
    _is_exiting = True
    while unfinished := [task for worker in list(_workers) if (task := worker.last_unfinished())]:
        unfinished[0].wait()
    for worker in list(_workers):
        worker.failure.log()
    if messages := list(_unraised.values()):
        from softcann.runtime.journal import record_stream_failure  # seldom needed, so not imported at start

        record_stream_failure(messages[0])


def _finish_before_child_exits() -> None:
    """Finish queued work in a child of `multiprocessing`, which runs finalizers but no exit handlers."""
    global _finalizer
    if not (_finalizer and _finalizer.still_active()) and (util := sys.modules.get("multiprocessing.util")):
        _finalizer = util.Finalize(None, _finish_queued_work, exitpriority=100)  # before its queues close


def _orphan_workers() -> None:
    """In a forked child, fail all unfinished work: the streams' threads stayed with the parent."""
    global _is_exiting
    _is_exiting = False
    _unraised.clear()
    for worker in _workers:
        worker.is_orphaned = True
        if worker.last_unfinished():
            worker.failure = _Failure(
                AclnnError(
                    "This process was forked while the stream had unfinished work, which only the parent "
                    "finishes. Synchronize the stream before forking."
                )
            )
        worker.failure.is_logged = True  # a child that never waits for this work has lost nothing
        for task in worker.tasks:
            if not task.is_done:
                task.waiters.clear()
                task.finish(worker.failure)
    _workers.clear()


class _CompilerStop:
    """Keeps daemon threads out of LLVM once Python exits, or its static destructors would crash them.

    An exit handler may still wait for a thread that compiles. So this acts when `atexit` drops its
    reference, which is after the last handler.
    """

    is_exiting = False  # `multiprocessing` also drops the handlers, as a child starts

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if self.is_exiting:
            llvm.LOCK.acquire()


atexit.register(_CompilerStop())
weakref.finalize(_workers, _finish_queued_work)  # at exit
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_orphan_workers)


class Stream:
    """A queue of work, which runs in order. Work that is still queued at exit is finished first."""

    _worker: _Worker

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        failure = self._worker.failure if hasattr(self, "_worker") else _NO_FAILURE
        worker = _Worker(failure)
        weakref.finalize(self, worker.wake_ups.put, False).atexit = False
        self._worker = worker

    def _live_worker(self) -> _Worker:
        if self._worker.is_orphaned:
            self._start()
        return self._worker

    def submit(self, work: Callable[[], object]) -> None:
        """Queue a call, and return at once. It runs under the caller's chip and other context variables."""
        if not callable(work):
            raise AclnnError(f"work is {work!r}. Pass a function that takes no arguments.")
        _finish_before_child_exits()
        worker = self._live_worker()
        worker.put(_Task(worker, partial(copy_context().run, work)))
        if _is_exiting and all(each.thread is not threading.current_thread() for each in list(_workers)):
            _finish_queued_work()  # nothing else is left to wait for it

    def _mark(self) -> _Task:
        """A task that is done once all the work queued so far is."""
        worker = self._live_worker()
        mark = _Task(worker)
        if worker.last_unfinished():
            worker.put(mark)
        else:
            mark.finish(worker.failure)
        return mark

    def query(self) -> bool:
        """Whether all queued work is done."""
        return not self._worker.last_unfinished()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the queued work, at most `timeout` seconds. If it is done, raise its first failure."""
        worker = self._worker
        if (last := worker.last_unfinished()) and not last.wait(timeout):
            return False
        worker.failure.raise_once()
        return True

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for the queued work, and raise its first failure, or `TimeoutError` if time runs out."""
        if not self.wait(timeout):
            raise TimeoutError(f"The stream still has work after {timeout} seconds.")

    def wait_event(self, event: "Event") -> None:
        """Hold later work back until the event is reached. A failure before the event carries over."""
        mark = _mark_of(event, "event")
        if mark and (not mark.is_done or mark.failure.error is not None):
            self.submit(partial(_follow, mark, self._live_worker()))


def _follow(mark: _Task, worker: _Worker) -> None:
    """Wait for another stream's mark, and take over its failure."""
    mark.wait()
    worker.fail(mark.failure)


def check_stream(stream: object) -> None:
    if not isinstance(stream, Stream | None):
        raise AclnnError(f"stream is {stream!r}. Pass a softcann.Stream, or None to act at once.")


class Event:
    """A point in a stream. One that was never recorded counts as reached."""

    def __init__(self) -> None:
        self._mark: _Task | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the end of the work queued so far; with no stream, this moment."""
        check_stream(stream)
        mark = stream._mark() if stream else _Task(None)
        if not stream:
            mark.finish(_NO_FAILURE)
        self._mark = mark

    def query(self) -> bool:
        return self._mark is None or self._mark.is_done

    def synchronize(self) -> None:
        """Wait for the work before the event, and raise its first failure."""
        if mark := self._mark:
            mark.wait()
            mark.failure.raise_once()

    def elapsed_time(self, end: "Event") -> float:
        """Milliseconds from this event to `end`."""
        first, second = (mark.end_seconds if mark else None for mark in (self._mark, _mark_of(end, "end")))
        if first is None or second is None:
            raise AclnnError("Both events must be recorded and reached. Record them, then synchronize.")
        return (second - first) * 1000


def _mark_of(event: object, name: str) -> _Task | None:
    if not isinstance(event, Event):
        raise AclnnError(f"{name} is {event!r}. Pass a softcann.Event.")
    return event._mark
