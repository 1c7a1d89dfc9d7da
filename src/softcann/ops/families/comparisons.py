"""Comparisons, and tests of each element. `out` may have any dtype that its row allows."""

import math
import operator as python
from collections.abc import Callable

from softcann import graph
from softcann.dtypes import Kind, bool_, float32, float64
from softcann.graph import Value
from softcann.graph.promotion import computed_in, is_inexact, promote
from softcann.ops.checks import fitted, is_chip
from softcann.ops.families.arithmetic import BEFORE_950
from softcann.ops.operator import elementwise, operator
from softcann.views import Layout

_FLOAT32_EPSILON = 2.0**-23

Relation = Callable[[Value, Value], Value]


def rounded_for(x: Value, scalar: Value) -> Value:
    """A scalar as it is compared with a tensor: rounded to their common dtype.

    Before the 950, a float beside an integer tensor keeps its own dtype.
    """
    if is_chip(BEFORE_950) and is_inexact(scalar.dtype) and not is_inexact(x.dtype):
        return _as_tensor(scalar)
    common = graph.common_dtype(x, scalar)
    return scalar.held_in(computed_in(common)).labelled(common).rounded()


def _as_tensor(scalar: Value) -> Value:
    """A scalar as a 0-d tensor, so that its own dtype takes part in promotion."""
    return scalar[None].reshape(())


def _kept_beside_integers(x: Value, scalar: Value) -> Value:
    """The scalar of LtScalar. Before the 950 it is not narrowed to an integer tensor's dtype."""
    if not is_chip(BEFORE_950) or is_inexact(x.dtype):
        return rounded_for(x, scalar)
    return _as_tensor(scalar.converted(float32) if scalar.dtype is float64 else scalar)


def _kept_unless_near(x: Value, scalar: Value) -> Value:
    """The scalar of GtScalar and GeScalar. Before the 950 it is rounded only if that hardly changes it."""
    if not is_chip(BEFORE_950) or x.dtype is scalar.dtype:
        return rounded_for(x, scalar)
    if scalar.dtype is float64 and x.dtype.kind is Kind.FLOAT:
        near = rounded_for(x, scalar).converted(float64)
        scalar = graph.where(abs(near - scalar) <= _FLOAT32_EPSILON, near, scalar)
    return _as_tensor(scalar.converted(promote(x.dtype, scalar.dtype)))


def _declare(name: str, relation: Relation, prepared: Relation = rounded_for, doc: str | None = None) -> None:
    """Declare a comparison's tensor, scalar and in-place forms. `prepared` converts the scalar."""

    @elementwise(f"{name}Tensor", f"Inplace{name}Tensor", zero_dim_is_scalar_on="950")
    def of_tensors(x: Value, y: Value) -> Value:
        return relation(x.rounded(), y.rounded())

    @operator(f"{name}Scalar", f"Inplace{name}Scalar")
    def with_scalar(x: Value, scalar: Value) -> Value:
        return relation(x, prepared(x, scalar))

    with_scalar.__doc__ = doc


_UNROUNDED = """Unlike PyTorch, chips before the 950 do not round the scalar to the tensor's dtype,
unless that moves it by no more than float32's epsilon."""

_declare("Eq", python.eq)
_declare("Ne", python.ne)
_declare("Lt", python.lt, _kept_beside_integers)
_declare("Le", python.le)
_declare("Gt", python.gt, _kept_unless_near, _UNROUNDED)
_declare("Ge", python.ge, _kept_unless_near, _UNROUNDED)


@elementwise("Equal")
def all_equal(x: Value, y: Value, *, out: Layout | None) -> Value:
    """Whether two tensors have the same shape and elements.

    Unlike PyTorch, it writes its answer into a bool tensor of one element.
    """
    if x.shape != y.shape:
        return fitted(graph.full((1,), False, bool_), out)
    return fitted(graph.all(x == y, range(x.ndim)).reshape((1,)), out)


@operator("IsFinite")
def is_finite(x: Value) -> Value:
    return abs(x) < math.inf if is_inexact(x.dtype) else graph.full(x.shape, True, bool_)


@operator("IsInf")
def is_infinite(x: Value) -> Value:
    return abs(x) == math.inf


@operator("IsPosInf")
def is_positive_infinity(x: Value) -> Value:
    return x == math.inf


@operator("IsNegInf")
def is_negative_infinity(x: Value) -> Value:
    return x == -math.inf


@operator("IsClose")
def is_close(x: Value, y: Value, relative: Value, absolute: Value, equal_nan: bool) -> Value:
    gap = abs(x.inexact() - y.inexact())
    close = (x == y) | (is_finite(gap) & (gap <= absolute + relative * abs(y.inexact())))
    return close | (graph.is_nan(x) & graph.is_nan(y)) if equal_nan else close


@operator("IsInTensorScalar")
def is_the_scalar(x: Value, scalar: Value, assume_unique: bool, invert: bool) -> Value:
    found = x == rounded_for(x, scalar)
    return ~found if invert else found


@operator("IsInScalarTensor")
def is_among(scalar: Value, x: Value, assume_unique: bool, invert: bool, *, out: Layout | None) -> Value:
    found = graph.any(x == rounded_for(x, scalar), range(x.ndim)).reshape(())
    return fitted(~found if invert else found, out)
