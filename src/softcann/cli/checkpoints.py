"""The `check` and `convert` commands."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from softcann.cli.signals import ending_tidily
from softcann.cli.terminal import (
    CHIP_HELP,
    JsonOption,
    OverwriteOption,
    console,
    print_json,
    printable,
    progress_bar,
)

if TYPE_CHECKING:
    from softcann.checkpoint import Check, Conversion

_SOURCE_HELP = "A safetensors file, a model folder, or a name on the Hugging Face Hub."
_EXAMPLES_PER_DTYPE = 3


def check(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=_SOURCE_HELP)],
    chip: Annotated[str, typer.Option(help=CHIP_HELP)],
    list_all: Annotated[bool, typer.Option("--all", help="List every refused tensor.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Say which tensors of a checkpoint a chip refuses, and whether vllm-ascend serves its scheme.

    Reads no weights. The exit status is 0 if the checkpoint fits the chip, and 1 if not.
    """
    from softcann import checkpoint

    result = checkpoint.check(model, chip)
    if as_json:
        print_json(asdict(result) | {"source": str(result.source), "fits": result.fits})
    else:
        _show_check(result, list_all)
        _show_serving(result)
    if not result.fits:
        raise typer.Exit(1)


def convert(
    source: Annotated[str, typer.Argument(metavar="SRC", help=_SOURCE_HELP)],
    destination: Annotated[str, typer.Argument(metavar="DST", help="The file or folder to create.")],
    chip: Annotated[str | None, typer.Option(help=f"Convert what this chip refuses: {CHIP_HELP}")] = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="FORMAT", help="float32, float16, bfloat16, int8, fp8, mxfp8 or hifloat8."),
    ] = None,
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Also convert these tensors, as in 'lm_head'. Repeatable."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Leave these tensors out, as in '*.down_proj'. Repeatable."),
    ] = None,
    hif8_max: Annotated[
        float | None,
        typer.Option(show_default="16", help="What a row's largest magnitude becomes in HiFloat8."),
    ] = None,
    loader: Annotated[
        str, typer.Option("--for", metavar="LOADER", help="What will load it: transformers or vllm-ascend.")
    ] = "transformers",
    fused_blocks: Annotated[
        str | None,
        typer.Option(
            metavar="LAYOUT",
            help="Where a fused weight's scale blocks restart, if asked: whole, parts, or a rank count.",
        ),
    ] = None,
    overwrite: OverwriteOption = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each tensor's error as JSON.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the shards over this Dask cluster.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Convert a checkpoint to fit a chip, or to a format. After an interruption, the same command resumes."""
    from softcann import checkpoint

    started = time.perf_counter()
    with _offering_to_resume(), ending_tidily(), progress_bar() as show:
        result = checkpoint.convert(
            source,
            destination,
            chip=chip,
            to=to,
            include=include or (),
            exclude=exclude or (),
            hif8_max=hif8_max,
            loader=loader,
            fused_blocks=fused_blocks,
            overwrite=overwrite,
            report=report,
            scheduler=scheduler,
            progress=show,
        )
    if as_json:
        print_json(result.as_json())
    else:
        _show_conversion(result, Path(destination), time.perf_counter() - started)


@contextmanager
def _offering_to_resume() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes the conversion.", err=True)
        raise


def _printer() -> Callable[..., None]:
    return partial(console().print, soft_wrap=True)  # a command stays on one line, to be copied


def _show_check(result: "Check", list_all: bool) -> None:
    from rich.filesize import decimal

    say = _printer()
    say(
        f"{printable(result.source)}: {result.source_format}, "
        f"{result.tensor_count:,} tensors, {decimal(result.source_bytes)}"
    )
    for note in result.notes:
        say(note, style="yellow")
    if result.fits:
        say(f"{result.chip} takes the dtype of every tensor.", style="green")
        return
    by_dtype = defaultdict(list)
    for tensor in result.refused:
        by_dtype[tensor.dtype].append(tensor)
    for dtype, tensors in by_dtype.items():
        size = decimal(sum(tensor.size_bytes for tensor in tensors))
        say(f"\n{result.chip} refuses {dtype}, the dtype of {len(tensors):,} of them ({size}):", style="bold")
        shown = tensors if list_all else tensors[:_EXAMPLES_PER_DTYPE]
        say("\n".join(f"  {printable(tensor.name)} {list(tensor.shape)}" for tensor in shown))
        if len(shown) < len(tensors):
            say(f"  and {len(tensors) - len(shown):,} more (--all lists them)")
    if result.refused_settings:
        say(f"\n{result.chip} refuses a dtype that the config tells loaders to use:", style="bold")
        say("\n".join(f"  {printable(setting)}" for setting in result.refused_settings))
    if result.unchecked:
        say("\nThese weights cannot be checked until they are saved as safetensors:", style="bold")
        say("\n".join(f"  {printable(name)}" for name in result.unchecked))
    if result.unread and not result.refused:
        say(f"\n{result.chip} takes every stored dtype, but those may carry values of another.", style="bold")
    for refusal in result.unread:
        say(f"\nIt cannot be converted. {printable(refusal)}")
    first = "The rest fits as" if result.unchecked else "It fits as"
    for number, remedy in enumerate(result.remedies):
        say(f"\n{'Or as' if number else first} {remedy.format}, in {decimal(remedy.output_bytes)}:")
        say(f"  {printable(remedy.command)}", style="bold")


def _show_serving(result: "Check") -> None:
    say, verdict = _printer(), result.vllm_ascend
    assert verdict is not None
    answer = {True: "serves", False: "does not serve", None: "may serve"}[verdict.is_served]
    style = "green" if verdict.is_served else "bold"
    say(f"\nvllm-ascend {answer} this scheme on {result.chip}: {printable(verdict.reason)}.", style=style)
    if verdict.command:
        say(f"It serves the result of:\n  {printable(verdict.command)}")


def _show_conversion(result: "Conversion", destination: Path, seconds: float) -> None:
    from rich.filesize import decimal

    say = _printer()
    say(
        f"Wrote {printable(destination)} in {seconds:.1f} s: "
        f"{result.source_format}, {decimal(result.source_bytes)}"
        f" -> {result.format}, {decimal(result.output_bytes)}"
    )
    if result.resumed_bytes:
        say(f"Resumed an unfinished run, which had written {decimal(result.resumed_bytes)}.")
    if worst := result.largest_errors():
        say("Largest relative errors (RMS):", style="bold")
        for name, tensor in worst:
            say(f"  {100 * tensor.relative_error:#8.3g}%  {printable(name)}")
    for note in result.notes:
        say(note, style="yellow")
