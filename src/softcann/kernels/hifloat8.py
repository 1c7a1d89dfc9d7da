"""The codec of HiFloat8, whose mantissa narrows as the exponent moves away from zero.

Both directions work on bfloat16 bits, which hold every HiFloat8 value, through tables of its binades.
"""

from softcann.kernels.lookup import lookup
from softcann.kernels.vector import U8, U16, U32, Vector, where

_NAN, _INFINITY = 0x80, 0x6F
_LEAST_EXPONENT, _GREATEST_EXPONENT = -22, 15
_BIAS = 127


def _binade(exponent: int) -> tuple[int, int]:
    """The code of 2^exponent, and how many mantissa bits end it."""
    distance = abs(exponent)
    if distance > _GREATEST_EXPONENT:
        return exponent - _LEAST_EXPONENT + 1, 0
    # The prefix gives the width of the exponent field, whose sign takes the place of its leading one.
    field_bits = distance.bit_length()
    prefix, mantissa_bits = ((0x08, 3), (0x10, 3), (0x20, 3), (0x40, 2), (0x60, 1))[field_bits]
    field = distance if exponent <= 0 else distance - (1 << (field_bits - 1))
    return prefix | (field << mantissa_bits), mantissa_bits


_BINADES = {exponent: _binade(exponent) for exponent in range(_LEAST_EXPONENT, _GREATEST_EXPONENT + 1)}


def _decoding_row(group: int) -> tuple[int, int, int]:
    """For eight consecutive codes: their least biased exponent, their step, and the bits that count down."""
    exponents = [exponent for exponent, (code, _) in _BINADES.items() if (code >> 3) == group]
    mantissa_bits = _BINADES[exponents[0]][1]
    if not mantissa_bits:
        return _LEAST_EXPONENT - 1 + _BIAS, 128, 0
    return (
        exponents[0] + _BIAS,
        128 >> mantissa_bits,
        ((7 >> mantissa_bits) << mantissa_bits) * (exponents[0] < 0),
    )


def decode(code: Vector) -> Vector:
    """The exact value as F32."""
    magnitude = code & 0x7F
    exponent, step, descending = (
        lookup(column, magnitude >> 3) for column in zip(*map(_decoding_row, range(16)), strict=True)
    )
    position = (code & 7) ^ descending
    is_special = magnitude.equals(_INFINITY) | code.equals(_NAN)
    exponent = where(is_special, 0xFF, where(code.equals(0), 0, exponent))
    position = where(is_special, 0, position)
    bits = ((exponent.to(U16) << 7) + position.to(U16) * step.to(U16)) | ((code & 0x80).to(U16) << 8)
    bits |= where(code.equals(_NAN), code.like(1), 0).to(U16)
    return (bits.to(U32) << 16).as_float()


def clamp_infinities(code: Vector) -> Vector:
    return where((code & 0x7F).equals(_INFINITY), code - 1, code)


def encode(value: Vector, saturate: bool, may_be_nan: bool) -> Vector:
    """Round an F32 to nearest, ties away from zero, for which the bits below bfloat16's never matter."""
    if value.emitter.target.is_gpu:
        from softcann.kernels.gpu.threads import encode_by_table

        # The sign, the exponent, three mantissa bits and the one that rounds them settle all but NaN.
        code = encode_by_table(encode, value, 1 + 8 + 3 + 1, saturate, False)
        return where(value.is_nan(), _NAN, code) if may_be_nan else code
    exponents = range(_LEAST_EXPONENT - 2, _GREATEST_EXPONENT + 1)
    codes, widths = zip(*(_BINADES.get(exponent, (0, 0)) for exponent in exponents), strict=True)
    # All of the binade below the least value rounds up to it, and none of the one below that.
    halves = [0, 128, *(64 >> width for width in widths[2:])]
    top = value.high_half()
    floor = (exponents[0] + _BIAS) << 7
    ceiling = ((_GREATEST_EXPONENT + _BIAS) << 7) + (0 if saturate else 64)
    position = ((top & 0x7FFF).as_signed().at_least(floor).at_most(ceiling) - floor).as_unsigned()
    rounded = position + lookup(halves, (position >> 7).to(U8)).to(U16)
    binade = (rounded >> 7).to(U8)
    scale = lookup([0, 0, *(1 << width for width in widths[2:])], binade).to(U16)
    magnitude = lookup(codes, binade) + (((rounded & 0x7F) * scale) >> 7).to(U8)
    code = where(magnitude.equals(0), 0, magnitude | (top.high_half() & 0x80))
    return where(value.is_nan(), _NAN, code) if may_be_nan else code
