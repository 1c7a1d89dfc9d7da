"""Casting a column-major array to a row-major one, a box at a time.

A *box* is a sub-array that fits in memory. Its first axes are contiguous in the input and its last axes in
the output, so it is made long at both ends. For a [100000, 8, 100000] array, the box [4000, 1, 4000] takes
4,000 reads and 4,000 writes of 4,000 elements each. The box [1, 8, 100000] would be read element by element.
"""

import math
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

import numpy as np

from softcann.arrays.functions import copy_
from softcann.chips import use_chip
from softcann.files.chunks import Advance, ChunkCast, cast_in_order
from softcann.files.stored import read_into
from softcann.views import Shape, row_major

BOX_BYTES = 128 << 20  # of all buffers together; smaller boxes spend their time in system calls


def cast_transposing(
    file: BinaryIO, output: BinaryIO, chunk_cast: ChunkCast, advance: Advance, folder: Path
) -> None:
    """Casts a column-major array, starting at each file's position. Any scratch file goes in `folder`."""
    written = chunk_cast.written
    if written.width_bits >= 8:
        _cast_boxes(file, output, chunk_cast, advance)
        return
    # Packed runs would share bytes, so the elements take a byte each until they are all in order.
    unpacked = written._replace(width_bits=8)
    with TemporaryFile(dir=folder) as scratch:
        _cast_boxes(file, scratch, chunk_cast._replace(written=unpacked), advance)
        scratch.seek(0)
        with use_chip(None):
            cast_in_order(scratch, output, ChunkCast(unpacked, written), lambda size_bytes: None)


def _cast_boxes(file: BinaryIO, output: BinaryIO, chunk_cast: ChunkCast, advance: Advance) -> None:
    shape = tuple(length for length in chunk_cast.read.shape if length > 1)
    read_start, written_start = file.tell(), output.tell()
    read_width, written_width = chunk_cast.read.width_bits // 8, chunk_cast.written.width_bits // 8
    widths = read_width, written_width, written_width
    box = _largest_box(shape, BOX_BYTES // sum(widths))
    buffers = [np.zeros((math.prod(box) + 1, width), np.uint8) for width in widths]
    element = f"u{written_width}" if written_width < 16 else "c16"
    for corner in product(*(range(0, length, step) for length, step in zip(shape, box, strict=True))):
        extents = tuple(min(step, length - at) for at, step, length in zip(corner, box, shape, strict=True))
        count = math.prod(extents)
        before, after, ordered = (buffer[:count].reshape(-1) for buffer in buffers)
        for offset, run in _runs(shape[::-1], corner[::-1], extents[::-1], before.data):
            file.seek(read_start + offset * read_width)
            read_into(file, run)
        even = count + count % 2  # a chip refuses an odd run of int4, and the spare element does no harm
        chunk_cast.apply(buffers[0][:even].reshape(-1), buffers[1][:even].reshape(-1), count, even - count)
        with use_chip(None):
            copy_(ordered.view(element).reshape(extents), after.view(element).reshape(extents[::-1]).T)
        for offset, run in _runs(shape, corner, extents, ordered.data):
            output.seek(written_start + offset * written_width)
            output.write(run)
        advance(len(before))


def _largest_box(shape: Shape, limit: int) -> Shape:
    """The box of at most `limit` elements that has the longest runs at both ends."""

    def covering(dims: Shape, run: int) -> list[int]:
        """The extents that hold a run of about this length, fastest dim first."""
        return [min(length, max(run // math.prod(dims[:axis]), 1)) for axis, length in enumerate(dims)]

    boxes = (
        tuple(map(max, covering(shape, limit >> shift), covering(shape[::-1], limit >> shift)[::-1]))
        for shift in range(limit.bit_length())
    )
    return next(box for box in boxes if math.prod(box) <= limit)


def _runs(shape: Shape, corner: Shape, extents: Shape, box: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yields a box's contiguous runs in a row-major array: each one's offset, and its bytes in `box`."""
    cut = max((axis for axis, length in enumerate(shape) if extents[axis] < length), default=0)
    strides = row_major(shape)
    offsets = np.array([np.dot(corner, strides)])
    for extent, stride in zip(extents[:cut], strides, strict=False):
        offsets = np.add.outer(offsets, np.arange(extent) * stride).reshape(-1)
    run_bytes = len(box) // len(offsets)
    for index, offset in enumerate(offsets.tolist()):
        yield offset, box[index * run_bytes : (index + 1) * run_bytes]
