"""Traced code as built-in functions. A ctypes call costs several times what a small cast does."""

import ctypes
from collections.abc import Callable
from typing import Any

from softcann.backends import llvm

_METH_FASTCALL = 0x80  # Python passes the bound object, an array of the arguments, and its length


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("documentation", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def load_with_python(module: Any, *names: str) -> list[int]:
    """The addresses of the named functions of a module that calls Python's C interface."""
    symbols = {
        function.name: ctypes.cast(ctypes.pythonapi[function.name], ctypes.c_void_p).value or 0
        for function in module.functions
        if function.name.startswith("Py")
    }
    return llvm.load(module, *names, target=llvm.native_target(), symbols=symbols)


def binder(name: str, address: int) -> Callable[[object], Callable[..., Any]]:
    """A function that binds the native function at `address` to an object, giving a Python built-in."""
    definition = _MethodDefinition(name.encode(), address, _METH_FASTCALL)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # built-ins point into it, to the very end
    return lambda bound: _new_builtin(definition, bound, None)
