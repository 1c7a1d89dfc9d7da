"""Casting a file's elements, one chunk at a time."""

from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from softcann.arrays.functions import cast
from softcann.arrays.tensors import Tensor, tensor
from softcann.dtypes import DType, Kind
from softcann.files.losses import LossCounter
from softcann.files.stored import FileError, StoredArray, read_into
from softcann.views import strided

CHUNK_ELEMENTS = 1 << 18  # a multiple of 8, so that packed chunks end on a byte

Bytes = NDArray[np.uint8]
Advance = Callable[[int], None]  # takes the number of bytes just read


class ChunkCast(NamedTuple):
    """The cast that is applied to each chunk, from the input's bytes to the output's."""

    read: StoredArray
    written: StoredArray
    saturate: bool = False
    counter: LossCounter | None = None

    def apply(self, before: Bytes, after: Bytes, count: int, padding: int = 0) -> None:
        """Casts `count` elements, and `padding` more whose losses are not counted. It may change `before`."""
        read, written = self.read, self.written
        if read.swapped_bytes > 1:
            before.view(f"u{read.swapped_bytes}").byteswap(inplace=True)
        if read.width_bits > read.dtype.bits:
            _check_unpacked(before, read.dtype)
        after[-1] = 0  # Cast keeps the spare half of a last byte
        x, out = _elements(before, read, count + padding), _elements(after, written, count + padding)
        cast(x, written.dtype, out, saturate=self.saturate)
        if self.counter:
            self.counter.add(x[:count], out[:count])


def cast_in_order(file: BinaryIO, output: BinaryIO, chunk_cast: ChunkCast, advance: Advance) -> None:
    """Casts all the elements in the order in which they are stored, starting at each file's position."""
    read, written = chunk_cast.read, chunk_cast.written
    buffers = [np.empty(each.bytes_for(CHUNK_ELEMENTS), np.uint8) for each in (read, written)]
    for start in range(0, read.size, CHUNK_ELEMENTS):
        count = min(CHUNK_ELEMENTS, read.size - start)
        before, after = buffers[0][: read.bytes_for(count)], buffers[1][: written.bytes_for(count)]
        read_into(file, before.data)
        chunk_cast.apply(before, after, count)
        output.write(after.data)
        advance(len(before))


def _elements(data: Bytes, array: StoredArray, count: int) -> Tensor:
    return Tensor.of(tensor(data), strided(array.dtype, (count,), width_bits=array.width_bits))


def _check_unpacked(data: Bytes, dtype: DType) -> None:
    """Refuses bytes that do not each hold one sub-byte element. Their upper bits would be lost in silence."""
    lowest = dtype.integer_range[0] if dtype.kind is Kind.SIGNED else 0
    values = data.view(np.int8)
    if values.min() < lowest or values.max() >= 2**dtype.bits:
        raise FileError(
            f"The input's bytes are not one {dtype} each, as a .npy file holds them. Check --from; "
            "if they are packed, save them with tofile() and cast that raw file."
        )
