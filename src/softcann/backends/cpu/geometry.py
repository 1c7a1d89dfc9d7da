"""Choosing a tile: which axes it spans, how large it is, and which strides are compiled in."""

import math
from typing import NamedTuple

from softcann.backends.job import Axis
from softcann.kernels.blocks import COLUMN, ROW
from softcann.kernels.target import LINE_BYTES, Target
from softcann.kernels.tiles import TileAccess

# Smaller jobs share a few plain kernels, since compiling more would cost more than it saves.
SMALL_ELEMENTS = 2048
_SHORT_ELEMENTS = 16  # the most that a tile's short axes hold together
_SPARSEST_WINDOW = 4  # a window's span, as a multiple of the elements that it holds
_LARGEST_KNOWN_STRIDE = 32
_CACHE_WAY_BYTES = 4096  # lines this far apart share a set in the first cache, which holds 8 to 12 of them


class Roles(NamedTuple):
    """A job's axes, by what they do in its loop."""

    outer: list[Axis]  # outside the kernel's block
    tiled: list[Axis]  # rows, columns, then the short axes that a tile holds whole
    transposed: int | None = None  # the input that lies along the rows, if any
    is_plain: bool = False  # a tile is part of one row
    is_staged: bool = False  # a transpose whose tiles are stored into a `StagingBuffer`


class Geometry(NamedTuple):
    tile: tuple[int, ...]
    order: tuple[int, ...]
    lanes: int
    accesses: tuple[TileAccess, ...]


def assign_roles(axes: list[Axis], operands: int, is_plain: bool) -> Roles:
    outer, short = list(axes), list[Axis]()
    nothing = Axis(1, (0,) * operands)

    def is_short(axis: Axis) -> bool:
        held = math.prod(each.length for each in (*short, axis))
        return axis.length < _SHORT_ELEMENTS and held <= _SHORT_ELEMENTS

    while not is_plain and len(outer) > 1 and is_short(outer[-1]):
        short.insert(0, outer.pop())
    column = outer.pop() if outer else nothing
    for operand in range(1, 1 if is_plain else operands):
        step = abs(column.strides[operand])
        while finer := [axis for axis in outer if 0 < abs(axis.strides[operand]) < step]:
            finest = min(finer, key=lambda axis: abs(axis.strides[operand]))
            outer.remove(finest)
            if not is_short(finest):
                return Roles(outer, [finest, column, *short], operand)
            short.append(finest)
    # A block of few short rows would spend its time being located, so a long axis takes their place.
    row = outer[-1] if outer else nothing
    if row.length * column.length < SMALL_ELEMENTS // 4:
        row = max(reversed(outer), key=lambda axis: axis.length, default=nothing)
    if outer:
        outer.remove(row)
    return Roles(outer, [row, column, *short], is_plain=is_plain)


