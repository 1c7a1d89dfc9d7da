"""Carries out a part of a plan: reads a chunk, converts it while it is in cache, and writes it in place."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from numpy.typing import NDArray

from softcann.checkpoint.container import BITS
from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.output.arithmetic import Decoder, ErrorSums, NotFinite, Recoder
from softcann.checkpoint.output.buffers import Buffers
from softcann.checkpoint.output.rows import read_into
from softcann.checkpoint.output.values import FlatValues, RowValues
from softcann.checkpoint.plan import MAX_ROW_ELEMENTS, Copy, FilePart, Recode, Zeros

CHUNK_ELEMENTS = 1 << 20  # a few MB of buffers, which stay in cache between the kernels
_FLAT_COLUMNS = 4096  # the row length for tensors whose own rows do not matter
_PLANNED_SHAPES = 64  # the chunk shapes whose executors each thread keeps; a model has few
BAND_BYTES = 1 << 25  # rows gathered before they are written transposed, so that each write is long


def write_part(part: FilePart, path: Path, advance: Callable[[int], None]) -> dict[str, ErrorSums]:
    """Writes a part into the existing file `path`, and syncs it. `advance` gets the size of each write."""
    with path.open("r+b") as output:
        writer = _PartWriter(output, advance)
        sums = {}
        for step in part.steps:
            if isinstance(step, Copy):
                writer.copy(step)
            elif isinstance(step, Zeros):
                writer.clear(step)
            else:
                sums[step.name] = writer.recode(step)
        output.flush()
        os.fsync(output.fileno())
    return sums


class _ThreadResources(threading.local):
    """A thread's buffers and the programs planned over them, which it keeps from one part to the next."""

    def __init__(self) -> None:
        self.buffers = Buffers(8 * max(CHUNK_ELEMENTS, MAX_ROW_ELEMENTS))
        self.decoder = functools.lru_cache(_PLANNED_SHAPES)(functools.partial(Decoder, self.buffers))
        self.recoder = functools.lru_cache(_PLANNED_SHAPES)(functools.partial(Recoder, self.buffers))


_resources = _ThreadResources()


