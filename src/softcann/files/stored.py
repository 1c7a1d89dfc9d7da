"""How an array lies in a file."""

import math
from typing import BinaryIO, NamedTuple

from softcann.dtypes import DType
from softcann.errors import SoftcannError
from softcann.views import MAXIMUM_BITS, MAXIMUM_RANK, Shape


class FileError(SoftcannError):
    """A file cannot be read or written as asked."""


class StoredArray(NamedTuple):
    """An array in a file: its dtype, shape, element width and byte order."""

    dtype: DType
    shape: Shape
    width_bits: int  # of a stored element: .npy gives a sub-byte type a whole byte
    swapped_bytes: int = 1  # the size of the words whose bytes must be reversed; 1 if it is little-endian
    is_column_major: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def bytes_for(self, elements: int) -> int:
        return -(-elements * self.width_bits // 8)

    @property
    def size_bytes(self) -> int:
        return self.bytes_for(self.size)


def read_into(file: BinaryIO, buffer: memoryview) -> None:
    if file.readinto(buffer) != len(buffer):  # type: ignore[attr-defined]
        raise FileError(
            "The input got shorter while it was being read. Try again once nothing is writing it."
        )


def resolve_shape(shape: Shape, size: int) -> Shape:
    """`shape`, with a -1 replaced by the dim that brings it closest to `size` elements."""
    if len(shape) > MAXIMUM_RANK or max(shape, default=0) >= MAXIMUM_BITS:
        raise FileError(f"--shape is too large: the limits are {MAXIMUM_RANK} dims and 2^57 bytes.")
    known = math.prod(length for length in shape if length != -1)
    most_unknown = 1 if known else 0
    if min(shape, default=0) < -1 or shape.count(-1) > most_unknown:
        raise FileError(f"--shape {list(shape)} is not a shape. One dim may be -1, if no other is 0.")
    return tuple(size // known if length == -1 else length for length in shape)
