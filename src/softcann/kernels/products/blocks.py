"""The general product: pack a block of the right operand, and sweep tiles of the left over it.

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

from softcann.kernels.function import WORD_BYTES, Function, new_module
from softcann.kernels.products.arithmetic import word_lanes
from softcann.kernels.products.matrices import COLUMNS, ROWS
from softcann.kernels.products.packing import Packer
from softcann.kernels.products.taps import pack_taps
from softcann.kernels.products.units import Form, ProductUnit
from softcann.kernels.target import LINE_BYTES, Target
from softcann.kernels.vector import Vector, where

CHUNK_WORDS = 128  # the most depth in a block. The left operand's column stride leads from chunk to chunk.
PANEL_WORDS = 8192  # in all of a block's panels: 32 KiB
TOTAL_WORDS = 32768  # in a unit's totals: 128 KiB of stack
TILE_ROWS = (6, 4, 2, 1)  # six fill the registers, and the others take what rows are left
_AHEAD_ENTRIES = 2 * PANEL_WORDS * 4 // LINE_BYTES  # in the list of cache lines to prefetch


def panel_columns(target: Target) -> int:
    """A tile's width. Its totals take 24 registers of 32, or 12 of 16."""
    return word_lanes(target) * (4 if target.vector_bits == 512 or target.is_arm else 2)


@dataclass(frozen=True)
class Blocks:
    """The kernel for any product."""

    form: Form

    @property
    def name(self) -> str:
        suffix = "_taps" if self.form.shifts else "_transposed" if self.form.right.along == ROWS else ""
        return f"blocks_{self.form.name}{suffix}"

    def build(self, target: Target, name: str) -> Any:
        module = new_module(target)
        _Tracer(ProductUnit(Function(module, target, name, 3), self.form)).trace()
        return module


