"""The CPU's kernel for a map: one block of rows and columns, a tile at a time.

Fill, contiguous, strided, interleaved and transposed loops differ only in their tile and their accesses.
Operand 0 is the output.
"""

import math
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import reduce
from typing import Any, NamedTuple

from softcann.kernels.blocks import COLUMN, ROW, Block, tile_steps
from softcann.kernels.expression import Expression, evaluate
from softcann.kernels.function import Function, new_kernel, replaced_when
from softcann.kernels.staging import StagingBuffer
from softcann.kernels.target import LINE_BYTES, Target
from softcann.kernels.tiles import Start, Tile, TileAccess
from softcann.kernels.vector import BOOL, S32, Operand, Vector, split, where


class Loop(NamedTuple):
    """A map's kernel: everything that its code depends on. Sizes and most strides arrive in a `Schedule`."""

    expression: Expression
    accesses: tuple[TileAccess, ...]  # the output's, then the inputs'
    tile: tuple[int, ...]  # rows, columns, and any short axes that it holds whole
    order: tuple[int, ...]  # of the tile's axes within vectors, slowest first
    lanes: int
    writes_once: bool = False  # an input may be the output, so overlapping tiles keep what is written
    aligns: bool = False  # rows are long enough to gain from storing whole cache lines
    streams: bool = False  # stores that are aligned go past the cache
    staging: tuple[int, int] | None = None  # the rows, and bytes a row, of any `StagingBuffer`
    prefetch_bytes: int = 0  # how far ahead of each access to start fetching, for data beyond the cache

    def build(self, target: Target, name: str) -> Any:
        function = new_kernel(target, name)
        _LoopBody(function, self).emit()
        return function.module

    @property
    def name(self) -> str:
        if len(self.accesses) == 1:
            return "fill"
        if len(self.tile) > 2:
            return "interleaved"
        if any(access.strides[ROW] and access.strides[COLUMN] is None for access in self.accesses):
            return "transposed"
        return "contiguous" if all(access.strides[COLUMN] == 1 for access in self.accesses) else "strided"


