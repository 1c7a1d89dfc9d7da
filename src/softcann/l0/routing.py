"""Which unit of a chip runs each L0 step other than Cast, and how a step refuses."""

from softcann.chips import Support, Unit
from softcann.dtypes import DType
from softcann.errors import AclnnError, Status
from softcann.runtime.executor import Executor, checked_executor
from softcann.runtime.values import Value

MAXIMUM_CHIP_RANK = 8

_COMMON = "float16 float32 int8 uint8 int32 int64 bool"
_ROUNDING = Support("float16 float32", {"910B 950": "bfloat16"})
_BROADCASTING = Support(_COMMON, {"910B 950": "bfloat16"})
_STRIDING = Support("ints float16 float32 bool", {"910B 950": "bfloat16", "950": "fp8"})

# A step takes any other dtype to the AI CPU.
DOCUMENTED_AICORE = {
    "Ceil": _ROUNDING,
    "Expand": _BROADCASTING,
    "ZerosLike": Support(_COMMON, {"910B 950": "bfloat16", "950": "fp8 fp4"}),
    "ViewCopy": _STRIDING,
}
INFERRED_AICORE = {
    "Contiguous": _STRIDING,
    **dict.fromkeys(("Floor", "Trunc", "Round", "Abs", "Add", "Sub", "Mul", "Div"), _ROUNDING),
    **dict.fromkeys(("ReduceAbsMax", "ReduceSum"), _ROUNDING),
    **dict.fromkeys(("OnesLike", "Fill"), _BROADCASTING),
}
_AICORE = DOCUMENTED_AICORE | INFERRED_AICORE


def value_of(tensor: object, executor: Executor) -> Value:
    return checked_executor(executor).value(tensor)


def unit_of(name: str, dtype: DType, executor: Executor) -> Unit:
    return Unit.AICORE if dtype in _AICORE[name].on(executor.plan.chip) else Unit.AICPU


def routed(name: str, result: Value, executor: Executor) -> Value:
    """Add a step that keeps its dtype."""
    return executor.add_step(name, unit_of(name, result.dtype, executor), result.dtype, result)


def refusal(message: str) -> AclnnError:
    """Whatever its cause, a refusal inside L0 reaches CANN's callers under this status."""
    return AclnnError(message, Status.ACLNN_ERR_INNER_NULLPTR)
