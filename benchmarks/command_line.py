"""Time `softcann cast` on a large file, beside a file copy and the usual NumPy script.

    python -m benchmarks.command_line [--megabytes 1024] [--folder DIR]

Each figure is the best of a few whole processes, start-up included, with the input in the page cache.
"""

import argparse
import filecmp
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import machine

_SOFTCANN = ["-m", "softcann"]
_COPY = "import shutil, sys; shutil.copyfile(*sys.argv[1:])"
_NUMPY = "import sys, numpy, {0}; numpy.load(sys.argv[1]).astype({0}.{1}, order='C').tofile(sys.argv[2])"
_CREATE = """
import sys, numpy
values = numpy.random.default_rng(0).standard_normal((int(sys.argv[3]) * 16, 16384), numpy.float32)
numpy.save(sys.argv[1], values)
numpy.save(sys.argv[2], values.T)
"""
# The target, the module that NumPy needs for it, and whether the input is in Fortran order.
_CASES = (
    ("float16", "numpy", False),
    ("bfloat16", "ml_dtypes", False),
    ("float8_e4m3fn", "ml_dtypes", False),
    ("hifloat8", "en_dtypes", False),
    ("float16", "numpy", True),
)


def run(*arguments):
    """The wall seconds, processor seconds and peak megabytes of one Python process."""
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    started = time.perf_counter()
    child = os.posix_spawn(
        sys.executable, [sys.executable, *map(str, arguments)], os.environ, file_actions=quiet
    )
    _, status, usage = os.wait4(child, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def best(output, *arguments, rounds):
    def once():
        output.unlink(missing_ok=True)
        os.sync()  # or this run would wait for the disk to take the last one's output
        return run(*arguments)

    wall, processor, megabytes = map(min, zip(*(once() for _ in range(rounds)), strict=True))
    return f"{wall:.2f} s wall, {processor:.2f} s processor, {megabytes:,.0f} MiB"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--megabytes", type=int, default=1024, help="of the float32 input")
    parser.add_argument("--folder", help="on the disk to measure")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"{machine.describe()['processor']}, {machine.CORES} cores; {options.megabytes} MiB of float32\n")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        rows, columns, ours, theirs = (
            Path(folder, name) for name in ("c.npy", "f.npy", "ours.bin", "theirs.bin")
        )
        run("-c", _CREATE, rows, columns, options.megabytes)
        print("| To | softcann | NumPy |\n| --- | --- | --- |")
        for target, module, is_fortran in _CASES:
            source = columns if is_fortran else rows
            cells = (
                best(ours, *_SOFTCANN, "cast", source, ours, "--to", target, rounds=options.rounds),
                best(theirs, "-c", _NUMPY.format(module, target), source, theirs, rounds=options.rounds),
            )
            if not filecmp.cmp(ours, theirs, shallow=False):
                raise RuntimeError(f"the two results differ for {target}")
            print(f"| {target}{', from Fortran order' * is_fortran} | {' | '.join(cells)} |", flush=True)
        print(f"\nCopying the input: {best(ours, '-c', _COPY, rows, ours, rounds=options.rounds)}")
        print(f"`softcann --version`: {best(ours, *_SOFTCANN, '--version', rounds=options.rounds)}")


if __name__ == "__main__":
    main()
