"""The Foreach operators that need a function of their own. The rest are declared with their plain forms.

A V2 form takes its scalar as such, and the older form takes it in a tensor of one element.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from softcann import graph
from softcann.graph import Value
from softcann.graph.promotion import computed_in, is_inexact
from softcann.kernels import elementary
from softcann.kernels.arithmetic import maximum
from softcann.kernels.elementary.floating import with_sign
from softcann.ops.checks import expect_shape, fitted, is_chip
from softcann.ops.families import arithmetic, division, powers, rounding, selection
from softcann.ops.families.arithmetic import as_factor
from softcann.ops.families.selection import single
from softcann.ops.operator import elementwise, operator
from softcann.views import Layout


def _operand(scalar: Value, x: Value) -> Value:
    """A scalar, or a tensor that holds one, in the dtype that x is computed in."""
    number = single("the scalar", scalar).held_in(computed_in(x.dtype)).labelled(x.dtype)
    return replace(number, is_number=False)


def _declare_with_scalar(function: Callable[[Value, Value], Value], *names: str) -> None:
    @operator(*names)
    def body(x: Value, scalar: Value) -> Value:
        return function(x, _operand(scalar, x))


_declare_with_scalar(Value.__add__, "ForeachAddScalar", "ForeachAddScalarList")
_declare_with_scalar(Value.__sub__, "ForeachSubScalar", "ForeachSubScalarList")
_declare_with_scalar(arithmetic.multiply, "ForeachMulScalar", "ForeachMulScalarList")
_declare_with_scalar(division.divide, "ForeachDivScalar", "ForeachDivScalarList")
_declare_with_scalar(powers.power, "ForeachPowScalar")
_declare_with_scalar(selection.maximum, "ForeachMaximumScalar")
_declare_with_scalar(selection.minimum, "ForeachMinimumScalar")


@elementwise("ForeachAddScalarV2")
def add_scalar(x: Value, scalar: Value) -> Value:
    return x + as_factor(scalar)


@elementwise("ForeachSubScalarV2")
def subtract_scalar(x: Value, scalar: Value) -> Value:
    return x - as_factor(scalar)


@operator("ForeachAddList")
def add(x: Value, y: Value, alpha: Value) -> Value:
    return arithmetic.add(x, y, _operand(alpha, x))


@operator("ForeachSubList")
def subtract(x: Value, y: Value, alpha: Value) -> Value:
    return arithmetic.subtract(x, y, _operand(alpha, x))


def _declare_with_factors(name: str, function: Callable[[Value, Value, Value, Value], Value]) -> None:
    """Declare the Foreach forms of Addcmul or Addcdiv. ScalarList has the members' factors in one tensor."""

    @operator(f"Foreach{name}Scalar")
    def with_tensor(x: Value, first: Value, second: Value, factor: Value) -> Value:
        return function(x, first, second, _operand(factor, x))

    @elementwise(f"Foreach{name}ScalarV2")
    def with_scalar(x: Value, first: Value, second: Value, factor: Value) -> Value:
        return function(x, first, second, as_factor(factor))

    @operator(f"Foreach{name}ScalarList")
    def with_factors(
        x: Value, first: Value, second: Value, factors: Value, *, member: int, members: int
    ) -> Value:
        expect_shape("scalars", factors, (members,))
        return with_tensor(x, first, second, factors[member])


_declare_with_factors("Addcmul", arithmetic.add_product)
_declare_with_factors("Addcdiv", arithmetic.add_quotient)


@operator("ForeachCopy")
def copy(x: Value) -> Value:
    return x


@operator("ForeachZeroInplace", overwrites=True)
def zero(x: Value) -> Value:
    return graph.zeros(x.shape, x.dtype)


@operator("ForeachRoundOffNumber", "ForeachRoundOffNumberV2")
def round_in_mode(x: Value, mode: Value) -> Value:
    """Round by a mode that is known only when the call runs.

    2 is floor, 3 ceil, 4 ties away from zero, 5 trunc, 6 to odd and 7 the fraction. Any other is ties to
    even.
    """
    mode, whole, rest = single("roundMode", mode), rounding.trunc(x), rounding.fraction(x)
    if not is_inexact(x.dtype):
        return graph.where(mode == 7, rest, x)
    outer = whole + graph.mapped(with_sign, 1, x)
    away = graph.where(abs(rest) >= 0.5, outer, whole)
    odd = graph.where((abs(rest) > 0) & (rounding.fraction(whole * 0.5) == 0), outer, whole)
    result = rounding.round(x)
    for number, choice in enumerate([rounding.floor(x), rounding.ceil(x), away, whole, odd, rest], start=2):
        result = graph.where(mode == number, choice, result)
    return result


@operator("ForeachNorm")
def norm(x: Value, order: Value, *, out: Layout | None) -> Value:
    """The norm of each member, for an order above 0.

    Unlike PyTorch, the 950 takes a finite order as 1 if its whole part is 1, and otherwise as 2.
    """
    if is_chip("950"):
        order = graph.where(order == math.inf, order, graph.where(rounding.trunc(order) == 1, 1, 2))
    graph.require(order > 0, "scalar is {}; expected an order above 0, such as 1 or 2.", order)
    wide, axes = x.widened(), range(x.ndim)
    total = graph.sum(graph.mapped(elementary.power, abs(wide), order), axes)
    root = graph.mapped(elementary.power, total, 1 / order)
    largest = graph.reduce(abs(wide), axes, maximum, 0)
    return fitted(graph.where(order == math.inf, largest, root).reshape(()), out)
