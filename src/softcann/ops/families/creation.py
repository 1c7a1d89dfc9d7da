"""Tensors that are made from a few numbers: ranges, identities and one-hot codes."""

import numpy as np

from softcann import graph
from softcann.dtypes import float64, int64
from softcann.graph import Value
from softcann.ops.checks import expect, fitted, given_output
from softcann.ops.operator import operator
from softcann.views import Layout


@operator("Arange", "Range")
def arange(start: Value, end: Value, step: Value, *, out: Layout | None) -> Value:
    """`start + i * step` for each element of `out`, computed in 64 bits and rounded once."""
    out = given_output(out)
    start, end, step = (
        each.converted(int64 if out.dtype.is_integer else float64) for each in (start, end, step)
    )
    graph.require(
        ((step > 0) & (start <= end)) | ((step < 0) & (start >= end)),
        "step is {}, which does not lead from start to end. Give it the sign of end - start.",
        step,
    )
    return (start + graph.arange(out.size, step.dtype) * step).converted(out.dtype).reshape(out.shape)


def _evenly_spaced(start: Value, end: Value, steps: int) -> Value:
    """`steps` float64 values from start to end. Each half counts from its own end, so both are exact."""
    expect(steps >= 0, f"steps is {steps}. Pass 0 or more.")
    start, end, at = start.converted(float64), end.converted(float64), graph.arange(steps, float64)
    if steps == 1:
        return start.reshape([1])
    step = (end - start) / (steps - 1)
    return graph.where(at < steps // 2, start + at * step, end - (steps - 1 - at) * step)


@operator("Linspace")
def linspace(start: Value, end: Value, steps: int, *, out: Layout | None) -> Value:
    dtype = given_output(out).dtype
    if dtype.is_integer:
        start, end = start.converted(int64), end.converted(int64)
    return fitted(_evenly_spaced(start, end, steps).converted(dtype), out)


@operator("LogSpace")
def logspace(start: Value, end: Value, steps: int, base: Value, *, out: Layout | None) -> Value:
    powers = graph.numpy_call(np.power, [base, _evenly_spaced(start, end, steps)], float64, (steps,))
    return fitted(powers.converted(given_output(out).dtype), out)


@operator("Eye")
def eye(rows: int, columns: int, *, out: Layout | None) -> Value:
    expect(min(rows, columns) >= 0, f"n is {rows} and m is {columns}. Pass 0 or more for each.")
    return _with_diagonal(graph.zeros((rows, columns), given_output(out).dtype), graph.full((), 1, int64))


def _with_diagonal(x: Value, fill: Value, blocks: int = 1, first_row: int = 0) -> Value:
    """`x` with its diagonal filled, in each of some blocks of rows that lie one row apart."""
    length = min(x.shape[0] - first_row, *x.shape[1:])
    steps = [{0: length + 1}, dict.fromkeys(range(x.ndim), 1)]
    return graph.updated(x, lambda whole: whole.affine_view((blocks, length), steps, {0: first_row}), fill)


@operator("InplaceFillDiagonal")
def fill_diagonal(x: Value, fill: Value, wrap: bool) -> Value:
    expect(
        x.ndim == 2 or (x.ndim > 2 and len(set(x.shape)) == 1),
        f"selfRef has shape {list(x.shape)}; expected a matrix, or more dims of one length.",
    )
    if not wrap or x.shape[0] <= x.shape[1]:
        return _with_diagonal(x, fill)
    blocks, spare_rows = divmod(x.shape[0], x.shape[1] + 1)
    return _with_diagonal(_with_diagonal(x, fill, blocks), fill, first_row=x.shape[0] - spare_rows)


@operator("OneHot")
def one_hot(x: Value, classes: int, on: Value, off: Value, axis: int) -> Value:
    """One-hot codes of the classes in `x`. Only the first elements of `onValue` and `offValue` are used.

    Unlike PyTorch, it takes a class that is out of range, and gives it `offValue` everywhere.
    """
    least = 0 if x.size else 1
    expect(classes >= least, f"numClasses is {classes}. Pass {least} or more.")
    expect(-1 <= axis <= x.ndim, f"axis is {axis}, but shape {list(x.shape)} takes -1 to {x.ndim}.")
    expect(on.size and off.size, "onValue or offValue is empty. Give each an element.")
    labels = x.unsqueeze(axis).converted(int64)
    is_on = labels == graph.positions((classes,) * labels.ndim, axis)
    return graph.where(is_on, on[(0,) * on.ndim], off[(0,) * off.ndim])
