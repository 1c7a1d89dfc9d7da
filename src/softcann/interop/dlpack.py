"""DLPack's structures, and views of what its capsules hold."""

import ctypes
from typing import Any

from softcann import dtypes
from softcann.dtypes import DType, Kind
from softcann.errors import AclnnError
from softcann.views import Fields, Layout, Shape, row_major, strided

# DLDeviceType
CPU, CUDA = 1, 2
_CUDA_HOST, _CUDA_MANAGED = 3, 13
_HOST_DEVICES, _CUDA_DEVICES = (CPU, _CUDA_HOST), (CUDA, _CUDA_MANAGED)
_READ_ONLY, _COPIED, _PADDED = 1, 2, 4  # a versioned capsule's flags

# DLDataTypeCode
_KIND_CODES = {Kind.SIGNED: 0, Kind.UNSIGNED: 1, Kind.COMPLEX: 5, Kind.BOOL: 6}
TYPE_CODES = {
    dtype: _KIND_CODES[dtype.kind] for dtype in dtypes.BY_NAME.values() if dtype.kind in _KIND_CODES
}
TYPE_CODES |= dict.fromkeys(dtypes.named("float16 float32 float64"), 2) | {
    dtypes.bfloat16: 4,
    dtypes.float8_e4m3fn: 10,
    dtypes.float8_e5m2: 12,
    dtypes.float8_e8m0: 14,
    dtypes.float4_e2m1: 17,
}
_DTYPES = {(code, dtype.bits): dtype for dtype, code in TYPE_CODES.items()}


class DLTensor(ctypes.Structure):
    """DLPack's description of a tensor, with its device and dtype written out in place."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLPack's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def open_capsule(capsule: object) -> tuple[DLTensor, int]:
    """The structure inside a capsule, and its flags. An unversioned one cannot promise to be writable."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return DLTensor.from_address(_capsule_pointer(capsule, name)), _READ_ONLY
    versioned = _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if versioned.major != 1:
        raise AclnnError(f"The array speaks DLPack {versioned.major}; softcann reads version 1.")
    return versioned.tensor, versioned.flags


def mark_copied(capsule: object, is_writable: bool) -> None:
    """Say in a capsule's flags, if it has any, that its memory is a copy."""
    if (name := _capsule_name(capsule)) == b"dltensor_versioned":
        versioned = _Versioned.from_address(_capsule_pointer(capsule, name))
        versioned.flags |= _COPIED if is_writable else _COPIED | _READ_ONLY


def device_of(layout: Layout) -> tuple[int, int]:
    """DLPack's type and number for a layout's device."""
    return (CPU, 0) if layout.device == "cpu" else (CUDA, int(layout.device.removeprefix("cuda:")))


def item_layout(
    dtype: DType, shape: Shape, strides: Shape, item_bits: int, per_item: int, device: str = "cpu"
) -> Layout:
    """The layout of an array whose shape and strides count items, each of `per_item` elements."""
    width_bits = item_bits // per_item
    stride_bits = tuple(stride * item_bits for stride in strides)
    if per_item > 1:
        if shape and shape[-1] > 1 and strides[-1] != 1:
            raise AclnnError(f"These {dtype} pairs are not contiguous along the last dim. Copy the array.")
        shape, stride_bits = (*shape[:-1], per_item * (shape or (1,))[-1]), (*stride_bits[:-1], width_bits)
    return strided(dtype, shape, stride_bits, width_bits=width_bits, device=device)


def read(array: Any) -> Fields:
    """Read an array through DLPack.

    The capsule stays unconsumed and becomes the owner, so its producer frees the memory with it.
    """
    try:
        try:
            capsule = array.__dlpack__(max_version=(1, 3))
        except TypeError:  # a producer from before versioned capsules
            capsule = array.__dlpack__()
    except (BufferError, RuntimeError, ValueError) as error:
        raise AclnnError(f"This {type(array).__name__} cannot share its memory: {error}") from None
    tensor, flags = open_capsule(capsule)
    address, device = (tensor.data or 0) + tensor.byte_offset, "cpu"
    if tensor.device_type in _CUDA_DEVICES:
        from softcann.backends.cuda.sharing import foreign_address

        # Asked for no stream, the producer has made the memory ready for the default one, which is ours.
        address, device = foreign_address(address, array), f"cuda:{tensor.device_id}"
    elif tensor.device_type not in _HOST_DEVICES:
        raise AclnnError(
            f"The array is on DLPack device type {tensor.device_type}. Move it to the CPU or an NVIDIA GPU."
        )
    dtype = _DTYPES.get((tensor.code, tensor.bits))
    if dtype is None or (tensor.lanes != 1 and tensor.bits * tensor.lanes != 8):
        raise AclnnError(
            f"DLPack type (code {tensor.code}, {tensor.bits} bits, {tensor.lanes} lanes) is none of "
            f"{dtypes.listed(TYPE_CODES)}. Convert the array in its own library."
        )
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else row_major(shape)
    item_bits = max(tensor.bits * tensor.lanes, 8 if flags & _PADDED else 0)
    layout = item_layout(dtype, shape, strides, item_bits, tensor.lanes, device)
    return layout, address, capsule, not flags & (_READ_ONLY | _COPIED)
