"""Options and output that the commands share. Rich is imported on first use, since JSON needs none of it."""

import json
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.table import Table

CHIP_HELP = (
    "910A, 310P, 610Lite, 910B (also A2, A3, 910C), 950, a SoC string, or a product such as 'Atlas 300I Duo'."
)
ChipOption = Annotated[
    str | None,
    typer.Option(help=f"Refuse and round as this chip does: {CHIP_HELP} The default is SOFTCANN_CHIP."),
]
SaturateOption = Annotated[
    bool, typer.Option("--saturate", help="Clamp infinities and overflow to the largest finite value.")
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", "--force", help="Replace the output, once the new one is whole.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    # Names come from users and files, so they are never markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: object) -> str:
    """Text with its control characters escaped."""
    # Python counts wide and no-break spaces as unprintable, but a command that is printed needs them.
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in str(text)
    )


def _plain(value: Any) -> Any:
    """A value with its named tuples turned into dicts. JSON would write them as lists."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def print_json(report: object) -> None:
    typer.echo(json.dumps(_plain(report), indent=2, allow_nan=False))


def table(headings: Iterable[str], rows: Iterable[Iterable["RenderableType"]]) -> "Table":
    """A table without rules, whose cells wrap and are never cut short."""
    from rich.table import Column, Table

    columns = [Column(heading, overflow="fold") for heading in headings]
    result = Table(*columns, box=None, pad_edge=False, show_header=any(each.header for each in columns))
    for row in rows:
        result.add_row(*row)
    return result


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes the bytes done and the bytes in all. The bar shows only on a terminal."""
    from rich import progress as bars

    errors = console(stderr=True)
    columns = bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn()
    with bars.Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:

        def show(done_bytes: int, total_bytes: int) -> None:
            if bar.task_ids:
                bar.update(bar.task_ids[0], completed=done_bytes)
            else:  # the first report is the starting point, and does not count towards the speed
                bar.add_task("", completed=done_bytes, total=total_bytes)

        yield show
