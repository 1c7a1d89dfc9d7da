"""Quotients and remainders. An integer divided by 0 gives 0, and leaves the remainder 0."""

from softcann import graph
from softcann.dtypes import bool_, float32, float64, int32, uint8
from softcann.graph import Value
from softcann.graph.promotion import is_inexact
from softcann.kernels import elementary, whole_numbers
from softcann.kernels.elementary.floating import with_sign
from softcann.ops.checks import expect, is_chip
from softcann.ops.families.arithmetic import BEFORE_950, as_chip_takes, as_factor
from softcann.ops.operator import elementwise


def countable(x: Value) -> Value:
    """A value that integer arithmetic takes: a bool as uint8, and any other as it is."""
    return x.converted(uint8) if x.dtype is bool_ else x


@elementwise("Div", "Divs", "InplaceDiv", "InplaceDivs", "ForeachDivList", "ForeachDivScalarV2", floats=True)
def divide(x: Value, y: Value) -> Value:
    return x / as_factor(y)


@elementwise("Reciprocal", "InplaceReciprocal", "ForeachReciprocal", floats=True)
def reciprocal(x: Value) -> Value:
    return 1 / x


@elementwise("FmodTensor", "FmodScalar", "InplaceFmodTensor", "InplaceFmodScalar")
def fmod(x: Value, y: Value) -> Value:
    """The remainder with the dividend's sign."""
    x, y = countable(as_chip_takes(x)), countable(as_chip_takes(y))
    if is_inexact(x.dtype):
        return graph.mapped(elementary.fmod, x, y)
    return graph.where(y == 0, 0, x - graph.mapped(whole_numbers.truncating_divide, x, y) * y)


def _has_other_sign(rest: Value, divisor: Value) -> Value:
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


@elementwise(
    "RemainderTensorTensor",
    "RemainderTensorScalar",
    "RemainderScalarTensor",
    "InplaceRemainderTensorTensor",
    "InplaceRemainderTensorScalar",
)
def remainder(x: Value, y: Value) -> Value:
    """The remainder with the divisor's sign."""
    rest, y = fmod(x, y), as_chip_takes(y)
    return graph.where(_has_other_sign(rest, y), rest + y, rest)


@elementwise("FloorDivide", "FloorDivides", "InplaceFloorDivide", "InplaceFloorDivides")
def floor_divide(x: Value, y: Value) -> Value:
    if not is_inexact(x.dtype):
        return (countable(x) // countable(y)).converted(x.dtype)
    # The rounded quotient may be whole where the true one is just below, so the remainder goes first.
    rest, y = fmod(x, y), as_chip_takes(y)
    whole = graph.to_integral((x - rest) / y - _has_other_sign(rest, y), "roundeven")
    return graph.where(y == 0, x / y, graph.mapped(with_sign, whole, x / y))


@elementwise("DivMod", "DivMods", "InplaceDivMod", "InplaceDivMods")
def divide_in_mode(x: Value, y: Value, mode: int) -> Value:
    """Division that is true (mode 0), truncated (1) or floored (2).

    Unlike PyTorch, chips before the 950 compute float64 and integers in float32 in modes 0 and 1.

    The 910B keeps int32 exact.
    """
    expect(mode in (0, 1, 2), f"mode is {mode}; expected 0 for true division, 1 for trunc or 2 for floor.")
    expect(not (mode and x.dtype.part), f"a {x.dtype} quotient cannot be rounded. Pass the mode 0.")
    if mode == 2:
        return floor_divide(x, y)
    dtype, is_whole = x.dtype, not is_inexact(x.dtype)
    if is_chip(BEFORE_950) and (is_whole or dtype is float64) and not (dtype is int32 and is_chip("910B")):
        x, y = x.converted(float32), y.converted(float32)
    if mode == 0:
        return divide(x, y)
    if is_inexact(x.dtype):
        return graph.to_integral(divide(x, y), "trunc").converted(dtype)
    return graph.mapped(whole_numbers.truncating_divide, countable(x), countable(y)).converted(dtype)


@elementwise("Gcd")
def gcd(x: Value, y: Value) -> Value:
    expect(x.dtype.is_integer, f"the inputs' common type is {x.dtype}; expected an integer. Cast them first.")
    return graph.mapped(whole_numbers.gcd, x, y)
