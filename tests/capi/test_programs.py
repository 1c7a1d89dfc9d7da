"""C and C++ programs against a fresh tree. The programs check values and statuses themselves."""

import re
import shutil
import signal
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE_OUTPUT = "1 -> 0x08\n-2.5 -> 0x92\n0.3 -> 0x32\n1000 -> 0x64\n"
NOT_ON_DEVICE = "is not in memory from aclrtMalloc, which a device needs."


def through_cmake(tree, source, folder, name):
    cmake = shutil.which("cmake")
    assert cmake, "these tests need CMake"
    tree.run(cmake, "-S", source, "-B", folder)
    tree.run(cmake, "--build", folder)
    return folder / name


@pytest.fixture(scope="module")
def operators(tree, tmp_path_factory):
    return through_cmake(tree, PROGRAMS, tmp_path_factory.mktemp("cmake"), "operators")


def test_runtime(tree, configurations):
    assert tree.run(tree.build("runtime.c"), *configurations, SOFTCANN_CHECK="1").stderr == ""


def test_objects(tree):
    assert tree.run(tree.build("objects.cpp"), SOFTCANN_CHECK="1").stderr == ""


def test_operators(tree, operators):
    done = tree.run(operators)
    assert (done.stdout, done.stderr) == ("passed\n", "")


def test_those_programs_call_every_function_of_the_runtime(tree, operators):
    programs = [*map(tree.build, ("runtime.c", "objects.cpp", "memory.c", "waiting.c")), operators]
    called = set().union(*(tree.symbols(program, "--undefined-only") for program in programs))
    declared = {name for _, name, _ in tree.prototypes()}
    assert {name for name in declared - called if not name.startswith(("aclnn", "aclStft"))} == set()
    assert declared <= tree.symbols(tree.library, "--defined-only")


@pytest.mark.parametrize("is_strict", ["0", "1"])
@pytest.mark.parametrize("scenario", ["size", "unwritten", "virtual"])
def test_memory(tree, scenario, is_strict):
    settings = {"SOFTCANN_CHIP": "310P", "SOFTCANN_CHECK": "1"} | (
        {"SOFTCANN_STRICT": "1"} if int(is_strict) else {}
    )
    assert tree.run(tree.build("memory.c"), scenario, **settings).stderr == ""


def test_streams_that_wait(tree):
    (line,) = tree.run(tree.build("waiting.c"), SOFTCANN_CHECK="1").stderr.splitlines()
    assert "aclrtFree frees memory that an unsynchronised aclrtMemcpyAsync still reads" in line


def test_the_example(tree, tmp_path):
    done = tree.run(through_cmake(tree, EXAMPLES, tmp_path, "cast"), SOFTCANN_CHECK="1")
    assert (done.stdout, done.stderr) == (EXAMPLE_OUTPUT, "")


def test_misuse_is_refused(tree):
    assert tree.run(tree.build("misuse.c")).stderr == ""


@pytest.mark.parametrize(
    ("chip", "expected"),
    [
        ("", "Ascend950PR_9599 0 161002"),
        ("none", "none 0 0"),
        ("910b", "Ascend910B3 161002 161002"),
        ("A3", "Ascend910_9391 161002 161002"),
        ("Ascend310P1", "Ascend310P1 161002 161002"),
        ("910b4-1", "Ascend910B4-1 161002 161002"),
        ("ascend910proa", "Ascend910ProA 161002 161002"),
        ("950DT", "Ascend950DT_9591 0 161002"),
        ("950pr_957b", "Ascend950PR_957b 0 161002"),
    ],
)
def test_the_chip_is_chosen_at_run_time(tree, chip, expected):
    assert tree.run(tree.build("chip.c"), SOFTCANN_CHIP=chip).stdout.strip() == expected


