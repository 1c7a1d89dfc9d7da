"""Loading and storing one tile of an operand.

A *tile* is the elements that one turn of a loop computes. Those whose distances from each other are known
while compiling form a *window*, which moves as whole registers and is shuffled into order.

Take a tile of 2 rows and 4 columns of `x[:, ::2]`, with registers of 4 lanes. Its strides are `(None, 2)`:
the row stride arrives at launch, so each row is a window.

    memory       a . b . c . d          e . f . g . h
    registers   [a . b .]              [e . f .]
                      [. c . d]              [. g . h]
    vectors     [a b c d]              [e f g h]

The last register of a window steps back, so nothing outside the window is read. A store goes the other way,
and skips the gaps. With every stride unknown, each element is a window of its own.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from softcann.kernels.counts import floor_power_of_two
from softcann.kernels.function import Function
from softcann.kernels.shuffles import Lane, rearrange
from softcann.kernels.target import LINE_BYTES
from softcann.kernels.vector import BOOL, U8, U16, Type, Vector, concatenate, split, where

Window: TypeAlias = tuple[int, ...]  # a window's indices on the axes whose strides are unknown
Start: TypeAlias = tuple[Vector, Vector]  # a register's address, and the bit of that byte where it starts

_LOW_NIBBLE, _LOW_NIBBLES = 0x0F, 0x0F0F


class TileAccess(NamedTuple):
    """How a tile lies in an operand's memory, as far as that is known while compiling."""

    width_bits: int
    strides: tuple[int | None, ...]  # in elements along each axis of the tile, or None if given at launch
    skipped: int = 0  # every packed window starts this many elements into a byte
    is_shifted: bool = False  # or else at any bit, known only at launch

    @property
    def is_packed(self) -> bool:
        return self.width_bits < 8

    @property
    def position_bits(self) -> int:
        """The bits that one step of a run-time position or stride stands for."""
        return 1 if self.is_packed else 8


class _Register(NamedTuple):
    """A run of consecutive words in a window. A word is an element, or half of a complex128."""

    window: Window
    start: int  # in words from the window's origin
    holds: tuple[int | None, ...]  # for each word, its place in the tile, or None in a gap


