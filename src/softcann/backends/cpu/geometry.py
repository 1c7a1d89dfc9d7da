"""Choosing a map's tile: which axes it spans, how large it is, and which strides are compiled in.

Each axis of a job gets a role. To turn an image of `[pixels, 3]` floats into planes of `[3, pixels]`:

    input    r0 g0 b0 r1 g1 b1 r2 g2 b2 r3 g3 b3 ...      columns: the pixels, which the output lies along
    output   r0 r1 r2 r3 ...                              short:   the 3 channels, held whole by a tile
             g0 g1 g2 g3 ...                              rows:    none here
             b0 b1 b2 b3 ...

With four lanes, a tile is 1 row by 4 columns by 3 channels. The input's strides, 3 and 1, are small enough to
compile in, so its tile is one window of three registers. The output's planes lie far apart, so its tile is
three windows of one register each. `kernels.tiles` shuffles between the two.

The limits here trade speed against code size and compile time. None of them changes a result.
"""

import math
from typing import NamedTuple

from softcann.backends.job import Axis
from softcann.kernels.blocks import COLUMN, ROW
from softcann.kernels.counts import floor_power_of_two
from softcann.kernels.target import LINE_BYTES, Target
from softcann.kernels.tiles import TileAccess

# Smaller jobs share a few plain kernels, since compiling more would cost more than it saves.
SMALL_ELEMENTS = 2048
_SHORT_ELEMENTS = 16  # the most that a tile's short axes hold together, since its code grows with them
_SPARSEST_WINDOW = 4  # a window's span over its element count; a sparser one would load mostly gaps
_LARGEST_KNOWN_STRIDE = 32  # each stride that is compiled in makes another kernel
_CACHE_WAY_BYTES = 4096  # lines this far apart share a set in the first cache, which holds 8 to 12 of them
_UNROLLED_REGISTERS = 4  # of the widest operand in a plain tile, to spread the loop's overhead
_MOST_VECTOR_REGISTERS = 8  # of the widest operand in a vector, when the narrowest fills just one
_MOST_TILE_REGISTERS = 32  # of the widest operand in a tile: no processor has more
_SMALL_EXTENTS = 16, 4, 1  # the only tile widths of a small job with short rows, so that it shares kernels
_MOST_WINDOWS = 64  # in a tile, as each has code of its own
_MOST_SINGLE_WINDOWS = 16  # where each is one element, and more would gain nothing


class Roles(NamedTuple):
    """A job's axes, by what they do in its loop."""

    outer: list[Axis]  # outside the kernel's block
    tiled: list[Axis]  # rows, columns, then the short axes that a tile holds whole
    transposed: int | None = None  # the input that lies along the rows, if any
    is_plain: bool = False  # a tile is part of one row
    is_staged: bool = False  # a transpose whose tiles are stored into a `StagingBuffer`


class Geometry(NamedTuple):
    """The shape of a map's tile. These are fields of `Loop`, which describes them."""

    tile: tuple[int, ...]
    order: tuple[int, ...]
    lanes: int
    accesses: tuple[TileAccess, ...]


def assign_roles(axes: list[Axis], operands: int, is_plain: bool) -> Roles:
    """Give each axis a role. The axes are in the output's order, and `is_plain` forbids all but 1-D tiles."""
    outer, short = list(axes), list[Axis]()
    nothing = Axis(1, (0,) * operands)

    def is_short(axis: Axis) -> bool:
        held = math.prod(each.length for each in (*short, axis))
        return axis.length < _SHORT_ELEMENTS and held <= _SHORT_ELEMENTS

    while not is_plain and len(outer) > 1 and is_short(outer[-1]):
        short.insert(0, outer.pop())
    column = outer.pop() if outer else nothing
    # An input that lies closer together along another axis than along the columns is transposed.
    for operand in range(1, 1 if is_plain else operands):
        step = abs(column.strides[operand])
        while finer := [axis for axis in outer if 0 < abs(axis.strides[operand]) < step]:
            finest = min(finer, key=lambda axis: abs(axis.strides[operand]))
            outer.remove(finest)
            if not is_short(finest):
                return Roles(outer, [finest, column, *short], transposed=operand)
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
    """The largest tile whose code stays compact. `widths` and `offsets` are each operand's, in bits."""
    operands, tiled = range(len(widths)), roles.tiled
    narrowest_bits, widest_bits = max(min(widths), 8), max(*widths, 8)  # packed elements unpack into bytes
    lanes = min(
        target.vector_bits // narrowest_bits, _MOST_VECTOR_REGISTERS * target.vector_bits // widest_bits
    )
    tile = _largest_tile(roles, widths, lanes, is_small, target)
    while True:
        accesses = tuple(_access(roles, tile, each, widths[each], offsets[each]) for each in operands)
        if tile[ROW] * tile[COLUMN] == 1 or all(_is_compact(access, tile) for access in accesses):
            break
        tile = _halved(tile)
    # Vectors follow the widest operand's order, so that it is the narrower ones that get shuffled.
    is_broadcast = [not all(axis.strides[each] for axis in tiled[COLUMN:]) for each in operands]
    widest = max(operands, key=lambda each: 0 if is_broadcast[each] else widths[each])
    order = sorted(range(len(tile)), key=lambda axis: (tile[axis] > 1, -abs(tiled[axis].strides[widest])))
    if min(widths) >= 16 and len(tile) == 2 and all(access.strides[COLUMN] in (0, 1) for access in accesses):
        # A vector of several registers interleaves their instructions, which hides each one's latency.
        lanes = max(lanes, tile[COLUMN])
    return Geometry(tile, tuple(order), math.gcd(lanes, math.prod(tile)), accesses)


