"""The hidden folder in which output collects until it is whole, with the receipts that let a run resume.

    DST.partial/softcann.lock            held while a run is active
    DST.partial/softcann-unfinished      marks the folder as softcann's
    DST.partial/FINGERPRINT/files/       the output
    DST.partial/FINGERPRINT/receipts/    a file for each part that is safely on disk

The fingerprint covers the source and the options. It is in the path so that a remote worker that outlives
its run cannot write into the files of a different conversion.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import filelock

from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.output.arithmetic import ErrorSums
from softcann.checkpoint.output.streaming import write_part
from softcann.checkpoint.plan import FilePart, OutputFile

_LOCK = "softcann.lock"
_MARKER = "softcann-unfinished"
_FINGERPRINT = re.compile(r"[0-9a-f]{16}")


def staging_folder(destination: Path) -> Path:
    return destination.with_name(destination.name + ".partial")


@dataclass(frozen=True)
class StagingArea:
    """The unfinished output of one fingerprint. It is pickled for Dask workers."""

    folder: Path

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @property
    def default_mode(self) -> int:
        """The permissions that the umask allows, read from a new folder: `os.umask` is not thread-safe."""
        return (self.folder / "receipts").stat().st_mode

    def create(self, is_public: bool) -> None:
        """Makes the folder. It is private if the source is, since the files get their permissions last."""
        self.folder.mkdir(0o777 if is_public else 0o700, exist_ok=True)
        (self.folder / "receipts").mkdir(exist_ok=True)

    def prepare(self, file: OutputFile) -> None:
        """Creates a file at its full size with its head, unless an earlier run did."""
        path = self.files / file.name
        if path.is_file() and path.stat().st_size == file.size_bytes:
            with path.open("rb") as existing:
                if existing.read(len(file.head)) == file.head:
                    return
        for part in file.parts:
            self._receipt(part).unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # it may be read-only already
        with path.open("wb") as new:
            new.write(file.head)
            new.truncate(file.size_bytes)
            os.fsync(new.fileno())

    def recorded(self, part: FilePart) -> dict[str, ErrorSums] | None:
        """What a finished part measured, or None if it is still to do."""
        try:
            return {
                name: ErrorSums(*sums) for name, sums in json.loads(self._receipt(part).read_bytes()).items()
            }
        except (FileNotFoundError, ValueError):  # a kill or a full disk can cut a receipt short
            return None

    def complete(self, part: FilePart, advance: Callable[[int], None]) -> dict[str, ErrorSums]:
        """Writes a part unless it is finished. Doing so twice, even at once, gives the same bytes."""
        sums = self.recorded(part)
        if sums is None:
            sums = write_part(part, self.files / part.file, advance)
            self._receipt(part).write_text(json.dumps({name: astuple(each) for name, each in sums.items()}))
        return sums

    def _receipt(self, part: FilePart) -> Path:
        return (
            self.folder
            / "receipts"
            / f"{hashlib.sha256(os.fsencode(part.file)).hexdigest()[:16]}-{part.number}"
        )


@contextmanager
def open_stage(destination: Path, fingerprint: str, notes: list[str]) -> Iterator[StagingArea]:
    """Locks the staging folder for this run. Whatever is in it on exit stays, for a later run to resume."""
    root = staging_folder(destination)
    root.mkdir(parents=True, exist_ok=True)
    if root.is_symlink() or not ((root / _MARKER).exists() or {p.name for p in root.iterdir()} <= {_LOCK}):
        raise CheckpointError(
            f"{quote(root)} is needed for unfinished output, but holds other files. Move it away."
        )
    lock = filelock.FileLock(root / _LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise CheckpointError(
            f"Another conversion is writing {quote(destination)}. Wait for it to end."
        ) from None
    stage = StagingArea(root / fingerprint)
    try:
        (root / _MARKER).touch()
        for stale in root.iterdir():
            if _FINGERPRINT.fullmatch(stale.name) and stale != stage.folder:
                shutil.rmtree(stale)
                notes.append(
                    "The source or the options changed since an unfinished run, so this one started over."
                )
        yield stage
    finally:
        if not stage.folder.exists():
            with suppress(OSError):  # anything else in the folder is someone's own, and stays
                (root / _MARKER).unlink()
                (root / _LOCK).unlink()
                root.rmdir()
        lock.release()


def discard(stage: StagingArea) -> None:
    shutil.rmtree(stage.folder, ignore_errors=True)
