"""The operators in CANN's two-phase form, under CANN's names.

Phase 1, `aclnnXxxGetWorkspaceSize`, checks and plans, and returns a workspace size and an executor. Phase 2,
`aclnnXxx`, runs the executor. Where CANN returns a status other than success, these raise `AclnnError`.
"""

from typing import Any

from softcann.aclnn.phases import (
    aclDestroyAclOpExecutor,
    aclSetAclOpExecutorRepeatable,
    aclSetTensorAddr,
    first_phase,
    second_phase,
)
from softcann.ops import OPERATORS

aclSetInputTensorAddr = aclSetOutputTensorAddr = aclSetTensorAddr
AclSetInputTensorAddr = AclSetOutputTensorAddr = AclSetTensorAddr = aclSetTensorAddr

__all__ = ["aclDestroyAclOpExecutor", "aclSetAclOpExecutorRepeatable"]
__all__ += [f"{prefix}Set{side}TensorAddr" for prefix in ("acl", "Acl") for side in ("", "Input", "Output")]
__all__ += [f"aclnn{name}{phase}" for name in OPERATORS for phase in ("GetWorkspaceSize", "")]


def __getattr__(name: str) -> Any:
    """Make an operator's function when it is first asked for."""
    operator = OPERATORS.get(name.removeprefix("aclnn").removesuffix("GetWorkspaceSize"))
    if operator is None or not name.startswith("aclnn"):
        raise AttributeError(f"module 'softcann.aclnn' has no attribute {name!r}")
    return globals().setdefault(
        name, first_phase(operator) if name.endswith("GetWorkspaceSize") else second_phase
    )


def __dir__() -> list[str]:
    return __all__
