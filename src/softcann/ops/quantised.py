"""Encodings that the quantised operators share: 4-bit values in 32-bit words, and 64-bit parameters."""

from softcann import graph
from softcann.chips import CastRule
from softcann.dtypes import DType, float4_e2m1, float32, int4, int32, int64, uint32, uint64
from softcann.graph import Value
from softcann.graph.values import loaded
from softcann.kernels import arithmetic
from softcann.ops.checks import expect
from softcann.views import reinterpreted

PACKED_IN = {int32: int4, float32: float4_e2m1}  # a word holds eight, the first in its lowest bits
PER_WORD = 8

# A parameter has the top 19 bits of a float32 scale, and a signed 9-bit offset at bit 37. Bit 46 is set.
_SCALE_MASK, _OFFSET_SHIFT, _OFFSET_BITS, _FLAG = 0xFFFFE000, 37, 9, 1 << 46


def _viewed_as(x: Value, dtype: DType) -> Value:
    """The same bytes, with the last dim grown or shrunk to suit another width."""
    x = x.rounded().in_memory()
    layout = x.loads[0].layout
    is_aligned = x.held.bits >= 8 or (layout.is_contiguous and not layout.offset_bits % 8)
    if layout.stride_bits[-1] != x.held.bits or not is_aligned:
        x = x.stored()
    return loaded(x.loads[0].source, reinterpreted(x.loads[0].layout, dtype))


def unpacked(words: Value, axis: int) -> Value:
    """The 4-bit values in a tensor of words, which are packed along one axis."""
    return _viewed_as(words.swapaxes(axis, -1), PACKED_IN[words.dtype]).swapaxes(axis, -1)


def packed(values: Value, dtype: DType) -> Value:
    """4-bit values as words of a dtype, along the last axis."""
    expect(
        values.ndim and values.shape[-1] % PER_WORD == 0,
        f"shape {list(values.shape)} cannot be packed in {dtype}: its last dim is no multiple of 8. Pad it.",
    )
    return _viewed_as(values, dtype)


def nearest_whole(x: Value) -> Value:
    """The nearest whole number, as float32, with ties to even."""
    return graph.on_codes(arithmetic.to_integral, [x.converted(float32)], float32, float32, "roundeven")


def quantised(x: Value, dtype: DType) -> Value:
    """The nearest value of a narrow dtype, clamped to its range."""
    return (nearest_whole(x) if dtype.is_integer else x).converted(dtype, CastRule(saturate=True))


def is_parameter(x: Value) -> bool:
    """Whether a scale is CANN's 64-bit quantisation parameter, which also holds an offset."""
    return x.dtype in (int64, uint64)


def whole_offset(offset: Value) -> Value:
    """An offset, rounded and clamped to the 9 signed bits that a parameter has for it."""
    limit = 1 << (_OFFSET_BITS - 1)
    return graph.minimum(graph.maximum(nearest_whole(offset), -limit), limit - 1)


def parameter_of(scale: Value, offset: Value | None) -> Value:
    """The int64 that holds a float32 scale and an offset."""
    parameter = (scale.reinterpreted(uint32).converted(int64) & _SCALE_MASK) | _FLAG
    if offset is None:
        return parameter
    field = whole_offset(offset).converted(int64) & ((1 << _OFFSET_BITS) - 1)
    return parameter | (field * (1 << _OFFSET_SHIFT))


def scale_of(x: Value) -> Value:
    """The float32 scale in a parameter, or a plain scale as it is."""
    return x.converted(uint32).reinterpreted(float32) if is_parameter(x) else x


def offset_of(parameter: Value) -> Value:
    """The offset in a parameter, as float32."""
    sign = 1 << (_OFFSET_BITS - 1)
    field = (parameter.reinterpreted(int64) // (1 << _OFFSET_SHIFT)) & (2 * sign - 1)
    return ((field ^ sign) - sign).converted(float32)  # which extends the sign
