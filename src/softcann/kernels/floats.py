"""The codec of floats with a sign, an exponent and a mantissa field, derived from each format's widths.

Codes decode to float32 and encode from it. Wider sources get there by *rounding to odd* (Boldo and
Melquiond, 2008), which keeps enough of the dropped bits for the second rounding to be correct.
"""

from softcann.dtypes import DType, Encoding, float16, float32, float64
from softcann.kernels.vector import F16, F32, F64, S16, U16, U32, Type, Vector, where

# Fields of float32.
_MANTISSA_BITS = float32.mantissa_bits
_MAGNITUDE = float32.sign_mask - 1
_INFINITY = float32.largest_code + 1  # also the mask of the exponent field
_NAN = _MAGNITUDE

GUARD_BITS = 2  # rounding to odd must keep this many bits more than the final format


def code_type(dtype: DType) -> Type:
    """The lane that holds an element's bits. Sub-byte codes sit in the low bits of a byte."""
    return Type("u", max(dtype.bits, 8))


def nan_code(dtype: DType) -> int:
    """The one NaN that conversions give. A format without any takes zero."""
    return dtype.sign_mask - 1 if dtype.has_nan else 0


def magnitude_of(code: Vector, dtype: DType) -> Vector:
    """The code without its sign bit."""
    return code & (dtype.sign_mask - 1)


def clamp_infinities(code: Vector, dtype: DType) -> Vector:
    """Step from an infinity down to the largest finite value, leaving all other codes alone."""
    return where(magnitude_of(code, dtype).equals(dtype.largest_code + 1), code - 1, code)


def decode(code: Vector, dtype: DType) -> Vector:
    """The exact value: F64 for float64, otherwise F32. A NaN may have any payload."""
    if dtype.bits >= 32:
        return code.as_float()
    if dtype.encoding is Encoding.EXPONENT:
        least_value = 1 << (_MANTISSA_BITS - 1)  # code 0 is 2^-127, which float32 holds as a subnormal
        bits = (code.to(U32) << _MANTISSA_BITS).at_least(least_value)
        return where(bits.equals(_INFINITY), _NAN, bits).as_float()
    if dtype.exponent_bits == float32.exponent_bits:
        return (code.to(U32) << (32 - dtype.bits)).as_float()
    if code.emitter.target.converts_float16:
        return _decode_as_float16(code, dtype)
    wide = code.to(U32)
    magnitude = magnitude_of(wide, dtype)
    normal = (magnitude << (_MANTISSA_BITS - dtype.mantissa_bits)) + _rebias(dtype)
    subnormal = magnitude.as_signed().to(F32) * 2.0 ** (1 - dtype.bias - dtype.mantissa_bits)
    bits = where(magnitude < (1 << dtype.mantissa_bits), subnormal.as_unsigned(), normal)
    if dtype.has_nan:
        bits = where(magnitude > dtype.largest_code, bits | _INFINITY, bits)
    sign = (wide ^ magnitude) << (32 - dtype.bits)
    return (bits | sign).as_float()


def _decode_as_float16(code: Vector, dtype: DType) -> Vector:
    """Decode through the hardware's float16: moved into its fields, a code is off by a power of two."""
    half = code.to(U16) << (16 - dtype.bits)
    if spare := float16.exponent_bits - dtype.exponent_bits:
        # A signed shift widens the exponent field with copies of the sign, which the mask clears.
        kept_bits = float16.sign_mask | ((float16.sign_mask - 1) >> spare)
        half = (half.view(S16) >> spare).view(U16) & kept_bits
        if dtype.has_nan:
            half = where(magnitude_of(code, dtype) > dtype.largest_code, nan_code(float16), half)
    value = half.view(F16).to(F32)
    # The fence stops LLVM from moving later arithmetic into float16, which it would run lane by lane.
    return value * 2.0 ** (float16.bias - dtype.bias) if spare else value.fenced()


def encode(value: Vector, dtype: DType, saturate: bool, may_be_nan: bool) -> Vector:
    """Round to nearest, ties to even. `value` is F32, or either width for float32 and float64."""
    if dtype.bits >= 32:
        code, is_nan = value.to(Type("f", dtype.bits)).as_unsigned(), value.is_nan()
    elif dtype.exponent_bits == float32.exponent_bits:
        return resize_mantissa(value.as_unsigned(), float32, dtype, saturate, may_be_nan)
    elif not (shares_exponent(float16, dtype) and value.emitter.target.converts_float16):
        return _encode_by_addition(value, dtype, saturate, may_be_nan)
    elif dtype is float16:
        code = value.to(F16).as_unsigned()
        is_nan = _is_nan(code, dtype)  # in lanes half as wide
    else:
        # Rounded to odd, it passes through the hardware's float16 and still rounds once.
        odd = round_to_odd(value.as_unsigned(), _MANTISSA_BITS - dtype.mantissa_bits - GUARD_BITS).as_float()
        return resize_mantissa(odd.to(F16).as_unsigned(), float16, dtype, saturate, may_be_nan)
    if saturate:
        code = clamp_infinities(code, dtype)
    return where(is_nan, nan_code(dtype), code) if may_be_nan else code