class Tile:
    """The loads and stores of one operand's tile.

    Its elements are numbered in `order` of the axes, slowest first, and cut into vectors of `lanes`.
    """

    def __init__(
        self, function: Function, access: TileAccess, shape: Sequence[int], order: Sequence[int], lanes: int
    ) -> None:
        self._function = function
        self._access = access
        self._element = Type("u", max(access.width_bits, 8))
        self._word = Type("u", min(self._element.bits, 64))  # complex128 moves as two words
        words = self._element.bits // self._word.bits
        self._word_bits = access.width_bits // words
        self._lanes = lanes * words
        self._places: list[tuple[Window, int]] = []  # where each word of the tile lies
        for ordered in itertools.product(*(range(shape[axis]) for axis in order)):
            axes = [(ordered[order.index(axis)], stride) for axis, stride in enumerate(access.strides)]
            window = tuple(index if stride is None else 0 for index, stride in axes)
            offset = access.skipped + sum(index * (stride or 0) for index, stride in axes)
            self._places += [(window, offset * words + word) for word in range(words)]
        self._native_lanes = function.target.vector_bits // self._word.bits
        self._registers = list(self._cover())

    def _cover(self) -> Iterator[_Register]:
        """Registers that cover every window, each as long as its window and the processor allow."""
        windows: dict[Window, dict[int, int]] = {}
        for place, (window, offset) in enumerate(self._places):
            windows.setdefault(window, {})[offset] = place
        for window, places in windows.items():
            per_byte = max(8 // self._word_bits, 1) if len(places) > 1 and not self._access.is_shifted else 1
            low, high = min(places) // per_byte * per_byte, (max(places) // per_byte + 1) * per_byte
            length = min(self._native_lanes, floor_power_of_two(high - low))
            covered = low
            for offset in sorted(places):
                if offset >= covered:
                    start = min(offset // per_byte * per_byte, high - length)
                    covered = start + length
                    yield _Register(window, start, tuple(map(places.get, range(start, covered))))

    @property
    def is_dense(self) -> bool:
        """Whether a store fills whole vector registers, with no gaps."""
        bits = self._function.target.vector_bits // (2 if self._access.is_packed else 1)

        def is_full(register: _Register) -> bool:
            length = len(register.holds)
            has_gaps = len(set(register.holds) - {None}) < length
            return length * self._word_bits == bits and not has_gaps and register.start % length == 0

        return not self._access.is_shifted and all(map(is_full, self._registers))

    def addresses(self, base: Vector, position: Vector, strides: Sequence[Vector]) -> Iterator[Start]:
        """Where each register starts, for the tile at a position."""
        is_shifted = self._access.is_shifted
        if self._access.is_packed and not is_shifted:  # every window moves by whole bytes
            position, strides = position >> 3, [stride >> 3 for stride in strides]
        starts = {(0,) * len(strides): position}

        def start_of(window: Window) -> Vector:
            if window not in starts:
                axis = max(axis for axis, index in enumerate(window) if index)
                starts[window] = (
                    start_of((*window[:axis], window[axis] - 1, *window[axis + 1 :])) + strides[axis]
                )
            return starts[window]

        for register in self._registers:
            start, bits = start_of(register.window), register.start * self._word_bits
            if is_shifted:
                yield base + ((start + bits) >> 3), (start + bits) & 7
            else:
                yield base + start + bits // 8, start.like(bits % 8)

    def prefetch(self, places: Sequence[Start], distance_bytes: int) -> None:
        """Prefetch the cache lines that lie `distance_bytes` past a contiguous tile's."""
        for address, _ in places[:: 8 * LINE_BYTES // self._function.target.vector_bits]:
            self._function.prefetch(address + distance_bytes)

    def load(self, places: Sequence[Start]) -> list[Vector]:
        """The tile's codes, from the registers' `addresses`."""
        length = len(self._registers[0].holds)
        found: dict[tuple[Window, int], Lane] = {}
        for number, register in enumerate(self._registers):
            for lane in range(length):
                found.setdefault((register.window, register.start + lane), (number, lane))
        lanes = [found[place] for place in self._places]
        step = min(self._lanes, self._native_lanes)
        wanted = [lanes[start : start + step] for start in range(0, len(lanes), step)]
        is_in_order = lanes == [divmod(place, length) for place in range(len(lanes))]
        if self._word_bits == 4 and length > 1 and not is_in_order:
            parts = self._pick_nibbles([self._load_packed(*place, length) for place in places], wanted)
        else:
            parts = rearrange([self._load(*place, length) for place in places], wanted)
        group = self._lanes // step
        return [concatenate(parts[at : at + group]).view(self._element) for at in range(0, len(parts), group)]

    def _pick_nibbles(self, registers: Sequence[Vector], wanted: Sequence[Sequence[Lane]]) -> list[Vector]:
        """Rearrange 4-bit elements while they are still packed, when there is half as much to move."""
        holders = rearrange(registers, [[(number, lane // 2) for number, lane in lanes] for lanes in wanted])
        nibbles = []
        for pairs, lanes in zip(holders, wanted, strict=True):
            is_high = self._function.constants([lane % 2 for _, lane in lanes], BOOL)
            # Unfenced, LLVM makes this a shift by lane, which x86 lacks for bytes.
            nibbles.append(where(is_high, (pairs >> 4).fenced(), pairs) & _LOW_NIBBLE)
        return nibbles

    def arrange(self, vectors: Sequence[Vector]) -> list[Vector]:
        """The registers that hold these elements, ready for `store`."""
        step = min(self._lanes, self._native_lanes)
        parts = [part for vector in vectors for part in split(vector.view(self._word), step)]
        wanted = []
        for register in self._registers:
            filler = next(place for place in register.holds if place is not None)
            wanted.append([divmod(filler if place is None else place, step) for place in register.holds])
        registers = rearrange(parts, wanted)
        return [self._pack(register) for register in registers] if self._access.is_packed else registers

    def store(self, places: Sequence[Start], values: Sequence[Vector], streaming: bool = False) -> None:
        for register, (address, first_bit), value in zip(self._registers, places, values, strict=True):
            present = [place is not None for place in register.holds]
            if streaming:
                self._function.store_streaming(address, value)
            elif self._access.is_packed:
                self._store_packed(address, first_bit, value, present)
            else:
                self._store_lanes(address, value, present)

    @property
    def can_skip_lanes(self) -> bool:
        """Whether this is one run of elements that the processor stores under a mask at little cost."""
        is_run = self._access.strides == (1,) and not self._access.is_packed and self._word == self._element
        return is_run and self._function.target.vector_bits == 512

    def store_from(self, places: Sequence[Start], values: Sequence[Vector], first: Vector) -> None:
        """Store a run's elements from the `first` on."""
        for register, (address, _), value in zip(self._registers, places, values, strict=True):
            numbers = self._function.constants(
                range(register.start, register.start + value.lanes), self._word
            )
            self._function.store_masked(address, value, numbers >= first.to(self._word).splat(value.lanes))

    def _store_lanes(self, address: Vector, value: Vector, present: Sequence[bool]) -> None:
        if all(present):
            self._function.store(address, value)
        else:
            self._function.store_masked(address, value, self._function.constants(present, BOOL))

    def _load(self, address: Vector, first_bit: Vector, length: int) -> Vector:
        """One register, with an element in each lane."""
        bits = self._word_bits
        if not self._access.is_packed:
            return self._function.load(address, self._word, length)
        if length == 1:
            byte = self._function.load(address, U8, 1)
            return (byte >> first_bit.to(U8).splat(1)) & ((1 << bits) - 1)
        packed = self._load_packed(address, first_bit, length)
        if bits == 1:
            return packed.view(BOOL).to(U8)
        pairs = packed.to(U16)
        return ((pairs | (pairs << 4)) & _LOW_NIBBLES).view(U8)  # 0x00BA becomes 0x0B0A

    def _load_packed(self, address: Vector, first_bit: Vector, length: int) -> Vector:
        """One register of packed elements, moved down to start at bit 0."""
        packed = self._function.load(address, U8, length * self._word_bits // 8)
        if not self._access.is_shifted:
            return packed
        # The byte after the window's last belongs to it only when the window is really shifted.
        following = self._function.load(address + first_bit.at_most(1), U8, packed.lanes)
        shift = first_bit.to(U8).splat(packed.lanes)
        return (packed >> shift) | _carried_down(following, shift)

    def _pack(self, codes: Vector) -> Vector:
        if codes.lanes == 1:
            return codes
        if self._word_bits == 1:
            return codes.to(BOOL).view(U8)
        pairs = codes.view(U16)
        return (pairs | (pairs >> 4)).to(U8)  # 0x0B0A becomes 0xBA

    def _store_packed(
        self, address: Vector, first_bit: Vector, packed: Vector, present: Sequence[bool]
    ) -> None:
        """Store bytes, keeping the bits in them that belong to other elements."""
        function, bits = self._function, self._word_bits
        element_mask = (1 << bits) - 1
        owned = sum(element_mask << (lane * bits) for lane, is_present in enumerate(present) if is_present)
        masks = list(owned.to_bytes(packed.lanes, "little"))

        def merge(address: Vector, value: Vector, mask: Vector) -> None:
            merged = (function.load(address, U8, packed.lanes) & ~mask) | (value & mask)
            self._store_lanes(address, merged, [bool(byte) for byte in masks])

        mask = function.constants(masks, U8)
        if not self._access.is_shifted and len(present) > 1:
            merge(address, packed, mask)  # LLVM drops the load where every bit is replaced
            return
        shift = first_bit.to(U8).splat(packed.lanes)
        merge(address, packed << shift, mask << shift)
        if len(present) > 1:
            merge(address + first_bit.at_most(1), _carried_up(packed, shift), _carried_up(mask, shift))


def _carried_down(byte: Vector, shift: Vector) -> Vector:
    """`byte << (8 - shift)`, in two steps because LLVM leaves a shift by 8 undefined."""
    return (byte << 1) << (shift ^ 7)  # `shift ^ 7` is `7 - shift`


def _carried_up(byte: Vector, shift: Vector) -> Vector:
    """`byte >> (8 - shift)`, in the same two steps."""
    return (byte >> 1) >> (shift ^ 7)
