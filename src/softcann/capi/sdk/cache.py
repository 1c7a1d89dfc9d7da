"""The SDK tree that `softcann run` uses, which is built once into the user's cache."""

import hashlib
import json
import os
import shutil
import sys
import sysconfig
import time
import zlib
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from softcann.capi.interface import fingerprint
from softcann.capi.sdk.tree import LIBRARY, check_searchable, search_paths, staged_tree
from softcann.errors import SoftcannError

DEFAULT_CHIP = "910B"
_REMEDY = "Set XDG_CACHE_HOME to a folder of your own."
_INVENTORY = "inventory.json"
_KEPT_SECONDS = 30 * 24 * 3600  # since a tree's last use
_PACKAGE = Path(__file__).parents[1]


def _cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    folder = (base if base.is_absolute() else Path.home() / ".cache") / "softcann"
    check_searchable(folder, _REMEDY)
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SoftcannError(f"Cannot make the cache {str(folder)!r}: {error.strerror}. {_REMEDY}") from None
    facts = folder.stat()
    if facts.st_uid != os.geteuid() or facts.st_mode & 0o022:
        raise SoftcannError(f"Other users can write to {str(folder)!r}, so its code is not run. {_REMEDY}")
    return folder


def _needed_paths() -> list[str]:
    """The import paths of Python, softcann and its dependencies. Any other would only cause rebuilds."""
    packages = (find_spec(name) for name in ("softcann", "numpy", "llvmlite", "ml_dtypes"))
    homes = {Path(each.origin).absolute().parents[1] for each in packages if each and each.origin}
    standard = Path(sysconfig.get_path("stdlib"))
    return [path for path in search_paths() if Path(path) in homes or Path(path).is_relative_to(standard)]


def _tree_name(paths: list[str]) -> str:
    """A folder name that hashes every input of the build."""
    digest = hashlib.sha256(ascii([fingerprint(), sys.prefix, sys.version, paths]).encode())
    digest.update(os.fsencode(os.environ.get("CC", "")))
    for path in sorted([*_PACKAGE.rglob("*.h"), *_PACKAGE.rglob("*.py")]):
        digest.update(path.read_bytes())
    return f"sdk-{digest.hexdigest()[:16]}"


def _prune(folder: Path) -> None:
    """Delete unfinished and long unused trees."""
    for leftover in folder.glob("softcann-sdk-*"):  # of a build that was killed
        shutil.rmtree(leftover, ignore_errors=True)
    for tree in folder.glob("sdk-*"):
        if time.time() - tree.stat().st_mtime > _KEPT_SECONDS:
            shutil.rmtree(tree, ignore_errors=True)


def _file_size(path: Path) -> int:
    return 0 if path.is_dir() else path.stat().st_size


def _take_inventory(root: Path) -> None:
    sizes = {str(path.relative_to(root)): _file_size(path) for path in root.rglob("*")}
    (root / _INVENTORY).write_text(json.dumps([zlib.crc32((root / LIBRARY).read_bytes()), sizes]))


def _is_whole(root: Path) -> bool:
    """Whether a tree is as it was built. A cleaner or a power cut may have taken part of it."""
    try:
        checksum, sizes = json.loads((root / _INVENTORY).read_bytes())
        has_files = all(_file_size(root / name) == size for name, size in sizes.items())
        return has_files and checksum == zlib.crc32((root / LIBRARY).read_bytes())
    except (OSError, ValueError):
        return False


def _build(root: Path, paths: list[str]) -> None:
    with FileLock(root.with_name("build.lock")):
        if not _is_whole(root):
            _prune(root.parent)
            with staged_tree(root, DEFAULT_CHIP, paths, root.parent) as stage:
                _take_inventory(stage)
                shutil.rmtree(root, ignore_errors=True)
                stage.rename(root)


def cached_sdk() -> Path:
    """The tree for this Python and this softcann. If needed, one process builds it, atomically."""
    folder, paths = _cache_folder(), _needed_paths()
    root = folder / _tree_name(paths)
    if not _is_whole(root):
        try:
            _build(root, paths)
        except OSError as error:
            raise SoftcannError(f"Cannot build in {str(folder)!r}: {error.strerror}. {_REMEDY}") from None
    with suppress(OSError):  # a read-only cache
        root.touch()  # for `_prune`
    return root
