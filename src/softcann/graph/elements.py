"""Element functions of values. Those of real numbers are vector code; NumPy takes the complex ones."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from softcann import dtypes
from softcann.graph.calls import numpy_call
from softcann.graph.nodes import POSITIONS
from softcann.graph.promotion import is_inexact
from softcann.graph.values import Operand, Value, as_value, common_dtype, loaded, mapped, on_codes, promoted
from softcann.kernels import arithmetic, elementary
from softcann.kernels.vector import Vector
from softcann.views import Shape, strided


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    """Select by element. Two tensors of one dtype keep their bits."""
    if isinstance(chosen, Value) and isinstance(otherwise, Value) and chosen.held is otherwise.held:
        choices = [chosen.labelled(common_dtype(chosen, otherwise)), otherwise]
    else:
        choices = promoted(chosen, otherwise)
    result = on_codes(arithmetic.select, [truth(condition), *choices], choices[0].held)
    return result.labelled(choices[0].dtype)


def truth(x: Value) -> Value:
    """Whether each element is other than zero."""
    return x if x.dtype is dtypes.bool_ else x.rounded().converted(dtypes.bool_)


def maximum(x: Operand, y: Operand) -> Value:
    """The greater of each pair of elements, or NaN if either is NaN."""
    return mapped(arithmetic.maximum, x, y)


def minimum(x: Operand, y: Operand) -> Value:
    """The lesser of each pair of elements, or NaN if either is NaN."""
    return mapped(arithmetic.minimum, x, y)


def is_nan(x: Value) -> Value:
    return x != x


def arange(length: int, dtype: dtypes.DType = dtypes.int64) -> Value:
    """The numbers 0, 1, 2 and so on. Kernels compute them, so they take no memory."""
    counter = dtypes.int32 if length <= 2**31 else dtypes.int64
    return loaded(POSITIONS, strided(counter, (length,))).converted(dtype)


def positions(shape: Shape, axis: int, dtype: dtypes.DType = dtypes.int64) -> Value:
    """Each element's index along one axis of a shape, with the length 1 on the others."""
    axis %= len(shape)
    return arange(shape[axis], dtype).reshape(
        [length if at == axis else 1 for at, length in enumerate(shape)]
    )


def float_function(
    real: Callable[[Vector], Vector], on_complex: Callable[[Any], Any] | None = None
) -> Callable[[Operand], Value]:
    """An element function, from its vector code and its NumPy form for complex values.

    It takes integers as float32.
    """

    def function(x: Operand) -> Value:
        value = as_value(x).inexact()
        if value.dtype.part and on_complex:
            return replace(
                numpy_call(on_complex, [value], value.dtype, value.shape), is_number=value.is_number
            )
        return mapped(real, value)

    return function


exp = float_function(elementary.exp, np.exp)
log = float_function(elementary.log, np.log)
sin = float_function(elementary.sin, np.sin)
cos = float_function(elementary.cos, np.cos)
tanh = float_function(elementary.tanh, np.tanh)
sqrt = float_function(elementary.sqrt, np.sqrt)
rsqrt = float_function(elementary.rsqrt, lambda x: 1 / np.sqrt(x))
sigmoid = float_function(elementary.sigmoid, lambda x: 1 / (1 + np.exp(-x)))
erf = float_function(elementary.erf)


def to_integral(x: Value, direction: str) -> Value:
    """Round to a whole number: "ceil", "floor", "trunc" or "roundeven". An integer stays as it is."""
    if not is_inexact(x.dtype):
        return x
    source = x if x.held.bits >= 16 else x.widened()
    whole = on_codes(
        arithmetic.to_integral, [source], source.held, source.held, direction, is_idempotent=True
    )
    return whole.labelled(x.dtype)


def with_one_nan(x: Value) -> Value:
    """Replace each NaN of a float32 by the one that Cast gives. Arithmetic's NaNs vary by processor."""
    return on_codes(arithmetic.with_one_nan, [x], dtypes.float32)
