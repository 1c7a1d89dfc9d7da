"""Check a case's contenders, then time them."""

import subprocess
import sys
import time
from functools import cache
from math import inf

import numpy as np

from . import ceiling, ours, peers
from .cases import SIZES
from .machine import others_cpu_seconds
from .operands import Operands
from .results import Result
from .timing import SINGLE_THREADED, race

# Freeing one large block raises glibc's mmap threshold to its limit. Every long-lived process gets
# there; doing it now makes an allocating case take the same time whatever ran before it.
np.empty(31 * 2**20, np.uint8)

_LOAD_SAMPLES = []  # (when, others_cpu_seconds) at the start of each race
_FIRST_CASTS = {
    "softcann": "import numpy, softcann; softcann.cast(numpy.ones(100, 'float32'), 'float8_e4m3fn')",
    "torch": "import torch; torch.ones(100).to(torch.float8_e4m3fn)",
}


def _is_right(contender, operands):
    operands.reset()
    return contender.is_right(contender.call())


def _checked_ours(operands, mode):
    operands.reset()
    contender = ours.contender(operands, mode)
    if not contender.is_right(contender.call()):
        raise SystemExit(f"softcann's result is wrong: {operands.case.name}, {mode}, shape {operands.shape}")
    return contender


def _checked_peers(operands, mode, floors):
    """The peers' forms that give the expected bits, and the names of those that do not.

    `floors` has each form's seconds, scaled up from a smaller size, and the fastest peer is timed first:
    a single-threaded form that would lose to it even at twice that speed is not run.
    """
    operands.reset()
    forms = sorted(peers.contenders(operands, mode), key=lambda each: floors.get(each.key, 0))
    right, wrong, fastest = [], set(), inf
    for form in forms:
        if form.library in SINGLE_THREADED and floors.get(form.key, 0) > 2 * fastest:
            continue
        if not _is_right(form, operands):
            wrong.add(form.library)
            continue
        right.append(form)
        if floors and fastest == inf:
            (fastest,) = race([[form]], 1).values()
    return right, sorted(wrong)


def _watched_race(groups, rounds):
    """The race's times, and whether other processes disturbed it: they slow threaded contenders most."""
    _LOAD_SAMPLES.append((time.monotonic(), others_cpu_seconds()))
    seconds = race(groups, rounds)
    # The clock is too coarse for a short race, so look back a quarter of a second at least.
    older = (sample for sample in reversed(_LOAD_SAMPLES) if sample[0] < time.monotonic() - 0.25)
    start, others = next(older, _LOAD_SAMPLES[0])
    return seconds, others_cpu_seconds() - others > 0.03 + 0.3 * (time.monotonic() - start)


def _result(operands, size, mode, seconds, is_noisy, dropped=()):
    by_library = {}
    for (library, _), best in seconds.items():
        by_library[library] = min(best, by_library.get(library, inf))
    return Result(
        name=operands.case.name,
        size=size,
        mode=mode,
        elements=operands.out.size,
        bytes_moved=operands.bytes_read + operands.bytes_written,
        ours=by_library.pop("softcann"),
        copy=by_library.pop("copy"),
        peers=by_library,
        dropped=list(dropped),
        is_noisy=is_noisy,
    )


def against_peers(case, sizes, modes, rounds, with_peers):
    """Yield the case's result at each size, smallest first, in each mode."""
    seconds_per_element = {mode: {} for mode in modes}
    for size in sorted(sizes, key=SIZES.get):
        operands = Operands(case, SIZES[size])
        for mode in modes:
            floors = {key: best * SIZES[size] for key, best in seconds_per_element[mode].items()}
            own = _checked_ours(operands, mode)
            rivals, dropped = _checked_peers(operands, mode, floors) if with_peers else ([], [])
            zeroes = case.operator == "zero_"
            copies = ceiling.contenders(operands.bytes_read, operands.bytes_written, mode, zeroes=zeroes)
            seconds, is_noisy = _watched_race([[own], copies, rivals], rounds)
            if SIZES[size] >= SIZES["4M"]:  # below that, a call's fixed cost hides its speed
                seconds_per_element[mode] |= {key: best / SIZES[size] for key, best in seconds.items()}
            yield _result(operands, size, mode, seconds, is_noisy, dropped)


@cache
def _copy_seconds(read, written, mode):
    return race([ceiling.contenders(read, written, mode)], 5)


def against_copy(case, sizes, modes, rounds):
    """The same for the sweep, where pairs of equal widths share one timing of the copy."""
    for size in sizes:
        operands = Operands(case, SIZES[size])
        for mode in modes:
            seconds, is_noisy = _watched_race([[_checked_ours(operands, mode)]], rounds)
            copy = _copy_seconds(operands.bytes_read, operands.bytes_written, mode)
            yield _result(operands, size, mode, seconds | copy, is_noisy)


def startup(rounds):
    """The best seconds for the import plus the first cast, each in a new interpreter."""
    best = dict.fromkeys(_FIRST_CASTS, inf)
    for _ in range(rounds):
        for library, code in _FIRST_CASTS.items():
            script = f"from time import perf_counter as now; start = now(); {code}; print(now() - start)"
            best[library] = min(best[library], float(subprocess.check_output([sys.executable, "-c", script])))
    return best
