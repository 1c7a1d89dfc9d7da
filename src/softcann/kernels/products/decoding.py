"""From an operand's bytes to the values that are multiplied."""

from collections.abc import Sequence
from typing import NamedTuple

from softcann.dtypes import DType, Kind, float32
from softcann.kernels import floats, integers
from softcann.kernels.cast import cast
from softcann.kernels.function import Function
from softcann.kernels.products.arithmetic import Arithmetic, word_lanes
from softcann.kernels.products.matrices import Storage
from softcann.kernels.vector import F32, S16, S32, U8, U32, U64, Type, Vector, interleave


class Scaling(NamedTuple):
    """The F32 lanes that turn a quantised weight into `(weight + offset) * scale`."""

    scale: Vector | None = None
    offset: Vector | None = None

    def apply(self, weights: Vector) -> Vector:
        weights = weights if self.offset is None else weights + self.offset
        return weights if self.scale is None else weights * self.scale


UNSCALED = Scaling()
_TOP_NIBBLE = 28  # the bit where a word's last nibble starts


def to_float32(codes: Vector, dtype: DType) -> Vector:
    if dtype.kind is not Kind.FLOAT:
        return integers.decode(codes, dtype).to(S32).to(F32)
    return floats.decode(codes, dtype) if dtype.bits >= 16 else cast(codes, dtype, float32).as_float()


def load_words_along(
    function: Function, address: Vector, storage: Storage, arithmetic: Arithmetic, scaling: Scaling
) -> Vector:
    """A register of words, from a line that runs along the depth."""
    lanes = word_lanes(function.target) * arithmetic.word_elements
    return _load_elements(function, address, storage, lanes, arithmetic, scaling).view(arithmetic.type)


def load_words_across(
    function: Function,
    address: Vector,
    pitch_bytes: Vector,
    storage: Storage,
    arithmetic: Arithmetic,
    scaling: Scaling,
) -> Vector:
    """A register of words, from a line that runs across the depth. For pairs, the next line is read too."""
    lanes = word_lanes(function.target)
    first = _load_elements(function, address, storage, lanes, arithmetic)
    if arithmetic is Arithmetic.FLOAT32:
        return scaling.apply(first)
    second = _load_elements(function, address + pitch_bytes, storage, lanes, arithmetic)
    return interleave(first, second).view(arithmetic.type)


def words_across(lines: Sequence[Vector], storage: Storage, arithmetic: Arithmetic) -> Vector:
    """A register of words, from the codes of one line across the depth, or of a pair of lines."""
    first, *others = (_elements(codes, storage, arithmetic) for codes in lines)
    return interleave(first, *others).view(arithmetic.type) if others else first


def _load_elements(
    function: Function,
    address: Vector,
    storage: Storage,
    lanes: int,
    arithmetic: Arithmetic,
    scaling: Scaling = UNSCALED,
) -> Vector:
    """Consecutive elements, as the arithmetic takes them: F32 lanes, or the 16-bit halves of its words.

    The scaling must be the same in every lane.
    """
    dtype, is_float32 = storage.dtype, arithmetic is Arithmetic.FLOAT32
    if storage.width_bits >= 8:
        codes = function.load(address, floats.code_type(dtype), lanes)
    elif is_float32 and lanes == 16 and "avx512vbmi" in function.target.features:
        table = scaling.apply(to_float32(function.constants(range(16), U8), dtype))
        return _look_up_nibbles(function, address, table)
    elif dtype.kind is Kind.SIGNED:
        values = _raised_nibbles(function, address, lanes).as_signed() >> _TOP_NIBBLE
        return scaling.apply(values.to(F32)) if is_float32 else values.to(S16)
    else:
        codes = (_raised_nibbles(function, address, lanes) >> _TOP_NIBBLE).to(U8)
    return _elements(codes, storage, arithmetic, scaling)


def _elements(codes: Vector, storage: Storage, arithmetic: Arithmetic, scaling: Scaling = UNSCALED) -> Vector:
    if storage.mantissa_bits:
        return floats.keep_mantissa(codes.as_float(), storage.mantissa_bits)
    if arithmetic is Arithmetic.FLOAT32:
        return scaling.apply(to_float32(codes, storage.dtype))
    return integers.decode(codes, storage.dtype).to(S16) if storage.dtype.is_integer else codes


def _raised_nibbles(function: Function, address: Vector, lanes: int) -> Vector:
    """U32 lanes, each with its own nibble at the top."""
    if lanes <= 8:
        spread = function.load(address, Type("u", 4 * lanes)).to(U32).splat(lanes)
    else:
        spread = function.load(address, U32, lanes // 8).shuffle([lane // 8 for lane in range(lanes)])
    return spread << function.constants([_TOP_NIBBLE - 4 * (lane % 8) for lane in range(lanes)], U32)


def _look_up_nibbles(function: Function, address: Vector, table: Vector) -> Vector:
    """`table[nibble]` for 16 nibbles: one instruction brings each to the foot of a lane, and one permutes."""
    packed = function.load(address, U64).splat(8).view(U8)
    first_bits = function.constants([4 * (byte // 4) for byte in range(64)], U8)
    moved = function.call(
        "llvm.x86.avx512.pmultishift.qb.512", packed.llvm.type, first_bits.llvm, packed.llvm
    )
    indices = Vector(function, moved, U8, 64).view(U32)  # the permute reads only their low four bits
    values = function.call("llvm.x86.avx512.permvar.sf.512", table.llvm.type, table.llvm, indices.llvm)
    return Vector(function, values, F32, 16)
