"""Run the cases of llama.cpp's test-backend-ops on its CANN back end, as a 910B, and go on after aborts.

    python -m tools.llama.suite                        # all
    python -m tools.llama.suite '^ROPE' 'type_a=q4_0'  # those whose names match a regular expression

It needs the clients' environment (`make test-clients`). A case's verdict is one of:

    passes     the result is the CPU back end's, within the suite's own bound
    unclaimed  the back end says that it does not support the case
    differs    the result is not the CPU back end's
    aborts     the back end calls abort(), as it does when any call fails
    crashes    the process died in another way

It fails if a case differs, aborts or crashes with no cause in causes.toml.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from tools.llama import build

FAILURES = ("differs", "aborts", "crashes")
CAUSES = tomllib.loads((build.HERE / "causes.toml").read_text(encoding="utf-8"))["group"]
# Neighbouring cases share kernels, so a process takes a run of them at a time.
RUN_LENGTH = 500
_ENVIRONMENT = {"TEST_ARG_HARDWARE_CONCURRENCY": "1", "GGML_NO_BACKTRACE": "1"}


@dataclass
class Result:
    name: str
    verdict: str
    output: str
    seconds: float

    @property
    def cause(self):
        """Why it fails, if both its name and what it printed are those of a known group."""
        for group in CAUSES:
            if re.search(group["cases"], self.name) and re.search(group["says"], self.output):
                return group["cause"]
        return None


def choose(patterns=("",), part=None):
    """The names of the cases that match, by number. With `part`, a seeded choice of so many."""
    names = build.run(*build.on_device(build.program("cases"), "list")).splitlines()
    numbers = [number for number, name in enumerate(names) if any(re.search(each, name) for each in patterns)]
    if part and part < len(numbers):
        numbers = sorted(random.Random(0).sample(numbers, part))
    return {number: names[number] for number in numbers}


def read_results(lines, names):
    """The results in one process's output. A case that began and never ended took the process down."""
    name, output, start = None, [], time.monotonic()
    has_begun = False
    for line in lines:
        if line.startswith("@begin "):
            name, output, start, has_begun = names[int(line.split()[1])], [], time.monotonic(), True
        elif line.startswith("@end "):
            yield Result(name, line.split()[1], "".join(output).strip(), time.monotonic() - start)
            name = None
        else:
            output.append(line)
    if not has_begun:
        raise RuntimeError(f"The cases do not start:\n{''.join(output)}")
    if name:
        yield Result(name, "crashes", "".join(output).strip(), time.monotonic() - start)


def run_cases(names, command):
    """Each case's result in turn. After a crash, a new process takes the cases that are left."""
    left = list(names)
    while left:
        with tempfile.TemporaryFile("w+") as numbers:
            print(*left, file=numbers)
            numbers.seek(0)
            streams = {"stdin": numbers, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with subprocess.Popen(
                command, env=os.environ | _ENVIRONMENT, errors="replace", **streams
            ) as process:
                for result in read_results(process.stdout, names):
                    del left[0]
                    yield result


def run(names, jobs=1, on_result=lambda result: None):
    """The results of the numbered cases, from so many processes at once."""
    command = build.on_device(build.program("cases"), "run")

    def share(job):
        mine = {number: name for number, name in names.items() if number // RUN_LENGTH % jobs == job}
        results = []
        for number, result in zip(mine, run_cases(mine, command), strict=True):
            if result.verdict == "differs" and not result.cause:
                [alone] = run_cases({number: result.name}, command)
                result.output += f"\nAlone in a new process, it {alone.verdict}."
            on_result(result)
            results.append(result)
        return results

    with ThreadPoolExecutor(jobs) as pool:
        return [result for results in pool.map(share, range(jobs)) for result in results]


def unexplained(results):
    return [each for each in results if each.verdict in FAILURES and not each.cause]


def report(results):
    causes = Counter(each.cause for each in results if each.verdict in FAILURES and each.cause)
    for cause, count in causes.most_common():
        print(f"{count:5}  {cause}")
    counts = Counter(each.verdict for each in results)
    print(f"{counts['passes']:,} of {counts.total() - counts['unclaimed']:,} claimed cases pass.", end=" ")
    print(", ".join(f"{verdict}: {counts[verdict]:,}" for verdict in (*FAILURES, "unclaimed")))
    print(f"{len(unexplained(results))} without a cause")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--part", type=int, help="only a seeded choice of so many cases")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run at once")
    parser.add_argument("--json", type=Path, default=Path(os.devnull), help="write a line for each case here")
    options = parser.parse_args()
    if not (names := choose(options.patterns, options.part)):
        parser.error("no case matches")
    with options.json.open("w", encoding="utf-8", buffering=1) as details:

        def note(result):
            details.write(f"{json.dumps(asdict(result))}\n")
            if unexplained([result]):
                print(f"{result.verdict}: {result.name}\n{result.output[:1000]}\n", flush=True)

        results = run(names, options.jobs, note)
    report(results)
    sys.exit(bool(unexplained(results)))


if __name__ == "__main__":
    main()