class _Tracer:
    def __init__(self, unit: ProductUnit) -> None:
        self.unit, self.function, self.arithmetic = unit, unit.function, unit.form.arithmetic
        self.width = panel_columns(unit.function.target)
        self.panels = self.function.reserve_lines(4 * PANEL_WORDS)
        self.totals = self.function.reserve_lines(4 * TOTAL_WORDS)
        self.ahead = self.function.reserve(_AHEAD_ENTRIES + CHUNK_WORDS)
        self.panel_count = (unit.columns + (self.width - 1)) // self.width
        self.panel_bytes = unit.sizes.block_words * (4 * self.width)
        self.totals_pitch = unit.sizes.block_columns * 4

    def trace(self) -> None:
        function, unit, per_word = self.function, self.unit, self.arithmetic.word_elements
        all_words = (unit.sizes.depth + (per_word - 1)) // per_word
        self._clear_last_panel(all_words.at_most(unit.sizes.block_words))
        start = function.variable(0)
        with function.loop() as leave_if:
            word = start.get()
            words = (all_words - word).at_most(unit.sizes.block_words)
            start.set(word + words)
            self._pack(word, words)
            self._sweep(word, words, self._list_next_block(start.get() * per_word))
            leave_if(start.get() >= all_words)
        unit.write(self.totals, self.totals_pitch)
        function.finish()

    def _clear_last_panel(self, words: Vector) -> None:
        """Columns past the edge are multiplied too. Stale bytes there could be subnormal, which is slow."""
        function, last = self.function, self.panels + (self.panel_count - 1) * self.panel_bytes
        with function.when((self.unit.columns % self.width).differs(0)), function.count(0, words) as word:
            function.store(
                last + word * (4 * self.width), function.constant(0, self.arithmetic.type, self.width)
            )

    def _pack(self, word: Vector, words: Vector) -> None:
        function, unit, lanes, width = self.function, self.unit, self.unit.lanes, self.width
        if unit.shifts:
            with function.count(0, self.panel_count) as panel:
                pack_taps(
                    unit,
                    word,
                    words,
                    unit.column + panel * width,
                    self.panels + panel * self.panel_bytes,
                    width,
                )
            return
        packer = Packer(unit.right, ROWS, self.arithmetic, unit if unit.scales else None)
        counts = (words + (lanes - 1)) // lanes, (unit.columns + (lanes - 1)) // lanes
        along = unit.right.storage.along
        with function.count(0, counts[1 - along]) as outer, function.count(0, counts[along]) as inner:
            down, across = (
                (outer * lanes, inner * lanes) if along == COLUMNS else (inner * lanes, outer * lanes)
            )
            destination = (
                self.panels + across // width * self.panel_bytes + (down * width + across % width) * 4
            )
            row, rows = (word + down) * self.arithmetic.word_elements, (words - down).at_most(lanes)
            packer.pack(row, unit.column + across, rows, destination, function.constant(4 * width))

    def _list_next_block(self, depth: Vector) -> Vector:
        """List the cache lines of the next block, for the tiles to prefetch, and return their count."""
        function, unit, right = self.function, self.unit, self.unit.right
        sizes, along = unit.sizes, right.storage.along
        is_last = depth >= sizes.depth
        corner = where(is_last, 0, depth), where(is_last, unit.column + sizes.block_columns, unit.column)
        block = sizes.block_words * self.arithmetic.word_elements, sizes.block_columns
        extent = [(right.shape[axis] - corner[axis]).at_most(block[axis]) for axis in (ROWS, COLUMNS)]
        per_line = (extent[along] * right.storage.width_bits + (8 * LINE_BYTES - 1)) // (8 * LINE_BYTES)
        first, pitch = right.address_of(*corner), right.strides[1 - along] >> 3
        count, lines = function.variable(0), 0 if unit.shifts else extent[1 - along]
        with function.count(0, lines) as line, function.count(0, per_line) as part:
            function.store(self.ahead + count.get() * WORD_BYTES, first + line * pitch + part * LINE_BYTES)
            count.set(count.get() + 1)
        with function.count(count.get(), count.get() + sizes.block_words) as spare:
            function.store(self.ahead + spare * WORD_BYTES, self.panels)
        return count.get()

    def _sweep(self, word: Vector, words: Vector, listed: Vector) -> None:
        function, unit = self.function, self.unit
        left = unit.left.address_of(unit.row, word // CHUNK_WORDS) + word % CHUNK_WORDS * 4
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
                    self._add(tile, self.totals + row * self.totals_pitch + panel * (4 * self.width), word)

    def _prefetch_left(self, rows: list[Vector], words: Vector) -> None:
        """A left operand with long rows, read once or twice, arrives in runs too short to foresee."""
        function, sizes, pitch = self.function, self.unit.sizes, self.unit.left.strides[ROWS] >> 3
        is_cold = (pitch > 4 * CHUNK_WORDS) & (sizes.columns <= sizes.block_columns * 2)
        with function.when(is_cold), function.count(0, (words * 4 + (LINE_BYTES - 1)) // LINE_BYTES) as part:
            for row in rows:
                function.prefetch(row + pitch * (2 * len(rows)) + part * LINE_BYTES)

    def _multiply(
        self, rows: list[Vector], panel: Vector, words: Vector, ahead: Vector
    ) -> list[list[Vector]]:
        function, type, lanes = self.function, self.arithmetic.type, self.unit.lanes
        parts = range(self.width // lanes)
        tile = [[function.variable(function.constant(0, type, lanes)) for _ in parts] for _ in rows]
        counter = function.variable(0)
        with function.loop() as leave_if:
            word = counter.get()
            function.prefetch(function.word(ahead, word))
            right = [
                function.load(panel + word * (4 * self.width) + 4 * lanes * part, type, lanes)
                for part in parts
            ]
            for row, totals in zip(rows, tile, strict=True):
                left = function.load(row + word * 4, type).splat(lanes)
                for total, register in zip(totals, right, strict=True):
                    total.set(self.arithmetic.accumulate(total.get(), left, register))
            counter.set(word + 1)
            leave_if(counter.get().equals(words))
        return [[total.get() for total in totals] for totals in tile]

    def _add(self, tile: list[list[Vector]], totals: Vector, word: Vector) -> None:
        """Add a tile to the unit's totals, or start them with it."""
        function, lanes = self.function, self.unit.lanes
        places = [
            (totals + self.totals_pitch * line + 4 * lanes * part, function.variable(register))
            for line, registers in enumerate(tile)
            for part, register in enumerate(registers)
        ]
        with function.when(word.differs(0)):
            for address, total in places:
                total.set(total.get() + function.load(address, self.arithmetic.type, lanes))
        for address, total in places:
            function.store(address, total.get())
