"""The array functions that work along axes: reductions, norms, products, joins and sorts."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from softcann import dtypes
from softcann.arrays.calls import apply
from softcann.arrays.functions import cast
from softcann.arrays.tensors import Tensor, layout_of, tensor
from softcann.dtypes import DType, DTypeLike, Kind, resolve
from softcann.ops import OPERATORS
from softcann.ops.parameters import NEW, NEW_OF
from softcann.views import Shape, integers

Axes: TypeAlias = int | Sequence[int] | None  # None is all of them

_ALLOW_DOWN_PRECISION = 1  # the cubeMathType that every chip takes


def _call(name: str, *arguments: object, out: object = None) -> Any:
    return apply(OPERATORS[name], *arguments, NEW if out is None else out)


def _reduced(x: object, axis: Axes, keepdims: bool) -> tuple[object, Shape, bool]:
    """The array, axes and `keepdims` of a reduction, as CANN's operators take them."""
    if type(axis) is int:
        return x, (axis,), keepdims
    axes = () if axis is None else integers(axis, "axis")
    if axis is not None and not axes:  # CANN reads no axes as all of them, so reduce a new axis instead
        return tensor(x)[None], (0,), False
    return x, axes, keepdims


def _reduce(name: str, x: object, axis: Axes, keepdims: bool, out: object) -> Any:
    x, axes, keepdims = _reduced(x, axis, keepdims)
    return apply(OPERATORS[name], x, axes, keepdims, NEW if out is None else out)


def _flat(x: object) -> Tensor:
    """The elements as a row-major vector, which is a copy unless the array is contiguous."""
    array = tensor(x)
    if not array.layout.is_contiguous or array.layout.blocking:
        array = cast(array, array.dtype)
    return array.reshape(-1)


_TOTALS = {  # integers and bools add up in 64 bits
    dtype: dtypes.int64
    if (dtype.is_integer or dtype.kind is Kind.BOOL) and dtype is not dtypes.uint64
    else dtype
    for dtype in dtypes.BY_NAME.values()
}


def _total_dtype(x: object, dtype: DTypeLike) -> DType:
    return _TOTALS[layout_of(x).dtype] if dtype is None else resolve(dtype)


def sum(
    x: object, axis: Axes = None, *, dtype: DTypeLike = None, keepdims: bool = False, out: object = None
) -> Any:
    """The sum. Integers add up in 64 bits; narrow floats add up in float32, and round once."""
    x, axes, keepdims = _reduced(x, axis, keepdims)
    return apply(
        OPERATORS["ReduceSum"], x, axes, keepdims, _total_dtype(x, dtype), NEW if out is None else out
    )


def mean(x: object, axis: Axes = None, *, keepdims: bool = False, out: object = None) -> Any:
    """The arithmetic mean. That of integers is a float32."""
    own = layout_of(x).dtype
    dtype = own if own.kind in (Kind.FLOAT, Kind.COMPLEX) else dtypes.float32
    return _call("Mean", *_reduced(x, axis, keepdims), dtype, out=out)


def prod(
    x: object, axis: int | None = None, *, dtype: DTypeLike = None, keepdims: bool = False, out: object = None
) -> Any:
    """The product, along one axis or of all elements."""
    if axis is not None:
        return _call("ProdDim", x, axis, keepdims, _total_dtype(x, dtype), out=out)
    result = _call("Prod", x, _total_dtype(x, dtype), out=out)
    return result.reshape([1] * tensor(x).ndim) if keepdims and out is None else result


def max(x: object, axis: Axes = None, *, keepdims: bool = False, out: object = None) -> Any:
    """The greatest element, or NaN if any is NaN."""
    return _reduce("Amax", x, axis, keepdims, out)


def min(x: object, axis: Axes = None, *, keepdims: bool = False, out: object = None) -> Any:
    """The least element, or NaN if any is NaN."""
    return _reduce("Amin", x, axis, keepdims, out)


def all(x: object, axis: Axes = None, *, keepdims: bool = False, out: object = None) -> Any:
    """Whether every element is other than zero."""
    return _reduce("All", x, axis, keepdims, out)


def any(x: object, axis: Axes = None, *, keepdims: bool = False, out: object = None) -> Any:
    """Whether some element is other than zero."""
    return _reduce("Any", x, axis, keepdims, out)


def var(
    x: object, axis: Axes = None, *, correction: int = 0, keepdims: bool = False, out: object = None
) -> Any:
    """The variance: the sum of squared deviations, divided by the count less `correction`."""
    x, axes, keepdims = _reduced(x, axis, keepdims)
    return _call("VarCorrection", x, axes, correction, keepdims, out=out)


def std(
    x: object, axis: Axes = None, *, correction: int = 0, keepdims: bool = False, out: object = None
) -> Any:
    """The standard deviation: the square root of `var`."""
    x, axes, keepdims = _reduced(x, axis, keepdims)
    return _call("Std", x, axes, correction, keepdims, out=out)


