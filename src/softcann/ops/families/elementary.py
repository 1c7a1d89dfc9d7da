"""Exponentials, logarithms, and trigonometric and hyperbolic functions."""

import math
from collections.abc import Callable

import numpy as np

from softcann import graph
from softcann.graph import Operand, Value, float_function
from softcann.kernels import elementary
from softcann.ops.families.arithmetic import as_chip_takes
from softcann.ops.operator import elementwise


def _declare(name: str, function: Callable[[Operand], Value], *others: str) -> Callable[[Value], Value]:
    """Declare a function of one float as an operator, its in-place form and any others."""

    @elementwise(name, f"Inplace{name}", *others, floats=True)
    def body(x: Value) -> Value:
        return function(x)

    return body


_declare("Exp", graph.exp, "ForeachExp")
exp2 = _declare("Exp2", float_function(elementary.exp2))
expm1 = _declare("Expm1", float_function(elementary.expm1), "ForeachExpm1")
_declare("Log", graph.log, "ForeachLog")
_declare("Log2", float_function(elementary.log2, np.log2), "ForeachLog2")
_declare("Log10", float_function(elementary.log10, np.log10), "ForeachLog10")
log1p = _declare("Log1p", float_function(elementary.log1p), "ForeachLog1p")
_declare("Sin", graph.sin, "ForeachSin")
_declare("Cos", graph.cos, "ForeachCos")
_declare("Tan", float_function(elementary.tan, np.tan), "ForeachTan")
_declare("Asin", float_function(elementary.asin), "ForeachAsin")
_declare("Acos", float_function(elementary.acos), "ForeachAcos")
_declare("Atan", float_function(elementary.atan), "ForeachAtan")
_declare("Sinh", float_function(elementary.sinh, np.sinh), "ForeachSinh")
_declare("Cosh", float_function(elementary.cosh, np.cosh), "ForeachCosh")
_declare("Tanh", graph.tanh, "ForeachTanh")
_declare("Asinh", float_function(elementary.asinh, np.arcsinh))
_declare("Acosh", float_function(elementary.acosh, np.arccosh))
_declare("Atanh", float_function(elementary.atanh, np.arctanh))
_declare("Erf", graph.erf, "ForeachErf")
_declare("Erfc", float_function(elementary.erfc), "ForeachErfc")
_declare("Erfinv", float_function(elementary.erfinv))


@elementwise("Atan2", "InplaceAtan2", floats=True)
def atan2(y: Value, x: Value) -> Value:
    return graph.mapped(elementary.atan2, y, x)


@elementwise("Sinc", "InplaceSinc", floats=True)
def sinc(x: Value) -> Value:
    angle = x * math.pi
    return graph.where(x == 0, 1, graph.sin(angle) / angle)


@elementwise(
    "XLogYTensor",
    "XLogYScalarSelf",
    "XLogYScalarOther",
    "InplaceXLogYTensor",
    "InplaceXLogYScalarOther",
    floats=True,
)
def x_log_y(x: Value, y: Value) -> Value:
    x, y = as_chip_takes(x), as_chip_takes(y)
    return graph.where((x == 0) & ~graph.is_nan(y), 0, x * graph.log(y))


def _gap(x: Value, y: Value) -> Value:
    """The lesser minus the greater, which is 0 for equal infinities too."""
    return graph.where(x == y, 0, -abs(x - y))


@elementwise("LogAddExp", floats=True)
def log_add_exp(x: Value, y: Value) -> Value:
    return graph.maximum(x, y) + log1p(graph.exp(_gap(x, y)))


@elementwise("LogAddExp2", floats=True)
def log_add_exp2(x: Value, y: Value) -> Value:
    return graph.maximum(x, y) + log1p(exp2(_gap(x, y))) * math.log2(math.e)


@elementwise("Logit", floats=True)
def logit(x: Value, eps: Value) -> Value:
    """`log(x / (1 - x))`, with `x` clamped to `eps` from each end unless `eps` is negative."""
    clamped = graph.where(x < eps, eps, graph.where(x > 1 - eps, 1 - eps, x))
    chance = graph.where(eps < 0, x, clamped)
    return graph.log(chance / (1 - chance))


@elementwise("LogitGrad", floats=True)
def logit_gradient(x: Value, gradient: Value, eps: Value) -> Value:
    margin = graph.maximum(eps, 0)
    outside = graph.where(eps < 0, math.nan, graph.zeros((), x.dtype))
    return graph.where((x < margin) | (x > 1 - margin), outside, gradient / (x * (1 - x)))
