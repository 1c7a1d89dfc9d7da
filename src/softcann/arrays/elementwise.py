"""The array functions that work element by element, under the Python array API standard's names.

Operands broadcast, and promote as in CANN. A Python number never widens an array of its own kind.
"""

from typing import Any, Protocol

import numpy as np

from softcann.arrays.calls import apply
from softcann.arrays.functions import cast
from softcann.arrays.tensors import layout_of, tensor
from softcann.chips import NO_CHIP, use_chip
from softcann.errors import AclnnError
from softcann.graph.promotion import promote_number
from softcann.ops import OPERATORS
from softcann.ops.parameters import NEW

_NUMBERS = frozenset({bool, int, float, complex})
_NUMBERS_OR_NONE = _NUMBERS | {type(None)}
_INT8_MAX = 127  # from 0 to here a number fits every integer dtype that arithmetic takes
# Operators whose result is the same whether or not a number is first wrapped to an integer array's dtype.
_MODULAR = {"Add", "Sub", "Mul", "BitwiseAndTensor", "BitwiseOrTensor", "BitwiseXorTensor"}


class Unary(Protocol):
    def __call__(self, x: object, out: object = None) -> Any: ...


class Binary(Protocol):
    def __call__(self, x: object, y: object, out: object = None) -> Any: ...


