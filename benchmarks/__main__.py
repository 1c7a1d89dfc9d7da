"""Time softcann beside its peers and a plain copy. docs/performance.md gives the method."""

import argparse
import re
from pathlib import Path
from statistics import median

from . import machine
from .cases import CASES, MODES, SIZES, SWEEP
from .results import Run, format_ratio, format_seconds, goals, must_hold

_WORDS = {True: "ok", False: "MISS", None: "-"}


def _parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("-k", type=re.compile, default="", metavar="REGEX", help="only the cases whose names match")
    add("--sizes", nargs="+", choices=SIZES, help="these sizes in place of each case's own")
    add("--mode", choices=MODES, help="only with out=, or only allocating")
    add("--no-peers", action="store_true", help="time softcann and the copy alone")
    add("--sweep", action="store_true", help="all 484 Cast pairs against the copy alone")
    add("--rounds", type=int, choices=range(1, 101), metavar="N", help="default 5, or 3 in the sweep")
    add("--list", action="store_true", help="print the cases' names and stop")
    add("--json", type=Path, metavar="FILE", help="save the results for benchmarks.report")
    return parser.parse_args()


def _line(result):
    line = f"{result.name:<41} {result.size:>4} {result.mode[:5]:<5} {format_seconds(result.ours):>8}"
    line += f" {result.copy_share:>5.0%} of copy"
    noise = " (noisy)" if result.is_noisy else ""
    if not result.peers:
        speed = result.elements / result.ours / 1e9, result.bytes_moved / result.ours / 1e9
        return line + " {:>6.1f} elements/ns {:>4.0f} GB/s".format(*speed) + noise
    peer_seconds = result.peers[result.peer]
    line += (
        f" {result.peer:>7} {format_seconds(peer_seconds):>8} {format_ratio(peer_seconds / result.ours):>6}"
    )
    line += f"  must {_WORDS[result.holds]:<4} goal {_WORDS[result.meets_goal]:<4}"
    if result.rival != result.peer:
        line += f" ({result.rival} {format_ratio(result.ratio)})"
    if result.dropped:
        line += f" (other bits: {', '.join(result.dropped)})"
    return line.rstrip() + noise


def _print_verdicts(heading, verdicts, with_misses):
    if verdicts:
        print(f"\n{heading}")
    for verdict in verdicts:
        ratio = format_ratio(verdict.ratio)
        print(f"{verdict.title:<42} target {verdict.target:<5} got {ratio:<6} {verdict.outcome}")
        for result in verdict.misses if with_misses else ():
            print("   ", _line(result))


def _print_slowest(results):
    for size in dict.fromkeys(result.size for result in results):
        ranked = sorted((each for each in results if each.size == size), key=lambda each: each.copy_share)
        print(
            f"\nAt {size} the median is {median(each.copy_share for each in ranked):.0%} of the copy. Lowest:"
        )
        for result in ranked[:20]:
            print("   ", _line(result))


def main():
    arguments = _parse_arguments()
    cases = [case for case in (SWEEP if arguments.sweep else CASES) if arguments.k.search(case.name)]
    with_peers = not (arguments.sweep or arguments.no_peers)
    with_startup = with_peers and arguments.k.search("startup")
    if not cases and not with_startup:
        raise SystemExit("No case matches -k. --list prints their names.")
    if arguments.list:
        print(*(case.name for case in cases), *["startup"] * bool(with_startup), sep="\n")
        return

    machine.level_the_field()
    from . import measure  # imports the libraries, which read their switches once

    run = Run(machine.describe())
    print("{processor}, {cores} cores, kernels for {target}".format(**run.machine))
    rounds = arguments.rounds or (3 if arguments.sweep else 5)
    for case in cases:
        sizes = [size for size in arguments.sizes or case.sizes if SIZES[size] >= case.fewest_elements]
        if arguments.sweep:
            results = measure.against_copy(case, sizes, [arguments.mode or "out"], rounds)
        else:
            modes = [mode for mode in case.modes if arguments.mode in (mode, None)]
            results = measure.against_peers(case, sizes, modes, rounds, with_peers) if modes else ()
        for result in results:
            run.results.append(result)
            print(_line(result), flush=True)
    if with_startup:
        run.startup = measure.startup(min(rounds, 3))
        print("startup:", ", ".join(f"{name} {format_seconds(time)}" for name, time in run.startup.items()))

    _print_verdicts("Must hold (geometric means)", must_hold(run), with_misses=True)
    _print_verdicts("Goal", goals(run), with_misses=False)
    if arguments.sweep:
        _print_slowest(run.results)
    if noisy := sum(result.is_noisy for result in run.results):
        print(f"\nOther processes disturbed {noisy} of {len(run.results)} timings: run those again.")
    if arguments.json:
        run.save(arguments.json)


if __name__ == "__main__":
    main()
