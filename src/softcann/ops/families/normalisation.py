"""Layer, RMS and group normalisation, with their gradients. Statistics are computed and saved in float32."""

import math

from softcann import graph
from softcann.errors import AclnnError, Status
from softcann.graph import Value
from softcann.ops.checks import expect, expect_shape, fitted
from softcann.ops.families.reductions import Dims, moments
from softcann.ops.operator import Outputs, operator
from softcann.views import Shape

Results = tuple[Value | None, ...]


def affine(x: Value, weight: Value | None, bias: Value | None = None) -> Value:
    """`x * weight + bias`, where either may be absent."""
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


def input_gradient(gradient: Value, normalised: Value, rstd: Value, axes: Dims) -> Value:
    """The gradient through `normalised = (x - mean) * rstd`, where both statistics depend on x."""
    return (
        gradient - graph.mean(gradient, axes) - normalised * graph.mean(gradient * normalised, axes)
    ) * rstd


def total(x: Value, axes: Dims) -> Value:
    """The widened sum along some axes, without them."""
    return graph.sum(x.widened(), axes).squeeze(axes)


def wanted(results: Results, mask: tuple[bool, ...], outputs: Outputs) -> Results:
    """The gradients that a mask asks for. The other outputs are left alone."""
    expect(len(mask) == len(results), f"outputMask has {len(mask)} entries; expected {len(results)}.")
    for number, (is_wanted, out) in enumerate(zip(mask, outputs, strict=True)):
        if is_wanted and out is None:
            message = f"output {number} is asked for, but is null. Pass a tensor for it."
            raise AclnnError(message, Status.ACLNN_ERR_PARAM_NULLPTR)
    return tuple(result if is_wanted else None for result, is_wanted in zip(results, mask, strict=True))


def saved(x: Value, mean: Value, rstd: Value) -> tuple[Value, Value]:
    """The statistics as CANN saves them: the mean of nothing is 0."""
    return mean if x.size else graph.zeros(mean.shape, mean.dtype), rstd


def _last_axes(x: Value, shape: Shape, name: str) -> Dims:
    first = x.ndim - len(shape)
    expect(
        first >= 0 and x.shape[first:] == shape,
        f"{name} has shape {list(shape)}, which is not the end of x's {list(x.shape)}. Make it so.",
    )
    return tuple(range(first, x.ndim))


def _layer_axes(x: Value, shape: Shape, weight: Value | None, bias: Value | None) -> Dims:
    expect(shape, "normalizedShape is empty. Give it at least one dim.")
    for name, each in (("weightOptional", weight), ("biasOptional", bias)):
        if each is not None:
            expect_shape(name, each, shape)
    return _last_axes(x, shape, "normalizedShape")


def _per_line(statistic: Value, x: Value, axes: Dims) -> Value:
    """A saved statistic, with or without its dims of 1, so that it broadcasts to x."""
    return statistic.widened().reshape([1 if axis in axes else length for axis, length in enumerate(x.shape)])


@operator("LayerNorm", "FastLayerNorm")
def layer_norm(
    x: Value, shape: Shape, weight: Value | None, bias: Value | None, epsilon: Value, *, outputs: Outputs
) -> Results:
    mean, variance = moments(x, _layer_axes(x, shape, weight, bias))
    rstd = graph.rsqrt(variance + epsilon)
    y = affine((x - mean) * rstd, weight, bias).labelled(x.dtype)
    return y, *map(fitted, saved(x, mean, rstd), outputs[1:])


@operator("LayerNormBackward")
def layer_norm_backward(
    gradient: Value,
    x: Value,
    shape: Shape,
    mean: Value,
    rstd: Value,
    weight: Value | None,
    bias: Value | None,
    mask: tuple[bool, ...],
    *,
    outputs: Outputs,
) -> Results:
    expect_shape("gradOut", gradient, x.shape)
    axes, gradient = _layer_axes(x, shape, weight, bias), gradient.widened()
    rstd, others = _per_line(rstd, x, axes), tuple(range(axes[0]))
    normalised = (x - _per_line(mean, x, axes)) * rstd
    for_x = input_gradient(affine(gradient, weight), normalised, rstd, axes).labelled(x.dtype)
    return wanted((for_x, total(gradient * normalised, others), total(gradient, others)), mask, outputs)


