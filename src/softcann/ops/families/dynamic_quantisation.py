"""Preparing the operands of quantised products: activations, 4-bit weights and 64-bit parameters."""

from softcann import graph
from softcann.dtypes import (
    BY_NAME,
    DType,
    float8_e4m3fn,
    float8_e5m2,
    float32,
    hifloat8,
    int4,
    int8,
    int32,
    int64,
)
from softcann.graph import Value
from softcann.ops import quantised
from softcann.ops.checks import expect, expect_shape, is_chip
from softcann.ops.operator import Outputs, operator
from softcann.views import Layout

Quantised = tuple[Value, Value, Value | None]  # codes, scales, and offsets unless it is symmetric

_RANGES = {
    int8: int8.integer_range,
    int4: int4.integer_range,
    float8_e4m3fn: (-448, 448),
    float8_e5m2: (-57344, 57344),
    hifloat8: (-32768, 32768),
}


def _smoothed(x: Value, factors: Value | None, group_ends: Value | None, axis: int) -> Value:
    """`x` times its factors along an axis. With experts, each run of rows has its own."""
    if factors is None:
        expect(group_ends is None, "groupIndexOptional is given without smoothScalesOptional. Pass both.")
        return x
    expect(
        factors.dtype is x.dtype,
        f"smoothScalesOptional is {factors.dtype}, but x is {x.dtype}. Make them equal.",
    )
    if group_ends is None:
        expect_shape("smoothScalesOptional", factors, (x.shape[axis],))
        return x * (factors if axis == -1 else factors[:, None])
    expect(
        group_ends.ndim == 1 and group_ends.size and group_ends.dtype.is_integer,
        f"groupIndexOptional is {group_ends.dtype} {list(group_ends.shape)}; "
        "expected the row at which each expert ends.",
    )
    expect_shape("smoothScalesOptional", factors, (group_ends.size, x.shape[-1]))
    rows = graph.arange(x.size // max(x.shape[-1], 1))[:, None]
    experts = graph.sum((rows >= group_ends).converted(int32), [1])
    return x * graph.take(
        factors, 0, experts.reshape(x.shape[:-1]) if x.size else graph.full(x.shape[:-1], 0, int32)
    )


def _quantise(
    x: Value, dtype: DType, axes: list[int], *, is_symmetric: bool, largest: float = 0
) -> Quantised:
    """Quantise each line along `axes` to fill the dtype's range. int32 stands for int4 packed in words."""
    narrow = int4 if dtype is int32 else dtype
    expect(
        narrow in _RANGES, f"yOut is {dtype}; expected int8, int4, int32 for packed int4, or an 8-bit float."
    )
    expect(
        dtype is not int4 or x.shape[-1] % 2 == 0, f"x's last dim is {x.shape[-1]}; int4 needs an even one."
    )
    lowest, highest = (-largest, largest) if largest and dtype is hifloat8 else _RANGES[narrow]
    wide, offset = x.widened().labelled(float32), None
    if not all(x.shape[axis] for axis in axes):
        top = bottom = graph.sum(wide, axes)
    elif is_symmetric:
        top = bottom = graph.amax(abs(wide), axes)
    else:
        top, bottom = graph.amax(wide, axes), graph.amin(wide, axes)
    scale = top / highest if is_symmetric else (top - bottom) / (highest - lowest)
    divisor = graph.where(scale == 0, 1, scale)  # a line of equal values would give NaN
    scaled = wide / divisor
    if not is_symmetric:
        offset = highest - top / divisor
        scaled = scaled + offset
    codes = quantised.quantised(scaled, narrow)
    codes = quantised.packed(codes, int32) if dtype is int32 else codes
    return codes, scale.squeeze(axes), None if offset is None else offset.squeeze(axes)


def _expect_rows(x: Value) -> None:
    expect(x.ndim >= 2, f"x has shape {list(x.shape)}; expected at least 2 dims. Reshape it.")


@operator("DynamicQuant")
def dynamic_quant(x: Value, factors: Value | None, *, out: Layout | None) -> tuple[Value, Value]:
    _expect_rows(x)
    return _quantise(
        _smoothed(x, factors, None, -1), int8 if out is None else out.dtype, [-1], is_symmetric=True
    )[:2]


@operator("DynamicQuantV2")
def dynamic_quant_v2(
    x: Value, factors: Value | None, group_ends: Value | None, dtype_number: int, *, outputs: Outputs
) -> Quantised:
    """Quantise each row: asymmetrically if there is an `offsetOut`."""
    is_symmetric = outputs[2] is None
    expect(
        is_symmetric or not is_chip("910A 310P"), "this chip quantises only symmetrically. Pass no offsetOut."
    )
    return dynamic_quant_v4(
        x, factors, group_ends, dtype_number, is_symmetric, "pertoken", 0, outputs=outputs
    )


@operator("DynamicQuantV3")
def dynamic_quant_v3(
    x: Value,
    factors: Value | None,
    group_ends: Value | None,
    dtype_number: int,
    is_symmetric: bool,
    mode: str,
    *,
    outputs: Outputs,
) -> Quantised:
    return dynamic_quant_v4(x, factors, group_ends, dtype_number, is_symmetric, mode, 0, outputs=outputs)


@operator("DynamicQuantV4")
def dynamic_quant_v4(
    x: Value,
    factors: Value | None,
    group_ends: Value | None,
    dtype_number: int,
    is_symmetric: bool,
    mode: str,
    largest: float,
    *,
    outputs: Outputs,
) -> Quantised:
    _expect_rows(x)
    out, _, offset_out = outputs
    dtype = next((each for each in BY_NAME.values() if each.number == dtype_number), None)
    dtype = out.dtype if out is not None and {dtype, out.dtype} == {int4, int32} else dtype
    expect(
        dtype and (out is None or out.dtype is dtype),
        f"dstType is {dtype_number}, which is not yOut's dtype. Pass its number.",
    )
    assert dtype
    axes = {"pertoken": [-1], "perchannel": [-2], "pertensor": [*range(x.ndim)]}.get(mode, [])
    expect(axes, f"quantMode is {mode!r}; expected 'pertoken', 'perchannel' or 'pertensor'.")
    expect(
        group_ends is None or mode == "pertoken",
        f"quantMode {mode!r} takes no groupIndexOptional. Pass NULL.",
    )
    expect(
        is_symmetric == (offset_out is None),
        "offsetOut must be NULL if isSymmetrical is true, and only then.",
    )
    expect(0 <= largest <= _RANGES[hifloat8][1], f"dstTypeMax is {largest}; expected 0 to 32768.")
    smoothed = _smoothed(x, factors, group_ends, -2 if mode == "perchannel" else -1)
    codes, scale, offset = _quantise(smoothed, dtype, axes, is_symmetric=is_symmetric, largest=largest)
    shape = scale.shape or (1,)
    return codes, scale.reshape(shape), None if offset is None else offset.reshape(shape)


@operator("TransQuantParamV2")
def quantisation_parameter(scale: Value, offset: Value | None, *, out: Layout | None) -> Value:
    expect(
        scale.ndim and scale.size,
        f"scale has shape {list(scale.shape)}; expected 1 or 2 dims, and some values.",
    )
    if offset is not None and offset.size == max(offset.shape, default=0):
        offset = offset.reshape((offset.size,))
    return quantised.parameter_of(scale.astype(float32), offset).reinterpreted(
        out.dtype if out and out.dtype.bits == 64 else int64
    )


@operator("ConvertWeightToINT4Pack")
def pack_weight(weight: Value, *, out: Layout | None) -> Value:
    """int32 values as int4, or float32 ones as float4_e2m1; in words, if the output has their dtype."""
    expect(
        weight.ndim >= 2 and weight.size,
        f"weight has shape {list(weight.shape)}; expected 2 or 3 dims, not empty.",
    )
    expect(
        weight.dtype in quantised.PACKED_IN,
        f"weight is {weight.dtype}; expected int32 or float32. Cast it first.",
    )
    values = weight.converted(quantised.PACKED_IN[weight.dtype])
    dtype = weight.dtype if out is None else out.dtype
    expect(
        dtype in (weight.dtype, values.dtype),
        f"weightInt4Pack is {dtype}; expected {weight.dtype} or {values.dtype}.",
    )
    return values if dtype is values.dtype else quantised.packed(values, dtype)
