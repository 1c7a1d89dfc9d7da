"""CANN's facts about each operator, which `operators.jsonl` holds one to a line.

name, header    without "aclnn": Add is declared in aclnnop/aclnn_add.h
prefix          what stands for "aclnn" in its C names, if that is something else
from            CANN's repository, and whether the signature is from a header or a reference page (doc)
parameters      those of phase 1, in C, without the last two
outputs         parameters that are written; `updated` are read as well, and `optional` may be NULL
dtypes          by parameters, what phase 1's source accepts. A chip has the lists of all keys that name it
documented      the reference page's list, where the source gave none. Only its kinds of dtype are enforced
promoted        the list for the inputs' common type
same_dtype      parameters whose dtypes must agree; `ranks` has the most dims, and `values` an attribute's
refused_on      chips on which phase 1 fails for every input that is not empty
step            its main L0 function. `aicore` lists what goes to the AI Core, `aicpu` says whether there is
                another path, and `on` names the parameter whose dtype decides, if that is not the first
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

from softcann.chips.casts import Unit
from softcann.chips.catalogue import CHIPS, NO_CHIP, Chip
from softcann.dtypes import DType, float16, int8, named

# With no chip, a list that has the dtype on the left takes its whole kind.
_KINDS = {float16: named("float16 bfloat16 float32 float64 fp8 fp4"), int8: named("ints int4 bool")}


class Support:
    """A dtype list that varies by chip, given as a list for each group of chips.

    With no chip, or on one that no group names, it holds what any chip takes. The list under the key "none"
    is added to that or, if there is none, every dtype of the same kinds.
    """

    def __init__(self, lists: dict[str, str]) -> None:
        self._lists: dict[Chip, frozenset[DType]] = {}
        for names, dtypes in lists.items():
            for chip in CHIPS:
                if names == "all" or chip.name in names.split():
                    self._lists[chip] = self._lists.get(chip, frozenset()) | named(dtypes)
        anywhere = frozenset[DType]().union(*map(named, lists.values()))
        kinds = (kind for member, kind in _KINDS.items() if member in anywhere and "none" not in lists)
        self._widest = anywhere.union(*kinds)

    def is_known(self, chip: Chip) -> bool:
        return chip in self._lists

    def on(self, chip: Chip) -> frozenset[DType]:
        return self._lists.get(chip, self._widest)


def _by_parameter(table: dict[str, Any]) -> dict[str, Any]:
    """A table whose keys are lists of names, with an entry for each name."""
    return {name: value for names, value in table.items() for name in names.split()}


class Facts:
    """CANN's facts about one operator: a row of the data file."""

    def __init__(self, row: dict[str, Any]) -> None:
        self.prefix: str = row.get("prefix", "aclnn")
        self.header = f"aclnnop/{self.prefix}_{row['header']}.h"
        self.origin: str = row["from"]
        self.parameters: list[str] = row["parameters"].split(", ")
        self.outputs, self.updated, self.optional, self.refused_on = (
            tuple(row.get(key, "").split()) for key in ("outputs", "updated", "optional", "refused_on")
        )
        self.dtypes: dict[str, Support] = _by_parameter(
            {key: Support(each) for key, each in row.get("dtypes", {}).items()}
        )
        self.documented = {key: Support(each) for key, each in row.get("documented", {}).items()}
        self.promoted = Support(row["promoted"]) if "promoted" in row else None
        self.same_dtype: list[list[str]] = [names.split() for names in row.get("same_dtype", [])]
        self.ranks: dict[str, int] = _by_parameter(row.get("ranks", {}))
        self.values = {name: _by_parameter(lists) for name, lists in row.get("values", {}).items()}
        self.step: str | None = row.get("step")
        self.aicore = Support(row["aicore"]) if "aicore" in row else None
        self.has_aicpu: bool | None = row.get("aicpu")
        self.decided_on: str | None = row.get("on")

    def accepted(self, parameter: str, chip: Chip) -> frozenset[DType] | None:
        """The dtypes that a parameter may have, if that is known."""
        if parameter in self.dtypes:
            return self.dtypes[parameter].on(chip)
        return self.documented[parameter].on(NO_CHIP) if parameter in self.documented else None

    def unit(self, chip: Chip, dtype: DType) -> Unit:
        """Where the main step runs."""
        if not chip.is_real:
            return Unit.HOST
        if self.has_aicpu is False:
            return Unit.AICORE
        if not (self.aicore and self.aicore.is_known(chip)):
            return Unit.UNKNOWN
        return Unit.AICORE if dtype in self.aicore.on(chip) else Unit.AICPU


@cache
def _lines() -> dict[str, str]:
    """Each row's text by its first value, the name. A program parses only those that it uses."""
    text = Path(__file__).with_suffix(".jsonl").read_text("utf-8")
    return {line.split('"', 4)[3]: line for line in text.splitlines()}


def known_operators() -> list[str]:
    return list(_lines())


@cache
def facts(name: str) -> Facts:
    return Facts(json.loads(_lines()[name]))
