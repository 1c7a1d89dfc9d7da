"""Parts, which are the single products in a chip's family: their SoC names, memory and cores.

For example, Ascend910B3 and Ascend910B4 are parts of the chip 910B. The figures are those of CANN's platform
files, except where a comment says otherwise.
"""

import mmap
import os
import re
from typing import NamedTuple

from softcann.chips import Chip, find_chip

HOST_BYTES = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
_MIB, _GIB = 1 << 20, 1 << 30

# The spellings that name one part. All others name a family.
_PART = r"910(A|Pro[AB]|PremiumA|B\d.*|_93\d\d)|310P\d|(950PR|950DT|350)_\w+"
# Families that behave as another chip but have SoC names of their own, each with its usual part.
_SIBLINGS = {
    r".*a3.*|910_93|910c\d?": "910_9391",
    r"950dt": "950DT_9591",
    r"350": "350_354f",
}
# Memory, cube cores, vector cores and L2 cache, by SoC name. The first match holds.
_FIGURES = {
    r"910(A|Pro.|PremiumA)": (32 * _GIB, 32, 0, 32 * _MIB),  # the memory of an Atlas 300T
    r"310P1": (24 * 10**9, 10, 8, 16 * _MIB),
    r"310P.": (24 * 10**9, 8, 7, 16 * _MIB),  # as on an Atlas 300I Pro
    r"910B4.*|910_9363": (32 * _GIB, 20, 40, 96 * _MIB),
    r"910B3|910_9362|910_9372": (62433 * _MIB, 20, 40, 192 * _MIB),  # programs see 60.97 of its 64 GiB
    r"910[B_].*": (62433 * _MIB, 24, 48, 192 * _MIB),
    r"950PR_957b": (112 * _GIB, 28, 56, 112 * _MIB),
    r"950PR_.*": (128 * _GIB, 36, 72, 128 * _MIB),
    r"950DT_.*": (144 * _GIB, 36, 72, 128 * _MIB),
    r"350_354f": (56 * _GIB, 14, 28, 56 * _MIB),
    r"350_.*": (64 * _GIB, 16, 32, 64 * _MIB),
}
_UNPUBLISHED = (HOST_BYTES, 1, 1, 0)  # for the 610Lite, and for no chip


class Part(NamedTuple):
    """The device that the library presents."""

    chip: Chip
    soc_name: str
    memory_bytes: int
    cube_cores: int
    vector_cores: int
    l2_bytes: int


def _soc_name(spelling: str) -> str | None:
    """The SoC name that a user's spelling stands for, or None if it names only the chip."""
    short = re.sub(r"(?i)^ascend\s*", "", spelling.strip())
    # CANN mixes cases after the underscore, so those letters stay as the user wrote them.
    family, underscore, model = short.partition("_")
    part = family.upper().replace("PRO", "Pro").replace("PREMIUM", "Premium") + underscore + model
    if re.fullmatch(_PART, part):
        return f"Ascend{part}"
    siblings = (name for pattern, name in _SIBLINGS.items() if re.fullmatch(pattern, short.lower()))
    return next((f"Ascend{name}" for name in siblings), None)


def find_part(spelling: str) -> Part:
    """The part that a user named, or else the usual part of the chip that they named."""
    chip = find_chip(spelling)
    soc_name = _soc_name(spelling) or chip.soc_name or chip.name
    found = (each for pattern, each in _FIGURES.items() if re.fullmatch(f"Ascend({pattern})", soc_name))
    return Part(chip, soc_name, *next(found, _UNPUBLISHED))
