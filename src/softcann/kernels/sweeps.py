"""The CPU's kernel for a sweep: the general loop, for reductions, scans, gathers and scatters.

A job's axes are either kept or swept. The elements that share their kept indices form a *line*, such as
a row of logits. Lines are independent, and each is taken through a list of steps while it is in cache. A
*fold* reduces a line to one value, and a *write* stores results. Softmax is three steps:

    Fold    m = the maximum of x
    Fold    s = the sum of exp(x - m)
    Write   y = exp(x - m) / s

A tile's lanes lie along one line if a swept axis is the closest in memory. Otherwise each lane is a line.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias

from softcann.kernels.blocks import COLUMN, ROW, Block, tile_steps
from softcann.kernels.counts import divide_up
from softcann.kernels.expression import (
    Apply,
    Constant,
    Expression,
    Reduction,
    evaluate,
    inputs_of,
    precompute,
)
from softcann.kernels.function import WORD_BYTES, Function, Variable, new_kernel, replaced_when
from softcann.kernels.shuffles import reduce_lanes
from softcann.kernels.target import LINE_BYTES, Target
from softcann.kernels.tiles import Start, Tile, TileAccess
from softcann.kernels.vector import S32, S64, Type, Vector, concatenate, split, where

_SWEPT = 2  # the first swept axis of a block, after its rows and columns
SAVED_BYTES = 32 << 10  # the room on the stack for a line of `Sweep.saved`
_BLOCK_STEPS = 32  # values that a lane adds up before the total moves on, which bounds the rounding error

Parts: TypeAlias = list[Vector]  # a tile's elements, as one vector for each register


class FoldStep(NamedTuple):
    """A step that reduces an expression along each line. Later steps read the result as `Input(result)`."""

    result: int
    expression: Expression
    combine: Reduction
    identity: Constant
    is_blocked: bool = False  # `combine` rounds, so it is applied in blocks


class WriteStep(NamedTuple):
    """A step that stores an expression into an operand. It may read the running values of some scans."""

    output: int
    expression: Expression
    is_per_line: bool = False  # one value a line, from the results of folds
    scans: tuple[FoldStep, ...] = ()


class SweepOperand(NamedTuple):
    """What is known of a sweep's operand while compiling. `Input(i)` reads operand i."""

    access: TileAccess  # along the tile
    is_fixed: bool  # the same all along a line
    is_position: bool = False  # it has no memory: its values are its positions, in elements
    indices: tuple[int, ...] = ()  # operands that hold indices into further axes of this one


class Sweep(NamedTuple):
    """A sweep's kernel: everything that its code depends on.

    Its words are the swept lengths, a stride and a length for each index of each operand, and a `Schedule`.
    """

    steps: tuple[FoldStep | WriteStep, ...]
    operands: tuple[SweepOperand, ...]
    swept_axes: int
    is_along_line: bool  # tiles lie along the last swept axis, not along the columns
    extent: int  # the elements in a tile
    lanes: int  # in each of a tile's parts
    prefetch_bytes: int = 0
    saved: Apply | None = None  # a fold's expression that later steps share, and so read back from the stack
    scattered_rows: tuple[int, ...] = ()  # gathered operands whose line is prefetched at the start of a row

    @property
    def name(self) -> str:
        return "row" if self.is_along_line else "column"

    def build(self, target: Target, name: str) -> Any:
        function = new_kernel(target, name)
        SweepBody(function, self).emit()
        return function.module


def _clamped(index: Vector, length: Vector) -> Vector:
    """An index with negative values counted from the end, and then clamped into its axis."""
    wide = index.to(S64)
    return where(wide < 0, wide + length, wide).at_least(0).at_most(length - 1)


