"""Turning a job into loops, and dividing their work into units."""

import itertools
import math

from softcann.backends.cpu.geometry import SMALL_ELEMENTS, Roles, assign_roles, choose_geometry, power_of_two
from softcann.backends.cpu.pieces import UNIT_BYTES, Piece, schedule_blocks
from softcann.backends.job import Axis, Job
from softcann.kernels.blocks import COLUMN, ROW
from softcann.kernels.expression import is_idempotent
from softcann.kernels.loops import Loop
from softcann.kernels.target import LINE_BYTES, Target

_BEYOND_CACHE_BYTES = 40 << 20  # from here it pays to prefetch
_STREAMING_BYTES = 64 << 20  # and from here, to write lines without reading them first
_SPARSE_BYTES = 24 << 20  # the reach from which a fill that skips gaps is prefetched
_PREFETCH_BYTES = 4096
_STREAMING_RUN_BYTES = 12 << 10
_STAGE_ROWS, _STAGE_ROW_BYTES = 64, 512  # a stage of 32 KiB stays in the first-level cache
_CROWDED_BYTES = 1024  # rows that lie a multiple of this apart compete for a few of a cache's sets
_STAGED_FROM_BYTES = 1 << 20  # below this, the second-level cache holds both sides


def plan_loops(job: Job, target: Target) -> list[Piece]:
    """One loop, or up to three where a packed operand's long axis starts or ends inside a byte."""
    offsets, axes = job.simplified()
    length, strides = column = _roles(job, axes).tiled[COLUMN]
    if length < SMALL_ELEMENTS or not any(stride % 8 for stride in strides):
        return [_plan_piece(job, target, offsets, axes)]
    # Between the cuts, tiles move by whole bytes: they need no shifting, and threads can share them.
    start = next((index for index in range(8) if (offsets[0] + index * strides[0]) % 8 == 0), 0)
    end = length - (length - start) % (8 // math.gcd(8, *strides))
    pieces, position = [], axes.index(column)
    for first, last in itertools.pairwise(sorted({0, start, end, length})):
        moved = [offset + first * stride for offset, stride in zip(offsets, strides, strict=True)]
        axes[position] = Axis(last - first, strides)
        pieces.append(_plan_piece(job, target, moved, axes))
    return pieces


def _roles(job: Job, axes: list[Axis]) -> Roles:
    is_plain = math.prod(axis.length for axis in axes) < SMALL_ELEMENTS
    return assign_roles(axes, len(job.layouts), is_plain)


def _plan_piece(job: Job, target: Target, offsets: list[int], axes: list[Axis]) -> Piece:
    widths = [layout.width_bits for layout in job.layouts]
    elements, roles = math.prod(axis.length for axis in axes), _roles(job, axes)
    # A broadcast input is read many times, but mostly from the cache.
    footprint_bytes = sum(
        math.prod(axis.length for axis in axes if axis.strides[operand]) * width // 8
        for operand, width in enumerate(widths)
    )
    stage = _stage(roles, widths, footprint_bytes)
    roles = roles._replace(is_staged=stage is not None)
    tile, order, lanes, accesses = choose_geometry(roles, widths, offsets, elements < SMALL_ELEMENTS, target)
    writes_once = not is_idempotent(job.expression) and any(map(job.matches_output, job.inputs))
    loop = Loop(job.expression, accesses, tile, order, lanes, writes_once, staging=stage)
    if stage:
        block = stage[0], 8 * stage[1] // widths[0]
    else:
        block = _size_block(loop, roles, elements, footprint_bytes)
        loop = loop._replace(aligns=elements >= SMALL_ELEMENTS and block[COLUMN] >= 8 * tile[COLUMN])
    low, high = job.output.reach_bytes
    is_sparse = high - low >= max(_SPARSE_BYTES, 2 * footprint_bytes - LINE_BYTES)
    if footprint_bytes >= _BEYOND_CACHE_BYTES or is_sparse:
        loop = loop._replace(prefetch_bytes=_PREFETCH_BYTES if roles.transposed is None else 2 * LINE_BYTES)
    if footprint_bytes >= (_BEYOND_CACHE_BYTES if stage else _STREAMING_BYTES) and target.is_x86:
        loop = loop._replace(streams=_pays_to_stream(loop, roles, block, target))
    shares_bytes = accesses[0].is_shifted or accesses[0].skipped or job.output.overlaps_itself
    schedule = schedule_blocks(accesses, offsets, roles.outer, roles.tiled, block)
    return Piece(loop, schedule.words(), schedule.units, footprint_bytes, not shares_bytes)


def _stage(roles: Roles, widths: list[int], footprint_bytes: int) -> tuple[int, int] | None:
    """The rows, and bytes a row, of a `StagingBuffer`, if this is a transpose that gains from one."""
    if roles.transposed is None or len(widths) != 2 or len(roles.tiled) != 2:
        return None
    (output_bits, input_bits), (rows, columns) = widths, roles.tiled
    is_plain = (columns.strides[0], rows.strides[1]) == (output_bits, input_bits)
    if not is_plain or input_bits > 32 or output_bits < 8:
        return None
    stage_rows = max(_STAGE_ROWS, 2 * 8 * LINE_BYTES // max(input_bits, 8))  # two lines of each input row
    if rows.length < stage_rows or columns.length * output_bits < 8 * _STAGE_ROW_BYTES:
        return None
    if footprint_bytes >= _BEYOND_CACHE_BYTES:
        pays = input_bits <= output_bits  # a wider input is better read a few long rows at a time
    else:
        pitches_bits = rows.strides[0], columns.strides[1]
        pays = footprint_bytes >= _STAGED_FROM_BYTES and any(
            bits % (8 * _CROWDED_BYTES) == 0 for bits in pitches_bits
        )
    return (stage_rows, _STAGE_ROW_BYTES) if pays else None


def _pays_to_stream(loop: Loop, roles: Roles, block: tuple[int, int], target: Target) -> bool:
    """Whether to write past the cache. Ragged ends go through it, and stall the stores nearby."""
    rows, columns = roles.tiled[ROW], roles.tiled[COLUMN]
    is_transpose = [access.strides for access in loop.accesses] == [(None, 1), (1, None)]
    has_whole_lines = target.vector_bits == 8 * LINE_BYTES and rows.strides[0] % target.vector_bits == 0
    run_bytes = block[COLUMN] * columns.strides[0] // 8
    return bool(loop.staging) or (is_transpose and has_whole_lines) or run_bytes >= _STREAMING_RUN_BYTES


def _size_block(loop: Loop, roles: Roles, elements: int, footprint_bytes: int) -> tuple[int, int]:
    """Rows and columns in one unit of work: whole tiles, or all that there is."""
    unit_bytes = UNIT_BYTES
    if roles.transposed is None:
        unit_bytes = min(max(UNIT_BYTES, footprint_bytes // 128), 32 * UNIT_BYTES)
    element_bits = footprint_bytes * 8 // elements + 1
    area = 8 * unit_bytes // (element_bits * math.prod(loop.tile[COLUMN + 1 :]))

    def fit(side: int, wanted: int) -> int:
        return min(roles.tiled[side].length, max(power_of_two(wanted), loop.tile[side]))

    if roles.transposed is not None:
        least_rows, least_columns = _transposed_block(loop, roles, roles.transposed, footprint_bytes)
        rows = fit(ROW, least_rows)
        return rows, fit(COLUMN, max(least_columns, area // rows))
    # Rows that repeat an input share a unit, so that it is fetched once for several of them.
    repeats = min(roles.tiled[ROW].length, 4) if 0 in roles.tiled[ROW].strides[1:] else 1
    columns = fit(COLUMN, area // repeats)
    return fit(ROW, -(-area // columns) * 3 // 2), columns


def _transposed_block(loop: Loop, roles: Roles, transposed: int, footprint_bytes: int) -> tuple[int, int]:
    """The least rows and columns. The wider operand gets the longer runs."""
    output_bits, input_bits = (loop.accesses[each].width_bits for each in (0, transposed))
    if input_bits > output_bits:
        return 1024, 32
    # Very short runs of input are cheap if the cache holds it, and its rows spread over the cache's sets.
    is_spread = roles.tiled[ROW].length >= 512 and roles.tiled[COLUMN].strides[transposed] % (32 * LINE_BYTES)
    is_cached = footprint_bytes < _BEYOND_CACHE_BYTES
    return (32, 2048) if input_bits < output_bits and is_cached and is_spread else (128, 512)
