"""`aclTensor`. As in CANN, almost any description is taken, and it is an operator that refuses a bad one."""

import ctypes
from collections.abc import Callable
from functools import lru_cache, partial
from operator import attrgetter
from typing import NamedTuple

from softcann.capi.api import memory, native
from softcann.capi.api.handles import Table
from softcann.capi.api.native import EXPORTS, Pointer, exported
from softcann.capi.codes import ENUMERATED, UNDEFINED, dtype_of
from softcann.errors import AclnnError
from softcann.views import CACHE_SIZE, MAXIMUM_RANK, Format, Layout, Shape, View, row_major, strided

_FORMATS = {format.value: format for format in Format}


class Description(NamedTuple):
    """What the program said, in elements."""

    shape: Shape = ()
    strides: Shape = ()
    storage_shape: Shape = ()
    offset: int = 0
    dtype_number: int = UNDEFINED
    format: Format = Format.ND


@lru_cache(CACHE_SIZE)
def _layout(description: Description) -> Layout:
    shape, strides, storage_shape, offset, dtype_number, format = description
    dtype = dtype_of(dtype_number)
    stride_bits = tuple(stride * dtype.bits for stride in strides)
    return strided(dtype, shape, stride_bits, offset * dtype.bits, None, format, storage_shape)


class Tensor(View):
    """Executors hold the object itself, so a new address reaches them."""

    __slots__ = ("block", "checked_block", "description", "problem", "size_bytes")

    def __init__(self) -> None:
        self.address, self.owner, self.writable = 0, None, True
        self.block: memory.Block | None = None
        self.checked_block: memory.Block | None = None  # the same, once the view is known to lie inside it
        self.description = Description()
        self.problem = ""  # why there is no layout

    def describe(self, description: Description) -> None:
        if description != self.description:  # executors notice a change by the object's identity
            self.description, self.checked_block = description, None
        try:
            self.layout, self.problem = _layout(description), ""
            self.size_bytes = self.layout.size * self.layout.width_bits // 8
        except AclnnError as error:
            self.problem = error.message

    def point_at(self, address: int) -> None:
        self.address, self.block, self.checked_block = address, memory.block_at(address), None

    def lease(self, name: str) -> memory.Lease | None:
        """Check that the view's memory may be touched."""
        if not self.address:
            raise AclnnError(f"{name} has null data. Give it memory from aclrtMalloc.")
        held = memory.lease(name, self.address, *self.layout.reach_bytes, self.block)
        self.checked_block = self.block
        return held


TENSORS: Table[Tensor] = Table("aclTensor")


def _dims(name: str, values: Pointer, count: int) -> Shape:
    if count > MAXIMUM_RANK:
        raise AclnnError(f"{name}Num is {count}; the limit is {MAXIMUM_RANK}. Pass the number of dims.")
    if count and not values:
        raise AclnnError(f"{name} is null, but {name}Num is {count}. Pass an array of that length.")
    return tuple(values[0:count]) if count else ()


def _update(
    tensor: Tensor,
    dims: Pointer,
    rank: int,
    dtype_number: int,
    strides: Pointer,
    offset: int,
    format: int,
    storage_dims: Pointer,
    storage_rank: int,
    address: int,
) -> None:
    old = tensor.description
    shape = _dims("viewDims", dims, rank)
    steps = tuple(strides[0:rank]) if strides else row_major(shape)
    storage_shape = _dims("storageDims", storage_dims, storage_rank)
    tensor.describe(
        Description(
            shape or old.shape,
            steps or old.strides,
            storage_shape or old.storage_shape,
            offset,
            dtype_number,
            _FORMATS.get(format, Format.UNDEFINED),
        )
    )
    if address:
        tensor.point_at(address)


@exported
def aclCreateTensor(*arguments: Pointer) -> int:
    tensor = Tensor()
    _update(tensor, *arguments)
    return TENSORS.add(tensor)


@exported
def aclInitTensor(handle: int, dims: Pointer, rank: int, *others: Pointer) -> None:
    dtype_number, strides, offset, format, storage_dims, storage_rank, address = others
    rank, storage_rank = rank if dims else 0, storage_rank if storage_dims else 0
    tensor = TENSORS.get(handle, "tensor")
    _update(tensor, dims, rank, dtype_number, strides, offset, format, storage_dims, storage_rank, address)


def _get_dims(field: Callable[[Description], Shape], handle: int, result: Pointer, count: Pointer) -> None:
    dims = field(TENSORS.get(handle, "tensor").description)
    packed = bytes((ctypes.c_int64 * len(dims))(*dims))
    if not (address := native.library.softcann_new_array(packed, len(packed))):
        raise MemoryError
    result[0], count[0] = address, len(dims)


EXPORTS.update(
    aclGetViewShape=partial(_get_dims, attrgetter("shape")),
    aclGetViewStrides=partial(_get_dims, attrgetter("strides")),
    aclGetStorageShape=partial(_get_dims, attrgetter("storage_shape")),
)


@exported
def aclGetViewOffset(tensor: int, result: Pointer) -> None:
    result[0] = TENSORS.get(tensor, "tensor").description.offset


@exported
def aclGetFormat(tensor: int, result: Pointer) -> None:
    result[0] = TENSORS.get(tensor, "tensor").description.format


@exported
def aclGetDataType(tensor: int, result: Pointer) -> None:
    number = TENSORS.get(tensor, "tensor").description.dtype_number
    result[0] = number if number in ENUMERATED else UNDEFINED


@exported
def aclGetRawTensorAddr(tensor: int, result: Pointer) -> None:
    result[0] = TENSORS.get(tensor, "tensor").address


@exported
def aclSetRawTensorAddr(tensor: int, address: int) -> None:
    TENSORS.get(tensor, "tensor").point_at(address)


@exported
def aclDestroyTensor(tensor: int) -> None:
    if tensor:
        TENSORS.remove(tensor, "tensor")
