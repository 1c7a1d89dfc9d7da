"""Runs a plan's parts on local threads, or on a Dask cluster."""

import pickle
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing
from importlib.metadata import version
from typing import Any

from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.output.arithmetic import ErrorSums
from softcann.checkpoint.output.staging import StagingArea
from softcann.checkpoint.plan import FilePart

# Each thread holds about 20 MB of buffers, or 60 MB if it transposes. This many already outrun storage.
MAX_THREADS = 8
CONNECT_TIMEOUT_SECONDS = 10

Advance = Callable[[int], None]


def run_locally(
    stage: StagingArea, parts: list[FilePart], advance: Advance, threads: int
) -> dict[str, ErrorSums]:
    """Completes the parts on a pool of threads. The first failure stops them all."""
    stopping, reporting = threading.Event(), threading.Lock()

    def advance_or_stop(size_bytes: int) -> None:
        if stopping.is_set():
            raise CancelledError
        with reporting:
            advance(size_bytes)

    sums: dict[str, ErrorSums] = {}
    pool = ThreadPoolExecutor(min(threads, MAX_THREADS), "softcann-convert")
    try:
        # The kernel serialises writes to one file, so the queue alternates between files.
        queue = sorted(parts, key=lambda part: part.number)
        for future in as_completed([pool.submit(stage.complete, part, advance_or_stop) for part in queue]):
            sums |= future.result()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
    return sums


def connect(address: str) -> "closing[Any]":
    """A client of the Dask scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError:
        raise CheckpointError("--scheduler needs Dask. Install the extra softcann[dask].") from None
    if not address.strip():  # Dask would start a cluster of its own
        raise CheckpointError("--scheduler is empty. Give the scheduler's address, as in tcp://HOST:8786.")
    try:
        return closing(Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False))
    except (OSError, ValueError) as cause:
        raise CheckpointError(
            f"No Dask scheduler answers at {quote(address)} ({quote(str(cause))}). "
            "Give the address that `dask scheduler` prints."
        ) from None


def run_on_cluster(
    stage: StagingArea, parts: list[FilePart], advance: Advance, client: Any
) -> dict[str, ErrorSums]:
    """Completes the parts on Dask.

    Each file is one task, since a network file system may mix up several machines' writes to one file.
    """
    import distributed

    by_file = defaultdict(list)
    for part in parts:
        by_file[part.file].append(part)
    # Each task is a pickle that runs as it loads. Dask would wait for ever on an object that the scheduler or
    # a worker cannot import; this way the scheduler sees only bytes, and a worker's failure is the task's.
    tasks = {
        client.submit(pickle.loads, pickle.dumps(_FileTask(stage, group)), pure=False): group
        for group in by_file.values()
    }
    sums: dict[str, ErrorSums] = {}
    try:
        for task in distributed.as_completed(tasks, loop=client.loop):
            sums |= task.result()
            advance(sum(part.size_bytes for part in tasks[task]))
    except (distributed.KilledWorker, CancelledError) as cause:
        raise ConnectionError(f"The Dask cluster gave up: {quote(str(cause))}") from None
    except (ImportError, AttributeError) as cause:
        raise ConnectionError(
            f"A worker cannot load softcann {version('softcann')} ({quote(str(cause))}). "
            "Install that version on every worker"
        ) from None
    return sums


class _FileTask:
    """The parts of one file, as a Dask task. Unpickling it runs `_complete_file` and gives the result."""

    def __init__(self, stage: StagingArea, parts: list[FilePart]) -> None:
        self.work = pickle.dumps((stage, parts))  # loaded only by the same version

    def __reduce__(self) -> tuple[Any, ...]:
        return _complete_file, (version("softcann"), self.work)


def _complete_file(wanted_version: str, work: bytes) -> dict[str, ErrorSums]:
    if wanted_version != (installed := version("softcann")):
        raise ConnectionError(
            f"A worker has softcann {installed}, and this machine {wanted_version}. Install the same"
        )
    stage, parts = pickle.loads(work)
    if not stage.files.is_dir():
        raise ConnectionError(
            f"A worker cannot see {quote(stage.files)}. Source and destination must be on storage "
            "that all workers mount at the same path"
        )
    sums: dict[str, ErrorSums] = {}
    for part in parts:
        sums |= stage.complete(part, lambda size_bytes: None)
    return sums
