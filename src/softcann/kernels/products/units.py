"""A product kernel's run-time words, and the part of the work that one unit of it does."""

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from softcann.dtypes import float32
from softcann.kernels.cast import cast
from softcann.kernels.function import Function
from softcann.kernels.products.arithmetic import WORD_BITS, Arithmetic, word_lanes
from softcann.kernels.products.decoding import Scaling, to_float32
from softcann.kernels.products.matrices import ROWS, Matrix, Storage
from softcann.kernels.shuffles import transposed
from softcann.kernels.vector import S32, Vector, where

Number = TypeVar("Number", int, Vector)


class Sizes(NamedTuple, Generic[Number]):
    """The lengths of `[rows, depth] @ [depth, columns]`, and of the blocks that it is cut into."""

    rows: Number
    columns: Number
    depth: Number
    block_rows: Number
    block_columns: Number
    block_words: Number  # of depth
    group: Number  # the elements of depth that share a scale, or that are taps of one channel


class Place(NamedTuple, Generic[Number]):
    """Where an operand's first matrix lies, in bits."""

    address_index: Number
    position: Number
    row_stride: Number
    column_stride: Number


class Grid(NamedTuple):
    """A kernel's run-time arguments. A unit is one block of rows and columns, in one matrix of the batch."""

    sizes: Sizes[int]
    places: Sequence[Place[int]]
    batch: Sequence[Sequence[int]]  # for each axis, fastest first: its length, then each operand's stride

    @property
    def units(self) -> int:
        sizes = self.sizes
        blocks = -(-sizes.rows // sizes.block_rows) * -(-sizes.columns // sizes.block_columns)
        return blocks * math.prod(axis[0] for axis in self.batch)

    def words(self) -> list[int]:
        return [len(self.batch), *(n for row in (self.sizes, *self.places, *self.batch) for n in row)]


class Unit:
    """The block of one unit, traced from a `Grid`'s words."""

    def __init__(self, function: Function, operands: int) -> None:
        self.function = function
        words, self._addresses, number = function.arguments
        first_place = 1 + len(Sizes._fields)
        first_axis = first_place + operands * len(Place._fields)
        self.sizes = sizes = Sizes(*(function.word(words, at) for at in range(1, first_place)))
        self._places = [
            Place(*(function.word(words, at + field) for field in range(len(Place._fields))))
            for at in range(first_place, first_axis, len(Place._fields))
        ]
        remaining = function.variable(number)

        def next_index(length: Vector) -> Vector:
            before = remaining.get()
            remaining.set(before.truncating_divide(length))
            return before - remaining.get() * length

        def next_block(length: Vector, block: Vector) -> tuple[Vector, Vector]:
            start = next_index((length + block - 1).truncating_divide(block)) * block
            return start, (length - start).at_most(block)

        self.column, self.columns = next_block(sizes.columns, sizes.block_columns)
        self.row, self.rows = next_block(sizes.rows, sizes.block_rows)
        positions = [function.variable(place.position) for place in self._places]
        with function.count(0, function.word(words, 0)) as axis:
            at = axis * (1 + operands) + first_axis
            index = next_index(function.word(words, at))
            for operand, position in enumerate(positions, 1):
                position.set(position.get() + index * function.word(words, at + operand))
        self._positions = [position.get() for position in positions]

    def matrix(self, operand: int, storage: Storage, shape: tuple[Vector, Vector]) -> Matrix:
        place = self._places[operand]
        base = self.function.word(self._addresses, place.address_index)
        strides = place.row_stride, place.column_stride
        return Matrix(self.function, storage, base, self._positions[operand], strides, shape)


WORDS = Storage(float32, WORD_BITS)  # of a left operand that is ready to multiply, whatever the arithmetic


class Form(NamedTuple):
    """What the code of a product depends on. Its operands come in this order, with the left one second."""

    arithmetic: Arithmetic
    saturate: bool
    output: Storage
    right: Storage
    addend: Storage | None
    scales: Storage | None
    offsets: Storage | None
    alpha: Storage | None
    beta: Storage | None
    shifts: Storage | None
    visible: Storage | None

    @property
    def name(self) -> str:
        return f"{self.arithmetic.value}_by_{self.right.dtype}_to_{self.output.dtype}"


class ProductUnit(Unit):
    """A unit's operands, and the steps that every product kernel takes with them."""

    def __init__(self, function: Function, form: Form) -> None:
        extras = form.addend, form.scales, form.offsets, form.alpha, form.beta, form.shifts, form.visible
        super().__init__(function, 3 + sum(storage is not None for storage in extras))
        self.form, self.lanes = form, word_lanes(function.target)
        rows, columns, depth = self.sizes[:3]
        self.output = self.matrix(0, form.output, (rows, columns))
        self.left = self.matrix(1, WORDS, (rows, depth))
        self.right = self.matrix(2, form.right, (depth, columns))
        operands = iter(range(3, 3 + len(extras)))
        self.addend, self.scales, self.offsets, self.alpha, self.beta, self.shifts, self.visible = (
            storage and self.matrix(next(operands), storage, (length, columns))
            for storage, length in zip(extras, (rows, depth, depth, rows, rows, depth, depth), strict=True)
        )
        self._weights = [
            each and each.code_at(0, 0).splat(self.lanes).as_float() for each in (self.alpha, self.beta)
        ]

    def scaling_of_column(self, group: Vector, column: Vector) -> Scaling:
        """One column's scale and offset, in every lane."""
        return Scaling(
            *(
                matrix and to_float32(matrix.code_at(group, column).splat(self.lanes), matrix.storage.dtype)
                for matrix in (self.scales, self.offsets)
            )
        )

    def scaling_from(self, group: Vector, column: Vector) -> Scaling:
        """The scales and offsets of a register of columns."""
        return Scaling(
            *(
                matrix and to_float32(matrix.codes_from(group, column, self.lanes), matrix.storage.dtype)
                for matrix in (self.scales, self.offsets)
            )
        )

    def write(self, totals: Vector, pitch_bytes: Vector) -> None:
        """Finish the block's totals, and store them in the output."""
        function, lanes = self.function, self.lanes
        parts = (self.columns + (lanes - 1)) // lanes
        if self.form.output.along == ROWS:
            self._write_columns(totals, pitch_bytes, parts)
            return
        with function.count(0, self.rows) as row, function.count(0, parts) as part:
            total = function.load(
                totals + row * pitch_bytes + part * (4 * lanes), self.form.arithmetic.type, lanes
            )
            self._store(self.output, self.addend, self.row + row, self.column + part * lanes, total)

    def _write_columns(self, totals: Vector, pitch_bytes: Vector, parts: Vector) -> None:
        """The same for an output whose columns are dense: each square of totals is transposed first."""
        function, lanes, type = self.function, self.lanes, self.form.arithmetic.type
        output = self.output._replace(shape=(self.row + self.rows, self.sizes.columns)).transposed()
        addend, square = self.addend and self.addend.transposed(), function.reserve_lines(4 * lanes * lanes)
        with function.count(0, parts) as part, function.count(0, (self.rows + (lanes - 1)) // lanes) as band:
            rows = ((band * lanes + line).at_most(self.rows - 1) for line in range(lanes))
            registers = [
                function.load(totals + row * pitch_bytes + part * (4 * lanes), type, lanes) for row in rows
            ]
            for number, register in enumerate(transposed(registers)):
                function.store(square + 4 * lanes * number, register)
            with function.count(0, (self.columns - part * lanes).at_most(lanes)) as line:
                total = function.load(square + line * (4 * lanes), type, lanes)
                self._store(output, addend, self.column + part * lanes + line, self.row + band * lanes, total)

    def _store(
        self, output: Matrix, addend: Matrix | None, row: Vector, column: Vector, total: Vector
    ) -> None:
        """Weigh a register of totals and the addend, round their sum, and store it."""
        form, (alpha, beta) = self.form, self._weights
        total = _weighted(total, alpha)
        if addend:
            codes = addend.codes_from(row, column, self.lanes)
            total += _weighted(
                codes.view(S32) if total.type == S32 else to_float32(codes, addend.storage.dtype), beta
            )
        if total.type.is_float and form.output.dtype is not float32:
            total = cast(total.as_unsigned(), float32, form.output.dtype, form.saturate, None, form.saturate)
        output.store(row, column, total)


def _weighted(term: Vector, weight: Vector | None) -> Vector:
    """A weight of 0 drops the term, even if that is NaN."""
    return term if weight is None else where(weight.equals(0), 0, term * weight)
