"""Converts a tiny model of every architecture in transformers to each format, and loads each result.

    python -m tools.architectures [MODEL_TYPE ...] [--details FILE] [--update]

A conversion must load with close weights and logits, or be refused. The sweep prints those that do
neither, then the counts.
`--update` also rewrites the list of architectures that the converter quantises without asking transformers.
Needs the `test` extra, and no network.
"""

import argparse
import json
import os
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import redirect_stderr
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from unittest import mock

os.environ["HF_HUB_OFFLINE"] = "1"  # read on import; some default configs name a model on the Hub

import transformers

from softcann.checkpoint.layers import selection
from tools.architectures import tiny
from tools.architectures.trials import TRIALS, Outcome, Subject

VERDICTS = ("close logits", "close weights", "refused", "WRONG")


def sweep(model_type: str, finds_plain: bool) -> tuple[dict[str, Outcome], bool]:
    """Each trial's outcome, or none if the model cannot be built, and whether the architecture is plain."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            model = tiny.build(model_type)
            model.save_pretrained(Path(scratch, "source"))
            subject = Subject(type(model), Path(scratch, "source"))
        except Exception:
            return {}, False
        if not finds_plain:
            return {trial: subject.run(trial, Path(scratch)) for trial in TRIALS}, False
        # It is plain if its names agree with transformers, and its conversions by name all load.
        for listed in ({f"{model_type} {type(model).__name__}"}, set()) if subject.is_plain() else (set(),):
            with mock.patch.object(selection, "plain_architectures", return_value=listed):
                outcomes = {trial: subject.run(trial, Path(scratch)) for trial in TRIALS}
            if all(outcome.verdict.startswith("close") for outcome in outcomes.values()):
                break
        return outcomes, bool(listed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model_types", nargs="*", metavar="MODEL_TYPE", help="by default, all")
    parser.add_argument("--details", type=Path, default=os.devnull, help="write every outcome, as JSON lines")
    parser.add_argument("--update", action="store_true", help="rewrite the list of plain architectures")
    options = parser.parse_args()
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    warnings.simplefilter("ignore")
    classes = tiny.architectures()
    model_types = options.model_types or list(classes)
    plain = set(selection.plain_architectures()) if options.model_types else set()
    counts: Counter[tuple[str, str]] = Counter()
    built = 0
    with options.details.open("w") as details, Path(os.devnull).open("w") as progress_bars:
        for model_type in model_types:
            with redirect_stderr(progress_bars):
                outcomes, is_plain = sweep(model_type, options.update)
            built += bool(outcomes)
            entry = {f"{model_type} {classes[model_type]}"}
            plain = plain | entry if is_plain else plain - entry
            for trial, outcome in outcomes.items():
                counts[trial, outcome.verdict] += 1
                print(
                    json.dumps({"model": model_type, "trial": trial} | asdict(outcome)),
                    file=details,
                    flush=True,
                )
                if outcome.verdict == "WRONG":
                    print(f"{model_type}, {trial}: {outcome.detail}", flush=True)
    print(
        f"\ntransformers {transformers.__version__}: {built} of {len(model_types)} model types were built.\n"
    )
    print(f"| `--to` | {' | '.join(VERDICTS).lower()} |\n|{'---|' * (len(VERDICTS) + 1)}")
    for trial in TRIALS:
        print(f"| `{trial}` | {' | '.join(str(counts[trial, verdict]) for verdict in VERDICTS)} |")
    if options.update:
        heading = f"# From `python -m tools.architectures --update`, transformers {transformers.__version__}."
        Path(str(files(selection.__package__)), "plain_architectures.txt").write_text(
            "\n".join([heading, *sorted(plain), ""])
        )
    sys.exit(any(verdict == "WRONG" for _, verdict in counts))


if __name__ == "__main__":
    main()
