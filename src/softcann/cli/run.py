"""The `run` command."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from softcann.chips import CHIPS
from softcann.cli.terminal import CHIP_HELP, console, printable, table

if TYPE_CHECKING:
    from softcann.launcher.summary import Summary

_CHIP_HELP = f"{CHIP_HELP} 'all' runs the command on each chip. The default is SOFTCANN_CHIP, or else 910B."
_STRICT_HELP = (
    "Exit with status 3 after a race, an AI CPU step or a tensor in host memory, and make the host's own "
    "access to device memory fault."
)
_NOT_FOUND = 127  # as in a shell


def _print_table(summaries: "list[Summary]") -> None:
    rows = [
        (
            each.setup.part.chip.name,
            "no" if each.status else "yes",
            f"{each.total('slow'):,}",
            each.memory_text(),
            printable(each.failure or ""),
        )
        for each in summaries
    ]
    typer.echo(err=True)
    console(stderr=True).print(table(("Chip", "Runs", "Slow steps", "Peak memory", "Why it fails"), rows))


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="A program and its arguments.")
    ],
    chip: Annotated[str | None, typer.Option(help=_CHIP_HELP)] = None,
    memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The device's memory, such as 32GiB, if not the chip's."),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help=_STRICT_HELP)] = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the summary as JSON.")] = None,
) -> None:
    """Run a program that was written for an Ascend NPU, such as one that uses torch_npu."""
    from softcann.capi.sdk.cache import cached_sdk
    from softcann.files.output import whole_file
    from softcann.launcher.command import end_as, run_command
    from softcann.launcher.setup import choose_setup
    from softcann.launcher.summary import Summary
    from softcann.runtime.journal import new_journal, read_journal

    is_comparison = chip is not None and chip.strip().lower() == "all"
    names = [each.name for each in CHIPS] if is_comparison else [chip]
    setups = [choose_setup(name, memory, is_strict=strict) for name in names]
    root = cached_sdk()
    if not shutil.which(command[0]) and not (root / "bin" / command[0]).is_file():
        typer.echo(
            f"Error: {command[0]!r} is not a program. Check its path, and that it is executable.", err=True
        )
        raise typer.Exit(_NOT_FOUND)
    summaries = []
    with whole_file(report, overwrite=True) if report else nullcontext() as file:
        for setup in setups:
            with new_journal() as journal:
                ending = run_command(command, setup.environment(root, journal))
                summaries.append(Summary(setup, read_journal(journal), ending.status))
            typer.echo("\n".join(map(printable, summaries[-1].lines())), err=True)
            if ending.was_stopped:
                break
        if file:
            reports = [each.report() for each in summaries]
            file.write(json.dumps(reports if is_comparison else reports[0], indent=2).encode() + b"\n")
    if not is_comparison:
        end_as(summaries[0].status)
    _print_table(summaries)
    if ending.was_stopped and ending.status:
        end_as(ending.status)
    has_passed = len(summaries) == len(setups) and not any(each.status for each in summaries)
    end_as(0 if has_passed else 1)
