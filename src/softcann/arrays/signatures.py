"""A call's signature: bytes that two calls share only if they differ in nothing but their arrays' addresses.

In Python, collecting one would take longer than a small kernel does, so it is a traced built-in function. It
reads NumPy arrays through the buffer protocol, and keeps no reference of its own.

Each argument adds its type's address to the signature, and then:

| Argument | Words |
|---|---|
| NumPy array | its dtype, whether it is read-only, its rank, and each dim and stride |
| `Tensor` | its layout without whole bytes of offset, whether it is writable, and its owner's type |
| int, float | its bits |
| tuple, list, `New` | its length, and then its members |
| None, bool, str, `DType` | its address |

A call with any other argument has no signature.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from softcann.arrays.tensors import Tensor
from softcann.backends import llvm
from softcann.backends.cpu.builtin import binder, load_with_python
from softcann.dtypes import DType
from softcann.kernels.function import WORD_BYTES, Function, new_module
from softcann.kernels.vector import F64, S32, S64, Vector, where
from softcann.ops.parameters import New
from softcann.views import MAXIMUM_RANK

_MOST_WORDS = 512  # a call with a longer signature has none
_ARGUMENT_WORDS = 4 + 2 * MAXIMUM_RANK  # the most that one argument adds before its members
_TYPE = object.__basicsize__ - WORD_BYTES  # where an object points to its type

# Byte offsets in a Py_buffer, and the request for one with strides.
_DATA, _READ_ONLY, _RANK, _SHAPE, _STRIDES, _BUFFER_BYTES = 0, 32, 36, 48, 56, 80
_WITH_STRIDES = 0x18

# The words of the state that the traced functions share: three lists, and the signature so far.
_ADDRESSES, _ARRAYS, _KEPT, _LENGTH, _SIGNATURE = range(5)

_NAMES = {name: sys.intern(name) for name in ("dtype", "layout", "folded", "address", "writable", "owner")}


class _Writer(Function):
    """A traced function that adds to a signature. It returns 0 if the call can have none."""

    state: Vector

    def python(self, name: str, *arguments: Vector | int) -> Vector:
        """Call a function of Python's C API, or a traced one, that takes and returns 64-bit words."""
        return self.invoke(name, *map(self.constant(0).like, arguments), result=S64)

    def require(self, condition: Vector) -> None:
        """Return 0 from the traced function unless the condition holds."""
        with self.when(~condition):
            self.finish(self.constant(0))

    def attribute(self, item: Vector, name: str) -> Vector:
        """A borrowed reference to an attribute. The object must hold it itself, and so keep it alive."""
        value = self.python("PyObject_GetAttr", item, id(_NAMES[name]))
        self.require(value.differs(0))
        self.invoke("Py_DecRef", value)
        return value

    def append(self, list_number: int, item: Vector) -> Vector:
        """Append to one of the lists, unless that is None. Returns whether all is well."""
        items, status = self.word(self.state, list_number), self.variable(self.constant(0, S32))
        with self.when(items.differs(id(None))):
            status.set(self.invoke("PyList_Append", items, item, result=S32))
        return status.get().equals(0)

    def add(self, word: Vector) -> None:
        length = self.word(self.state, _LENGTH)
        self.store(self.state + (length + _SIGNATURE) * WORD_BYTES, word)
        self.store(self.state + _LENGTH * WORD_BYTES, length + 1)

    def add_identity(self, item: Vector) -> None:
        """Add an object's address, and have the object kept, so that no other can take that address."""
        self.add(item)
        self.require(self.append(_KEPT, item))

    def finish_array(self, array: Vector, address: Vector) -> None:
        """List an array and its address, and return 1 from the traced function."""
        number = self.python("PyLong_FromVoidPtr", address)
        self.require(number.differs(0))
        is_appended = self.append(_ADDRESSES, number)
        self.invoke("Py_DecRef", number)
        self.require(is_appended)
        self.require(self.append(_ARRAYS, array))
        self.finish(self.constant(1))


