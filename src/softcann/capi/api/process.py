"""Initialising and finalising."""

import ctypes
import json
import os
from pathlib import Path

from softcann.capi.api import checking, devices, memory
from softcann.capi.api.handles import TABLES
from softcann.capi.api.locks import new_lock
from softcann.capi.api.native import EXPORTS, exported
from softcann.capi.codes import AclError, Code

_lock = new_lock()
_is_initialised = _is_finalised = False


def _check_configuration(path: Path) -> None:
    if not (os.access(path, os.R_OK) and path.is_file()):  # in this order, neither can raise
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
