"""The border with the compiled library: the functions that each side offers the other."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

Pointer: TypeAlias = Any  # cffi's: false if NULL, and indexed to read and write
Function = TypeVar("Function", bound=Callable[..., object])

EXPORTS: dict[str, Callable[..., object]] = {}

library: Any = None  # the softcann_* functions of embedding.c, once a library has attached


def exported(function: Function) -> Function:
    """Make this the body of the C function of the same name. Returning None is success."""
    EXPORTS[function.__name__] = function
    return function


def without_signals(work: Callable[[], Any]) -> Any:
    """Make a call that may start threads, which then never take a signal meant for the program."""
    library.softcann_block_signals()
    try:
        return work()
    finally:
        library.softcann_restore_signals()
