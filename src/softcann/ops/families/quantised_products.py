"""Products with quantised operands. Weights are decoded as they are multiplied, with no float copy."""

from softcann import graph
from softcann.backends.products import GROUP_MULTIPLE
from softcann.chips import current_chip
from softcann.dtypes import DType, float8_e8m0, float16, float32, int4, int8, int32, named
from softcann.graph import Value, matmul
from softcann.ops import quantised
from softcann.ops.checks import dtype_in, expect, expect_shape, is_chip
from softcann.ops.operator import operator
from softcann.views import Layout

_NARROW = named("int8 int4 fp8 fp4")
_NARROW_ON = {"310P": named("int8"), "910B": named("int8 int4")}
_ACTIVATIONS_ON = {"310P": named("float16"), "none": named("float16 bfloat16 float32 fp8")}
_SCALES = named("float16 bfloat16 float32 float8_e8m0 int64 uint64")
_MX_GROUP = 32
_MOST_ON_910B = 65535  # of a quantised weight's rows, and of its columns


def _expect_matrices(**tensors: Value) -> None:
    for name, x in tensors.items():
        expect(x.ndim >= 2, f"{name} has shape {list(x.shape)}; expected at least 2 dims. Reshape it.")


def _weights(weight: Value, depth: int, name: str) -> Value:
    """A `[k, n]` weight, unpacked if it is in 32-bit words. Its shape shows which axis was packed."""
    if weight.dtype in quantised.PACKED_IN:
        weight = quantised.unpacked(weight, -1 if weight.shape[-2] == depth else -2)
    dtype_in(_NARROW_ON.get(current_chip().name, _NARROW), name, weight.dtype)
    return weight


def _per_column(x: Value, columns: int, name: str) -> Value:
    """One value for the tensor or one for each column, as a row."""
    is_line = x.size in (1, columns) and x.size == max(x.shape, default=1)
    expect(is_line, f"{name} has shape {list(x.shape)}; expected [1] or [{columns}], one for each column.")
    return x.reshape((1, x.size))


def _bias(bias: Value | None, columns: int) -> Value | None:
    if bias is not None:
        dtype_in(named("int32 float16 bfloat16 float32"), "bias", bias.dtype)
        is_row = bias.shape[-1:] == (columns,) and bias.shape[-2:-1] in ((), (1,))
        expect(is_row, f"bias has shape {list(bias.shape)}; expected [{columns}], or [batch, 1, {columns}].")
    return bias


def _requantised(x: Value, scale: Value, offset: Value | None) -> Value:
    """`x * scale + offset` as int8. A 64-bit parameter may carry the offset itself."""
    shift = graph.full((), 0, float32) if offset is None else quantised.whole_offset(offset)
    if quantised.is_parameter(scale):
        shift = graph.where(quantised.offset_of(scale) != 0, quantised.offset_of(scale), shift)
    return quantised.quantised(quantised.nearest_whole(x * quantised.scale_of(scale)) + shift, int8)


