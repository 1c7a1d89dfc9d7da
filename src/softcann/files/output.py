"""Writing a file so that it appears whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from softcann.files.stored import FileError


def _check(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file():
        raise FileError(f"{path} is a folder, a device or a pipe. Name an ordinary file to write.")
    if path.exists() and not overwrite:
        raise FileError(f"{path} already exists. Choose another name, or replace it with --force.")


@contextmanager
def _naming_a_lack_of_room(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise FileError(
            f"Cannot write {path}: {error.strerror}. Nothing was changed. Make room, or use another disk."
        ) from None


@contextmanager
def whole_file(path: Path, overwrite: bool) -> Iterator[BinaryIO]:
    """A file that becomes `path` if the block ends well. Its folder is private, so scratch can go there."""
    _check(path, overwrite)
    place = Path(os.path.realpath(path))  # a link stays a link
    try:
        folder = TemporaryDirectory(prefix=".softcann-", dir=place.parent)
    except OSError as error:
        raise FileError(f"Cannot write in {place.parent}: {error.strerror}. Choose another folder.") from None
    with folder, _naming_a_lack_of_room(path):
        partial = Path(folder.name, place.name)
        with partial.open("wb") as file:
            yield file
            _check(path, overwrite)  # it may have appeared meanwhile
            if place.exists():
                shutil.copymode(place, partial)
                file.flush()
                os.fsync(file.fileno())  # a power cut must not take both the old bytes and the new
        partial.replace(place)
