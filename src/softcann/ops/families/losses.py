"""Losses that compare a prediction with a target element by element, and their gradients."""

import math

from softcann import graph
from softcann.graph import Value
from softcann.kernels import elementary
from softcann.ops.checks import expect, fitted
from softcann.ops.families.arithmetic import sign
from softcann.ops.families.normalisation import affine
from softcann.ops.operator import Scalar, elementwise
from softcann.views import Layout, Shape, broadcast_shape

NONE, MEAN, SUM, BATCH_MEAN = range(4)  # CANN's codes for `reduction`

_softplus = graph.float_function(elementary.softplus)


def _divisor(shape: Shape, reduction: int, last_code: int) -> int:
    names = ", ".join(["0 (none)", "1 (mean)", "2 (sum)", "3 (batchmean)"][: last_code + 1])
    expect(NONE <= reduction <= last_code, f"reduction is {reduction}; expected one of {names}.")
    return math.prod({MEAN: shape, BATCH_MEAN: shape[:1]}.get(reduction, ()))


def reduced(losses: Value, reduction: int, out: Layout | None, last_code: int = SUM) -> Value:
    """Losses as CANN's `reduction` code asks: unchanged, averaged or summed."""
    divisor = _divisor(losses.shape, reduction, last_code)
    if reduction == NONE:
        return losses
    total = graph.sum(losses, range(losses.ndim))
    return fitted((total if reduction == SUM else total / divisor).reshape(()), out)


def _chained(gradient: Value, slopes: Value, reduction: int, last_code: int = SUM) -> Value:
    """The gradient through `reduced`, of losses with these slopes."""
    return slopes * gradient * (1 / max(_divisor(slopes.shape, reduction, last_code), 1))


@elementwise("MseLoss")
def squared_error(x: Value, target: Value, reduction: int, *, out: Layout | None) -> Value:
    return reduced((x - target) * (x - target), reduction, out)


@elementwise("MseLossBackward")
def squared_error_backward(gradient: Value, x: Value, target: Value, reduction: int) -> Value:
    return _chained(gradient, 2 * (x - target), reduction)


@elementwise("L1Loss")
def absolute_error(x: Value, target: Value, reduction: int, *, out: Layout | None) -> Value:
    return reduced(abs(x - target), reduction, out)


@elementwise("L1LossBackward", floats=True)
def absolute_error_backward(gradient: Value, x: Value, target: Value, reduction: int) -> Value:
    return _chained(gradient, sign(x - target), reduction)


def _is_near(difference: Value, beta: Value) -> Value:
    graph.require(beta >= 0, "beta is {}; expected 0 or more.", beta)
    return abs(difference) < beta


@elementwise("SmoothL1Loss")
def smooth_error(x: Value, target: Value, reduction: int, beta: Scalar, *, out: Layout | None) -> Value:
    size = abs(x - target)
    return reduced(
        graph.where(_is_near(size, beta), size * size / (2 * beta), size - beta / 2), reduction, out
    )


@elementwise("SmoothL1LossBackward")
def smooth_error_backward(gradient: Value, x: Value, target: Value, reduction: int, beta: Scalar) -> Value:
    difference = x - target
    is_linear = _is_near(difference, beta) | graph.is_nan(difference)
    return _chained(gradient, graph.where(is_linear, difference / beta, sign(difference)), reduction)


@elementwise("SoftMarginLoss", floats=True)
def soft_margin(x: Value, target: Value, reduction: int, *, out: Layout | None) -> Value:
    return reduced(_softplus(-x * target), reduction, out)


@elementwise("SoftMarginLossBackward")
def soft_margin_backward(gradient: Value, x: Value, target: Value, reduction: int) -> Value:
    return _chained(gradient, -target * graph.sigmoid(-x * target), reduction)


@elementwise("BinaryCrossEntropy")
def cross_entropy(
    x: Value, target: Value, weight: Value | None, reduction: int, *, out: Layout | None
) -> Value:
    """Binary cross entropy, with each logarithm clamped to at least -100.

    Unlike PyTorch, it gives NaN for a probability outside 0 to 1, and no error.
    """
    yes, no = (graph.maximum(each, -100) for each in (graph.log(x), graph.mapped(elementary.log1p, -x)))
    return reduced(affine((target - 1) * no - target * yes, weight), reduction, out)


@elementwise("BinaryCrossEntropyBackward")
def cross_entropy_backward(
    gradient: Value, x: Value, target: Value, weight: Value | None, reduction: int
) -> Value:
    return _chained(gradient, affine((x - target) / graph.maximum((1 - x) * x, 1e-12), weight), reduction)


@elementwise("BinaryCrossEntropyWithLogits")
def logit_cross_entropy(
    x: Value,
    target: Value,
    weight: Value | None,
    positive_weight: Value | None,
    reduction: int,
    *,
    out: Layout | None,
) -> Value:
    losses = (1 - target) * _softplus(x) + affine(target, positive_weight) * _softplus(-x)
    return reduced(affine(losses, weight), reduction, out)


@elementwise("BinaryCrossEntropyWithLogitsBackward")
def logit_cross_entropy_backward(
    gradient: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    positive_weight: Value | None,
    reduction: int,
) -> Value:
    slopes = (1 - target) * graph.sigmoid(x) - affine(target, positive_weight) * graph.sigmoid(-x)
    return _chained(gradient, affine(slopes, weight), reduction)


def _distribution(target: Value, is_logarithm: bool) -> tuple[Value, Value]:
    """The target's probabilities and their logarithms. log(0) is given as 0, so that 0 * log(0) is 0."""
    if is_logarithm:
        return graph.exp(target), target
    return target, graph.where(target == 0, 0, graph.log(target))


def _summed_to(x: Value, shape: Shape) -> Value:
    """A gradient, summed over the dims along which an operand of this shape was broadcast."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = [axis for axis, length in enumerate(padded) if length != x.shape[axis]]
    return graph.sum(x, axes).reshape(shape) if axes else x.reshape(shape)


@elementwise("KlDiv")
def divergence(x: Value, target: Value, reduction: int, is_logarithm: bool, *, out: Layout | None) -> Value:
    probability, logarithm = _distribution(target, is_logarithm)
    return reduced(probability * (logarithm - x), reduction, out, BATCH_MEAN)


@elementwise("KlDivBackward")
def divergence_backward(
    gradient: Value, x: Value, target: Value, reduction: int, is_logarithm: bool
) -> Value:
    slopes = -_distribution(target, is_logarithm)[0].broadcast_to(broadcast_shape(x.shape, target.shape))
    return _summed_to(_chained(gradient, slopes, reduction, BATCH_MEAN), x.shape)


@elementwise("KlDivTargetBackward")
def divergence_target_backward(
    gradient: Value, x: Value, target: Value, reduction: int, is_logarithm: bool
) -> Value:
    """The gradient for the target. A probability of 0 gets NaN."""
    probability, logarithm = _distribution(target, is_logarithm)
    slopes = logarithm - x + 1
    slopes = slopes * probability if is_logarithm else graph.where(target == 0, math.nan, slopes)
    return _summed_to(_chained(gradient, slopes, reduction, BATCH_MEAN), target.shape)
