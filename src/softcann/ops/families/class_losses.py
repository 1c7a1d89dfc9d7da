"""Losses over a score for each class."""

import math
from operator import or_

from softcann import graph
from softcann.dtypes import bool_, float64, int64
from softcann.graph import Value
from softcann.ops.checks import expect, expect_shape, fitted
from softcann.ops.families.indexing import with_a_dim
from softcann.ops.families.losses import MEAN, NONE, SUM, reduced
from softcann.ops.families.searching import insertion_places
from softcann.ops.families.softmax import log_softmax
from softcann.ops.families.sorting import order
from softcann.ops.operator import Outputs, operator


def _targets(x: Value, target: Value, weight: Value, ignored: Value) -> tuple[int, Value, Value, Value]:
    """The class axis, and in x's rank each target's class, its weight, and whether it counts."""
    expect(x.ndim, "self has no dims; expected (C) or (N, C, ...).")
    axis = min(x.ndim - 1, 1)
    expect_shape("weight", weight, (x.shape[axis],))
    target = target.reshape(()) if x.ndim == 1 else target
    expect_shape("target", target, x.shape[:axis] + x.shape[axis + 1 :])
    target = target.converted(int64).unsqueeze(axis)
    counts = target != ignored
    classes = graph.checked_index(
        graph.where(counts, target, 0), x.shape[axis], "target", from_end=False
    ).stored()
    return axis, classes, graph.where(counts, graph.take(weight, 0, classes), 0), counts


@operator("NLLLoss", "NLLLoss2d")
def negative_log_likelihood(
    x: Value, target: Value, weight: Value, reduction: int, ignored: Value, *, outputs: Outputs
) -> tuple[Value, Value]:
    """The loss, and the total weight of the targets that count.

    Unlike PyTorch, it needs a weight.
    """
    axis, classes, weights, counts = _targets(x, target, weight, ignored)
    losses = graph.where(counts, -graph.gather(x, {axis: classes}) * weights, 0).squeeze([axis])
    total_weight = reduced(weights, SUM, None)
    loss = (
        reduced(losses, SUM, None) / total_weight if reduction == MEAN else reduced(losses, reduction, None)
    )
    return fitted(loss, outputs[0]), fitted(total_weight, outputs[1])


@operator("NLLLossBackward", "NLLLoss2dBackward")
def negative_log_likelihood_backward(
    gradient: Value,
    x: Value,
    target: Value,
    weight: Value,
    reduction: int,
    ignored: Value,
    total_weight: Value,
) -> Value:
    axis, classes, weights, counts = _targets(x, target, weight, ignored)
    expect(
        reduction in (NONE, MEAN, SUM), f"reduction is {reduction}; expected 0 (none), 1 (mean) or 2 (sum)."
    )
    gradient = gradient.reshape(classes.shape if reduction == NONE else ())
    gradient = gradient / total_weight.reshape(()) if reduction == MEAN else gradient
    return graph.scatter(
        graph.zeros(x.shape, x.dtype), {axis: classes}, graph.where(counts, -weights * gradient, 0)
    )


@operator("SoftmaxCrossEntropyWithLogits")
def softmax_cross_entropy(x: Value, labels: Value) -> tuple[Value, Value]:
    """Each row's loss, and its gradient."""
    expect(
        x.ndim == labels.ndim == 2, f"features and labels have ranks {x.ndim} and {labels.ndim}; expected 2."
    )
    x = x.broadcast_to((x + labels).shape)
    logarithms = log_softmax(x, 1)
    losses = -graph.sum(labels * logarithms, [1]).squeeze([1])
    return losses.labelled(x.dtype), (graph.exp(logarithms) - labels).labelled(x.dtype)


def _hinge_sums(scores: Value, picked: Value) -> Value:
    """For each picked score, the sum of max(0, 1 - picked + score) over its row of `scores`, in float64.

    Only the scores above `picked - 1` count. Sorting puts those at the end, so no row is read once per label.
    """
    axis, length = scores.ndim - 1, scores.shape[-1]
    rising = graph.gather(scores, {axis: order(scores, axis, length)}).converted(float64).stored()
    tail_sums = graph.cumsum(rising[..., ::-1], axis)[..., ::-1]
    threshold = (picked.converted(float64) - 1).stored()
    first = insertion_places(rising, threshold, right=True).stored()
    sums = graph.gather(tail_sums, {axis: first}) - (length - first) * threshold
    return graph.where((first < length) | graph.is_nan(threshold), sums, 0)


@operator("MultilabelMarginLoss")
def multilabel_margin(x: Value, target: Value, reduction: int, *, outputs: Outputs) -> tuple[Value, Value]:
    """The multi-label hinge loss, and which classes are targets.

    A row of `target` lists its classes, up to the first -1.
    """
    expect(x.ndim <= 2, f"self has shape {list(x.shape)}; expected (C) or (N, C).")
    scores = with_a_dim(x)
    listed = with_a_dim(target)
    expect_shape("target", listed, scores.shape)
    axis, count = scores.ndim - 1, scores.shape[-1]
    graph.require(
        (listed >= -1) & (listed < count), f"target holds {{}}; expected -1 to {count - 1}.", listed
    )
    counts = ~graph.scan(listed < 0, axis, or_, False).stored()
    is_target = graph.scatter(graph.zeros(scores.shape, bool_), {axis: listed}, counts, or_)
    picked = graph.gather(scores, {axis: listed})
    margins = _hinge_sums(graph.where(is_target, -math.inf, scores), picked)
    losses = graph.sum(graph.where(counts, margins, 0), [axis]).squeeze([axis]) / count
    losses = losses.held_in(x.widened().dtype).labelled(x.dtype)
    return reduced(losses, reduction, outputs[0]), fitted(is_target.converted(x.dtype), outputs[1])
