"""`softcann run` and `softcann.attach`, with C programs and ctypes. See tests/clients for torch_npu."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support.processes import PATIENCE_SECONDS, python

import softcann as sc
from softcann.capi.settings import memory_bytes
from softcann.launcher.wheels import wheel_mismatch

RUN = [sys.executable, "-m", "softcann", "run"]
CEIL = """\
import ctypes, os
from ctypes import byref, c_int64, c_size_t, c_uint64, c_void_p
acl = ctypes.CDLL("libopapi.so")
acl.aclCreateTensor.restype = c_void_p
block, one, rank, size, executor = c_void_p(), (c_int64 * 1)(1), c_uint64(1), c_uint64(), c_void_p()
assert acl.aclrtSetDevice(0) == acl.aclrtMalloc(byref(block), c_size_t(1 << 20), 0) == 0
def tensor(dtype):
    return c_void_p(acl.aclCreateTensor(one, rank, dtype, None, c_int64(0), 2, one, rank, block))
ceil = lambda dtype: (
    acl.aclnnInplaceCeilGetWorkspaceSize(tensor(dtype), byref(size), byref(executor))
    or acl.aclnnInplaceCeil(None, size, executor, None)
)
"""


@pytest.fixture
def run(cache, tmp_path):
    def run(*arguments, status=0, environment=None, **options):
        __tracebackhide__ = True
        done = subprocess.run(
            [*RUN, "--report", "report.json", *arguments],
            env=os.environ | cache | (environment or {}),
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
            **options,
        )
        assert done.returncode == status, f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        report = tmp_path / "report.json"
        done.report = json.loads(report.read_text()) if report.exists() else None
        done.words = " ".join(done.stderr.split())
        return done

    return run


def test_several_runs_at_once_build_one_library(tmp_path):
    (tmp_path / "cc").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\nexec cc "$@"\n')
    (tmp_path / "cc").chmod(0o755)
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "CC": f"{tmp_path}/cc -O0"}
    command = [*RUN, "sh", "-c", 'test -f "$ASCEND_HOME_PATH/lib64/libascendcl.so"']
    runs = [subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) for _ in range(3)]
    assert [each.wait(PATIENCE_SECONDS) for each in runs] == [0, 0, 0]
    assert (tmp_path / "calls").read_text().count("-shared") == 1
    assert len(list((tmp_path / "softcann").glob("*sdk-*"))) == 1
    assert (tmp_path / "softcann").stat().st_mode & 0o077 == 0


def test_streams_options_and_the_status_pass_through(run):
    done = run("sh", "-c", 'cat; echo "$1" >&2; exit 7', "sh", "--strict", input="in\n", status=7)
    assert done.stdout == "in\n" and done.stderr.startswith("--strict\nsoftcann, as Ascend910B3:")
    assert (done.report["exit_status"], done.report["operators"]) == (7, {})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_signal_reaches_the_command_and_ends_the_run_alike(cache, number):
    command = [*RUN, "sh", "-c", "echo $$; exec sleep 1000"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (background jobs ignore it)
    with subprocess.Popen(
        command, env=os.environ | cache, text=True, preexec_fn=restore, **pipes
    ) as launcher:
        child = psutil.Process(int(launcher.stdout.readline()))
        launcher.send_signal(number)
        _, errors = launcher.communicate(timeout=PATIENCE_SECONDS)  # the child holds the pipes too
    assert launcher.returncode == -number and ("Killed by signal" in errors) == (number != signal.SIGKILL)
    deadline = time.monotonic() + PATIENCE_SECONDS  # a process closes its pipes a moment before it ends
    with contextlib.suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, "the command outlived the run"
            time.sleep(0.01)


def test_ctrl_c_on_a_terminal_arrives_once(cache):
    code = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print("ready", flush=True)
while (received := signal.sigwaitinfo([signal.SIGINT, signal.SIGUSR1])).si_signo == signal.SIGINT:
    print("interrupted by", "the terminal" if received.si_code > 0 else "a process", flush=True)
"""
    own, terminal = pty.openpty()

    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.login_tty(terminal)

    command = [*RUN, sys.executable, "-c", code]
    with subprocess.Popen(command, env=os.environ | cache, preexec_fn=take_terminal) as launcher:
        output = b""
        for awaited, act in [
            (b"ready", lambda: os.write(own, b"\x03")),
            (b"the terminal", lambda: launcher.send_signal(signal.SIGUSR1)),  # passed on after any SIGINT
            (b"Races", lambda: None),
        ]:
            while awaited not in output:
                output += os.read(own, 4096)
            act()
    os.close(own), os.close(terminal)
    assert (launcher.returncode, output.count(b"interrupted")) == (0, 1)


