"""The headers of NumPy's .npy files, with the dtypes that NumPy itself lacks."""

import io
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as numpy_format

from softcann import dtypes
from softcann.dtypes import DType
from softcann.files.stored import FileError, Stored
from softcann.views import Shape

MAGIC = b"\x93NUMPY"

_IN_NUMPY = dtypes.named("base14")
_LONGEST_HEADER_BYTES = 1 << 14  # NumPy's own limit is lower
# NumPy saves these two of ml_dtypes' types under names that it then cannot load.
_UNLOADABLE = {b"f1": (b"V1", dtypes.float8_e5m2), b"c4": (b"V4", dtypes.complex32)}


def read_header(file: BinaryIO, asked: DType | None) -> Stored:
    """Describe the array, and leave `file` at its first byte. `asked` is the dtype that the user named."""
    start, named = file.read(_LONGEST_HEADER_BYTES), None
    for name, (void, dtype) in _UNLOADABLE.items():
        if (field := b"{'descr': '<%s'" % name) in start[:32]:
            start, named = start.replace(field, field.replace(name, void), 1), dtype
    header = io.BytesIO(start)
    try:
        major, _ = numpy_format.read_magic(header)
        read = numpy_format.read_array_header_1_0 if major == 1 else numpy_format.read_array_header_2_0
        shape, is_column_major, element = read(header)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError):
        raise FileError("its .npy header is damaged. Save the array again.") from None
    if min(shape, default=0) < 0:
        raise FileError(f"its .npy header has the impossible shape {list(shape)}. Save the array again.")
    file.seek(header.tell())
    dtype = _element_dtype(element, named, asked)
    return Stored(
        dtype, tuple(map(int, shape)), 8 * element.itemsize, element.byteorder == ">", is_column_major
    )


def _element_dtype(element: np.dtype[Any], named: DType | None, asked: DType | None) -> DType:
    if element.hasobject:
        raise FileError("it holds pickled Python objects, which are never loaded. Save an array of numbers.")
    is_void = element.kind == "V" and element.names is None
    # NumPy's lack of a type leaves its bits as void, or users save them as integers.
    fitting = {
        dtype
        for dtype in dtypes.named("castable uint1 float8_e8m0") - _IN_NUMPY
        if max(dtype.bits, 8) == 8 * element.itemsize
    }
    if asked in fitting and not named and (is_void or element.kind in "iu"):
        return asked
    held = named or (
        dtypes.bfloat16 if is_void and element.itemsize == 2 else dtypes.BY_NAME.get(element.name)
    )
    if held is None and is_void and fitting:
        raise FileError(
            f"NumPy saved its {element.itemsize}-byte elements without their dtype. "
            f"Name it with --from: one of {dtypes.listed(fitting)}."
        )
    if held is None:
        raise FileError(f"it holds {element}, which Cast does not take. Save a plain array of numbers.")
    if asked not in (None, held):
        raise FileError(f"it holds {held}, but --from says {asked}. Leave --from out.")
    return held


def stored(dtype: DType, shape: Shape) -> Stored:
    return Stored(dtype, shape, max(dtype.bits, 8))


def write_header(file: BinaryIO, array: Stored) -> None:
    """A type that NumPy lacks is written as void, which loads and can be viewed as ml_dtypes' type."""
    element = np.dtype(array.dtype.name if array.dtype in _IN_NUMPY else f"V{array.width_bits // 8}")
    numpy_format.write_array_header_1_0(
        file, {"descr": element.str, "fortran_order": False, "shape": array.shape}
    )
