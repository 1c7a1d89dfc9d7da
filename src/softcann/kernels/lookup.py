"""Table look-up by byte shuffles, lowered for each processor."""

from collections.abc import Sequence

from softcann.kernels.counts import ceil_power_of_two, divide_up
from softcann.kernels.vector import U8, U16, Type, Vector, concatenate, interleave, split, where

_PSHUFB_ENTRIES = 16  # the table of x86's byte shuffle, which is the shortest that any processor takes


def padded(table: Sequence[int]) -> list[int]:
    """A table with zeros added, up to a length that shuffles take."""
    return [*table, *[0] * (max(_PSHUFB_ENTRIES, ceil_power_of_two(len(table))) - len(table))]


def lookup(table: Sequence[int], index: Vector) -> Vector:
    """`table[index]` for a table of bytes, in U8 lanes. Every index must be inside the table."""
    if index.emitter.target.is_gpu:
        from softcann.kernels.gpu.threads import gather

        return gather(table, index)
    if index.emitter.target.shuffle_entries and index.lanes > 1:
        return _shuffle_bytes(index.emitter.constants(padded(table), U8), len(table), index)
    result = index.like(table[0])
    for position in range(1, len(table)):
        if table[position] != table[position - 1]:
            result = where(index >= position, table[position], result)
    return result


def lookup_traced(table: Vector, index: Vector, entries: int) -> Vector:
    """`table[index]` for a U8 or U16 vector that was traced from constants. Its first `entries` count."""
    if table.type == U8:
        return _shuffle_bytes(table, entries, index)
    planes = (table.view(U8).shuffle(range(start, 2 * table.lanes, 2)) for start in (0, 1))
    low, high = (_shuffle_bytes(plane, entries, index) for plane in planes)
    return interleave(low, high).view(U16)


def _shuffle_bytes(table: Vector, entries: int, index: Vector) -> Vector:
    target = index.emitter.target
    lanes = target.vector_bits // 8
    if index.lanes > lanes:
        return concatenate([_shuffle_bytes(table, entries, part) for part in split(index, lanes)])
    if index.lanes < lanes:
        whole = index.shuffle([lane % index.lanes for lane in range(lanes)])
        return _shuffle_bytes(table, entries, whole).shuffle(range(index.lanes))
    reach = min(target.shuffle_entries, table.lanes)
    parts = split(table, reach)[: divide_up(entries, reach)]
    if target.shuffle_entries == _PSHUFB_ENTRIES and len(parts) > 8:
        # The upper half holds its difference from the lower, which for signed formats is nearly constant.
        lower, upper = parts[:8], [part ^ twin for part, twin in zip(parts[8:], parts, strict=False)]
        result = _chain_shuffles(lower, index & 0x7F)
        return result ^ where(index >= 0x80, _chain_shuffles(upper, index & 0x7F), 0)
    if target.shuffle_entries == _PSHUFB_ENTRIES and len(parts) > 1:
        return _chain_shuffles(parts, index)
    result = _shuffle_once(parts[0], index)
    for number in range(1, len(parts)):
        moved = index - number * reach if target.is_arm else index  # x86 ignores the high bits
        result = where(index >= number * reach, _shuffle_once(parts[number], moved), result)
    return result


def _chain_shuffles(parts: Sequence[Vector], index: Vector) -> Vector:
    """Look up a table of several 16-byte parts with pshufb, which gives 0 for a negative index.

    Each part is XORed with the one before, so XORing the parts' results gives the entry.
    """
    result = index.like(0)
    for number, part in enumerate(parts):
        difference = part ^ parts[number - 1] if number else part
        # LLVM settles this test while compiling, and drops the shuffles of parts that repeat.
        repeats = difference.view(Type("u", 128)).equals(0).shuffle([0] * index.lanes)
        result ^= where(repeats, 0, _shuffle_once(difference, index - number * part.lanes))
    return result


def _shuffle_once(table: Vector, index: Vector) -> Vector:
    emitter, lanes = index.emitter, index.lanes
    if emitter.target.is_arm:
        name, arguments = f"aarch64.neon.tbl{table.lanes // 16}.v16i8", [*split(table, 16), index]
    elif table.lanes == 128:
        low, high = split(table, 64)
        name, arguments = "x86.avx512.vpermi2var.qi.512", [low, index, high]
    else:
        pshufb = {16: "x86.ssse3.pshuf.b.128", 32: "x86.avx2.pshuf.b", 64: "x86.avx512.pshuf.b.512"}[lanes]
        name = pshufb if table.lanes == 16 else "x86.avx512.permvar.qi.512"
        arguments = [table.shuffle([lane % table.lanes for lane in range(lanes)]), index]
    llvm = emitter.call(f"llvm.{name}", index.llvm.type, *(argument.llvm for argument in arguments))
    return Vector(emitter, llvm, U8, lanes)
