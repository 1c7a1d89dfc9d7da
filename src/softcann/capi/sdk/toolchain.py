"""Finding a C compiler and libpython, and compiling with them."""

import os
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from softcann.capi.interface import NATIVE
from softcann.errors import SoftcannError


def _compiler() -> list[str]:
    command = os.environ.get("CC", "").split() or ["cc"]
    if not shutil.which(command[0]):
        raise SoftcannError(
            f"The C compiler {command[0]!r} was not found. Install one (`apt install build-essential` or "
            "`dnf install gcc`), or name it in the CC environment variable."
        )
    return command


def _python_files() -> tuple[Path, Path]:
    """The folder of Python.h, and the shared libpython."""
    version = sysconfig.get_config_var("LDVERSION")
    include = Path(sysconfig.get_path("include"))
    # A relocated Python's LIBDIR still names the place where it was built.
    folders = Path(sysconfig.get_config_var("LIBDIR")), Path(sys.base_prefix, "lib")
    libraries = [path for folder in folders for path in sorted(folder.glob(f"libpython{version}.so*"))]
    if not (libraries and (include / "Python.h").exists()):
        raise SoftcannError(
            f"This Python has no {'Python.h' if libraries else f'libpython{version}.so'}. Install its "
            f"development package (`apt install libpython{version}-dev` or "
            f"`dnf install python{version}-devel`), or use a Python that was built with --enable-shared."
        )
    return include, libraries[0]


def _run(command: list[str | Path]) -> None:
    done = subprocess.run(command, capture_output=True, errors="replace", check=False)
    if done.returncode:
        raise SoftcannError(
            f"{command[0]} could not build the library. It must compile C11 and find the C library's headers "
            f"(`apt install build-essential`). It said:\n{done.stderr[-2000:]}"
        )


def compile_library(folder: Path, include: Path, library: Path) -> None:
    """Compile the C files in `folder`, in parallel, and link them."""
    if sys.platform != "linux":
        raise SoftcannError("The C library needs Linux, as CANN does. Build it in a container or under WSL.")
    python_include, libpython = _python_files()
    compiler: list[str | Path] = [*_compiler(), "-pthread"]
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-fPIC", "-DNDEBUG", "-fvisibility=hidden"]
    flags += f"-iquote{folder}", f"-iquote{NATIVE}", f"-I{include}", f"-I{python_include}"
    has_own_level = any(str(word).startswith("-O") for word in compiler)
    objects = {source: source.with_suffix(".o") for source in folder.glob("*.c")}

    def compile_file(source: Path) -> None:
        # The operators' functions only pass their arguments on, and optimising them would double the build.
        level = [] if has_own_level else ["-O2" if source.name == "runtime.c" else "-O0"]
        _run([*compiler, *flags, *level, "-c", source, "-o", objects[source]])

    with ThreadPoolExecutor() as pool:
        list(pool.map(compile_file, objects))
    linking = [
        *("-soname", library.name),
        *("-z", "nodelete"),  # threads run the library's code to the end, so dlclose must not unload it
        # DT_RPATH, unlike DT_RUNPATH, comes before LD_LIBRARY_PATH, where a real CANN may be.
        *("--disable-new-dtags", "-rpath", "$ORIGIN", "-rpath", str(libpython.parent)),
    ]
    options = [word for option in linking for word in ("-Xlinker", option)]
    _run([*compiler, "-shared", *objects.values(), "-o", library, libpython, "-ldl", "-lm", *options])
