"""The processor's loop: one block of rows and columns, a tile at a time.

Fill, contiguous, strided, interleaved and transposed loops differ only in their tile and their accesses.
There is no scalar tail: the last tile of a row or column steps back, so that it ends where the block does.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from softcann.kernels.expression import Expression, Reduction, evaluate
from softcann.kernels.function import WORD_BYTES, Function, new_module
from softcann.kernels.target import Target
from softcann.kernels.tiles import Access, Tile
from softcann.kernels.vector import BOOL, S32, Vector, split, where

ROW, COLUMN = 0, 1  # the tile's first two axes; any others are short axes that it holds whole
LINE_BYTES = 64


class Loop(NamedTuple):
    """Everything that a kernel's code depends on. Sizes and most strides arrive in a `Schedule`."""

    expression: Expression
    accesses: tuple[Access, ...]  # the output's, then the inputs'
    tile: tuple[int, ...]
    order: tuple[int, ...]  # of the tile's axes within vectors, slowest first
    lanes: int
    reduction: Reduction | None = None
    in_place: int | None = None  # the input that is the output, if elements must be written only once

    @property
    def shape_name(self) -> str:
        if len(self.accesses) == 1:
            return "fill"
        if self.tile[ROW] > 1 or len(self.tile) > 2:
            return "transposed" if self.tile[ROW] > 1 else "interleaved"
        return "contiguous" if all(access.strides[COLUMN] == 1 for access in self.accesses) else "strided"


class Schedule(NamedTuple):
    """A kernel's run-time arguments. Work divides into units, each one block, numbered along `axes`.

    Positions and strides count bytes, or bits for a packed operand.
    """

    lengths: tuple[int, int]  # rows and columns in all
    block: tuple[int, int]  # rows and columns in a unit; the last along each also takes what is left over
    is_streaming: bool
    operands: Sequence[Sequence[int]]  # for each: its position, then its stride along each axis of the tile
    axes: Sequence[Sequence[int]]  # fastest first: a count, then how a step moves row, column and positions

    @property
    def units(self) -> int:
        return math.prod(axis[0] for axis in self.axes)

    def words(self) -> list[int]:
        rows = (*self.operands, *self.axes)
        return [
            *self.lengths,
            *self.block,
            self.is_streaming,
            len(self.axes),
            *(n for row in rows for n in row),
        ]


_HEADER_WORDS = 6


def build_loop(loop: Loop, target: Target, name: str) -> Any:
    """A module with `void name(int64 *schedule, void **addresses, int64 unit)`."""
    module = new_module(target)
    _Kernel(Function(module, target, name, 3), loop).emit()
    return module


