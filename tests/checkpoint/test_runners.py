"""Conversion on a real Dask cluster of two worker processes."""

import os
import signal
import socket
import sys

import pytest
import torch
from checkpoint.samples import block_model, snapshot, write_file
from distributed import Client, LocalCluster

from softcann.checkpoint import convert, runners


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
        from softcann.checkpoint import staging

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
