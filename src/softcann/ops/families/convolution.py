"""Convolutions in one to three dimensions with their gradients, and images as columns of windows."""

import math
from typing import Any

from softcann import graph
from softcann.dtypes import DType, Kind, bfloat16, float16
from softcann.graph import Value
from softcann.ops.checks import expect, expect_shape, fitted
from softcann.ops.convolving import convolve, convolve_transposed, weight_gradient
from softcann.ops.cube import CubeMath, check_float32_addition, narrowed
from softcann.ops.operator import operator
from softcann.ops.windows import Overlay, Slides, exchanged, per_axis, sliding, window_counts, windows
from softcann.views import Layout, Shape

Integers = tuple[int, ...]


def _narrowed(x: Value, y: Value, cube_math_type: int) -> tuple[Value, Value]:
    """The operands as the matrix unit takes them. Unlike in a product, USE_FP16 narrows bfloat16 too."""
    if cube_math_type == CubeMath.USE_FP16:
        x, y = (each.astype(float16) if each.dtype is bfloat16 else each for each in (x, y))
    return narrowed(x, y, cube_math_type)


def _result_dtype(out: Layout | None, *operands: Value) -> DType:
    """The dtype that the totals are rounded to: straight to `out`'s, if both fit float32."""
    common = graph.common_dtype(*operands)
    expect(common.kind is Kind.FLOAT, f"the operands are {common}; expected floats. Cast them first.")
    if out and out.dtype.kind is Kind.FLOAT and max(common.bits, out.dtype.bits) <= 32:
        return out.dtype
    return common


def _slides(x: Value, weight: Value, stride: Integers, padding: Integers, dilation: Integers) -> Slides:
    expect(
        3 <= x.ndim == weight.ndim <= 5,
        f"input has shape {list(x.shape)} and weight {list(weight.shape)}; expected 3, 4 or 5 dims in both.",
    )
    return sliding(x.ndim - 2, weight.shape[2:], stride, padding, dilation)


def _output_shape(x: Value, weight: Value, slides: Slides, groups: int, extra: Integers | None) -> Shape:
    """The result's shape, after checking the groups and channels.

    `extra` is the output padding of a transposed convolution, and None for a plain one.
    """
    expect(
        groups > 0 and weight.shape[0] % groups == 0,
        f"groups is {groups}, which does not divide weight's first dim of {weight.shape[0]}.",
    )
    channels = weight.shape[1] * groups, weight.shape[0]
    inputs, outputs = channels if extra is None else reversed(channels)
    expect(
        x.shape[1] == inputs,
        f"input has {x.shape[1]} channels, but weight, in {groups} groups, takes {inputs}. Make them equal.",
    )
    if extra is None:
        return x.shape[0], outputs, *window_counts(x.shape, slides)
    lengths = []
    for slide, count, more in zip(
        slides, x.shape[2:], per_axis("outputPadding", extra, len(slides), 0), strict=True
    ):
        expect(more < max(slide.stride, slide.dilation), "outputPadding must be below stride or dilation.")
        lengths.append(slide.reach(count) - slide.before - slide.after + more)
    expect(
        min(*lengths, *x.shape[2:]) > 0, f"input of {list(x.shape)} gives the lengths {lengths}. Pad less."
    )
    return x.shape[0], outputs, *lengths


