"""Casting one file to another."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from softcann.aclnn import aclnnCastGetWorkspaceSize
from softcann.dtypes import DType
from softcann.files import npy, raw
from softcann.files.chunks import ChunkCast, cast_in_order
from softcann.files.losses import LossCounter, Losses
from softcann.files.output import whole_file
from softcann.files.stored import FileError, StoredArray, resolve_shape
from softcann.files.transposing import cast_transposing
from softcann.views import Shape, View, strided

_ARCHIVE_SUFFIXES = (".npz", ".safetensors", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".pkl", ".gz", ".zip")
_TEXT_SUFFIXES = (".txt", ".csv", ".json")
_OWNER_READ_WRITE, _OTHERS_READ_WRITE = 0o600, 0o066
# The first bytes of files that would pass for raw data if they were named .bin.
_OTHER_FORMATS = {
    b"PK\x03\x04\x00\x00": "it is an archive from torch.save. Load it, and save one array as .npy.",
    b"PK\x03\x04\x2d\x00": "it is an archive from numpy.savez. Load it, and save one array as .npy.",
    b"version https://git-lfs": "it is a Git LFS pointer, not the data. Run `git lfs pull` in its folder.",
}


class CastFile(NamedTuple):
    """The result of `cast_file`: the arrays that were read and written, and the values that were lost."""

    read: StoredArray
    written: StoredArray
    losses: Losses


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
    """Casts a file under the current chip. The destination is .npy if it is named so, and raw otherwise."""
    for path in (source, destination):
        if path.suffix.lower() in _ARCHIVE_SUFFIXES:
            raise FileError(
                f"{path} is named like an archive, but only single arrays are cast. Use a .npy or a raw .bin "
                "file; for a safetensors checkpoint, use `softcann convert`."
            )
        if path.suffix.lower() in _TEXT_SUFFIXES:
            raise FileError(
                f"{path} is named like text, but only binary arrays are cast. Use a .npy or a raw .bin file; "
                "NumPy's loadtxt and savetxt read and write text."
            )
    if source.exists() and not source.is_file():
        raise FileError(f"{source} is a folder, a device or a pipe. Name an ordinary file to read.")
    with source.open("rb") as file:
        try:
            read, shape = _describe(file, source, dtype, shape)
        except FileError as error:
            raise FileError(f"{source}: {error}") from None
        # The chunks have one dim, so the chip's checks need the real shape. Phase 1 touches no memory.
        whole_input, whole_output = (View(strided(each, shape), 0, None) for each in (read.dtype, target))
        aclnnCastGetWorkspaceSize(whole_input, target, whole_output)
        is_npy = destination.suffix.lower() == ".npy"
        written = (npy if is_npy else raw).stored(target, shape)
        is_transposed = read.is_column_major and read.size > max(read.shape, default=1)
        counter, done_bytes = LossCounter(read.dtype, target), 0
        mode = (source.stat().st_mode & _OTHERS_READ_WRITE) | _OWNER_READ_WRITE  # a private input stays so

        def advance(size_bytes: int) -> None:
            nonlocal done_bytes
            done_bytes += size_bytes
            progress(done_bytes, read.size_bytes)

        # The input closes first, since it may be the file that is replaced.
        with whole_file(destination, overwrite, mode) as output, file:
            advance(0)
            if is_npy:
                npy.write_header(output, written)
            chunk_cast = ChunkCast(read, written, saturate, counter)
            if is_transposed:
                cast_transposing(file, output, chunk_cast, advance, destination.parent)
            else:
                cast_in_order(file, output, chunk_cast, advance)
    return CastFile(read, written, counter.losses)


def _describe(
    file: BinaryIO, path: Path, dtype: DType | None, shape: Shape | None
) -> tuple[StoredArray, Shape]:
    """Returns the array in a file and the result's shape, and leaves the file at its first element."""
    size_bytes, start = path.stat().st_size, file.read(64)
    file.seek(0)
    for magic, cause in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise FileError(cause)
    if not start.startswith(npy.MAGIC):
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
    wanted = array._replace(shape=array.shape if shape is None else resolve_shape(shape, array.size))
    if wanted.size != array.size:
        raise FileError(f"its shape {list(array.shape)} does not reshape to --shape {list(shape or ())}.")
    return array, wanted.shape
