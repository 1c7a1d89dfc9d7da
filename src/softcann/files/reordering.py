"""Rewriting a column-major array in row-major order, a box at a time.

A box is long at both ends of the shape, so that it is read in long runs and written in long runs.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import BinaryIO

import numpy as np

from softcann.arrays.functions import copy_
from softcann.chips import use_chip
from softcann.files.stored import Stored, read_into
from softcann.views import Shape, row_major

BOX_BYTES = 16 << 20


def write_row_major(file: BinaryIO, array: Stored, output: BinaryIO, advance: Callable[[int], None]) -> None:
    """Read from the file's position, and write from the output's start. `advance` counts bytes read."""
    start, shape, width = file.tell(), tuple(n for n in array.shape if n > 1), array.width_bits // 8
    box = _largest_box(shape, BOX_BYTES // width)
    carrier = np.dtype(f"u{width}" if width < 16 else "c16")
    buffers = np.empty((2, math.prod(box)), carrier)
    for corner in product(*(range(0, length, step) for length, step in zip(shape, box, strict=True))):
        extents = tuple(min(step, length - at) for at, step, length in zip(corner, box, shape, strict=True))
        read, written = buffers[:, : math.prod(extents)]
        for offset, run in _runs(shape[::-1], corner[::-1], extents[::-1], read.view(np.uint8).data):
            file.seek(start + offset * width)
            read_into(file, run)
        with use_chip(None):
            copy_(written.reshape(extents), read.reshape(extents[::-1]).T)
        for offset, run in _runs(shape, corner, extents, written.view(np.uint8).data):
            output.seek(offset * width)
            output.write(run)
        advance(read.nbytes)


def _largest_box(shape: Shape, limit: int) -> Shape:
    def covering(dims: Shape, run: int) -> list[int]:
        """The extents that hold a run of about this length, fastest dim first."""
        return [min(length, max(run // math.prod(dims[:axis]), 1)) for axis, length in enumerate(dims)]

    boxes = (
        tuple(map(max, covering(shape, limit >> shift), covering(shape[::-1], limit >> shift)[::-1]))
        for shift in range(limit.bit_length())
    )
    return next(box for box in boxes if math.prod(box) <= limit)


def _runs(shape: Shape, corner: Shape, extents: Shape, box: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Each unbroken part of a box in a row-major array: its offset in elements, and its bytes in `box`."""
    cut = max((axis for axis, length in enumerate(shape) if extents[axis] < length), default=0)
    strides = row_major(shape)
    offsets = np.array([np.dot(corner, strides)])
    for extent, stride in zip(extents[:cut], strides, strict=False):
        offsets = np.add.outer(offsets, np.arange(extent) * stride).reshape(-1)
    run_bytes = len(box) // len(offsets)
    for index, offset in enumerate(offsets.tolist()):
        yield offset, box[index * run_bytes : (index + 1) * run_bytes]
