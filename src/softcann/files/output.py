"""Writing a file so that it appears whole or not at all."""

import errno
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from softcann.files.stored import FileError

_OPEN_FILES = Path("/proc/self/fd")


def _check(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file():
        raise FileError(f"{path} is a folder, a device or a pipe. Name an ordinary file to write.")
    if path.exists() and not overwrite:
        raise FileError(f"{path} already exists. Choose another name, or replace it with --force.")


@contextmanager
def _reporting_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise FileError(
            f"Cannot write {path}: {error.strerror}. Nothing was changed. Make room, or use another disk."
        ) from None


def _create(partial: Path, mode: int) -> BinaryIO:
    """Opens a new file. Where possible it has no name yet, so that it vanishes if the process dies."""
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(partial.parent, os.O_TMPFILE | os.O_WRONLY, mode), "wb")
    try:
        return open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode))
    except OSError as error:
        raise FileError(
            f"Cannot write in {partial.parent}: {error.strerror}. Choose another folder."
        ) from None


@contextmanager
def whole_file(path: Path, overwrite: bool, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Opens a temporary file that replaces `path` if the `with` block ends without an exception.

    It takes the permissions of the file that it replaces, or else `mode` less the umask.
    """
    _check(path, overwrite)
    place = Path(os.path.realpath(path))  # a link stays a link
    prefix = f".softcann-{zlib.crc32(os.fsencode(place.name)):08x}-"
    for leftover in place.parent.glob(f"{prefix}*.partial"):  # of a killed run with the same output
        with suppress(OSError):
            leftover.unlink()
    partial = place.with_name(f"{prefix}{uuid.uuid4().hex}.partial")
    try:
        with _reporting_full_disk(path), _create(partial, 0o600 if place.exists() else mode) as file:
            yield file
            file.flush()
            _check(path, overwrite)  # it may have appeared meanwhile
            if place.exists():
                os.fsync(file.fileno())  # a power cut must not take both the old bytes and the new
            if isinstance(file.name, int):
                # Before 3.13, Python follows the link to the open file only if it is given a `dir_fd`.
                os.link(_OPEN_FILES / str(file.name), partial, src_dir_fd=file.name)
        if place.exists():
            shutil.copymode(place, partial)
        partial.replace(place)
    finally:
        with suppress(OSError):
            partial.unlink()
