"""Reading NumPy arrays natively. Through their attributes, that would be most of a small call's time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from softcann.backends import llvm
from softcann.backends.cpu.builtin import ONE_ARGUMENT, compile_builtins
from softcann.kernels.function import WORD_BYTES, Function, new_module
from softcann.kernels.vector import S32, S64, Vector
from softcann.views import CACHE_SIZE, MAXIMUM_RANK, Layout

Array = np.ndarray[Any, Any]

# Byte offsets in an array, which NumPy's ABI fixes: PyArrayObject_fields in its ndarraytypes.h.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = (
    object.__basicsize__ + word * WORD_BYTES for word in range(7)
)
_WRITEABLE = 0x400


def _address(function: Function) -> None:
    data = function.load(function.arguments[1] + _DATA)
    function.finish(function.invoke("PyLong_FromVoidPtr", data, result=S64))


def _key(function: Function, array: Vector) -> Vector:
    """New bytes that hold the dtype's address, the shape and the strides."""
    words = function.reserve(1 + 2 * MAXIMUM_RANK)
    rank = function.load(array + _RANK, S32).to(S64).at_most(MAXIMUM_RANK)
    function.store(words, function.load(array + _DTYPE))
    with function.count(0, rank) as axis:
        for number, field in enumerate((_SHAPE, _STRIDES), 1):
            value = function.word(function.load(array + field), axis)
            function.store(words + (axis * 2 + number) * WORD_BYTES, value)
    size_bytes = (rank * 2 + 1) * WORD_BYTES
    return function.invoke("PyBytes_FromStringAndSize", words, size_bytes, result=S64)


def _read(function: Function) -> None:
    bound, array = function.arguments
    null = function.constant(0)

    def call(name: str, *arguments: Vector | int) -> Vector:
        return function.invoke(name, *map(null.like, arguments), result=S64)

    key = _key(function, array)
    with function.when(key.equals(0)):
        function.finish(null)
    layout = function.variable(call("PyDict_GetItem", call("PyTuple_GetItem", bound, 0), key))
    function.invoke("Py_IncRef", layout.get())  # which, like Py_DecRef, lets null pass
    with function.when(layout.get().equals(0)):
        arguments = function.reserve(2)
        function.store(arguments, key)
        function.store(arguments + WORD_BYTES, array)
        layout.set(call("PyObject_Vectorcall", call("PyTuple_GetItem", bound, 1), arguments, 2, 0))
    function.invoke("Py_DecRef", key)
    with function.when(layout.get().equals(0)):
        function.finish(null)
    address, fields = call("PyLong_FromVoidPtr", function.load(array + _DATA)), call("PyTuple_New", 4)
    with function.when(address.equals(0) | fields.equals(0)):
        for reference in (layout.get(), address, fields):
            function.invoke("Py_DecRef", reference)
        function.finish(null)
    function.invoke("Py_IncRef", array)
    is_writable = call("PyBool_FromLong", function.load(array + _FLAGS, S32).to(S64) & _WRITEABLE)
    for index, item in enumerate((layout.get(), address, array, is_writable)):
        function.invoke("PyTuple_SetItem", fields, null.like(index), item, result=S32)  # takes the reference
    function.finish(fields)


def _trace() -> Any:
    target = llvm.native_target()
    module = new_module(target)
    _address(Function(module, target, "array_address", 2, returns=True))
    _read(Function(module, target, "read_array", 2, returns=True))
    return module


_bind_address, _bind_read = compile_builtins(_trace(), array_address=ONE_ARGUMENT, read_array=ONE_ARGUMENT)

array_address: Callable[[Array], int] = _bind_address(None)
"""The data pointer of a NumPy array. Nothing else may be passed."""


def array_reader(layout_of: Callable[..., Layout]) -> Callable[[Array], tuple[Layout, int, object, bool]]:
    """A function from a NumPy array, and nothing else, to a `View`'s fields.

    It caches `layout_of(dtype, shape, strides)`.
    """
    cache: dict[bytes, Layout] = {}

    def remember(key: bytes, array: Array) -> Layout:
        dtype = array.dtype
        layout = layout_of(dtype, array.shape, array.strides)
        # A type's own dtype lives for good. An unpickled array has a copy, whose address may be reused.
        if dtype is np.dtype(dtype.type):
            if len(cache) >= CACHE_SIZE:
                cache.clear()
            cache[key] = layout
        return layout

    return _bind_read((cache, remember))
