"""Scalars, arrays and lists."""

import ctypes
from functools import partial
from typing import Any

from softcann.capi.api.handles import Table
from softcann.capi.api.native import EXPORTS, Pointer, exported
from softcann.capi.api.tensors import TENSORS
from softcann.capi.codes import ENUMERATED, dtype_of
from softcann.errors import AclnnError
from softcann.views import View, strided

_NOT_SCALARS = {"dt_undefined", "string", "int4", "uint1", "complex32"}
_MAXIMUM_LENGTH = 1 << 24  # far above any real array, and far below a negative number cast to uint64_t

SCALARS: Table[View] = Table("aclScalar")
INTEGER_ARRAYS: Table[tuple[int, ...]] = Table("aclIntArray")


@exported
def aclCreateScalar(address: int, dtype_number: int) -> int:
    dtype = dtype_of(dtype_number)
    if not address:
        raise AclnnError("value is null. Pass the address of one number.")
    if dtype_number not in ENUMERATED or dtype.name in _NOT_SCALARS:
        raise AclnnError(f"A scalar cannot be {dtype}. Use another dtype, such as ACL_FLOAT.")
    layout = strided(dtype, ())
    copy = ctypes.create_string_buffer(ctypes.string_at(address, layout.reach_bytes[1]))
    return SCALARS.add(View(layout, ctypes.addressof(copy), copy, writable=False))


@exported
def aclDestroyScalar(scalar: int) -> None:
    if scalar:
        SCALARS.remove(scalar, "scalar")


def _create(table: Table[Any], members: Table[Any] | None, values: Pointer, size: int) -> int:
    if size > _MAXIMUM_LENGTH:
        raise AclnnError(f"size is {size}; the limit is {_MAXIMUM_LENGTH}. Pass the number of values.")
    if size and not values:
        raise AclnnError(f"value is null, but size is {size}. Pass an array of that length.")
    items = tuple(values[0:size]) if size else ()
    if members:
        for index, handle in enumerate(items):
            if handle:
                members.get(handle, f"value[{index}]")
    return table.add(items)


def _destroy(table: Table[Any], members: Table[Any] | None, handle: int) -> None:
    items = table.remove(handle, "list" if members else "array") if handle else ()
    if members:
        gone = [index for index, each in enumerate(items) if each and not members.live.pop(each, None)]
        if gone:
            raise AclnnError(f"Member {gone[0]} was already destroyed. Leave a list's members to the list.")


def _get_size(table: Table[Any], members: Table[Any] | None, handle: int, result: Pointer) -> None:
    result[0] = len(table.get(handle, "list" if members else "array"))


def _export_family(table: Table[Any], members: Table[Any] | None = None) -> None:
    kind = table.type_name.removeprefix("acl")
    EXPORTS[f"aclCreate{kind}"] = partial(_create, table, members)
    EXPORTS[f"aclDestroy{kind}"] = partial(_destroy, table, members)
    EXPORTS[f"aclGet{kind}Size"] = partial(_get_size, table, members)


_export_family(INTEGER_ARRAYS)
_export_family(Table("aclFloatArray"))
_export_family(Table("aclBoolArray"))
_export_family(Table("aclTensorList"), TENSORS)
_export_family(Table("aclScalarList"), SCALARS)