class _LoopBody:
    """The tracer of a `Loop`."""

    def __init__(self, function: Function, loop: Loop) -> None:
        self.function, self.loop = function, loop
        self.tiles = [Tile(function, access, loop.tile, loop.order, loop.lanes) for access in loop.accesses]
        self.block = Block(function, function.arguments[0], len(self.tiles), len(loop.tile))
        self.bases, self.origins, self.lengths = self.block.bases, self.block.origins, self.block.lengths
        self.strides = [
            [self.block.stride(operand, axis, access, stride) for axis, stride in enumerate(access.strides)]
            for operand, access in enumerate(loop.accesses)
        ]

    def _tiles_along(
        self, side: int, first_step: Vector | None = None, beyond: Operand = 0
    ) -> AbstractContextManager[tuple[Vector, Vector]]:
        """Loop over the block's rows or columns, and so many more as `beyond`. See `tile_steps`."""
        return tile_steps(self.function, self.lengths[side] + beyond, self.loop.tile[side], first_step)

    def emit(self) -> None:
        if self.loop.staging:
            self._write_staged(StagingBuffer(self.function, *self.loop.staging, self.loop.streams))
        else:
            self._write_rows()
        self.function.finish()

    def _row_starts(self, row: Vector) -> list[Vector]:
        return [
            origin + row * strides[ROW] for origin, strides in zip(self.origins, self.strides, strict=True)
        ]

    def _write_rows(self) -> None:
        with self._tiles_along(ROW) as (row, rows_done):
            starts = self._row_starts(row)
            # An input that is the same in every column is read once a row, and LLVM hoists its arithmetic.
            fixed = {
                operand: self._load(operand, starts[operand])
                for operand, access in enumerate(self.loop.accesses)
                if operand and access.strides[COLUMN] == 0
            }
            self._write_row(starts, fixed, rows_done)

    def _load(self, operand: int, position: Vector) -> list[Vector]:
        tile = self.tiles[operand]
        places = list(tile.addresses(self.bases[operand], position, self.strides[operand]))
        self._prefetch(places)
        return tile.load(places)

    def _prefetch(self, places: Sequence[Start]) -> None:
        if self.loop.prefetch_bytes:
            # A transposed tile's registers lie on different lines; otherwise several share one.
            per_line = 1 if self.loop.tile[ROW] > 1 else 8 * LINE_BYTES // self.function.target.vector_bits
            for address, _ in places[::per_line]:
                self.function.prefetch(address + self.loop.prefetch_bytes)

    def _compute(
        self, starts: Sequence[Vector], fixed: dict[int, list[Vector]], column: Vector
    ) -> list[Vector]:
        """The results of the tile at a column."""
        loop = self.loop
        inputs = [
            fixed.get(operand)
            or self._load(operand, starts[operand] + column * self.strides[operand][COLUMN])
            for operand in range(1, len(self.tiles))
        ]
        return [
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
        with self._tiles_along(COLUMN, self._aligning_step(starts[0])) as (column, columns_done):
            results = self._compute(starts, fixed, column)
            position = starts[0] + column * self.strides[0][COLUMN]
            places = list(output.addresses(self.bases[0], position, self.strides[0]))
            if loop.writes_once:  # a tile that stepped back has read results as inputs, so keep those lanes
                with replaced_when(function, (rows_done > 0) | (columns_done > 0), results) as kept:
                    new = zip(self._is_new(ROW, rows_done), self._is_new(COLUMN, columns_done), strict=True)
                    kept[:] = map(where, (row & column for row, column in new), results, output.load(places))
                results = kept
            values = output.arrange(results)
            streams = function.constant(0, BOOL)
            if loop.streams and output.is_dense:
                streams = self._may_stream([address for address, _ in places], values[0])
                with function.when(streams):
                    output.store(places, values, streaming=True)
            with function.when(~streams):
                self._prefetch(places)
                output.store(places, values)

    def _write_staged(self, buffer: StagingBuffer) -> None:
        """Fill the buffer along the input's rows, and then empty it along the output's."""
        function, output, (row_stride, element_bytes) = self.function, self.tiles[0], self.strides[0]
        strides = row_stride.like(buffer.pitch_bytes), element_bytes
        # A block writes whole cache lines, so it computes one line's worth of its neighbour's columns too.
        beyond = where(self.block.is_rightmost, 0, element_bytes.like(LINE_BYTES) // element_bytes)
        with tile_steps(function, self.lengths[ROW], buffer.rows) as (band, rows_done):
            with (
                self._tiles_along(COLUMN, beyond=beyond) as (column, _),
                function.count(rows_done // self.loop.tile[ROW], buffer.rows // self.loop.tile[ROW]) as step,
            ):
                row = step * self.loop.tile[ROW]
                places = list(
                    output.addresses(buffer.address, row * strides[ROW] + column * element_bytes, strides)
                )
                output.store(places, output.arrange(self._compute(self._row_starts(band + row), {}, column)))
            buffer.flush(
                self.bases[0] + self._row_starts(band)[0],
                first_row=rows_done,
                stride_bytes=row_stride,
                size_bytes=self.lengths[COLUMN] * element_bytes,
                is_first=self.block.is_leftmost,
                is_last=self.block.is_rightmost,
            )

    def _may_stream(self, addresses: Sequence[Vector], register: Vector) -> Vector:
        """Whether a tile's stores can bypass the cache: they are aligned, and not in place."""
        register_bytes = register.lanes * register.type.bits // 8
        is_aligned = (reduce(operator.or_, addresses) & (register_bytes - 1)).equals(0)
        output, *inputs = (base + origin for base, origin in zip(self.bases, self.origins, strict=True))
        # In place, the lines are in the cache already.
        return reduce(operator.and_, (output.differs(other) for other in inputs), is_aligned)

    def _aligning_step(self, start: Vector) -> Vector | None:
        """The column of a row's second tile, which overlaps the first so that it starts on a cache line."""
        loop, output = self.loop, self.loop.accesses[0]
        stride = output.strides[COLUMN]
        if not (loop.aligns and stride and self.tiles[0].is_dense):
            return None
        columns, column_bits = loop.tile[COLUMN], stride * output.width_bits
        line_bits = math.gcd(8 * LINE_BYTES, columns * column_bits)
        # Solve `overlap * column_bits = address_bits` modulo `line_bits`. Once the power of two that they
        # share is divided out, a column's size has an inverse.
        shared_factor = math.gcd(column_bits, line_bits)
        modulus = line_bits // shared_factor
        inverse = pow(column_bits // shared_factor, -1, modulus)
        address_bits = self.bases[0] * 8 + start * output.position_bits
        overlap = (address_bits // shared_factor * inverse) % modulus
        per_byte = max(8 // access.width_bits for access in loop.accesses) or 1
        return overlap.like(columns) - (overlap & -per_byte)  # packed operands must move by whole bytes
