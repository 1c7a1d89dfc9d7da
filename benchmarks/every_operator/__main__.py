"""Time every operator, small and large, beside PyTorch: `python -m benchmarks.every_operator`.

A warm call is both phases of `softcann.aclnn`, into outputs that exist. PyTorch runs in the same dtype, and
allocates its results. Planning is the first phase 1. Compiling is what the first phase 2 takes beyond a warm
call, so a kernel that an earlier operator compiled costs nothing. Results are checked against float64 first.

Growth is the large call's time over the small one's, divided by the growth of the work. Overheads keep it
below 1 for most operators, and one that does needless work rises above.
"""

import argparse
import csv
import re
import runpy
import statistics
import time
import timeit
from dataclasses import replace
from math import inf
from pathlib import Path

import numpy as np
import torch
from support.rows import Memory, Sample, assert_close

from benchmarks import machine
from benchmarks.timing import wait_until_idle
from softcann import aclnn

from . import TESTS
from .peers import peer_of
from .samples import LARGE, SMALL, sample_of, work_growth

SLOW = 5  # times PyTorch's time
FAST_GROWTH = 2
_INDEX_MAKERS = ("OneHot", "Randperm")  # which PyTorch's users call for int64
_TURN_SECONDS = 0.004
_ULPS = 2048  # of the largest result. The tests have the tight bounds, for their own shapes


def _turn(call, reset):
    """The best seconds of single calls. `reset` restores what a call updates, outside the timing."""
    wait_until_idle()
    timer, deadline = timeit.Timer(call, reset), time.perf_counter() + _TURN_SECONDS
    best = timer.timeit(1)
    while time.perf_counter() < deadline:
        best = min(best, timer.timeit(1))
    return best


def _members(argument):
    return argument if isinstance(argument, list) else [argument]


def _check(sample, outputs):
    """Random results have no reference, and singular vectors are fixed only up to their signs."""
    for output, expected in () if sample.row.judge else zip(outputs, sample.expected, strict=True):
        for got, wanted in zip(_members(output), _members(expected), strict=True):
            if wanted is not None:
                start = got.ravel()[: wanted.size].reshape(wanted.shape)
                assert_close(start, wanted, _ULPS if sample.row.ulps else 0, cancels=True)


class Ours:
    """One call of an operator. Making it runs it once, and checks its results."""

    def __init__(self, sample):
        name, self.arguments = sample.row.name, sample.call(Memory())
        self.plan, self.run = (getattr(aclnn, f"aclnn{name}{phase}") for phase in ("GetWorkspaceSize", ""))
        self.updated = [
            (array, array.copy())
            for parameter, argument in zip(sample.parameters, self.arguments, strict=True)
            for array in _members(argument)
            if parameter.is_read and parameter.is_written and array is not None
        ]
        start = time.perf_counter()
        size, executor = self.plan(*self.arguments)
        self.planning_seconds = time.perf_counter() - start
        self.workspace = np.ones(size, np.uint8) if size else None
        self.first_run_seconds = timeit.timeit(lambda: self.run(self.workspace, size, executor), number=1)
        _check(sample, sample.outputs(self.arguments))

    def call(self):
        self.run(self.workspace, *self.plan(*self.arguments))

    def reset(self):
        for array, original in self.updated:
            array[...] = original


class Timing:
    """The best times so far of one operator at one size."""

    def __init__(self, row, dtype, side):
        arguments = sample_of(row, dtype, side)
        if row.name.startswith("Normal"):  # out decides the shape, which the table's reference fixes
            row = replace(row, reference=lambda *_: torch.zeros(side, side))
        self.ours, self.peer = Ours(Sample(row, dtype, arguments)), peer_of(row, dtype, arguments)
        self.best = {each: inf for each in (self.ours, self.peer) if each}

    def take_turns(self):
        for each, seconds in self.best.items():
            self.best[each] = min(seconds, _turn(each.call, each.reset))

    @property
    def seconds(self):
        return self.best[self.ours]

    @property
    def slowdown(self):
        return self.peer and self.seconds / self.best[self.peer]

    def figures(self, size):
        seconds = {
            "planning": self.ours.planning_seconds,
            "compiling": max(self.ours.first_run_seconds - self.seconds, 0.0),
            "softcann": self.seconds,
            "pytorch": self.best.get(self.peer),
        }
        microseconds = {f"{size}_{name}_us": each and each * 1e6 for name, each in seconds.items()}
        return microseconds | {f"{size}_slowdown": self.slowdown}


