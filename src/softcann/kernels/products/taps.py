"""Packing a convolution's windows straight from its images, where the result has the images' size.

Each row of `right` is one channel's pixels. A tap of the window sees them shifted by a fixed distance, with
zeros where it falls into the padding. Row `channel * taps + tap` of the matrix that is multiplied is that
view. With the pixels `a b c d` and a window of three taps:

    shifts  -1      visible  0 1 1 1      matrix  0 a b c
             0               1 1 1 1              a b c d
             1               1 1 1 0              b c d 0
"""

import operator
from functools import reduce
from typing import NamedTuple

from softcann.kernels.floats import code_type
from softcann.kernels.products.arithmetic import LANE_BYTES
from softcann.kernels.products.decoding import words_across
from softcann.kernels.products.matrices import ROWS
from softcann.kernels.products.operands import ProductUnit
from softcann.kernels.vector import U8, Vector, where


class _Row(NamedTuple):
    """One row of the matrix, across a panel."""

    address: Vector
    masks: list[Vector]  # of the visible pixels, for each register
    is_inside: Vector  # whether whole registers stay within the channel


def pack_taps(
    unit: ProductUnit, *, word: Vector, words: Vector, column: Vector, panel: Vector, width: int
) -> None:
    """Fill a panel, `width` columns wide, with so many words of depth from `word` on."""
    function, storage, arithmetic = unit.function, unit.right.storage, unit.form.arithmetic
    code, lanes, taps = code_type(storage.dtype), unit.lanes, unit.sizes.group
    # Words that lie `taps` apart hold the same taps of later channels, and so share their masks.
    channels_bytes = (unit.right.strides[ROWS] >> 3) * arithmetic.word_elements
    with function.count(0, taps.at_most(words)) as first:
        depth = (word + first) * arithmetic.word_elements
        rows = [_row(unit, depth + element, column, width) for element in range(arithmetic.word_elements)]
        is_inside = reduce(operator.and_, (row.is_inside for row in rows))

        def load(address: Vector, mask: Vector, is_whole: bool) -> Vector:
            if is_whole:
                return where(mask, function.load(address, code, lanes), 0)
            return function.load_masked(address, code, mask)

        for is_whole in (True, False):
            with function.when(is_inside if is_whole else ~is_inside):
                at, moved = function.variable(first), function.variable(0)
                with function.loop() as leave_if:
                    for part in range(width // lanes):
                        offset = moved.get() + part * lanes * code.bits // 8
                        codes = [load(row.address + offset, row.masks[part], is_whole) for row in rows]
                        place = panel + (at.get() * width + part * lanes) * LANE_BYTES
                        function.store(place, words_across(codes, storage, arithmetic))
                    at.set(at.get() + taps)
                    moved.set(moved.get() + channels_bytes)
                    leave_if(at.get() >= words)


def _row(unit: ProductUnit, number: Vector, column: Vector, width: int) -> _Row:
    assert unit.shifts and unit.visible
    function, channel = unit.function, number.truncating_divide(unit.sizes.group)
    tap = number - channel * unit.sizes.group
    start = column + unit.shifts.code_at(tap, 0).as_signed()
    masks = [
        function.load(unit.visible.window(tap, column + offset, 1, unit.lanes)[0], U8, unit.lanes).differs(0)
        for offset in range(0, width, unit.lanes)
    ]
    address = unit.right.address_of(channel, start)
    return _Row(address, masks, is_inside=(start >= 0) & (start + width <= unit.sizes.columns))
