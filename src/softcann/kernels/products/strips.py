"""The product of a few rows with a right operand whose rows are dense in memory.

The right operand streams past in strips of a few rows. Each piece of a strip is decoded into registers, and
added to every row of the unit's totals, which stay in the first-level cache.
"""

from dataclasses import dataclass
from typing import Any

from softcann.kernels.function import Function, new_module
from softcann.kernels.products.arithmetic import word_lanes
from softcann.kernels.products.decoding import load_words_across
from softcann.kernels.products.matrices import ROWS
from softcann.kernels.products.units import Form, ProductUnit
from softcann.kernels.target import LINE_BYTES, Target
from softcann.kernels.vector import Vector, where

TOTAL_WORDS = 8192  # in a unit's totals: 32 KiB
_SECTION_STRIPS = 256  # are summed from zero, so that rounding errors grow slowly with the depth
_PIECE_REGISTERS = 2  # across a piece


def strip_words(target: Target) -> int:
    """A strip's depth, with which a piece takes half of the registers."""
    return 8 if target.vector_bits == 512 or target.is_arm else 4


def piece_columns(target: Target) -> int:
    return _PIECE_REGISTERS * word_lanes(target)


@dataclass(frozen=True)
class Strips:
    """The kernel. Its left operand is rows of words, padded with zeros to whole strips."""

    form: Form

    @property
    def name(self) -> str:
        return f"strips_{self.form.name}"

    def build(self, target: Target, name: str) -> Any:
        function = Function(module := new_module(target), target, name, 3)
        unit, type, width = ProductUnit(function, self.form), self.form.arithmetic.type, piece_columns(target)
        totals, subtotals = (function.reserve_lines(4 * TOTAL_WORDS) for _ in range(2))
        pieces, zero = unit.rows * unit.sizes.block_columns // width, function.constant(0, type, width)
        step = strip_words(target) * self.form.arithmetic.word_elements
        strips = (unit.sizes.depth + (step - 1)) // step
        with function.count(0, (strips + (_SECTION_STRIPS - 1)) // _SECTION_STRIPS) as section:
            sums, first = where(section.equals(0), totals, subtotals), section * _SECTION_STRIPS
            with function.count(0, pieces) as piece:
                function.store(sums + piece * (4 * width), zero)
            with function.count(first, (first + _SECTION_STRIPS).at_most(strips)) as strip:
                _add_strip(unit, strip, sums)
            with function.when(section > 0), function.count(0, pieces) as piece:
                places = [each + piece * (4 * width) for each in (totals, subtotals)]
                total, subtotal = (function.load(place, type, width) for place in places)
                function.store(places[0], total + subtotal)
        unit.write(totals, unit.sizes.block_columns * 4)
        function.finish()
        return module


def _add_strip(unit: ProductUnit, strip: Vector, totals: Vector) -> None:
    function, words, width = (
        unit.function,
        strip_words(unit.function.target),
        piece_columns(unit.function.target),
    )
    depth = strip * (words * unit.form.arithmetic.word_elements)
    left, group = (
        unit.left.address_of(unit.row, 0) + strip * (4 * words),
        depth.truncating_divide(unit.sizes.group),
    )
    with function.count(0, (unit.columns + (width - 1)) // width) as piece:
        weights = _load_piece(unit, depth, unit.column + piece * width, group)
        with function.count(0, unit.rows) as row:
            place = totals + (row * unit.sizes.block_columns + piece * width) * 4
            _add_piece(unit, left + row * (unit.left.strides[ROWS] >> 3), weights, place)


def _load_piece(unit: ProductUnit, depth: Vector, column: Vector, group: Vector) -> list[list[Vector]]:
    """For each register across a piece, its words down the strip. The piece below is prefetched."""
    function, arithmetic, storage = unit.function, unit.form.arithmetic, unit.form.right
    words, register_bytes = strip_words(function.target), unit.lanes * storage.width_bits // 8
    lines = words * arithmetic.word_elements
    address, pitch = unit.right.window(depth, column, lines, piece_columns(function.target))
    for line in range(lines):
        for offset in range(0, _PIECE_REGISTERS * register_bytes, LINE_BYTES):
            function.prefetch(address + pitch * (lines + line) + offset)
    piece = []
    for part in range(_PIECE_REGISTERS):
        scaling, top = unit.scaling_from(group, column + part * unit.lanes), address + part * register_bytes
        starts = (top + pitch * line for line in range(0, lines, arithmetic.word_elements))
        piece.append([load_words_across(function, at, pitch, storage, arithmetic, scaling) for at in starts])
    return piece


def _add_piece(unit: ProductUnit, left: Vector, weights: list[list[Vector]], totals: Vector) -> None:
    function, arithmetic, lanes = unit.function, unit.form.arithmetic, unit.lanes
    factors = [
        function.load(left + 4 * word, arithmetic.type).splat(lanes) for word in range(len(weights[0]))
    ]
    for part, registers in enumerate(weights):
        total, address = function.constant(0, arithmetic.type, lanes), totals + 4 * lanes * part
        for factor, register in zip(factors, registers, strict=True):
            total = arithmetic.accumulate(total, factor, register)
        function.store(address, total + function.load(address, arithmetic.type, lanes))
