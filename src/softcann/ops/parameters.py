"""The kinds of parameter, and how an argument of each is read into a plan's key and a call's frame.

The *key* is all that the plan depends on. The *frame* has an address for each *slot*: each tensor, and each
number whose value may change without a new plan.

| Kind | Its part of the key | Its slots |
|---|---|---|
| TENSOR, TENSORS | the layout, without whole bytes of offset | the address |
| SCALAR, SCALARS | the dtype | the address of a copy of the value |
| NUMBER | nothing | the same, as 64 bits |
| the others | the value | none |

A null argument is None in the key, and has no slot.
"""

import ctypes
import operator
import struct
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from softcann import dtypes
from softcann.backends import gpu
from softcann.backends.cpu import bytes_address
from softcann.dtypes import DType, named, resolve
from softcann.errors import AclnnError
from softcann.guards import before_access
from softcann.interop import READERS
from softcann.runtime.executor import Bound
from softcann.views import Layout, integers, strided


class ParameterKind(Enum):
    """What a parameter is. All but the last two follow from its C type."""

    TENSOR = auto()
    TENSORS = auto()
    SCALAR = auto()
    SCALARS = auto()
    INTEGERS = auto()
    FLOATS = auto()
    BOOLEANS = auto()
    DTYPE = auto()
    TEXT = auto()
    ATTRIBUTE = auto()  # a C number or bool that shapes the plan
    NUMBER = auto()  # a C number that kernels read at run time


BY_VALUE = frozenset(
    {
        ParameterKind.INTEGERS,
        ParameterKind.FLOATS,
        ParameterKind.BOOLEANS,
        ParameterKind.DTYPE,
        ParameterKind.TEXT,
        ParameterKind.ATTRIBUTE,
    }
)
_KINDS = {
    "aclTensor *": ParameterKind.TENSOR,
    "aclTensorList *": ParameterKind.TENSORS,
    "aclScalar *": ParameterKind.SCALAR,
    "aclScalarList *": ParameterKind.SCALARS,
    "aclIntArray *": ParameterKind.INTEGERS,
    "aclFloatArray *": ParameterKind.FLOATS,
    "aclBoolArray *": ParameterKind.BOOLEANS,
    "aclDataType": ParameterKind.DTYPE,
    "char *": ParameterKind.TEXT,
}
_NUMBER_DTYPES = {"double": dtypes.float64, "float": dtypes.float64, "uint64_t": dtypes.uint64}


class New(NamedTuple):
    """A placeholder for an output that is to be allocated, in this dtype or else in the result's own."""

    dtype: DType | None = None


NEW = New()
NEW_OF = {dtype: New(dtype) for dtype in dtypes.BY_NAME.values()}  # looking one up is quicker than making it
NULL = None, (), ()  # what a reader would give for None

# Takes an argument, and the first argument's part of the key.
# Gives the argument's own part of the key, its slots, and their addresses.
Reader = Callable[[Any, Any], tuple[Hashable, Sequence[Bound], Sequence[int]]]


@dataclass(frozen=True)
class Parameter:
    """One parameter of an operator's phase 1."""

    name: str
    c_type: str
    kind: ParameterKind
    is_optional: bool
    is_written: bool
    is_read: bool

    @staticmethod
    def kind_of(c_type: str, is_value: bool) -> ParameterKind:
        """The kind for a C type. `is_value` says that the operator's function takes it as a `Value`."""
        return _KINDS.get(
            c_type.removeprefix("const "), ParameterKind.NUMBER if is_value else ParameterKind.ATTRIBUTE
        )

    @property
    def cell(self) -> DType:
        """The dtype in which kernels read a NUMBER."""
        return _NUMBER_DTYPES.get(self.c_type.removeprefix("const "), dtypes.int64)

    @property
    def reader(self) -> Reader | None:
        """The function that reads an argument other than None, for the kinds that have slots."""
        if self.kind is ParameterKind.NUMBER:
            return partial(_read_number, self._converted, self.cell)
        if self.kind in BY_VALUE:
            return None
        member = (
            _read_tensor
            if self.kind in (ParameterKind.TENSOR, ParameterKind.TENSORS)
            else partial(_read_scalar, self.name)
        )
        return (
            partial(_read_list, self.name, member)
            if self.kind in (ParameterKind.TENSORS, ParameterKind.SCALARS)
            else member
        )

    @property
    def converter(self) -> Callable[[Any], Hashable]:
        """The function that gives an argument's part of the key, for the kinds that have no slot."""
        return resolve if self.kind is ParameterKind.DTYPE else self._converted

    def _converted(self, argument: Any) -> Hashable:
        """A by-value argument as C would receive it."""
        if self.kind is ParameterKind.INTEGERS:
            return integers(argument, self.name)
        c_type = self.c_type.removeprefix("const ")
        try:
            if self.kind in (ParameterKind.FLOATS, ParameterKind.BOOLEANS):
                return tuple(map(_float32 if self.kind is ParameterKind.FLOATS else _truth, argument))
            if self.kind is ParameterKind.TEXT:
                return str.__str__(argument)
            if c_type in _C_NUMBERS:
                return _C_NUMBERS[c_type](argument)
            bits = int(c_type.removeprefix("u").removeprefix("int").removesuffix("_t") or 32)
            lowest = 0 if c_type.startswith("u") else -(1 << (bits - 1))
            if lowest <= (value := operator.index(argument)) < lowest + (1 << bits):
                return value
        except (TypeError, ValueError, OverflowError):
            pass
        raise AclnnError(f"{self.name} is {argument!r}, which is no {c_type.strip(' *')}. Pass one.")


