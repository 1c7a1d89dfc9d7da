"""`x[indices]` and `x[indices] = values`, with an index tensor or a mask for each of some dims."""

from collections.abc import Sequence
from functools import partial
from operator import add
from typing import Any

import numpy as np

from softcann import graph
from softcann.dtypes import bool_, named
from softcann.errors import AclnnError
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.ops.checks import dtype_in, expect, given_output
from softcann.ops.families.indexing import with_a_dim
from softcann.ops.operator import operator
from softcann.views import Layout, Shape, broadcast_shape

_INDEX_DTYPES = named("int32 int64 bool")


def _given(x: Value, indices: list[Value]) -> dict[int, Value]:
    """The indices by their places in the list, without the empty vectors that stand for a whole dim.

    torch_npu gives those the dtype of `x`, and never puts one last. Any other empty index picks nothing,
    provided that it broadcasts with the rest.
    """
    expect(indices, "indices is empty. Pass at least one.")
    expect(len(indices) <= x.ndim, f"indices has {len(indices)} members, but self has only {x.ndim} dims.")
    can_be_empty = all(each.shape[-1:] <= (1,) for each in indices)
    given = {}
    for at, index in enumerate(indices):
        is_like_a_gap = not index.dtype.is_integer or (index.dtype is x.dtype and at < len(indices) - 1)
        if index.shape != (0,) or (can_be_empty and not is_like_a_gap):
            dtype_in(_INDEX_DTYPES, f"indices[{at}]", index.dtype)
            given[at] = index
    expect(given, "every member of indices is an empty placeholder. Pass an int32 or int64 index.")
    return given


def _arranged(x: Value, given: dict[int, Value]) -> tuple[Value, dict[int, Value], Shape]:
    """Prepare NumPy-style indexing as a gather.

    Returns `x` with a dim of 1 inserted for each dim of the indices, the indices by axis, and the result's
    shape.
    """
    common = broadcast_shape(*(index.shape for index in given.values()))
    are_adjacent = max(given) - min(given) < len(given)
    at = min(given) if are_adjacent else 0
    indices = {
        axis + len(common): graph.checked_index(index, x.shape[axis], f"indices[{axis}]").reshape(
            [*[1] * (at + len(common) - index.ndim), *index.shape, *[1] * (x.ndim - at)]
        )
        for axis, index in given.items()
    }
    kept = [length for axis, length in enumerate(x.shape) if axis not in given]
    spread = x.reshape((*x.shape[:at], *[1] * len(common), *x.shape[at:]))
    return spread, indices, (*kept[:at], *common, *kept[at:])


# How many elements a mask picks is not known while planning, so NumPy takes those calls.


def _has_mask(given: dict[int, Value]) -> bool:
    return any(index.dtype is bool_ for index in given.values())


def _key(places: Sequence[int], indices: Sequence[Array]) -> tuple[Any, ...]:
    given = dict(zip(places, indices, strict=True))
    return tuple(given.get(at, slice(None)) for at in range(max(places) + 1))


def _read_masked(x: Array, *indices: Array, places: Sequence[int], shape: Shape) -> Array:
    try:
        picked: Array = x[_key(places, indices)]
    except IndexError as error:
        raise AclnnError(f"indices do not fit self: {error}.") from None
    if picked.shape != shape:
        raise AclnnError(
            f"the result has shape {list(picked.shape)}, but out has {list(shape)}. Make them equal."
        )
    return picked


def _write_masked(x: Array, values: Array, *indices: Array, places: Sequence[int], accumulate: bool) -> Array:
    result, key = x.copy(), _key(places, indices)
    try:
        spread = np.broadcast_to(values, result[key].shape)
    except (IndexError, ValueError) as error:
        raise AclnnError(f"indices and values do not fit selfRef: {error}.") from None
    if accumulate:
        np.add.at(result, key, spread)
    else:
        result[key] = spread
    return result


@operator("Index")
def index(x: Value, indices: list[Value], *, out: Layout | None) -> Value:
    """`x[indices]`. An empty vector among the indices stands for a whole dim."""
    if out and not out.size and not all(each.size for each in indices):
        return graph.zeros(out.shape, x.dtype)
    x = with_a_dim(x)
    given = _given(x, indices)
    if _has_mask(given):
        shape = given_output(out).shape
        read = partial(_read_masked, places=(*given,), shape=shape)
        return graph.numpy_call(read, [x, *given.values()], x.dtype, shape)
    spread, picks, shape = _arranged(x, given)
    return graph.gather(spread, picks).reshape(shape)


@operator("IndexPutImpl")
def index_put(x: Value, indices: list[Value], values: Value, accumulate: bool, unsafe: bool) -> Value:
    """`x[indices] = values`, or `+=`. Of two values for one element, the later wins.

    Indices are checked whatever `unsafe` says.
    """
    base = with_a_dim(x)
    given = _given(base, indices)
    if _has_mask(given):
        write = partial(_write_masked, places=(*given,), accumulate=accumulate)
        return graph.numpy_call(write, [base, values, *given.values()], x.dtype, base.shape).reshape(x.shape)
    spread, picks, shape = _arranged(base, given)
    update = values.broadcast_to(shape).reshape(graph.gather(spread, picks).shape)
    result = (
        graph.accumulate(spread, picks, update, add) if accumulate else graph.scatter(spread, picks, update)
    )
    return result.reshape(x.shape)
