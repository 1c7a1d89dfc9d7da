"""Looking up rows of a table, one by one or in bags."""

import math
from operator import add

import numpy as np

from softcann import graph
from softcann.dtypes import float64, int64
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.ops.checks import expect, expect_shape
from softcann.ops.families.searching import insertion_places
from softcann.ops.operator import Outputs, operator

_SUM, _MEAN = 0, 1  # any other mode takes the maximum


def _checked_rows(table: Value, indices: Value, *, from_end: bool = False) -> Value:
    expect(table.ndim == 2, f"the table has shape {list(table.shape)}; expected two dims.")
    return graph.checked_index(indices, table.shape[0], "indices", from_end=from_end)


@operator("Embedding")
def embedding(weight: Value, indices: Value) -> Value:
    return graph.take(weight, 0, _checked_rows(weight, indices))


@operator("EmbeddingDenseBackward")
def embedding_backward(gradient: Value, indices: Value, rows: int, padding: int, by_frequency: bool) -> Value:
    """The table's gradient. A negative `paddingIdx`, read as a signed number, names no row."""
    expect(
        gradient.ndim and math.prod(gradient.shape[:-1]) == indices.size,
        f"grad has shape {list(gradient.shape)}; expected a row for each of {indices.size} indices.",
    )
    total = graph.zeros((rows, gradient.shape[-1]), gradient.dtype)
    index = _checked_rows(total, indices.converted(int64).reshape([indices.size, 1]))
    update = gradient.reshape([indices.size, total.shape[1]])
    if by_frequency:
        zero, one = graph.full((), 0, int64), graph.full((), 1, int64)
        update = update / graph.scattered_totals((rows, 1), {0: index}, zero, one, add)
    if padding < rows:
        update = graph.where(index == padding, 0, update)
    return graph.accumulate(total, {0: index}, update, add)


def _row_norms(rows: Array, order: Array) -> Array:
    norms: Array = np.linalg.norm(rows.astype(np.float64), float(order), axis=1, keepdims=True)
    return norms


@operator("EmbeddingRenorm")
def embedding_renorm(weight: Value, indices: Value, limit: Value, order: Value) -> Value:
    index = _checked_rows(weight, indices, from_end=True).reshape([indices.size, 1])
    rows = graph.gather(weight, {0: index}).stored()
    norms = graph.numpy_call(_row_norms, [rows, order], float64, index.shape)
    scales = graph.where(norms > limit, limit / (norms + 1e-7), 1)
    return graph.scatter(weight, {0: index}, rows * scales.converted(rows.widened().dtype))


def _bag_numbers(offsets: Value, count: int) -> Value:
    """The bag of each of `count` indices: the last offset that is not after it."""
    offsets = offsets.reshape([offsets.size]).converted(int64)
    message = f"offsets must start at 0, never fall, and stay within the {count} indices."
    graph.require((offsets[:1] == 0) & (offsets[-1:] <= count), message)
    graph.require(offsets[:-1] <= offsets[1:], message)
    return (insertion_places(offsets, graph.arange(count), right=True) - 1).stored()


def _bag_maxima(rows: Value, index: Value, bag: Value, is_used: Value, bags: int) -> tuple[Value, Value]:
    """Each bag's largest values, and the first of its indices that has each."""
    count, shape = rows.shape[0], (bags, rows.shape[1])
    lowest = graph.full(shape, -math.inf, rows.dtype)
    maxima = graph.scatter(lowest, {0: bag}, graph.where(is_used, rows, -math.inf), graph.maximum)
    is_largest = is_used & ((rows == graph.gather(maxima, {0: bag})) | graph.is_nan(rows))
    places = graph.where(is_largest, graph.positions(rows.shape, 0), count)
    first = graph.scatter(graph.full(shape, count, int64), {0: bag}, places, graph.minimum)
    return maxima, graph.gather(index, {0: first})


@operator("EmbeddingBag")
def embedding_bag(
    weight: Value,
    indices: Value,
    offsets: Value,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    factors: Value | None,
    has_last_offset: bool,
    padding: int,
    *,
    outputs: Outputs,
) -> tuple[Value, Value | None, Value, Value]:
    """The sum, mean or maximum of each bag of rows, with what its gradient needs.

    `scaleGradByFreq` and `sparse` concern only the gradient. An empty `offset2bag` is left alone.
    """
    expect(indices.ndim <= 1 and offsets.ndim <= 1, "indices and offsets must be vectors. Flatten them.")
    expect(offsets.size >= has_last_offset, "offsets is empty, so it has no last offset. Pass one.")
    expect(factors is None or mode == _SUM, f"perSampleWeights needs mode 0 (sum), not {mode}.")
    count, bags = indices.size, offsets.size - has_last_offset
    index = _checked_rows(weight, indices.converted(int64).reshape([count, 1]))
    numbers = _bag_numbers(offsets, count)
    bag, rows = numbers[:, None], graph.gather(weight, {0: index}).widened()
    is_used = (index != padding) & (bag < bags)
    sizes = graph.scatter(graph.full((bags, 1), 0, int64), {0: bag}, is_used.converted(int64), add)
    if factors is not None:
        expect_shape("perSampleWeights", factors, (count,))
        rows *= factors[:, None]
    if mode in (_SUM, _MEAN):
        zeros = graph.full((bags, weight.shape[1]), 0, rows.dtype)
        total = graph.scatter(zeros, {0: bag}, graph.where(is_used, rows, 0), add)
        result = total / graph.maximum(sizes, 1) if mode == _MEAN else total
        chosen = graph.zeros(outputs[3].shape if outputs[3] else (bags,), int64)
    else:
        result, chosen = (
            graph.where(sizes > 0, each, 0) for each in _bag_maxima(rows, index, bag, is_used, bags)
        )
    # On 950, bagSize has an entry for the last offset too.
    spare = has_last_offset and outputs[2] is not None and outputs[2].size == offsets.size
    is_skipped = outputs[1] is not None and not outputs[1].size
    return (
        result.labelled(weight.dtype),
        None if is_skipped else numbers,
        graph.padded(sizes[:, 0], [(0, spare)]),
        chosen,
    )
