"""Planning a sweep: the axis that its tiles lie along, their size, and its work units."""

import math
from collections.abc import Sequence

from softcann.backends.cpu.pieces import Piece, schedule_blocks, size_unit
from softcann.backends.job import Axis, IndexedAxis, SweepJob, axes_of, merged
from softcann.kernels.counts import floor_power_of_two
from softcann.kernels.expression import Apply, applications_in
from softcann.kernels.short_lines import ShortLines
from softcann.kernels.sweeps import SAVED_BYTES, FoldStep, Sweep, SweepOperand, WriteStep
from softcann.kernels.target import Target
from softcann.kernels.tiles import TileAccess
from softcann.views import Layout

_LARGEST_KNOWN_STRIDE = 4  # up to here whole registers are loaded and shuffled
_SHORT_AXIS = 8  # a shorter one leaves most lanes idle, so a long one is better even if it is strided
_SHORT_LINE = 128  # up to here, the work that is done once a line is worth sharing among lines
_PARTS = 4  # vectors in a full tile: enough independent sums to hide an addition's latency
_BEYOND_CORE_BYTES = 1 << 20  # where the data no longer stays in a core's own caches
_PREFETCH_FROM_BYTES = 32 << 20  # where the data is beyond the caches
_ROW_PREFETCH_BYTES = 2048  # how far ahead along a line
_UNITS = 64  # that a large job is cut into