def _position(name: str, x: object, axis: int | None, keepdims: bool) -> Tensor:
    result: Tensor = _call(name, _flat(x), 0, False) if axis is None else _call(name, x, axis, keepdims)
    return result.reshape([1] * tensor(x).ndim) if keepdims and axis is None else result


def argmax(x: object, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the greatest element; with no axis, counted row-major."""
    return _position("ArgMax", x, axis, keepdims)


def argmin(x: object, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the least element; with no axis, counted row-major."""
    return _position("ArgMin", x, axis, keepdims)


def cumulative_sum(x: object, axis: int | None = None, *, dtype: DTypeLike = None, out: object = None) -> Any:
    """Running totals along an axis, or of all elements in row-major order."""
    return _call("Cumsum", _flat(x) if axis is None else x, axis or 0, _total_dtype(x, dtype), out=out)


def softmax(x: object, axis: int = -1, *, out: object = None) -> Any:
    """`exp(x)`, scaled so that it sums to 1 along an axis."""
    return _call("Softmax", x, axis, out=out)


def log_softmax(x: object, axis: int = -1, *, out: object = None) -> Any:
    """The logarithm of `softmax`."""
    return _call("LogSoftmax", x, axis, out=out)


def rms_norm(x: object, weight: object, eps: float = 1e-6, *, out: object = None) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axes, which have `weight`'s shape."""
    result = NEW_OF[layout_of(x).dtype] if out is None else out
    return apply(OPERATORS["RmsNorm"], x, weight, eps, result, NEW_OF[dtypes.float32])[0]


def layer_norm(
    x: object, weight: object = None, bias: object = None, eps: float = 1e-5, *, out: object = None
) -> Any:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, over the axes of `weight` or else the last one."""
    layout = layout_of(x)
    shape = layout.shape[-1:] if weight is None else layout_of(weight).shape
    result = NEW_OF[layout.dtype] if out is None else out
    return apply(OPERATORS["LayerNorm"], x, shape, weight, bias, eps, result, None, None)


def matmul(x: object, y: object, out: object = None) -> Any:
    """The matrix product, as NumPy's. Narrow floats accumulate in float32."""
    return apply(OPERATORS["Matmul"], x, y, NEW if out is None else out, _ALLOW_DOWN_PRECISION)


def concat(arrays: Sequence[object], axis: int | None = 0, *, out: object = None) -> Any:
    """Join along an axis; with None, their elements in row-major order."""
    members = [*map(_flat, arrays)] if axis is None else arrays
    return apply(OPERATORS["Cat"], members, axis or 0, NEW if out is None else out)


def stack(arrays: Sequence[object], axis: int = 0, *, out: object = None) -> Any:
    """Join along a new axis."""
    return _call("Stack", arrays, axis, out=out)


def take(x: object, indices: object, axis: int | None = None, *, out: object = None) -> Any:
    """The slices at some indices along an axis, or the elements at row-major positions. -1 is the last."""
    return _call("GatherV2", _flat(x) if axis is None else x, axis or 0, indices, out=out)


def permute_dims(x: object, axes: Sequence[int], *, out: object = None) -> Any:
    """A copy with its axes in another order."""
    return _call("Permute", x, axes, out=out)


def flip(x: object, axis: Axes = None, *, out: object = None) -> Any:
    """A reversed copy."""
    return _call("Flip", x, range(tensor(x).ndim) if axis is None else axis, out=out)


def roll(x: object, shift: int | Sequence[int], axis: Axes = None, *, out: object = None) -> Any:
    """A copy shifted along axes. Elements that leave one end come back at the other."""
    shifts, axes = integers(shift, "shift"), () if axis is None else integers(axis, "axis")
    return _call("Roll", x, shifts * len(axes) if len(shifts) == 1 and axes else shifts, axes, out=out)


def tril(x: object, k: int = 0, *, out: object = None) -> Any:
    """A copy with zeros above diagonal `k`."""
    return _call("Tril", x, k, out=out)


def triu(x: object, k: int = 0, *, out: object = None) -> Any:
    """A copy with zeros below diagonal `k`."""
    return _call("Triu", x, k, out=out)


def sort(x: object, axis: int = -1, *, descending: bool = False) -> Tensor:
    """A sorted copy. The sort is stable, and NaN counts as the greatest."""
    return apply(OPERATORS["Sort"], x, True, axis, descending, NEW, NEW)[0]  # type: ignore[no-any-return]


def argsort(x: object, axis: int = -1, *, descending: bool = False) -> Tensor:
    """The positions from which `sort` takes its elements."""
    return apply(OPERATORS["Sort"], x, True, axis, descending, NEW, NEW)[1]  # type: ignore[no-any-return]
