"""Planning a map: its loops, their blocks, and how they use the caches.

    a job's rows and columns           one block, which is a work unit
    +--------+--------+----------+     +------+------+------+
    | block  | block  | the last |     | tile | tile | tile |      `geometry` chooses the tile, and
    +--------+--------+ takes    +     +------+------+------+      `kernels.tiles` moves it through
    | block  | block  | the rest |     | tile | tile | tile |      registers
    +--------+--------+----------+     +------+------+------+

A job's *footprint* is the bytes that it reads and writes. The thresholds are fixed, not read from the
processor, and none of them changes a result.
"""

import itertools
import math

from softcann.backends.cpu.geometry import SMALL_ELEMENTS, Roles, assign_roles, choose_geometry
from softcann.backends.cpu.pieces import LEAST_UNIT_BYTES, Piece, schedule_blocks, size_unit
from softcann.backends.job import Axis, Job
from softcann.kernels.blocks import COLUMN, ROW
from softcann.kernels.counts import divide_up, floor_power_of_two
from softcann.kernels.expression import is_idempotent
from softcann.kernels.loops import Loop
from softcann.kernels.target import LINE_BYTES, Target

_BEYOND_CACHE_BYTES = 40 << 20  # a footprint that the last-level cache is taken not to hold, so it prefetches
_STREAMING_BYTES = 64 << 20  # from this footprint, stores bypass the cache, which saves reading their lines
_SPARSE_BYTES = 24 << 20  # the span from which an output with gaps is prefetched
_PREFETCH_BYTES = 4096  # a page ahead, as hardware prefetchers stop at a page's end
_STREAMING_RUN_BYTES = 12 << 10  # the shortest run to stream, so that its ragged ends are a small part
# The part of a staging buffer in use is 32 KiB, for the first-level cache; twice that for inputs of a byte or
# less. With room for a last block that is twice as wide, it takes 68 or 136 KiB of stack.
_STAGING_ROWS, _STAGING_ROW_BYTES = 64, 512
# A widening transpose beyond the cache does better with a strip of one tile, and tall blocks.
_STRIP_ROWS, _STRIP_BLOCK_ROWS = 16, 512
_CROWDED_BYTES = 1024  # rows that lie a multiple of this apart compete for a few of a cache's sets
_STAGED_FROM_BYTES = 2 << 20  # below this, the second-level caches hold both sides
_ALIGNED_FROM_TILES = 8  # aligning a row costs one more tile, which a shorter row does not repay
_UNITS = 128  # that a large job is cut into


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
    staging = _staging(roles, widths, footprint_bytes)
    is_strip = staging is not None and staging[0] == _STRIP_ROWS
    roles = roles._replace(is_staged=staging is not None and not is_strip)
    tile, order, lanes, accesses = choose_geometry(roles, widths, offsets, elements < SMALL_ELEMENTS, target)
    writes_once = not is_idempotent(job.expression) and any(map(job.matches_output, job.inputs))
    loop = Loop(
        job.expression,
        accesses,
        tile=tile,
        order=order,
        lanes=lanes,
        writes_once=writes_once,
        staging=staging,
    )
    if staging:
        rows = min(_STRIP_BLOCK_ROWS, roles.tiled[ROW].length) if is_strip else staging[0]
        block = rows, 8 * staging[1] // widths[0]
    else:
        block = _size_block(loop, roles, elements, footprint_bytes)
        has_long_rows = block[COLUMN] >= _ALIGNED_FROM_TILES * tile[COLUMN]
        loop = loop._replace(aligns=elements >= SMALL_ELEMENTS and has_long_rows)
    low, high = job.output.reach_bytes
    is_sparse = high - low >= max(_SPARSE_BYTES, 2 * footprint_bytes - LINE_BYTES)
    if footprint_bytes >= _BEYOND_CACHE_BYTES or is_sparse:
        loop = loop._replace(prefetch_bytes=_PREFETCH_BYTES if roles.transposed is None else 2 * LINE_BYTES)
    if footprint_bytes >= (_BEYOND_CACHE_BYTES if staging else _STREAMING_BYTES) and target.is_x86:
        loop = loop._replace(streams=_pays_to_stream(loop, roles, block, target))
    shares_bytes = accesses[0].is_shifted or accesses[0].skipped or job.output.overlaps_itself
    schedule = schedule_blocks(accesses, offsets, roles.outer, roles.tiled, block)
    return Piece(loop, schedule.words(), schedule.units, footprint_bytes, is_divisible=not shares_bytes)


