"""Running sums, products and extremes along an axis."""

import numpy as np

from softcann import graph
from softcann.dtypes import DType, Kind, float64
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.graph.reductions import limits
from softcann.kernels import arithmetic
from softcann.kernels.expression import Reduction
from softcann.ops.families.indexing import with_a_dim
from softcann.ops.operator import operator


@operator("Cumsum")
def cumsum(x: Value, dim: int, dtype: DType) -> Value:
    return graph.cumsum(x.astype(dtype), x.axis(dim))


def _running_product(x: Array, dim: Array) -> Array:
    return np.cumprod(x, int(dim), x.dtype).reshape(x.shape)


@operator("Cumprod")
def cumprod(x: Value, dim: Value, dtype: DType) -> Value:
    """The running product. CANN passes its dim as a scalar, so that is known only when the call runs."""
    rank = max(x.ndim, 1)
    message = f"dim is {{}}, but shape {list(x.shape)} takes {-rank} to {rank - 1}."
    graph.require((dim >= -rank) & (dim < rank), message, dim)
    factors = x.astype(dtype).converted(float64 if dtype.kind is Kind.FLOAT else dtype)
    return graph.numpy_call(_running_product, [factors, dim], dtype, x.shape)


def _running_extreme(x: Value, dim: int, combine: Reduction, identity: float) -> tuple[Value, Value]:
    """The extreme so far, and the last place that holds it. NaN wins."""
    axis, line = x.axis(dim), with_a_dim(x)
    extreme = graph.scan(line, axis, combine, identity)
    records = graph.where((line == extreme) | graph.is_nan(line), graph.positions(line.shape, axis), 0)
    return extreme.reshape(x.shape), graph.scan(records, axis, arithmetic.maximum, 0).reshape(x.shape)


@operator("Cummax")
def cummax(x: Value, dim: int) -> tuple[Value, Value]:
    return _running_extreme(x, dim, arithmetic.maximum, limits(x)[0])


@operator("Cummin")
def cummin(x: Value, dim: int) -> tuple[Value, Value]:
    return _running_extreme(x, dim, arithmetic.minimum, limits(x)[1])
