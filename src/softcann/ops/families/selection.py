"""Operators that pick each element from among their operands."""

import math

from softcann import graph
from softcann.graph import Value
from softcann.graph.promotion import is_inexact
from softcann.ops.checks import expect
from softcann.ops.operator import Scalar, elementwise, operator


@elementwise("Maximum", zero_dim_is_scalar_on="950")
@elementwise("ClampMin", "ClampMinTensor", "InplaceClampMinTensor")
@elementwise("ForeachMaximumList", "ForeachMaximumScalarV2", "ForeachMaximumScalarList")
def maximum(x: Value, y: Value) -> Value:
    return graph.maximum(x, y)


@elementwise("Minimum", zero_dim_is_scalar_on="950")
@elementwise("ClampMax", "ClampMaxTensor", "InplaceClampMax", "InplaceClampMaxTensor")
@elementwise("ForeachMinimumList", "ForeachMinimumScalarV2", "ForeachMinimumScalarList")
def minimum(x: Value, y: Value) -> Value:
    return graph.minimum(x, y)


@elementwise("Clamp", "ClampTensor")
def clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    """`x` held within its bounds. Where they cross, the upper one wins."""
    expect(low is not None or high is not None, "clipValueMin and clipValueMax are null. Pass one or both.")
    raised = x if low is None else graph.maximum(x, low)
    return raised if high is None else graph.minimum(raised, high)


@elementwise("SWhere")
def where(condition: Scalar, chosen: Value, otherwise: Value) -> Value:
    return graph.where(condition, chosen, otherwise)


def single(name: str, x: Value) -> Value:
    """A tensor of one element, without its dims."""
    expect(x.size == 1, f"{name} has shape {list(x.shape)}; expected one element.")
    return x.reshape(())


@operator("InplaceMaskedFillScalar", "InplaceMaskedFillTensor")
def masked_fill(x: Value, mask: Value, value: Value) -> Value:
    return graph.where(mask, single("value", value).converted(x.dtype), x)


@operator("InplaceFillTensor", overwrites=True)
def fill_from_tensor(x: Value, value: Value) -> Value:
    return single("value", value).astype(x.dtype).broadcast_to(x.shape)


@operator("NanToNum", "InplaceNanToNum")
def nan_to_number(x: Value, nan: Value, highest: Value, lowest: Value) -> Value:
    if not is_inexact(x.dtype):
        return x
    finite = graph.where(x == math.inf, highest, graph.where(x == -math.inf, lowest, x))
    return graph.where(graph.is_nan(x), nan, finite)
