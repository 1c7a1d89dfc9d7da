"""The functions that only answer a question: versions, names, sizes and float16 values."""

import ctypes
import re
from collections.abc import Callable
from functools import cache

import numpy as np

from softcann.capi.api.native import Pointer, exported
from softcann.capi.codes import ENUMERATED, dtype_of
from softcann.capi.headers import ACL_VERSION
from softcann.chips import CHOSEN, Chip

# Names of single parts, where the rest of a chip's spellings name families.
_PART = r"910(A|Pro[AB]|PremiumA|B\d.*|_93\d\d)|310P\d|(950PR|950DT|350)_\w+"
# Families that behave as another, but whose names a program can tell apart from it.
_SIBLINGS = {"a3": "910_9391", "910_93": "910_9391", "950dt": "950DT_9591", "350": "350_354f"}
_ODD_SIZES = {"dt_undefined": 0, "string": 0}
_UNSIZED_BYTES = 8  # what CANN's default branch gives


@exported
def aclrtGetVersion(major: Pointer, minor: Pointer, patch: Pointer) -> None:
    major[0], minor[0], patch[0] = ACL_VERSION


@cache
def _lasting_text(text: str) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(text.encode())


def _part_named(spelling: str) -> str | None:
    """The SoC string that a user's spelling stands for, if it says more than the chip's name does."""
    lower = spelling.strip().lower().removeprefix("ascend").strip()
    if lower in _SIBLINGS:
        return f"Ascend{_SIBLINGS[lower]}"
    # The letters after an underscore have no one case in CANN, so they stay as the user wrote them.
    family, underscore, model = spelling.strip()[-len(lower) :].partition("_")
    part = family.upper().replace("PRO", "Pro").replace("PREMIUM", "Premium") + underscore + model
    return f"Ascend{part}" if re.fullmatch(_PART, part) else None


def soc_namer(chip: Chip, spelling: str) -> Callable[[], int]:
    """`aclrtGetSocName` for a library whose chip the user spelt this way."""
    parts = {chip: _part_named(spelling)}

    def name() -> int:
        chosen = CHOSEN.get() or chip
        return ctypes.addressof(_lasting_text(parts.get(chosen) or chosen.soc_name or chosen.name))

    return name


@exported
def aclDataTypeSize(number: int) -> int:
    name = ENUMERATED.get(number)
    if name is None or name.startswith(("float4", "float6")):
        return _UNSIZED_BYTES
    return _ODD_SIZES.get(name, -(-dtype_of(number).bits // 8))


@exported
def aclFloat16ToFloat(code: int) -> float:
    return float(np.uint16(code).view(np.float16))


@exported
def aclFloatToFloat16(value: float) -> int:
    with np.errstate(all="ignore"):
        return int(np.float16(value).view(np.uint16))
