"""Connectionist temporal classification (Graves and others, 2006): the loss and its gradient, through NumPy.

A sequence's *states* are its labels, with a blank before, between and after them.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from softcann import graph
from softcann.dtypes import int64
from softcann.errors import AclnnError
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.ops.checks import expect, expect_shape, fitted
from softcann.ops.operator import Outputs, operator
from softcann.views import Shape

Lengths = tuple[int, ...]


def _log_alpha(scores: Array, states: Array) -> Array:
    """The log probability of all paths that reach each state, as (1 + time, sequence, 2 + state).

    Row 0 is the time before the first step. The two leading columns are impossible states, so that each real
    one has two before it.
    """
    skip_costs = np.full(states.shape, -np.inf)  # a path may skip a blank only between different labels
    skip_costs[:, 3::2][states[:, 3::2] != states[:, 1:-2:2]] = 0
    table = np.full((len(scores) + 1, len(states), states.shape[1] + 2), -np.inf)
    table[0, :, 2] = 0
    for last, row, score in zip(table, table[1:], scores, strict=False):
        row[:, 2:] = np.logaddexp(np.logaddexp(last[:, 2:], last[:, 1:-1]), last[:, :-2] + skip_costs) + score
    return table


@dataclass(frozen=True)
class _Batch:
    """The sequences' lengths, and both passes over all sequences at once."""

    input_lengths: Lengths
    target_lengths: Lengths
    blank: int

    def _lattice(self, log_probs: Array, targets: Array) -> tuple[Array, Array, Array]:
        """Each sequence's states; and by time, sequence and state, the scores and where they are in use."""
        lengths, classes = np.array(self.target_lengths)[:, None], log_probs.shape[2]
        is_label = np.arange(lengths.max()) < lengths
        labels = targets[:, : lengths.max()][is_label] if targets.ndim == 2 else targets
        if len(wrong := labels[(labels < 0) | (labels >= classes)]):
            raise AclnnError(f"targets holds {wrong[0]}; expected a class from 0 to {classes - 1}.")
        states = np.full((len(lengths), 2 * lengths.max() + 1), self.blank)
        states[:, 1::2][is_label] = labels
        is_running = np.arange(len(log_probs))[:, None] < self.input_lengths
        is_used = is_running[..., None] & (np.arange(states.shape[1]) <= 2 * lengths)
        scores = log_probs[:, np.arange(len(states))[:, None], states].astype(np.float64)
        return states, np.where(is_used, scores, -np.inf), is_used

    def _losses(self, table: Array) -> Array:
        """Each sequence's loss. A path ends in the last label or in the blank after it."""
        sequences, last = np.arange(table.shape[1]), 2 + 2 * np.array(self.target_lengths)
        ends = table[self.input_lengths, sequences]
        return np.asarray(-np.logaddexp(ends[sequences, last], ends[sequences, last - 1]))

    def forward(self, log_probs: Array, targets: Array, shape: Shape) -> tuple[Array, Array]:
        """The losses, and log alpha in a shape of (sequence, time, state or more)."""
        states, scores, _ = self._lattice(log_probs, targets)
        table, log_alpha = _log_alpha(scores, states), np.full(shape, -np.inf)
        log_alpha[..., : states.shape[1]] = table[1:, :, 2:].swapaxes(0, 1)
        return self._losses(table), log_alpha

    def backward(
        self, log_probs: Array, targets: Array, losses: Array, log_alpha: Array, *, zeroes_infinity: bool
    ) -> Array:
        """The derivative of each loss by its log probabilities, as PyTorch defines it."""
        states, scores, is_used = self._lattice(log_probs, targets)
        (steps, count, classes), width = log_probs.shape, states.shape[1]
        # Log beta is log alpha of each sequence reversed within its own lengths. Reversing twice undoes that.
        times = (np.array(self.input_lengths) - 1 - np.arange(steps)[:, None]) % steps
        places = (2 * np.array(self.target_lengths)[:, None] - np.arange(width)) % width
        sequences = np.arange(count)[:, None]
        reversal = times[..., None], sequences, places
        table = _log_alpha(scores[reversal], states[sequences, places])
        log_paths = log_alpha[..., :width].swapaxes(0, 1) + table[1:, :, 2:][reversal]
        shares = np.where(is_used, np.exp(log_paths - scores + losses), 0)
        cells = np.arange(steps * count).reshape(steps, count, 1) * classes + states
        by_class = np.bincount(cells.ravel(), shares.ravel(), log_probs.size).reshape(log_probs.shape)
        slopes = np.where(
            np.isfinite(losses - log_probs), np.exp(log_probs, dtype=np.float64) - by_class, np.nan
        )
        is_dropped = zeroes_infinity & (self._losses(table) == np.inf)
        return np.where(is_used[..., :1] & ~is_dropped[:, None], slopes, 0)


