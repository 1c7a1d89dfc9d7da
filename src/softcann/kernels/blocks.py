"""How a map or a sweep divides its work, and how its kernel finds its own share.

Two axes of a job are its rows and columns, which are cut into *blocks*. A *work unit*, or unit, is one block
at one index of the other axes. Threads share out the units, and call the kernel once for each.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from softcann.kernels.function import Function
from softcann.kernels.tiles import TileAccess
from softcann.kernels.vector import Vector, where

ROW, COLUMN = 0, 1


class Schedule(NamedTuple):
    """A kernel's run-time arguments. A unit's number is a mixed-radix index along `axes`.

    Positions and strides count bytes, or bits for a packed operand.
    """

    lengths: tuple[int, int]  # rows and columns in all
    block: tuple[int, int]  # rows and columns in a unit; the last along each also takes what is left over
    operands: Sequence[Sequence[int]]  # for each: its position, then its stride along each axis of a block
    axes: Sequence[Sequence[int]]  # fastest first: a count, then how a step moves row, column and positions

    @property
    def units(self) -> int:
        return math.prod(axis[0] for axis in self.axes)

    def words(self) -> list[int]:
        rows = (*self.operands, *self.axes)
        return [*self.lengths, *self.block, len(self.axes), *(word for row in rows for word in row)]


_LENGTHS, _BLOCK, _AXIS_COUNT, _OPERANDS = 0, 2, 4, 5  # indices into those words


class Block:
    """The block that a kernel was called for, traced from a `Schedule`'s words and the unit's number.

    `rank` counts the axes inside a block: rows, columns and any others that the kernel walks itself.
    """

    def __init__(self, function: Function, schedule: Vector, operands: int, rank: int) -> None:
        self._function, self._schedule, self._rank = function, schedule, rank
        _, addresses, unit = function.arguments
        self.bases = [function.word(addresses, operand) for operand in range(operands)]
        # The first row, the first column, and then each operand's position.
        cursors = [function.variable(0), function.variable(0)]
        cursors += [function.variable(self._operand_word(operand, 0)) for operand in range(operands)]
        remaining = function.variable(unit)
        with function.count(0, function.word(schedule, _AXIS_COUNT)) as axis:
            at = axis * (1 + len(cursors)) + _OPERANDS + operands * (1 + rank)
            count = function.word(schedule, at)
            quotient = remaining.get().truncating_divide(count)
            index = remaining.get() - quotient * count
            remaining.set(quotient)
            for number, cursor in enumerate(cursors, 1):
                cursor.set(cursor.get() + index * function.word(schedule, at + number))
        self.origins = [cursor.get() for cursor in cursors[2:]]  # each operand's position at the start
        self.lengths: list[Vector] = []
        is_last = []
        for side in (ROW, COLUMN):
            left = function.word(schedule, _LENGTHS + side) - cursors[side].get()
            block = function.word(schedule, _BLOCK + side)
            is_last.append(left < block * 2)
            self.lengths.append(where(is_last[side], left, block))
        self.is_leftmost, self.is_rightmost = cursors[COLUMN].get().equals(0), is_last[COLUMN]

    def _operand_word(self, operand: int, index: int) -> Vector:
        return self._function.word(self._schedule, _OPERANDS + operand * (1 + self._rank) + index)

    def stride(self, operand: int, axis: int, access: TileAccess, known: int | None = None) -> Vector:
        """An operand's stride in bytes, or bits if it is packed. It is a constant if `known`, in elements."""
        if known is None:
            return self._operand_word(operand, 1 + axis)
        return self._function.constant(known * access.width_bits // access.position_bits)


@contextmanager
def tile_steps(
    function: Function, length: Vector, extent: int, first_step: Vector | None = None
) -> Iterator[tuple[Vector, Vector]]:
    """Loop over tiles of `extent`: each one's start, and how many of its leading elements were done before.

    There is no scalar tail: the last tile steps back, so that it ends at `length`. With a length of 10 and an
    extent of 4, the steps are (0, 0), (4, 0) and (6, 2). `first_step` is where the second tile starts.
    """
    last = length - extent
    cursor, done = function.variable(0), function.variable(0)
    following = function.variable(extent if first_step is None else first_step)
    with function.loop() as leave_if:
        index = cursor.get()
        yield index, done.get() - index
        leave_if(index >= last)
        done.set(index + extent)
        cursor.set(following.get().at_most(last))
        following.set(following.get() + extent)
