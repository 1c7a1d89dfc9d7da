"""Addition, subtraction, multiplication, interpolation and signs."""

from softcann import graph
from softcann.dtypes import bfloat16, bool_
from softcann.graph import Value
from softcann.graph.promotion import can_cast, computed_in
from softcann.kernels.elementary.floating import with_sign
from softcann.ops.checks import expect, is_chip
from softcann.ops.operator import Scalar, elementwise, operator

BEFORE_950 = "910A 310P 610Lite 910B"  # these make a scalar a tensor of the common dtype first


def as_chip_takes(operand: Value) -> Value:
    """A promoted operand, rounded to its dtype if it is a scalar and the chip would do so."""
    return operand.rounded() if operand.is_number and is_chip(BEFORE_950) else operand


def as_factor(operand: Value) -> Value:
    """`as_chip_takes` for Muls, Divs and the Foreach operators, which keep bfloat16's scalar in float32."""
    return operand if operand.dtype is bfloat16 else as_chip_takes(operand)


def scaled(y: Value, alpha: Value, name: str = "alpha") -> Value:
    """`alpha * y`, in y's dtype. A bool takes any integer alpha."""
    is_castable = can_cast(alpha.dtype, y.dtype) or (y.dtype is bool_ and alpha.dtype.is_integer)
    expect(is_castable, f"{name} is {alpha.dtype}, which cannot scale {y.dtype}. Pass one of that kind.")
    wide = computed_in(y.dtype)
    return y * alpha.converted(wide if alpha.dtype.part else wide.part or wide)


@elementwise("Add", "Adds", "InplaceAdd", "InplaceAdds", "AddV3", "ForeachAddListV2")
def add(x: Value, y: Value, alpha: Scalar) -> Value:
    return as_chip_takes(x) + scaled(as_chip_takes(y), alpha)


@elementwise("Sub", "Subs", "InplaceSub", "InplaceSubs", "ForeachSubListV2")
def subtract(x: Value, y: Value, alpha: Scalar) -> Value:
    """`x - alpha * y`.

    Unlike PyTorch, it takes bools, and gives whether they differ.
    """
    return as_chip_takes(x) - scaled(as_chip_takes(y), alpha)


@elementwise("Rsub", "Rsubs")
def subtract_from(x: Value, y: Value, alpha: Scalar) -> Value:
    return subtract(y, x, alpha)


@elementwise("AddRelu", "InplaceAddRelu")
def add_relu(x: Value, y: Value, alpha: Scalar) -> Value:
    return graph.maximum(add(x, y, alpha), 0)


@elementwise("Mul", "Muls", "InplaceMul", "InplaceMuls", "ForeachMulList", "ForeachMulScalarV2")
def multiply(x: Value, y: Value) -> Value:
    return x * as_factor(y)


@elementwise("Addcmul", "InplaceAddcmul")
def add_product(x: Value, first: Value, second: Value, value: Scalar) -> Value:
    return x + scaled(first, value, "value") * second


@elementwise("Addcdiv", "InplaceAddcdiv", floats=True, casts_freely=True)
def add_quotient(x: Value, dividend: Value, divisor: Value, value: Scalar) -> Value:
    return x + scaled(dividend, value, "value") / divisor


@elementwise("Lerp", "Lerps", "InplaceLerp", "InplaceLerps", "ForeachLerpList", "ForeachLerpScalar")
def lerp(start: Value, end: Value, weight: Value) -> Value:
    """Linear interpolation. It starts from the nearer end, so the weights 0 and 1 are exact."""
    is_near_start = abs(weight) < 0.5
    step = graph.where(is_near_start, weight, weight - 1) * (end - start)
    return graph.where(is_near_start, start, end) + step


@operator("MaskedScale")
def masked_scale(x: Value, mask: Value, scale: Value) -> Value:
    return x * mask.held_in(computed_in(x.dtype)).labelled(x.dtype) * scale


@operator("Neg", "InplaceNeg", "ForeachNeg")
def negate(x: Value) -> Value:
    return -x


@operator("Abs", "ForeachAbs")
def magnitude(x: Value) -> Value:
    if not x.dtype.part:
        return abs(x)
    return graph.numpy_call(abs, [x], x.dtype.part, x.shape)


@operator("Sign", "ForeachSign")
def sign(x: Value) -> Value:
    """-1, 0 or 1, with 0 for NaN. A complex number is divided by its magnitude."""
    if x.dtype.part:
        return graph.where(x == 0, 0, x / magnitude(x))
    return x if x.dtype is bool_ else (x > 0).converted(x.widened().dtype).labelled(x.dtype) - (x < 0)


@operator("Signbit")
def sign_bit(x: Value) -> Value:
    return graph.mapped(with_sign, 1, x.inexact()) < 0
