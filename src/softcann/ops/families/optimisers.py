"""Fused optimiser steps, and the loss scaling of mixed-precision training."""

from softcann import graph
from softcann.dtypes import float32
from softcann.graph import Value
from softcann.kernels import elementary
from softcann.ops.checks import expect, expect_shape
from softcann.ops.families.comparisons import is_finite
from softcann.ops.families.selection import single
from softcann.ops.operator import operator


def _bias_correction(beta: Value, steps_taken: Value) -> Value:
    """1 / (1 - beta^t) for the coming step t, computed once for the whole tensor."""
    correction = 1 - graph.mapped(elementary.power, beta, steps_taken.converted(beta.dtype) + 1)
    return (1 / correction).converted(float32).stored()


@operator("ApplyAdamWV2")
def adamw(
    weight: Value,
    mean: Value,
    variance: Value,
    largest_variance: Value | None,
    gradient: Value,
    step: Value,
    rate: Value,
    beta1: Value,
    beta2: Value,
    decay: Value,
    epsilon: Value,
    amsgrad: bool,
    maximize: bool,
) -> tuple[Value, Value, Value, Value | None]:
    """One step of AdamW.

    Unlike PyTorch's fused step, `step` counts the steps before this one.
    """
    expect(largest_variance is not None or not amsgrad, "amsgrad needs maxGradNormOptionalRef. Pass it.")
    for name, each in {"mRef": mean, "vRef": variance, "grad": gradient}.items():
        expect_shape(name, each, weight.shape)
    step, gradient = single("step", step), (-gradient if maximize else gradient).widened()
    mean = beta1 * mean + (1 - beta1) * gradient
    variance = beta2 * variance + (1 - beta2) * gradient * gradient
    largest = None
    if amsgrad and largest_variance is not None:
        largest = graph.maximum(largest_variance, variance).stored()  # before the variance is replaced
    spread = graph.sqrt((variance if largest is None else largest) * _bias_correction(beta2, step)) + epsilon
    weight = weight * (1 - rate * decay) - rate * _bias_correction(beta1, step) * mean / spread
    return weight, mean, variance, largest


@operator("FusedSgd")
def sgd(
    weight: Value,
    gradient: Value,
    velocity: Value | None,
    scale: Value | None,
    decay: Value,
    momentum: Value,
    rate: Value,
    dampening: Value,
    nesterov: bool,
    maximize: bool,
    is_first_step: bool,
) -> tuple[Value, Value | None, Value | None]:
    """One step of SGD with momentum. With a `scale`, the gradients are first divided by it in place."""
    expect_shape("a member of gradsRef", gradient, weight.shape)
    if scale is not None:
        gradient = gradient / single("gradScaleOptional", scale)
    move = (-gradient if maximize else gradient) + decay * weight
    if velocity is not None:
        # Stored, because a weight and its velocity each need the other's old value.
        velocity = (move if is_first_step else momentum * velocity + (1 - dampening) * move).stored()
        move = move + momentum * velocity if nesterov else velocity
    return weight - rate * move, None if scale is None else gradient, velocity


@operator("ForeachNonFiniteCheckAndUnscale", writes_last_first=True)
def unscale(gradient: Value, found: Value, inverse_scale: Value) -> tuple[Value, Value]:
    """Unscale the gradients in place, and set `foundInf` if any is not finite."""
    single("foundInf", found)
    is_clean = graph.all(is_finite(gradient), range(gradient.ndim)).reshape(()).stored()
    return gradient * single("invScale", inverse_scale), graph.where(is_clean, found, 1)


@operator("AmpUpdateScale")
def update_scale(
    scale: Value, good_steps: Value, found: Value, growth: Value, backoff: Value, interval: Value
) -> tuple[Value, Value]:
    """The next loss scale and count of good steps.

    The scale shrinks after an overflow, and grows after `interval` good steps if it stays finite.
    """
    single("currentScale", scale)
    has_overflowed, count = graph.truth(single("foundInf", found)), single("growthTracker", good_steps) + 1
    is_due, grown = count == interval, (scale * growth).rounded()
    kept = graph.where(is_due & is_finite(grown), grown, scale)
    next_count = graph.where(has_overflowed | is_due, 0, count)
    return graph.where(has_overflowed, scale * backoff, kept), next_count.reshape(good_steps.shape)
