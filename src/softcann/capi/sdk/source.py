"""The library's C source: cffi's embedding code, `embedding.c`, and a wrapper for each exported function.

Python sees handles and addresses as plain integers, enums as `int`, and other pointers as cffi pointers.
"""

import os
import sys
import sysconfig
from pathlib import Path

import cffi

import softcann
from softcann.capi.headers import (
    ARGUMENT_ERROR_TAG,
    NATIVE_SOURCE,
    WRITTEN_IN_C,
    Prototype,
    fingerprint,
    headers,
    prototypes,
)

_MODULE = "_softcann_c"

_NATIVE = """
void softcann_set_message(const char *);
void softcann_set_failure(const char *);
void softcann_defer_interrupt(void);
void softcann_block_signals(void);
void softcann_restore_signals(void);
bool softcann_is_mapped(uintptr_t, size_t);
uintptr_t softcann_new_array(const char *, size_t);
extern "Python" void python_finish(void);
"""

_IMPORTS = """
import importlib.util, sys
if is_own_interpreter:
    sys.path[:] = {paths!a}
elif importlib.util.find_spec("softcann") is None:
    sys.path += {paths!a}
import _cffi_backend, softcann.capi.api
"""

_ATTACH = """
from {module} import ffi, lib
from softcann.capi.api import attach
attach(ffi, lib, {chip!a}, {fingerprint!a})
"""

# The result starts as a failure, and only Python overwrites it. cffi's own result for a call that went
# wrong is 0, which would be success.
_WRAPPER = """
static {crossing};
{result} {name}({parameters}) {{
    {result_type} result = {failure};
    if (enter()) {{
        {checks}python_{name}({arguments});
    }}
    leave();
    return ({result})result;
}}
"""
_NULL_CHECK = """if (!{parameter}) {{
            softcann_set_message("{tag}{name}: {parameter} is null. Pass the address of a variable.");
            result = {status};
        }} else """

_FAILURES = {
    "aclError": "ACL_ERROR_INTERNAL_ERROR",
    "aclnnStatus": "ACLNN_ERR_INNER",
    "float": "NAN",
    "aclFloat16": "0x7E00",
}
_NULL_REFUSALS = {
    "aclError": {"status": "ACL_ERROR_INVALID_PARAM", "tag": ""},
    "aclnnStatus": {"status": "ACLNN_ERR_PARAM_NULLPTR", "tag": ARGUMENT_ERROR_TAG},
}
_NUMBERS = {"bool", "float", "size_t", "int32_t", "uint32_t", "int64_t", "uint64_t"}
_POINTERS = {"aclrtContext", "aclrtStream", "aclrtEvent"}  # typedefs that hide a star


def _crossing_type(declared: str) -> str:
    """The type in which a value crosses to Python."""
    (base,) = set(declared.replace("*", " ").split()) - {"const"}
    stars = declared.count("*") + (base in _POINTERS)
    if base in _NUMBERS and stars < 2:
        return base + " *" * stars
    if stars:
        return "uintptr_t" + " *" * (stars - 1) if not _is_enum(base) else "int *"
    return "uint16_t" if base == "aclFloat16" else "int"


def _is_enum(name: str) -> bool:
    return any(f"}} {name};" in text for text in headers().values())


def _crossing(prototype: Prototype) -> str:
    types = [f"{_crossing_type(prototype.result)} *", *(_crossing_type(t) for t, _ in prototype.parameters)]
    return f"void python_{prototype.name}({', '.join(types)})"


def _wrapper(prototype: Prototype) -> str:
    result, name, parameters = prototype
    results = [
        parameter
        for declared, parameter in parameters
        if _crossing_type(declared).endswith("*") and not declared.startswith("const")
    ]
    return _WRAPPER.format(
        crossing=_crossing(prototype),
        result=result,
        name=name,
        parameters=", ".join(map(" ".join, parameters)) or "void",
        result_type=_crossing_type(result),
        failure=_FAILURES.get(result, "0"),
        checks="".join(
            _NULL_CHECK.format(name=name, parameter=each, **_NULL_REFUSALS[result]) for each in results
        ),
        arguments=", ".join(["&result", *(f"({_crossing_type(t)}){each}" for t, each in parameters)]),
    )


def _literal(text: str) -> str:
    """A C string. Octal escapes keep a path's quotes, newlines and trigraphs from meaning anything."""
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def _search_paths() -> list[str]:
    """Where this Python finds modules, without the folder of the script that it happens to run."""
    paths = [*sys.path[0 if sys.flags.safe_path else 1 :], str(Path(softcann.__file__).parents[1])]
    return list(dict.fromkeys(str(Path(path).absolute()) for path in paths if path))


def write_source(path: Path, chip: str) -> None:
    macros = {
        "EXECUTABLE": sys.executable,
        "PYTHON": sysconfig.get_python_version(),
        "IMPORTS": _IMPORTS.format(paths=_search_paths()),
        "REMEDY": "If its Python environment has moved or changed, run `softcann sdk` again.",
    }
    wrapped = [prototype for prototype in prototypes() if prototype.name not in WRITTEN_IN_C]
    parts = [
        *(f"#define SOFTCANN_{name} {_literal(text)}" for name, text in macros.items()),
        *(f'#include "{header}"' for header in headers()),
        NATIVE_SOURCE.read_text("utf-8"),
        *map(_wrapper, wrapped),
    ]
    ffi = cffi.FFI()
    ffi.cdef(_NATIVE + "".join(f'extern "Python" {_crossing(prototype)};\n' for prototype in wrapped))
    ffi.embedding_init_code(_ATTACH.format(module=_MODULE, chip=chip, fingerprint=fingerprint()))
    ffi.set_source(_MODULE, "\n".join(parts), compiler_verbose=False)
    ffi.emit_c_code(str(path))
