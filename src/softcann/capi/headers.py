"""The headers, and the functions that they declare. The library's source follows from them."""

import hashlib
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from softcann.capi.codes import ENUMERATED, Code
from softcann.chips import CHIPS, NO_CHIP
from softcann.dtypes import listed
from softcann.errors import Status
from softcann.ops import OPERATORS
from softcann.ops.operator import Operator, Role
from softcann.views import Format

ACL_VERSION = (1, 17, 0)
ARGUMENT_ERROR_TAG = "AclNN_Parameter_Error(EZ1001): "
WRITTEN_IN_C = {"aclGetRecentErrMsg"}  # it must work when Python does not
NATIVE_SOURCE = Path(__file__).with_name("sdk") / "embedding.c"

_OPERATOR_HEADER = """\
/* softcann: {names}. */
#ifndef {guard}
#define {guard}

#include "aclnn/aclnn_base.h"
#include "aclnn_util.h"

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
#ifdef __cplusplus
}}
#endif
#endif
"""

_OPERATOR = """\
/* Phase 1 checks and plans. The dtypes of {first}, by chip:
{dtypes}
 */
ACLNN_API aclnnStatus aclnn{name}GetWorkspaceSize({parameters},
    uint64_t *workspaceSize, aclOpExecutor **executor);

/* Phase 2 queues the plan. Its results are defined once the stream is synchronised. */
ACLNN_API aclnnStatus aclnn{name}(void *workspace, uint64_t workspaceSize, aclOpExecutor *executor,
    aclrtStream stream);
"""


def _declare(operator: Operator) -> str:
    parameters = (
        f"{'const ' * (role is Role.OUTPUT and operator.has_const_output)}{role.value} {name}"
        for name, role in operator.parameters.items()
    )
    dtypes = (
        textwrap.fill(
            f"{', '.join(map(str, chips))}: {listed(accepted)}",
            width=100,
            initial_indent=" *   ",
            subsequent_indent=" *     ",
        )
        for accepted, chips in groupby((*CHIPS, NO_CHIP), operator.dtypes.on)
    )
    return _OPERATOR.format(
        name=operator.name,
        first=next(iter(operator.parameters)),
        parameters=", ".join(parameters).replace("* ", "*"),
        dtypes="\n".join(dtypes),
    )


def _operator_headers() -> Iterator[tuple[str, str]]:
    by_header = attrgetter("header")
    for header, group in groupby(sorted(OPERATORS, key=by_header), by_header):
        operators = list(group)
        text = _OPERATOR_HEADER.format(
            names=" and ".join(f"aclnn{operator.name}" for operator in operators),
            guard=f"SOFTCANN_ACLNN_{header.upper()}_H",
            declarations="\n".join(map(_declare, operators)),
        )
        yield f"aclnnop/aclnn_{header}.h", text


def _format_enumerator(format: Format) -> str:
    return f"ACL_{'FORMAT_' * (format is not Format.FRACTAL_Z_3D)}{format.name}"  # CANN's one odd spelling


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


@cache
def headers() -> dict[str, str]:
    """Each header's text, by its path under `include`."""
    root, insertions = Path(__file__).with_name("include"), _insertions()
    packaged = {
        path.relative_to(root).as_posix(): re.sub(
            r"@(\w+)@", lambda match: insertions[match[1]], path.read_text("utf-8")
        )
        for path in sorted(root.rglob("*.h"))
    }
    return packaged | dict(_operator_headers())


class Prototype(NamedTuple):
    result: str
    name: str
    parameters: tuple[tuple[str, str], ...]  # each a type and a name


@cache
def prototypes() -> tuple[Prototype, ...]:
    """Every function that the library exports."""
    pattern = r"^(?:ACL_FUNC_VISIBILITY|ACLNN_API) (.+?) ?(\w+)\(([^)]*)\);"
    return tuple(
        Prototype(result, name, tuple(re.findall(r"(\w[^,]*?) ?\b(\w+)(?:,|$)", parameters)))
        for text in headers().values()
        for result, name, parameters in re.findall(pattern, text, re.MULTILINE)
    )


def fingerprint() -> str:
    """Tells a built library whether the installed package still has the interface that it was built for."""
    return hashlib.sha256(repr(prototypes()).encode() + NATIVE_SOURCE.read_bytes()).hexdigest()[:16]
