import errno
import os
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.processes import python

COMMAND = [sys.executable, "-m", "softcann"]


def test_version(softcann):
    assert softcann("--version").out == f"softcann {version('softcann')}\n"


@pytest.mark.parametrize(
    "command",
    [
        "route",
        "explain",
        "formats",
        "cast",
        "check",
        "convert",
        "sdk",
        "kernel cast",
        "device recorder",
        "device compare",
    ],
)
def test_help(softcann, command):
    assert f"softcann {command}" in softcann(*command.split(), "-h").words


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "Out of memory"),
        (OSError(errno.EACCES, "Permission denied", "a\x1b[2Jb"), r"a\x1b[2Jb: Permission denied."),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left on device"),
        (OSError("a library's own text"), "a library's own text"),
    ],
)
def test_a_failure_is_one_line(softcann, monkeypatch, error, message):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("softcann.advice.statuses.explain", fail)
    result = softcann("explain", "0", status=1)
    assert result.err.startswith(f"Error: {message}")
    assert (result.out, result.err.count("\n")) == ("", 1)


@pytest.mark.parametrize("arguments", ["formats", "formats float16 --codes"])
def test_a_closed_pipe_ends_quietly(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *arguments.split()], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.parametrize(
    "arguments", ["route --chip 950", "route int64 float32", "formats", "formats hifloat8", "explain 161002"]
)
def test_reports_fit_80_columns_with_nothing_cut(softcann, arguments):
    out = softcann(*arguments.split()).out
    assert max(map(len, out.splitlines())) <= 80
    assert out.isascii()  # so it has no ellipsis, and prints in any locale
    assert "\x1b" not in out


@pytest.mark.parametrize(("command", "source"), [("cast", "x.npy"), ("convert", "x.safetensors")])
def test_a_folder_is_not_taken_for_the_name_of_a_file(softcann, tmp_path, command, source):
    np.save("x.npy", np.ones(2, np.float32))
    save_file({"weight": np.ones(2, np.float32)}, "x.safetensors")
    assert "folder" in softcann(command, source, "new/", "--to", "float16", status=1).err
    assert not (tmp_path / "new").exists()


def test_the_checkpoint_package_is_reached_from_a_fresh_import():
    python("-c", "import softcann; softcann.checkpoint.CheckpointError")
