"""`convert`: plans a conversion, runs what is left of it, and publishes the result."""

import errno
import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

from softcann.backends.cpu import get_num_threads
from softcann.checkpoint.errors import CheckpointError, quote, quote_some
from softcann.checkpoint.output import permissions, publishing, runners, staging
from softcann.checkpoint.output.arithmetic import ErrorSums
from softcann.checkpoint.output.destination import check_destination, check_report, real_destination
from softcann.checkpoint.paths import PathLike, expanded, real
from softcann.checkpoint.plan import ConversionPlan, make_plan
from softcann.checkpoint.plan.configs import json_bytes
from softcann.checkpoint.plan.options import make_options
from softcann.checkpoint.reports import Conversion, tensor_reports
from softcann.checkpoint.source.fused import ambiguity
from softcann.checkpoint.source.hub import open_whole
from softcann.checkpoint.source.model import Checkpoint
from softcann.checkpoint.source.weights import read_contents, scheme_names
from softcann.chips import ChipLike
from softcann.dtypes import DTypeLike

Progress = Callable[[int, int], None]


def convert(
    source: PathLike,
    destination: PathLike,
    *,
    chip: ChipLike = None,
    to: DTypeLike | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    hif8_max: float | None = None,
    loader: str = "transformers",
    fused_blocks: str | int | None = None,
    overwrite: bool = False,
    report: PathLike | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """Converts a safetensors file, a model folder or a model on the Hub, to fit `chip` or to the format `to`.

    The destination appears only when it is whole, and the same call resumes an interrupted one.

    include, exclude  shell-style patterns that add to or take from the default choice of tensors
    hif8_max          what a row's largest magnitude becomes in HiFloat8; by default 16
    loader            the command's `--for`: "transformers" or "vllm-ascend"
    fused_blocks      where the scales' blocks restart in a fused weight whose checkpoint does not say:
                      "whole" (nowhere), "parts" (in each projection), or a number of tensor-parallel ranks
    report            a JSON file for each tensor's error
    scheduler         the address of a Dask cluster
    progress          called with the bytes written and the bytes in all, by one thread at a time

    Raises `CheckpointError` for a source or a request that is refused, and `OSError` if storage fails.
    """
    options = make_options(
        to,
        chip,
        include=include,
        exclude=exclude,
        hif8_max=hif8_max,
        loader=loader,
        fused_blocks=fused_blocks,
    )
    expanded(destination)  # a bad one is refused before any download
    checkpoint = open_whole(source)
    identity = _identity(checkpoint)
    contents = [read_contents(model, options.fused_layout) for model in checkpoint.models]
    destination = real_destination(checkpoint, destination)
    plan = make_plan(checkpoint, contents, options)
    if weight := plan.ambiguous_weight:
        raise CheckpointError(ambiguity(weight))
    check_destination(checkpoint, plan, destination, overwrite)
    report_path = None if report is None else real(report)
    if report_path:
        check_report(checkpoint, plan, destination, report_path, overwrite)

    notes = list(plan.notes)
    fingerprint = _fingerprint(identity, options, plan)
    with (
        nullcontext() if scheduler is None else runners.connect(scheduler) as client,
        staging.open_stage(destination, fingerprint, notes) as stage,
    ):
        if not stage.folder.exists():
            _check_room(stage.folder.parent, plan.size_bytes)
        is_public = permissions.is_public({checkpoint.path, *checkpoint.files, *checkpoint.subfolders})
        with _handling_failure(stage, destination):
            stage.create(is_public)
            sums, resumed_bytes = _fill(stage, plan, client, progress)
            if _identity(checkpoint) != identity:
                raise CheckpointError(
                    f"{quote(checkpoint.path)} changed during the conversion. Run it again."
                )
        if names := sorted(name for name, each in sums.items() if each.not_finite):
            notes.append(f"Infinities or NaNs in the source were carried over: {quote_some(names)}.")
        if names := sorted(name for name, each in sums.items() if each.error > each.signal / 4):
            notes.append(
                f"Too small for the format, and mostly zero now (--exclude keeps them): {quote_some(names)}."
            )
        result = Conversion(
            source=checkpoint.path,
            destination=destination,
            source_format=scheme_names(contents),
            format=plan.format,
            source_bytes=checkpoint.size_bytes,
            output_bytes=plan.size_bytes,
            resumed_bytes=resumed_bytes,
            notes=notes,
            tensors=tensor_reports(plan, sums),
        )
        check_destination(checkpoint, plan, destination, overwrite)  # it may have appeared meanwhile
        with _handling_failure(stage, destination):
            if report_path:  # first, so that the measurements outlive a failure to write it
                is_inside = report_path.parent == destination
                place = stage.files / report_path.name if is_inside else report_path
                publishing.write_report(place, json_bytes(result.as_json()), is_public)
            publishing.publish(stage, checkpoint, plan, destination)
    return result


def _identity(checkpoint: Checkpoint) -> list[tuple[str, int, int, int]]:
    """Each source file's path, size and times. The ctime catches edits that restore the mtime."""
    stats = ((path, path.stat()) for path in checkpoint.files)
    return [(str(real(path)), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]


def _fingerprint(identity: object, options: object, plan: ConversionPlan) -> str:
    """A hash of all that decides the output's bytes. An unfinished run resumes only if it is unchanged."""
    # The heads count too, since another version of transformers may lead to another choice of layers.
    layout = [
        (file.name, hashlib.sha256(file.head).hexdigest(), [part.size_bytes for part in file.parts])
        for file in plan.files
    ]
    return hashlib.sha256(ascii((version("softcann"), identity, options, layout)).encode()).hexdigest()[:16]


def _fill(
    stage: staging.StagingArea, plan: ConversionPlan, client: Any, progress: Progress | None
) -> tuple[dict[str, ErrorSums], int]:
    """Writes the unfinished parts. Returns every tensor's error sums, and the bytes already done."""
    sums: dict[str, ErrorSums] = {}
    pending, resumed_bytes = [], 0
    for file in plan.files:
        stage.prepare(file)
        for part in file.parts:
            if (recorded := stage.recorded(part)) is None:
                pending.append(part)
            else:
                sums |= recorded
                resumed_bytes += part.size_bytes
    total_bytes = plan.size_bytes
    written_bytes = total_bytes - sum(part.size_bytes for part in pending)

    def advance(size_bytes: int) -> None:
        nonlocal written_bytes
        written_bytes += size_bytes
        if progress:
            progress(written_bytes, total_bytes)

    advance(0)
    if client is None:
        sums |= runners.run_locally(stage, pending, advance, get_num_threads())
    else:
        sums |= runners.run_on_cluster(stage, pending, advance, client)
    return sums, resumed_bytes


def _check_room(folder: Path, needed_bytes: int) -> None:
    usage = shutil.disk_usage(folder)
    if usage.total and usage.free < needed_bytes:  # some network and FUSE mounts report no size at all
        raise OSError(
            errno.ENOSPC,
            f"The output needs {needed_bytes:,} bytes; {usage.free:,} are free in {quote(folder.parent)}. "
            "Make room, or write to another disk.",
        )


@contextmanager
def _handling_failure(stage: staging.StagingArea, destination: Path) -> Iterator[None]:
    """Keeps unfinished output after an `OSError`, and says how to resume. Deletes it after a refusal."""
    try:
        yield
    except CheckpointError:
        staging.discard(stage)  # the remedy changes the source or the options, so nothing could be reused
        raise
    except OSError as cause:
        detail = (cause.strerror or str(cause)) + (f" ({quote(cause.filename)})" if cause.filename else "")
        message = (
            f"{detail}. {quote(destination)} is unfinished: once that is put right, the same command "
            "resumes it."
        )
        raise (OSError(cause.errno, message) if cause.errno else OSError(message)) from cause
