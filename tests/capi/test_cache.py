"""The cache of `softcann run` when it is damaged or read-only, or when a build was killed."""

import ctypes
import os
import shutil
import subprocess
import sys

import pytest
from support.processes import PATIENCE_SECONDS

from softcann.capi.sdk import tree
from softcann.capi.sdk.cache import cached_sdk
from softcann.errors import SoftcannError

CODE = b"a library"
CAP_DAC_OVERRIDE = 1


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """An empty cache, and a list of the libraries that a stand-in for the compiler writes."""
    built = []

    def compile_library(source, include, library):
        built.append(library)
        library.write_bytes(CODE)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tree, "compile_library", compile_library)
    return built


def test_a_damaged_tree_is_built_again(builds):
    root = cached_sdk()
    damages = [
        lambda: (root / tree.LIBRARY).write_bytes(CODE[:3]),
        lambda: (root / tree.LIBRARY).write_bytes(bytes(len(CODE))),
        lambda: (root / "lib64/libascendcl.so").unlink(),
        lambda: shutil.rmtree(root / "include/acl"),
        lambda: (root / "opp").rmdir(),
        lambda: (root / "inventory.json").write_bytes(b"\0"),
    ]
    for count, damage in enumerate(damages, 2):
        damage()
        assert cached_sdk() == root and len(builds) == count
        assert (root / "lib64/libascendcl.so").read_bytes() == CODE
    (root / "a program's own file").touch()
    assert cached_sdk() == root and len(builds) == count


@pytest.fixture
def unprivileged():
    """Make this thread obey files' permissions even as root, by lowering its capabilities for a while."""
    libc = ctypes.CDLL(None)
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)  # version 3 of Linux's interface, and this thread
    earlier = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable, for each 32 capabilities
    assert libc.capget(header, earlier) == 0
    lowered = type(earlier)(*earlier)
    lowered[0] &= ~(1 << CAP_DAC_OVERRIDE)
    assert libc.capset(header, lowered) == 0
    yield
    assert libc.capset(header, earlier) == 0


def test_a_read_only_cache_serves_what_it_has(builds, unprivileged):
    root = cached_sdk()
    root.parent.chmod(0o500)
    try:
        assert cached_sdk() == root and len(builds) == 1
        (root / tree.LIBRARY).unlink()
        with pytest.raises(SoftcannError, match=r"Permission denied\. Set XDG_CACHE_HOME"):
            cached_sdk()
    finally:
        root.parent.chmod(0o700)


def test_a_cache_that_cannot_be_locked_is_named(builds, tmp_path):
    (tmp_path / "softcann").mkdir(0o700)
    (tmp_path / "softcann/build.lock").mkdir()
    with pytest.raises(SoftcannError, match=r"Cannot build in .*softcann.*Set XDG_CACHE_HOME"):
        cached_sdk()


def test_a_run_that_is_killed_while_it_builds_leaves_no_obstacle(builds, tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\nkill -KILL $PPID\n")
    compiler.chmod(0o755)
    command, environment = (
        [sys.executable, "-m", "softcann", "run", "true"],
        os.environ | {"CC": str(compiler)},
    )
    assert subprocess.run(command, env=environment, timeout=PATIENCE_SECONDS, check=False).returncode == -9
    assert list(tmp_path.glob("softcann/softcann-sdk-*"))
    root = cached_sdk()
    assert [path for path in root.parent.iterdir() if path.is_dir()] == [root]
