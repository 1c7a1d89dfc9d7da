"""Attention and its gradient, in blocks of queries, so that memory grows linearly with the sequence.

Tensors have five axes: batch, key head, query head within that key head's group, position and feature. Keys
and values have the length 1 on the third, so a group shares them without a copy.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from softcann import graph
from softcann.backends.attention import TokenAttention
from softcann.dtypes import DType, float32, named
from softcann.graph import Value, matmul
from softcann.graph.promotion import computed_in
from softcann.kernels.attention import LOWEST_PEAK, MOST_FEATURES
from softcann.ops.attention.masks import Mask
from softcann.ops.blocks import Block, Interleaved, blocks
from softcann.ops.checks import expect_few_blocks
from softcann.views import Layout, Shape

_BLOCK_QUERIES = 128  # enough for a product to run at full speed; few enough to skip most of a causal mask
_BLOCK_SCORES = 1 << 21  # 8 MiB, which stay in the last level of cache
_TOKEN_KEYS = 4096  # beyond, products share the keys among more threads, and planning them hardly counts
_TOKEN_DTYPES = named("float16 bfloat16 float32")
_ALL = slice(None)


class Rows(NamedTuple):
    """Attention's output, with each row's largest score and its sum of exponentials."""

    output: Value
    peak: Value
    total: Value


class _Tile(NamedTuple):
    """One block of the scores, as slices into the queries, the keys and the scores."""

    queries: Block
    keys: Block
    scores: Block


def _normalised(x: Value, total: Value) -> Value:
    """Each row divided by its total. A row whose keys are all hidden has the total 0, and gives zeros."""
    return x * graph.where(total == 0, 0, 1 / total)


def _token_job(outputs: Sequence[Layout], inputs: Sequence[Layout], names: Sequence[str]) -> TokenAttention:
    return TokenAttention(*outputs, **dict(zip(names, inputs, strict=True)))


@dataclass(frozen=True, eq=False)
class Attention:
    """`dropout(softmax(mask(scale * query @ key.T + bias))) @ value`, over sequences of one length."""

    query: Value
    key: Value
    value: Value
    scale: Value
    mask: Mask
    bias: Value | None = None  # in the shape of the scores
    dropout: Value | None = None  # the same: the factor of each probability

    @property
    def _dtype(self) -> DType:
        return computed_in(self.query.dtype)

    def _tiles(self) -> Iterator[_Tile]:
        *outer, group, length, _ = self.query.shape
        block_scores = group * min(length, _BLOCK_QUERIES) * max(self.key.shape[3], 1)
        head_blocks = math.ceil(math.prod(outer) * min(block_scores / _BLOCK_SCORES, 1))
        expect_few_blocks(head_blocks * math.ceil(length / _BLOCK_QUERIES))
        for (rows,) in blocks((length,), _BLOCK_QUERIES):
            columns = self.mask.visible(rows, self.key.shape[3])
            scores = group * (rows.stop - rows.start) * (columns.stop - columns.start)
            for heads in blocks(tuple(outer), _BLOCK_SCORES // max(scores, 1)):
                yield _Tile((*heads, _ALL, rows), (*heads, _ALL, columns), (*heads, _ALL, rows, columns))

    def _scores(self, tile: _Tile) -> Value:
        keys = self.key[tile.keys].swapaxes(3, 4)
        scores = matmul(self.query[tile.queries], keys, self._dtype) * self.scale
        if self.bias is not None:
            scores += self.bias[tile.scores]
        hidden = self.mask.hidden(tile.scores)
        return scores if hidden is None else graph.where(hidden, -math.inf, scores)

    def _dropped(self, x: Value, tile: _Tile) -> Value:
        return x if self.dropout is None else x * self.dropout[tile.scores]

    def _rows(self, tile: _Tile) -> Rows:
        scores = self._scores(tile)
        peak = graph.maximum(graph.peak(scores, [4]), LOWEST_PEAK).stored()
        powers = graph.exp(scores - peak).stored()
        weighted = matmul(self._dropped(powers, tile), self.value[tile.keys], self._dtype)
        total = graph.sum(powers, [4]).stored()
        return Rows(_normalised(weighted, total), peak, total)

    @property
    def _is_one_token(self) -> bool:
        """Whether the fused kernel for one query applies. Being one pass, it is quick to plan."""
        (*_, queries, features), keys = self.query.shape, self.key.shape[3]
        return (
            queries == 1
            and self.query.size > 0
            and 0 < keys <= _TOKEN_KEYS
            and features == self.value.shape[4] <= MOST_FEATURES
            and self.dropout is None
            and all(x.held in _TOKEN_DTYPES for x in (self.query, self.bias) if x is not None)
        )

    def _one_token(self, shapes: Sequence[Shape]) -> Rows:
        inputs = {"query": self.query, "key": self.key, "value": self.value, "scale": self.scale}
        if self.bias is not None:
            inputs["bias"] = self.bias
        if (
            hidden := self.mask.hidden((_ALL, _ALL, _ALL, slice(0, 1), slice(0, self.key.shape[3])))
        ) is not None:
            inputs["hidden"] = hidden.in_memory().broadcast_to((*self.query.shape[:4], self.key.shape[3]))
        job = partial(_token_job, names=tuple(inputs))
        return Rows(*graph.call(job, list(inputs.values()), [(float32, shape) for shape in shapes]))

    def forward(self) -> Rows:
        lines = self.query.shape[:4]
        shapes: list[Shape] = [(*lines, self.value.shape[4]), (*lines, 1), (*lines, 1)]
        if self._is_one_token:
            return self._one_token(shapes)
        tiles = [*self._tiles()]
        if len(tiles) <= 1:
            return self._rows(*tiles) if tiles else Rows(*(graph.zeros(each, self._dtype) for each in shapes))
        results = Interleaved(*shapes)
        for tile in tiles:
            for number, value in enumerate(self._rows(tile)):
                results.write(number, tile.queries, value)
        return Rows(*results.finished())

    def backward(self, gradient: Value, output: Value, peak: Value, total: Value) -> tuple[Value, ...]:
        """The gradients of the query, the key and the value, from what the forward pass gave."""
        results = Interleaved(self.query.shape, self.key.shape, self.value.shape)
        for number, x in enumerate((self.key, self.value), 1):
            results.write(number, (), graph.zeros(x.shape, self._dtype))
        expected = graph.sum(gradient.widened() * output, [4]).stored()
        for tile in self._tiles():
            rows, incoming = tile.queries, gradient[tile.queries]
            shares = _normalised(graph.exp(self._scores(tile) - peak[rows]), total[rows]).stored()
            of_shares = matmul(incoming, self.value[tile.keys].swapaxes(3, 4), self._dtype)
            of_scores = (shares * (self._dropped(of_shares, tile) - expected[rows]) * self.scale).stored()
            results.write(0, rows, matmul(of_scores, self.key[tile.keys], self._dtype))
            results.write(1, tile.keys, self._per_key(of_scores, self.query[rows]), operator.add)
            results.write(2, tile.keys, self._per_key(self._dropped(shares, tile), incoming), operator.add)
        return tuple(results.finished())

    def _per_key(self, weights: Value, rows: Value) -> Value:
        """For each key, the weighted sum of rows over all the queries of its group."""
        merged = (*rows.shape[:2], 1, rows.shape[2] * rows.shape[3])
        weights, rows = (x.reshape((*merged, x.shape[4])) for x in (weights, rows))
        return matmul(weights.swapaxes(3, 4), rows, self._dtype)
