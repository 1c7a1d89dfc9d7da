"""Streams and events."""

import contextvars
import gc
import itertools
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from support.calls import INVALID, refused
from support.processes import PATIENCE_SECONDS, python

import softcann as sc
from softcann import aclnn


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


@pytest.fixture
def held(gate):
    """A stream that does nothing until the gate opens."""
    stream = sc.Stream()
    stream.submit(lambda: gate.wait(PATIENCE_SECONDS))
    return stream


def queue(stream, name, *arguments):
    size, executor = getattr(aclnn, f"aclnn{name}GetWorkspaceSize")(*arguments)
    getattr(aclnn, f"aclnn{name}")(None, size, executor, stream)
    return executor


def test_phase_two_returns_before_the_work_is_done(held, gate):
    x = np.float32([0.5])
    executor = queue(held, "InplaceCeil", x)
    assert not held.query()
    with refused(INVALID):
        aclnn.aclnnInplaceCeil(None, 0, executor, held)
    assert x[0] == 0.5
    gate.set()
    held.synchronize()
    assert held.query()
    assert x[0] == 1


def test_work_runs_in_order(held, gate):
    chain = [np.float32([2.5]), *(np.zeros(1, dtype) for dtype in ["float64", "float16"] * 50)]
    for x, out in zip(chain, chain[1:], strict=False):  # noqa: RUF007
        queue(held, "Cast", x, out.dtype, out)
    queue(held, "InplaceZero", chain[0])
    gate.set()
    held.synchronize()
    assert (chain[0][0], chain[-1][0]) == (0, 2.5)


def test_a_stream_does_not_wait_for_another(held):
    x, other = np.float32([0.5]), sc.Stream()
    queue(other, "InplaceCeil", x)
    other.synchronize()
    assert x[0] == 1
    assert not held.query()


def test_queued_work_keeps_the_addresses_it_was_given(held, gate):
    x, outs = np.float32([1, 2]), np.zeros((3, 2), np.float16)
    out = outs[0]
    _, executor = aclnn.aclnnCastGetWorkspaceSize(x, sc.float16, out)
    aclnn.aclSetAclOpExecutorRepeatable(executor)
    for row in range(3):
        aclnn.aclSetInputTensorAddr(executor, 0, x, x + row)
        aclnn.aclSetOutputTensorAddr(executor, 0, out, outs[row])
        aclnn.aclnnCast(None, 0, executor, held)
    aclnn.aclDestroyAclOpExecutor(executor)
    gate.set()
    held.synchronize()
    assert outs.tolist() == [[1, 2], [2, 3], [3, 4]]


def test_queued_work_holds_its_memory_and_then_lets_go(held, gate):
    x, out = np.float32([1.5]), np.zeros(1, np.float32)
    alive = weakref.ref(x)
    queue(held, "Ceil", x, out)
    del x
    gc.collect()
    assert alive() is not None
    gate.set()
    held.synchronize()
    gc.collect()
    assert (out[0], alive()) == (2, None)


def test_queued_steps_are_recorded(held, gate):
    with sc.use_chip("910B"), sc.record_steps() as steps:
        queue(held, "InplaceCeil", np.float64([0.5]))
        gate.set()
        held.synchronize()
    assert ("Ceil", "aicpu") in [(step.name, step.unit) for step in steps]


def test_synchronising_raises_the_first_failure_once_and_logs_the_next(caplog):
    stream, x = sc.Stream(), np.float32([0.5])
    stream.submit(lambda: 1 / 0)
    stream.submit(lambda: {}["second"])
    with pytest.raises(ZeroDivisionError):
        stream.synchronize()
    queue(stream, "InplaceCeil", x)
    stream.synchronize()
    assert x[0] == 1
    assert [record.exc_info[0] for record in caplog.records] == [KeyError]


def test_a_failure_reaches_a_stream_that_waits_for_a_later_event():
    stream, other, event = sc.Stream(), sc.Stream(), sc.Event()
    stream.submit(lambda: 1 / 0)
    event.record(stream)
    other.wait_event(event)
    with pytest.raises(ZeroDivisionError):
        other.synchronize()
    assert event.query()
    stream.synchronize()


