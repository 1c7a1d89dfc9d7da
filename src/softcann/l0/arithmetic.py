"""float32 arithmetic as L0 steps, for scaling and measuring inside a Cast's kernel."""

from dataclasses import replace
from itertools import zip_longest
from typing import Any

from softcann.dtypes import float32
from softcann.kernels.arithmetic import absolute, combine, reduce_maximum, reduce_sum
from softcann.kernels.expression import Reduction
from softcann.l0.routing import refusal, routed, value_of
from softcann.runtime.executor import Executor
from softcann.runtime.values import Value, gathered, mapped
from softcann.views import broadcasts


def _float32(name: str, x: Any, executor: Executor) -> Value:
    value = value_of(x, executor)
    if value.dtype is not float32:
        raise refusal(f"{name}: an operand is {value.dtype}; expected float32. Cast it first.")
    return value


def _combined(name: str, operation: str, x: Any, y: Any, executor: Executor) -> Value:
    first, second = _float32(name, x, executor), _float32(name, y, executor)
    pairs = zip_longest(reversed(first.shape), reversed(second.shape), fillvalue=1)
    shape = tuple(mine if theirs == 1 else theirs for mine, theirs in pairs)[::-1]
    if not broadcasts(first.shape, shape):
        raise refusal(
            f"{name}: shapes {list(first.shape)} and {list(second.shape)} do not broadcast together."
        )
    return routed(
        name, mapped(first.layout.dense(shape=shape), combine, [first, second], operation), executor
    )


def Add(x: Any, y: Any, executor: Executor) -> Value:
    return _combined("Add", "add", x, y, executor)


def Sub(x: Any, y: Any, executor: Executor) -> Value:
    return _combined("Sub", "sub", x, y, executor)


def Mul(x: Any, y: Any, executor: Executor) -> Value:
    return _combined("Mul", "mul", x, y, executor)


def Div(x: Any, y: Any, executor: Executor) -> Value:
    return _combined("Div", "truediv", x, y, executor)


def Abs(x: Any, executor: Executor) -> Value:
    value = _float32("Abs", x, executor)
    return routed("Abs", mapped(value.layout.dense(), absolute, [value]), executor)


def _reduced(name: str, reduction: Reduction, x: Any, executor: Executor) -> Value:
    value = _float32(name, x, executor)
    if not (value.shape and value.shape[-1] and value.loads):
        raise refusal(f"{name}: x must be computed from a tensor, and have a last dim that is not empty.")
    layout = value.layout.dense(shape=(*value.shape[:-1], 1))
    return routed(name, replace(gathered(value, value.layout), layout=layout, reduction=reduction), executor)


def ReduceAbsMax(x: Any, executor: Executor) -> Value:
    """The largest magnitude along the last dim, which becomes 1. NaN wins. Only ViewCopy may follow."""
    return _reduced("ReduceAbsMax", reduce_maximum, x, executor)


def ReduceSum(x: Any, executor: Executor) -> Value:
    """The sum along the last dim, which becomes 1, in no set order. Only ViewCopy may follow."""
    return _reduced("ReduceSum", reduce_sum, x, executor)
