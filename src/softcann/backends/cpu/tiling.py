"""Choosing a job's loop: which axes its tile spans, how large that is, and how the work divides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from softcann.backends.job import Axis, Job
from softcann.kernels.loops import COLUMN, LINE_BYTES, ROW, Loop, Schedule
from softcann.kernels.target import Target
from softcann.kernels.tiles import Access

_SMALL_ELEMENTS = (
    2048  # smaller jobs share a few plain kernels, since compiling would cost more than it saves
)
_SHORT_ELEMENTS = 16  # the most that a tile's short axes hold together
_SPARSEST_WINDOW = 4  # a window's span, as a multiple of the elements that it holds
_LARGEST_KNOWN_STRIDE = 32
_UNIT_BYTES = 64 << 10  # the least in a unit; large jobs have larger ones
_BEYOND_CACHE_BYTES = 40 << 20  # from here it pays to prefetch, and to write lines without reading them first
_PREFETCH_BYTES = 4096
_STREAMING_RUN_BYTES = 16 << 10


class Piece(NamedTuple):
    loop: Loop
    schedule: Schedule
    footprint_bytes: int
    is_divisible: bool  # whether no two units write the same byte


def plan_loops(job: Job, target: Target) -> list[Piece]:
    offsets, axes = job.simplified()
    per_byte = 8 // job.output.width_bits
    if axes and per_byte > 1 and axes[-1].length > _SMALL_ELEMENTS and (spare := axes[-1].length % per_byte):
        # Without the elements that share the last byte, long packed rows end on a byte and can use threads.
        *outer, (length, strides) = axes
        ends = [at + (length - spare) * stride for at, stride in zip(offsets, strides, strict=True)]
        return [
            _plan_piece(job, target, offsets, [*outer, Axis(length - spare, strides)]),
            _plan_piece(job, target, ends, [*outer, Axis(spare, strides)]),
        ]
    return [_plan_piece(job, target, offsets, axes)]


def _plan_piece(job: Job, target: Target, offsets: list[int], axes: list[Axis]) -> Piece:
    widths = [layout.width_bits for layout in job.layouts]
    elements = math.prod(axis.length for axis in axes)
    is_small = elements < _SMALL_ELEMENTS
    outer, tiled, transposed = _assign_axes(axes, widths, is_plain=is_small or job.reduction is not None)
    tile, lanes = _size_tile(tiled, widths, transposed, is_small, target)
    while True:
        accesses = tuple(
            _access(operand, width, offsets[operand], outer, tiled, tile)
            for operand, width in enumerate(widths)
        )
        if tile[ROW] * tile[COLUMN] == 1 or all(_is_compact(access, tile) for access in accesses):
            break
        tile = _halved(tile)
    lanes = min(lanes, math.prod(tile) & -math.prod(tile))
    # Vectors follow the widest operand's order, so that it is the narrower ones that get shuffled.
    widest = max(
        range(len(widths)), key=lambda operand: widths[operand] * all(a.strides[operand] for a in tiled[1:])
    )
    order = sorted(
        range(len(tile)), key=lambda axis: -abs(tiled[axis].strides[widest]) if tile[axis] > 1 else -math.inf
    )
    # A broadcast input is read many times, but mostly from the cache.
    footprint_bytes = sum(
        math.prod(axis.length for axis in axes if axis.strides[operand]) * width // 8
        for operand, width in enumerate(widths)
    )
    is_large = footprint_bytes >= _BEYOND_CACHE_BYTES
    block = _size_block(
        tile,
        tiled,
        widths,
        footprint_bytes,
        footprint_bytes * 8 // elements + 1,
        transposed,
        job.reduction is not None,
    )
    loop = Loop(
        job.expression,
        accesses,
        tile,
        tuple(order),
        lanes,
        job.reduction,
        job.in_place,
        aligns=not is_small and block[COLUMN] >= 8 * tile[COLUMN],
        # A run's ragged ends are written through the cache, which stalls the streaming stores around them.
        streams=is_large and block[COLUMN] * tiled[COLUMN].strides[0] >= 8 * _STREAMING_RUN_BYTES,
        prefetch_bytes=is_large * (_PREFETCH_BYTES if transposed is None else 2 * LINE_BYTES),
    )

    def scaled(bits: Sequence[int], steps: int = 1) -> list[int]:
        return [steps * value // access.unit_bits for value, access in zip(bits, accesses, strict=True)]

    def blocks(side: int) -> tuple[int, list[int]]:
        length, strides = tiled[side]
        moves = [block[ROW] * (side == ROW), block[COLUMN] * (side == COLUMN)]
        return strides[0] * block[side], [length // block[side], *moves, *scaled(strides, block[side])]

    steps = [
        blocks(COLUMN),
        blocks(ROW),
        *((a.strides[0], [a.length, 0, 0, *scaled(a.strides)]) for a in outer),
    ]
    schedule = Schedule(
        (tiled[ROW].length, tiled[COLUMN].length),
        block,
        list(zip(scaled(offsets), *(scaled(axis.strides) for axis in tiled), strict=True)),
        [step for _, step in sorted(steps) if step[0] > 1],
    )
    return Piece(loop, schedule, footprint_bytes, not (accesses[0].is_shifted or job.output.overlaps_itself))


def _assign_axes(
    axes: list[Axis], widths: list[int], is_plain: bool
) -> tuple[list[Axis], list[Axis], int | None]:
    """The axes outside the kernel's block; the tile's axes; and the input read across the rows, if any."""
    outer, short = list(axes), list[Axis]()
    nothing = Axis(1, (0,) * len(widths))

    def is_short(axis: Axis) -> bool:
        return (
            axis.length < _SHORT_ELEMENTS and math.prod(a.length for a in (*short, axis)) <= _SHORT_ELEMENTS
        )

    while not is_plain and len(outer) > 1 and is_short(outer[-1]):
        short.insert(0, outer.pop())
    column = outer.pop() if outer else nothing
    for operand in range(1, 1 if is_plain else len(widths)):
        while finer := [
            axis for axis in outer if 0 < abs(axis.strides[operand]) < abs(column.strides[operand])
        ]:
            finest = min(finer, key=lambda axis: abs(axis.strides[operand]))
            outer.remove(finest)
            if not is_short(finest):
                return outer, [finest, column, *short], operand
            short.append(finest)
    # A block of few short rows would spend its time being located, so a long axis takes their place.
    row = outer[-1] if outer else nothing
    if row.length * column.length < _SMALL_ELEMENTS // 4:
        row = max(reversed(outer), key=lambda axis: axis.length, default=nothing)
    if outer:
        outer.remove(row)
    return outer, [row, column, *short], None


def _power_of_two(limit: int) -> int:
    return 1 << max(limit, 1).bit_length() - 1


def _size_tile(
    tiled: list[Axis], widths: list[int], transposed: int | None, is_small: bool, target: Target
) -> tuple[tuple[int, ...], int]:
    """The tile's extents, and the lanes that element functions work on."""
    narrowest, widest = max(min(widths), 8), max(*widths, 8)
    lanes = min(target.vector_bits // narrowest, 8 * target.vector_bits // widest)
    short = [axis.length for axis in tiled[2:]]
    held = math.prod(short)
    rows, columns = 1, max(lanes, 4 * target.vector_bits // widest)
    if transposed is not None:
        # Up to a cache line on each side, as far as the registers go.
        in_line, out_line = (8 * LINE_BYTES // (max(widths[n], 8) * held) for n in (transposed, 0))
        rows = _power_of_two(min(16, in_line, tiled[ROW].length))
        columns = _power_of_two(min(32, out_line, tiled[COLUMN].length))
        while rows * columns * held * widest > 32 * target.vector_bits:
            rows, columns = _halved((rows, columns))
    elif short:
        columns = min(lanes, _power_of_two(32 * target.vector_bits // (widest * held)))
    if columns > tiled[COLUMN].length:
        columns = _power_of_two(tiled[COLUMN].length)
        if is_small:
            columns = max(extent for extent in (16, 4, 1) if extent <= columns)
    return (rows, columns, *short), lanes


def _halved(tile: tuple[int, ...]) -> tuple[int, ...]:
    rows, columns, *short = tile
    return (rows // 2, columns, *short) if rows > 1 and rows * 2 >= columns else (rows, columns // 2, *short)


def _is_compact(access: Access, tile: tuple[int, ...]) -> bool:
    """Each window has code of its own. Where windows are single elements, more of them gain nothing."""
    windows = math.prod(extent for extent, stride in zip(tile, access.strides, strict=True) if stride is None)
    return windows <= (64 if any(access.strides) else 16)


def _access(
    operand: int, width: int, offset: int, outer: list[Axis], tiled: list[Axis], tile: tuple[int, ...]
) -> Access:
    """Which of an operand's strides are small enough to compile in."""
    bits = [axis.strides[operand] for axis in tiled]
    known: list[int | None] = [None] * len(tile)
    held = 1
    for axis in sorted(range(len(tile)), key=lambda axis: abs(bits[axis])):
        stride, is_fractional = divmod(bits[axis], width)
        if (
            tile[axis] > 1
            and not is_fractional
            and abs(stride) <= min(_SPARSEST_WINDOW * held, _LARGEST_KNOWN_STRIDE)
        ):
            known[axis] = stride
            held *= tile[axis] if stride else 1
    # Every distance by which a window can move.
    moves = [offset, *(axis.strides[operand] for axis in outer)]
    for axis, (length, _) in enumerate(tiled):
        moves.append(bits[axis] * (math.gcd(length, tile[axis]) if known[axis] is not None else length > 1))
    if not any(move % 8 for move in moves[: len(moves) - len(tile) + 2]) and not any(
        bits[axis] % 8 for axis in range(2, len(tile)) if known[axis] is None
    ):
        return Access(width, tuple(known))
    # A shifted window must be a run of whole bytes' worth of elements.
    run = next(
        (axis for axis, stride in enumerate(known) if stride == 1 and tile[axis] * width % 8 == 0), None
    )
    return Access(width, tuple(s if s == 0 or axis == run else None for axis, s in enumerate(known)), True)


def _size_block(
    tile: tuple[int, ...],
    tiled: list[Axis],
    widths: list[int],
    footprint_bytes: int,
    element_bits: int,
    transposed: int | None,
    is_reduction: bool,
) -> tuple[int, int]:
    """Rows and columns in one unit of work: whole tiles, or all that there is."""
    unit_bytes = min(max(_UNIT_BYTES, footprint_bytes // 128), 16 * _UNIT_BYTES)
    elements = 8 * (unit_bytes if transposed is None else _UNIT_BYTES) // (element_bits * math.prod(tile[2:]))

    def fit(side: int, wanted: int) -> int:
        return min(tiled[side].length, max(_power_of_two(wanted), tile[side]))

    if transposed is not None:
        # The wider operand gets the longer runs.
        is_narrowing = widths[transposed] > widths[0]
        rows = fit(ROW, 1024 if is_narrowing else 128)
        return rows, fit(COLUMN, max(32 if is_narrowing else 512, elements // rows))
    if is_reduction:
        columns = tiled[COLUMN].length
    else:
        # Rows that repeat an input share a unit, so that it is fetched once for several of them.
        repeats = min(tiled[ROW].length, 4) if 0 in tiled[ROW].strides[1:] else 1
        columns = fit(COLUMN, elements // repeats)
    return fit(ROW, -(-elements // columns) * 3 // 2), columns
