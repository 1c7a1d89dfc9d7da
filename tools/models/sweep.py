"""Run a tiny random model of each architecture in transformers through torch_npu, against the CPU.

    python -m tools.models.sweep [MODEL_TYPE ...] [--chip 950] [--part 20] [--json FILE]

It needs the clients' environment (`make test-clients`), and no network. Models run in float32, with HF32
off and with the chip's Gelu on the CPU too. The verdicts:

    agrees     the output and every parameter's gradient are the CPU's
    unbuilt    no tiny model runs, forward and backward, on the CPU with text, an image or a sound
    fails      torch_npu or softcann raises an error
    differs    the output or a gradient is not the CPU's
    crashes    the process died or hung

It fails if an architecture has one of the last three, with no cause in sweep_causes.toml.
"""

import argparse
import json
import os
import random
import sys
import tomllib
from collections import Counter
from functools import partial
from pathlib import Path

from tools.workers import collect, read_progress, record

FAILURES = ("fails", "differs", "crashes")
VERDICTS = ("agrees", "unbuilt", *FAILURES)
_GROUPS = tomllib.loads(Path(__file__).with_name("sweep_causes.toml").read_text(encoding="utf-8"))["group"]
CAUSES = {(name, group["verdict"]): group["cause"] for group in _GROUPS for name in group["model_types"]}


def work(options: argparse.Namespace) -> None:
    """Inside `softcann run`: judge the architectures that are not in the progress file."""
    from tools.architectures.tiny import architectures
    from tools.models.sweep_judging import judge

    known, done = list(architectures()), read_progress(options.progress)
    if unknown := set(options.model_types) - set(known):
        sys.exit(f"transformers has no model type {', '.join(sorted(unknown))}.")
    names = options.model_types or random.Random(0).sample(known, len(known))
    for name in names[: options.part]:
        if name not in done:
            record(options.progress, {"name": name}, partial(judge, name))


def report(records: list[dict]) -> int:
    """Print what did not agree, then the counts. Returns how many failures have no cause."""
    failures = [each for each in records if each["verdict"] in FAILURES]
    for each in failures:
        cause = CAUSES.get((each["name"], each["verdict"]))
        print(f"{each['verdict']:8} {each['name']}: {f'({cause})' if cause else each['detail']}")
    counts = Counter(each["verdict"] for each in records)
    unexplained = sum((each["name"], each["verdict"]) not in CAUSES for each in failures)
    print(f"{len(records)} architectures: {', '.join(f'{counts[each]} {each}' for each in VERDICTS)}")
    print(f"{unexplained} without a cause")
    return unexplained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model_types", nargs="*", metavar="MODEL_TYPE", help="by default, all")
    parser.add_argument("--chip", default="910B")
    parser.add_argument("--part", type=int, help="only a seeded choice of so many")
    parser.add_argument("--json", type=Path, help="write each architecture's verdict here")
    parser.add_argument("--progress", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"  # some default configs name a model on the Hub
    if options.progress:
        work(options)
        return
    records = collect(options.chip, ["-m", __spec__.name, *sys.argv[1:]])
    records.sort(key=lambda each: each["name"])
    if options.json:
        options.json.write_text(json.dumps(records, indent=1), encoding="utf-8")
    sys.exit(bool(report(records)))


if __name__ == "__main__":
    main()
