"""Raw files: little-endian, row-major elements with no header, and sub-byte types packed as on Ascend."""

from softcann.dtypes import DType
from softcann.files.stored import FileError, StoredArray, resolve_shape
from softcann.views import Shape


def stored(dtype: DType, shape: Shape) -> StoredArray:
    """The array as a raw file stores it."""
    return StoredArray(dtype, shape, dtype.bits)


def describe(size_bytes: int, dtype: DType | None, shape: Shape | None) -> StoredArray:
    """The array that a file of this size holds. With no shape it has one dim."""
    if dtype is None:
        raise FileError(
            "it is not a .npy file, so it does not say what it holds. Name its dtype with --from."
        )
    array = stored(dtype, resolve_shape((-1,) if shape is None else shape, 8 * size_bytes // dtype.bits))
    if array.size_bytes == size_bytes:
        return array
    if shape is None:
        raise FileError(f"its {size_bytes:,} bytes are not a whole number of {dtype} elements. Check --from.")
    if dtype.bits < 8 and array.size == size_bytes:
        raise FileError(
            f"it has a byte for each element, as ml_dtypes holds them, but raw {dtype} is packed. "
            "Save the array as .npy, and cast that."
        )
    raise FileError(
        f"it has {size_bytes:,} bytes, but {dtype} of shape {list(array.shape)} takes {array.size_bytes:,}. "
        "Check --from and --shape."
    )
