"""Traced code as built-in functions. A ctypes call costs several times what a small cast does."""

import ctypes
from collections.abc import Callable
from typing import Any

from softcann.backends import llvm

# How Python passes the arguments, after the bound object: one as it is, or an array and its length.
ONE_ARGUMENT, ANY_ARGUMENTS = 0x08, 0x80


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


def compile_builtins(module: Any, **conventions: int) -> list[Callable[[object], Callable[..., Any]]]:
    """For each named function, a way to bind it to an object. The module may call Python's C interface."""
    symbols = {
        function.name: ctypes.cast(ctypes.pythonapi[function.name], ctypes.c_void_p).value or 0
        for function in module.functions
        if function.name.startswith("Py")
    }
    addresses = llvm.load(module, *conventions, target=llvm.native_target(), symbols=symbols)
    return [
        _binder(_MethodDefinition(name.encode(), address, convention))
        for (name, convention), address in zip(conventions.items(), addresses, strict=True)
    ]


def _binder(definition: _MethodDefinition) -> Callable[[object], Callable[..., Any]]:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # built-ins point into it, to the very end
    return lambda bound: _new_builtin(definition, bound, None)