class _Kernel:
    def __init__(self, function: Function, loop: Loop) -> None:
        self.function, self.loop = function, loop
        self.tiles = [Tile(function, access, loop.tile, loop.order, loop.lanes) for access in loop.accesses]
        self.bases = [function.word(function.arguments[1], index) for index in range(len(self.tiles))]
        self.strides: list[list[Vector]] = []
        self.origins: list[Vector] = []
        self.lengths: list[Vector] = []
        self._locate_block()
        self.is_streaming = function.word(function.arguments[0], 4).differs(0)
        for base, origin in zip(self.bases[1:], self.origins[1:], strict=True):
            # In place, the lines are in the cache already.
            self.is_streaming &= (base + origin).differs(self.bases[0] + self.origins[0])

    def _locate_block(self) -> None:
        function, loop = self.function, self.loop
        schedule, _, unit = function.arguments
        cursors = [function.variable(0), function.variable(0)]
        at = _HEADER_WORDS
        for access in loop.accesses:
            cursors.append(function.variable(function.word(schedule, at)))
            self.strides.append(
                [
                    function.word(schedule, at + 1 + axis)
                    if stride is None
                    else function.constant(stride * access.width_bits // access.unit_bits)
                    for axis, stride in enumerate(access.strides)
                ]
            )
            at += 1 + len(loop.tile)
        remaining = function.variable(unit)
        with function.count(0, function.word(schedule, 5)) as axis:
            record = schedule + (axis * (1 + len(cursors)) + at) * WORD_BYTES
            count = function.word(record, 0)
            index = remaining.get() % count
            remaining.set(remaining.get() // count)
            for number, cursor in enumerate(cursors):
                cursor.set(cursor.get() + index * function.word(record, 1 + number))
        for side in (ROW, COLUMN):
            left, block = (
                function.word(schedule, side) - cursors[side].get(),
                function.word(schedule, 2 + side),
            )
            self.lengths.append(where(left < block * 2, left, block))
        self.origins = [cursor.get() for cursor in cursors[2:]]

    @contextmanager
    def _sweep(self, side: int, first_step: Vector | None = None) -> Iterator[tuple[Vector, Vector]]:
        """Each tile's index along one side, and how many of its leading elements were done before."""
        function, extent = self.function, self.loop.tile[side]
        last = self.lengths[side] - extent
        cursor, done = function.variable(0), function.variable(0)
        following = function.variable(first_step or extent)
        with function.loop() as leave_if:
            index = cursor.get()
            yield index, done.get() - index
            leave_if(index >= last)
            done.set(index + extent)
            cursor.set(following.get().at_most(last))
            following.set(following.get() + extent)

    def emit(self) -> None:
        with self._sweep(ROW) as (row, rows_done):
            starts = [
                origin + row * strides[ROW]
                for origin, strides in zip(self.origins, self.strides, strict=True)
            ]
            # An input that is the same in every column is read once a row, and LLVM hoists its arithmetic.
            fixed = {
                operand: self._load(operand, starts[operand])
                for operand, access in enumerate(self.loop.accesses)
                if operand and access.strides[COLUMN] == 0
            }
            if self.loop.reduction:
                self._reduce_row(self.loop.reduction, starts, fixed)
            else:
                self._write_row(starts, fixed, rows_done)
        self.function.finish()

    def _load(self, operand: int, position: Vector) -> list[Vector]:
        return self.tiles[operand].load(self.bases[operand], position, self.strides[operand])

    def _compute(
        self, starts: Sequence[Vector], fixed: dict[int, list[Vector]], column: Vector
    ) -> tuple[list[list[Vector]], list[Vector]]:
        """The inputs and the results of the tile at a column."""
        loop = self.loop
        inputs = [
            fixed.get(operand)
            or self._load(operand, starts[operand] + column * self.strides[operand][COLUMN])
            for operand in range(1, len(self.tiles))
        ]
        return inputs, [
            evaluate(loop.expression, [vectors[part] for vectors in inputs], self.function, loop.lanes)
            for part in range(math.prod(loop.tile) // loop.lanes)
        ]

    def _is_new(self, side: int, done: Vector) -> list[Vector]:
        """Which lanes of the tile no earlier tile along `side` has covered."""
        tile, order, lanes = self.loop.tile, self.loop.order, self.loop.lanes
        period = math.prod(tile[axis] for axis in order[order.index(side) + 1 :])
        indices = [place // period % tile[side] for place in range(math.prod(tile))]
        threshold = done.to(S32).splat(lanes)
        return [part >= threshold for part in split(self.function.constants(indices, S32), lanes)]

    def _write_row(self, starts: Sequence[Vector], fixed: dict[int, list[Vector]], rows_done: Vector) -> None:
        function, loop, output = self.function, self.loop, self.tiles[0]
        with self._sweep(COLUMN, self._aligning_step(starts[0])) as (column, columns_done):
            inputs, results = self._compute(starts, fixed, column)
            if loop.in_place is not None:
                new = zip(self._is_new(ROW, rows_done), self._is_new(COLUMN, columns_done), strict=True)
                results = [
                    where(new_row & new_column, result, old)
                    for (new_row, new_column), result, old in zip(
                        new, results, inputs[loop.in_place], strict=True
                    )
                ]
            position = starts[0] + column * self.strides[0][COLUMN]
            places = list(output.addresses(self.bases[0], position, self.strides[0]))
            values = output.arrange(results)
            streams = function.constant(0, BOOL)
            if function.target.is_x86 and output.is_dense:
                misalignment = places[0][0]
                for stride, known, extent in zip(
                    self.strides[0], loop.accesses[0].strides, loop.tile, strict=True
                ):
                    if known is None and extent > 1:
                        misalignment |= stride >> 3 * loop.accesses[0].is_packed
                vector_bytes = values[0].lanes * values[0].type.bits // 8
                streams = self.is_streaming & (misalignment & vector_bytes - 1).equals(0)
                with function.when(streams):
                    output.store(places, values, streaming=True)
            with function.when(~streams):
                output.store(places, values)

    def _aligning_step(self, start: Vector) -> Vector | None:
        """A first step after which stores start on cache lines. It overlaps the first tile."""
        loop, output = self.loop, self.loop.accesses[0]
        columns = loop.tile[COLUMN]
        if output.strides[COLUMN] != 1 or output.is_packed or not self.tiles[0].is_dense:
            return None
        line_bytes = min(LINE_BYTES, columns * output.width_bits // 8)
        overlap = ((self.bases[0] + start) & line_bytes - 1) // (output.width_bits // 8)
        per_byte = max(8 // access.width_bits for access in loop.accesses) or 1
        is_worthwhile = self.lengths[COLUMN] >= 4 * columns
        return overlap.like(columns) - where(is_worthwhile, overlap & -per_byte, 0)

    def _reduce_row(
        self, reduction: Reduction, starts: Sequence[Vector], fixed: dict[int, list[Vector]]
    ) -> None:
        function, loop = self.function, self.loop
        zero = function.constant(0, S32, loop.lanes).as_unsigned()
        totals = [function.variable(zero) for _ in range(loop.tile[COLUMN] // loop.lanes)]
        with self._sweep(COLUMN) as (column, columns_done):
            _, results = self._compute(starts, fixed, column)
            for total, result, is_new in zip(
                totals, results, self._is_new(COLUMN, columns_done), strict=True
            ):
                total.set(reduction(total.get(), where(is_new, result, 0)))
        folded = totals[0].get()
        for total in totals[1:]:
            folded = reduction(folded, total.get())
        while folded.lanes > 1:
            folded = reduction(*split(folded, folded.lanes // 2))
        function.store(self.bases[0] + starts[0], folded)