def _checked(log_probs: Value, targets: Value, batch: _Batch) -> tuple[Value, Value]:
    """The log probabilities as (T, N, C), and the targets as int64."""
    expect(
        log_probs.ndim in (2, 3), f"logProbs has shape {list(log_probs.shape)}; expected (T, N, C) or (T, C)."
    )
    log_probs = log_probs.unsqueeze(1) if log_probs.ndim == 2 else log_probs
    (steps, count, classes), inputs, labels = log_probs.shape, batch.input_lengths, batch.target_lengths
    expect(0 <= batch.blank < classes, f"blank is {batch.blank}; expected a class from 0 to {classes - 1}.")
    expect(len(inputs) == len(labels) == count, f"expected {count} input lengths and as many target lengths.")
    expect(
        all(0 <= each <= steps for each in inputs), f"inputLengths is {list(inputs)}; expected 0 to {steps}."
    )
    is_padded = targets.ndim == 2 and targets.shape[0] == count and max(labels, default=0) <= targets.shape[1]
    expect(
        min(labels, default=0) >= 0 and (is_padded or targets.shape == (sum(labels),)),
        f"targets has shape {list(targets.shape)}, which does not hold the lengths {list(labels)}. "
        "Pass a row for each sequence, or all of them joined.",
    )
    return log_probs, targets.converted(int64)


def _table_shape(log_probs: Value, target_lengths: Lengths, given: Shape) -> Shape:
    """The shape of log alpha, whose last dim a caller may pad."""
    return log_probs.shape[1], log_probs.shape[0], max((2 * max(target_lengths, default=0) + 1, *given[2:]))


@operator("CtcLoss")
def ctc_loss(
    log_probs: Value,
    targets: Value,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int,
    zeroes_infinity: bool,
    *,
    outputs: Outputs,
) -> tuple[Value, Value]:
    """The losses and log alpha. With `zeroInfinity`, an impossible target has the loss 0 and no gradient."""
    batch = _Batch(input_lengths, target_lengths, blank)
    log_probs, targets = _checked(log_probs, targets, batch)
    shape = _table_shape(log_probs, target_lengths, outputs[1].shape if outputs[1] else ())
    results = [(log_probs.dtype, shape[:1]), (log_probs.dtype, shape)]
    losses, log_alpha = graph.numpy_calls(partial(batch.forward, shape=shape), [log_probs, targets], results)
    losses = graph.where(losses == np.inf, 0, losses) if zeroes_infinity else losses
    return fitted(losses, outputs[0]), log_alpha


@operator("CtcLossBackward")
def ctc_loss_backward(
    gradient: Value,
    log_probs: Value,
    targets: Value,
    input_lengths: Lengths,
    target_lengths: Lengths,
    losses: Value,
    log_alpha: Value,
    blank: int,
    zeroes_infinity: bool,
) -> Value:
    batch = _Batch(input_lengths, target_lengths, blank)
    scores, targets = _checked(log_probs, targets, batch)
    expect_shape("logAlpha", log_alpha, _table_shape(scores, target_lengths, log_alpha.shape))
    gradient, losses = (each.reshape((scores.shape[1], 1)) for each in (gradient, losses))
    backward = partial(batch.backward, zeroes_infinity=zeroes_infinity)
    slopes = graph.numpy_call(backward, [scores, targets, losses, log_alpha], scores.dtype, scores.shape)
    return (slopes * gradient).reshape(log_probs.shape)
