"""Loading and storing a run: the few elements, consecutive along one axis, that a thread moves at once."""

import functools
import operator
from typing import NamedTuple

from softcann.kernels.gpu.threads import GLOBAL, Thread
from softcann.kernels.vector import S64, U8, U32, U64, Type, Vector, concatenate, split


class RunAccess(NamedTuple):
    """How a kernel reaches one operand's runs, as far as that is known while compiling."""

    width_bits: int
    step: int | None  # between a run's elements: 1, 0, or None for a stride that is given at launch
    alignment: int  # in bytes: of a whole run if the step is 1, otherwise of each element
    is_immediate: bool = False  # one value from the host, which arrives among the kernel's arguments

    @property
    def is_packed(self) -> bool:
        return self.width_bits < 8

    @property
    def mask(self) -> int:
        """The bits of one element."""
        return (1 << self.width_bits) - 1

    @property
    def unit_bits(self) -> int:
        """What positions and strides count at run time."""
        return 1 if self.is_packed else 8

    @property
    def element(self) -> Type:
        return Type("u", max(self.width_bits, 8))


def read_codes(
    thread: Thread, address: Vector, bits: int, lanes: int, alignment: int, space: int = GLOBAL
) -> Vector:
    """Consecutive codes that fill whole bytes. They move as words, which is what registers hold."""
    word = Type("u", min(bits * lanes, 32))
    words = thread.read(address, word, bits * lanes // word.bits, alignment, space)
    if bits >= 32 or bits == word.bits:
        return words.view(Type("u", bits))
    per_word = word.bits // bits
    repeated = words.to(U32).shuffle([lane // per_word for lane in range(lanes)])
    shifts = thread.constants([lane % per_word * bits for lane in range(lanes)], U32)
    return ((repeated >> shifts) & ((1 << bits) - 1)).to(Type("u", max(bits, 8)))


def write_codes(
    thread: Thread, address: Vector, codes: Vector, bits: int, alignment: int, space: int = GLOBAL
) -> None:
    """The inverse of `read_codes`."""
    word = Type("u", min(bits * codes.lanes, 32))
    if bits >= 32 or bits == word.bits:
        words = codes.view(word)
    else:
        per_word, wide = word.bits // bits, codes.to(U32)
        fields = (wide.shuffle(range(at, codes.lanes, per_word)) << (at * bits) for at in range(per_word))
        words = functools.reduce(operator.or_, fields).to(word)
    thread.write(address, words, alignment, space)


class GpuOperand:
    """One tensor inside a kernel. Positions are signed distances from its first element."""

    def __init__(self, thread: Thread, access: RunAccess, first: Vector, second: Vector) -> None:
        """The arguments are a byte's address and a bit in it, or the halves of an immediate value."""
        self._thread, self.access = thread, access
        self._first, self._second = first, second

    def _address(self, position: Vector) -> tuple[Vector, Vector]:
        """A byte's address, and for a packed operand the bit in that byte."""
        position = position.as_signed()
        if not self.access.is_packed:
            return self._first + position.to(S64), position
        position += self._second.to(position.type)
        return self._first + (position >> 3).to(S64), position.to(U8) & 7

    def _element(self, position: Vector) -> Vector:
        access = self.access
        if access.is_immediate:
            halves = concatenate([half.to(U64).splat(1) for half in (self._first, self._second)])
            return split(halves.view(access.element), 1)[0]
        address, bit = self._address(position)
        code = read_codes(self._thread, address, access.element.bits, 1, access.alignment)
        return (code >> bit.splat(1)) & access.mask if access.is_packed else code

    def load(self, position: Vector, stride: Vector, lanes: int) -> Vector:
        access = self.access
        if access.step == 1:
            address, _ = self._address(position)
            return read_codes(self._thread, address, access.width_bits, lanes, access.alignment)
        if access.step == 0:
            return self._element(position).shuffle([0] * lanes)
        return concatenate([self._element(position + stride * lane) for lane in range(lanes)])

    def store(self, position: Vector, codes: Vector, start_bit: Vector) -> None:
        """Store a run of whole bytes; or one packed element, if it starts at `start_bit` of its byte.

        Elements that share a byte start at different bits. A launch has one, so no two threads meet.
        """
        thread, access = self._thread, self.access
        address, bit = self._address(position)
        if access.step == 1 or not access.is_packed:
            write_codes(thread, address, codes, access.width_bits, access.alignment)
            return
        with thread.when(bit.equals(start_bit.to(U8))):
            shift = bit.splat(1)
            kept = thread.read(address, U8, 1, 1) & ~(shift.like(access.mask) << shift)
            thread.write(address, kept | (codes << shift), 1)
