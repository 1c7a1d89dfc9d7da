"""CANN's L0 functions, from which operators are written.

Each takes an executor last, adds a step to its plan and returns a tensor. Nothing is computed until the
executor runs, and all the steps that lead to one `ViewCopy` become one kernel.
"""

from softcann.l0.arithmetic import Abs, Add, Div, Mul, ReduceAbsMax, ReduceSum, Sub
from softcann.l0.elementwise import Cast, CastOnlyForConvBackward, Ceil, Floor, Round, Trunc
from softcann.l0.filling import Fill, OnesLike, ZerosLike
from softcann.l0.movement import Contiguous, Expand, ViewCopy
from softcann.runtime.executor import Executor
from softcann.runtime.values import Value

__all__ = [
    "Abs",
    "Add",
    "Cast",
    "CastOnlyForConvBackward",
    "Ceil",
    "Contiguous",
    "Div",
    "Executor",
    "Expand",
    "Fill",
    "Floor",
    "Mul",
    "OnesLike",
    "ReduceAbsMax",
    "ReduceSum",
    "Round",
    "Sub",
    "Trunc",
    "Value",
    "ViewCopy",
    "ZerosLike",
]
