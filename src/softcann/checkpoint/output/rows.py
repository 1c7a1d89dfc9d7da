"""Reads rows from a stored matrix, undoing any transposition and any packing of several rows into a word.

AWQ has both. It stores a weight of N rows and K columns as int32 [K, N / 8], and the eight 4-bit fields of
a word belong to rows 0, 2, 4, 6, 1, 3, 5, 7. Rows 8 to 15 of the weight come from column 1 of the file:

    file [K, N / 8]  --transpose-->  band [N / 8, K]  --unpack row 1-->  [8, K], a byte for each code

A *band* is as many rows of words as are read and transposed at once.
"""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from softcann.checkpoint.container import BITS
from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.output.buffers import Buffers
from softcann.checkpoint.source.storage import Matrices

BAND_BYTES = 1 << 24  # A transposed band takes one read for each column, so a larger one makes longer reads.


def read_into(file: Any, offset_bytes: int, into: NDArray[Any]) -> None:
    """Fills an array from a position in a file."""
    file.seek(offset_bytes)
    if file.readinto(into.data) != into.nbytes:
        raise CheckpointError(f"{quote(file.name)} was cut short while it was being read. Download it again.")


class RowReader:
    """Reads the rows of a stack of matrices, numbered straight through the stack.

    `rows` is the height of one matrix once it is unpacked. `role` names the buffers, so that several readers
    can share a thread's.
    """

    def __init__(self, file: BinaryIO, matrices: Matrices, rows: int, buffers: Buffers, role: str) -> None:
        self._file, self._matrices, self._rows = file, matrices, rows
        self._buffers, self._role = buffers, role
        self._word = f"uint{max(BITS[matrices.tensor.dtype], 8)}"
        self._word_bytes = BITS[self._word] // 8
        self._per_word = len(matrices.rows_in_word) or 1
        # Some rows of words of one matrix, with any transposition undone.
        self._band: NDArray[Any] = np.empty((0, 0), np.uint8)
        self._band_matrix, self._band_rows = 0, range(0)

    @property
    def item_bytes(self) -> int:
        """The size of a row's items: words, or the fields that were taken out of them."""
        return 1 if self._per_word > 1 else self._word_bytes

    def read(self, first_row: int, into: NDArray[Any]) -> None:
        """Fills a contiguous matrix, whose rows are as many bytes long as the tensor's."""
        matrices, target = self._matrices, into.view(np.uint8)
        if not matrices.is_transposed and self._per_word == 1:
            read_into(self._file, matrices.tensor.offset_bytes + first_row * target.shape[1], target)
            return
        done = 0
        while done < len(target):
            matrix, row = divmod(first_row + done, self._rows)
            end = min(row + len(target) - done, self._rows)  # the last word may be padded
            first, skipped = divmod(row, self._per_word)
            if matrix != self._band_matrix or first not in self._band_rows:
                self._load(matrix, first)
            last = min(-(-end // self._per_word), self._band_rows.stop)
            start = self._band_rows.start
            rows = self._unpacked(range(first - start, last - start))[skipped:][: end - row]
            target[done : done + len(rows)] = rows
            done += len(rows)

    def _load(self, matrix: int, first: int) -> None:
        """Reads the band that starts at this row of words."""
        matrices, word_bytes = self._matrices, self._word_bytes
        count = min(matrices.height - first, max(BAND_BYTES // (matrices.width * word_bytes), 1))
        start_bytes = matrices.tensor.offset_bytes + matrix * matrices.height * matrices.width * word_bytes
        shape = (matrices.width, count) if matrices.is_transposed else (count, matrices.width)
        band = self._buffers.array(f"stored {self._role}", self._word, *shape)
        if not matrices.is_transposed or count == matrices.height:
            read_into(self._file, start_bytes + first * matrices.width * word_bytes, band)
        else:
            for column, run in enumerate(band):
                read_into(self._file, start_bytes + (column * matrices.height + first) * word_bytes, run)
        if matrices.word_offset:
            band += band.dtype.type(matrices.word_offset)
        if matrices.is_transposed:
            band = band.view(np.uint8) if self._per_word > 1 else band  # so each byte of a word gets a row
            source, target = f"stored {self._role}", f"transposed {self._role}"
            band = self._buffers.transposed(source, target, band, range(band.shape[1]))
        self._band, self._band_matrix, self._band_rows = band, matrix, range(first, first + count)

    def _unpacked(self, words: range) -> NDArray[np.uint8]:
        """Unpacks some of the band's rows of words into rows of bytes, with a byte for each field."""
        matrices, word_bytes, count = self._matrices, self._word_bytes, len(words)
        stored = self._band.view(np.uint8).reshape(len(self._band_rows), -1)[words.start : words.stop]
        if self._per_word == 1:
            return stored
        if matrices.is_transposed:
            planes = stored.reshape(count, word_bytes, -1)
        else:
            planes = stored.reshape(count, -1, word_bytes).swapaxes(1, 2)
        unpacked = self._buffers.array("unpacked", "uint8", count * self._per_word, matrices.width)
        bits = 8 * word_bytes // self._per_word
        # Each field is shifted to the top of its byte, and then back down, which extends any sign.
        for position, row in enumerate(matrices.rows_in_word):
            byte, shift = divmod(position * bits, 8)
            rows = unpacked[row :: self._per_word]
            np.multiply(planes[:, byte], 1 << (8 - bits - shift), out=rows)
        fields = unpacked.view(np.int8) if matrices.is_signed else unpacked
        fields >>= 8 - bits
        return unpacked
