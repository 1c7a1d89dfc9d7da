"""The codec of HiFloat8, whose mantissa narrows as the exponent moves away from zero.

After the sign, a prefix says how the other bits divide into exponent (e) and mantissa (m):

    11 eeee m     |exponent| 8 to 15          001 e mmm    |exponent| 1
    10 eee mm     |exponent| 4 to 7           0001 mmm     exponent 0
    01 ee mmm     |exponent| 2 to 3           0000 nnn     2^(n - 23), or zero for n = 0

Both directions work on bfloat16 bits, which hold every HiFloat8 value, through tables of its binades. A
binade is the values that share an exponent.
"""

from softcann.dtypes import bfloat16
from softcann.kernels.lookup import lookup
from softcann.kernels.vector import U8, U16, U32, Vector, where

_SIGN, _MAGNITUDE = 0x80, 0x7F
_NAN, _INFINITY = 0x80, 0x6F  # NaN takes the place of a negative zero
LEAST_EXPONENT, GREATEST_EXPONENT = -22, 15
# By the width of the exponent field: the prefix, and the mantissa bits.
_PREFIXES = (0x08, 3), (0x10, 3), (0x20, 3), (0x40, 2), (0x60, 1)
_GROUP_BITS = 3  # the decoding tables have a row for each group of eight codes

# Fields of bfloat16.
_BIAS, _FRACTION_BITS = bfloat16.bias, bfloat16.mantissa_bits
_BINADE = 1 << _FRACTION_BITS  # the codes in a binade
_SPECIAL_EXPONENT = 0xFF  # of infinities and NaNs


def _binade(exponent: int) -> tuple[int, int]:
    """The code of 2^exponent, and how many mantissa bits end it."""
    distance = abs(exponent)
    if distance > GREATEST_EXPONENT:
        return exponent - LEAST_EXPONENT + 1, 0
    # The prefix gives the width of the exponent field, whose sign takes the place of its leading one.
    field_bits = distance.bit_length()
    prefix, mantissa_bits = _PREFIXES[field_bits]
    field = distance if exponent <= 0 else distance - (1 << (field_bits - 1))
    return prefix | (field << mantissa_bits), mantissa_bits


_BINADES = {exponent: _binade(exponent) for exponent in range(LEAST_EXPONENT, GREATEST_EXPONENT + 1)}


def _decoding_row(group: int) -> tuple[int, int, int]:
    """How a group of eight codes decodes: the first one's biased exponent, their step, and bits to invert.

    The step counts bfloat16 codes. A negative exponent falls as its field rises, so its bits are inverted.
    """
    exponents = [exponent for exponent, (code, _) in _BINADES.items() if (code >> _GROUP_BITS) == group]
    mantissa_bits = _BINADES[exponents[0]][1]
    if not mantissa_bits:
        return LEAST_EXPONENT - 1 + _BIAS, _BINADE, 0
    exponent_mask = (1 << _GROUP_BITS) - (1 << mantissa_bits)
    return exponents[0] + _BIAS, _BINADE >> mantissa_bits, exponent_mask if exponents[0] < 0 else 0


def decode(code: Vector) -> Vector:
    """The exact value as F32."""
    magnitude = code & _MAGNITUDE
    exponent, step, descending = (
        lookup(column, magnitude >> _GROUP_BITS)
        for column in zip(*map(_decoding_row, range(16)), strict=True)
    )
    position = (code & ((1 << _GROUP_BITS) - 1)) ^ descending
    is_special = magnitude.equals(_INFINITY) | code.equals(_NAN)
    exponent = where(is_special, _SPECIAL_EXPONENT, where(code.equals(0), 0, exponent))
    position = where(is_special, 0, position)
    bits = (exponent.to(U16) << _FRACTION_BITS) + position.to(U16) * step.to(U16)
    bits |= (code & _SIGN).to(U16) << 8
    bits |= where(code.equals(_NAN), code.like(1), 0).to(U16)  # a mantissa bit turns infinity into NaN
    return (bits.to(U32) << 16).as_float()


def clamp_infinities(code: Vector) -> Vector:
    return where((code & _MAGNITUDE).equals(_INFINITY), code - 1, code)


def encode(value: Vector, saturate: bool, may_be_nan: bool) -> Vector:
    """Round an F32 to nearest, ties away from zero, for which the bits below bfloat16's never matter."""
    if value.emitter.target.is_gpu:
        from softcann.kernels.gpu.threads import encode_by_table

        # The sign, the exponent, three mantissa bits and the one that rounds them settle all but NaN.
        code = encode_by_table(encode, value, 1 + 8 + 3 + 1, saturate, False)
        return where(value.is_nan(), _NAN, code) if may_be_nan else code
    exponents = range(LEAST_EXPONENT - 2, GREATEST_EXPONENT + 1)
    codes, widths = zip(*(_BINADES.get(exponent, (0, 0)) for exponent in exponents), strict=True)
    # All of the binade below the least value rounds up to it, and none of the one below that.
    half_steps = [0, _BINADE, *((_BINADE // 2) >> width for width in widths[2:])]
    top = value.high_half()  # as bfloat16
    floor = (exponents[0] + _BIAS) << _FRACTION_BITS
    largest = (GREATEST_EXPONENT + _BIAS) << _FRACTION_BITS
    ceiling = largest if saturate else largest + _BINADE // 2  # infinity's code is that of 1.5 * largest
    clamped = (top & (bfloat16.sign_mask - 1)).as_signed().at_least(floor).at_most(ceiling)
    position = (clamped - floor).as_unsigned()
    rounded = position + lookup(half_steps, (position >> _FRACTION_BITS).to(U8)).to(U16)
    binade = (rounded >> _FRACTION_BITS).to(U8)
    steps_in_binade = lookup([0, 0, *(1 << width for width in widths[2:])], binade).to(U16)
    first_code = lookup(codes, binade)
    mantissa = ((rounded & (_BINADE - 1)) * steps_in_binade) >> _FRACTION_BITS
    magnitude = first_code + mantissa.to(U8)
    code = where(magnitude.equals(0), 0, magnitude | (top.high_half() & _SIGN))
    return where(value.is_nan(), _NAN, code) if may_be_nan else code