class _PartWriter:
    """Runs the steps of a part, with the current thread's buffers."""

    def __init__(self, output: BinaryIO, advance: Callable[[int], None]) -> None:
        self._output, self._advance = output, advance
        self._buffers, self._decoder, self._recoder = (
            _resources.buffers,
            _resources.decoder,
            _resources.recoder,
        )

    def copy(self, step: Copy) -> None:
        with step.source.open("rb") as source:
            for done in range(0, step.size_bytes, CHUNK_ELEMENTS):
                chunk = self._buffers.array("input", "uint8", 1, min(CHUNK_ELEMENTS, step.size_bytes - done))
                read_into(source, step.source_offset_bytes + done, chunk)
                self._write(step.offset_bytes + done, chunk)

    def clear(self, step: Zeros) -> None:
        for done in range(0, step.size_bytes, CHUNK_ELEMENTS):
            chunk = self._buffers.array("input", "uint8", 1, min(CHUNK_ELEMENTS, step.size_bytes - done))
            chunk[:] = 0
            self._write(step.offset_bytes + done, chunk)

    def recode(self, step: Recode) -> ErrorSums:
        weight, sums = step.weight, ErrorSums()
        if not weight.tensor.elements:
            return sums
        source = "float32" if weight.scale else weight.encoding.element
        # An unscaled tensor may hold infinities on purpose, as a mask does. Scaled and float64 tensors pass
        # through float32, where an infinity may be an overflow.
        must_be_finite = weight.scale is not None or source == "float64"
        with ExitStack() as files:
            opened = functools.cache(lambda path: files.enter_context(path.open("rb")))
            values: RowValues | FlatValues
            if step.has_rows:
                values = RowValues(weight, opened, self._decoder, self._buffers)
                columns = weight.storage.columns
            else:
                values, columns = FlatValues(weight, opened, self._decoder), _FLAT_COLUMNS
            for start, rows, width in _step_chunks(step, columns):
                recoder = self._recoder(source, step.format, must_be_finite, rows, width)
                values.read(start, recoder.input)
                try:
                    sums += recoder.run()
                except NotFinite as cause:
                    raise _not_finite(step, cause.in_source) from None
                if step.transposed_stride_bytes:
                    self._write_transposed(step, start // columns, recoder.output)
                    continue
                self._write(step.offset_bytes + start * recoder.output.itemsize, recoder.output)
                if step.format.is_quantised:
                    scales = recoder.output_scales
                    self._write(step.scale_offset_bytes + start // columns * scales[0].nbytes, scales)
        return sums

    def _write_transposed(self, step: Recode, first_row: int, chunk: NDArray[Any]) -> None:
        """Adds a chunk to its band of rows, and writes those as columns once the band is full."""
        rows, columns, stride_bytes = _band(step, first_row), chunk.shape[1], step.transposed_stride_bytes
        band = self._buffers.array("band", step.format.encoding.element, len(rows), columns)
        band[first_row - rows.start :][: len(chunk)] = chunk
        if first_row + len(chunk) < rows.stop:
            return
        matrix, row = divmod(rows.start, _height(step))
        start_bytes = step.offset_bytes + matrix * columns * stride_bytes + row * band.itemsize
        count = max(CHUNK_ELEMENTS // len(rows), 1)
        for first in range(0, columns, count):
            some_columns = range(first, min(first + count, columns))
            new_rows = self._buffers.transposed("band", "transposed band", band, some_columns)
            is_contiguous = new_rows[0].nbytes == stride_bytes  # in the file, so that one write will do
            for number, run in enumerate([new_rows] if is_contiguous else new_rows, first):
                self._write(start_bytes + number * stride_bytes, run)

    def _write(self, offset_bytes: int, data: NDArray[Any]) -> None:
        self._output.seek(offset_bytes)
        self._output.write(data.data)
        self._advance(data.nbytes)


def _step_chunks(step: Recode, columns: int) -> Iterator[tuple[int, int, int]]:
    """A step's chunks, as `_chunks` gives them. For transposed output, none crosses the end of a band."""
    elements = step.weight.tensor.elements
    if not step.transposed_stride_bytes:
        yield from _chunks(0, elements, columns)
        return
    start = 0
    while start < elements:
        end = _band(step, start // columns).stop * columns
        yield from _chunks(start, end, columns)
        start = end


def _chunks(start: int, end: int, columns: int) -> Iterator[tuple[int, int, int]]:
    """The first element, rows and columns of each chunk. Only a flattened tensor has a short last row."""
    while start < end:
        width = min(columns, end - start)
        rows = max(1, min(CHUNK_ELEMENTS, end - start) // width)
        yield start, rows, width
        start += rows * width


def _height(step: Recode) -> int:
    """The rows of each matrix that the step reads."""
    storage = step.weight.storage
    return min(storage.rows, step.weight.tensor.elements // storage.columns)


def _band(step: Recode, row: int) -> range:
    """The band that holds `row`: the rows of one matrix that are transposed and written together."""
    height, row_bytes = _height(step), step.weight.storage.columns * BITS[step.format.encoding.element] // 8
    count = min(max(BAND_BYTES // row_bytes, 1), MAX_ROW_ELEMENTS)
    row_in_matrix = row % height
    start, matrix_end = row - row_in_matrix % count, row - row_in_matrix + height
    return range(start, min(start + count, matrix_end))


def _not_finite(step: Recode, in_source: bool) -> CheckpointError:
    """The error for a tensor that has, or would get, infinities or NaNs."""
    weight, target = step.weight, step.format.encoding.element
    if not in_source:
        return CheckpointError(
            f"{weight.tensor} overflows {target}: some of its values are too large. Choose a wider format, "
            "such as --to float32. When writing a 16-bit float, --exclude keeps single tensors wider."
        )
    if weight.scale:
        return CheckpointError(
            f"{weight.tensor}, times its scale {quote(weight.scale.name)}, gives infinity or NaN. "
            "The source is damaged: download or quantise it again."
        )
    return CheckpointError(
        f"{weight.tensor} holds infinity, NaN or values that overflow float32, so it cannot become {target}. "
        "Leave it as it is with --exclude."
    )