def test_an_event_orders_two_streams(held, gate):
    x, out, event, other = np.float32([0.5]), np.zeros(1, np.int32), sc.Event(), sc.Stream()
    queue(held, "InplaceCeil", x)
    event.record(held)
    other.wait_event(event)
    queue(other, "Cast", x, sc.int32, out)
    time.sleep(0.05)  # long enough for a stream that ignored the event to run
    assert not event.query()
    assert not other.query()
    gate.set()
    other.synchronize()
    assert event.query()
    assert out[0] == 1


def test_a_wait_is_for_the_recording_made_before_it(held, gate):
    event, waiting, idle = sc.Event(), sc.Stream(), sc.Stream()
    event.record(held)
    waiting.wait_event(event)
    event.record(idle)
    event.synchronize()
    time.sleep(0.05)
    assert not waiting.query()
    gate.set()
    waiting.synchronize()


def test_nothing_waits_for_an_event_that_was_never_recorded():
    stream, event = sc.Stream(), sc.Event()
    stream.wait_event(event)
    stream.synchronize()
    event.synchronize()
    with refused():
        event.elapsed_time(event)


def test_elapsed_time_is_in_milliseconds():
    stream, start, end = sc.Stream(), sc.Event(), sc.Event()
    began = time.perf_counter()
    start.record(stream)
    stream.submit(lambda: time.sleep(0.02))
    end.record(stream)
    end.synchronize()
    assert 19 <= start.elapsed_time(end) <= (time.perf_counter() - began) * 1000


def test_dropped_streams_finish_their_work_and_leave_no_threads():
    before = set(threading.enumerate())
    arrays = [np.float32([0.5]) for _ in range(20)]
    for x in arrays:
        queue(sc.Stream(), "InplaceCeil", x)
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()
    assert [x[0] for x in arrays] == [1] * 20


def test_work_that_exits_or_waits_for_its_own_stream_fails_and_the_stream_goes_on():
    stream, done = sc.Stream(), []
    for work, failure in ((sys.exit, SystemExit), (stream.synchronize, sc.AclnnError)):
        stream.submit(work)
        stream.submit(lambda: done.append(True))
        with pytest.raises(failure):
            stream.synchronize(PATIENCE_SECONDS)
    assert done == [True, True]


def test_work_that_is_queued_during_exit_runs():
    script = """
import atexit, time
atexit.register(lambda: (stream.submit(lambda: print("handler")), stream.synchronize()))
import softcann
stream = softcann.Stream()
stream.submit(lambda: (time.sleep(0.2), stream.submit(lambda: print("second"))))
"""
    assert python("-c", script).stdout.split() == ["second", "handler"]


def test_submitted_work_keeps_the_chip_the_step_record_and_other_context(held, gate):
    setting, seen = contextvars.ContextVar("setting"), []
    setting.set("at submission")
    with sc.use_chip("310P"), sc.record_steps() as steps:
        held.submit(lambda: seen.extend([sc.cast(np.float32(1e6), "float16").tolist(), setting.get()]))
    setting.set("later")
    held.submit(lambda: seen.append(sc.cast(np.float32(1e6), "float16").tolist()))
    gate.set()
    held.synchronize()
    assert seen == [65504, "at submission", np.inf]
    assert [step.name for step in steps] == ["Cast"]


@pytest.mark.parametrize("is_recorded_late", [False, True])
def test_an_event_raises_only_the_failures_before_it(held, gate, is_recorded_late):
    before, after = sc.Event(), sc.Event()
    before.record(held)
    held.submit(lambda: 1 / 0)
    if is_recorded_late:
        gate.set()
        while not held.query():
            time.sleep(0.001)
    after.record(held)
    gate.set()
    before.synchronize()
    with pytest.raises(ZeroDivisionError):
        after.synchronize()
    held.synchronize()


def test_wait_times_out_and_then_raises_the_failure(held, gate):
    held.submit(lambda: 1 / 0)
    assert [held.wait(seconds) for seconds in (-1, 0, 0.001)] == [False] * 3
    with pytest.raises(TimeoutError):
        held.synchronize(0)
    gate.set()
    with pytest.raises(ZeroDivisionError):
        held.wait(np.inf)


def test_work_cannot_wait_for_a_later_event_of_its_own_stream(held, gate):
    event = sc.Event()
    held.submit(event.synchronize)
    event.record(held)
    gate.set()
    with refused(naming=["cannot wait"]):
        held.synchronize(PATIENCE_SECONDS)


