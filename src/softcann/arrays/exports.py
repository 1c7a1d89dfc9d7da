"""Handing a view's memory to NumPy and, through DLPack, to other libraries."""

import importlib
from typing import Any

import numpy as np

from softcann import dtypes
from softcann.backends import backend_for, gpu
from softcann.chips import NO_CHIP, use_chip
from softcann.dtypes import DType, Kind
from softcann.guards import before_access, before_queueing
from softcann.interop import dlpack
from softcann.ops import OPERATORS
from softcann.ops.binding import BINDERS
from softcann.runtime.executor import execute
from softcann.views import ArrayInterface, View, reinterpreted, strided

NUMPY_TYPES = {
    **{
        dtype: f"ml_dtypes.{dtype}"
        for dtype in dtypes.named("bfloat16 float8_e5m2 float8_e4m3fn int4 uint1 complex32")
    },
    **{dtype: f"en_dtypes.{dtype}" for dtype in dtypes.named("hifloat8 float4_e1m2")},
    dtypes.float4_e2m1: "ml_dtypes.float4_e2m1fn",
    dtypes.float8_e8m0: "ml_dtypes.float8_e8m0fnu",
}
_ANY_ADDRESS = 64  # aligned for every dtype


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """NumPy's dtype for this one. A quantised type, which has no scale here, is its plain integer."""
    module, name = NUMPY_TYPES.get(dtype, f"numpy.{dtype.name.removeprefix('q')}").split(".")
    try:
        scalar_type: type = getattr(importlib.import_module(module), name)
        return np.dtype(scalar_type)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            f"NumPy needs {module} to hold {dtype}. Install the extra softcann[en-dtypes], "
            "or cast to float32, or take the bytes with tobytes().",
            name=module,
        ) from None


def copied(view: View, dtype: DType | None = None, width_bits: int | None = None) -> View:
    """A row-major copy, whatever the chip in force would say."""
    layout = strided(
        dtype or view.layout.dtype, view.layout.shape, width_bits=width_bits, device=view.layout.device
    )
    owner, address = backend_for(layout.device).allocate(layout)
    result = View(layout, address, owner)
    with use_chip(NO_CHIP):
        execute(*BINDERS[OPERATORS["InplaceCopy"]](result, view))
    return result


def moved(view: View, device: str) -> View:
    """The view itself if it is on `device`, otherwise a row-major copy there."""
    source = view.layout
    if source.device == device:
        return view
    before_access(view.owner, writes=False)
    if "cpu" not in (source.device, device):
        return moved(moved(view, "cpu"), device)
    if not source.is_contiguous or source.width_bits < 8 or source.blocking:
        view = copied(view)
    layout = strided(
        source.dtype, source.shape, width_bits=view.layout.width_bits, format=source.format, device=device
    )
    owner, address = backend_for(device).allocate(layout)
    start, end = view.layout.reach_bytes
    if layout.size:
        transfer = gpu(source.device).download if device == "cpu" else gpu(device).upload
        transfer(address, view.address + start, end - start)
    return View(layout, address, owner)


def _raw(view: View) -> np.ndarray[Any, Any]:
    """The elements of a view of whole bytes, as an array of void. On a GPU it must never be read."""
    before_queueing(view.owner, writes=False)
    layout = view.layout
    strides = tuple(stride // 8 for stride in layout.stride_bits)
    # NumPy takes a null address to mean that there is no data, even for an empty array.
    address = (int(view.address) + layout.offset_bits // 8) or _ANY_ADDRESS
    return np.asarray(
        ArrayInterface(address, layout.width_bits // 8, layout.shape, strides, view.writable, view.owner)
    )


def to_numpy(view: View) -> np.ndarray[Any, Any]:
    dtype = numpy_dtype(view.layout.dtype)
    if view.layout.width_bits < 8 or view.layout.blocking:
        view = copied(view, width_bits=max(view.layout.width_bits, 8))
    return _raw(moved(view, "cpu")).view(dtype)


def to_bytes(view: View) -> bytes:
    layout = view.layout
    if not layout.is_contiguous or layout.dtype.bits < 8 or layout.blocking:
        view = copied(view)
    view = moved(view, "cpu")
    start, end = view.layout.reach_bytes
    return _raw(View.of(view, strided(dtypes.uint8, (end - start,), offset_bits=8 * start))).tobytes()


def _is_shareable(view: View) -> bool:
    """Whether DLPack's consumers can take a view. A negative stride would abort PyTorch."""
    layout = view.layout
    item_bits = max(layout.dtype.bits, 8)
    if layout.blocking:
        return False
    if layout.device != "cpu" and (8 * view.address + layout.offset_bits) % item_bits:
        return False  # their kernels would fault
    strides = layout.moving_strides
    if layout.dtype.bits < 8 and strides and strides.pop() != layout.dtype.bits:
        return False
    is_whole = not layout.offset_bits % 8 and not any(stride % item_bits for stride in strides)
    return is_whole and layout.width_bits == layout.dtype.bits and min(layout.stride_bits, default=0) >= 0


def to_dlpack(
    view: View,
    device: str,
    *,
    max_version: tuple[int, int] | None = None,
    copy: bool | None = None,
    stream: int | None = None,
) -> object:
    """A DLPack capsule of the view on `device`.

    NumPy builds it, as unsigned integers, and keeps the memory alive. Its dtype and device are then set.
    """
    original, view = view, moved(view, device)
    layout, dtype = view.layout, view.layout.dtype
    per_byte = max(8 // dtype.bits, 1)
    if dtype not in dlpack.TYPE_CODES:
        remedy = f"{dtype.name[1:]}" if dtype.kind is Kind.QUANTISED else "uint8"
        raise BufferError(f"DLPack has no code for {dtype}. Export view('{remedy}'), or cast to float32.")
    if (layout.shape or (1,))[-1] % per_byte:
        raise BufferError(
            f"DLPack takes {dtype} in whole bytes, but the shape is {list(layout.shape)}. Pad it."
        )
    can_say_read_only = max_version is not None and max_version[0] >= 1
    if copy or not _is_shareable(view) or not (view.writable or can_say_read_only):
        if copy is False:
            raise BufferError("This tensor's layout, or its being read-only, needs a copy. Allow one.")
        view = copied(view)
    carrier = dtypes.complex128 if dtype.bits > 64 else dtypes.BY_NAME[f"uint{dtype.bits * per_byte}"]
    array = _raw(View.of(view, reinterpreted(view.layout, carrier))).view(numpy_dtype(carrier))
    capsule = array.__dlpack__(max_version=max_version)
    tensor, _ = dlpack.open_capsule(capsule)
    tensor.code, tensor.bits, tensor.lanes = dlpack.TYPE_CODES[dtype], dtype.bits, per_byte
    tensor.device_type, tensor.device_id = dlpack.device_of(layout)
    if view is not original:
        # A consumer that did not ask for a copy would expect its writes to reach the tensor.
        dlpack.mark_copied(capsule, is_writable=bool(copy))
    if layout.device != "cpu":
        if not layout.size:
            tensor.data = None  # consumers ask the driver where any other address lies
        gpu(layout.device).lend(view.address, stream)
    return capsule
