"""A value: a tensor while an operator is being planned. It has a dtype and a shape, and no data.

A value is an expression over loads. Element functions merge their operands' expressions, and views change the
loads' strides, so both fuse into whatever consumes the value.

Narrow floats are decoded when arithmetic first touches them, and stay in float32 until they are stored or
cast. `dtype` is what the value will be rounded to; `held` is what its expression gives. For float16 matrices:

    value          expression                                   loads        dtype      held
    x              input 0                                      x            float16    float16
    x.T            input 0                                      x.T          float16    float16
    x.T + y        add(widen(input 0), widen(input 1))          x.T, y       float16    float32

An expression works on *codes*, the bits of each element as an unsigned integer.
"""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np

from softcann import dtypes
from softcann.chips import CastRule, cast_rule, current_chip
from softcann.dtypes import DType, Kind
from softcann.errors import AclnnError
from softcann.graph.nodes import POSITIONS, Assembly, Literal, Load, Part, Result, Source
from softcann.graph.promotion import complex_of, computed_in, is_inexact, promote, promote_number
from softcann.graph.viewing import Viewable
from softcann.kernels import arithmetic
from softcann.kernels.cast import cast
from softcann.kernels.expression import Constant, Expression, Input, apply, renumber
from softcann.kernels.floats import code_type
from softcann.kernels.vector import Vector
from softcann.views import Layout, Shape, broadcast_shape, strided

Operand: TypeAlias = "Value | bool | int | float | complex"

_ROUND_ONCE = CastRule()
_PLAIN = Input(0)  # the expression of a value that is just one load
# Constants that are compiled into a kernel. Any other is loaded, so that all its values share one kernel.
_COMPILED_NUMBERS = (0, 1, -1, 2, 0.5, math.inf, -math.inf)