@operator("WeightQuantBatchMatmulV2", takes_strides=True)
def weight_quant_matmul(
    x: Value,
    weight: Value,
    scale: Value,
    offset: Value | None,
    output_scale: Value | None,
    output_offset: Value | None,
    bias: Value | None,
    group: int,
    *,
    out: Layout | None,
) -> Value:
    """`x @ ((weight + offset) * scale) + bias`, requantised to int8 if there is an output scale."""
    _expect_matrices(x=x, weight=weight)
    dtype_in(_ACTIVATIONS_ON.get(current_chip().name, named("float16 bfloat16")), "x", x.dtype)
    expect(x.size and weight.size, "x or weight is empty, which this operator does not take.")
    weight = _weights(weight, x.shape[-1], "weight")
    depth, columns = weight.shape[-2:]
    expect(
        not is_chip("910B") or max(depth, columns) <= _MOST_ON_910B,
        f"weight is {depth} x {columns}; the limit of each is {_MOST_ON_910B}. Multiply it in pieces.",
    )
    expect(
        group == 0
        or (0 < group < depth and group % GROUP_MULTIPLE == 0)
        or (group == _MX_GROUP and scale.dtype is float8_e8m0),
        f"antiquantGroupSize is {group}; expected 0, or a multiple of 32 below the depth, {depth}.",
    )
    if scale.dtype is not float8_e8m0 and not quantised.is_parameter(scale):
        expect(
            scale.dtype is x.dtype, f"antiquantScale is {scale.dtype}, but x is {x.dtype}. Make them equal."
        )
    if offset is not None:
        expect_shape("antiquantOffsetOptional", offset, scale.shape)
    if group:
        expect_shape("antiquantScale", scale, (-(-depth // group), columns))
    else:
        scale = _per_column(scale, columns, "antiquantScale")
    offset = None if offset is None else offset.reshape(scale.shape)
    expect(
        output_scale is not None or output_offset is None,
        "quantOffsetOptional is given without quantScaleOptional. Pass both, or neither.",
    )
    dtype = x.dtype if output_scale is None else int8
    expect(
        out is None or out.dtype is dtype, f"y is {out and out.dtype}; expected {dtype} with these arguments."
    )
    summed = x.dtype if output_scale is None else float32
    result = matmul(
        x,
        weight,
        summed,
        addend=_bias(bias, columns),
        scales=quantised.scale_of(scale),
        offsets=offset,
        group=group,
    )
    if output_scale is None:
        return result
    expect(not is_chip("310P 950"), "this chip takes no quantScaleOptional. Quantise the result afterwards.")
    if output_offset is not None:
        output_offset = _per_column(output_offset, columns, "quantOffsetOptional")
    return _requantised(result, _per_column(output_scale, columns, "quantScaleOptional"), output_offset)


@operator("WeightQuantBatchMatmulV3", takes_strides=True)
def weight_quant_matmul_v3(
    x: Value,
    weight: Value,
    scale: Value,
    offset: Value | None,
    output_scale: Value | None,
    output_offset: Value | None,
    bias: Value | None,
    group: int,
    inner_precise: int,
    *,
    out: Layout | None,
) -> Value:
    """V2 with `innerPrecise`. A 1 lets a chip trade precision for speed, and changes nothing here."""
    expect(inner_precise in (0, 1), f"innerPrecise is {inner_precise}; expected 0 or 1.")
    return weight_quant_matmul(x, weight, scale, offset, output_scale, output_offset, bias, group, out=out)


@operator("QuantMatmulV5", takes_strides=True)
def quant_matmul(
    left: Value,
    right: Value,
    left_scale: Value | None,
    right_scale: Value,
    output_scale: Value | None,
    left_offset: Value | None,
    right_offset: Value | None,
    output_offset: Value | None,
    bias: Value | None,
    is_left_transposed: bool,
    is_right_transposed: bool,
    group_sizes: int,
    *,
    out: Layout | None,
) -> Value:
    """A product of two quantised operands, with scales by tensor, by row and column, or by block."""
    for name, offset in {"x1Offset": left_offset, "yOffset": output_offset}.items():
        expect(offset is None or not offset.size, f"{name} is not supported. Pass NULL, or an empty tensor.")
    _expect_matrices(x1=left, x2=right)
    left = quantised.unpacked(left, -1) if left.dtype is int32 else left
    left = left.swapaxes(-1, -2) if is_left_transposed else left
    right = _weights(right.swapaxes(-1, -2) if is_right_transposed else right, left.shape[-1], "x2")
    dtype_in(_NARROW, "x1", left.dtype)
    expect(
        left.dtype.is_integer == right.dtype.is_integer,
        f"x1 is {left.dtype}, but x2 is {right.dtype}. Make both integers, or both floats.",
    )
    expect(
        not is_chip("310P 910B") or (left.size and right.size),
        "x1 or x2 is empty, which this chip does not take.",
    )
    dtype, columns = float16 if out is None else out.dtype, right.shape[-1]
    dtype_in(named("int8 int32 float16 bfloat16 float32"), "out", dtype)
    dtype_in(_SCALES, "x2Scale", right_scale.dtype)
    if left_scale is not None:
        dtype_in(named("float32 float8_e8m0"), "x1Scale", left_scale.dtype)
    bias = _bias(bias, columns)
    has_blocks = right_scale.ndim > 1 and (
        right_scale.size > columns or (left_scale is not None and left_scale.ndim > 1)
    )
    if not (has_blocks or output_scale is not None):
        expect(not group_sizes, f"groupSize is {group_sizes}, but the scales have no groups. Pass 0.")
        return _scaled_by_line(left, right, left_scale, right_scale, right_offset, bias, dtype)
    expect(not dtype.is_integer, f"out is {dtype}; scales by block give a float.")
    rows_size, columns_size, depth_size = ((group_sizes >> shift) & 0xFFFF for shift in (32, 16, 0))
    depth = left.shape[-1]
    # int4 pairs keep their scales in `[groups, n]` whatever the weight's order.
    is_scale_transposed = is_right_transposed and left.dtype is not int4
    scales = _block_scales(right_scale, -2, is_scale_transposed, depth, "x2Scale")
    group = depth_size or (
        _MX_GROUP if right_scale.dtype is float8_e8m0 else depth // max(scales.shape[-2], 1)
    )
    expect(
        group > 0
        and (group % GROUP_MULTIPLE == 0 or group >= depth)
        and scales.shape[-2] == -(-depth // group),
        f"x2Scale has {scales.shape[-2]} groups for a depth of {depth} in groups of {group}. "
        "Pass a multiple of 32 in groupSize, and one scale for each group.",
    )
    offsets = None
    if right_offset is not None:
        expect_shape("x2Offset", right_offset, scales.shape)
        offsets = _repeated(-right_offset, -1, columns, columns_size, "x2Offset")
    values = left.converted(float32)
    if left_scale is not None:
        factors = _block_scales(left_scale, -1, is_left_transposed, depth, "x1Scale").converted(float32)
        factors = _repeated(factors, -2, left.shape[-2], rows_size, "x1Scale")
        values = values * _repeated(factors, -1, depth, group if factors.shape[-1] > 1 else depth, "x1Scale")
    result = matmul(
        values,
        right,
        dtype if output_scale is None else float32,
        addend=bias,
        scales=_repeated(scales, -1, columns, columns_size, "x2Scale"),
        offsets=offsets,
        group=group if group < depth else 0,
    )
    if output_scale is not None:
        result = result * quantised.scale_of(_per_column(output_scale, columns, "yScale"))
    return result.labelled(dtype)


def _scaled_by_line(
    left: Value,
    right: Value,
    row_scale: Value | None,
    column_scale: Value,
    offset: Value | None,
    bias: Value | None,
    dtype: DType,
) -> Value:
    """The product, scaled afterwards. A bias is added first if it is int32, or the scales are parameters."""
    columns = right.shape[-1]
    column_scale = _per_column(column_scale, columns, "x2Scale")
    is_bias_early = bias is not None and (bias.dtype is int32 or quantised.is_parameter(column_scale))
    summed = int32 if left.dtype.is_integer else float32
    if bias is not None and (is_bias_early or dtype.is_integer):
        expect(
            bias.dtype is summed, f"bias is {bias.dtype}; expected {summed} with these scales and this out."
        )
    expect(
        offset is None or dtype is int8, f"x2Offset is given, but out is {dtype}. Only int8 takes an offset."
    )
    result = matmul(left, right, summed, addend=bias if is_bias_early else None)
    if dtype is int32:
        return result
    result = result.converted(float32)
    if row_scale is not None:
        rows = result.shape[-2:-1] if row_scale.size == result.shape[-2] else result.shape[:-1]
        result = result * row_scale.reshape((1,) if row_scale.size == 1 else (*rows, 1))
    if dtype is int8:
        return _requantised(
            result, column_scale, None if offset is None else _per_column(offset, columns, "x2Offset")
        )
    result = result * quantised.scale_of(column_scale)
    return (result if bias is None or is_bias_early else result + bias.broadcast_to(result.shape)).labelled(
        dtype
    )


def _block_scales(scale: Value, depth_axis: int, is_transposed: bool, depth: int, name: str) -> Value:
    """Scales as a matrix with its operand's order of axes. MX scales come in pairs along the depth."""
    is_paired = scale.dtype is float8_e8m0
    expect(
        scale.ndim >= 2 + is_paired and (not is_paired or scale.shape[-1] == 2),
        f"{name} has shape {list(scale.shape)}; expected a matrix of scales, or of pairs for float8_e8m0.",
    )
    if not is_paired:
        return quantised.scale_of(scale.swapaxes(-1, -2) if is_transposed else scale)
    by_line = scale.swapaxes(-2, -3) if is_transposed != (depth_axis == -2) else scale
    merged = by_line.reshape((*by_line.shape[:-2], 2 * by_line.shape[-2]))
    return merged[..., : -(-depth // _MX_GROUP)].swapaxes(depth_axis, -1)


def _repeated(x: Value, axis: int, length: int, block: int, name: str) -> Value:
    """Each element repeated over a block of an axis of `length`. A `block` of 0 follows from the shapes."""
    count, axis = x.shape[axis], axis % x.ndim
    block = block or length // max(count, 1)
    expect(
        block and count == -(-length // block),
        f"{name} has {count} values for a dim of {length} in blocks of {block}. Check groupSize.",
    )
    spread = x.unsqueeze(axis + 1).broadcast_to((*x.shape[: axis + 1], block, *x.shape[axis + 1 :]))
    return spread.reshape((*x.shape[:axis], count * block, *x.shape[axis + 1 :])).along(axis, slice(length))
