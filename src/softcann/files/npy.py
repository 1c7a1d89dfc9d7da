"""The headers of NumPy's .npy files, with the dtypes that NumPy itself lacks."""

import io
import re
import warnings
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as numpy_format

from softcann import dtypes
from softcann.arrays.exports import NUMPY_TYPES
from softcann.dtypes import DType
from softcann.files.stored import FileError, StoredArray
from softcann.views import MAXIMUM_RANK, Shape

MAGIC = b"\x93NUMPY"

_IN_NUMPY = dtypes.named("base14")
_LONGEST_HEADER_BYTES = 1 << 14  # NumPy's own limit is lower
_DESCR_FIELD = re.compile(rb"""['"]descr['"]\s*:\s*(?P<text>['"](?P<order>[<>|=]?)(?P<name>\w+)['"])""")
# The names that ml_dtypes and en_dtypes teach NumPy, and two that NumPy saves but then cannot load.
_NAMED = {name.split(".")[1]: dtype for dtype, name in NUMPY_TYPES.items()}
_NAMED |= {"f1": dtypes.float8_e5m2, "c4": dtypes.complex32}


def read_header(file: BinaryIO, asked: DType | None) -> StoredArray:
    """Reads a .npy header, and leaves `file` at the first element. `asked` is the user's `--from`."""
    start = bytearray(file.read(_LONGEST_HEADER_BYTES))
    field = _DESCR_FIELD.search(bytes(start).partition(b"}")[0])
    name = field["name"].decode() if field else ""
    named = _NAMED.get(name)
    if field and named:
        void = b"'V%d'" % max(named.bits // 8, 1)
        start[slice(*field.span("text"))] = void.ljust(len(field["text"]))
    elif re.fullmatch(r"float[468]_\w+|u?int[124]|bcomplex32", name):
        raise FileError(f"it holds {name}, which Cast does not take. Save it as a wider type.")
    header = io.BytesIO(start)
    try:
        major, _ = numpy_format.read_magic(header)
        read = numpy_format.read_array_header_1_0 if major == 1 else numpy_format.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):
            shape, is_column_major, element = read(header)
    except Exception:  # NumPy evaluates the header as Python, and passes on whatever that raises
        raise FileError("its .npy header is damaged. Save the array again.") from None
    if min(shape, default=0) < 0 or len(shape) > MAXIMUM_RANK or max(shape, default=0) >= 2**128:
        raise FileError("its .npy header has an impossible shape. Save the array again.")
    file.seek(header.tell())
    dtype = _element_dtype(element, named, asked)
    swapped_bytes = 1
    # NumPy drops the byte order of void, so it is taken from the header's text.
    if element.byteorder == ">" or (field and field["order"] == b">"):
        has_parts = dtype.part is not None and element.kind not in "iu"
        swapped_bytes = element.itemsize // 2 if has_parts else element.itemsize
    return StoredArray(dtype, tuple(map(int, shape)), 8 * element.itemsize, swapped_bytes, is_column_major)


def _element_dtype(element: np.dtype[Any], named: DType | None, asked: DType | None) -> DType:
    """The array's dtype, from the header's NumPy dtype, any ml_dtypes name in it, and `--from`."""
    if element.hasobject:
        raise FileError("it holds pickled Python objects, which are never loaded. Save an array of numbers.")
    is_void = element.kind == "V" and element.names is None and element.subdtype is None
    # A dtype that NumPy lacks is saved as void, or by users as integers of the same width.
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


def stored(dtype: DType, shape: Shape) -> StoredArray:
    """The array as a .npy file stores it: a sub-byte element takes a whole byte."""
    return StoredArray(dtype, shape, max(dtype.bits, 8))


def write_header(file: BinaryIO, array: StoredArray) -> None:
    """Writes a .npy header. A dtype that NumPy lacks is written as void, to be viewed as ml_dtypes'."""
    element = np.dtype(array.dtype.name if array.dtype in _IN_NUMPY else f"V{array.width_bits // 8}")
    numpy_format.write_array_header_1_0(
        file, {"descr": element.str, "fortran_order": False, "shape": array.shape}
    )
