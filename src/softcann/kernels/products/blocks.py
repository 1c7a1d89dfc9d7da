"""The general product: pack a block of the right operand, and multiply tiles of the left by it.

          panel  panel           A unit owns some rows and columns of the output. For each block of depth it
         +------+------+         packs the right operand into panels, which stay in the first-level cache.
   words |      |      |         Each tile of totals is summed in registers, from zero, and then added
         +------+------+         to the unit's totals on the stack.
+-----+  +------+------+
|left |  | tile | tile |
+-----+  +------+------+
"""

from dataclasses import dataclass
from typing import Any

from softcann.kernels.counts import divide_up
from softcann.kernels.function import WORD_BYTES, new_kernel
from softcann.kernels.products.arithmetic import LANE_BYTES, word_lanes
from softcann.kernels.products.matrices import COLUMNS, ROWS
from softcann.kernels.products.operands import Form, ProductUnit
from softcann.kernels.products.packing import Packer
from softcann.kernels.products.taps import pack_taps
from softcann.kernels.target import LINE_BYTES, Target
from softcann.kernels.vector import Vector, where

CHUNK_WORDS = 128  # the most depth in a block. The left operand's column stride leads from chunk to chunk.
PANEL_WORDS = 8192  # in all of a block's panels: 32 KiB
TOTAL_WORDS = 32768  # in a unit's totals: 128 KiB of stack
TILE_ROWS = (6, 4, 2, 1)  # six fill the registers, and the others take what rows are left
_AHEAD_ENTRIES = 2 * PANEL_WORDS * LANE_BYTES // LINE_BYTES  # in the list of cache lines to prefetch


def panel_columns(target: Target) -> int:
    """A tile's width. Its totals take 24 registers of 32, or 12 of 16."""
    return word_lanes(target) * (4 if target.vector_registers == 32 else 2)


@dataclass(frozen=True)
class Blocks:
    """The kernel for any product."""

    form: Form

    @property
    def name(self) -> str:
        suffix = "_taps" if self.form.shifts else "_transposed" if self.form.right.along == ROWS else ""
        return f"blocks_{self.form.name}{suffix}"

    def build(self, target: Target, name: str) -> Any:
        function = new_kernel(target, name)
        _Tracer(ProductUnit(function, self.form)).trace()
        return function.module