def _double(argument: Any) -> float:
    if not isinstance(argument, Real | np.generic) and getattr(argument, "shape", None) != ():
        raise TypeError
    return float(argument)


def _float32(argument: Any) -> float:
    return ctypes.c_float(_double(argument)).value


def _truth(argument: Any) -> bool:
    return bool(argument if isinstance(argument, np.bool_) else operator.index(argument))


_C_NUMBERS: dict[str, Callable[[Any], Hashable]] = {
    "double": _double,
    "float": _float32,
    "bool": _truth,
    "object": lambda argument: argument,  # any hashable, for an operator that has no C function
}


def _read_tensor(argument: Any, first_key: Any) -> tuple[Hashable, Sequence[Any], Sequence[int]]:
    if type(argument) is New:
        return argument, [None], [0]
    fields = READERS[type(argument)](argument)
    layout, offset_bytes = fields[0].folded
    return layout, [(argument, fields)], [fields[1] + offset_bytes]


def _read_list(
    name: str, read: Reader, argument: Any, first_key: Any
) -> tuple[Hashable, list[Bound], list[int]]:
    if not isinstance(argument, list | tuple):
        raise AclnnError(f"{name} is a {type(argument).__name__}; expected a list or a tuple. Pass one.")
    members = [NULL if member is None else read(member, first_key) for member in argument]
    slots = [slot for _, slots, _ in members for slot in slots]
    return tuple(key for key, _, _ in members), slots, [address for *_, frame in members for address in frame]


_LAYOUTS = {dtype: strided(dtype, ()) for dtype in dtypes.BY_NAME.values()}
_PACKERS = {
    dtypes.float64: struct.Struct("<d").pack,
    dtypes.int64: struct.Struct("<q").pack,
    dtypes.uint64: struct.Struct("<Q").pack,
}
_WIDE_UNSIGNED = named("uint16 uint32 uint64")


def _cell(data: bytes, dtype: DType) -> tuple[DType, list[Bound], list[int]]:
    """A reader's result for one number, whose slot points into these bytes."""
    address = bytes_address(data)
    return dtype, [(data, (_LAYOUTS[dtype], address, data, False))], [address]


def _read_number(
    convert: Callable[[Any], Any], cell: DType, argument: Any, first_key: Any
) -> tuple[DType, list[Bound], list[int]]:
    return _cell(_PACKERS[cell](convert(argument)), cell)


def _read_scalar(name: str, argument: Any, first_key: Any) -> tuple[DType, list[Bound], list[int]]:
    if type(argument) is float:
        dtype, data = dtypes.float64, _PACKERS[dtypes.float64](argument)
    elif type(argument) is int and -(1 << 63) <= argument < (1 << 64):
        # A Python int has no dtype. CANN mixes uint16, uint32 and uint64 with no other dtype, so beside such
        # a tensor the int takes the tensor's.
        dtype = getattr(first_key, "dtype", dtypes.int64)
        if dtype not in _WIDE_UNSIGNED or not 0 <= argument < (1 << dtype.bits):
            dtype = dtypes.int64 if argument < (1 << 63) else dtypes.uint64
        data = (argument % (1 << 64)).to_bytes(8, "little")
    else:
        layout, address, owner, _ = READERS[type(argument)](argument)
        if layout.shape:
            raise AclnnError(
                f"{name} has shape {list(layout.shape)}; expected one number. Use copy_ for a tensor."
            )
        before_access(owner, False)
        dtype, data = layout.dtype, _copied_value(layout, address)
    return _cell(data, dtype)


def _copied_value(layout: Layout, address: int) -> bytes:
    """The bytes of a 0-d tensor, from any device."""
    start, end = layout.reach_bytes
    data = ctypes.create_string_buffer(end - start)
    if layout.device == "cpu":
        ctypes.memmove(data, address + start, len(data))
    else:
        gpu(layout.device).download(ctypes.addressof(data), address + start, len(data))
    return bytes([data.raw[0] >> (layout.offset_bits % 8)]) if layout.width_bits < 8 else data.raw
