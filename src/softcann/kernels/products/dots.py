"""The product of a few rows with columns that are dense in memory, as a model's weights are.

Each output is a dot product of two dense lines. Weights are decoded in registers as they stream past, once
for each tile of rows, so that the kernel runs at the speed of memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from softcann.kernels.counts import divide_up
from softcann.kernels.function import Variable, new_kernel
from softcann.kernels.products.arithmetic import LANE_BYTES
from softcann.kernels.products.decoding import load_words_along
from softcann.kernels.products.matrices import COLUMNS, Storage
from softcann.kernels.products.operands import Form, ProductUnit
from softcann.kernels.target import LINE_BYTES, Target
from softcann.kernels.vector import Vector, split, where

TILE_COLUMNS = 4
_AHEAD_COLUMNS = 3 * TILE_COLUMNS  # how far prefetching runs ahead
TOTAL_WORDS = 4096  # in a unit's totals
_SECTION = 4096  # elements that are summed from zero, so that rounding errors grow slowly with the depth


def step_elements(right: Storage) -> int:
    """The depth of one turn of the inner loop: a cache line of floats, or the least quantised group."""
    return 16 if right.width_bits == 32 else 32


@dataclass(frozen=True)
class Dots:
    """The dot-product kernel. Its left operand is rows of words, padded with zeros to whole steps."""

    form: Form
    tile_rows: int

    @property
    def name(self) -> str:
        return f"dots_{self.tile_rows}_{self.form.name}"

    def build(self, target: Target, name: str) -> Any:
        function = new_kernel(target, name)
        _Tracer(ProductUnit(function, self.form), self.tile_rows).trace()
        return function.module


class _Tracer:
    def __init__(self, unit: ProductUnit, height: int) -> None:
        self.unit, self.function, self.arithmetic = unit, unit.function, unit.form.arithmetic
        self.height, self.step = height, step_elements(unit.form.right)

    def trace(self) -> None:
        function, unit, height = self.function, self.unit, self.height
        totals = function.reserve_lines(LANE_BYTES * TOTAL_WORDS)
        pitch = unit.sizes.block_columns * LANE_BYTES
        with (
            function.count(0, divide_up(unit.columns, TILE_COLUMNS)) as across,
            function.count(0, (unit.rows + (height - 1)).truncating_divide(height)) as down,
        ):
            tile = self._tile(unit.row + down * height, unit.column + across * TILE_COLUMNS)
            for line, total in enumerate(tile):
                function.store(
                    totals + (down * height + line) * pitch + across * (LANE_BYTES * TILE_COLUMNS), total
                )
        unit.write(totals, pitch)
        function.finish()

    def _tile(self, row: Vector, column: Vector) -> list[Vector]:
        """For each row of a tile, its columns' totals. Past an edge, the last row or column repeats."""
        function, unit, step, type = self.function, self.unit, self.step, self.arithmetic.type
        rows = [
            unit.left.address_of((row + line).at_most(unit.sizes.rows - 1), 0) for line in range(self.height)
        ]
        columns = (unit.right.shape[COLUMNS] - column).at_most(TILE_COLUMNS)
        lines = [(columns - 1).at_most(line) for line in range(TILE_COLUMNS)]
        totals = [function.variable(function.constant(0, type, TILE_COLUMNS)) for _ in rows]
        done = function.variable(0)
        group, group_end = function.variable(0), function.variable(unit.sizes.group)
        with function.loop() as leave_if:
            # Whole steps are read in place. A last, partial step is a section of its own, read from a copy.
            start = done.get()
            count = ((unit.sizes.depth - start) & -step).at_most(_SECTION).at_least(step)
            address, pitch = unit.right.window(column, start, columns, count)
            weights = [address + line * pitch for line in lines]
            sums = [[function.variable(function.constant(0, type, unit.lanes)) for _ in lines] for _ in rows]
            with function.count(0, count // step) as turn:
                depth = start + turn * step
                left = [first + depth * (LANE_BYTES // self.arithmetic.word_elements) for first in rows]
                self._prefetch(address, pitch, turn, column, group.get())
                for line, first in enumerate(weights):
                    at = first + turn * (step * unit.form.right.width_bits // 8)
                    self._step(left, at, group.get(), column + lines[line], [each[line] for each in sums])
                is_group_done = (depth + step).equals(group_end.get())
                group.set(where(is_group_done, group.get() + 1, group.get()))
                group_end.set(where(is_group_done, group_end.get() + unit.sizes.group, group_end.get()))
            for total, each in zip(totals, sums, strict=True):
                total.set(total.get() + _sum_lanes([variable.get() for variable in each]))
            done.set(start + count)
            leave_if(done.get() >= unit.sizes.depth)
        return [total.get() for total in totals]

    def _prefetch(self, weights: Vector, pitch: Vector, turn: Vector, column: Vector, group: Vector) -> None:
        """Prefetch one step's worth of a later tile, and no cache line twice."""
        function, unit = self.function, self.unit
        step_bytes = self.step * unit.form.right.width_bits // 8
        later = weights + pitch * _AHEAD_COLUMNS
        if step_bytes == LINE_BYTES:
            for line in range(TILE_COLUMNS):
                function.prefetch(later + pitch * line + turn * LINE_BYTES)
            return
        # Narrow weights: assume that each column starts where the last one ends, and so for their scales.
        for offset in range(0, TILE_COLUMNS * step_bytes, LINE_BYTES):
            function.prefetch(later + turn * (TILE_COLUMNS * step_bytes) + offset)
        if unit.scales:
            function.prefetch(unit.scales.address_of(group * TILE_COLUMNS, column + _AHEAD_COLUMNS))

    def _step(
        self, left: list[Vector], right: Vector, group: Vector, column: Vector, sums: list[Variable]
    ) -> None:
        """Add one step of one column to each row's sum."""
        function, unit, arithmetic = self.function, self.unit, self.arithmetic
        scaling, storage = unit.scaling_of_column(group, column), unit.form.right
        elements = unit.lanes * arithmetic.word_elements
        for part in range(self.step // elements):
            address = right + part * elements * storage.width_bits // 8
            weights = load_words_along(function, address, storage, arithmetic, scaling)
            for row, total in zip(left, sums, strict=True):
                words = function.load(row + LANE_BYTES * unit.lanes * part, arithmetic.type, unit.lanes)
                total.set(arithmetic.accumulate(total.get(), words, weights))


def _sum_lanes(registers: Sequence[Vector]) -> Vector:
    """The sums of the lanes of four registers, as four lanes."""
    lanes = registers[0].lanes
    while len(registers) > 1:
        # Add neighbouring lanes within each 128 bits, where shuffles are cheapest.
        even = [base + lane + side for base in range(0, lanes, 4) for side in (0, lanes) for lane in (0, 2)]
        odd = [lane + 1 for lane in even]
        pairs = zip(registers[::2], registers[1::2], strict=True)
        registers = [first.shuffle(even, second) + first.shuffle(odd, second) for first, second in pairs]
    total = registers[0]
    while total.lanes > TILE_COLUMNS:
        low, high = split(total, total.lanes // 2)
        total = low + high
    return total