@operator("RmsNorm")
def rms_norm(x: Value, gamma: Value, epsilon: Value, *, outputs: Outputs) -> tuple[Value, Value]:
    wide = x.widened()
    rstd = graph.rsqrt(graph.mean(wide * wide, _last_axes(x, gamma.shape, "gamma")) + epsilon)
    return wide * rstd * gamma, fitted(rstd, outputs[1])


@operator("AddRmsNorm")
def add_rms_norm(x: Value, y: Value, gamma: Value, epsilon: Value, *, outputs: Outputs) -> Results:
    expect_shape("x2", y, x.shape)
    return *rms_norm(x + y, gamma, epsilon, outputs=outputs), x + y


@operator("RmsNormGrad")
def rms_norm_backward(gradient: Value, x: Value, rstd: Value, gamma: Value) -> Results:
    expect_shape("dy", gradient, x.shape)
    axes = _last_axes(x, gamma.shape, "gamma")
    rstd = _per_line(rstd, x, axes)
    normalised, scaled = x * rstd, gradient.widened() * gamma
    for_x = (scaled - normalised * graph.mean(scaled * normalised, axes)) * rstd
    return for_x.labelled(x.dtype), total(gradient * normalised, tuple(range(x.ndim - gamma.ndim)))


def _grouped(x: Value, batch: int, channels: int, pixels: int, groups: int) -> Value:
    """(N, C, ...) as (N, groups, channels in a group, pixels)."""
    expect(
        x.shape[:2] == (batch, channels) and math.prod(x.shape[2:]) == pixels,
        f"shape {list(x.shape)} is not N = {batch}, C = {channels}, HxW = {pixels}. Make them agree.",
    )
    expect(groups > 0 and channels % groups == 0, f"group is {groups}; expected a divisor of C, {channels}.")
    return x.reshape((batch, groups, channels // groups, pixels))


def _per_channel(name: str, vector: Value | None, grouped: Value) -> Value | None:
    if vector is None:
        return None
    expect_shape(name, vector, (math.prod(grouped.shape[1:3]),))
    return vector.reshape((*grouped.shape[1:3], 1))


@operator("GroupNorm")
def group_norm(
    x: Value,
    gamma: Value | None,
    beta: Value | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    epsilon: Value,
) -> Results:
    """Group normalisation, with the mean and rstd of each group.

    Unlike PyTorch, it always saves the mean and rstd in the input's dtype.
    """
    grouped = _grouped(x, batch, channels, pixels, groups)
    mean, variance = moments(grouped, (2, 3))
    rstd = graph.rsqrt(variance + epsilon)
    y = affine(
        (grouped - mean) * rstd, _per_channel("gamma", gamma, grouped), _per_channel("beta", beta, grouped)
    )
    results = y.stored().reshape(x.shape), *(each.squeeze((2, 3)) for each in saved(x, mean, rstd))
    return tuple(each.labelled(x.dtype) for each in results)


@operator("GroupNormBackward")
def group_norm_backward(
    gradient: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    gamma: Value | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    mask: tuple[bool, ...],
    *,
    outputs: Outputs,
) -> Results:
    expect_shape("gradOut", gradient, x.shape)
    gradient, grouped = (_grouped(each.widened(), batch, channels, pixels, groups) for each in (gradient, x))
    rstd = _per_line(rstd, grouped, (2, 3))
    normalised = (grouped - _per_line(mean, grouped, (2, 3))) * rstd
    for_x = input_gradient(affine(gradient, _per_channel("gamma", gamma, grouped)), normalised, rstd, (2, 3))
    sums = (total(each, (0, 3)).reshape((channels,)) for each in (gradient * normalised, gradient))
    return wanted((for_x.stored().reshape(x.shape).labelled(x.dtype), *sums), mask, outputs)