@dataclass(eq=False, repr=False, slots=True)
class Value(Viewable):
    """A tensor that is yet to be computed. Treat it as immutable.

    Python's operators mean what they do in NumPy, with CANN's promotion.
    """

    dtype: DType
    shape: Shape
    expression: Expression
    loads: tuple[Load, ...]  # what the expression's inputs read
    held: DType
    is_number: bool = False  # a scalar argument or a constant, which does not widen a tensor's dtype

    @property
    def load(self) -> Load | None:
        """The value's only load, if it computes nothing. The load may still be a gather."""
        return self.loads[0] if self.expression == _PLAIN else None

    def __repr__(self) -> str:
        return f"<{self.dtype} {list(self.shape)}>"

    # Dtypes

    def converted(self, dtype: DType, rule: CastRule = _ROUND_ONCE) -> "Value":
        """Convert the held values straight to a dtype, without first rounding them to their own."""
        if dtype is self.held and rule == _ROUND_ONCE:
            return self if dtype is self.dtype else replace(self, dtype=dtype)
        options = rule.saturate, rule.through, rule.nan_to_zero
        return on_codes(cast, [self], dtype, self.held, dtype, *options)

    def rounded(self) -> "Value":
        """Round to the value's own dtype, as storing it would."""
        return self.converted(self.dtype, cast_rule(current_chip(), self.held, self.dtype))

    def astype(self, dtype: DType) -> "Value":
        """Cast as the chip does: round to the value's own dtype, then convert by the chip's rule."""
        return self.rounded().converted(dtype, cast_rule(current_chip(), self.dtype, dtype))

    def labelled(self, dtype: DType) -> "Value":
        """Change only `dtype`, the type that the value will be rounded to when it is stored."""
        return replace(self, dtype=dtype)

    def held_in(self, dtype: DType) -> "Value":
        """Change only `held`, converting what the expression gives."""
        if self.held is dtype:
            return self
        if dtype is dtypes.float32 and self.held in (dtypes.float16, dtypes.bfloat16):
            return on_codes(arithmetic.widen, [self], dtype, self.held).labelled(self.dtype)
        return self.converted(dtype).labelled(self.dtype)

    def widened(self) -> "Value":
        """Convert to the dtype that arithmetic uses: float32 for a narrower float."""
        wide = computed_in(self.dtype)
        return self.held_in(wide).labelled(wide)

    def inexact(self) -> "Value":
        """Convert an integer or a bool to float32, and leave any other dtype."""
        return self if is_inexact(self.dtype) else self.converted(dtypes.float32)

    def reinterpreted(self, dtype: DType) -> "Value":
        """The same bits as another dtype of the same width."""
        assert dtype.bits == self.dtype.bits
        return replace(self.rounded(), dtype=dtype, held=dtype)

    def stored(self) -> "Value":
        """Compute the value once, into the workspace, and not again inside each consumer."""
        stage = Assembly((Part(self.labelled(self.held)),), (strided(self.held, self.shape),))
        return replace(result_of(Result(stage)), dtype=self.dtype, is_number=self.is_number)

    def in_memory(self) -> "Value":
        """The value as a strided tensor of its held dtype. It is stored, unless it is one already."""
        load = self.load
        return self if load and not load.indices and load.source != POSITIONS else self.stored()

    @property
    def real(self) -> "Value":
        return self._part(0) if self.dtype.part else self

    @property
    def imag(self) -> "Value":
        return self._part(1) if self.dtype.part else full(self.shape, 0, self.dtype)

    def _part(self, number: int) -> "Value":
        assert self.held.part and self.dtype.part
        return on_codes(arithmetic.complex_part, [self], self.held.part, number).labelled(self.dtype.part)

    def _viewed(self, shape: Shape, change: Callable[[Layout], Layout]) -> "Value":
        loads = tuple(load.viewed(change) for load in self.loads)
        return Value(self.dtype, shape, self.expression, loads, self.held, self.is_number and not shape)

    # Arithmetic

    def __add__(self, other: Operand) -> "Value":
        return _arithmetic(operator.add, self, other)

    def __sub__(self, other: Operand) -> "Value":
        return _arithmetic(operator.sub, self, other)

    def __mul__(self, other: Operand) -> "Value":
        return _arithmetic(operator.mul, self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return _arithmetic(operator.truediv, *(each.inexact() for each in promoted(self, other)))

    def __floordiv__(self, other: Operand) -> "Value":
        return mapped(arithmetic.floor_divide, self, other)

    def __mod__(self, other: Operand) -> "Value":
        return mapped(arithmetic.remainder, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Operand) -> "Value":
        return _arithmetic(operator.sub, other, self)

    def __rtruediv__(self, other: Operand) -> "Value":
        return as_value(other) / self

    def __neg__(self) -> "Value":
        return complex_from(-self.real, -self.imag) if self.dtype.part else mapped(operator.neg, self)

    def __abs__(self) -> "Value":
        """The magnitude of a real value."""
        return mapped(operator.abs, self)

    def __and__(self, other: Operand) -> "Value":
        return mapped(operator.and_, self, other)

    def __or__(self, other: Operand) -> "Value":
        return mapped(operator.or_, self, other)

    def __xor__(self, other: Operand) -> "Value":
        return mapped(operator.xor, self, other)

    def __invert__(self) -> "Value":
        return mapped(operator.invert, self)

    def __lt__(self, other: Operand) -> "Value":
        return mapped(operator.lt, self, other, dtype=dtypes.bool_)

    def __le__(self, other: Operand) -> "Value":
        return mapped(operator.le, self, other, dtype=dtypes.bool_)

    def __gt__(self, other: Operand) -> "Value":
        return mapped(operator.gt, self, other, dtype=dtypes.bool_)

    def __ge__(self, other: Operand) -> "Value":
        return mapped(operator.ge, self, other, dtype=dtypes.bool_)

    def __eq__(self, other: object) -> "Value":  # type: ignore[override]
        if not isinstance(other, Value | int | float | complex):
            return NotImplemented
        first, second = promoted(self, other)
        if first.dtype.part:
            return (first.real == second.real) & (first.imag == second.imag)
        return mapped(Vector.equals, first, second, dtype=dtypes.bool_)

    def __ne__(self, other: object) -> "Value":  # type: ignore[override]
        return ~(self == other) if isinstance(other, Value | int | float | complex) else NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("A value is unknown while planning. Choose with `where`, or check with `require`.")


def loaded(source: Source, layout: Layout, is_number: bool = False) -> Value:
    """The value of a strided view of a source."""
    expression: Expression = _PLAIN
    if layout.width_bits > layout.dtype.bits:  # a sub-byte type that is held one to a byte
        expression = apply(arithmetic.low_bits, (expression,), (layout.dtype.bits,), True)
    return Value(layout.dtype, layout.shape, expression, (Load(source, layout),), layout.dtype, is_number)


def result_of(result: Result) -> Value:
    """The value of a stage's result."""
    return loaded(result, result.layout)


def constant_array(array: np.ndarray[Any, Any]) -> Value:
    """A table that is worked out while planning. The plan keeps it, so it should be small."""
    return loaded(Literal(array.tobytes()), strided(dtypes.resolve(array.dtype), array.shape))


def number_bytes(number: complex, dtype: DType) -> bytes:
    """The bytes of a number, in a dtype that arithmetic uses. An integer wraps."""
    if dtype.is_integer:
        return (int(number.real) % (1 << dtype.bits)).to_bytes(dtype.bits // 8, "little")
    with np.errstate(all="ignore"):
        return np.array(number, dtype.name).tobytes()


def full(shape: Shape, number: complex, dtype: DType) -> Value:
    """A value whose elements are all one number."""
    wide = computed_in(dtype)
    data = number_bytes(number, wide)
    if number in _COMPILED_NUMBERS or number != number:
        return Value(
            dtype, shape, Constant(int.from_bytes(data, "little"), code_type(wide)), (), wide, not shape
        )
    return replace(loaded(Literal(data), strided(wide, ()), not shape), dtype=dtype).broadcast_to(shape)


def zeros(shape: Shape, dtype: DType) -> Value:
    """A value whose bits are all zero, in any dtype."""
    return Value(dtype, shape, Constant(0, code_type(dtype)), (), dtype)


_NUMBER_DTYPES = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}


def as_value(operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else full((), operand, _NUMBER_DTYPES[type(operand)])


def common_dtype(*operands: Operand) -> DType:
    """The dtype that the operands promote to. A number counts only if its kind is the highest."""
    tensors = [each.dtype for each in operands if isinstance(each, Value) and not each.is_number]
    numbers = [
        each.dtype if isinstance(each, Value) else _NUMBER_DTYPES[type(each)]
        for each in operands
        if not isinstance(each, Value) or each.is_number
    ]
    first, *others = tensors or numbers[:1]
    common = reduce(promote, others, first)
    # Among numbers alone nothing is narrowed to float32.
    return reduce(promote_number if tensors else _promote_numbers, numbers, common)


def _promote_numbers(first: DType, second: DType) -> DType:
    return first if promote_number(first, second) is first else second


def promoted(*operands: Operand) -> list[Value]:
    """The operands with their common dtype, held in the one that it is computed in."""
    common = common_dtype(*operands)
    wide = computed_in(common)
    return [
        each.held_in(wide).labelled(common) if isinstance(each, Value) else full((), each, common)
        for each in operands
    ]


@lru_cache(4096)
def _module_level(function: Callable[..., Vector]) -> Callable[..., Vector]:
    """The function itself. A lambda or a local one is refused, because kernels are cached by function."""
    name = getattr(getattr(function, "function", function), "__qualname__", "")
    if "<" in name:
        raise TypeError(f"{name} would be compiled anew for each plan. Define it at the top of its module.")
    return function


def on_codes(
    function: Callable[..., Vector],
    operands: Sequence[Value],
    dtype: DType,
    *parameters: Hashable,
    is_idempotent: bool = False,
) -> Value:
    """Apply `function(*codes, *parameters)` to the operands, broadcast together, with no promotion.

    This is where fusion happens: it merges the operands' loads and renumbers their inputs.
    """
    shape = operands[0].shape if len(operands) == 1 else broadcast_shape(*(each.shape for each in operands))
    loads: dict[Load, int] = {}
    expressions = []
    for operand in (each.broadcast_to(shape) for each in operands):
        numbers = tuple(loads.setdefault(load, len(loads)) for load in operand.loads)
        expressions.append(renumber(operand.expression, numbers))
    expression = apply(_module_level(function), tuple(expressions), parameters, is_idempotent)
    return Value(dtype, shape, expression, tuple(loads), dtype, all(each.is_number for each in operands))


def mapped(
    function: Callable[..., Vector],
    *operands: Operand,
    dtype: DType | None = None,
    parameters: tuple[Hashable, ...] = (),
) -> Value:
    """Apply `function(*vectors, *parameters)` to the values of real operands, after promotion.

    The result has `dtype`, by default the operands' common one.
    """
    values = promoted(*operands)
    common, wide = values[0].dtype, values[0].held
    if wide.kind in (Kind.COMPLEX, Kind.QUANTISED):
        raise AclnnError(f"this is not defined for {common}. Cast to a real dtype first.")
    typed = arithmetic.OnValues(function, (wide,) * len(values))
    return on_codes(typed, values, computed_in(dtype or wide), *parameters).labelled(dtype or common)


def complex_from(real: Operand, imaginary: Operand) -> Value:
    """A complex value, from its two parts."""
    first, second = promoted(real, imaginary)
    result = on_codes(arithmetic.complex_from_parts, [first, second], complex_of(first.held))
    return result.labelled(complex_of(first.dtype))


_ON_BOOLS: dict[Any, Any] = {
    operator.add: operator.or_,
    operator.sub: operator.xor,
    operator.mul: operator.and_,
}


def _arithmetic(operation: Callable[[Any, Any], Any], first: Operand, second: Operand) -> Value:
    """Add, subtract, multiply or divide values of any kind."""
    x, y = promoted(first, second)
    if x.dtype.part and operation in (operator.mul, operator.truediv) and not as_value(second).dtype.part:
        # A real factor scales each part. As a complex number, its 0 would turn an infinite part into NaN.
        return complex_from(operation(x.real, y.real), operation(x.imag, y.real))
    if x.dtype.kind is not Kind.COMPLEX:
        return mapped(_ON_BOOLS[operation] if x.dtype.kind is Kind.BOOL else operation, x, y)
    a, b, c, d = x.real, x.imag, y.real, y.imag
    if operation is operator.mul:
        return complex_from(a * c - b * d, a * d + b * c)
    if operation is operator.truediv:
        # Dividing through by the larger part keeps the squares from overflowing.
        scale = mapped(arithmetic.maximum, abs(c), abs(d))
        c, d = c / scale, d / scale
        norm = c * c + d * d
        return complex_from((a * c + b * d) / norm / scale, (b * c - a * d) / norm / scale)
    return complex_from(operation(a, c), operation(b, d))
