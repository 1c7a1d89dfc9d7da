"""Running many cases under `softcann run`, in workers that a case may crash.

A worker logs each case before it starts and after it ends. After a crash, the next worker skips those cases.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path


def read_progress(path: Path) -> dict[str, dict]:
    """The last record of each case. One that was started and never finished took the process down."""
    return dict(map(json.loads, path.read_text(encoding="utf-8").splitlines()))


def key_of(case: dict[str, str]) -> str:
    return " ".join(case.values())


def record(progress: Path, case: dict[str, str], judge: Callable[[], dict]) -> None:
    """In a worker: add the `verdict` and `detail` that `judge` returns to the case's fields."""
    with progress.open("a", encoding="utf-8", buffering=1) as file:
        print(json.dumps([key_of(case), case | {"verdict": "crashes", "detail": ""}]), file=file)
        print(json.dumps([key_of(case), case | judge()]), file=file)


def collect(chip: str, arguments: list[str]) -> list[dict]:
    """Start Python with these arguments and `--progress FILE`, again and again until it gets to the end."""
    with tempfile.TemporaryDirectory() as folder:
        progress, log = Path(folder, "progress"), Path(folder, "log")
        progress.touch()
        launcher = [sys.executable, "-m", "softcann", "run", "--chip", chip, "--"]
        command = [*launcher, sys.executable, *arguments, "--progress", progress]
        while True:
            before = len(read_progress(progress))
            with log.open("w") as output:
                status = subprocess.run(command, stdout=output, stderr=output, check=False).returncode
            if not status:
                return list(read_progress(progress).values())
            if len(read_progress(progress)) == before:
                sys.exit(f"The worker does not start:\n{log.read_text(errors='replace')[-3000:]}")
