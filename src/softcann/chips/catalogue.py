"""The chips, their names, and dtype lists that vary by chip."""

import re
from dataclasses import dataclass
from typing import Any, TypeAlias

from softcann.dtypes import DType, named
from softcann.errors import AclnnError


@dataclass(frozen=True, eq=False, repr=False)
class Chip:
    name: str
    architecture: str  # CANN's NpuArch
    soc_name: str  # one of the family's, as `aclrtGetSocName` spells it
    spellings: str  # a pattern for its names, in lower case and without "ascend"
    saturates_float16: bool = False  # its AI Core has no Inf/NaN mode
    repeats_partial_output: bool = True  # a plan can repeat if `out` ends before its storage does

    @property
    def is_real(self) -> bool:
        return self is not NO_CHIP

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return find_chip, (self.name,)


NO_CHIP = Chip("none", "", "", "none")
CHIPS = (
    Chip("910A", "DAV_1001", "Ascend910A", r"910(a|pro[ab]|premiuma)?", True, repeats_partial_output=False),
    Chip("310P", "DAV_2002", "Ascend310P3", r"310p[1357]?", True, repeats_partial_output=False),
    Chip("610Lite", "DAV_3102", "Ascend610Lite", r"610lite", True),
    Chip("910B", "DAV_2201", "Ascend910B3", r"a2|a3|910b([1-4]|2c|4-1)?|910_93(\d\d)?"),
    Chip("950", "DAV_3510", "Ascend950PR_9599", r"950((pr|dt)(_95\w\w)?)?|910_95|350(_35\w\w)?"),
)

ChipLike: TypeAlias = Chip | str | None


def find_chip(name: ChipLike) -> Chip:
    """The chip for a family name or a SoC string. None and "none" mean no chip."""
    if isinstance(name, Chip):
        return name
    spelling = str(name).strip().lower()
    if spelling == "ascend910b":
        raise AclnnError(
            f"Chip {name!r} is ambiguous: as a SoC string it is a first-generation part, but people use it "
            "for Atlas A2. Say '910A' for the first generation, or '910B' for Atlas A2."
        )
    for chip in (*CHIPS, NO_CHIP):
        if re.fullmatch(chip.spellings, spelling.removeprefix("ascend").strip()):
            return chip
    raise AclnnError(
        f"Unknown chip {name!r}. Choose from {', '.join(chip.name for chip in CHIPS)} or none, "
        "or give a SoC string of one of them, such as 'Ascend910B3'."
    )


class Support:
    """A dtype list that varies by chip.

    `everywhere` holds on all chips, and `additions` maps chip names to what they add. With no chip, the
    list is all of those together, and whatever is added for `none`.
    """

    def __init__(self, everywhere: str, additions: dict[str, str] | None = None) -> None:
        self._lists = dict.fromkeys((*CHIPS, NO_CHIP), named(everywhere))
        for names, added in (additions or {}).items():
            for chip in self._lists:
                if chip.name in names.split() or not chip.is_real:
                    self._lists[chip] |= named(added)

    def on(self, chip: Chip) -> frozenset[DType]:
        return self._lists[chip]