def _add_ndarray(writer: _Writer, array: Vector) -> None:
    writer.add_identity(writer.attribute(array, "dtype"))
    buffer, flags = writer.reserve(_BUFFER_BYTES // WORD_BYTES), writer.constant(_WITH_STRIDES, S32)
    writer.require(writer.invoke("PyObject_GetBuffer", array, buffer, flags, result=S32).equals(0))
    address, rank = writer.load(buffer + _DATA), writer.load(buffer + _RANK, S32).to(S64)
    writer.add(writer.load(buffer + _READ_ONLY, S32).to(S64))
    writer.add(rank)
    with writer.count(0, rank.at_most(MAXIMUM_RANK)) as axis:
        for field in (_SHAPE, _STRIDES):
            writer.add(writer.word(writer.load(buffer + field), axis))
    writer.invoke("PyBuffer_Release", buffer)
    writer.finish_array(array, address)


def _add_tensor(writer: _Writer, tensor: Vector) -> None:
    folded = writer.attribute(writer.attribute(tensor, "layout"), "folded")
    layout, offset_bytes = (writer.python("PyTuple_GetItem", folded, index) for index in (0, 1))
    writer.add_identity(layout)
    writer.add_identity(writer.attribute(tensor, "writable"))
    writer.add_identity(writer.load(writer.attribute(tensor, "owner") + _TYPE))
    address = writer.python("PyLong_AsVoidPtr", writer.attribute(tensor, "address"))
    writer.finish_array(tensor, address + writer.python("PyLong_AsLongLong", offset_bytes))


def _add_argument(writer: _Writer) -> None:
    """Trace `add_argument(item, state)`, which calls itself for the members of a sequence."""
    item, writer.state = writer.arguments
    kind = writer.load(item + _TYPE)

    def is_one_of(*types: type) -> Vector:
        first, *others = (kind.equals(id(each)) for each in types)
        for other in others:
            first |= other
        return first

    writer.require(writer.word(writer.state, _LENGTH) < _MOST_WORDS)  # which also bounds the recursion
    writer.add(kind)
    with writer.when(is_one_of(np.ndarray)):
        _add_ndarray(writer, item)
    with writer.when(is_one_of(Tensor)):
        _add_tensor(writer, item)
    with writer.when(is_one_of(int)):
        overflow = writer.reserve(1)
        writer.add(writer.python("PyLong_AsLongLongAndOverflow", item, overflow))
        writer.finish(writer.load(overflow, S32).equals(0).to(S64))
    with writer.when(is_one_of(float)):
        writer.add(writer.invoke("PyFloat_AsDouble", item, result=F64).as_signed())
        writer.finish(writer.constant(1))
    for prefix, types in (("PyTuple", (tuple, New)), ("PyList", (list,))):
        with writer.when(is_one_of(*types)):
            writer.add(length := writer.python(f"{prefix}_Size", item))
            with writer.count(0, length) as index:
                member = writer.python(f"{prefix}_GetItem", item, index)
                writer.require(member.differs(0))
                writer.require(writer.python("add_argument", member, writer.state).differs(0))
            writer.finish(writer.constant(1))
    writer.require(is_one_of(type(None), bool, str, DType))
    writer.add_identity(item)
    writer.finish(writer.constant(1))


def _signature(writer: _Writer) -> None:
    """Trace the entry point. Its second argument is the array of the Python call's arguments."""
    operator, chip, arguments, *lists = (writer.word(writer.arguments[1], index) for index in range(6))
    writer.state = writer.reserve(_SIGNATURE + _MOST_WORDS + _ARGUMENT_WORDS)
    for index, word in enumerate((*lists, writer.constant(0))):
        writer.store(writer.state + index * WORD_BYTES, word)
    writer.add_identity(operator)
    writer.add_identity(chip)
    has_signature = writer.python("add_argument", arguments, writer.state).differs(0)
    length = where(has_signature, writer.word(writer.state, _LENGTH), 0)
    with writer.when(length.equals(0)):
        writer.require(writer.python("PyErr_Occurred").equals(0))
    words = writer.state + _SIGNATURE * WORD_BYTES
    writer.finish(writer.python("PyBytes_FromStringAndSize", words, length * WORD_BYTES))


def _trace() -> Any:
    target = llvm.native_target()
    module = new_module(target)
    _add_argument(_Writer(module, target, "add_argument", 2, returns=True))
    _signature(_Writer(module, target, "signature", 3, returns=True))
    return module


_List = list[Any] | None
signature: Callable[[object, object, tuple[Any, ...], _List, _List, _List], bytes]
signature = binder("signature", *load_with_python(_trace(), "signature"))(None)
"""`signature(operator, chip, arguments, addresses, arrays, kept)`, which is empty if the call has none.

The last three are lists to fill, or None. `arrays` gets each array, and `addresses` its first element's
address. `kept` gets each object that is named by its address: whoever stores the signature must keep those.
"""