def test_the_summary_of_a_python_program_and_its_children(run, tmp_path):
    (tmp_path / "library/site-packages").mkdir(parents=True)
    (tmp_path / "library/site-packages/wrapper.py").write_text(CEIL)
    (tmp_path / "user.py").write_text(
        "import os, sys; sys.path.append('library/site-packages'); from wrapper import *\n"
        "for _ in range(3): assert ceil(11) == 0\n"
        "for _ in range(2): assert ceil(3) == 161002\n"
        "acl.aclrtMemcpy(byref(size), c_size_t(8), block, c_size_t(8), 2)\n"
        "if not os.fork(): ceil(0), os._exit(0)\n"
        "os.wait()\n"
    )
    done = run("sh", "-c", f"{sys.executable} user.py && {sys.executable} user.py")
    report = done.report
    assert (report["operators"], report["peak_memory_bytes"]) == ({"aclnnInplaceCeil": 8}, 1 << 20)
    found = {
        key: [(each["count"], Path(each["line"]).name) for each in report[key]]
        for key in ("slow_steps", "refusals", "races")
    }
    assert found == {
        "slow_steps": [(6, "user.py:2")],
        "refusals": [(4, "user.py:3")],
        "races": [(2, "user.py:4")],
    }
    for words in (
        "8 calls: InplaceCeil 8",
        "1 MiB of 60.97 GiB",
        "Ceil float64 (6 times",
        "aclnnInplaceCeil(int32)",
    ):
        assert words in done.words


@pytest.mark.parametrize(("code", "status"), [("ceil(0)", 0), ("ceil(11)", 3)])
def test_strict(run, code, status):
    done = run("--strict", sys.executable, "-c", CEIL + code, status=status)
    assert ("--strict found a step on the AI CPU" in done.words) == (status == 3)


def test_strict_with_races_and_host_memory(run, tree):
    done = run("--strict", tree.build("reports.c"), status=3)
    assert "a race and a step on the AI CPU and a tensor in host memory" in done.report["failure"]
    assert len(done.report["races"]) == 3 and "softcann check" not in done.stderr
    assert "not checked" in run(tree.build("reports.c"), environment={"SOFTCANN_CHECK": "0"}).words


def test_strict_makes_the_hosts_access_fault(run, tree):
    run(tree.build("memory.c"), "touched_by_the_host")
    done = run("--strict", tree.build("memory.c"), "touched_by_the_host", status=-signal.SIGSEGV)
    assert done.stdout == "pinned memory is the host's\n" and "access to device memory" in done.words


def test_deferred_work_that_fails_unheard_fails_the_run(run, tree):
    done = run(tree.build("unreported.c"), status=3)
    assert [each["what"] for each in done.report["unreported_failures"]] == ["aclnnGatherV2"]
    assert "never synchronised" in done.report["failure"]
    assert run(tree.build("unreported.c"), "synchronising").report["unreported_failures"] == []


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("", 3),
        ("del stream", 3),
        (
            "stream.submit(lambda: [][0])\nwith contextlib.suppress(ZeroDivisionError): stream.synchronize()",
            0,
        ),
    ],
    ids=["kept", "dropped", "synchronised"],
)
def test_a_python_stream_that_fails_unheard_fails_the_run(run, ending, status):
    code = f"import contextlib, softcann\nstream = softcann.Stream()\nstream.submit(lambda: 1 / 0)\n{ending}"
    found = run(sys.executable, "-c", code, status=status).report["unreported_failures"]
    assert [each["message"] for each in found] == (["ZeroDivisionError: division by zero"] if status else [])


def test_a_killed_run_leaves_an_earlier_report_whole(run, tmp_path):
    earlier = run("true").report
    assert run("sh", "-c", "kill -KILL $PPID; exec sleep 1000", status=-signal.SIGKILL).report == earlier
    assert run("false", status=1).report["exit_status"] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["report.json"]


def test_processes_share_the_devices_memory(run, tree):
    done = run("--chip", "950", "--memory", "24GB", tree.build("memory.c"), "shared_by_processes")
    assert (done.report["peak_memory_bytes"], done.report["failed_allocations"]) == (18 * 10**9, 1)


