"""SOFTCANN_CHECK=1: reports of what is legal, or works here, but goes wrong or runs slowly on a device.

Races are judged by what the program has synchronised and not by what happens to have finished, so a report
does not depend on timing. Each stream counts its work, and a clock says how much of each stream's work is
known to be done.
"""

import os
import sys
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from softcann.capi.api import memory
from softcann.capi.api.locks import new_lock
from softcann.capi.codes import AclError
from softcann.dtypes import uint8
from softcann.views import View, strided

Clock = dict["Timeline", int]

is_on = False
_lock = new_lock()
_reported: set[str] = set()


def read_setting() -> None:
    global is_on
    text = os.environ.get("SOFTCANN_CHECK", "").strip()
    if text not in ("", "0", "1"):
        raise AclError(f"SOFTCANN_CHECK is {text!r}; expected 0 or 1.")
    is_on = text == "1"


def report(text: str, once: bool = True) -> None:
    """Messages name no addresses or shapes, so a loop reports its fault once."""
    if not (once and text in _reported):
        _reported.add(text)
        print(f"softcann check: {text}\n", end="", file=sys.stderr, flush=True)


def expect_device_memory(function: str, name: str, address: int) -> None:
    if not memory.is_on_device(address):
        report(f"{function}: {name} is not in memory from aclrtMalloc, which a device needs.")


class Access(NamedTuple):
    view: View
    is_write: bool


def byte_access(address: int, size: int, is_write: bool) -> Access:
    return Access(View(strided(uint8, (size,)), address, None), is_write)


def ranges_meet(first: View, second: View) -> bool:
    (start, end), (low, high) = first.layout.reach_bytes, second.layout.reach_bytes
    distance = second.address - first.address
    return start < high + distance and low + distance < end


def _conflict(first: Access, second: Access) -> bool:
    is_written = first.is_write or second.is_write
    return is_written and ranges_meet(first.view, second.view) and first.view.overlaps(second.view)


class Timeline:
    """One stream's work that the program has not yet waited for."""

    def __init__(self) -> None:
        self.count = 0
        self.awaited: Clock = {}  # what the stream's events make it wait for
        # By block, so that a new access is compared with few; then the latest of each kind.
        self.accesses: dict[memory.Block | None, dict[Hashable, tuple[int, str, Access]]] = {}

    def clock(self) -> Clock:
        """All that is done once the work queued so far is."""
        return self.awaited | {self: self.count}

    def wait_for(self, clock: Clock) -> None:
        with _lock:
            merged = {line: max(count, self.awaited.get(line, 0)) for line, count in clock.items()}
            self.awaited = {line: count for line, count in (self.awaited | merged).items() if line.accesses}


_unsettled: set[Timeline] = set()


def settle(clock: Clock) -> None:
    """The program has seen this work finish."""
    if not _unsettled:
        return
    with _lock:
        for line, count in clock.items():
            for block, entries in list(line.accesses.items()):
                line.accesses[block] = {key: entry for key, entry in entries.items() if entry[0] > count}
                if not line.accesses[block]:
                    del line.accesses[block]
            if not line.accesses:
                _unsettled.discard(line)


def note(function: str, accesses: Iterable[Access], own: Timeline | None = None) -> None:
    """Report races with unsynchronised work. `own` is the stream that the accesses are queued on, if any."""
    placed = [(memory.block_at(access.view.address), access) for access in accesses]
    with _lock:
        if own:
            own.count += 1
        for block, access in placed:
            for line in _unsettled - {own}:
                done = own.awaited.get(line, 0) if own else 0
                for count, other_function, other in line.accesses.get(block, {}).values():
                    if count > done and _conflict(access, other):
                        verb = "frees" if "Free" in function else "writes" if access.is_write else "reads"
                        report(
                            f"{function} {verb} memory that an unsynchronised {other_function} still "
                            f"{'writes' if other.is_write else 'reads'}. Synchronise its stream, or wait "
                            "for an event, first."
                        )
            if own:
                key = access.view.address, access.view.layout, access.is_write
                own.accesses.setdefault(block, {})[key] = own.count, function, access
                _unsettled.add(own)