def _is_nan(code: Vector, dtype: DType) -> Vector:
    if dtype is float32:
        return code.as_float().is_nan()
    return magnitude_of(code, dtype) > dtype.largest_code + 1


def shares_exponent(source: DType, target: DType) -> bool:
    """Whether one format is the upper half of the other, as bfloat16 is of float32 and e5m2 of float16."""
    is_ieee = all(dtype.has_infinity and dtype.encoding is Encoding.FIXED for dtype in (source, target))
    return is_ieee and source.bias == target.bias


def resize_mantissa(code: Vector, source: DType, target: DType, saturate: bool, may_be_nan: bool) -> Vector:
    """Convert between two formats that `shares_exponent` accepts, in the wider one's lanes."""
    wide = max(source, target, key=lambda dtype: dtype.bits)
    step = 1 << min(source.bits, target.bits)  # the narrow format's last bit, within the wide code
    if wide is target:
        code = code.to(code_type(wide)) * step
    is_nan = _is_nan(code, wide)
    if wide is source:
        code = _add_rounding_carry(code, step)
    if may_be_nan:
        code = where(is_nan, nan_code(wide), code)
    code = code.high_half() if wide is source else code
    return clamp_infinities(code, target) if saturate else code


def _add_rounding_carry(bits: Vector, step: int) -> Vector:
    """Add what makes truncation to a multiple of `step` round to nearest, ties to even.

    That is just under half a step, and one more if the kept bits are odd.
    """
    return bits + (step // 2 - 1) + ((bits // step) & 1)


def keep_mantissa(value: Vector, mantissa_bits: int) -> Vector:
    """Round an F32 to a shorter mantissa, ties to even, and keep it as an F32."""
    bits, step = value.as_unsigned(), 1 << (_MANTISSA_BITS - mantissa_bits)
    rounded = _add_rounding_carry(bits, step) & -step
    return where(value.is_nan(), value, rounded.as_float())


def _encode_by_addition(value: Vector, dtype: DType, saturate: bool, may_be_nan: bool) -> Vector:
    """Encode with the float adder's rounding.

    A magnitude is added to a power of two so large that the sum's last bit is the target's step at that
    magnitude. The sum's low bits then count steps, which with the exponent gives the code.
    """
    dropped = _MANTISSA_BITS - dtype.mantissa_bits
    overflows = dtype.has_nan and not saturate  # to the code after the largest: an infinity or a NaN
    ceiling_code = dtype.largest_code + 1 if overflows else dtype.largest_code
    least_normal = _rebias(dtype) + (1 << _MANTISSA_BITS)
    bits = value.as_unsigned()
    magnitude = (bits & _MAGNITUDE).as_signed()
    clamped = magnitude.at_most((ceiling_code << dropped) + _rebias(dtype))
    exponent = (clamped & _INFINITY).at_least(least_normal)
    # The addend's low bits cancel the exponent's bias in the narrow code. They are even, so ties are unmoved.
    bias_correction = -(least_normal >> dropped) & 0xFFFF
    addend = exponent + ((dropped << _MANTISSA_BITS) + bias_correction)
    code = (clamped.as_float() + addend.as_float()).as_unsigned() + (exponent >> dropped)
    code = magnitude_of(code, dtype)
    sign = (bits >> (32 - dtype.bits)) & dtype.sign_mask
    code |= sign
    if overflows and not dtype.has_infinity:
        # Half a step above the largest value, as float32 bits.
        last_tie = ((2 * dtype.largest_code + 1) << (dropped - 1)) + _rebias(dtype)
        code = where(magnitude > last_tie, nan_code(dtype), code)
    elif may_be_nan:
        code = where(value.is_nan(), nan_code(dtype), code)
    return code.to(code_type(dtype))


def _rebias(dtype: DType) -> int:
    """What to add to a dtype's exponent field, once it is in float32's place, to give float32's."""
    return (float32.bias - dtype.bias) << _MANTISSA_BITS


def round_to_odd(bits: Vector, dropped: int) -> Vector:
    """Clear the low bits, and set the next one if any was set. Rounding further then rounds once."""
    low = (1 << dropped) - 1
    sticky = (bits & low) + low  # carries into the next bit unless the low bits are all 0
    return (sticky | bits) & ~low


def narrow(value: Vector) -> Vector:
    """An F32 that rounds into any format of 16 bits or fewer just as `value` would."""
    if value.type != F64:
        return value
    # float16 has the longest mantissa of those. So few bits fit float32 even among bfloat16's subnormals.
    dropped = float64.mantissa_bits - float16.mantissa_bits - GUARD_BITS
    return round_to_odd(value.as_unsigned(), dropped).as_float().to(F32)