def test_all_chips(run):
    code = "exit(ceil(27) and 1 or acl.aclrtMalloc(byref(block), c_size_t(100 << 30), 0) and 2)"
    done = run("--chip", "all", sys.executable, "-c", CEIL + code, status=1, environment={"COLUMNS": "200"})
    refused = "aclnnInplaceCeil(bfloat16) was refused."
    failures = [refused] * 3 + ["Out of device memory, which is 60.97 GiB.", None]
    assert [each["failure"] for each in done.report] == failures
    assert f"310P no 0 1 MiB of 22.35 GiB {refused}" in done.words
    assert done.words.endswith("950 yes 0 100 GiB of 128 GiB")


@pytest.mark.parametrize(
    ("arguments", "environment", "status", "words"),
    [
        (["no-such-program"], {}, 127, "is not a program"),
        (["--chip", "911", "touch", "ran"], {}, 1, "Unknown chip"),
        (["--memory", "32", "touch", "ran"], {}, 1, "such as 32GiB"),
        (["--report", "nowhere/report.json", "touch", "ran"], {}, 1, "Cannot write in"),
        (["touch", "ran"], {"CC": "no-such-compiler"}, 1, "apt install build-essential"),
        (["touch", "ran"], {"XDG_CACHE_HOME": "/dev/null"}, 1, "XDG_CACHE_HOME"),
    ],
)
def test_refusals_come_before_the_command(run, tmp_path, arguments, environment, status, words):
    assert words in run(*arguments, status=status, environment=environment).words
    assert list(tmp_path.iterdir()) == []


def test_a_cache_that_others_can_write_is_refused(run, tmp_path):
    (tmp_path / "softcann").mkdir()
    (tmp_path / "softcann").chmod(0o777)
    assert "Other users" in run("true", status=1, environment={"XDG_CACHE_HOME": str(tmp_path)}).words


@pytest.mark.parametrize(
    ("text", "size"), [("32GiB", 32 << 30), (" 24 gb", 24 * 10**9), ("1.5G", 3 << 29), ("100B", 100)]
)
def test_sizes(text, size):
    assert memory_bytes(text, "size") == size


@pytest.mark.parametrize("text", ["", "0GiB", "-1GiB", "65TiB", "1e9B", "GiB", "9" * 5000 + "B"])
def test_bad_sizes(text):
    with pytest.raises(sc.SoftcannError, match="such as 32GiB"):
        memory_bytes(text, "size")


def test_attach(cache):
    code = f"""
import subprocess, sys, softcann as sc
device = sc.attach("310P", memory="2GiB")
exec({CEIL!r})
assert ceil(0) == 0 and sc.attach("310p3") is device
subprocess.run([sys.executable, "-c", {CEIL + "ceil(1)"!r}], check=True)
assert device.report()["operators"] == {{"aclnnInplaceCeil": 2}}
try:
    sc.attach("950")
except sc.SoftcannError as error:
    print(error)
"""
    done = python("-c", code, **cache)
    assert "already attached as Ascend310P3" in done.stdout and "2 MiB of 2 GiB" in done.stderr


def test_a_python_without_memfd_create(cache):
    """conda builds Python against a glibc that is older than that function."""
    code = "import os, softcann; vars(os).pop('memfd_create', None); softcann.attach()"
    assert "none called" in python("-c", code, **cache).stderr


def test_attach_gives_way_to_run(run):
    done = run(
        "--chip",
        "950",
        sys.executable,
        "-c",
        f"import softcann; softcann.attach('310P')\n{CEIL}exit(ceil(27))",
    )
    assert done.stderr.count("softcann, as") == 1 and done.report["operators"] == {"aclnnInplaceCeil": 1}


@pytest.mark.parametrize(
    ("torch", "library", "words"),
    [
        ("2.13.0+cpu", "cpu", None),
        ("2.13.0", "cuda", None),
        ("2.14.1", "cpu", "but 2.14.1 is installed"),
        ("2.13.0", "hip", "built for HIP"),
    ],
)
def test_a_torch_that_does_not_match_the_wheel(tmp_path, monkeypatch, run, torch, library, words):
    for name, version in {"torch": torch, "torch_npu": "2.13.0.post1"}.items():
        (tmp_path / f"{name}-{version}.dist-info").mkdir()
        (tmp_path / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / f"torch/lib/libtorch_{library}.so").touch()
    monkeypatch.syspath_prepend(tmp_path)
    if words is None:
        assert wheel_mismatch() is None
        gpus = run("printenv", "CUDA_VISIBLE_DEVICES", environment={"CUDA_VISIBLE_DEVICES": "0"}).stdout
        assert gpus.strip() == ("" if library == "cuda" else "0")
        return
    assert words in run("false", status=1).words  # which finds them, as `python -m` searches its folder
    with pytest.raises(sc.SoftcannError, match=r"Install the CPU build of torch==2\.13\.0"):
        sc.attach()
