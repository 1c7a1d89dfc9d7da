"""Choosing a job's kernels and grids. This is pure: it needs no driver."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from softcann.backends.job import Axis, Job
from softcann.dtypes import Kind
from softcann.errors import AclnnError
from softcann.kernels.counts import ceil_power_of_two
from softcann.kernels.expression import Apply
from softcann.kernels.gpu.loops import GpuKernel
from softcann.kernels.gpu.runs import RunAccess
from softcann.kernels.gpu.threads import THREADS, VECTOR_BYTES

SMALL_ELEMENTS = 1 << 14  # smaller jobs take as long as a launch does, so they share a few plain kernels
LONG_RUNS = 64  # in a row whose ragged ends are worth launches of their own
NARROW_INDICES = 1 << 30  # below this, indices and positions fit 32 bits, with room for a block's overshoot
_VECTOR_BITS = 8 * VECTOR_BYTES
_TILE_ELEMENTS, _TILE_BYTES = 4096, 16 << 10  # the most in a tile, which a block holds in shared memory
_FEWEST_TRANSPOSED = 1024  # elements on the two axes; fewer would leave most of a tile's threads idle
_MOST_BLOCKS = 2**31 - 1  # CUDA's limit for a grid


class LaunchGrid(NamedTuple):
    """A kernel over some of a job's elements."""

    kernel: GpuKernel
    blocks: int
    offsets: list[int]  # in bits, of each operand's first element
    start_bits: range  # where in a byte the output's elements start; each takes one launch
    arguments: list[int]


def plan_grids(job: Job, misalignments: Sequence[int]) -> list[LaunchGrid]:
    """The grids that cover a job whose addresses lie so many bytes past multiples of `VECTOR_BYTES`.

    Offsets count from those multiples. The first grid has most of the elements.
    """
    offsets, axes = job.simplified()
    offsets = [bits + 8 * extra for bits, extra in zip(offsets, misalignments, strict=True)]
    axes = axes or [Axis(1, (0,) * len(offsets))]
    planner = _Planner(job, math.prod(axis.length for axis in axes) < SMALL_ELEMENTS)
    if job.reduction:
        return [planner.reduction(offsets, axes)]
    if transposed := planner.transposed(offsets, axes):
        return [transposed]
    return planner.rows(offsets, axes)


def main_kernel(job: Job) -> GpuKernel:
    """The kernel that does most of a job at aligned addresses."""
    return plan_grids(job, [0] * len(job.layouts))[0].kernel


