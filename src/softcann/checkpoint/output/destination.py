"""Checks that writing the output and the report would destroy nothing."""

import os
import re
from pathlib import Path

from softcann.checkpoint.errors import CheckpointError, quote, quote_some
from softcann.checkpoint.output.staging import staging_folder
from softcann.checkpoint.paths import PathLike, real
from softcann.checkpoint.plan import ConversionPlan
from softcann.checkpoint.reports import REPORT_KIND
from softcann.checkpoint.source.folders import CONFIG, parse_weight_name
from softcann.checkpoint.source.model import Checkpoint

# What transformers saves beside the weights, and what file managers leave.
_MODEL_FILE = re.compile(
    r"((generation|preprocessor|video_preprocessor|processor|tokenizer)_)?config\.json|tokenizer\.(json|model)"
    r"|special_tokens_map\.json|added_tokens\.json|vocab\.(json|txt)|merges\.txt|spiece\.model"
    r"|chat_template\.(jinja|json)|\.DS_Store|Thumbs\.db"
)


def real_destination(checkpoint: Checkpoint, path: PathLike) -> Path:
    """The destination with its links resolved."""
    if not checkpoint.is_folder and os.fspath(path).endswith(("/", os.sep)):
        raise CheckpointError(
            f"{quote(os.fspath(path))} names a folder, but a file converts to a file. "
            f"Name one, such as {quote(Path(path, checkpoint.path.name))}."
        )
    return real(path)


def check_apart(checkpoint: Checkpoint, written: Path) -> None:
    """Refuses a path that is the source, is inside it, or holds any of it, links followed."""
    is_inside = checkpoint.is_folder and any(
        _is_same(folder, checkpoint.path) for folder in (written, *written.parents)
    )
    sources = [checkpoint.path, *checkpoint.files]
    around = {
        place for source in sources for path in (source, real(source)) for place in (path, *path.parents)
    }
    if is_inside or (written.exists() and any(_is_same(written, place) for place in around)):
        raise CheckpointError(
            f"{quote(written)} overlaps the source {quote(checkpoint.path)}. Write to another place."
        )


def _is_same(one: Path, other: Path) -> bool:
    # Not a comparison of names: file systems may ignore letter case, and folders may be mounted twice.
    return one.exists() and one.samefile(other)


def check_destination(
    checkpoint: Checkpoint, plan: ConversionPlan, destination: Path, overwrite: bool
) -> None:
    """Refuses a destination that overlaps the source, is of the wrong kind, or may not be replaced."""
    check_apart(checkpoint, destination)
    if not destination.name:
        raise CheckpointError(f"{quote(destination)} is the top of a file system. Name a new folder in it.")
    check_apart(checkpoint, staging_folder(destination))
    shown = quote(destination)
    if checkpoint.is_folder and destination.suffix == ".safetensors":
        raise CheckpointError(
            f"{shown} names a file, but a model folder converts to a folder. Drop the suffix."
        )
    if not destination.exists():
        return
    if not (destination.is_dir() if checkpoint.is_folder else destination.is_file()):
        kind = "folder" if checkpoint.is_folder else "file"
        raise CheckpointError(f"{shown} exists and is not a {kind}, as the source is. Name a new {kind}.")
    if destination.is_mount():
        raise CheckpointError(
            f"{shown} is a mount point, which cannot be replaced whole. Name a new folder in it."
        )
    if _is_same(destination, Path()):
        raise CheckpointError(
            f"{shown} is the current folder, which would be replaced under the shell. "
            "Name a new folder in it, or run the command from outside."
        )
    if checkpoint.is_folder:
        _check_one_model(destination, {file.name for file in plan.files})
    elif destination.suffix != ".safetensors" and not _is_safetensors(destination):
        raise CheckpointError(
            f"{shown} already exists and is not a safetensors file, so even --overwrite will not replace it. "
            "Name a new file."
        )
    if not overwrite and (destination.is_file() or any(destination.iterdir())):
        raise CheckpointError(f"{shown} already exists. Choose another name, or replace it with --overwrite.")


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def _is_safetensors(path: Path) -> bool:
    """Whether a file starts with a header's length and its opening brace, or is empty."""
    start = _first_bytes(path)
    return not start or start[4:9] == b"\0\0\0\0{"


def _is_report(path: Path) -> bool:
    return path.is_file() and REPORT_KIND.encode() in _first_bytes(path)


def _check_one_model(destination: Path, outputs: set[str]) -> None:
    """Refuses a folder unless it is empty, or holds one model and nothing else."""
    output_folders = {parent.as_posix() for name in outputs for parent in Path(name).parents}
    output_sets = {parsed.weight_set for parsed in map(parse_weight_name, outputs) if parsed}
    own, foreign = list[str](), list[str]()
    for folder in sorted(output_folders):
        for path in sorted((destination / folder).iterdir()) if (destination / folder).is_dir() else ():
            name = path.relative_to(destination).as_posix()
            weights = parse_weight_name(name)
            if path.is_dir():
                is_own = name in output_folders
            elif weights:
                is_own = weights.weight_set in output_sets or name in outputs
            else:
                is_own = name in outputs or bool(_MODEL_FILE.fullmatch(path.name)) or _is_report(path)
            (own if is_own else foreign).append(name)
    if not any(map(parse_weight_name, own)):  # a project may well have a config.json and a README.md
        foreign += own
    if foreign:
        raise CheckpointError(
            f"{quote(destination)} already exists and is not a model folder alone: it holds "
            f"{quote_some(sorted(foreign))}, which even --overwrite will not delete. Name a new folder."
        )


def check_report(
    checkpoint: Checkpoint, plan: ConversionPlan, destination: Path, report: Path, overwrite: bool
) -> None:
    """Refuses a report path that overlaps the source or the output, or would replace another file."""
    check_apart(checkpoint, report)
    outputs = {destination, *(destination / file.name for file in plan.files)}
    is_replaced = report.is_relative_to(staging_folder(destination)) or destination in report.parents[1:]
    if report in outputs or report.is_dir() or is_replaced:
        raise CheckpointError(
            f"--report {quote(report)} is a folder or part of the output. Name another file."
        )
    if report.suffix == ".safetensors" or report.name == CONFIG:
        raise CheckpointError(
            f"--report {quote(report)} is named like a model's file. Name another, such as report.json."
        )
    will_exist = report.parent == destination.parent or (
        checkpoint.is_folder and report.parent == destination
    )
    if not (report.parent.is_dir() or will_exist):
        raise CheckpointError(
            f"--report {quote(report)} is in a folder that does not exist. Create it first."
        )
    if report.is_file() and report.stat().st_size and not overwrite and not _is_report(report):
        raise CheckpointError(
            f"--report {quote(report)} already exists, and is not an earlier report. "
            "Choose another name, or replace it with --overwrite."
        )
