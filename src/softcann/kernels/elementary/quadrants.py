"""Reducing an angle to a number of quarter turns and a remainder within about pi/4."""

import math
from collections.abc import Sequence

from llvmlite import ir

from softcann.kernels.elementary.branches import patched_together, repeated
from softcann.kernels.elementary.coefficients import PI, TWO_OVER_PI_BITS
from softcann.kernels.elementary.floating import BIAS, MANTISSA_BITS, by_width, fused, parts
from softcann.kernels.vector import F64, S64, U64, Emitter, Type, Vector, llvm_type

_TABLE_BITS, _TABLE_NAME = 1200, "two_over_pi"
_WINDOW = Type("u", 192)  # a float64 can cancel 61 bits, and its shifted mantissa spoils the last 60


def reduce_angle(magnitude: Vector) -> list[Vector]:
    """The remainder, and integer lanes whose low two bits count the quarter turns. Infinity gives NaN."""
    shift = 1.5 * 2.0 ** MANTISSA_BITS[magnitude.type]  # adding it leaves a whole number in the low bits
    shifted = magnitude.multiply_add(2 / math.pi, shift)
    turns, remainder = shifted - shift, magnitude
    for part in parts(-PI / 2, magnitude.type, 3):
        remainder = fused(turns, part, remainder)
    # Three parts of pi/2 are too few for a large angle.
    is_large = magnitude > by_width(magnitude, 2**18, 2**40)
    return patched_together(
        is_large, [remainder, shifted.as_unsigned()], lambda: _reduce_each_lane(magnitude)
    )


def _reduce_each_lane(magnitude: Vector) -> Sequence[Vector]:
    def step(lane: Vector, remainders: Vector, turns: Vector) -> tuple[list[Vector], Vector]:
        angle = magnitude.lane(lane)
        remainder, count = _reduce_large(angle.to(F64))
        remainder, nan_if_infinite = remainder.to(angle.type), angle - angle
        remainders = remainders.with_lane(lane, remainder + nan_if_infinite)
        return [lane + 1, remainders, turns.with_lane(lane, count.to(turns.type))], lane + 1 < magnitude.lanes

    return repeated(step, magnitude.emitter.constant(0), magnitude, magnitude.as_unsigned())[1:]


def _reduce_large(angle: Vector) -> tuple[Vector, Vector]:
    """Payne and Hanek's reduction of one float64: multiply by just those bits of 2/pi that matter."""
    bits, width, bias = angle.as_unsigned(), MANTISSA_BITS[F64], BIAS[F64]
    # The exponent of the mantissa's last bit. Lanes that are small or not finite must stay in the table too.
    exponent = ((bits >> width).as_signed() - (bias + width)).at_least(-width).at_most(bias - width)
    # The window is placed so that the product's top two bits count quarter turns, and whole turns overflow.
    lowest_bit = (_TABLE_BITS + 2 - _WINDOW.bits) - exponent
    window = _load_window(angle.emitter, (lowest_bit + 7) >> 3)
    leading_one = 1 << width
    # The window starts on a byte, so the mantissa makes up for the odd bits.
    mantissa = ((bits & (leading_one - 1)) | leading_one) << (-lowest_bit & 7).to(U64)
    product = mantissa.to(_WINDOW) * window
    turns = ((product >> (_WINDOW.bits - 3)).to(U64) + 1) >> 1  # rounded to nearest

    # The rest is a signed fraction of a quarter turn. Three pieces of it each convert exactly.
    piece_bits, fraction = 42, (product << 2).as_signed()
    total = (fraction >> (_WINDOW.bits - piece_bits)).to(S64).to(F64)
    for index in (2, 3):
        piece = (fraction >> (_WINDOW.bits - index * piece_bits)).to(S64) & (2**piece_bits - 1)
        total = total * 2.0**piece_bits + piece.to(F64)
    high, low = parts(PI / 2 ** (3 * piece_bits + 1), F64)
    return total.multiply_add(high, total * low), turns


def _load_window(emitter: Emitter, offset_bytes: Vector) -> Vector:
    """A window of the bits of 2/pi, from a table that is added to the module once."""
    builder = emitter.builder
    if (table := builder.module.globals.get(_TABLE_NAME)) is None:
        data = bytearray(TWO_OVER_PI_BITS.to_bytes(_TABLE_BITS // 8 + 8, "little"))
        table = ir.GlobalVariable(builder.module, ir.ArrayType(ir.IntType(8), len(data)), _TABLE_NAME)
        table.initializer = ir.Constant(table.value_type, data)
        table.global_constant, table.linkage = True, "private"
    address = builder.add(builder.ptrtoint(table, llvm_type(S64)), offset_bytes.llvm)
    pointer = builder.inttoptr(address, ir.PointerType())
    return Vector(emitter, builder.load(pointer, align=1, typ=llvm_type(_WINDOW)), _WINDOW)
