"""The files of an SDK tree, and installing them in a folder without touching anything else there."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import softcann
from softcann.capi.headers import headers
from softcann.capi.sdk.source import sources
from softcann.capi.sdk.toolchain import compile_library
from softcann.chips import find_chip
from softcann.errors import SoftcannError

_MARKER = ".softcann-sdk"
LIBRARY = "lib64/libsoftcann.so"
_RUNTIME_NAMES = "ascendcl", "acl_rt", "nnopbase"
_OPERATOR_NAMES = "opapi", "opapi_math", "opapi_nn", "opapi_transformer", "opapi_cv"
_OTHER_NAMES = "acl_op_compiler", "hccl", "ge_runner", "graph", "acl_tdt_channel"  # torch_npu links to these
# Each is a symbolic link to LIBRARY, since a linker does not look for symbols in a library's dependencies.
CANN_LIBRARIES = tuple(f"lib{name}.so" for name in (*_RUNTIME_NAMES, *_OPERATOR_NAMES, *_OTHER_NAMES))
_EMPTY_FOLDERS = ("opp", "runtime", "compiler")  # torch_npu checks that an install has these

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
case ":$PATH:" in
    *":$ASCEND_HOME_PATH/bin:"*) ;;
    *) export PATH="$ASCEND_HOME_PATH/bin:$PATH" ;;
esac
"""


def check_searchable(root: Path, remedy: str) -> None:
    if {":", ";"} & set(str(root)):
        raise SoftcannError(
            f"{str(root)!r} has a colon or a semicolon, which LD_LIBRARY_PATH cannot hold. {remedy}"
        )


def _check_destination(root: Path) -> None:
    check_searchable(root, "Choose another folder.")
    if root.exists() and not (root / _MARKER).is_file() and (not root.is_dir() or any(root.iterdir())):
        raise SoftcannError(
            f"{str(root)!r} exists, and `softcann sdk` did not make it. Name a new or empty folder."
        )


def variables(root: Path) -> dict[str, str]:
    """The variables that `set_env.sh` would set in this process's environment."""
    homes = dict.fromkeys(("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME", "ASCEND_CUSTOM_PATH"), str(root))
    paths = {
        "LD_LIBRARY_PATH": [str(root / "lib64"), os.environ.get("LD_LIBRARY_PATH", "")],
        "PATH": [str(root / "bin"), os.environ.get("PATH", os.defpath)],
    }
    searched = {name: os.pathsep.join(filter(None, each)) for name, each in paths.items()}
    return homes | searched | {"ASCEND_OPP_PATH": str(root / "opp")}


def search_paths() -> list[str]:
    """Where this Python finds modules, without the folder of the script that it happens to run."""
    paths = [*sys.path[0 if sys.flags.safe_path else 1 :], str(Path(softcann.__file__).parents[1])]
    return list(dict.fromkeys(str(Path(path).absolute()) for path in paths if path))


def _smi_script(chip: str, paths: list[str]) -> str:
    code = f"import sys; sys.path[:] = {paths!a}; from softcann.capi.smi import main; main({chip!a})"
    return f'#!/bin/sh\nexec {shlex.join([sys.executable, "-I", "-c", code])} "$@"\n'


def _write_files(folder: Path, texts: dict[str, str]) -> None:
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(os.fsencode(text))


@contextmanager
def staged_tree(root: Path, chip: str, paths: list[str], parent: Path | None = None) -> Iterator[Path]:
    """Build a tree in a temporary folder under `parent`. Its scripts expect it to be moved to `root`."""
    with tempfile.TemporaryDirectory(prefix="softcann-sdk-", dir=parent) as scratch:
        stage, source = Path(scratch, "tree"), Path(scratch, "source")
        scripts = {
            "set_env.sh": _SET_ENV.format(root=shlex.quote(str(root))),
            "bin/npu-smi": _smi_script(chip, paths),
        }
        _write_files(stage, scripts)
        (stage / "bin/npu-smi").chmod(0o755)
        _write_files(stage / "include", headers())
        shutil.copytree(stage / "include/aclnnop", stage / "include/aclnnop/level2")
        for folder in ("lib64", *_EMPTY_FOLDERS):
            (stage / folder).mkdir()
        _write_files(source, sources(chip, paths))
        library = stage / LIBRARY
        compile_library(source, stage / "include", library)
        for name in CANN_LIBRARIES:
            library.with_name(name).symlink_to(library.name)
        yield stage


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
    with staged_tree(root, chip, search_paths()) as stage:
        _install(stage, root)
    return root