def _grouped(x: Value, axis: int, groups: int) -> Value:
    """Split an axis of channels into groups, and the channels of each."""
    return x.unflatten(axis, (groups, x.shape[axis] // groups))


@operator("Convolution")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Integers,
    padding: Integers,
    dilation: Integers,
    is_transposed: bool,
    output_padding: Integers | None,
    groups: int,
    cube_math_type: int,
    *,
    out: Layout | None,
) -> Value:
    """`padding` has a number for each axis, or a pair: before and after."""
    slides, dtype = _slides(x, weight, stride, padding, dilation), _result_dtype(out, x, weight)
    shape = _output_shape(x, weight, slides, groups, (output_padding or (0,)) if is_transposed else None)
    check_float32_addition(cube_math_type)
    if bias is not None:
        expect_shape("bias", bias, shape[1:2])
        bias = _grouped(bias, 0, groups)
    x, weight = _narrowed(_grouped(x, 1, groups), _grouped(weight, 0, groups), cube_math_type)
    if is_transposed:
        return convolve_transposed(x, weight, slides, shape[2:], dtype, bias).reshape(shape)
    return convolve(x, weight, slides, dtype, bias).reshape(shape)


@operator("ConvDepthwise2d")
def depthwise_convolution(
    x: Value,
    weight: Value,
    kernel: Integers,
    bias: Value | None,
    stride: Integers,
    padding: Integers,
    dilation: Integers,
    cube_math_type: int,
    *,
    out: Layout | None,
) -> Value:
    expect(x.ndim == 4, f"self has shape {list(x.shape)}; expected 4 dims.")
    expect_shape("weight", weight, (*weight.shape[:1], 1, *per_axis("kernelSize", kernel, 2, 1)))
    return convolution(
        x,
        weight,
        bias,
        stride,
        padding,
        dilation,
        is_transposed=False,
        output_padding=None,
        groups=x.shape[1],
        cube_math_type=cube_math_type,
        out=out,
    )


@operator("ConvolutionBackward")
def convolution_backward(
    gradient: Value,
    x: Value,
    weight: Value,
    bias_shape: Integers | None,
    stride: Integers,
    padding: Integers,
    dilation: Integers,
    is_transposed: bool,
    output_padding: Integers | None,
    groups: int,
    wanted: tuple[bool, ...],
    cube_math_type: int,
    *,
    outputs: tuple[Layout | None, ...],
) -> tuple[Value | None, ...]:
    """The gradients of the input, the weight and the bias. Those that `outputMask` omits are not written."""
    slides = _slides(x, weight, stride, padding, dilation)
    shape = _output_shape(x, weight, slides, groups, (output_padding or (0,)) if is_transposed else None)
    expect_shape("gradOutput", gradient, shape)
    expect(len(wanted) == 3, f"outputMask has {len(wanted)} entries; expected 3.")
    dtypes = [_result_dtype(out, gradient, x, weight) for out in outputs]
    grouped, results = _grouped(gradient, 1, groups), list[Value | None]((None, None, None))
    if wanted[0]:
        operands = _narrowed(grouped, _grouped(weight, 0, groups), cube_math_type)
        if is_transposed:
            # Output padding may have made room for more windows than the input has elements.
            padded = convolve(*operands, slides, dtypes[0])
            results[0] = padded[(..., *map(slice, x.shape[2:]))].reshape(x.shape)
        else:
            results[0] = convolve_transposed(*operands, slides, x.shape[2:], dtypes[0]).reshape(x.shape)
    if wanted[1]:
        images, result = _narrowed(_grouped(x, 1, groups), grouped, cube_math_type)
        operands = (result, images) if is_transposed else (images, result)
        results[1] = weight_gradient(*operands, slides, dtypes[1]).reshape(weight.shape)
    if wanted[2]:
        total = graph.sum(gradient.widened(), (0, *range(2, gradient.ndim)))
        results[2] = total.reshape(shape[1:2]).labelled(dtypes[2])
    return tuple(results)


def _from_tbc(x: Value, weight: Value) -> tuple[Value, Value]:
    """From time, batch and channel, and from tap, input and output, to a convolution's usual orders."""
    expect(
        x.ndim == weight.ndim == 3,
        f"the input has shape {list(x.shape)} and weight {list(weight.shape)}; expected 3 dims in both.",
    )
    return x.permute((1, 2, 0)), weight.permute((2, 1, 0))


def _tbc_options(padding: int, cube_math_type: int) -> dict[str, Any]:
    """The attributes of the ordinary convolution that ConvTbc is."""
    return {
        "stride": (1,),
        "padding": (padding,),
        "dilation": (1,),
        "is_transposed": False,
        "output_padding": None,
        "groups": 1,
        "cube_math_type": cube_math_type,
    }


@operator("ConvTbc")
def convolution_tbc(
    x: Value, weight: Value, bias: Value, padding: int, cube_math_type: int, *, out: Layout | None
) -> Value:
    x, weight = _from_tbc(x, weight)
    return convolution(x, weight, bias, **_tbc_options(padding, cube_math_type), out=out).permute((2, 0, 1))


@operator("ConvTbcBackward")
def convolution_tbc_backward(
    gradient: Value,
    x: Value,
    weight: Value,
    bias: Value,
    padding: int,
    cube_math_type: int,
    *,
    outputs: tuple[Layout | None, ...],
) -> tuple[Value | None, ...]:
    gradient, (x, weight) = _from_tbc(gradient, weight)[0], _from_tbc(x, weight)
    of_input, of_weight, of_bias = convolution_backward(
        gradient,
        x,
        weight,
        bias.shape,
        **_tbc_options(padding, cube_math_type),
        wanted=(True, True, True),
        outputs=outputs,
    )
    assert of_input is not None and of_weight is not None
    return of_input.permute((2, 0, 1)), of_weight.permute((2, 1, 0)), of_bias


@operator("Im2col")
def image_to_columns(
    x: Value, kernel: Integers, dilation: Integers, padding: Integers, stride: Integers, *, out: Layout | None
) -> Value:
    expect(x.ndim in (3, 4), f"self has shape {list(x.shape)}; expected 3 or 4 dims.")
    taps = exchanged(windows(x, sliding(2, kernel, stride, padding, dilation)), 2)
    return fitted(
        taps.reshape((*x.shape[:-3], math.prod(taps.shape[-5:-2]), math.prod(taps.shape[-2:]))), out
    )


@operator("Im2colBackward")
def columns_to_image(
    columns: Value,
    lengths: Integers,
    kernel: Integers,
    dilation: Integers,
    padding: Integers,
    stride: Integers,
) -> Value:
    slides, lengths = sliding(2, kernel, stride, padding, dilation), per_axis("inputSize", lengths, 2, 1)
    counts, sizes = window_counts(lengths, slides), [slide.size for slide in slides]
    expect(
        columns.ndim in (2, 3)
        and columns.shape[-2] % math.prod(sizes) == 0
        and columns.shape[-1] == math.prod(counts),
        f"gradOutput has shape {list(columns.shape)}; expected 2 or 3 dims that end in a multiple of "
        f"{math.prod(sizes)} rows and {math.prod(counts)} columns.",
    )
    outer = (*columns.shape[:-2], columns.shape[-2] // math.prod(sizes))
    taps = exchanged(columns.reshape((*outer, *sizes, *counts)), 2).widened()
    return Overlay((*outer, *lengths), slides, counts, taps.dtype).add(taps).total.labelled(columns.dtype)
