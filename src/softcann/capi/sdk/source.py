"""The generated part of the library's C source: lookup tables, and two functions for each operator."""

import os
import sys
import sysconfig
from collections.abc import Iterable

from softcann.capi.codes import ALL_CHIPS, ENUMERATED, Code, dtype_of
from softcann.capi.headers import first_phase, second_phase
from softcann.capi.interface import NATIVE, NUMBERED_OPERATORS, fingerprint
from softcann.capi.planning import letter_of
from softcann.errors import Status
from softcann.ops.operator import Operator
from softcann.ops.parameters import Parameter
from softcann.views import MAXIMUM_BITS, MAXIMUM_RANK, Format

_DTYPE_NUMBERS = range(64)  # all that CANN uses

# What the library runs to load the bridge. native/python.c defines the other names.
_SCRIPT = """
import importlib.util, sys
if is_own_interpreter:
    sys.path[:] = {paths!a}
elif importlib.util.find_spec("softcann") is None:
    sys.path += {paths!a}
from softcann.capi.bridge import Bridge
bridge = Bridge(
    chip={chip!a}, built_for={fingerprint!a}, is_own_interpreter=is_own_interpreter,
    record_finding=record_finding, forget_plans=forget_plans,
)
"""

_OPERATOR = """
{first_phase} {{
    static const char *const names_[] = {{{names}}};
    static Operator operator_ = {{"aclnn{name}", "{letters}", names_, {number}, NULL}};
    return first_phase(__func__, &operator_, (Argument[]){{{arguments}}}, workspaceSize, executor);
}}
{second_phase} {{ return second_phase(__func__, workspace, workspaceSize, executor, stream); }}
"""


def _literal(text: str) -> str:
    """A C string. Octal escapes keep a path's quotes, newlines and trigraphs from meaning anything."""
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def _lookup(signature: str, cases: Iterable[tuple[int, object]], default: object) -> str:
    """A C function that maps numbers to values."""
    lines = "".join(f"    case {number}: return {value};\n" for number, value in cases)
    body = f"    switch (number) {{\n{lines}    }}\n    return {default};\n"
    return f"static inline {signature}(int64_t number) {{\n{body}}}"


def _generated_header(chip: str, paths: list[str]) -> list[str]:
    texts = {
        "EXECUTABLE": sys.executable,
        "PYTHON": sysconfig.get_python_version(),
        "SCRIPT": _SCRIPT.format(paths=paths, chip=chip, fingerprint=fingerprint()),
        "REMEDY": "If its Python environment has moved or changed, run `softcann sdk` again.",
    }
    codes: list[Code | Status] = [*Code, *filter(None, Status)]
    soc_names = ", ".join(f'"{each.soc_name or each.name}"' for each in ALL_CHIPS)
    return [
        "#pragma once",
        *(f"#define SOFTCANN_{name} {_literal(text)}" for name, text in texts.items()),
        f"#define MAXIMUM_RANK {MAXIMUM_RANK}",
        f"#define MAXIMUM_BITS {MAXIMUM_BITS}",
        f"static const char *const soc_names[] = {{{soc_names}}};",
        _lookup("const char *code_name", ((code.value, f'"{code.name}"') for code in codes), '"?"'),
        _lookup(
            "int dtype_bits", ((each, dtype_of(each).bits) for each in _DTYPE_NUMBERS), dtype_of(-1).bits
        ),
        _lookup("bool is_enumerated", ((each, 1) for each in ENUMERATED), 0),
        _lookup("bool is_known_format", ((each.value, 1) for each in Format), 0),
        _lookup("bool is_private_format", ((each.value, 1) for each in Format if each.is_private), 0),
    ]


def _argument(parameter: Parameter) -> str:
    words = parameter.c_type.split()
    is_real = "float" in words or "double" in words
    member = "pointer" if "*" in parameter.c_type else "real" if is_real else "integer"
    return f"{{.{member} = {parameter.name}}}"


def _functions(number: int, operator: Operator) -> str:
    parameters = operator.parameters
    return _OPERATOR.format(
        first_phase=first_phase(operator),
        second_phase=second_phase(operator),
        name=operator.name,
        number=number,
        letters="".join(map(letter_of, parameters)),
        names=", ".join(f'"{each.name}"' for each in parameters),
        arguments=", ".join(map(_argument, parameters)),
    )


def sources(chip: str, paths: list[str]) -> dict[str, str]:
    """The text of each file. `paths` are where the library's Python will look for modules."""
    # The native files are compiled as one, so that the hot path is inlined.
    runtime = ["#include <Python.h>", *(f'#include "{path.name}"' for path in sorted(NATIVE.glob("*.c")))]
    operators = ['#include "operators.h"', '#include "aclnnop/aclnn_util.h"']
    operators += (_functions(*each) for each in enumerate(NUMBERED_OPERATORS))
    files = {
        "generated.h": _generated_header(chip, paths),
        "runtime.c": runtime,
        "generated_operators.c": operators,
    }
    return {name: "\n".join([*lines, ""]) for name, lines in files.items()}
