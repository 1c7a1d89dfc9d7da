"""The C headers: those in `include`, with their numbers filled in, and generated ones for the operators."""

import re
import textwrap
from collections import defaultdict
from functools import cache
from itertools import groupby
from pathlib import Path

from softcann.capi.codes import ALL_CHIPS, ENUMERATED, Code
from softcann.capi.interface import NUMBERED_OPERATORS
from softcann.dtypes import listed
from softcann.errors import Status
from softcann.ops.operator import Operator
from softcann.views import Format

ACL_VERSION = (1, 17, 0)

# The template of an operator's header. A file of the same name in `include` replaces it: write one if the
# header has no operator, or declares other functions beside its @OPERATORS@.
_OPERATOR_HEADER = """\
/* softcann: @NAMES@. */
#ifndef @GUARD@
#define @GUARD@

#include "aclnn/aclnn_base.h"
#include "aclnn_util.h"

#ifdef __cplusplus
extern "C" {
#endif

@OPERATORS@
#ifdef __cplusplus
}
#endif
#endif
"""

# llama.cpp includes these, and calls nothing in them. Each exists even while it has no operator.
_UNUSED_HEADERS = tuple(
    f"aclnnop/aclnn_{name}.h" for name in ("grouped_matmul_v3", "recurrent_gated_delta_rule", "sum")
)


def first_phase(operator: Operator) -> str:
    """The C prototype of an operator's GetWorkspaceSize function."""
    parameters = [f"{each.c_type} {each.name}" for each in operator.parameters]
    parameters += "uint64_t* workspaceSize", "aclOpExecutor** executor"
    joined = re.sub(r" ?(\*+) ", r" \1", ", ".join(parameters))
    return f"ACLNN_API aclnnStatus {operator.c_name}GetWorkspaceSize({joined})"


def second_phase(operator: Operator) -> str:
    """The C prototype of the function that runs an operator."""
    parameters = "void *workspace, uint64_t workspaceSize, aclOpExecutor *executor, aclrtStream stream"
    return f"ACLNN_API aclnnStatus {operator.c_name}({parameters})"


def _dtypes_comment(operator: Operator) -> str:
    name = operator.first_tensor.name
    if (support := operator.facts.dtypes.get(name)) is None:
        return "/* Phase 1 checks and plans. */"
    lines = (
        textwrap.fill(
            f"{', '.join(map(str, chips))}: {listed(accepted)}",
            width=100,
            initial_indent=" *   ",
            subsequent_indent=" *     ",
        )
        for accepted, chips in groupby(ALL_CHIPS, support.on)
    )
    return "\n".join([f"/* Phase 1 checks and plans. The dtypes of {name}, by chip:", *lines, " */"])


def _declarations(operator: Operator) -> str:
    def wrapped(prototype: str) -> str:
        return textwrap.fill(f"{prototype};", 110, subsequent_indent="    ", break_long_words=False)

    return (
        f"{_dtypes_comment(operator)}\n{wrapped(first_phase(operator))}\n\n"
        "/* Phase 2 runs the plan. Its results are defined once the stream is synchronised. */\n"
        f"{wrapped(second_phase(operator))}\n"
    )


def _operator_insertions(header: str, operators: list[Operator]) -> dict[str, str]:
    return {
        "NAMES": ", ".join(operator.c_name for operator in operators) or "no operator",
        "GUARD": f"SOFTCANN_{Path(header).stem.upper()}_H",
        "OPERATORS": "\n".join(map(_declarations, operators)),
    }


def _format_enumerator(format: Format) -> str:
    prefix = "ACL_" if format is Format.FRACTAL_Z_3D else "ACL_FORMAT_"  # CANN's one odd spelling
    return prefix + format.name


def _insertions() -> dict[str, str]:
    """What replaces each @NAME@ in the packaged headers, so that no number is written twice."""
    codes = Code.__members__.items()
    lines = {
        "ERROR_CONSTANTS": [f"static const aclError {name} = {code.value};" for name, code in codes],
        "ERROR_ENUMERATORS": [f"    {name} = {code.value}," for name, code in codes],
        "STATUSES": [f"#define {status.name} {status.value}" for status in Status],
        "DATA_TYPES": [f"    ACL_{name.upper()} = {number}," for number, name in sorted(ENUMERATED.items())],
        "FORMATS": [f"    {_format_enumerator(format)} = {format.value}," for format in Format],
    }
    version = dict(zip(("MAJOR", "MINOR", "PATCH"), map(str, ACL_VERSION), strict=True))
    return version | {name: "\n".join(each) for name, each in lines.items()}


def _filled(text: str, insertions: dict[str, str]) -> str:
    return re.sub(r"@(\w+)@", lambda match: insertions[match[1]], text)


@cache
def headers() -> dict[str, str]:
    """Each header's text, by its path under `include`."""
    root, insertions = Path(__file__).with_name("include"), _insertions()
    operators = defaultdict[str, list[Operator]](list, {name: [] for name in _UNUSED_HEADERS})
    for operator in NUMBERED_OPERATORS:
        operators[operator.header].append(operator)
    packaged = {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in root.rglob("*.h")}
    return {
        name: _filled(text, insertions | _operator_insertions(name, operators[name]))
        for name, text in sorted((dict.fromkeys(operators, _OPERATOR_HEADER) | packaged).items())
    }