def _largest_tile(
    roles: Roles, widths: list[int], lanes: int, is_small: bool, target: Target
) -> tuple[int, ...]:
    row_length, column_length, *short = (axis.length for axis in roles.tiled)
    held, per_register = math.prod(short), target.vector_bits // max(*widths, 8)
    rows, columns = 1, max(lanes, _UNROLLED_REGISTERS * per_register)
    if roles.transposed is not None:
        rows, columns = _transposing_tile(roles, roles.transposed, widths, held)
        rows, columns = (
            floor_power_of_two(min(rows, row_length)),
            floor_power_of_two(min(columns, column_length)),
        )
        while rows * columns * held > _MOST_TILE_REGISTERS * per_register:
            rows, columns = _halved((rows, columns))
    elif short:
        columns = min(lanes, floor_power_of_two(_MOST_TILE_REGISTERS * per_register // held))
    if columns > column_length:
        columns = floor_power_of_two(column_length)
        if is_small:
            columns = max(extent for extent in _SMALL_EXTENTS if extent <= columns)
    if rows == 1 and not (short or roles.is_plain) and column_length < 4 * columns:
        # Several short rows share the cost of starting one.
        rows = floor_power_of_two(min(4, row_length, 8 * per_register // columns))
    return rows, columns, *short


def _transposing_tile(roles: Roles, transposed: int, widths: list[int], held: int) -> tuple[int, int]:
    """The rows and columns that suit a transpose. `held` counts the elements on the short axes."""
    line_bits = 8 * LINE_BYTES
    in_line, out_line = (line_bits // (max(widths[each], 8) * held) for each in (transposed, 0))
    if roles.is_staged:
        # Whole cache lines of the input, and at most 16 lines in all: short stores into the buffer are cheap.
        return in_line, min(16, 16 * line_bits // (in_line * max(*widths, 8)))
    if _crowds_output(roles, transposed):
        # No more rows than a cache set is sure to hold, and up to two lines of each.
        return min(8, in_line), min(64, 2 * out_line)
    # Up to a cache line on each side, as far as the registers go.
    return min(16, in_line), min(32, out_line)


def _crowds_output(roles: Roles, transposed: int) -> bool:
    """Whether the output's rows compete for one cache set, as image planes do, while the input's do not."""
    out_bits, in_bits = roles.tiled[ROW].strides[0], abs(roles.tiled[COLUMN].strides[transposed])
    return out_bits % (8 * _CACHE_WAY_BYTES) == 0 and in_bits <= 8 * 4 * LINE_BYTES


def _halved(tile: tuple[int, ...]) -> tuple[int, ...]:
    rows, columns, *short = tile
    return (rows // 2, columns, *short) if rows > 1 and rows * 2 >= columns else (rows, columns // 2, *short)


def _is_compact(access: TileAccess, tile: tuple[int, ...]) -> bool:
    """Whether a tile has few enough windows."""
    windows = math.prod(extent for extent, stride in zip(tile, access.strides, strict=True) if stride is None)
    return windows <= (_MOST_WINDOWS if any(access.strides) else _MOST_SINGLE_WINDOWS)


def _access(roles: Roles, tile: tuple[int, ...], operand: int, width: int, offset: int) -> TileAccess:
    """An operand's access, with the strides that are small enough compiled in."""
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
