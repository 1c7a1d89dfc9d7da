"""The sweep for short lines, which takes them in groups: as many as a vector has lanes.

On a line of 16 or 32 elements, most of a plain sweep's work is done once a line: it combines a vector's
lanes, and computes from the result, the same in every lane. Here each lane of that work serves another line.

    Fold    each line leaves a vector of partial results on the stack, and one tree combines them all
    Write   what follows from the folds is computed for the whole group, and each line reads its own lane
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from softcann.kernels.blocks import ROW
from softcann.kernels.counts import divide_up
from softcann.kernels.expression import Apply, Expression, applications_in, inputs_of, precompute
from softcann.kernels.function import Function, new_kernel
from softcann.kernels.sweeps import FoldStep, Parts, Sweep, SweepBody
from softcann.kernels.target import Target
from softcann.kernels.vector import Vector


class ShortLines(NamedTuple):
    """A sweep whose tiles lie along its one swept axis, with no scans. Its words are that sweep's."""

    sweep: Sweep
    uniform: frozenset[int]  # inputs that are the same all over a block
    is_one_tile: bool  # so a line needs no loop

    @property
    def name(self) -> str:
        return self.sweep.name

    def build(self, target: Target, name: str) -> Any:
        function = new_kernel(target, name)
        _GroupBody(function, self).emit()
        return function.module


class _ByLine:
    """A vector with a lane for each line of a group. It lies on the stack, where a broadcast is one load."""

    def __init__(self, function: Function, vector: Vector) -> None:
        self.function, self.vector = function, vector
        self.address = function.reserve_lines(vector.lanes * vector.type.bits // 8)
        function.store(self.address, vector)

    def of_line(self, line: Vector) -> Vector:
        lane = self.vector.type
        return self.function.load(self.address + line * (lane.bits // 8), lane).splat(self.vector.lanes)


def _combine_lanes(fold: FoldStep, vectors: list[Vector]) -> Vector:
    """Lane i of the result combines the lanes of `vectors[i]`, in the order that a plain sweep does."""
    lanes = len(vectors)
    while len(vectors) > 1:
        width = len(vectors)  # of each line's run of lanes, which this level halves
        fronts = [lane for lane in range(2 * lanes) if lane % width < width // 2]
        backs = [lane + width // 2 for lane in fronts]
        vectors = [
            fold.combine(first.shuffle(fronts, second), first.shuffle(backs, second)).fenced()
            for first, second in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


class _GroupBody(SweepBody):
    """The tracer of `ShortLines`."""

    def __init__(self, function: Function, kernel: ShortLines) -> None:
        super().__init__(function, kernel.sweep)
        self.is_one_tile = kernel.is_one_tile
        self.uniform = {number: self._load(number, self.block.origins) for number in sorted(kernel.uniform)}
        self.results: dict[int, _ByLine] = {}  # of the folds so far, by the number of their input

    def emit(self) -> None:
        function, lanes, rows = self.function, self.sweep.lanes, self.block.lengths[ROW]
        partials = {
            step.result: self._partials(step) for step in self.sweep.steps if isinstance(step, FoldStep)
        }
        with function.count(0, divide_up(rows, lanes)) as group:
            self.starts = self._moved(self.block.origins, ROW, group * lanes)
            self.count = (rows - group * lanes).at_most(lanes)
            for step in self.sweep.steps:
                with self._each_line(step.expression) as (line, starts, fixed):
                    if isinstance(step, FoldStep):
                        (total,) = self._lane_totals(step, starts, fixed)
                        function.store(self._place(step, partials[step.result], line), total)
                    else:
                        self._run_write(step, starts, fixed, function.constant(0))
                if isinstance(step, FoldStep):
                    places = (self._place(step, partials[step.result], line) for line in range(lanes))
                    totals = [function.load(place, step.identity.type, lanes) for place in places]
                    self.results[step.result] = _ByLine(function, _combine_lanes(step, totals))
        function.finish()

    def _partials(self, fold: FoldStep) -> Vector:
        """Stack space for a vector from each line, set to the identity because a group may not fill it."""
        lanes = self.sweep.lanes
        room = self.function.reserve_lines(lanes * lanes * fold.identity.type.bits // 8)
        for line in range(lanes):
            self.function.store(self._place(fold, room, line), self._identity(fold))
        return room

    def _place(self, fold: FoldStep, room: Vector, line: Vector | int) -> Vector:
        return room + line * (self.sweep.lanes * fold.identity.type.bits // 8)

    @contextmanager
    def _each_line(self, expression: Expression) -> Iterator[tuple[Vector, list[Vector], dict[int, Parts]]]:
        """Loop over the group: a line's number, its positions, and the inputs that are fixed along it."""
        shared = {node: _ByLine(self.function, each) for node, each in self._for_group(expression).items()}
        with self.function.count(0, self.count) as line:
            self.known = {node: each.of_line(line) for node, each in shared.items()}
            results = {number: [each.of_line(line)] * self.parts for number, each in self.results.items()}
            yield line, self._moved(self.starts, ROW, line), self.uniform | results

    def _for_group(self, expression: Expression) -> dict[Apply, Vector]:
        """The largest subexpressions that need the folds' results, and nothing else that varies."""
        inputs = self.uniform | {number: [each.vector] for number, each in self.results.items()}
        known: dict[Apply, Vector] = {}
        precompute(expression, self._inputs(expression, inputs, 0), self.function, self.sweep.lanes, known)
        needed = {expression}.union(*(node.operands for node in applications_in(expression) - known.keys()))
        return {
            node: value
            for node, value in known.items()
            if node in needed and inputs_of(node) & self.results.keys()
        }

    @contextmanager
    def _along_line(self, starts: list[Vector]) -> Iterator[tuple[list[Vector], Vector | None]]:
        if self.is_one_tile:
            yield starts, None
        else:
            with super()._along_line(starts) as place:
                yield place