def plan_sweep(job: SweepJob, target: Target) -> list[Piece]:
    axes = axes_of(job.layouts)
    elements = math.prod(axis.length for axis in axes)
    sizes_bytes = [_size_bytes(job, axes, operand) for operand in range(len(job.layouts))]
    leader = max(range(len(sizes_bytes)), key=sizes_bytes.__getitem__)  # the largest operand sets the order

    def in_memory_order(chosen: Sequence[Axis]) -> list[Axis]:
        return merged(sorted(chosen, key=lambda axis: -(abs(axis.strides[leader]) or math.inf)))

    # A scatter's last write wins, so it keeps its order.
    is_ordered = not any(isinstance(step, FoldStep) or step.scans for step in job.steps)
    swept = (merged if is_ordered else in_memory_order)([axes[axis] for axis in job.swept])
    kept = in_memory_order([axis for number, axis in enumerate(axes) if number not in job.swept])
    nothing = Axis(1, (0,) * len(job.layouts))
    along = _tile_axis(job, [*([] if is_ordered else swept[-1:]), *kept], leader)
    register_lanes = target.vector_bits // _lane_bits(job, along)
    extent = _extent(job, along, register_lanes) if along else 1
    is_along_line = bool(swept) and along is swept[-1]
    if is_along_line and swept[-1].length == 2 * extent == 2 * register_lanes:
        extent *= 2  # the whole line
    column = nothing
    if kept and not is_along_line:
        column = along or kept[-1]
        kept.remove(column)
    row = kept.pop() if kept else nothing
    tiled = along or column
    operands = tuple(_operand(job, number, tiled, swept, extent) for number in range(len(job.layouts)))

    footprint_bytes = max(sum(sizes_bytes), elements * len(job.steps))
    prefetch_bytes = 0
    if footprint_bytes >= _PREFETCH_FROM_BYTES and swept:
        # Down a column the processor sees no pattern, so the next tile of each row is asked for.
        next_tile_bytes = extent * job.layouts[leader].width_bits // 8
        prefetch_bytes = _ROW_PREFETCH_BYTES if is_along_line else next_tile_bytes
    sweep = Sweep(
        job.steps,
        operands,
        swept_axes=len(swept),
        is_along_line=is_along_line,
        extent=extent,
        lanes=min(extent, register_lanes),
        prefetch_bytes=prefetch_bytes,
        saved=_worth_saving(job, swept[0].length) if is_along_line and len(swept) == 1 else None,
    )

    unit_bytes = size_unit(footprint_bytes, _UNITS)
    lines = elements // math.prod(axis.length for axis in swept)
    area = max(lines * unit_bytes // footprint_bytes, 1)
    columns = min(column.length, max(floor_power_of_two(area), extent))
    block = min(row.length, max(area // columns, 1)), columns
    if footprint_bytes >= _BEYOND_CORE_BYTES and column.length < 2 * columns:
        sweep = sweep._replace(scattered_rows=_scattered_rows(job, column))
    accesses = [operand.access for operand in operands]
    offsets = [layout.offset_bits for layout in job.layouts]
    schedule = schedule_blocks(accesses, offsets, kept, [row, column, *swept], block, leader)
    words = [axis.length for axis in swept]
    for access, indexed in zip(accesses, job.indexed, strict=True):
        words += [
            word for axis in indexed for word in (axis.stride_bits // access.position_bits, axis.length)
        ]
    is_divisible = not any(accesses[write.output].is_packed for write in job.writes)
    kernel = _in_groups(job, sweep, row, swept) or sweep
    return [Piece(kernel, words + schedule.words(), schedule.units, footprint_bytes, is_divisible)]


def _in_groups(job: SweepJob, sweep: Sweep, row: Axis, swept: Sequence[Axis]) -> ShortLines | None:
    """The kernel for many short lines, if the job has those. It gives the same bits."""
    if not sweep.is_along_line or len(swept) > 1 or swept[0].length > _SHORT_LINE:
        return None
    if sweep.saved or any(write.scans for write in job.writes) or not 1 < sweep.lanes <= row.length:
        return None
    uniform = frozenset(
        number
        for number, operand in enumerate(sweep.operands)
        if operand.is_fixed and not any(row.strides[each] for each in (number, *operand.indices))
    )
    return ShortLines(sweep, uniform, is_one_tile=swept[0].length == sweep.extent)


def _worth_saving(job: SweepJob, length: int) -> Apply | None:
    """A fold's expression that the last step computes again, as softmax does its exponentials."""
    last = job.steps[-1]
    for fold in (step for step in job.steps[:-1] if isinstance(step, FoldStep)):
        fits = length * fold.identity.type.bits // 8 <= SAVED_BYTES
        is_costly = len(applications_in(fold.expression)) > 1
        if (
            fits
            and is_costly
            and isinstance(fold.expression, Apply)
            and fold.expression in applications_in(last.expression)
        ):
            return fold.expression
    return None


def _size_bytes(job: SweepJob, axes: Sequence[Axis], operand: int) -> int:
    """About how much of an operand the job touches."""
    if operand in job.positions:
        return 0
    moved = [operand, *(axis.indices for axis in job.indexed[operand])]
    elements = math.prod(axis.length for axis in axes if any(axis.strides[each] for each in moved))
    return elements * job.layouts[operand].width_bits // 8


def _tile_axis(job: SweepJob, candidates: Sequence[Axis], leader: int) -> Axis | None:
    """The axis on which the largest operand is closest together.

    A tile is stored, and packed or very wide elements are loaded, at one value of each index.
    """
    outputs = [write.output for write in job.writes]
    indices = [
        axis.indices
        for number, (layout, indexed) in enumerate(zip(job.layouts, job.indexed, strict=True))
        if number in outputs or not 8 <= layout.width_bits <= 64
        for axis in indexed
    ]
    usable = [axis for axis in candidates if not any(axis.strides[each] for each in indices)]
    if indices:  # one element at a time beats tiles that are spread far apart
        usable = [axis for axis in usable if abs(axis.strides[leader]) <= job.layouts[leader].width_bits]
    closest = min(usable, key=lambda axis: abs(axis.strides[leader]) or math.inf, default=None)
    if closest is None or closest.length >= _SHORT_AXIS:
        return closest
    near_bits = _LARGEST_KNOWN_STRIDE * job.layouts[leader].width_bits
    near = [axis for axis in usable if 0 < abs(axis.strides[leader]) <= near_bits]
    longest = max(near, key=lambda axis: axis.length, default=closest)
    if longest.length < 2 * _SHORT_AXIS:
        longest = max(usable, key=lambda axis: axis.length)
    return longest if longest.length >= 2 * _SHORT_AXIS else closest


def _scattered_rows(job: SweepJob, column: Axis) -> tuple[int, ...]:
    """The gathered operands to prefetch: those of which each row picks much of one contiguous axis."""

    def is_picked_over(layout: Layout, axis: IndexedAxis) -> bool:
        is_dense = axis.stride_bits == layout.width_bits >= 8
        return is_dense and column.strides[axis.indices] != 0 and axis.length <= 4 * column.length

    pairs = enumerate(zip(job.layouts, job.indexed, strict=True))
    return tuple(
        number
        for number, (layout, axes) in pairs
        if len(axes) == 1 and is_picked_over(layout, axes[0]) and number not in job.positions
    )


def _only_moves(job: SweepJob) -> bool:
    """Whether it stores whole bytes with hardly any arithmetic."""
    (write, *others), widths = job.steps, (layout.width_bits for layout in job.layouts)
    is_cheap = (
        isinstance(write, WriteStep) and not write.scans and len(applications_in(write.expression)) <= 3
    )
    return is_cheap and not others and all(8 <= width <= 64 for width in widths)


def _lane_bits(job: SweepJob, along: Axis | None) -> int:
    """The width of a lane: 32 bits, or 16 in a long sweep that only folds or moves codes that narrow."""
    if not along or along.length <= _SHORT_LINE:
        return 32
    widths = [layout.width_bits for layout, stride in zip(job.layouts, along.strides, strict=True) if stride]
    widths += (step.identity.type.bits for step in job.steps if isinstance(step, FoldStep))
    is_light = _only_moves(job) or all(write.is_per_line for write in job.writes)
    return 16 if is_light and all(width in (8, 16) for width in widths) else 32


def _extent(job: SweepJob, along: Axis, lanes: int) -> int:
    """The elements in a tile. There are few sizes, so that a growing sequence compiles few kernels."""
    is_scattered = any(
        _known_stride(stride, layout.width_bits, lanes) is None and operand not in job.positions
        for operand, (stride, layout) in enumerate(zip(along.strides, job.layouts, strict=True))
    ) or any(along.strides[axis.indices] for indexed in job.indexed for axis in indexed)
    sizes = (lanes, 4, 1) if is_scattered else (_PARTS * lanes, lanes, 4, 1)
    return next(size for size in sizes if size <= along.length)


def _known_stride(stride_bits: int, width_bits: int, extent: int) -> int | None:
    """A stride in elements if it is worth compiling in, or else None."""
    stride, is_fractional = divmod(stride_bits, width_bits)
    if width_bits < 8:  # a packed window may start at any bit, so it must be a run of whole bytes
        return stride if stride == 0 or (stride == 1 and extent * width_bits % 8 == 0) else None
    return stride if abs(stride) <= _LARGEST_KNOWN_STRIDE and not is_fractional else None


def _operand(job: SweepJob, number: int, tiled: Axis, swept: Sequence[Axis], extent: int) -> SweepOperand:
    width_bits = job.layouts[number].width_bits
    stride = _known_stride(tiled.strides[number], width_bits, extent) if extent > 1 else None
    indices = tuple(axis.indices for axis in job.indexed[number])
    is_output = any(write.output == number for write in job.writes)
    is_fixed = not (is_output or any(axis.strides[each] for axis in swept for each in (number, *indices)))
    access = TileAccess(width_bits, (stride,), is_shifted=width_bits < 8)
    return SweepOperand(access, is_fixed, is_position=number in job.positions, indices=indices)
