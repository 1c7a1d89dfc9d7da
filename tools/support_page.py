"""Write the generated parts of docs/chips.md and docs/troubleshooting.md from the code.

    python tools/support_page.py

Each part lies between `<!-- name -->` and `<!-- /name -->`. The text outside them is left alone.
"""

import re
from collections import defaultdict
from itertools import product
from pathlib import Path

from softcann import dtypes
from softcann.advice.statuses import explanations
from softcann.chips import CHIPS, NO_CHIP, CastRule, Unit, cast_rule
from softcann.cli.route import grid
from softcann.dtypes import listed
from softcann.l0.routing import DOCUMENTED_AICORE, INFERRED_AICORE
from softcann.ops import OPERATORS, cast

DOCS = Path(__file__).parents[1] / "docs"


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


def operators():
    supports = {"Cast, from": cast.SOURCES, "Cast, to": cast.TARGETS}
    supports |= {operator.name: operator.dtypes for operator in OPERATORS if operator is not cast.CAST}
    return table(["Operator", "Accepted on", "Dtypes"], support_rows(supports, (*CHIPS, NO_CHIP)))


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


def steps(supports):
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
            "operators": operators(),
            "grids": grids(),
            "rules": rules(),
            "documented steps": steps(DOCUMENTED_AICORE),
            "inferred steps": steps(INFERRED_AICORE),
        },
        "troubleshooting.md": {"statuses": statuses()},
    }
    for name, sections in parts.items():
        text = (DOCS / name).read_text(encoding="utf-8")
        for marker, section in sections.items():
            before, start, end, after = re.split(rf"(?s)(<!-- {marker} -->).*(<!-- /{marker} -->)", text)
            text = f"{before}{start}\n{section}\n{end}{after}"
        yield DOCS / name, text


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, encoding="utf-8")
