"""The families of Ascend chips."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from softcann.chips.names import family_of


@dataclass(frozen=True, eq=False, repr=False)
class Chip:
    """One family of chips, or NO_CHIP."""

    name: str
    architecture: str  # CANN's NpuArch
    soc_name: str  # one of the family's, as `aclrtGetSocName` spells it
    saturates_float16: bool = False  # its AI Core has no Inf/NaN mode
    repeats_partial_output: bool = True  # a plan can repeat if `out` ends before its storage does

    @property
    def is_real(self) -> bool:
        return self is not NO_CHIP

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return find_chip, (self.name,)


NO_CHIP = Chip("none", "", "")
CHIPS = (
    Chip("910A", "DAV_1001", "Ascend910A", saturates_float16=True, repeats_partial_output=False),
    Chip("310P", "DAV_2002", "Ascend310P3", saturates_float16=True, repeats_partial_output=False),
    Chip("610Lite", "DAV_3102", "Ascend610Lite", saturates_float16=True),
    Chip("910B", "DAV_2201", "Ascend910B3"),
    Chip("950", "DAV_3510", "Ascend950PR_9599"),
)

ChipLike: TypeAlias = Chip | str | None


def find_chip(name: ChipLike) -> Chip:
    """The chip for a family name, a SoC string or a product name. None and "none" mean no chip."""
    if isinstance(name, Chip):
        return name
    family = family_of(str(name))
    return next(chip for chip in (*CHIPS, NO_CHIP) if chip.name == family)