def _named(function: Any, name: str, description: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "softcann", description
    return function


def _unary(name: str, operator: str) -> Unary:
    """An array function of one operand, from the name of CANN's operator."""
    chosen = OPERATORS[operator]

    def function(x: object, out: object = None) -> Any:
        return apply(chosen, x, NEW if out is None else out)

    return _named(function, name, f"CANN's {operator} of each element.")  # type: ignore[no-any-return]


def _refuse_overflow(number: object, array: object) -> None:
    """Refuse a Python int that an integer array's dtype cannot hold: CANN's operators would wrap it."""
    if type(number) is int and not 0 <= number <= _INT8_MAX and (dtype := layout_of(array).dtype).is_integer:
        lowest, highest = dtype.integer_range
        if not lowest <= number <= highest:
            raise AclnnError(
                f"The number {number} is outside {dtype}'s range, {lowest} to {highest}. "
                "Cast the array to a wider dtype first."
            )


def _as_tensor(number: object, array: object) -> object:
    """An operand for an operator that takes only tensors: a Python number gets the other operand's dtype."""
    if type(number) not in _NUMBERS or type(array) in _NUMBERS:
        return number
    _refuse_overflow(number, array)
    scalar = tensor(np.array(number))
    with use_chip(NO_CHIP):
        return cast(scalar, promote_number(layout_of(array).dtype, scalar.dtype))


def _binary(
    name: str, operator: str, by_number: str = "", of_number: str = "", alpha: bool = False
) -> Binary:
    """An array function of two operands, from the names of CANN's operators.

    `operator` takes two tensors. `by_number` takes a number on the right, and `of_number` serves one on the
    left, with the operands swapped. `alpha` says that all three take a factor, which is 1 here.
    """
    on_tensors, on_right, on_left = (OPERATORS.get(each) for each in (operator, by_number, of_number))
    assert on_tensors
    rest = (1,) if alpha else ()
    is_division = operator == "Div"  # which turns integers into floats
    checks_range = not is_division and operator not in _MODULAR

    def function(x: object, y: object, out: object = None) -> Any:
        out = NEW if out is None else out
        if type(y) in _NUMBERS:
            if on_right:
                if checks_range:
                    _refuse_overflow(y, x)
                return apply(on_right, x, y, *rest, out)
            y = _as_tensor(y, x)
        elif type(x) in _NUMBERS:
            if on_left:
                if checks_range:
                    _refuse_overflow(x, y)
                return apply(on_left, y, x, *rest, out)
            x = _as_tensor(float(x) if is_division and type(x) is int else x, y)
        return apply(on_tensors, x, y, *rest, out)

    return _named(function, name, f"CANN's {operator} of each pair of elements.")  # type: ignore[no-any-return]


abs = _unary("abs", "Abs")
acos = _unary("acos", "Acos")
acosh = _unary("acosh", "Acosh")
asin = _unary("asin", "Asin")
asinh = _unary("asinh", "Asinh")
atan = _unary("atan", "Atan")
atanh = _unary("atanh", "Atanh")
bitwise_invert = _unary("bitwise_invert", "BitwiseNot")
cos = _unary("cos", "Cos")
cosh = _unary("cosh", "Cosh")
erf = _unary("erf", "Erf")
exp = _unary("exp", "Exp")
expm1 = _unary("expm1", "Expm1")
isfinite = _unary("isfinite", "IsFinite")
isinf = _unary("isinf", "IsInf")
log = _unary("log", "Log")
log10 = _unary("log10", "Log10")
log1p = _unary("log1p", "Log1p")
log2 = _unary("log2", "Log2")
logical_not = _unary("logical_not", "LogicalNot")
negative = _unary("negative", "Neg")
reciprocal = _unary("reciprocal", "Reciprocal")
relu = _unary("relu", "Relu")
rsqrt = _unary("rsqrt", "Rsqrt")
sigmoid = _unary("sigmoid", "Sigmoid")
sign = _unary("sign", "Sign")
signbit = _unary("signbit", "Signbit")
silu = _unary("silu", "Silu")
sin = _unary("sin", "Sin")
sinh = _unary("sinh", "Sinh")
sqrt = _unary("sqrt", "Sqrt")
tan = _unary("tan", "Tan")
tanh = _unary("tanh", "Tanh")

add = _binary("add", "Add", "Adds", "Adds", alpha=True)
subtract = _binary("subtract", "Sub", "Subs", "Rsubs", alpha=True)
multiply = _binary("multiply", "Mul", "Muls", "Muls")
divide = _binary("divide", "Div", "Divs")
floor_divide = _binary("floor_divide", "FloorDivide", "FloorDivides")
remainder = _binary("remainder", "RemainderTensorTensor", "RemainderTensorScalar")
pow = _binary("pow", "PowTensorTensor", "PowTensorScalar")
maximum = _binary("maximum", "Maximum")
minimum = _binary("minimum", "Minimum")
atan2 = _binary("atan2", "Atan2")
logaddexp = _binary("logaddexp", "LogAddExp")
equal = _binary("equal", "EqTensor", "EqScalar", "EqScalar")
not_equal = _binary("not_equal", "NeTensor", "NeScalar", "NeScalar")
less = _binary("less", "LtTensor", "LtScalar", "GtScalar")
less_equal = _binary("less_equal", "LeTensor", "LeScalar", "GeScalar")
greater = _binary("greater", "GtTensor", "GtScalar", "LtScalar")
greater_equal = _binary("greater_equal", "GeTensor", "GeScalar", "LeScalar")
logical_and = _binary("logical_and", "LogicalAnd")
logical_or = _binary("logical_or", "LogicalOr")
logical_xor = _binary("logical_xor", "LogicalXor")
bitwise_and = _binary("bitwise_and", "BitwiseAndTensor", "BitwiseAndScalar", "BitwiseAndScalar")
bitwise_or = _binary("bitwise_or", "BitwiseOrTensor", "BitwiseOrScalar", "BitwiseOrScalar")
bitwise_xor = _binary("bitwise_xor", "BitwiseXorTensor", "BitwiseXorScalar", "BitwiseXorScalar")


def square(x: object, out: object = None) -> Any:
    """`x * x`."""
    return multiply(x, x, out)


def isnan(x: object, out: object = None) -> Any:
    """Whether each element is NaN."""
    return not_equal(x, x, out)


def gelu(x: object, out: object = None, *, approximate: bool = False) -> Any:
    """The GELU activation: exact, by erf, or by tanh if `approximate`."""
    return apply(OPERATORS["GeluV2"], x, int(approximate), NEW if out is None else out)


def clip(x: object, min: object = None, max: object = None, out: object = None) -> Any:
    """Limit each element to a range, whose ends may be numbers, arrays or None."""
    out = NEW if out is None else out
    if type(min) in _NUMBERS_OR_NONE and type(max) in _NUMBERS_OR_NONE:
        _refuse_overflow(min, x)
        _refuse_overflow(max, x)
        return apply(OPERATORS["Clamp"], x, min, max, out)
    return apply(OPERATORS["ClampTensor"], x, _as_tensor(min, x), _as_tensor(max, x), out)


def where(condition: object, x: object, y: object, out: object = None) -> Any:
    """`x` where the condition holds, and `y` elsewhere."""
    return apply(
        OPERATORS["SWhere"], condition, _as_tensor(x, y), _as_tensor(y, x), NEW if out is None else out
    )