class SweepBody:
    """The tracer of a `Sweep`."""

    def __init__(self, function: Function, sweep: Sweep) -> None:
        self.function, self.sweep = function, sweep
        self.parts = sweep.extent // sweep.lanes
        self.saved_type: Type | None = None  # once the saved values are on the stack
        self.known: dict[Apply, Vector] = {}  # subexpressions that were computed before the line began
        words, count = function.arguments[0], sweep.swept_axes
        self.swept_lengths = [function.word(words, axis) for axis in range(count)]
        self.indexed_axes: list[list[tuple[int, Vector, Vector]]] = []
        for operand in sweep.operands:
            self.indexed_axes.append([])
            for index in operand.indices:
                stride, length = function.word(words, count), function.word(words, count + 1)
                self.indexed_axes[-1].append((index, stride, length))
                count += 2
        rank = _SWEPT + sweep.swept_axes
        self.block = Block(function, words + count * WORD_BYTES, len(sweep.operands), rank)
        self.tile_axis = rank - 1 if sweep.is_along_line else COLUMN
        self.tiles = [
            Tile(function, each.access, (sweep.extent,), (0,), sweep.lanes) for each in sweep.operands
        ]
        self.strides = [
            [
                self.block.stride(number, axis, access, access.strides[0] if axis == self.tile_axis else None)
                for axis in range(rank)
            ]
            for number, (access, *_) in enumerate(sweep.operands)
        ]

    def emit(self) -> None:
        function, sweep = self.function, self.sweep
        if sweep.saved:
            self.stack = function.reserve_lines(SAVED_BYTES)
        with function.count(0, self.block.lengths[ROW]) as row:
            starts = self._moved(self.block.origins, ROW, row)
            for number in sweep.scattered_rows:
                self._prefetch_line(number, starts[number])
            if sweep.is_along_line:
                self._run_steps(starts, function.constant(0))
            else:
                with tile_steps(function, self.block.lengths[COLUMN], sweep.extent) as (column, done):
                    self._run_steps(self._moved(starts, COLUMN, column), done)
        function.finish()

    def _moved(self, positions: Sequence[Vector], axis: int, index: Vector) -> list[Vector]:
        return [at + index * strides[axis] for at, strides in zip(positions, self.strides, strict=True)]

    def _run_steps(self, starts: list[Vector], lines_done: Vector) -> None:
        """Take one line, or a tile of lines, through every step."""
        # What is the same all along a line, by the number of the input that reads it.
        fixed: dict[int, Parts] = {}
        for step in self.sweep.steps:
            if isinstance(step, FoldStep):
                fixed[step.result] = self._fold(step, starts, fixed)
            else:
                self._run_write(step, starts, fixed, lines_done)

    def _run_write(
        self, write: WriteStep, starts: list[Vector], fixed: dict[int, Parts], done: Vector
    ) -> None:
        if write.is_per_line:
            self._store(write.output, starts, self._compute(write.expression, starts, fixed), done)
        else:
            self._write(write, starts, fixed, done)

    @contextmanager
    def _along_line(self, starts: list[Vector]) -> Iterator[tuple[list[Vector], Vector | None]]:
        """Loop over a line: the positions, and how many leading lanes were done if tiles lie along it."""
        positions, done = starts, None
        with ExitStack() as loops:
            for axis, length in enumerate(self.swept_lengths, _SWEPT):
                if axis == self.tile_axis:
                    index, done = loops.enter_context(tile_steps(self.function, length, self.sweep.extent))
                else:
                    index = loops.enter_context(self.function.count(0, length))
                positions, self.line_index = self._moved(positions, axis, index), index
            yield positions, done

    # Expressions

    def _hoist(
        self, expression: Expression, starts: list[Vector], fixed: dict[int, Parts]
    ) -> list[dict[Apply, Vector]]:
        """For each part of a tile, the subexpressions that are the same all along a line."""
        for number in sorted(inputs_of(expression) - fixed.keys()):
            if number < len(self.tiles) and self.sweep.operands[number].is_fixed:
                fixed[number] = self._load(number, starts)
        known = [dict(self.known) for _ in range(1 if self.sweep.is_along_line else self.parts)]
        for part, each in enumerate(known):
            precompute(
                expression, self._inputs(expression, fixed, part), self.function, self.sweep.lanes, each
            )
        return known * (self.parts // len(known))

    @staticmethod
    def _inputs(expression: Expression, values: dict[int, Parts], part: int) -> list[Vector | None]:
        count = max(inputs_of(expression), default=-1) + 1
        return [values[number][part] if number in values else None for number in range(count)]

    def _compute(
        self,
        expression: Expression,
        positions: list[Vector],
        given: dict[int, Parts],
        hoisted: list[dict[Apply, Vector]] | None = None,
    ) -> Parts:
        """An expression's values at a tile. The inputs that are not `given` are loaded."""
        if hoisted and self.sweep.saved and self.saved_type:
            stored = (
                self.function.load(at, self.saved_type, self.sweep.lanes)
                for at in self._saved_places(self.saved_type)
            )
            hoisted = [known | {self.sweep.saved: each} for known, each in zip(hoisted, stored, strict=True)]
        hoisted = hoisted or self._hoist(expression, positions, given)
        missing = sorted(inputs_of(expression) - given.keys())
        values = given | {number: self._load(number, positions) for number in missing}
        # The parts are evaluated as one vector, which interleaves their instructions and so hides latency.
        whole = {number: [concatenate(values[number])] for number in inputs_of(expression)}
        known = {node: concatenate([each[node] for each in hoisted]) for node in hoisted[0]}
        result = evaluate(
            expression, self._inputs(expression, whole, 0), self.function, self.sweep.extent, known
        )
        return split(result, self.sweep.lanes)

    def _saved_places(self, lane: Type) -> list[Vector]:
        starts = range(0, self.sweep.extent, self.sweep.lanes)
        return [self.stack + (self.line_index + start) * (lane.bits // 8) for start in starts]

    # Memory

    def _position(self, number: int, positions: list[Vector]) -> Vector:
        """An operand's position with its indices applied, if those are the same all over a tile."""
        position = positions[number]
        for operand, stride, length in self.indexed_axes[number]:
            lane = Type("s", self.sweep.operands[operand].access.width_bits)
            index = self.function.load(self.block.bases[operand] + positions[operand], lane)
            position += _clamped(index, length) * stride
        return position

    def _lane_positions(self, number: int, positions: list[Vector]) -> Parts:
        """An operand's position for each lane, where its indices vary over a tile."""
        lanes = self.sweep.lanes
        start, step = positions[number].splat(lanes), self.strides[number][self.tile_axis].splat(lanes)
        found = [start + step * part for part in self._lane_numbers(S64)]
        for operand, stride, length in self.indexed_axes[number]:
            indices = (
                _clamped(part.as_signed(), length.splat(lanes)) for part in self._load(operand, positions)
            )
            found = [at + index * stride.splat(lanes) for at, index in zip(found, indices, strict=True)]
        return found

    def _prefetch_line(self, number: int, start: Vector) -> None:
        """Fetch a gather's whole axis in order. Picks in any other order would each wait for memory."""
        ((_, stride, length),) = self.indexed_axes[number]
        with self.function.count(0, divide_up(stride * length, LINE_BYTES)) as line:
            self.function.prefetch(self.block.bases[number] + start + line * LINE_BYTES)

    def _places(self, number: int, positions: list[Vector]) -> list[Start]:
        position, stride = self._position(number, positions), self.strides[number][self.tile_axis]
        return list(self.tiles[number].addresses(self.block.bases[number], position, [stride]))

    def _load(self, number: int, positions: list[Vector]) -> Parts:
        operand, lanes = self.sweep.operands[number], self.sweep.lanes
        lane = Type("u", operand.access.width_bits)
        if self.sweep.extent > 1 and any(
            self.sweep.operands[each].access.strides != (0,) for each in operand.indices
        ):
            found, base = self._lane_positions(number, positions), self.block.bases[number].splat(lanes)
            if operand.is_position:
                return [(part // (lane.bits // 8)).to(lane) for part in found]
            return [self.function.gather(base + part, lane) for part in found]
        if operand.is_position:
            start, stride = (
                (value // (lane.bits // 8)).to(lane).splat(lanes)
                for value in (self._position(number, positions), self.strides[number][self.tile_axis])
            )
            return [start + stride * part for part in self._lane_numbers(lane)]
        places = self._places(number, positions)
        if self.sweep.prefetch_bytes and operand.access.strides == (1,):
            self.tiles[number].prefetch(places, self.sweep.prefetch_bytes)
        return self.tiles[number].load(places)

    def _lane_numbers(self, lane: Type) -> Parts:
        return split(self.function.constants(range(self.sweep.extent), lane), self.sweep.lanes)

    def _is_new(self, done: Vector) -> Parts:
        threshold = done.to(S32).splat(self.sweep.lanes)
        return [part >= threshold for part in self._lane_numbers(S32)]

    def _store(self, number: int, positions: list[Vector], values: Parts, done: Vector) -> None:
        """Store a tile, leaving the lanes that an earlier one wrote: their inputs may be overwritten."""
        tile, places = self.tiles[number], self._places(number, positions)
        if tile.can_skip_lanes:
            registers = tile.arrange(values)
            with self.function.when(done > 0):
                tile.store_from(places, registers, done)
            with self.function.when(done <= 0):
                tile.store(places, registers)
            return
        if self.sweep.extent > 1:
            with replaced_when(self.function, done > 0, values) as kept:
                kept[:] = map(where, self._is_new(done), values, tile.load(places))
            values = kept
        tile.store(places, tile.arrange(values))

    # Steps

    def _identity(self, fold: FoldStep) -> Vector:
        return self.function.constant(fold.identity.code, fold.identity.type, self.sweep.lanes)

    def _totals(self, fold: FoldStep) -> list[Variable]:
        return [self.function.variable(self._identity(fold)) for _ in range(self.parts)]

    def _new_only(self, fold: FoldStep, values: Parts, done: Vector | None) -> Parts:
        """The values, with the identity in place of those that an earlier tile has counted."""
        if done is None or self.sweep.extent == 1:
            return values
        with replaced_when(self.function, done > 0, values) as masked:
            masked[:] = map(where, self._is_new(done), values, [self._identity(fold)] * self.parts)
        return masked

    def _lane_totals(self, fold: FoldStep, starts: list[Vector], fixed: dict[int, Parts]) -> Parts:
        """A fold's result in each lane. Where tiles lie along the line, they are merged into one vector."""
        function, hoisted = self.function, self._hoist(fold.expression, starts, fixed)
        totals, finished, count = self._totals(fold), self._totals(fold), function.variable(0)
        with self._along_line(starts) as (positions, done):
            values = self._compute(fold.expression, positions, fixed, hoisted)
            if fold.expression is self.sweep.saved:
                self.saved_type = fold.identity.type
                for address, value in zip(self._saved_places(self.saved_type), values, strict=True):
                    function.store(address, value)
            values = self._new_only(fold, values, done)
            for total, value in zip(totals, values, strict=True):
                total.set(fold.combine(total.get(), value))
            if fold.is_blocked:
                count.set(count.get() + 1)
                with function.when((count.get() % _BLOCK_STEPS).equals(0)):
                    for total, outer in zip(totals, finished, strict=True):
                        outer.set(fold.combine(outer.get(), total.get()))
                        total.set(self._identity(fold))
        results = [total.get() for total in totals]
        if fold.is_blocked:
            results = [*map(fold.combine, (outer.get() for outer in finished), results)]
        while self.sweep.is_along_line and len(results) > 1:
            results = [*map(fold.combine, results[::2], results[1::2])]
        return results

    def _fold(self, fold: FoldStep, starts: list[Vector], fixed: dict[int, Parts]) -> Parts:
        results = self._lane_totals(fold, starts, fixed)
        if not self.sweep.is_along_line:
            return results
        (result,) = results
        return [reduce_lanes(fold.combine, result)] * self.parts

    def _write(
        self, write: WriteStep, starts: list[Vector], fixed: dict[int, Parts], lines_done: Vector
    ) -> None:
        hoisted = self._hoist(write.expression, starts, fixed)
        scans = [
            (scan, self._totals(scan), self._hoist(scan.expression, starts, fixed)) for scan in write.scans
        ]
        with self._along_line(starts) as (positions, done):
            given = dict(fixed)
            for scan, totals, scan_hoisted in scans:
                values = self._new_only(
                    scan, self._compute(scan.expression, positions, given, scan_hoisted), done
                )
                given[scan.result] = self._scan(scan, totals, values)
            values = self._compute(write.expression, positions, given, hoisted)
            self._store(write.output, positions, values, lines_done if done is None else done)

    def _scan(self, scan: FoldStep, totals: list[Variable], values: Parts) -> Parts:
        """The running values at a tile."""
        lanes, running = self.sweep.lanes, []
        for total, value in zip(totals, values, strict=True):
            if self.sweep.is_along_line:
                # Each lane takes in the lanes before it, over distances that double.
                for distance in (1 << level for level in range(lanes.bit_length() - 1)):
                    earlier = self._identity(scan).shuffle(
                        range(lanes - distance, 2 * lanes - distance), value
                    )
                    value = scan.combine(earlier, value)
                running.append(scan.combine(totals[0].get(), value))
                totals[0].set(running[-1].shuffle([lanes - 1] * lanes))
            else:
                running.append(scan.combine(total.get(), value))
                total.set(running[-1])
        return running