def _staging(roles: Roles, widths: list[int], footprint_bytes: int) -> tuple[int, int] | None:
    """The rows, and bytes a row, of a `StagingBuffer`, if this is a transpose that gains from one."""
    if roles.transposed is None or len(widths) != 2 or len(roles.tiled) != 2:
        return None
    (output_bits, input_bits), (rows, columns) = widths, roles.tiled
    is_dense = (columns.strides[0], rows.strides[1]) == (output_bits, input_bits)
    if not is_dense or input_bits > 32 or output_bits < 8:
        return None
    buffer_rows = max(_STAGING_ROWS, 2 * 8 * LINE_BYTES // max(input_bits, 8))  # two lines of each input row
    if rows.length < buffer_rows or columns.length * output_bits < 8 * _STAGING_ROW_BYTES:
        return None
    if footprint_bytes >= _BEYOND_CACHE_BYTES:
        pays = input_bits <= output_bits  # a wider input is better read a few long rows at a time
        buffer_rows = _STRIP_ROWS if input_bits < output_bits else buffer_rows
    else:
        pitches_bits = rows.strides[0], columns.strides[1]
        pays = footprint_bytes >= _STAGED_FROM_BYTES and any(
            bits % (8 * _CROWDED_BYTES) == 0 for bits in pitches_bits
        )
    return (buffer_rows, _STAGING_ROW_BYTES) if pays else None


def _pays_to_stream(loop: Loop, roles: Roles, block: tuple[int, int], target: Target) -> bool:
    """Whether to write past the cache. Ragged ends go through it, and stall the stores nearby."""
    rows, columns = roles.tiled[ROW], roles.tiled[COLUMN]
    is_transpose = [access.strides for access in loop.accesses] == [(None, 1), (1, None)]
    has_whole_lines = target.vector_bits == 8 * LINE_BYTES and rows.strides[0] % target.vector_bits == 0
    run_bytes = block[COLUMN] * columns.strides[0] // 8
    return bool(loop.staging) or (is_transpose and has_whole_lines) or run_bytes >= _STREAMING_RUN_BYTES


def _size_block(loop: Loop, roles: Roles, elements: int, footprint_bytes: int) -> tuple[int, int]:
    """Rows and columns in one unit of work: whole tiles, or all that there is."""
    unit_bytes = size_unit(footprint_bytes, _UNITS) if roles.transposed is None else LEAST_UNIT_BYTES
    element_bits = footprint_bytes * 8 // elements + 1
    area = 8 * unit_bytes // (element_bits * math.prod(loop.tile[COLUMN + 1 :]))

    def fit(side: int, wanted: int) -> int:
        return min(roles.tiled[side].length, max(floor_power_of_two(wanted), loop.tile[side]))

    if roles.transposed is not None:
        least_rows, least_columns = _transposed_block(loop, roles, roles.transposed, footprint_bytes)
        rows = fit(ROW, least_rows)
        return rows, fit(COLUMN, max(least_columns, area // rows))
    # Rows that repeat an input share a unit, so that it is fetched once for several of them.
    repeats = min(roles.tiled[ROW].length, 4) if 0 in roles.tiled[ROW].strides[1:] else 1
    columns = fit(COLUMN, area // repeats)
    rows = divide_up(area, columns)
    return fit(ROW, rows * 3 // 2), columns  # `fit` rounds down, so this is about the nearest power of two


def _transposed_block(loop: Loop, roles: Roles, transposed: int, footprint_bytes: int) -> tuple[int, int]:
    """The least rows and columns in a transpose's block. The wider operand gets the longer runs."""
    output_bits, input_bits = (loop.accesses[each].width_bits for each in (0, transposed))
    if input_bits > output_bits:
        return 1024, 32
    # Very short runs of input are cheap if the cache holds it, and its rows spread over the cache's sets.
    is_spread = roles.tiled[ROW].length >= 512 and roles.tiled[COLUMN].strides[transposed] % (32 * LINE_BYTES)
    is_cached = footprint_bytes < _BEYOND_CACHE_BYTES
    return (32, 2048) if input_bits < output_bits and is_cached and is_spread else (128, 512)
