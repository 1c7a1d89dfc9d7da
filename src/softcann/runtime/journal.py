"""The journal: a shared file in which the processes of one `softcann run` count what they do.

The C library writes it, and the layouts here mirror those of capi/native/journal.c.
"""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

JOURNAL = "SOFTCANN_JOURNAL"  # the variable in which `softcann run` passes the file's path

_HEADER = struct.Struct("=QQ16368x")  # the number of findings, the peak memory, and each process's memory
_ENTRY = struct.Struct("=QQ16s224s1280s512s")  # a count, a hash that identifies it, and a Finding's texts
_ENTRY_LIMIT = 1 + 16384  # the first is for `record_stream_failure`
_FILE_BYTES = _HEADER.size + _ENTRY_LIMIT * _ENTRY.size
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_STREAM_FAILURE_HASH = 2  # C's hashes are odd


class Finding(NamedTuple):
    """An event that the summary reports, with its count. `detail` and `place` are from its first time."""

    kind: str
    subject: str
    detail: str
    place: str
    times: int


class Journal(NamedTuple):
    """The content of a journal."""

    peak_bytes: int
    findings: list[Finding]


@contextmanager
def new_journal() -> Iterator[Path]:
    """The path of an empty journal. It is an anonymous file, so even a killed run leaves nothing behind."""
    # Through ctypes, because conda's Python has no `os.memfd_create`.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"softcann-journal", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with os.fdopen(descriptor, "wb") as file:
        file.truncate(_FILE_BYTES)  # sparse
        yield Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")


def read_journal(path: Path) -> Journal:
    with path.open("rb") as file:
        count, peak_bytes = _HEADER.unpack(file.read(_HEADER.size))
        entries = file.read(min(1 + count, _ENTRY_LIMIT) * _ENTRY.size)
    merged: dict[int, Finding] = {}  # two processes may each have added the same finding
    for times, identity, *fields in _ENTRY.iter_unpack(entries):
        if times and identity:
            kind, subject, detail, place = (
                each.partition(b"\0")[0].decode(errors="replace") for each in fields
            )
            first = merged.get(identity, Finding(kind, subject, detail, place, 0))
            merged[identity] = first._replace(times=first.times + times)
    return Journal(peak_bytes, list(merged.values()))


def record_stream_failure(message: str) -> None:
    """Tell the `softcann run` that started this process, if any, of a failure that a Stream never raised."""
    detail = message.encode(errors="backslashreplace")
    entry = _ENTRY.pack(1, _STREAM_FAILURE_HASH, b"unreported", b"softcann.Stream", detail, b"")
    path = Path(os.environ.get(JOURNAL, ""))
    with suppress(OSError):
        if path.stat().st_size == _FILE_BYTES:  # once the run has ended, the path may name another file
            with path.open("r+b") as file:
                os.pwrite(file.fileno(), entry, _HEADER.size)
