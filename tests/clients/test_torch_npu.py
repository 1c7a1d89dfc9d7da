"""The unmodified torch_npu wheel on the runtime: its allocator, threads, streams, workers and exit."""

import os

import pytest
import torch
import torch_npu

PRELUDE = (
    "import faulthandler, threading, torch, torch_npu\nfaulthandler.dump_traceback_later(240, exit=True)\n"
)


def test_values_travel_there_and_back():
    x = torch.arange(-30, 30, dtype=torch.float32).reshape(3, 4, 5) / 4
    on_device = x.npu()
    assert torch.equal(
        on_device.permute(2, 0, 1)[1:].ceil().half().cpu(), x.permute(2, 0, 1)[1:].ceil().half()
    )
    assert on_device[2, 3, 4].item() == 7.25
    assert torch.equal(x.pin_memory().to("npu", non_blocking=True).cpu(), x)


def test_a_cast_between_ordinary_formats_is_a_copy():
    x = torch.rand(2, 3, 4, 5)
    assert torch.equal(torch_npu.npu_format_cast(x.npu(), 2).cpu(), x)


def test_the_first_command_of_the_manual(run):
    done = run(
        "import torch, torch_npu; print(torch.tensor([0.5]).npu().ceil().cpu())", "--chip", "910B", "--strict"
    )
    assert (done.out, done.report["operators"]) == ("tensor([1.])\n", {"aclnnCeil": 1})


# Each of these hung on a runtime that takes the GIL, or with the task queue on.
NEVER_HANGS = """
def allocate(number):
    for turn in range(150):
        x = torch.full((1 + number + turn % 7 << 16,), turn + 0.5, device="npu").ceil()
        assert x[-1].item() == turn + 1
        torch.npu.empty_cache()

def watch():
    while any(each.is_alive() for each in workers):
        torch.npu.memory_allocated(), torch.npu.empty_cache()

torch.ones(1).npu()
failures = []
threading.excepthook = failures.append
workers = [threading.Thread(target=allocate, args=[number]) for number in range(3)]
for each in workers:
    each.start()
watch()
assert not failures, failures

for _ in range(100):
    y = torch.tensor([3.0, 1, 2]).npu().sort().values  # this operator's phase 2 needs Python
    assert torch.npu.current_stream().npu_stream

loader = torch.utils.data.DataLoader(
    torch.arange(64.0), batch_size=8, num_workers=2, pin_memory=True, multiprocessing_context="fork"
)
assert sum(batch.npu(non_blocking=True).sum().item() for _ in range(2) for batch in loader) == 2 * 2016

for _ in range(1000):
    y.ceil_()  # and exit with no synchronisation
print("done")
"""


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_threads_the_allocator_workers_and_exit_never_hang(run, allocator):
    settings = {"PYTORCH_NPU_ALLOC_CONF": allocator} if allocator else {}
    done = run(PRELUDE + NEVER_HANGS, TASK_QUEUE_ENABLE="2", **settings)
    assert (done.out, done.report["refusals"], done.report["host_memory"]) == ("done\n", [], [])


def test_streams_race_unless_one_waits(run):
    code = """
x, side = torch.zeros(8, device="npu"), torch.npu.Stream()
start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
start.record()
side.wait_stream(torch.npu.current_stream())
with torch.npu.stream(side):
    x.ceil_()
torch.npu.current_stream().wait_stream(side)
x.floor_()
end.record(), end.synchronize()
assert start.elapsed_time(end) > 0
with torch.npu.stream(side):
    x.ceil_()
x.cpu()
"""
    (race,) = run(PRELUDE + code, "--strict", status=3).report["races"]
    assert "unsynchronised aclnnInplaceCeil still writes" in race["what"]
    assert race["line"].endswith(f"script.py:{len((PRELUDE + code).splitlines())}")


def test_a_chip_runs_out_of_memory_with_torch_npus_message(run):
    code = "kept = [torch.empty(10 << 30, dtype=torch.uint8, device='npu') for _ in range(3)]"
    done = run(PRELUDE + code, "--chip", "310P", status=1)
    assert "NPU out of memory. Tried to allocate 10.00 GiB" in done.err
    assert done.report["failure"] == "Out of device memory, which is 22.35 GiB."
    assert run(PRELUDE + code, "--chip", "310P", "--memory", "32GiB").report["peak_memory_bytes"] >= 30 << 30


def test_slow_steps_and_refusals_name_the_users_line(run):
    code = """import torch, torch_npu
x = torch.ones(2, dtype=torch.float64).npu().ceil()
torch.ones(2, dtype=torch.int8).npu().ceil()
"""
    report = run(code, status=1).report
    (slow,), (refused,) = report["slow_steps"], report["refusals"]
    assert (slow["what"], slow["line"][-12:]) == ("aclnnCeil: Ceil float64", "/script.py:2")
    assert (refused["what"], refused["line"][-12:]) == ("aclnnCeil(int8)", "/script.py:3")


# A library without Ceil, whichever operators softcann has.
WITHOUT_CEIL = """
from softcann.ops import OPERATORS
del OPERATORS["Ceil"]
"""


@pytest.mark.parametrize(
    ("chip", "what", "words"),
    [("950", "aclnnCeil", "does not implement aclnnCeil"), ("910B", "aclop Ceil", "jit_compile=False")],
)
def test_a_missing_operator_is_named_even_if_the_program_goes_on(run, tmp_path_factory, chip, what, words):
    folder = tmp_path_factory.getbasetemp() / "without-ceil"
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(WITHOUT_CEIL)
    path = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    done = run(
        PRELUDE + "try: torch.ones(2).npu().ceil()\nexcept RuntimeError: pass\ntorch.ones(2).npu().ceil()",
        "--chip",
        chip,
        status=1,
        PYTHONPATH=path,
        XDG_CACHE_HOME=str(folder),
        CC="cc -O0",
    )
    (refusal,) = done.report["refusals"]
    assert refusal["what"] == what and words in refusal["message"] and refusal["line"].endswith("script.py:3")
    assert (refusal["count"], done.report["failure"]) == (2, f"{what} was refused.")
