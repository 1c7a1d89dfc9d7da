"""Pieces: each is one kernel with its run-time words. A job is planned into one piece, or a few in order."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from softcann.backends.job import Axis
from softcann.kernels.blocks import COLUMN, ROW, Schedule
from softcann.kernels.target import Target
from softcann.kernels.tiles import TileAccess

LEAST_UNIT_BYTES, _MOST_UNIT_BYTES = 32 << 10, 1 << 20  # enough to hide the cost of locating a unit's block


class Kernel(Protocol):
    """A hashable record of everything that a kernel's code depends on."""

    @property
    def name(self) -> str: ...

    def build(self, target: Target, name: str) -> Any:
        """A module with `void name(int64 *words, void **addresses, int64 unit)`."""


class Piece(NamedTuple):
    """A kernel, its words, and how many work units threads can share out. See `kernels.blocks`."""

    kernel: Kernel
    words: Sequence[int]
    units: int
    footprint_bytes: int  # the memory that it moves, or as much as would take as long
    is_divisible: bool = True  # whether no two units write the same byte


def size_unit(footprint_bytes: int, units: int) -> int:
    """The bytes in a work unit, so that a large job has about `units` of them for threads to balance."""
    return min(max(LEAST_UNIT_BYTES, footprint_bytes // units), _MOST_UNIT_BYTES)


def schedule_blocks(
    accesses: Sequence[TileAccess],
    offsets: Sequence[int],
    outer: Sequence[Axis],
    inner: Sequence[Axis],
    block: tuple[int, int],
    leader: int = 0,
) -> Schedule:
    """Units of `block` rows and columns, the first two `inner` axes, in the order of the `leader` operand."""

    def scaled(bits: Sequence[int], steps: int = 1) -> list[int]:
        return [steps * value // access.position_bits for value, access in zip(bits, accesses, strict=True)]

    steps = [(abs(strides[leader]), [length, 0, 0, *scaled(strides)]) for length, strides in outer]
    for side, moves in ((ROW, (block[ROW], 0)), (COLUMN, (0, block[COLUMN]))):
        length, strides = inner[side]
        step = [length // block[side], *moves, *scaled(strides, block[side])]
        steps.append((abs(strides[leader]) * block[side], step))
    starts = [at - access.skipped * access.width_bits for at, access in zip(offsets, accesses, strict=True)]
    return Schedule(
        lengths=(inner[ROW].length, inner[COLUMN].length),
        block=block,
        operands=list(zip(scaled(starts), *(scaled(axis.strides) for axis in inner), strict=True)),
        axes=[step for _, step in sorted(steps) if step[0] > 1],
    )
