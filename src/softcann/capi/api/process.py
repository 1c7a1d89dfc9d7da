"""Initialising and finalising, and the functions that only answer a question."""

import ctypes
import json
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from softcann.capi.api import checking, devices, memory
from softcann.capi.api.handles import TABLES
from softcann.capi.api.locks import new_lock
from softcann.capi.api.native import EXPORTS, Pointer, exported
from softcann.capi.codes import ENUMERATED, AclError, Code, dtype_of
from softcann.capi.headers import ACL_VERSION
from softcann.chips import CHOSEN, Chip

# Names of single parts, where the rest of a chip's spellings name families.
_SOC_NAME = r"Ascend(910(A|Pro[AB]|PremiumA|B\d.*|_93\d\d)|310P\d|(950PR|950DT|350)_\w+)"
_ODD_SIZES = {"dt_undefined": 0, "string": 0}
_UNSIZED_BYTES = 8  # what CANN's default branch gives

_lock = new_lock()
_is_initialised = _is_finalised = False


def _check_configuration(path: Path) -> None:
    if not path.is_file() or not os.access(path, os.R_OK):
        raise AclError(
            f"{str(path)!r} is not a readable file. Pass a JSON file, or NULL.", Code.ACL_ERROR_INVALID_FILE
        )
    try:
        json.loads(path.read_bytes().strip() or b"{}")
    except (ValueError, RecursionError) as error:
        raise AclError(
            f"{str(path)!r} is not JSON ({error}). Correct it, or pass NULL.", Code.ACL_ERROR_PARSE_FILE
        ) from None


@exported
def aclInit(configuration: int) -> None:
    global _is_initialised, _is_finalised
    with _lock:
        if _is_initialised:
            raise AclError("It was already called. Call it once a process.", Code.ACL_ERROR_REPEAT_INITIALIZE)
        if configuration and (path := ctypes.string_at(configuration)):
            _check_configuration(Path(os.fsdecode(path)))
        _is_initialised, _is_finalised = True, False


@exported
def aclFinalize() -> None:
    global _is_initialised, _is_finalised
    with _lock:
        if _is_finalised:
            raise AclError("It was already called. Call it once a process.", Code.ACL_ERROR_REPEAT_FINALIZE)
        _is_initialised, _is_finalised = False, True
    devices.finish()
    if checking.is_on:
        _report_leaks()


def _report_leaks() -> None:
    counts = {table.type_name: len(table.live) for table in TABLES.values()}
    counts[devices.CONTEXTS.type_name] -= bool(devices.DEFAULT_CONTEXT.queues)
    leaks = [f"{count} {name}" for name, count in sorted(counts.items()) if count]
    blocks = memory.live_blocks()
    for allocator in sorted({block.allocator for block in blocks}):
        sizes = [block.size for block in blocks if block.allocator == allocator]
        leaks.append(f"{sum(sizes)} bytes in {len(sizes)} {allocator} block{'s' * (len(sizes) > 1)}")
    if leaks:
        checking.report(f"aclFinalize found leaks: {', '.join(leaks)}. Destroy or free them.", once=False)


EXPORTS.update(aclnnInit=lambda configuration: None, aclnnFinalize=lambda: None)  # operators need no set-up


@exported
def aclrtGetVersion(major: Pointer, minor: Pointer, patch: Pointer) -> None:
    major[0], minor[0], patch[0] = ACL_VERSION


@cache
def _lasting_text(text: str) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(text.encode())


def soc_namer(chip: Chip, spelling: str) -> Callable[[], int]:
    """`aclrtGetSocName` for a library whose chip the user spelt this way."""
    spelling = spelling.strip()
    if re.fullmatch(r"a3|(ascend)?910_93", spelling.lower()):
        spelling = "Ascend910_9391"

    def name() -> int:
        chosen = CHOSEN.get() or chip
        is_exact = chosen is chip and re.fullmatch(_SOC_NAME, spelling)
        return ctypes.addressof(_lasting_text(spelling if is_exact else chosen.soc_name or chosen.name))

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
