"""Write saved benchmark runs into docs/performance.md and draw docs/performance.svg."""

import argparse
import re
from pathlib import Path
from statistics import median

from . import chart
from .cases import SIZES
from .results import LARGE_ROWS, Run, format_ratio, format_seconds, goals, must_hold

_NAMES = {"numpy": "NumPy", "torch": "PyTorch", "jax": "JAX", "numkong": "NumKong"}


def _table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))


def _verdict_table(heading, judge, runs):
    columns = [{verdict.title: verdict for verdict in judge(run)} for run in runs.values()]

    def cell(verdict):
        return f"{format_ratio(verdict.ratio)}, {verdict.outcome}" if verdict else "not run"

    rows = [
        [title, verdict.target, *(cell(column.get(title)) for column in columns)]
        for title, verdict in columns[0].items()
    ]
    return _table([heading, "Target", *runs], rows)


def _summary(runs):
    host = runs["Host"]
    machine = host.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [
        f"Measured on {machine['cores']} cores of {machine['processor']} "
        f"({', '.join(machine['vectors'])}), with {versions}.",
        "![softcann's speed over the fastest peer's, for each case](performance.svg)",
        "A ratio is the peer's time over softcann's; for several cases it is their geometric mean.",
        _verdict_table("Must hold", must_hold, runs),
        _verdict_table("Goal", goals, runs),
    ]
    if host.startup:
        ours, torch = (format_seconds(host.startup[name]) for name in ("softcann", "torch"))
        parts.append(f"The import and the first cast take {ours}, and PyTorch's take {torch}.")
    return "\n\n".join(parts)


def _all_cases(run):
    sizes = sorted({result.size for result in run.results}, key=SIZES.get)
    cells = {}
    for result in run.results:
        cell = format_seconds(result.ours)
        if result.peers:
            cell += f", {format_ratio(result.peers[result.peer] / result.ours)} {_NAMES[result.peer]}"
        if result.is_large:
            cell += f", {result.copy_share:.0%}"
        cells.setdefault((result.name, result.mode), {})[result.size] = cell
    rows = [
        [f"`{name}`", mode, *(by_size.get(size, "") for size in sizes)]
        for (name, mode), by_size in cells.items()
    ]
    legend = (
        "Each cell has softcann's time, its ratio to the fastest peer, and its share of the copy's speed."
    )
    return f"{legend}\n\n{_table(['Case', 'Mode', *sizes], rows)}"


def _lost(run):
    """Cases from 256K up where a peer is faster, and any that miss their row."""
    lost = [
        each for each in run.results if each.row and (not each.holds or (each.is_large and each.ratio < 1))
    ]
    rows = [
        [
            f"`{result.name}`",
            result.size,
            result.mode,
            f"{format_ratio(result.ratio)} {_NAMES[result.rival]}",
            f"{result.copy_share:.0%}" if result.is_large else "",
            f"{result.row.ratio}x, {'holds' if result.holds else '**misses**'}",
        ]
        for result in sorted(lost, key=lambda result: result.ratio / result.row.ratio)
    ]
    return _table(["Case", "Size", "Mode", "Ratio", "Share of the copy", "Target"], rows) if rows else "None."


def _losses(runs):
    parts = []
    for title, run in runs.items():
        small = [result for result in run.results if not result.is_large and result.peers]
        slower = [result for result in small if result.ours > result.peers[result.peer]]
        parts += [f"### {title}", _lost(run)]
        if slower:
            winners = ", ".join(sorted({_NAMES[result.peer] for result in slower}))
            gap = format_seconds(median(result.ours - result.peers[result.peer] for result in slower))
            parts.append(
                f"Below 256K elements a peer ({winners}) is faster in {len(slower)} of {len(small)} cases, "
                f"by a median of {gap} a call."
            )
    return "\n\n".join(parts)


def _sweep(sweeps):
    rows = []
    for run in sweeps:
        for size in dict.fromkeys(result.size for result in run.results):
            ranked = sorted((each for each in run.results if each.size == size), key=lambda r: r.copy_share)
            middle = median(result.copy_share for result in ranked)
            lowest = ", ".join(f"`{each.name.split()[1]}` {each.copy_share:.0%}" for each in ranked[:5])
            rows.append([run.machine["target"], size, str(len(ranked)), f"{middle:.0%}", lowest])
    return _table(["Kernels", "Size", "Pairs", "Median share of the copy", "Lowest"], rows)


def _replace(page, marker, text):
    block = re.compile(rf"(<!-- {marker} -->\n).*?(<!-- /{marker} -->)", re.DOTALL)
    page, count = block.subn(lambda match: f"{match[1]}{text}\n{match[2]}", page)
    if count != 1:
        raise SystemExit(f"The page needs one pair of <!-- {marker} --> and <!-- /{marker} --> lines.")
    return page


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    add = parser.add_argument
    add("file", type=Path, help="a run saved by python -m benchmarks --json")
    add("--avx2", type=Path, metavar="FILE", help="a run with SOFTCANN_TARGET=x86-64-v3")
    add("--sweep", type=Path, nargs="+", default=[], metavar="FILE", help="runs with --sweep")
    add("--page", type=Path, default=Path(__file__).parents[1] / "docs/performance.md")
    arguments = parser.parse_args()

    runs = {"Host": Run.load(arguments.file)}
    if not any(result.row in LARGE_ROWS for result in runs["Host"].results):
        raise SystemExit(f"{arguments.file} has no case from 256K elements up that was timed beside a peer.")
    if arguments.avx2:
        runs["AVX2"] = Run.load(arguments.avx2)
        if runs["AVX2"].machine["target"] != "x86-64-v3":
            raise SystemExit(f"{arguments.avx2} was not run with SOFTCANN_TARGET=x86-64-v3.")
    sweeps = [Run.load(path) for path in arguments.sweep]

    page = arguments.page.read_text()
    page = _replace(page, "summary", _summary(runs))
    page = _replace(page, "sweep", f"### All 484 Cast pairs\n\n{_sweep(sweeps)}" if sweeps else "")
    page = _replace(page, "losses", _losses(runs))
    page = _replace(page, "cases", _all_cases(runs["Host"]))
    chart.draw(runs["Host"], arguments.page.with_name("performance.svg"))
    arguments.page.write_text(page)


if __name__ == "__main__":
    main()
