"""One reader for each kind of array. A reader gives a `View`'s fields, which is quicker than a `View`."""

import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np

from softcann.backends.cpu import array_address
from softcann.dtypes import resolve
from softcann.errors import AclnnError, Status
from softcann.interop import dlpack, pytorch
from softcann.views import CACHE_SIZE, Fields, Layout, Shape, View, strided

_WRITEABLE = 0x400  # NumPy's flag. Asking `flags.writeable` of a broadcast array warns.
_new = object.__new__


@lru_cache(CACHE_SIZE)
def _numpy_layout(dtype: np.dtype[Any], shape: Shape, strides: Shape) -> Layout:
    return strided(resolve(dtype), shape, tuple(8 * stride for stride in strides), 0, 8 * dtype.itemsize)


def _read_numpy(array: Any) -> Fields:
    layout = _numpy_layout(array.dtype, array.shape, array.strides)
    return layout, array_address(array), array, array.flags.num & _WRITEABLE != 0


_read_view: Callable[[View], Fields] = operator.attrgetter("layout", "address", "owner", "writable")


def _read_values(values: Any) -> Fields:
    """Read a list, a number or a buffer, as NumPy understands it."""
    try:
        array = np.asarray(memoryview(values) if isinstance(values, bytes) else values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise AclnnError(f"This {type(values).__name__} is not an array of numbers: {error}") from None
    if isinstance(values, list | tuple) and array.dtype == np.float64 and (abs(array) >= 2.0**53).any():
        # NumPy rounds integers to float64 when some are uint64 and others are signed.
        exact = np.array(values, object)
        if all(isinstance(value, Integral) for value in exact.flat):
            exact = np.vectorize(int, [object])(exact)
            is_signed = exact.min() < 0
            array = exact if is_signed and exact.max() >= 2**63 else exact.astype("i8" if is_signed else "u8")
    if array.dtype.kind in "OSU":
        raise AclnnError(
            f"This {type(values).__name__} is not an array of numbers that one dtype holds. "
            "Pass a Tensor, a NumPy, PyTorch, JAX or DLPack array, or a list of floats or 64-bit integers."
        )
    # Anything else may be a copy, and writing to that would be lost.
    is_shared = isinstance(array.base, memoryview) or array.base is values
    return *_read_numpy(array)[:3], array.flags.writeable and is_shared


def _read_float(value: float) -> Fields:
    """Read a Python float, the usual scalar, without `_read_values`' checks."""
    layout, address, owner, _ = _read_numpy(np.array(value))
    return layout, address, owner, False


def _read_masked(_: object) -> Fields:
    raise AclnnError("A masked array would lose its mask. Pass its filled(value), or its data.")


def _read_jax(array: Any) -> Fields:
    # JAX exports no usable capsule for 4-bit types, and NumPy sees the rest of its host memory as it is.
    is_on_host = all(device.platform == "cpu" for device in array.devices())
    if not is_on_host and array.dtype.name in ("float4_e2m1fn", "int4"):
        raise AclnnError(
            f"JAX does not say how it packs {array.dtype} on a GPU. Pass its bytes, from "
            "jax.lax.bitcast_convert_type, to softcann.frombuffer."
        )
    return *(_read_numpy(np.asarray(array)) if is_on_host else dlpack.read(array))[:3], False


def _read_none(_: None) -> Fields:
    raise AclnnError("A tensor argument is None. Pass an array.", Status.ACLNN_ERR_PARAM_NULLPTR)


class _Readers(dict[type, Callable[[Any], Fields]]):
    """The reader for each type of array, chosen when that type is first met."""

    def __missing__(self, kind: type) -> Callable[[Any], Fields]:
        known: list[tuple[Any, Callable[[Any], Fields]]] = [
            (View, _read_view),
            (getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()), _read_masked),
            (np.ndarray, _read_numpy),
            (getattr(sys.modules.get("torch"), "Tensor", ()), pytorch.read),
            (getattr(sys.modules.get("jax"), "Array", ()), _read_jax),
            (type(None), _read_none),
            (object, dlpack.read if hasattr(kind, "__dlpack__") else _read_values),
        ]
        return self.setdefault(kind, next(reader for base, reader in known if issubclass(kind, base)))


READERS = _Readers({float: _read_float})


def view_of(array: object) -> View:
    """A view of any accepted array. A `View` is returned as it is."""
    reader = READERS[type(array)]
    if reader is _read_view:
        return array  # type: ignore[return-value]
    view = _new(View)  # quicker than calling the class
    view.layout, view.address, view.owner, view.writable = reader(array)
    return view


def bytes_of(buffer: Any, name: str) -> tuple[View, int]:
    """A view that starts at a contiguous buffer's first byte, and how many bytes there are."""
    view = None
    if READERS[type(buffer)] not in (_read_numpy, _read_values):
        view = view_of(buffer)
    elif not isinstance(buffer, np.generic) and not getattr(
        getattr(buffer, "dtype", None), "hasobject", False
    ):
        with suppress(TypeError, ValueError, BufferError):
            view = view_of(np.frombuffer(buffer, np.uint8))
    if view is None or not view.layout.is_contiguous or view.layout.offset_bits % 8:
        raise AclnnError(
            f"{name} is not one run of bytes. Pass bytes, a bytearray, an mmap or a contiguous array."
        )
    start, end = view.layout.reach_bytes
    return View(view.layout, view.address + start, view.owner, view.writable), end - start
