"""Copying part of an operand into rows of words, decoded and in the order that a product reads them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from softcann.kernels.counts import divide_up
from softcann.kernels.function import new_kernel
from softcann.kernels.products.arithmetic import LANE_BYTES, Arithmetic, word_lanes
from softcann.kernels.products.decoding import UNSCALED, Scaling, load_words_across, load_words_along
from softcann.kernels.products.matrices import COLUMNS, ROWS, Matrix, Storage
from softcann.kernels.products.operands import WORDS, ProductUnit
from softcann.kernels.products.units import Unit
from softcann.kernels.shuffles import transposed
from softcann.kernels.target import Target
from softcann.kernels.vector import Vector


class Packer(NamedTuple):
    """A tracer of copies from a matrix into squares of words, a register long on each side."""

    source: Matrix
    depth_axis: int  # the source's axis that the product sums over
    arithmetic: Arithmetic
    scaled_by: ProductUnit | None = None

    def pack(
        self, row: Vector, column: Vector, rows: Vector, destination: Vector, pitch_bytes: Vector
    ) -> None:
        """Copy the square at an element of the source. Only its first `rows` rows of words are needed."""
        source, arithmetic = self.source, self.arithmetic
        function, storage = source.function, source.storage
        lanes, is_along_depth = word_lanes(function.target), storage.along == self.depth_axis
        # A register of words comes from one line of the source, or else from each line of a pair.
        line_count = 1 if is_along_depth else arithmetic.word_elements
        elements = lanes * arithmetic.word_elements // line_count
        if storage.along == COLUMNS:
            address, pitch = source.window(row, column, rows * line_count, elements)
        else:
            address, pitch = source.window(column, row, lanes * line_count, elements)

        def words(index: Vector | int, scaling: Scaling) -> Vector:
            first = address + pitch * (index * line_count)
            if is_along_depth:
                return load_words_along(function, first, storage, arithmetic, scaling)
            return load_words_across(function, first, pitch, storage, arithmetic, scaling)

        unit = self.scaled_by
        group = row.truncating_divide(unit.sizes.group) if unit else row
        if storage.along == COLUMNS:
            scaling = unit.scaling_from(group, column) if unit else UNSCALED
            with function.count(0, rows) as index:
                function.store(destination + index * pitch_bytes, words(index, scaling))
            return
        registers = []
        for line in range(lanes):
            inside = (column + line).at_most(source.shape[COLUMNS] - 1)
            registers.append(words(line, unit.scaling_of_column(group, inside) if unit else UNSCALED))
        for line, register in enumerate(transposed(registers)):
            function.store(destination + pitch_bytes * line, register)


@dataclass(frozen=True)
class LeftPacking:
    """The kernel that turns a left operand into words, in scratch memory.

    Its grid's columns are the depth, with any zeros that pad it. The destination's column stride leads from
    one block of columns to the next.
    """

    arithmetic: Arithmetic
    left: Storage

    @property
    def name(self) -> str:
        suffix = "_transposed" if self.left.along == ROWS else ""
        return f"pack_{self.left.dtype}_as_{self.arithmetic.value}{suffix}"

    def build(self, target: Target, name: str) -> Any:
        function = new_kernel(target, name)
        unit, lanes = Unit(function, operands=2), word_lanes(target)
        shape = unit.sizes.rows, unit.sizes.depth
        scratch = unit.matrix(0, WORDS, shape)
        packer = Packer(unit.matrix(1, self.left, shape), COLUMNS, self.arithmetic)
        block = unit.column.truncating_divide(unit.sizes.block_columns)
        step = lanes * self.arithmetic.word_elements
        with function.count(0, divide_up(unit.rows, lanes)) as band:
            row, rows = unit.row + band * lanes, (unit.rows - band * lanes).at_most(lanes)
            with function.count(0, unit.columns // step) as part:
                destination = scratch.address_of(row, block) + part * (LANE_BYTES * lanes)
                packer.pack(row, unit.column + part * step, rows, destination, scratch.strides[ROWS] >> 3)
        function.finish()
        return function.module
