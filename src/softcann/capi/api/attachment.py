"""Connecting a loaded library's functions to Python's, and turning exceptions into statuses and messages."""

import os
from collections.abc import Callable
from typing import Any

from softcann.backends.cpu import get_num_threads
from softcann.capi import headers
from softcann.capi.api import checking, facts, native, operators
from softcann.capi.codes import AclError, Code
from softcann.chips import find_chip
from softcann.errors import AclnnError, SoftcannError, Status

_ARGUMENT_STATUSES = Status.ACLNN_ERR_PARAM_NULLPTR, Status.ACLNN_ERR_PARAM_INVALID
_ARGUMENT_CODES = Code.ACL_ERROR_RT_PARAM_INVALID, Code.ACL_ERROR_RT_INVALID_HANDLE


def _status(error: BaseException, result_type: str) -> Status | Code | None:
    """What a function of this result type returns for an error. None leaves the wrapper's failure value."""
    status = error.status if isinstance(error, AclError | AclnnError) else None
    if result_type == "aclnnStatus":
        if isinstance(status, Code):
            is_argument = status in _ARGUMENT_CODES
            return Status.ACLNN_ERR_PARAM_INVALID if is_argument else Status.ACLNN_ERR_RUNTIME_ERROR
        return status
    if result_type == "aclError":
        return Code.ACL_ERROR_RT_PARAM_INVALID if isinstance(status, Status) else status
    return None


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _attach_function(
    ffi: Any, library: Any, prototype: headers.Prototype, function: Callable[..., object]
) -> None:
    def refuse(error: BaseException) -> Status | Code | None:
        if isinstance(error, KeyboardInterrupt):
            library.softcann_defer_interrupt()
        text = (
            f"{prototype.name}: {error.message if isinstance(error, AclError | AclnnError) else repr(error)}"
        )
        if status := _status(error, prototype.result):
            tag = headers.ARGUMENT_ERROR_TAG * (status in _ARGUMENT_STATUSES)
            text = f"{tag}{text} [{status.name}, {status.value}]"
        library.softcann_set_message(_encoded(text))
        return status

    def call(result: native.Pointer, *arguments: object) -> None:
        try:
            value = function(*arguments)
            result[0] = 0 if value is None else value
        except Exception as error:
            if status := refuse(error):
                result[0] = status

    def on_interrupt(kind: object, error: BaseException, traceback: object) -> None:
        refuse(error)  # not in `call`, because Ctrl-C can strike before its `try`

    ffi.def_extern(f"python_{prototype.name}", onerror=on_interrupt)(call)


def _functions(built_chip: str, fingerprint: str) -> dict[str, Callable[..., object]]:
    if fingerprint != headers.fingerprint():
        raise AclError("The library was built by another version of softcann. Run `softcann sdk` again.")
    get_num_threads()  # a bad setting fails now, and not in the middle of queued work
    checking.read_setting()
    name = os.environ.get("SOFTCANN_CHIP") or built_chip
    try:
        chip = find_chip(name)
    except AclnnError as error:
        raise AclError(f"SOFTCANN_CHIP: {error.message}") from None
    return native.EXPORTS | operators.phases(chip) | {"aclrtGetSocName": facts.soc_namer(chip, name)}


def attach(ffi: Any, library: Any, built_chip: str, fingerprint: str) -> None:
    """Called once by each library, on its first call."""
    try:
        functions = _functions(built_chip, fingerprint)
    except SoftcannError as error:
        library.softcann_set_failure(_encoded(error.args[0]))
        return
    native.library = library
    ffi.def_extern("python_finish")(operators.shut_down)
    for prototype in headers.prototypes():
        if prototype.name not in headers.WRITTEN_IN_C:
            _attach_function(ffi, library, prototype, functions[prototype.name])
