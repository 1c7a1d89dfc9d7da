"""The tree's files, and putting them in place without touching anything else."""

import os
import shlex
import shutil
import tempfile
from pathlib import Path

from softcann.capi.headers import headers
from softcann.capi.sdk.source import write_source
from softcann.capi.sdk.toolchain import compile_library
from softcann.chips import find_chip
from softcann.errors import SoftcannError

_MARKER = ".softcann-sdk"
_LIBRARY = "libsoftcann.so"
# Links to the one library: a linker does not look for symbols in a library's own dependencies.
_CANN_LIBRARIES = ("libascendcl.so", "libnnopbase.so", "libopapi.so", "libopapi_math.so")

_SET_ENV = """\
# Source this file to build and run aclnn programs with softcann.
export ASCEND_HOME_PATH={root}
export ASCEND_TOOLKIT_HOME="$ASCEND_HOME_PATH"
export ASCEND_CUSTOM_PATH="$ASCEND_HOME_PATH"
export ASCEND_OPP_PATH="$ASCEND_HOME_PATH/opp"
case "${{LD_LIBRARY_PATH-}}:" in
    "$ASCEND_HOME_PATH/lib64:"*) export LD_LIBRARY_PATH ;;
    *) export LD_LIBRARY_PATH="$ASCEND_HOME_PATH/lib64${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}" ;;
esac
"""


def _check_destination(root: Path) -> None:
    if {":", ";"} & set(str(root)):
        raise SoftcannError(
            f"{str(root)!r} has a colon or a semicolon, which LD_LIBRARY_PATH cannot hold. "
            "Choose another folder."
        )
    if root.exists() and not (root / _MARKER).is_file() and (not root.is_dir() or any(root.iterdir())):
        raise SoftcannError(
            f"{str(root)!r} exists, and `softcann sdk` did not make it. Name a new or empty folder."
        )


def _stage(stage: Path, root: Path, chip: str) -> None:
    include, libraries = stage / "include", stage / "lib64"
    for folder in (libraries, stage / "opp"):
        folder.mkdir(parents=True)
    for name, text in headers().items():
        (include / name).parent.mkdir(parents=True, exist_ok=True)
        (include / name).write_text(text, "utf-8")
    shutil.copytree(include / "aclnnop", include / "aclnnop/level2")
    source = stage.with_name("library.c")
    write_source(source, chip)
    compile_library(source, include, libraries / _LIBRARY)
    for name in _CANN_LIBRARIES:
        (libraries / name).symlink_to(_LIBRARY)
    (stage / "set_env.sh").write_bytes(os.fsencode(_SET_ENV.format(root=shlex.quote(str(root)))))


def _install(stage: Path, root: Path) -> None:
    root.mkdir(parents=True, exist_ok=True)
    (root / _MARKER).write_text("`softcann sdk` made this folder, and may replace its own files in it.\n")
    for path in sorted(stage.rglob("*")):
        target = root / path.relative_to(stage)
        if path.is_dir():
            target.mkdir(exist_ok=True)
        else:
            # Renaming leaves the old library whole for programs that are running it.
            fresh = target.with_name(f".{target.name}.{os.getpid()}")
            try:
                shutil.copy(path, fresh, follow_symlinks=False)
                fresh.replace(target)
            finally:
                fresh.unlink(missing_ok=True)


def build_sdk(folder: str | os.PathLike[str], chip: str = "950") -> Path:
    """Build the tree in a new or empty folder, or renew an earlier one. Returns its absolute path."""
    find_chip(chip)
    root = Path(os.path.realpath(folder))
    _check_destination(root)
    with tempfile.TemporaryDirectory(prefix="softcann-sdk-") as scratch:
        stage = Path(scratch, "tree")
        _stage(stage, root, chip)
        _install(stage, root)
    return root
