"""Reads a weight's values a chunk at a time, decoding them to float32 if they have scales."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from softcann.arrays.functions import cast
from softcann.arrays.tensors import frombuffer
from softcann.checkpoint.container import BITS, StoredTensor
from softcann.checkpoint.errors import CheckpointError
from softcann.checkpoint.formats import PER_TENSOR
from softcann.checkpoint.output.arithmetic import ChunkFormat, Decoder
from softcann.checkpoint.output.buffers import Buffers
from softcann.checkpoint.output.rows import RowReader, read_into
from softcann.checkpoint.source.storage import Matrices, ScaleRun, Weight, WeightStorage
from softcann.chips import use_chip

Indices = NDArray[np.int64]
Opener = Callable[[Path], BinaryIO]
Decoders = Callable[[ChunkFormat, int, int], Decoder]


class FlatValues:
    """Reads a weight that has at most one scale, as a flat run of elements."""

    def __init__(self, weight: Weight, opened: Opener, decoders: Decoders) -> None:
        self._weight, self._opened, self._decoders = weight, opened, decoders

    def read(self, start: int, into: NDArray[Any]) -> None:
        """Fills the buffer "input" with the values from this element on."""
        tensor, scale, encoding = self._weight.tensor, self._weight.scale, self._weight.encoding
        item_bytes = BITS[tensor.dtype] // 8
        offset_bytes = tensor.offset_bytes + start * item_bytes
        if scale is None:
            read_into(self._opened(tensor.path), offset_bytes, into)
            return
        rows, columns = into.shape
        decoder = self._decoders(
            ChunkFormat(encoding.element, columns * item_bytes, None, encoding.scale), rows, columns
        )
        read_into(self._opened(tensor.path), offset_bytes, decoder.codes)
        read_into(self._opened(scale.path), scale.offset_bytes, decoder.scales[0])
        decoder.scales[:] = decoder.scales[0, 0]
        decoder.run()


class RowValues:
    """Reads a weight by whole rows, each with the scales of its blocks."""

    def __init__(self, weight: Weight, opened: Opener, decoders: Decoders, buffers: Buffers) -> None:
        self._storage, self._decoders = weight.storage, decoders
        storage, self._block = self._storage, weight.encoding.block or PER_TENSOR
        self._grid_height, grid_width = self._block.grid(storage.rows, storage.columns)

        def reader(matrices: Matrices, rows: int, role: str) -> RowReader:
            return RowReader(opened(matrices.tensor.path), matrices, rows, buffers, role)

        self._codes = reader(storage.codes, storage.rows, "codes")
        if storage.scales is None:
            return
        self._runs = storage.scale_runs or (ScaleRun(storage.rows, storage.scales),)
        self._scales = {
            grid: reader(grid, grid.height, f"scales {number}")
            for number, grid in enumerate({run.scales for run in self._runs})
        }
        self._has_one_scale = storage.scales.tensor.elements == 1
        self._zero_points = None
        zero_points = storage.zero_points
        if isinstance(zero_points, Matrices):
            self._zero_points = reader(zero_points, self._grid_height, "zero points")
        self._tensor_scales = _as_float32(storage.tensor_scale) if storage.tensor_scale else None
        self._groups = _scattered_groups(storage, self._block.columns, grid_width)
        self._form = ChunkFormat(
            storage.code_dtype,
            storage.codes.width * self._codes.item_bytes,
            self._block.columns,
            weight.encoding.scale,
            has_tensor_scale=storage.tensor_scale is not None,
            divides=storage.divides,
            is_scattered=self._groups is not None,
        )
        if isinstance(zero_points, Matrices):
            dtype = "uint8" if zero_points.rows_in_word else zero_points.tensor.dtype
            self._form = replace(self._form, zero_points=dtype)
        else:
            self._form = replace(self._form, zero_points=zero_points)

    def read(self, start: int, into: NDArray[Any]) -> None:
        """Fills the buffer "input" with the values from this element on."""
        storage, (rows, columns) = self._storage, into.shape
        first_row = storage.first_row + start // columns
        if storage.scales is None:
            self._codes.read(first_row, into)
            return
        decoder = self._decoders(self._form, rows, columns)
        self._codes.read(first_row, decoder.codes)
        matrix, row = np.divmod(np.arange(first_row, first_row + rows), storage.rows)
        block_rows = self._block.rows or storage.rows
        self._read_scales(matrix * 0 if self._has_one_scale else matrix, row, block_rows, decoder.scales)
        if self._zero_points:
            _read_grid(self._zero_points, matrix * self._grid_height + row // block_rows, decoder.zero_points)
        if self._tensor_scales is not None:
            decoder.tensor_scales[:, 0] = self._tensor_scales[matrix % len(self._tensor_scales)]
        if self._groups is not None:
            decoder.groups[0] = self._groups
        decoder.run()

    def _read_scales(self, matrix: Indices, row: Indices, block_rows: int, into: NDArray[Any]) -> None:
        """Reads the scales of a chunk, given the matrix of each of its rows and the row in that matrix."""
        starts = np.cumsum([0, *(run.rows for run in self._runs)])
        numbers = np.searchsorted(starts, row, "right") - 1
        edges = [0, *np.flatnonzero(np.diff(numbers)) + 1, len(row)]
        for start, end in pairwise(edges):
            run = self._runs[numbers[start]]
            blocks = run.first_block + (row[start:end] - starts[numbers[start]]) // block_rows
            grid_rows = matrix[start:end] * run.scales.height + blocks
            _read_grid(self._scales[run.scales], grid_rows, into[start:end])


def _read_grid(reader: RowReader, grid_rows: Indices, into: NDArray[Any]) -> None:
    """Reads row `grid_rows[i]` of a grid of scales or zero points into `into[i]`. They must ascend."""
    first, count = int(grid_rows[0]), int(grid_rows[-1] - grid_rows[0]) + 1
    if count == len(into) and reader.item_bytes == into.itemsize:
        reader.read(first, into)
        return
    grid = np.empty((count, into.shape[1]), f"<u{reader.item_bytes}")
    reader.read(first, grid)
    # An item that is wider than its value, as msModelSlim's int64 scales are, has it in its low bits.
    into.view(f"<u{into.itemsize}")[:] = grid[grid_rows - first]


def _as_float32(tensor: StoredTensor) -> NDArray[np.float32]:
    with use_chip(None):
        return cast(frombuffer(tensor.read(), tensor.dtype, tensor.elements), "float32").numpy()


def _scattered_groups(
    storage: WeightStorage, block_width: int | None, count: int
) -> NDArray[np.int32] | None:
    """The block of each column, unless the blocks lie in order."""
    if storage.groups is None:
        return None
    groups = np.frombuffer(storage.groups.read(), np.int32)
    in_order = np.arange(storage.columns) // (block_width or storage.columns)
    if (groups == in_order).all() or (groups == -1).all():  # compressed-tensors' mark for "not set"
        return None
    if groups.min() < 0 or groups.max() >= count:
        raise CheckpointError(
            f"{storage.groups} names a group outside the {count} that have scales. Download the model again."
        )
    return groups