class _Tracer:
    def __init__(self, unit: ProductUnit) -> None:
        self.unit, self.function, self.arithmetic = unit, unit.function, unit.form.arithmetic
        self.width = panel_columns(unit.function.target)
        self.row_bytes = LANE_BYTES * self.width  # across a panel
        self.panels = self.function.reserve_lines(LANE_BYTES * PANEL_WORDS)
        self.totals = self.function.reserve_lines(LANE_BYTES * TOTAL_WORDS)
        self.ahead = self.function.reserve(_AHEAD_ENTRIES + CHUNK_WORDS)
        self.panel_count = divide_up(unit.columns, self.width)
        self.panel_bytes = unit.sizes.block_words * self.row_bytes
        self.totals_pitch = unit.sizes.block_columns * LANE_BYTES

    def trace(self) -> None:
        function, unit, per_word = self.function, self.unit, self.arithmetic.word_elements
        all_words = divide_up(unit.sizes.depth, per_word)
        self._clear_last_panel(all_words.at_most(unit.sizes.block_words))
        start = function.variable(0)
        with function.loop() as leave_if:
            word = start.get()
            words = (all_words - word).at_most(unit.sizes.block_words)
            start.set(word + words)
            self._pack(word, words)
            self._multiply_block(word, words, self._list_next_block(start.get() * per_word))
            leave_if(start.get() >= all_words)
        unit.write(self.totals, self.totals_pitch)
        function.finish()

    def _clear_last_panel(self, words: Vector) -> None:
        """Zero the last panel. Columns past the edge are multiplied too, and stale subnormals are slow."""
        function, last = self.function, self.panels + (self.panel_count - 1) * self.panel_bytes
        with function.when((self.unit.columns % self.width).differs(0)), function.count(0, words) as word:
            function.store(
                last + word * self.row_bytes, function.constant(0, self.arithmetic.type, self.width)
            )

    def _pack(self, word: Vector, words: Vector) -> None:
        """Fill the panels with so many `words` of depth, from `word` on."""
        function, unit, lanes, width = self.function, self.unit, self.unit.lanes, self.width
        if unit.shifts:
            with function.count(0, self.panel_count) as panel:
                column, address = unit.column + panel * width, self.panels + panel * self.panel_bytes
                pack_taps(unit, word=word, words=words, column=column, panel=address, width=width)
            return
        packer = Packer(unit.right, ROWS, self.arithmetic, unit if unit.scales else None)
        counts = divide_up(words, lanes), divide_up(unit.columns, lanes)
        along = unit.right.storage.along
        with function.count(0, counts[1 - along]) as outer, function.count(0, counts[along]) as inner:
            down, across = (
                (outer * lanes, inner * lanes) if along == COLUMNS else (inner * lanes, outer * lanes)
            )
            panel = self.panels + across // width * self.panel_bytes
            destination = panel + (down * width + across % width) * LANE_BYTES
            row, rows = (word + down) * self.arithmetic.word_elements, (words - down).at_most(lanes)
            packer.pack(row, unit.column + across, rows, destination, function.constant(LANE_BYTES * width))

    def _list_next_block(self, depth: Vector) -> Vector:
        """List the cache lines of the next block, for the tiles to prefetch, and return their count."""
        function, unit, right = self.function, self.unit, self.unit.right
        sizes, along = unit.sizes, right.storage.along
        is_last = depth >= sizes.depth
        corner = where(is_last, 0, depth), where(is_last, unit.column + sizes.block_columns, unit.column)
        block = sizes.block_words * self.arithmetic.word_elements, sizes.block_columns
        extent = [(right.shape[axis] - corner[axis]).at_most(block[axis]) for axis in (ROWS, COLUMNS)]
        per_line = divide_up(extent[along] * right.storage.width_bits, 8 * LINE_BYTES)
        first, pitch = right.address_of(*corner), right.strides[1 - along] >> 3
        count = function.variable(0)
        lines = 0 if unit.shifts else extent[1 - along]
        with function.count(0, lines) as line, function.count(0, per_line) as part:
            function.store(self.ahead + count.get() * WORD_BYTES, first + line * pitch + part * LINE_BYTES)
            count.set(count.get() + 1)
        with function.count(count.get(), count.get() + sizes.block_words) as spare:
            function.store(self.ahead + spare * WORD_BYTES, self.panels)
        return count.get()

    def _multiply_block(self, word: Vector, words: Vector, listed: Vector) -> None:
        """Multiply every row of the unit by the panels. `listed` counts the cache lines to prefetch."""
        function, unit = self.function, self.unit
        left = unit.left.address_of(unit.row, word // CHUNK_WORDS) + word % CHUNK_WORDS * LANE_BYTES
        done, fetched = function.variable(0), function.variable(0)
        for height in TILE_ROWS:
            with function.loop() as leave_if:
                row = done.get()
                leave_if(row + height > unit.rows)
                done.set(row + height)
                rows = [left + (row + line) * (unit.left.strides[ROWS] >> 3) for line in range(height)]
                self._prefetch_left(rows, words)
                with function.count(0, self.panel_count) as panel:
                    ahead = self.ahead + fetched.get() * WORD_BYTES
                    fetched.set((fetched.get() + words).at_most(listed))
                    tile = self._multiply(rows, self.panels + panel * self.panel_bytes, words, ahead)
                    totals = self.totals + row * self.totals_pitch + panel * self.row_bytes
                    self._add(tile, totals, word)

    def _prefetch_left(self, rows: list[Vector], words: Vector) -> None:
        """Prefetch later rows of a left operand whose runs are too short for the hardware to foresee."""
        function, sizes, pitch = self.function, self.unit.sizes, self.unit.left.strides[ROWS] >> 3
        is_cold = (pitch > LANE_BYTES * CHUNK_WORDS) & (sizes.columns <= sizes.block_columns * 2)
        with function.when(is_cold), function.count(0, divide_up(words * LANE_BYTES, LINE_BYTES)) as part:
            for row in rows:
                function.prefetch(row + pitch * (2 * len(rows)) + part * LINE_BYTES)

    def _multiply(
        self, rows: list[Vector], panel: Vector, words: Vector, ahead: Vector
    ) -> list[list[Vector]]:
        """A tile's totals: for each of its rows, the registers across a panel."""
        function, type, lanes = self.function, self.arithmetic.type, self.unit.lanes
        parts = range(self.width // lanes)
        tile = [[function.variable(function.constant(0, type, lanes)) for _ in parts] for _ in rows]
        counter = function.variable(0)
        with function.loop() as leave_if:
            word = counter.get()
            function.prefetch(function.word(ahead, word))
            right = [
                function.load(panel + word * self.row_bytes + LANE_BYTES * lanes * part, type, lanes)
                for part in parts
            ]
            for row, totals in zip(rows, tile, strict=True):
                left = function.load(row + word * LANE_BYTES, type).splat(lanes)
                for total, register in zip(totals, right, strict=True):
                    total.set(self.arithmetic.accumulate(total.get(), left, register))
            counter.set(word + 1)
            leave_if(counter.get().equals(words))
        return [[total.get() for total in totals] for totals in tile]

    def _add(self, tile: list[list[Vector]], totals: Vector, word: Vector) -> None:
        """Add a tile to the unit's totals, or start them with it."""
        function, lanes = self.function, self.unit.lanes
        places = [
            (totals + self.totals_pitch * line + LANE_BYTES * lanes * part, function.variable(register))
            for line, registers in enumerate(tile)
            for part, register in enumerate(registers)
        ]
        with function.when(word.differs(0)):
            for address, total in places:
                total.set(total.get() + function.load(address, self.arithmetic.type, lanes))
        for address, total in places:
            function.store(address, total.get())
