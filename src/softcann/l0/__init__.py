"""CANN's L0 functions, the steps that its operators are made of, built on the graph.

Each takes an executor last, adds a step to its plan and returns a tensor. Nothing is computed until the
executor runs, and the steps that lead to a `ViewCopy` are fused.
"""

from softcann.l0.executor import Executor, L0Tensor
from softcann.l0.functions import (
    Abs,
    Add,
    Cast,
    CastOnlyForConvBackward,
    Ceil,
    Contiguous,
    Div,
    Expand,
    Fill,
    Floor,
    Mul,
    OnesLike,
    ReduceAbsMax,
    ReduceSum,
    Round,
    Sub,
    Trunc,
    ViewCopy,
    ZerosLike,
)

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
    "L0Tensor",
    "Mul",
    "OnesLike",
    "ReduceAbsMax",
    "ReduceSum",
    "Round",
    "Sub",
    "Trunc",
    "ViewCopy",
    "ZerosLike",
]
