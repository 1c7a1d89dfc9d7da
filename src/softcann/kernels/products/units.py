"""The run-time words of a product or attention kernel, and the work unit that a call finds in them."""

import math
from collections.abc import Sequence
from typing import Generic, NamedTuple

from softcann.kernels.counts import Number, divide_up
from softcann.kernels.function import Function
from softcann.kernels.products.matrices import Matrix, Storage
from softcann.kernels.vector import Vector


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
        blocks = divide_up(sizes.rows, sizes.block_rows) * divide_up(sizes.columns, sizes.block_columns)
        return blocks * math.prod(axis[0] for axis in self.batch)

    def words(self) -> list[int]:
        return [len(self.batch), *(n for row in (self.sizes, *self.places, *self.batch) for n in row)]


class Unit:
    """The block that a kernel was called for, traced from a `Grid`'s words and the unit's number."""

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