def test_reports(tree):
    output = tree.run(tree.build("reports.c"), SOFTCANN_CHECK="1", SOFTCANN_CHIP="910B").stderr
    steps = [step.splitlines() for step in output.split("step ")[1:]]
    reports = {
        name: [re.sub(r"softcann check: |\. .*", "", line) for line in lines] for name, *lines in steps
    }
    assert reports == {
        "orderly": [],
        "early copy": ["aclrtMemcpy reads memory that an unsynchronised aclnnInplaceCeil still writes"],
        "other stream": [
            "aclrtMemcpyAsync reads memory that an unsynchronised aclnnInplaceCeil still writes"
        ],
        "slow unit": ["aclnnCast on 910B: Cast float64 -> float32 falls to the AI CPU, which is slow."],
        "early free": ["aclrtFree frees memory that an unsynchronised aclnnCast still reads"],
        "host memory": [
            f"aclnnInplaceZero: selfRef {NOT_ON_DEVICE}",
            "aclrtMemset: devPtr is not in memory from aclrtMalloc or aclrtMallocHost, which a device needs.",
        ],
        "pinned memory": [f"aclnnInplaceCeil: selfRef {NOT_ON_DEVICE}"],
        "wrong direction": [
            "aclrtMemcpy: kind puts dst on the device, but it is in host memory",
            f"aclrtMemcpyAsync: src {NOT_ON_DEVICE}",
        ],
        "leaks": ["aclFinalize found leaks: 4 aclTensor, 1 aclrtEvent, 32 bytes in 1 aclrtMalloc block"],
    }


def test_a_process_that_cannot_reach_its_journal_reports_by_itself(tree, tmp_path):
    (tmp_path / "other").write_text("kept")
    output = tree.run(tree.build("reports.c"), SOFTCANN_JOURNAL=str(tmp_path / "other")).stderr
    assert "cannot reach its run's journal" in output and "unsynchronised" in output
    assert (tmp_path / "other").read_text() == "kept"


def test_reports_are_off_by_default(tree):
    assert "softcann" not in tree.run(tree.build("reports.c"), SOFTCANN_CHIP="910B").stderr


@pytest.mark.parametrize(
    ("scenario", "status", "output"),
    [
        ("signals", -signal.SIGINT, ""),
        ("signals_in_a_child", 0, ""),
        ("threads", 0, ""),
        ("exit_with_work_queued", 3, "1\n"),
        ("calls_from_a_static_destructor", 0, "late\n"),
        ("forks", 0, ""),
        ("flat_memory", 0, ""),
        ("main_thread_ends_first", 0, "the last thread\n"),
        ("short_stack", 0, ""),
        ("threads_share_a_stream", 0, ""),
    ],
)
def test_life_in_a_process(tree, scenario, status, output):
    done = tree.run(
        tree.build("process.cpp"), scenario, status=status, SOFTCANN_NUM_THREADS="3", LANG="C.UTF-8"
    )
    assert (done.stdout, done.stderr) == (output, "")


@pytest.mark.parametrize("microseconds", ["0", "2000", "5000"])  # to land in several stages of a compilation
def test_exit_while_other_threads_compile(tree, microseconds):
    assert tree.run(tree.build("busy_threads.cpp"), microseconds).stderr == ""


def test_dlopen_in_a_hostile_environment(tree, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit(9)")
    environment = {"PYTHONHOME": "/nowhere", "PYTHONPATH": str(tmp_path), "LC_ALL": "C"}
    assert tree.run(tree.build("opens.c", is_linked=False), **environment).stdout == "1\n2\n"


@pytest.mark.parametrize(
    ("mode", "threads", "steps", "environment"),
    [
        ("modelled", 1, 20000, {}),
        ("modelled", 8, 2000, {"SOFTCANN_CHECK": "1"}),
        ("wild", 2, 400, {}),
        ("wild", 1, 400, {"SOFTCANN_CHIP": "none"}),
    ],
)
def test_random_calls(tree, mode, threads, steps, environment):
    done = tree.run(tree.build("random_calls.c"), mode, "1", str(threads), str(steps), **environment)
    accepted, refused = map(int, done.stdout.split())
    assert min(accepted, refused) > (accepted + refused) / 10
    # The model orders all of its work with events, but frees memory whenever it likes.
    assert [line for line in done.stderr.splitlines() if "aclrtFree frees" not in line] == []