def choose_geometry(
    roles: Roles, widths: list[int], offsets: list[int], is_small: bool, target: Target
) -> Geometry:
    operands, tiled = range(len(widths)), roles.tiled
    lanes = min(target.vector_bits // max(min(widths), 8), 8 * target.vector_bits // max(*widths, 8))
    tile = _largest_tile(roles, widths, lanes, is_small, target)
    while True:
        accesses = tuple(_access(roles, tile, each, widths[each], offsets[each]) for each in operands)
        if tile[ROW] * tile[COLUMN] == 1 or all(_is_compact(access, tile) for access in accesses):
            break
        tile = _halved(tile)
    # Vectors follow the widest operand's order, so that it is the narrower ones that get shuffled.
    widest = max(operands, key=lambda each: widths[each] * all(axis.strides[each] for axis in tiled[COLUMN:]))
    order = sorted(range(len(tile)), key=lambda axis: (tile[axis] > 1, -abs(tiled[axis].strides[widest])))
    if min(widths) >= 16 and len(tile) == 2 and all(access.strides[COLUMN] in (0, 1) for access in accesses):
        # A vector of several registers interleaves their instructions, which hides each one's latency.
        lanes = max(lanes, tile[COLUMN])
    return Geometry(tile, tuple(order), math.gcd(lanes, math.prod(tile)), accesses)


def power_of_two(limit: int) -> int:
    """The largest up to `limit`, and at least 1."""
    return 1 << (max(limit, 1).bit_length() - 1)


def _largest_tile(
    roles: Roles, widths: list[int], lanes: int, is_small: bool, target: Target
) -> tuple[int, ...]:
    row_length, column_length, *short = (axis.length for axis in roles.tiled)
    held, per_register = math.prod(short), target.vector_bits // max(*widths, 8)
    rows, columns = 1, max(lanes, 4 * per_register)
    if roles.transposed is not None:
        # Up to a cache line on each side, as far as the registers go.
        in_line, out_line = (
            8 * LINE_BYTES // (max(widths[each], 8) * held) for each in (roles.transposed, 0)
        )
        rows, columns = min(16, in_line), min(32, out_line)
        if (
            roles.is_staged
        ):  # each line of the input is read at once, and short stores into the stage are cheap
            rows, columns = in_line, min(16, 16 * 8 * LINE_BYTES // (in_line * max(*widths, 8)))
        elif _crowds_output(roles, roles.transposed):
            rows, columns = min(rows, 8), min(64, 2 * out_line)
        rows, columns = power_of_two(min(rows, row_length)), power_of_two(min(columns, column_length))
        while rows * columns * held > 32 * per_register:
            rows, columns = _halved((rows, columns))
    elif short:
        columns = min(lanes, power_of_two(32 * per_register // held))
    if columns > column_length:
        columns = power_of_two(column_length)
        if is_small:
            columns = max(extent for extent in (16, 4, 1) if extent <= columns)
    if rows == 1 and not (short or roles.is_plain) and column_length < 4 * columns:
        # Several short rows share the cost of starting one.
        rows = power_of_two(min(4, row_length, 8 * per_register // columns))
    return rows, columns, *short


def _crowds_output(roles: Roles, transposed: int) -> bool:
    """Whether the output's rows compete for one cache set, as image planes do, while the input's do not."""
    out_bits, in_bits = roles.tiled[ROW].strides[0], abs(roles.tiled[COLUMN].strides[transposed])
    return out_bits % (8 * _CACHE_WAY_BYTES) == 0 and in_bits <= 8 * 4 * LINE_BYTES


def _halved(tile: tuple[int, ...]) -> tuple[int, ...]:
    rows, columns, *short = tile
    return (rows // 2, columns, *short) if rows > 1 and rows * 2 >= columns else (rows, columns // 2, *short)


def _is_compact(access: TileAccess, tile: tuple[int, ...]) -> bool:
    """Each window has code of its own. Where windows are single elements, more of them gain nothing."""
    windows = math.prod(extent for extent, stride in zip(tile, access.strides, strict=True) if stride is None)
    return windows <= (64 if any(access.strides) else 16)


def _access(roles: Roles, tile: tuple[int, ...], operand: int, width: int, offset: int) -> TileAccess:
    """Which of an operand's strides are small enough to compile in."""
    bits = [axis.strides[operand] for axis in roles.tiled]
    known: list[int | None] = [None] * len(tile)
    held = 1
    for axis in sorted(range(len(tile)), key=lambda axis: abs(bits[axis])):
        stride, is_fractional = divmod(bits[axis], width)
        is_near = abs(stride) <= min(_SPARSEST_WINDOW * held, _LARGEST_KNOWN_STRIDE)
        if tile[axis] > 1 and is_near and not is_fractional:
            known[axis] = stride
            held *= tile[axis] if stride else 1
    # Every distance by which a window can move. The last tile of a side steps back by what is left over.
    moves = [axis.strides[operand] for axis in roles.outer]
    for axis, (length, _) in enumerate(roles.tiled):
        if length > 1 and (known[axis] is None or axis <= COLUMN):
            moves.append(bits[axis] * (1 if known[axis] is None else math.gcd(length, tile[axis])))
    if not any(move % 8 for move in moves):
        return TileAccess(width, tuple(known), skipped=offset % 8 // width)
    # A window that starts at any bit must be a run of whole bytes' worth of elements.
    runs = [axis for axis, stride in enumerate(known) if stride in (1, -1) and tile[axis] * width % 8 == 0]
    strides = (stride if stride == 0 or axis in runs[:1] else None for axis, stride in enumerate(known))
    return TileAccess(width, tuple(strides), is_shifted=True)
