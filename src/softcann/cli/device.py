"""The `device` commands."""

import shlex
from collections import Counter, defaultdict
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from softcann.cli.terminal import (
    CHIP_HELP,
    JsonOption,
    OverwriteOption,
    console,
    print_json,
    printable,
    table,
)
from softcann.files.output import whole_file

if TYPE_CHECKING:
    from softcann.device_check.comparison import Comparison, Outcome

_SHOWN_DIFFERENCES = 4
_HEADINGS = {
    "same": "Same",
    "nan_bits": "Other\nNaN bits",
    "different": "Different",
    "only_device": "Only\ndevice",
    "only_softcann": "Only\nsoftcann",
    "neither": "Neither",
}

device = typer.Typer(no_args_is_help=True, help="Check softcann's bits against a real Ascend device.")


@device.command()
def recorder(
    script: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")] = Path(
        "record_ascend.py"
    ),
    overwrite: OverwriteOption = False,
) -> None:
    """Write the script that makes a record. It needs only torch_npu."""
    with whole_file(script, overwrite) as file:
        file.write(files("softcann.device_check").joinpath("recorder.py").read_bytes())
    typer.echo(f"Wrote {printable(script)}. Run it on the machine with the device:")
    typer.echo(f"  python {printable(shlex.quote(script.name))} record.json")


@device.command()
def compare(
    record: Annotated[Path, typer.Argument(metavar="RECORD", help="The JSON file that the recorder wrote.")],
    chip: Annotated[str | None, typer.Option(help=f"In place of the record's own: {CHIP_HELP}")] = None,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every difference, NaN bits and failures included.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Compare a record with softcann's bits for the same chip.

    The exit status is 1 if some value differs, and 0 if none does.
    """
    from softcann.device_check import comparison

    result = comparison.compare(record, chip)
    agrees = all(each.verdict is not comparison.Verdict.DIFFERENT for each in result.outcomes)
    if as_json:
        print_json(result._asdict() | {"chip": result.chip.name, "agrees": agrees})
    else:
        _show(result, show_all)
    if not agrees:
        raise typer.Exit(1)


def _show_case(outcome: "Outcome", show_all: bool) -> None:
    terminal = console()
    pair = outcome.source if outcome.operator == "Ceil" else f"{outcome.source} -> {outcome.target}"
    terminal.print(f"\n{outcome.operator} {pair} ({printable(outcome.question)})", style="bold")
    if outcome.error:
        side = "softcann" if outcome.verdict == "only_device" else "The device"
        terminal.print(f"{side} did not run it: {printable(outcome.error)}")
        return
    shown = outcome.differences if show_all else outcome.differences[:_SHOWN_DIFFERENCES]
    rows = (
        [f"{code} ({value})" for code, value in (each.input, each.device, each.softcann)] for each in shown
    )
    terminal.print(table(("Input", "Device", "softcann"), rows))
    if len(shown) < len(outcome.differences):
        terminal.print(f"and {len(outcome.differences) - len(shown)} more (--all lists them)")


def _show(result: "Comparison", show_all: bool) -> None:
    counts = defaultdict[str, Counter[str]](Counter)
    for outcome in result.outcomes:
        counts[outcome.question][outcome.verdict] += 1
    terminal = console()
    terminal.print(f"{printable(result.soc_name)} against softcann's {result.chip}, in cases", style="bold")
    rows = (
        [printable(name), *(str(tally[key] or "-") for key in _HEADINGS)] for name, tally in counts.items()
    )
    terminal.print(table(["Question", *_HEADINGS.values()], rows))
    for outcome in result.outcomes:
        if outcome.verdict == "different" or (show_all and (outcome.differences or outcome.error)):
            _show_case(outcome, show_all)
    total = sum(counts.values(), Counter[str]())
    compared = total["same"] + total["nan_bits"] + total["different"]
    if result.is_other_mode:
        mode = "Inf/NaN" if result.chip.saturates_float16 else "saturation"
        terminal.print(
            f"\nThe device ran in {mode} mode, which softcann does not follow for {result.chip}.",
            style="yellow",
        )
    terminal.print(
        f"\nValues differ in {total['different']} of the {compared} cases that both ran.",
        style="red" if total["different"] else "green",
    )
