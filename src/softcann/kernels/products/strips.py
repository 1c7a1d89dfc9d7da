"""The product of a few rows with a right operand whose rows are dense in memory.

The right operand streams past in strips of a few rows. Each *patch* of a strip, two registers wide, is
decoded into registers and added to every row of the unit's totals, which stay in the first-level cache.
"""

from dataclasses import dataclass
from typing import Any

from softcann.kernels.counts import divide_up
from softcann.kernels.function import new_kernel
from softcann.kernels.products.arithmetic import LANE_BYTES, word_lanes
from softcann.kernels.products.decoding import load_words_across
from softcann.kernels.products.matrices import ROWS
from softcann.kernels.products.operands import Form, ProductUnit
from softcann.kernels.target import LINE_BYTES, Target
from softcann.kernels.vector import Vector, where

TOTAL_WORDS = 8192  # in a unit's totals: 32 KiB
_SECTION_STRIPS = 256  # are summed from zero, so that rounding errors grow slowly with the depth
_PATCH_REGISTERS = 2  # across a patch


def strip_words(target: Target) -> int:
    """A strip's depth, with which a patch takes half of the registers."""
    return 8 if target.vector_registers == 32 else 4


def patch_columns(target: Target) -> int:
    return _PATCH_REGISTERS * word_lanes(target)


@dataclass(frozen=True)
class Strips:
    """The strip kernel. Its left operand is rows of words, padded with zeros to whole strips."""

    form: Form

    @property
    def name(self) -> str:
        return f"strips_{self.form.name}"

    def build(self, target: Target, name: str) -> Any:
        function = new_kernel(target, name)
        unit, type, width = ProductUnit(function, self.form), self.form.arithmetic.type, patch_columns(target)
        totals, subtotals = (function.reserve_lines(LANE_BYTES * TOTAL_WORDS) for _ in range(2))
        patches, zero = unit.rows * unit.sizes.block_columns // width, function.constant(0, type, width)
        step = strip_words(target) * self.form.arithmetic.word_elements
        strips = divide_up(unit.sizes.depth, step)
        with function.count(0, divide_up(strips, _SECTION_STRIPS)) as section:
            sums, first = where(section.equals(0), totals, subtotals), section * _SECTION_STRIPS
            with function.count(0, patches) as patch:
                function.store(sums + patch * (LANE_BYTES * width), zero)
            with function.count(first, (first + _SECTION_STRIPS).at_most(strips)) as strip:
                _add_strip(unit, strip, sums)
            with function.when(section > 0), function.count(0, patches) as patch:
                places = [each + patch * (LANE_BYTES * width) for each in (totals, subtotals)]
                total, subtotal = (function.load(place, type, width) for place in places)
                function.store(places[0], total + subtotal)
        unit.write(totals, unit.sizes.block_columns * LANE_BYTES)
        function.finish()
        return function.module


def _add_strip(unit: ProductUnit, strip: Vector, totals: Vector) -> None:
    function = unit.function
    words, width = strip_words(function.target), patch_columns(function.target)
    depth = strip * (words * unit.form.arithmetic.word_elements)
    left = unit.left.address_of(unit.row, 0) + strip * (LANE_BYTES * words)
    group = depth.truncating_divide(unit.sizes.group)
    with function.count(0, divide_up(unit.columns, width)) as patch:
        weights = _load_patch(unit, depth, unit.column + patch * width, group)
        with function.count(0, unit.rows) as row:
            place = totals + (row * unit.sizes.block_columns + patch * width) * LANE_BYTES
            _add_patch(unit, left + row * (unit.left.strides[ROWS] >> 3), weights, place)


def _load_patch(unit: ProductUnit, depth: Vector, column: Vector, group: Vector) -> list[list[Vector]]:
    """For each register across a patch, its words down the strip. The patch below is prefetched."""
    function, arithmetic, storage = unit.function, unit.form.arithmetic, unit.form.right
    words, register_bytes = strip_words(function.target), unit.lanes * storage.width_bits // 8
    lines = words * arithmetic.word_elements
    address, pitch = unit.right.window(depth, column, lines, patch_columns(function.target))
    for line in range(lines):
        for offset in range(0, _PATCH_REGISTERS * register_bytes, LINE_BYTES):
            function.prefetch(address + pitch * (lines + line) + offset)
    patch = []
    for part in range(_PATCH_REGISTERS):
        scaling, top = unit.scaling_from(group, column + part * unit.lanes), address + part * register_bytes
        starts = (top + pitch * line for line in range(0, lines, arithmetic.word_elements))
        patch.append([load_words_across(function, at, pitch, storage, arithmetic, scaling) for at in starts])
    return patch


def _add_patch(unit: ProductUnit, left: Vector, weights: list[list[Vector]], totals: Vector) -> None:
    function, arithmetic, lanes = unit.function, unit.form.arithmetic, unit.lanes
    factors = [
        function.load(left + LANE_BYTES * word, arithmetic.type).splat(lanes)
        for word in range(len(weights[0]))
    ]
    for part, registers in enumerate(weights):
        total, address = function.constant(0, arithmetic.type, lanes), totals + LANE_BYTES * lanes * part
        for factor, register in zip(factors, registers, strict=True):
            total = arithmetic.accumulate(total, factor, register)
        function.store(address, total + function.load(address, arithmetic.type, lanes))