class _Planner:
    """Chooses the grids of one job. Offsets and strides are in bits, and operand 0 is the output."""

    def __init__(self, job: Job, is_small: bool) -> None:
        self.job, self.is_small = job, is_small
        self.widths = [layout.width_bits for layout in job.layouts]

    def _longest_run(self, operands: Sequence[int]) -> int:
        """One vector of the widest operand, so that a warp's accesses leave no gaps; whole bytes at least."""
        widths = [self.widths[operand] for operand in operands]
        whole_bytes = max(8 // min(widths), 1)
        return whole_bytes if self.is_small else max(_VECTOR_BITS // max(*widths, 8), whole_bytes)

    def _fitted_run(self, longest: int, operand: int, offset: int, axes: Sequence[Axis], along: int) -> int:
        """The longest run that divides an axis, and that an operand moves with aligned accesses."""
        width, others = self.widths[operand], list(axes)
        length, strides = others.pop(along)
        aligned_bits = math.gcd(offset, *(axis.strides[operand] for axis in others), longest * width)
        run = math.gcd(length, longest if aligned_bits >= _VECTOR_BITS else max(aligned_bits // width, 1))
        return run if strides[operand] == width and run * width >= 8 else 1

    def rows(self, offsets: list[int], axes: list[Axis]) -> list[LaunchGrid]:
        """Grids that work along the last axis: one for the aligned runs, and one for each ragged end."""
        *outer, (length, strides) = axes
        longest = self._longest_run([0, *(operand for operand, stride in enumerate(strides) if stride)])

        def piece(start: int, stop: int, longest: int) -> LaunchGrid:
            moved = [bits + start * stride for bits, stride in zip(offsets, strides, strict=True)]
            cut = [*outer, Axis(stop - start, strides)]
            run = self._fitted_run(longest, 0, moved[0], cut, -1)
            return self._grid(moved, cut, [run] * len(moved), [-1] * len(moved))

        # The output's runs are aligned, if the elements before the first and after the last go one by one.
        run, width = self._fitted_run(longest, 0, 0, [*outer, Axis(longest, strides)], -1), self.widths[0]
        if self.is_small or length < LONG_RUNS * run or offsets[0] % width:
            return [piece(0, length, longest)]
        start = -(offsets[0] // width) % run
        stop = length - (length - start) % run
        ends = [piece(low, high, 1) for low, high in ((0, start), (stop, length)) if low < high]
        return [piece(start, stop, run), *ends]

    def transposed(self, offsets: list[int], axes: list[Axis]) -> LaunchGrid | None:
        """Tiles, if an input lies closer together along another axis than along the output's last."""
        *outer, columns = axes
        finer = [
            (abs(axis.strides[operand]), operand, number)
            for operand in range(1, len(offsets))
            for number, axis in enumerate(outer)
            if 0 < abs(axis.strides[operand]) < abs(columns.strides[operand])
            and axis.length * columns.length >= _FEWEST_TRANSPOSED
        ]
        if self.is_small or not finer:
            return None
        _, operand, number = min(finer)
        rows = outer.pop(number)
        axes = [*outer, rows, columns]
        elements = min(_TILE_ELEMENTS, 8 * _TILE_BYTES // self.widths[0])
        # The narrower side gets the longer edge, and a short axis gives its share to the other.
        height = 64
        if self.widths[operand] >= 4 * self.widths[0] or self.widths[0] >= 4 * self.widths[operand]:
            height = 32 if self.widths[operand] > self.widths[0] else min(128, elements // 16)
        height = min(
            max(height, elements // ceil_power_of_two(columns.length)), ceil_power_of_two(rows.length)
        )
        tile = height, elements // height
        runs = [
            self._fitted_run(
                min(self._longest_run([each]), elements // THREADS, tile[along]),
                each,
                offsets[each],
                axes,
                along,
            )
            for each, along in ((0, -1), (operand, -2))
        ]
        inputs = len(offsets) - 1
        return self._grid(offsets, axes, [runs[0], *[runs[1]] * inputs], [-1, *[-2] * inputs], tile)

    def reduction(self, offsets: list[int], axes: list[Axis]) -> LaunchGrid:
        length, strides = axes[-1]
        run = math.gcd(length, self._longest_run([0, *(n for n, stride in enumerate(strides) if stride)]))
        # A thread folds four runs or more, which spreads the cost of the barriers.
        row_threads = min(ceil_power_of_two(max(length // (4 * run), 1)), THREADS)
        return self._grid(
            offsets, axes, [1, *[run] * (len(offsets) - 1)], [-1] * len(offsets), row_threads=row_threads
        )

    def _access(self, operand: int, offset: int, axes: Sequence[Axis], run: int, along: int) -> RunAccess:
        width, moves = self.widths[operand], [axis.strides[operand] for axis in axes]
        if self.job.layouts[operand].device != self.job.output.device:
            return RunAccess(width, 0, 1, is_immediate=True)
        stride = moves.pop(along)
        aligned_bits = math.gcd(offset, *moves, run * width, _VECTOR_BITS)
        if stride == width and aligned_bits >= 8:
            return RunAccess(width, 1, aligned_bits // 8)
        alignment = max(math.gcd(aligned_bits, stride, width) // 8, 1)
        return RunAccess(width, 0 if stride == 0 and run > 1 else None, alignment)

    def _grid(
        self,
        offsets: list[int],
        axes: list[Axis],
        runs: list[int],
        alongs: list[int],
        tile: tuple[int, int] | None = None,
        row_threads: int = 1,
    ) -> LaunchGrid:
        """`runs` and `alongs` give the length and the axis of each operand's runs."""
        job = self.job
        accesses = tuple(
            self._access(operand, offsets[operand], axes, runs[operand], alongs[operand])
            for operand in range(len(offsets))
        )
        elements = math.prod(axis.length for axis in axes)
        reaches = (
            sum(abs(axis.strides[operand]) * axis.length for axis in axes) // access.unit_bits
            for operand, access in enumerate(accesses)
        )
        index_bits = 32 if max(elements, *reaches) < NARROW_INDICES else 64
        kernel = GpuKernel(
            job.expression,
            accesses,
            rank=len(axes),
            index_bits=index_bits,
            run=runs[-1],
            tile=tile,
            output_run=runs[0],
            reduction=job.reduction,
            row_threads=row_threads,
            is_tabulated=self._tabulates(elements),
        )
        blocks = -(-math.prod(kernel.steps([axis.length for axis in axes])) // kernel.items_per_block)
        if blocks > _MOST_BLOCKS:
            raise AclnnError(f"{elements} elements are more than a GPU's grid covers. Split the tensor.")
        spacing = 8 if accesses[0].step == 1 else math.gcd(8, *(axis.strides[0] for axis in axes))
        return LaunchGrid(
            kernel, blocks, offsets, range(offsets[0] % spacing, 8, spacing), kernel.arguments(axes)
        )

    def _tabulates(self, elements: int) -> bool:
        """Whether to look results up in a table, which is quicker than decoding a narrow float."""
        job = self.job
        if len(job.inputs) != 1 or job.reduction or elements < SMALL_ELEMENTS or self.widths[0] > 32:
            return False
        (source,) = job.inputs
        is_narrow_float = source.dtype.kind is Kind.FLOAT and source.width_bits <= 8
        return is_narrow_float and isinstance(job.expression, Apply) and source.device == job.output.device
