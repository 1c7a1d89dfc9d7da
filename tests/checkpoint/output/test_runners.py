"""Conversion on a real Dask cluster of two worker processes."""

import os
import signal
import socket
import subprocess
import sys

import pytest
import torch
from checkpoint.samples import block_model, snapshot, write_file
from distributed import Client, LocalCluster

from softcann.checkpoint import convert
from softcann.checkpoint.output import runners


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": tmp_path_factory.mktemp("dask"),
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def test_a_worker_killed_midway_costs_nothing(client, source, out, tmp_path):
    log = tmp_path / "log"
    log.mkdir()

    def watch_writes():
        """Notes which process starts which shard. The first to get into shard 3 is killed inside it."""
        from softcann.checkpoint.output import staging

        write_part = staging.write_part

        def watched(part, path, advance):
            (log / f"{part.file}@{os.getpid()}").touch()

            def die_once(size_bytes):
                if "-00003-" in part.file and not (log / "killed").exists():
                    (log / "killed").touch()
                    os.kill(os.getpid(), signal.SIGKILL)

            return write_part(part, path, die_once)

        staging.write_part = watched

    client.register_worker_callbacks(watch_writes)
    block_model(source, shards=6, layers=2)
    seen = []
    address = client.scheduler.address
    spread = convert(source, out, to="int8", scheduler=address, progress=lambda *sizes: seen.append(sizes))
    local = convert(source, tmp_path / "local", to="int8")
    assert len(list(log.glob("model-00003-*"))) == 2, "two processes wrote the shard, one after the other"
    assert (snapshot(out), spread.tensors) == (snapshot(tmp_path / "local"), local.tensors)
    assert seen[-1] == (local.output_bytes, local.output_bytes)


def test_a_workers_refusal_reaches_the_user(client, source, refused):
    write_file(source, {"large": torch.tensor([1e9])})
    refused("'large'", "overflows float16", to="float16", scheduler=client.scheduler.address)


CLUSTER_WITHOUT_SOFTCANN = """
import sys
sys.modules["softcann"] = None
from distributed import LocalCluster
options = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_port": 0, "dashboard_address": None}
with LocalCluster(n_workers=1, processes=False, local_directory=sys.argv[1], **options) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


def test_a_cluster_without_softcann_gives_one_error(source, out, tmp_path):
    block_model(source)
    command = [sys.executable, "-c", CLUSTER_WITHOUT_SOFTCANN, tmp_path / "dask"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cluster:
        address = cluster.stdout.readline().strip()
        command = [sys.executable, "-m", "softcann", "convert", source, out, "--to", "int8"]
        done = subprocess.run([*command, "--scheduler", address], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.count("Error")) == (1, 1), done.stderr
    assert "A worker cannot load softcann" in done.stderr and "Traceback" not in done.stderr
    assert not out.exists()


def test_no_scheduler_at_the_address(source, refused, monkeypatch):
    monkeypatch.setattr(runners, "CONNECT_TIMEOUT_SECONDS", 0.2)
    block_model(source)
    with socket.socket() as ours:  # bound, so that nothing else has the port, but not listening
        ours.bind(("127.0.0.1", 0))
        refused("No Dask scheduler", to="bfloat16", scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    refused("is empty", to="bfloat16", scheduler="")


def test_without_dask_the_extra_is_named(source, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    block_model(source)
    refused("softcann[dask]", to="bfloat16", scheduler="unused")
