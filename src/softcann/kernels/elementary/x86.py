"""AVX2 and AVX-512 instructions for any number of lanes, so that a result does not depend on the number."""

from collections.abc import Callable, Sequence

import numpy as np

from softcann.kernels.vector import F32, S32, U32, Type, Vector, concatenate, split

_CURRENT_ROUNDING = 4  # _MM_FROUND_CUR_DIRECTION


def _by_register(instruction: Callable[..., Vector], *operands: Vector) -> Vector:
    """Apply an instruction to whole registers, filled up with copies of the last lane."""
    first = operands[0]
    lanes, width = first.lanes, first.emitter.target.vector_bits // first.type.bits
    results = []
    for start in range(0, lanes, width):
        indices = [min(lane, lanes - 1) for lane in range(start, start + width)]
        results.append(instruction(*(operand.shuffle(indices) for operand in operands)))
    while len(results).bit_count() > 1:  # `concatenate` takes a power of two
        results.append(results[-1])
    return concatenate(results).shuffle(range(lanes))


def _call(name: str, result: Vector, *operands: Vector) -> Vector:
    """Call an intrinsic that returns the type of `result`."""
    llvm = result.emitter.call(f"llvm.x86.{name}", result.llvm.type, *(each.llvm for each in operands))
    return Vector(result.emitter, llvm, result.type, result.lanes)


def can_scale(x: Vector) -> bool:
    return x.emitter.target.vector_bits == 512


def scale(x: Vector, exponent: Vector) -> Vector:
    """x * 2^exponent, rounded once."""
    emitter, name = x.emitter, f"avx512.mask.scalef.{'ps' if x.type == F32 else 'pd'}.512"

    def instruction(x: Vector, exponent: Vector) -> Vector:
        mask, rounding = emitter.constant(-1, Type("s", x.lanes)), emitter.constant(_CURRENT_ROUNDING, S32)
        return _call(name, x, x, exponent, x, mask, rounding)

    return _by_register(instruction, x, exponent)


def table_entries(x: Vector) -> int:
    """The length of a table of x's type that one permute can index, or 0 if none is worth using."""
    return {512: 32, 256: 8}.get(x.emitter.target.vector_bits, 0) if x.type == F32 else 0


def look_up(table: Sequence[float], index: Vector) -> Vector:
    """Entries of a float32 table of `table_entries` values. Only the index's low bits count."""
    entries = index.emitter.constants(np.array(table, np.float32).view(np.uint32).tolist(), U32).as_float()
    if len(table) == 8:
        return _by_register(lambda index: _call("avx2.permps", entries, entries, index), index)
    low, high = split(entries, 16)
    return _by_register(lambda index: _call("avx512.vpermi2var.ps.512", low, low, index, high), index)
