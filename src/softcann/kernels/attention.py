"""Attention for one query a head, as when a model generates a token: one pass over the keys and values.

This is online softmax. A work unit is some query heads that share a key head. It takes a register's worth of
keys at a time, and keeps for each head the largest score so far (its *peak*), with the sum of exponentials
(its *total*) and the weighted values relative to that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np

from softcann.kernels.counts import divide_up
from softcann.kernels.elementary import exp
from softcann.kernels.floats import code_type
from softcann.kernels.function import new_kernel
from softcann.kernels.products.arithmetic import LANE_BYTES, word_lanes
from softcann.kernels.products.decoding import to_float32
from softcann.kernels.products.matrices import Matrix, Storage
from softcann.kernels.products.units import Unit
from softcann.kernels.shuffles import reduce_lanes
from softcann.kernels.target import Target
from softcann.kernels.vector import F32, F64, S32, Vector, where

MOST_HEADS = 16  # in a unit
MOST_FEATURES = 512
LOWEST_PEAK = float(np.finfo(np.float32).min)  # being finite, it keeps a wholly hidden row from becoming NaN


@dataclass(frozen=True)
class OneQuery:
    """The attention kernel. Its `Grid` has heads for rows, keys for columns and features for depth."""

    operands: tuple[tuple[str, Storage], ...]  # named as the job's fields

    @property
    def name(self) -> str:
        return f"attention_to_{dict(self.operands)['key'].dtype}"

    def build(self, target: Target, name: str) -> Any:
        function = new_kernel(target, name)
        _Tracer(Unit(function, len(self.operands)), self.operands).trace()
        return function.module


def _sum_of_each(registers: Sequence[Vector]) -> Vector:
    """Lane i is the sum of register i."""
    even, odd = (range(start, 2 * registers[0].lanes, 2) for start in (0, 1))
    while len(registers) > 1:
        pairs = zip(registers[::2], registers[1::2], strict=True)
        registers = [first.shuffle(even, second) + first.shuffle(odd, second) for first, second in pairs]
    return registers[0]


class _Tracer:
    def __init__(self, unit: Unit, operands: Sequence[tuple[str, Storage]]) -> None:
        self.unit, self.function, self.lanes = unit, unit.function, word_lanes(unit.function.target)
        (heads, keys, features), one = unit.sizes[:3], self.function.constant(1)
        shapes = dict.fromkeys(("output", "query"), (heads, features))
        shapes |= dict.fromkeys(("key", "value"), (keys, features))
        shapes |= dict.fromkeys(("bias", "hidden"), (heads, keys))
        self.matrices = {
            name: unit.matrix(number, storage, shapes.get(name, (heads, one)))
            for number, (name, storage) in enumerate(operands)
        }
        self.scale = self.matrices["scale"].code_at(0, 0).view(F64).to(F32).splat(self.lanes)
        self.parts = divide_up(features, self.lanes)
        # For each head: its query and its weighted values, and a register each for its peak and its total.
        self.queries, self.weighted = (
            self.function.reserve_lines(LANE_BYTES * MOST_HEADS * MOST_FEATURES) for _ in range(2)
        )
        self.peaks, self.totals = (
            self.function.reserve_lines(LANE_BYTES * MOST_HEADS * self.lanes) for _ in range(2)
        )

    def _number(self, value: float) -> Vector:
        return self.function.constant(value, F32, self.lanes)

    def _load(self, address: Vector) -> Vector:
        return self.function.load(address, F32, self.lanes)

    def _at(self, table: Vector, head: Vector, part: Vector | None = None) -> Vector:
        """The address of a head's register in one of the tables on the stack."""
        return table + (head if part is None else head * self.parts + part) * (LANE_BYTES * self.lanes)

    def _lines(self, matrix: Matrix, first: Vector, part: Vector, count: int) -> list[Vector]:
        """A register from each of some rows, with zeros past the matrix's edges."""
        address, pitch = matrix.window(first, part * self.lanes, count, self.lanes)
        dtype = matrix.storage.dtype
        return [
            to_float32(self.function.load(address + pitch * line, code_type(dtype), self.lanes), dtype)
            for line in range(count)
        ]

    def trace(self) -> None:
        function, unit, lanes = self.function, self.unit, self.lanes
        with function.count(0, unit.rows) as head:
            function.store(self._at(self.peaks, head), self._number(LOWEST_PEAK))
            function.store(self._at(self.totals, head), self._number(0))
            with function.count(0, self.parts) as part:
                (query,) = self._lines(self.matrices["query"], unit.row + head, part, 1)
                function.store(self._at(self.queries, head, part), query)
                function.store(self._at(self.weighted, head, part), self._number(0))
        tiles = divide_up(unit.sizes.columns, lanes)
        with function.count(0, tiles) as tile, function.count(0, unit.rows) as head:
            self._accumulate(head, tile * lanes, self._scores(head, tile * lanes))
        with function.count(0, unit.rows) as head:
            self._write(head)
        function.finish()

    def _scores(self, head: Vector, first: Vector) -> Vector:
        """A head's scores for the keys from `first` on. Hidden keys, and those past the end, get -inf."""
        function, lanes, row = self.function, self.lanes, self.unit.row + head
        sums = [function.variable(self._number(0)) for _ in range(lanes)]
        with function.count(0, self.parts) as part:
            query = self._load(self._at(self.queries, head, part))
            for total, key in zip(sums, self._lines(self.matrices["key"], first, part, lanes), strict=True):
                total.set(key.multiply_add(query, total.get()))
        scores = _sum_of_each([total.get() for total in sums]) * self.scale
        if bias := self.matrices.get("bias"):
            scores += to_float32(bias.codes_from(row, first, lanes), bias.storage.dtype)
        remaining = (self.unit.sizes.columns - first).at_most(lanes).to(S32).splat(lanes)
        is_hidden = function.constants(range(lanes), S32) >= remaining
        if hidden := self.matrices.get("hidden"):
            is_hidden |= hidden.codes_from(row, first, lanes).differs(0)
        return where(is_hidden, self._number(-math.inf), scores)

    def _accumulate(self, head: Vector, first: Vector, scores: Vector) -> None:
        """Add some keys' scores and values to a head's state, which is rescaled to the new peak."""
        function, lanes = self.function, self.lanes
        peak_at, total_at = self._at(self.peaks, head), self._at(self.totals, head)
        earlier = self._load(peak_at)
        peak = reduce_lanes(Vector.at_least, scores.at_least(earlier))
        shrink, powers = exp(earlier - peak), exp(scores - peak)
        function.store(peak_at, peak)
        function.store(total_at, self._load(total_at).multiply_add(shrink, powers))
        weights = [powers.shuffle([lane] * lanes) for lane in range(lanes)]
        with function.count(0, self.parts) as part:
            total, at = self._number(0), self._at(self.weighted, head, part)
            for weight, value in zip(
                weights, self._lines(self.matrices["value"], first, part, lanes), strict=True
            ):
                total = value.multiply_add(weight, total)
            function.store(at, self._load(at).multiply_add(shrink, total))

    def _write(self, head: Vector) -> None:
        row, zero = self.unit.row + head, self.function.constant(0)
        total = reduce_lanes(add, self._load(self._at(self.totals, head)))
        self.matrices["peak"].store(row, zero, self._load(self._at(self.peaks, head)))
        self.matrices["total"].store(row, zero, total)
        inverse = where(total.equals(0), total, 1 / total)
        with self.function.count(0, self.parts) as part:
            output = self._load(self._at(self.weighted, head, part)) * inverse
            self.matrices["output"].store(row, part * self.lanes, output)
