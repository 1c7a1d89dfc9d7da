"""Sums, products, means and variances along axes."""

import math
from collections.abc import Iterable
from functools import partial
from operator import and_, mul

import numpy as np

from softcann import graph
from softcann.dtypes import DType, bool_, float64, int64
from softcann.graph import Value
from softcann.graph.promotion import is_inexact
from softcann.ops.checks import expect
from softcann.ops.operator import operator

Dims = tuple[int, ...]


def dropped(result: Value, axes: Iterable[int], keep: bool) -> Value:
    """A reduction's result, without its reduced axes unless the caller wants them."""
    return result if keep else result.squeeze(axes)


def count_along(x: Value, axes: Iterable[int]) -> int:
    """How many elements a reduction along these axes combines."""
    return math.prod(x.shape[axis] for axis in axes)


def moments(x: Value, axes: Dims, correction: Value | int = 0) -> tuple[Value, Value]:
    """The mean and the variance, widened. The mean is subtracted before squaring, so nothing cancels."""
    wide = x.widened()
    mean = graph.mean(wide, axes)
    deviation = wide - mean
    return mean, graph.sum(deviation * deviation, axes) / graph.maximum(count_along(x, axes) - correction, 0)


@operator("ReduceSum", reshapes_single=True)
def reduce_sum(x: Value, dims: Dims, keep: bool, dtype: DType) -> Value:
    axes = x.axes(dims)
    return dropped(graph.sum(x.astype(dtype), axes), axes, keep)


@operator("ReduceNansum", reshapes_single=True)
def nansum(x: Value, dims: Dims, keep: bool, dtype: DType) -> Value:
    return reduce_sum(graph.where(graph.is_nan(x), graph.zeros((), x.dtype), x), dims, keep, dtype)


@operator("Mean", reshapes_single=True)
def mean(x: Value, dims: Dims, keep: bool, dtype: DType) -> Value:
    """Unlike PyTorch, it takes an integer dtype, and then drops the fraction."""
    axes, x = x.axes(dims, "dim"), x.astype(dtype)
    result = (
        graph.mean(x, axes) if is_inexact(dtype) else graph.mean(x.converted(float64), axes).astype(dtype)
    )
    return dropped(result, axes, keep)


@operator("MeanV2", reshapes_single=True)
def mean_v2(x: Value, dims: Dims, keep: bool, empty_means_none: bool) -> Value:
    return x if empty_means_none and not dims else mean(x, dims, keep, x.dtype)


@operator("All")
def all_true(x: Value, dims: Dims, keep: bool) -> Value:
    axes = x.axes(dims, "dim")
    return dropped(graph.all(x, axes), axes, keep)


@operator("Any", reshapes_single=True)
def any_true(x: Value, dims: Dims, keep: bool) -> Value:
    axes = x.axes(dims, "dim")
    return dropped(graph.any(x, axes), axes, keep)


def _product(x: Value, axes: Dims) -> Value:
    if not x.dtype.part:
        return graph.reduce(x, axes, and_ if x.dtype is bool_ else mul, 1)
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    return graph.numpy_call(partial(np.prod, axis=axes, keepdims=True), [x], x.dtype, shape)


@operator("Prod", reshapes_single=True)
def product(x: Value, dtype: DType) -> Value:
    return _product(x.astype(dtype), x.axes(())).reshape(())


@operator("ProdDim", reshapes_single=True)
def product_along(x: Value, dim: int, keep: bool, dtype: DType) -> Value:
    axes = x.axes([dim], "dim")
    return dropped(_product(x.astype(dtype), axes), axes, keep)


@operator("LogSumExp")
def log_sum_exp(x: Value, dims: Dims, keep: bool) -> Value:
    axes, x = x.axes(dims, "dim"), x.inexact()
    peak = graph.peak(x, axes)
    shift = graph.where(abs(peak) == math.inf, 0, peak)
    return dropped(graph.log(graph.sum(graph.exp(x - shift), axes)) + shift, axes, keep)


@operator("Trace")
def trace(x: Value) -> Value:
    expect(x.ndim == 2, f"self has shape {list(x.shape)}; expected a matrix.")
    diagonal = x.affine_view((min(x.shape),), [{0: 1, 1: 1}])
    return reduce_sum(diagonal, (), False, x.dtype if is_inexact(x.dtype) else int64)


@operator("VarMean")
def variance_and_mean(x: Value, dims: Dims | None, correction: Value, keep: bool) -> tuple[Value, Value]:
    axes = x.axes(dims, "dim")
    centre, spread = (dropped(each, axes, keep).labelled(x.dtype) for each in moments(x, axes, correction))
    return spread, centre


@operator("VarCorrection")
def variance(x: Value, dims: Dims | None, correction: Value, keep: bool) -> Value:
    return variance_and_mean(x, dims, correction, keep)[0]


@operator("StdMeanCorrection")
def deviation_and_mean(x: Value, dims: Dims | None, correction: Value, keep: bool) -> tuple[Value, Value]:
    spread, centre = variance_and_mean(x, dims, correction, keep)
    return graph.sqrt(spread), centre


@operator("Std")
def standard_deviation(x: Value, dims: Dims | None, correction: Value, keep: bool) -> Value:
    return deviation_and_mean(x, dims, correction, keep)[0]
