"""Best-of-batches timing, with the contenders interleaved."""

import threading
import time
from math import ceil, inf
from pathlib import Path
from timeit import Timer

SINGLE_THREADED = ("numpy", "numkong")
_BATCH_SECONDS = 0.001
_TURN_SECONDS = 0.012
_LONG_SECONDS = 0.03  # a call this long is steady: three rounds are enough


def _another_thread_runs():
    own = str(threading.get_native_id())
    states = (task / "stat" for task in Path("/proc/self/task").iterdir() if task.name != own)
    try:
        return any(state.read_text().rpartition(")")[2].split()[0] == "R" for state in states)
    except (FileNotFoundError, ProcessLookupError):  # a thread has just ended: look again
        return True


def wait_until_idle():
    """Thread pools spin for a while after their work, which would take a core from the next library."""
    deadline = time.monotonic() + 5
    while _another_thread_runs():
        if time.monotonic() > deadline:
            raise RuntimeError("a worker thread has been busy for 5 s with no work; is OMP_WAIT_POLICY set?")
        time.sleep(0.0005)


def _turn(call):
    """The best seconds a call over a few batches. The first, one call, wakes workers and fills the cache."""
    wait_until_idle()
    timer, deadline = Timer(call), time.perf_counter() + _TURN_SECONDS
    best = timer.timeit(1)
    for _ in range(3):
        if time.perf_counter() > deadline:
            break
        calls = ceil(_BATCH_SECONDS / best)
        best = min(best, timer.timeit(calls) / calls)
    return best


def _sits_out(contender, seconds, fastest, round_index):
    """Only a group's fastest matters, so one that is surely slower stops early.

    A woken worker sometimes shares a core with its caller for milliseconds, so a threaded library's short
    times prove nothing until the last round.
    """
    is_sure = seconds > _TURN_SECONDS or contender.library in SINGLE_THREADED
    return round_index > 0 and is_sure and seconds > (4 if round_index == 1 else 1.5) * fastest


def race(groups, rounds):
    """The best seconds a call of each (library, form) in `groups`, which are lists of contenders."""
    best = {each.key: inf for group in groups for each in group}
    for round_index in range(rounds):
        for group in groups:
            fastest = min((best[each.key] for each in group), default=inf)
            for each in group:
                is_settled = round_index >= 3 and best[each.key] > _LONG_SECONDS
                if not is_settled and not _sits_out(each, best[each.key], fastest, round_index):
                    best[each.key] = min(best[each.key], _turn(each.call))
    return best
