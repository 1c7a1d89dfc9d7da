"""Run PyTorch's operator database through torch_npu on softcann, and compare each entry with the CPU.

    python tools/op_db.py                          # every entry in float32, on 910B
    python tools/op_db.py sum nn.functional.pad    # those whose names match, as patterns
    python tools/op_db.py --dtype bfloat16 int64 --mode strided gradients

It needs the clients' environment (`make test-clients`). An entry's verdict is the worst of its samples':

    agrees       every sample that torch_npu takes gives the CPU's result
    fallback     the same, but torch_npu computes some of it on the CPU
    unsupported  torch_npu itself takes none of its samples
    refused      softcann refuses a sample, as its lists say that the chip would
    missing      an operator is not implemented
    differs      a value, a shape or a dtype is not the CPU's
    crashes      the process died or hung, or an operator failed with no refusal

It fails if an entry differs, crashes or is missing with no cause in op_db_causes.toml.
"""

import argparse
import fnmatch
import itertools
import json
import random
import sys
import tomllib
from collections import Counter
from pathlib import Path

from workers import collect, key_of, read_progress, record

VERDICTS = ("agrees", "fallback", "unsupported", "refused", "missing", "differs", "crashes")
FAILURES = ("missing", "differs", "crashes")
CAUSES = tomllib.loads(Path(__file__).with_name("op_db_causes.toml").read_text(encoding="utf-8"))


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=["*"])
    parser.add_argument("--chip", default="910B")
    parser.add_argument("--dtype", nargs="+", default=["float32"])
    parser.add_argument("--mode", nargs="+", default=["plain"], choices=["plain", "strided", "gradients"])
    parser.add_argument("--samples", type=int, help="at most so many of each entry's, evenly spread")
    parser.add_argument("--part", type=int, help="only a seeded choice of so many entries")
    parser.add_argument("--json", type=Path, help="write each entry's verdict here")
    parser.add_argument("--progress", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args(arguments)


def cause_of(case):
    for group in CAUSES["group"]:
        is_named = any(fnmatch.fnmatchcase(case["name"], each) for each in group["entries"])
        if is_named and all(case[key] in group.get(f"{key}s", [case[key]]) for key in ("dtype", "mode")):
            return group["cause"]
    return None


def work(options):
    """Inside `softcann run`: judge the entries that are not in the progress file."""
    from op_db_judging import entries, judge

    done = read_progress(options.progress)
    chosen = {
        name: entry
        for name, entry in entries().items()
        if any(fnmatch.fnmatchcase(name, each) or name.startswith(f"{each}.") for each in options.names)
    }
    names = sorted(random.Random(0).sample(list(chosen), options.part) if options.part else chosen)
    for dtype, mode, name in itertools.product(options.dtype, options.mode, names):
        case = {"name": name, "dtype": dtype, "mode": mode}
        if key_of(case) not in done and (run := judge(chosen[name], dtype, mode, options.samples)):
            record(options.progress, case, run)


def report(records):
    """Print what did not agree, then the counts. Returns how many failures have no cause."""
    unexplained = 0
    for each in records:
        if each["verdict"] not in ("agrees", "fallback"):
            cause = cause_of(each) if each["verdict"] in ("missing", "differs") else None
            unexplained += each["verdict"] in FAILURES and not cause
            detail = f"({cause})" if cause else each["detail"]
            print(f"{each['verdict']:11} {each['name']} {each['dtype']} {each['mode']}: {detail}")
    for run in dict.fromkeys((each["dtype"], each["mode"]) for each in records):
        counts = Counter(each["verdict"] for each in records if (each["dtype"], each["mode"]) == run)
        listed = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict])
        print(f"{' '.join(run)}: {counts.total()} entries: {listed}")
    print(f"{unexplained} without a cause")
    return unexplained


def main():
    options = parse()
    if options.progress:
        work(options)
        return
    records = collect(options.chip, [__file__, *sys.argv[1:]])
    if options.json:
        options.json.write_text(json.dumps(records, indent=1), encoding="utf-8")
    sys.exit(bool(report(records)))


if __name__ == "__main__":
    main()
