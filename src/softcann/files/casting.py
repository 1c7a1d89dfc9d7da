"""Casting one file to another, a chunk at a time."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from softcann.arrays.functions import cast
from softcann.arrays.tensors import Tensor, tensor
from softcann.chips import current_chip
from softcann.dtypes import DType, Kind
from softcann.files import npy, raw
from softcann.files.output import whole_file
from softcann.files.reordering import write_row_major
from softcann.files.stored import FileError, Stored, fitted, read_into
from softcann.ops.cast import CAST
from softcann.ops.operator import plan
from softcann.views import Shape, strided

CHUNK_ELEMENTS = 1 << 18  # a multiple of 8, so that packed chunks end on a byte

_ARCHIVE_SUFFIXES = (".npz", ".safetensors", ".pt", ".pth", ".pkl", ".gz", ".zip")


class CastFile(NamedTuple):
    read: Stored
    written: Stored


def cast_file(
    source: Path,
    destination: Path,
    target: DType,
    *,
    dtype: DType | None = None,
    shape: Shape | None = None,
    saturate: bool = False,
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda done_bytes, total_bytes: None,
) -> CastFile:
    """Cast under the chip in force. The destination is .npy if it is named so, and raw otherwise."""
    for path in (source, destination):
        if path.suffix.lower() in _ARCHIVE_SUFFIXES:
            raise FileError(
                f"{path} is named like an archive, but only single arrays are cast. Use a .npy or a raw .bin "
                "file; for a safetensors checkpoint, use `softcann convert`."
            )
    if source.exists() and not source.is_file():
        raise FileError(f"{source} is a folder, a device or a pipe. Name an ordinary file to read.")
    with ExitStack() as stack:
        file: BinaryIO = stack.enter_context(source.open("rb"))
        try:
            read, shape = _describe(file, source, dtype, shape)
        except FileError as error:
            raise FileError(f"{source}: {error}") from None
        # The chunks have one dim, so the chip's checks need the real shape.
        plan(CAST, current_chip(), strided(read.dtype, shape), target, strided(target, shape))
        is_npy = destination.suffix.lower() == ".npy"
        written = (npy if is_npy else raw).stored(target, shape)
        must_reorder = read.is_column_major and read.size > max(read.shape, default=1)
        done_bytes = 0

        def advance(size_bytes: int) -> None:
            nonlocal done_bytes
            done_bytes += size_bytes
            progress(done_bytes // (1 + must_reorder), read.size_bytes)

        with (
            whole_file(destination, overwrite) as output,
            stack,
        ):  # the input closes before it may be replaced
            advance(0)
            if must_reorder:
                scratch = stack.enter_context(TemporaryFile(dir=Path(output.name).parent))
                write_row_major(file, read, scratch, advance)
                file = scratch
                file.seek(0)
            if is_npy:
                npy.write_header(output, written)
            _cast_chunks(file, read, output, written, saturate, advance)
    return CastFile(read, written)


def _describe(file: BinaryIO, path: Path, dtype: DType | None, shape: Shape | None) -> tuple[Stored, Shape]:
    """What the file holds, and the result's shape. The file is left at the first element."""
    size_bytes, is_npy = path.stat().st_size, file.read(len(npy.MAGIC)) == npy.MAGIC
    file.seek(0)
    if not is_npy:
        if path.suffix.lower() == ".npy":
            raise FileError("it does not start as a .npy file does. If it is raw data, rename it to .bin.")
        array = raw.describe(size_bytes, dtype, shape)
        return array, array.shape
    array = npy.read_header(file, dtype)
    if (data_bytes := size_bytes - file.tell()) != array.size_bytes:
        cause = "It is cut short" if data_bytes < array.size_bytes else "It may hold several arrays"
        raise FileError(
            f"its header promises {array.size_bytes:,} bytes, but {data_bytes:,} follow. "
            f"{cause}: save it again."
        )
    wanted = array._replace(shape=array.shape if shape is None else fitted(shape, array.size))
    if wanted.size != array.size:
        raise FileError(f"its shape {list(array.shape)} does not reshape to --shape {list(shape or ())}.")
    return array, wanted.shape


def _cast_chunks(
    file: BinaryIO,
    read: Stored,
    output: BinaryIO,
    written: Stored,
    saturate: bool,
    advance: Callable[[int], None],
) -> None:
    buffers = [np.empty(each.bytes_for(CHUNK_ELEMENTS), np.uint8) for each in (read, written)]
    for start in range(0, read.size, CHUNK_ELEMENTS):
        count = min(CHUNK_ELEMENTS, read.size - start)
        before, after = buffers[0][: read.bytes_for(count)], buffers[1][: written.bytes_for(count)]
        read_into(file, before.data)
        if read.is_big_endian:
            before.view(f"u{(read.dtype.part or read.dtype).bits // 8}").byteswap(inplace=True)
        if read.width_bits > read.dtype.bits:
            _check_unpacked(before, read.dtype)
        after[-1] = 0  # Cast keeps the spare half of a last byte
        cast(
            _elements(before, read, count), written.dtype, _elements(after, written, count), saturate=saturate
        )
        output.write(after.data)
        advance(len(before))


def _elements(data: NDArray[Any], array: Stored, count: int) -> Tensor:
    return Tensor.of(tensor(data), strided(array.dtype, (count,), width_bits=array.width_bits))


def _check_unpacked(data: NDArray[np.uint8], dtype: DType) -> None:
    """Packed bytes, or another dtype's, would otherwise lose their upper bits in silence."""
    lowest = dtype.integer_range[0] if dtype.kind is Kind.SIGNED else 0
    values = data.view(np.int8)
    if values.min() < lowest or values.max() >= 1 << dtype.bits:
        raise FileError(
            f"The input's bytes are not one {dtype} each, as a .npy file holds them. Check --from; "
            "if they are packed, save them with tofile() and cast that raw file."
        )
