"""Gives the output the source's permissions, so that nobody can read it who could not read the source."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_ALL = 0o777


def is_public(paths: Iterable[Path]) -> bool:
    """Whether every user may read all of these paths."""
    return all(path.stat().st_mode & stat.S_IROTH for path in paths)


def copy_permissions(source: Path, output: Path, replaced: Path, allowed_mode: int) -> None:
    """Gives `output` the source's group and mode, less what `allowed_mode` or the file it replaces lacks."""
    original, current = source.stat(), output.stat()
    mode = original.st_mode & allowed_mode & _ALL
    if replaced.exists():  # what was private stays so
        mode &= replaced.stat().st_mode
    # Rights that the group has and others lack are meant for the source's group alone.
    others_as_group_bits = (mode & stat.S_IRWXO) << 3
    group_only = mode & stat.S_IRWXG & ~others_as_group_bits
    if group_only and current.st_gid != original.st_gid:
        try:
            os.chown(output, -1, original.st_gid)
        except OSError:  # this user is not in that group
            mode &= ~group_only
    # The owner may have read the source as one of its group. A folder must be writable to be moved.
    mode |= stat.S_IRWXU if output.is_dir() else stat.S_IRUSR
    with suppress(OSError):  # some file systems have no permissions
        output.chmod(mode | (current.st_mode & stat.S_ISGID))
