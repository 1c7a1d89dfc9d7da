"""The GPU's three loops: runs along the last axis, tiles through shared memory, and reductions.

Neighbouring threads take neighbouring runs, so that their accesses merge. A run is never partial. A thread
past the end reads the last run again and stores nothing: with no branch before them, loads overlap in time.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from softcann.kernels.expression import Expression, Reduction, evaluate
from softcann.kernels.function import new_module
from softcann.kernels.gpu.runs import GpuOperand, RunAccess, read_codes, write_codes
from softcann.kernels.gpu.threads import (
    SHARED,
    THREADS,
    VECTOR_BYTES,
    Tabulate,
    Thread,
    divide,
    reciprocal,
    scalar,
)
from softcann.kernels.target import Target
from softcann.kernels.vector import S64, U8, U32, Type, Vector, concatenate, split

_RUNS_PER_THREAD, _ELEMENTS_PER_THREAD = 4, 32  # enough loads in flight, in code that stays small


class GpuKernel(NamedTuple):
    """Everything that a kernel's code depends on. Lengths and strides arrive as `arguments`."""

    expression: Expression
    accesses: tuple[RunAccess, ...]  # the output's, then the inputs'
    rank: int
    index_bits: int
    run: int  # elements that a thread reads at once: along the last axis, or down a tile's column
    tile: tuple[int, int] | None = None  # rows and columns of the last two axes, which a block transposes
    output_run: int = 1  # elements that a thread writes at once along a tile's row
    reduction: Reduction | None = None
    row_threads: int = 1  # how many threads reduce one row together
    is_tabulated: bool = False  # each block computes the result for every code of the only input, once

    @property
    def name(self) -> str:
        if self.tile or self.reduction:
            return "transposed" if self.tile else "reduction"
        if all(access.is_immediate for access in self.accesses[1:]):
            return "fill"
        return "contiguous" if all(access.step == 1 for access in self.accesses) else "strided"

    @property
    def items_per_block(self) -> int:
        """Work is numbered in items: tiles, reduced rows, or runs."""
        if self.tile or self.reduction:
            return 1 if self.tile else THREADS // self.row_threads
        return THREADS * min(_RUNS_PER_THREAD, _ELEMENTS_PER_THREAD // self.run)

    @property
    def extents(self) -> tuple[int, ...]:
        """How far an item reaches along each axis."""
        inner = self.tile or (self.run,)
        return *[1] * (self.rank - len(inner)), *inner

    def steps(self, lengths: Sequence[int]) -> list[int]:
        """How many items lie along each axis."""
        steps = [-(-length // extent) for length, extent in zip(lengths, self.extents, strict=True)]
        return [*steps[:-1], 1] if self.reduction else steps

    def arguments(self, axes: Sequence[tuple[int, Sequence[int]]]) -> list[int]:
        """What follows each operand's two words and the start bit, for axes with strides in bits."""
        steps = self.steps([length for length, _ in axes])
        words = [math.prod(steps)]
        for count, (length, strides) in zip(steps, axes, strict=True):
            words += [length, count, *reciprocal(count, self.index_bits)]
            words += [bits // access.unit_bits for bits, access in zip(strides, self.accesses, strict=True)]
        return words


class _Axis(NamedTuple):
    """One axis's arguments inside a kernel. `multiplier` and `shift` divide by `steps`."""

    length: Vector
    steps: Vector
    multiplier: Vector
    shift: Vector
    strides: list[Vector]


def build_kernel(kernel: GpuKernel, target: Target, tabulate: Tabulate) -> Any:
    """A module whose entry point, `kernel.name`, takes 64-bit words and runs in blocks of `THREADS`."""
    module, operands = new_module(target), len(kernel.accesses)
    thread = Thread(module, target, kernel.name, 2 * operands + 2 + kernel.rank * (4 + operands), tabulate)
    body = _Body(thread, kernel)
    if kernel.tile:
        body.transpose(*kernel.tile)
    elif kernel.reduction:
        body.reduce(kernel.reduction)
    else:
        body.map()
    thread.finish()
    return module


class _Body:
    """Traces the code of one kernel."""

    def __init__(self, thread: Thread, kernel: GpuKernel) -> None:
        self.thread, self.kernel = thread, kernel
        # Index arithmetic wraps, and each position that it ends at fits the signed type.
        index = Type("u", kernel.index_bits)
        words = iter(thread.arguments)
        self.output, *self.inputs = (
            GpuOperand(thread, each, next(words), next(words)) for each in kernel.accesses
        )
        narrowed = (word.to(index) for word in words)
        self.start_bit, self.items = next(narrowed), next(narrowed)
        self.axes = []
        for _ in range(kernel.rank):
            length, steps, multiplier, shift, *strides = (
                next(narrowed) for _ in range(4 + len(kernel.accesses))
            )
            self.axes.append(_Axis(length, steps, multiplier, shift, strides))
        self.number, self.block = thread.number.to(index), thread.block.to(index)
        self._run_axis = -2 if kernel.tile else -1
        for operand, access in enumerate(kernel.accesses):
            if access.step is not None:
                stride = self.number.like(access.step * access.width_bits // access.unit_bits)
                self.axes[self._run_axis if operand else -1].strides[operand] = stride

    def _locate(self, item: Vector) -> list[Vector]:
        """The index along each axis of an item's first element."""
        steps = []
        for axis in self.axes[:0:-1]:
            quotient = divide(item, axis.multiplier, axis.shift)
            steps.append(item - quotient * axis.steps)
            item = quotient
        return [step * extent for step, extent in zip([item, *steps[::-1]], self.kernel.extents, strict=True)]

    def _position(self, operand: int, indices: Sequence[Vector]) -> Vector:
        """The distance of an element from its operand's first one. Operand 0 is the output."""
        moves = [index * axis.strides[operand] for index, axis in zip(indices, self.axes, strict=True)]
        return sum(moves[1:], moves[0])

    def _load(self, indices: Sequence[Vector]) -> list[Vector]:
        strides = self.axes[self._run_axis].strides
        return [
            operand.load(self._position(number, indices), strides[number], self.kernel.run)
            for number, operand in enumerate(self.inputs, 1)
        ]

    def _store(self, indices: Sequence[Vector], codes: Vector) -> None:
        self.output.store(self._position(0, indices), codes, self.start_bit)

    def _compute(self, runs: Sequence[Sequence[Vector]]) -> list[Vector]:
        """The results for each run's inputs."""
        thread, kernel = self.thread, self.kernel
        if not kernel.is_tabulated:
            return [evaluate(kernel.expression, inputs, thread, kernel.run) for inputs in runs]
        element = self.output.access.element
        size = element.bits // 8
        table = thread.reserve_shared("results", THREADS * size)
        own = thread.number.to(U8).splat(1) & self.inputs[0].access.mask
        result = evaluate(kernel.expression, [own], thread, 1)
        thread.write(table + thread.number.to(S64) * size, result, size, SHARED)
        thread.barrier()

        def look_up(code: Vector) -> Vector:
            return thread.read(table + scalar(code).to(S64) * size, element, 1, size, SHARED)

        return [concatenate([look_up(code) for code in split(codes, 1)]) for (codes,) in runs]

    def map(self) -> None:
        """Each thread loads, computes and stores a few runs, which lie a block's width apart."""
        first = self.block * self.kernel.items_per_block + self.number
        items = [first + distance for distance in range(0, self.kernel.items_per_block, THREADS)]
        places = [self._locate(item.at_most(self.items - 1)) for item in items]
        results = self._compute([self._load(indices) for indices in places])
        for item, indices, codes in zip(items, places, results, strict=True):
            with self.thread.when(item < self.items):
                self._store(indices, codes)

    def _runs_of_tile(self, along: int, across: int, run: int) -> list[tuple[Vector, Vector]]:
        """Where this thread's runs start in a tile: along their own direction, and across it."""
        numbers = (self.number + distance for distance in range(0, along * across // run, THREADS))
        return [(number % (along // run) * run, number // (along // run)) for number in numbers]

    def transpose(self, rows: int, columns: int) -> None:
        """Read down the tile's columns and convert; then, from shared memory, write along its rows."""
        thread, run, output_run = self.thread, self.kernel.run, self.kernel.output_run
        bits = self.output.access.element.bits
        size = bits // 8
        # Each thread's rows start a little further along the banks than its neighbour's.
        skew = max(4, output_run * size)
        shared = thread.reserve_shared("tile", rows * columns * size + rows // run * skew)

        def cell(row: Vector, column: Vector) -> Vector:
            return shared + ((row * columns + column) * size + row // run * skew).to(S64)

        *outer, top, left = self._locate(self.block)
        height, width = (axis.length for axis in self.axes[-2:])
        reads = self._runs_of_tile(rows, columns, run)
        loaded = [
            self._load([*outer, (top + row).at_most(height - run), (left + column).at_most(width - 1)])
            for row, column in reads
        ]
        for (row, column), codes in zip(reads, self._compute(loaded), strict=True):
            start = cell(row, column)
            for lane, code in enumerate(split(codes, 1)):
                write_codes(thread, start + lane * columns * size, code, bits, size, SHARED)
        thread.barrier()
        for column, row in self._runs_of_tile(columns, rows, output_run):
            with thread.when((top + row < height) & (left + column < width)):
                alignment = min(output_run * size, VECTOR_BYTES)
                codes = read_codes(thread, cell(row, column), bits, output_run, alignment, SHARED)
                self._store([*outer, top + row, left + column], codes)

    def reduce(self, reduction: Reduction) -> None:
        """The threads of a row fold its runs in turn, then combine their totals pairwise in shared memory."""
        thread, run, row_threads = self.thread, self.kernel.run, self.kernel.row_threads
        item, member = (
            self.block * self.kernel.items_per_block + self.number // row_threads,
            self.number % row_threads,
        )
        *outer, zero = self._locate(item.at_most(self.items - 1))
        totals, column = thread.variable(thread.constant(0, U32, run)), thread.variable(member * run)
        with thread.loop() as leave_if:
            leave_if(column.get() >= self.axes[-1].length)
            (codes,) = self._compute([self._load([*outer, column.get()])])
            totals.set(reduction(totals.get(), codes))
            column.set(column.get() + row_threads * run)
        total = totals.get()
        while total.lanes > 1:
            total = reduction(*split(total, total.lanes // 2))
        own = thread.reserve_shared("totals", 4 * THREADS) + thread.number.to(S64) * 4
        thread.write(own, total, 4, SHARED)
        for level in reversed(range(row_threads.bit_length() - 1)):
            thread.barrier()
            with thread.when(member < (1 << level)):
                pair = (thread.read(own + distance, U32, 1, 4, SHARED) for distance in (0, 4 << level))
                thread.write(own, reduction(*pair), 4, SHARED)
        with thread.when(member.equals(0) & (item < self.items)):
            self._store([*outer, zero], thread.read(own, U32, 1, 4, SHARED))
