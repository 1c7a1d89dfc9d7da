"""Write the generated parts of the docs, and the type stubs of `softcann.aclnn`, from the code.

    python tools/support_page.py

Each part lies between `<!-- name -->` and `<!-- /name -->`. The text outside them is left alone.
"""

import re
from collections import defaultdict
from itertools import product
from pathlib import Path

from softcann import dtypes
from softcann.aclnn.phases import parameter_names
from softcann.advice.operators import briefly, difference, dtypes_by_chips
from softcann.advice.statuses import explanations
from softcann.chips import CHIPS, CastRule, Unit, cast_rule, facts
from softcann.cli.route import grid
from softcann.dtypes import listed
from softcann.ops import OPERATORS, cast
from softcann.ops.parameters import ParameterKind
from softcann.runtime.routing import VIEW_COPY_AICORE

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def table(headings, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def chip_names(chips):
    return "every chip" if tuple(chips) == CHIPS else ", ".join(chip.name for chip in chips)


def support_rows(supports, chips):
    """For each dtype list, the dtypes that each set of chips has. Lists that are equal share their rows."""
    names_by_rows = defaultdict(list)
    for name, support in supports.items():
        by_chips = defaultdict(list)
        for dtype in dtypes.BY_NAME.values():
            if any(dtype in support.on(chip) for chip in chips):
                by_chips[tuple(chip for chip in CHIPS if dtype in support.on(chip))].append(dtype)
        widest_first = sorted(by_chips, key=len, reverse=True)
        rows = tuple(
            (chip_names(each) or "only with no chip", listed(by_chips[each])) for each in widest_first
        )
        names_by_rows[rows].append(name)
    for rows, names in names_by_rows.items():
        for number, row in enumerate(rows):
            yield ["" if number else ", ".join(names), *row]


def chips():
    rows = (
        [
            chip.name,
            chip.architecture,
            f"`{chip.soc_name}`",
            "saturation" if chip.saturates_float16 else "Inf/NaN",
        ]
        for chip in CHIPS
    )
    return table(["Chip", "NpuArch", "A SoC string", "Overflow mode"], rows)


def first_dtypes(operator):
    """An operator's list in a line: what all its chips take, then what some add."""
    parts = (
        briefly(taken) + ("" if chips == CHIPS else f" ({chip_names(chips)})")
        for chips, taken in dtypes_by_chips(operator).items()
    )
    return "; ".join(parts) + " †" * (operator.first_tensor.name in operator.facts.documented) or "not stated"


def differences():
    names = defaultdict(list)
    for name, operator in sorted(OPERATORS.items()):
        if (text := difference(operator)) and name.removeprefix("Inplace") not in names[text]:
            names[text].append(name)
    lines = (
        f"- **{', '.join(each)}**: {text.removeprefix('Unlike PyTorch, ')}"
        for text, each in names.items()
        if each
    )
    return "\n".join(lines)


def operators():
    names = defaultdict(list)
    for name, operator in sorted(OPERATORS.items()):
        plain, text = OPERATORS.get(name.removeprefix("Inplace"), operator), first_dtypes(operator)
        if plain is operator or first_dtypes(plain) != text:
            in_place = OPERATORS.get(f"Inplace{name}")
            names[text].append(name + "\\_" * bool(in_place and first_dtypes(in_place) == text))
    return table(["Operators", "Dtypes"], ([", ".join(each), text] for text, each in names.items()))


def stubs():
    types = {
        ParameterKind.TENSORS: "Sequence[object]",
        ParameterKind.SCALARS: "Sequence[object]",
        ParameterKind.INTEGERS: "Iterable[int]",
        ParameterKind.FLOATS: "Iterable[float]",
        ParameterKind.BOOLEANS: "Iterable[bool]",
        ParameterKind.TEXT: "str",
    }

    def annotation(parameter):
        if parameter.kind in (ParameterKind.ATTRIBUTE, ParameterKind.NUMBER):
            return {"double": "float", "float": "float", "bool": "bool"}.get(
                parameter.c_type.split()[-1], "int"
            )
        text = types.get(parameter.kind, "object")
        return f"{text} | None" if parameter.is_optional and text != "object" else text

    lines = [
        "# Written by tools/support_page.py.",
        "# fmt: off",
        "# ruff: noqa: E501, I001",
        "from collections.abc import Iterable, Sequence",
        "from softcann.aclnn import phases",
        "from softcann.runtime.executor import Executor",
        *(f"{name} = phases.{name}" for name in ("aclDestroyAclOpExecutor", "aclSetAclOpExecutorRepeatable")),
        *(
            f"{a}clSet{side}TensorAddr = phases.aclSetTensorAddr"
            for a in "aA"
            for side in ("", "Input", "Output")
        ),
    ]
    for name, operator in sorted(OPERATORS.items()):
        pairs = zip(parameter_names(operator), map(annotation, operator.parameters), strict=True)
        parameters = ", ".join(map(": ".join, pairs))
        lines.append(f"def aclnn{name}GetWorkspaceSize({parameters}) -> tuple[int, Executor]: ...")
        lines.append(f"aclnn{name} = phases.second_phase")
    return "\n".join([*lines, ""])


def grids():
    return "\n\n".join(f"### {chip}\n\n```text\n{grid(chip).plain}\n```" for chip in CHIPS)


def describe(rule, target):
    if rule.through:
        return f"rounds to {rule.through} first"
    clamps = (
        "clamps in place of wrapping"
        if target.is_integer
        else "overflow and infinity give the largest finite value"
    )
    return clamps + "; NaN gives 0" * rule.nan_to_zero


def rules():
    chips_by_pair = defaultdict(list)
    for source, target, chip in product(dtypes.BY_NAME.values(), dtypes.BY_NAME.values(), CHIPS):
        rule = cast_rule(chip, source, target)
        if rule != CastRule() and cast.route(source, target, chip).unit is not Unit.REFUSED:
            chips_by_pair[describe(rule, target), target, source].append(chip)
    sources = defaultdict(list)
    for (text, target, source), on in chips_by_pair.items():
        sources[text, target.name, chip_names(on)].append(source)
    rows = ([listed(sources[key]), key[1], key[2], key[0]] for key in sorted(sources))
    return table(["From", "To", "On", "Difference"], rows)


def steps():
    supports = {facts(name).step: facts(name).aicore for name in ("Ceil", "Expand", "InplaceZero")}
    supports["ViewCopy"] = VIEW_COPY_AICORE
    return table(["Step", "AI Core on", "Dtypes"], support_rows(supports, CHIPS))


def statuses():
    sections = []
    for each in explanations():
        causes = "\n".join(f"- **{cause}** {remedy}" for cause, remedy in each.causes)
        sections.append(f"### {each.code} {each.name}\n\n{each.meaning}\n\n{causes}".strip())
    return "\n\n".join(sections)


def pages():
    """Each page's path, and the text that it should have."""
    parts = {
        "chips.md": {
            "chips": chips(),
            "grids": grids(),
            "rules": rules(),
            "steps": steps(),
        },
        "operators.md": {"operators": operators(), "differences": differences()},
        "troubleshooting.md": {"statuses": statuses()},
    }
    for name, sections in parts.items():
        text = (DOCS / name).read_text(encoding="utf-8")
        for marker, section in sections.items():
            before, start, end, after = re.split(rf"(?s)(<!-- {marker} -->).*(<!-- /{marker} -->)", text)
            text = f"{before}{start}\n{section}\n{end}{after}"
        yield DOCS / name, text
    yield ROOT / "src/softcann/aclnn/__init__.pyi", stubs()


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, encoding="utf-8")
