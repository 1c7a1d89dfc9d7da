"""The `route` command."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from softcann import dtypes
from softcann.advice.chains import Chain, find_chain
from softcann.advice.values import format_number
from softcann.chips import CHIPS, Chip, Unit, current_chip, find_chip
from softcann.cli.terminal import CHIP_HELP, JsonOption, console, print_json, table
from softcann.dtypes import DType, listed
from softcann.errors import Status
from softcann.ops import cast
from softcann.ops.cast import SOURCES, TARGETS, Route

if TYPE_CHECKING:
    from rich.text import Text


class UnitStyle(NamedTuple):
    """How a unit is shown. The marks differ in shape, so the grid reads without colour too."""

    name: str
    colour: str
    mark: str


UNITS = {
    Unit.AICORE: UnitStyle("AI Core", "green", "#"),
    Unit.AICPU: UnitStyle("AI CPU", "yellow", "o"),
    Unit.REFUSED: UnitStyle("refused", "red", "."),
    Unit.COPY: UnitStyle("copy", "dim", "="),
    Unit.HOST: UnitStyle("host", "green", "#"),
}
_CASTABLE = [dtype for dtype in dtypes.BY_NAME.values() if dtype in dtypes.named("castable")]
_ABBREVIATIONS = {
    "float8_": "",
    "float4_": "",
    "fn": "",
    "float": "f",
    "uint": "u",
    "int": "i",
    "complex": "c",
}


def route(
    source: Annotated[str | None, typer.Argument(metavar="SRC", help="The dtype to cast from.")] = None,
    target: Annotated[str | None, typer.Argument(metavar="DST", help="The dtype to cast to.")] = None,
    chip: Annotated[str | None, typer.Option(help=f"Only this chip: {CHIP_HELP}")] = None,
    as_json: JsonOption = False,
) -> None:
    """Say which unit of each chip runs a cast.

    For the slow AI CPU or a refusal, look for a chain of AI Core casts. With no dtypes, show every pair.
    """
    chips = CHIPS if chip is None else (find_chip(chip),)
    if source is None:
        if chip is None and current_chip().is_real:
            chips = (current_chip(),)
        _show_matrices(chips, as_json)
    elif target is None:
        raise typer.BadParameter("Give both dtypes, or neither.", param_hint="DST")
    else:
        routes = [cast.route(source, target, each) for each in chips]
        _show_pair([(each, find_chain(each)) for each in routes], as_json)


def _refusal(direct: Route) -> tuple[Status, str]:
    """The status and the reason with which a chip refuses a cast."""
    if direct.source not in SOURCES.on(direct.chip):
        return Status.ACLNN_ERR_PARAM_INVALID, f"Cast does not read {direct.source}"
    if direct.target not in TARGETS.on(direct.chip):
        return Status.ACLNN_ERR_PARAM_INVALID, f"Cast does not write {direct.target}"
    return Status.ACLNN_ERR_INNER_NULLPTR, "Cast has no route for this pair"


def _pair_report(direct: Route, chain: Chain | None) -> dict[str, Any]:
    status, reason = _refusal(direct) if direct.unit is Unit.REFUSED else (Status.ACLNN_SUCCESS, None)
    report = {
        "chip": direct.chip.name,
        "unit": direct.unit,
        "status": status,
        "reason": reason,
        "chain": None,
    }
    if chain is None:
        return report
    example = chain.difference and {
        name: format_number(value) for name, value in chain.difference._asdict().items()
    }
    return report | {
        "chain": {
            "dtypes": [dtype.name for dtype in chain.dtypes],
            "can_change_values": chain.difference is not None,
            "example": example,
            "every_value_tried": chain.is_exhaustive,
            "caveat": chain.caveat,
        }
    }


def _advice(direct: Route, chain: Chain | None) -> str:
    lines = []
    if direct.unit is Unit.REFUSED:
        status, reason = _refusal(direct)
        lines.append(f"{reason} ({status.value}).")
    if chain is None:
        takes_both = direct.source in SOURCES.on(direct.chip) and direct.target in TARGETS.on(direct.chip)
        if direct.unit is Unit.AICPU or (direct.unit is Unit.REFUSED and takes_both):
            lines.append("There is no chain of AI Core casts.")
        return "\n".join(lines)
    lines.append(f"AI Core chain: {' -> '.join(map(str, chain.dtypes))}")
    if chain.difference:
        value, by_chain, wanted = map(format_number, chain.difference)
        lines.append(f"It can change values: {value} gives {by_chain}, not {wanted}.")
    else:
        other = "the AI CPU" if direct.unit is Unit.AICPU else "a direct cast"
        lines.append(
            f"Same results as {other} for {'every value' if chain.is_exhaustive else 'every edge case'}."
        )
    return "\n".join([*lines, chain.caveat] if chain.caveat else lines)


def _show_pair(answers: list[tuple[Route, Chain | None]], as_json: bool) -> None:
    first, _ = answers[0]
    source, target = first.source, first.target
    if as_json:
        chips = [_pair_report(*answer) for answer in answers]
        print_json({"source": source.name, "target": target.name, "chips": chips})
        return
    from rich.text import Text

    rows = [
        (each.chip.name, Text(UNITS[each.unit].name, UNITS[each.unit].colour), _advice(each, chain))
        for each, chain in answers
    ]
    console().print(Text(f"{source} -> {target}", "bold"), table(("", "", ""), rows))


def _show_matrices(chips: Sequence[Chip], as_json: bool) -> None:
    def units(chip: Chip) -> dict[str, dict[str, Unit]]:
        return {a.name: {b.name: cast.route(a, b, chip).unit for b in _CASTABLE} for a in _CASTABLE}

    if as_json:
        print_json({chip.name: units(chip) for chip in chips})
        return
    for chip in chips:
        if chip is not chips[0]:
            console().print()
        console().print(f"Cast on {chip}, from each row to each column", style="bold")
        console().print(grid(chip), soft_wrap=True)
        if refused := set(_CASTABLE) - TARGETS.on(chip):
            console().print(f"Also refused: every pair with {listed(refused)}.")


def _abbreviated(dtype: DType) -> str:
    name = dtype.name
    for long, short in _ABBREVIATIONS.items():
        name = name.replace(long, short)
    return name


def grid(chip: Chip) -> "Text":
    """Draws the unit of every cast between a chip's dtypes, with a key that counts them."""
    from rich.text import Text

    shown = [dtype for dtype in _CASTABLE if dtype in TARGETS.on(chip)]
    margin = max(len(dtype.name) for dtype in shown)
    headings = [_abbreviated(dtype).rjust(4) for dtype in shown]
    text = Text()
    for letters in zip(*headings, strict=True):  # the columns' names read downwards
        text.append(f"{'':{margin}}  {'  '.join(letters)}".rstrip() + "\n")
    counts = Counter[Unit]()
    for source in shown:
        text.append(f"{source.name:{margin}}")
        for target in shown:
            unit = cast.route(source, target, chip).unit
            counts[unit] += 1
            text.append(f"  {UNITS[unit].mark}", UNITS[unit].colour)
        text.append("\n")
    key = [
        Text(f"{mark} {name} ({counts[unit]})", colour)
        for unit, (name, colour, mark) in UNITS.items()
        if counts[unit]
    ]
    return text + Text("   ").join(key)