def result_of(row, dtype, rounds):
    """One row of the CSV. An outlier gets three times the rounds, in case the machine was busy."""
    small, large = (Timing(row, dtype, side) for side in (SMALL, LARGE))
    for number in range(1, 3 * rounds + 1):
        small.take_turns()
        large.take_turns()
        growth = large.seconds / small.seconds / work_growth(row.name)
        is_outlier = growth >= FAST_GROWTH or max(small.slowdown or 0, large.slowdown or 0) >= SLOW
        if number >= rounds and not is_outlier:
            break
    figures = small.figures("small") | large.figures("large")
    return {"operator": row.name, "dtype": dtype} | figures | {"growth": growth}


def _line(result):
    times = (
        f"{size} {result[f'{size}_softcann_us']:9.1f} µs"
        + (f" {slowdown:6.2f}x" if (slowdown := result[f"{size}_slowdown"]) else " " * 8)
        for size in ("small", "large")
    )
    return f"{result['operator']:36} {result['dtype']:9} {'  '.join(times)}  growth {result['growth']:.2f}"


def summary(results):
    compared = [each for each in results if each["large_slowdown"]]
    print(f"\n{len(compared)} operators beside PyTorch, and {len(results) - len(compared)} by growth alone.")
    for size in ("small", "large"):
        for step in ("planning", "compiling"):
            times = [each[f"{size}_{step}_us"] / 1000 for each in results]
            print(f"{size} {step}: median {statistics.median(times):.1f} ms, most {max(times):.0f} ms")
        if slowdowns := {each["operator"]: each[f"{size}_slowdown"] for each in compared}:
            mean = statistics.geometric_mean(slowdowns.values())
            print(f"{size} calls: {mean:.2f} times PyTorch's time, as a geometric mean")
            _print_outliers(f"{size} calls that take {SLOW} times PyTorch's or more", slowdowns, SLOW)
    growths = {each["operator"]: each["growth"] for each in results}
    _print_outliers(f"growth of {FAST_GROWTH} or more", growths, FAST_GROWTH)


def _print_outliers(title, figures, least):
    names = sorted((name for name in figures if figures[name] >= least), key=figures.get, reverse=True)
    print(f"{title} ({len(names)}):", ", ".join(f"{name} {figures[name]:.1f}" for name in names) or "none")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", type=re.compile, default="", metavar="REGEX", help="only matching operators")
    parser.add_argument("--dtype", default="float32", help="for operators that take it (default: float32)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--csv", type=Path, metavar="FILE", help="save a row for each operator")
    options = parser.parse_args()
    print(machine.describe())
    table, results = runpy.run_path(str(TESTS / "ops/test_operators.py")), []
    others_at_start, start = machine.others_cpu_seconds(), time.perf_counter()
    for name, row in sorted(table["ROWS"].items()):
        if options.k.search(name):
            dtypes = ["int64"] if name in _INDEX_MAKERS else table["sampled_dtypes"](row)
            dtype = options.dtype if options.dtype in dtypes else dtypes[0]
            results.append(result_of(row, dtype, options.rounds))
            print(_line(results[-1]), flush=True)
    if not results:
        parser.error(f"no operator matches {options.k.pattern!r}")
    summary(results)
    share = (machine.others_cpu_seconds() - others_at_start) / (time.perf_counter() - start) / machine.CORES
    print(f"Other processes took {share:.0%} of the cores. Past a few percent, PyTorch's threads stall.")
    if options.csv:
        with options.csv.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(results[0])
            for result in results:
                writer.writerow(
                    f"{float(f'{x:.3g}'):g}" if isinstance(x, float) else x for x in result.values()
                )


if __name__ == "__main__":
    main()
