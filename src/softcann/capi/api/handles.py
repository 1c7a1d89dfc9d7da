"""Handles: numbers that stand for objects. None is ever used twice, so a stale one is always recognised."""

import itertools
from typing import Any, Generic, TypeVar

from softcann.capi.codes import AclError, Code
from softcann.errors import AclnnError, Status

Item = TypeVar("Item")

# A handle's top bits name its table, and make it an address that no process can map.
_TABLE_SHIFT, _FIRST_TABLE = 48, 0x5C01
TABLES: "dict[int, Table[Any]]" = {}


class Table(Generic[Item]):
    """The live objects of one C type."""

    def __init__(self, type_name: str, fate: str = "destroyed") -> None:
        self.type_name = type_name
        self.live: dict[int, Item] = {}
        self._fate = fate
        number = _FIRST_TABLE + len(TABLES)
        TABLES[number] = self
        self._handles = itertools.count((number << _TABLE_SHIFT) + 8, 8)

    def add(self, item: Item) -> int:
        handle = next(self._handles)
        self.live[handle] = item
        return handle

    def get(self, handle: int, name: str) -> Item:
        try:
            return self.live[handle]
        except KeyError:
            raise self._refusal(handle, name) from None

    def remove(self, handle: int, name: str) -> Item:
        try:
            return self.live.pop(handle)
        except KeyError:
            raise self._refusal(handle, name) from None

    def _refusal(self, handle: int, name: str) -> Exception:
        table = TABLES.get(handle >> _TABLE_SHIFT)
        if table is self:
            problem = f"was {self._fate}"
        elif table:
            problem = f"is an {table.type_name}"
        else:
            problem = f"is {handle:#x}, which this library did not make" if handle else "is null"
        message = f"{name} {problem}. Pass a live {self.type_name}."
        if self.type_name.startswith("aclrt"):
            return AclError(
                message, Code.ACL_ERROR_RT_INVALID_HANDLE if handle else Code.ACL_ERROR_INVALID_PARAM
            )
        return AclnnError(
            message, Status.ACLNN_ERR_PARAM_INVALID if handle else Status.ACLNN_ERR_PARAM_NULLPTR
        )