def test_only_functions_are_submitted():
    with refused(naming=["function"]):
        sc.Stream().submit(None)


def test_a_failure_that_nobody_waits_for_is_printed_once():
    script = """
import softcann
kept = softcann.Stream()
kept.submit(lambda: 1 / 0)
softcann.Stream().submit(lambda: {}["dropped"])
"""
    errors = python("-c", script).stderr
    assert (errors.count("ZeroDivisionError"), errors.count("KeyError: 'dropped'")) == (1, 1)


def test_an_exit_handler_need_not_wait_for_its_work():
    script = """
import atexit, time
atexit.register(lambda: stream.submit(lambda: (time.sleep(0.1), print("done"))))
import softcann
stream = softcann.Stream()
"""
    assert python("-c", script).stdout == "done\n"


def test_exit_waits_for_a_daemon_thread_that_compiles():
    """The handler runs after softcann's own, so other threads must be able to compile until then."""
    script = """
import atexit, threading, time
atexit.register(lambda: (work.set(), began.wait()))
import softcann
from softcann.backends import llvm
work, began = threading.Event(), threading.Event()

def compile_slowly():
    work.wait()
    with llvm.LOCK:
        began.set()
        time.sleep(0.3)
        print("compiled", flush=True)

threading.Thread(target=compile_slowly, daemon=True).start()
"""
    assert python("-c", script).stdout == "compiled\n"


def interrupt_at(step, action):
    """Raise KeyboardInterrupt at one of the places where Python handles signals: a call's start or end."""
    steps = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(steps) == step and frame.f_code.co_name != "interrupt_at":
            raise KeyboardInterrupt

    try:
        gc.disable()  # or a finalizer could take the interrupt
        sys.setprofile(profile)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        gc.enable()
    return False


def test_ctrl_c_at_any_point_leaves_the_streams_working():
    stream, other, event = sc.Stream(), sc.Stream(), sc.Event()

    def use():
        stream.submit(lambda: time.sleep(0.002))
        event.record(stream)
        other.wait_event(event)
        event.synchronize()
        other.synchronize()

    for step in itertools.count():
        was_interrupted = interrupt_at(step, use)
        assert stream.wait(30) and other.wait(30), step
        assert stream.query() and other.query() and event.query(), step
        if not was_interrupted:
            break
    assert step > 20


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_child_of_multiprocessing_finishes_its_work_and_reports_its_failures(tmp_path):
    (tmp_path / "program.py").write_text("""
import multiprocessing, threading, time, softcann
inherited = softcann.Stream()

def child(results):
    for name, stream in (("inherited", inherited), ("new", softcann.Stream())):
        stream.submit(lambda name=name: (time.sleep(0.1), results.put(name)))
    inherited.submit(lambda: 1 / 0)
    late = lambda: (time.sleep(0.05), print("late", flush=True))
    threading.Timer(0.2, inherited.submit, [late]).start()

if __name__ == "__main__":
    for method in ("fork", "forkserver", "spawn"):
        context = multiprocessing.get_context(method)
        results = context.Queue()
        process = context.Process(target=child, args=[results])
        process.start()
        process.join()
        print(*sorted(results.get() for _ in range(2)), flush=True)
""")
    done = python(tmp_path / "program.py")
    assert done.stdout.split() == ["late", "inherited", "new"] * 3
    assert done.stderr.count("ZeroDivisionError") == 3


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_child_is_told_that_its_parents_unfinished_work_is_missing():
    script = """
import os, threading, softcann
gate, stream, event = threading.Event(), softcann.Stream(), softcann.Event()
stream.submit(gate.wait)
event.record(stream)
for wait in (stream.synchronize, event.synchronize, None):
    if not os.fork():
        stream.submit(lambda: None)
        try:
            wait and wait()
        except softcann.AclnnError as error:
            print(error)
        stream.synchronize() if wait else None
        raise SystemExit
    assert os.wait()[1] == 0
gate.set()
stream.synchronize()
"""
    done = python("-W", "ignore::DeprecationWarning", "-c", script)
    assert (done.stdout.count("before forking"), done.stderr) == (2, "")
