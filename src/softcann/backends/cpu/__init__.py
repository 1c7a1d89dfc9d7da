"""The CPU back end: a job is planned into pieces, whose kernels are compiled and launched on threads."""

from collections.abc import Callable
from functools import partial
from typing import Any

from softcann.backends.attention import TokenAttention
from softcann.backends.cpu.attention import plan_attention
from softcann.backends.cpu.launch import Launch, link
from softcann.backends.cpu.memory import allocate, array_address, bytes_address
from softcann.backends.cpu.numpy_calls import run_numpy
from softcann.backends.cpu.pieces import Piece
from softcann.backends.cpu.products import plan_product
from softcann.backends.cpu.sweeping import plan_sweep
from softcann.backends.cpu.threads import get_num_threads, set_num_threads
from softcann.backends.cpu.tiling import plan_loops
from softcann.backends.job import AnyJob, Job, NumPyJob, SweepJob
from softcann.backends.llvm import host_target
from softcann.backends.products import Product
from softcann.kernels.counts import divide_up
from softcann.kernels.loops import Loop
from softcann.kernels.target import Target

__all__ = [
    "allocate",
    "array_address",
    "bytes_address",
    "count_native_calls",
    "describe",
    "get_num_threads",
    "plan_pieces",
    "prepare",
    "set_num_threads",
]

_PLANNERS: dict[type, Callable[[Any, Target], list[Piece]]] = {
    Job: plan_loops,
    SweepJob: plan_sweep,
    Product: plan_product,
    TokenAttention: plan_attention,
}
_WORK_BETWEEN_INTERRUPTS = 1 << 31  # in bytes or in elements


def plan_pieces(job: AnyJob, target: Target | None = None) -> list[Piece]:
    return _PLANNERS[type(job)](job, target or host_target())


def count_native_calls(job: AnyJob, piece: Piece) -> int:
    """How many native calls a piece takes. A long one returns to Python in between, so that Ctrl-C works."""
    work = max(piece.footprint_bytes, *(layout.size for layout in job.layouts))
    return work // _WORK_BETWEEN_INTERRUPTS + 1


def prepare(job: AnyJob, threads: int | None = None) -> Callable[..., object]:
    if isinstance(job, NumPyJob):
        return partial(run_numpy, job)
    operands, pieces = [(slot, 0) for slot in range(len(job.layouts))], plan_pieces(job)
    if all(count_native_calls(job, piece) == 1 for piece in pieces):
        return link([Launch(piece, operands) for piece in pieces], threads=threads).bound()

    def run_interruptibly(*addresses: int) -> None:
        for piece in pieces:
            step = divide_up(piece.units, count_native_calls(job, piece))
            for first in range(0, piece.units, step):
                units = range(first, min(first + step, piece.units))
                link([Launch(piece, operands, units)], threads=threads).bound()(*addresses)

    return run_interruptibly


def describe(job: AnyJob) -> str:
    if isinstance(job, NumPyJob):
        return "NumPy"
    kernel = max(plan_pieces(job), key=lambda piece: piece.footprint_bytes).kernel
    tile = f", tile {'x'.join(map(str, kernel.tile))}" if isinstance(kernel, Loop) else ""
    return f"{kernel.name} loop{tile}"
