"""Operators that count the true elements of a mask. An output's true shape is known only after the run."""

from collections.abc import Callable

import numpy as np

from softcann import graph
from softcann.dtypes import int64, uint8, uint16
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.ops.checks import expect
from softcann.ops.operator import operator
from softcann.views import Layout, Shape, broadcast_shape


def _selected(x: Array, mask: Array) -> Array:
    selected: Array = x[mask]
    return selected


@operator("MaskedSelect", casts_freely=True, has_dynamic_shape=True)
def masked_select(x: Value, mask: Value, *, out: Layout | None) -> Value:
    """The elements where the mask is true. `out` is a vector with room for every element."""
    shape, dtype = broadcast_shape(x.shape, mask.shape), out.dtype if out else x.dtype
    expect(dtype.bits >= 8, f"{dtype} is narrower than a byte. Cast it first.")
    # Narrow floats travel as their codes: a conversion after the call would lose the true shape.
    carrier = {8: uint8, 16: uint16}.get(dtype.bits, dtype)
    codes = (x if x.dtype is dtype else x.astype(dtype)).reinterpreted(carrier).broadcast_to(shape)
    inputs = [codes, graph.truth(mask).broadcast_to(shape)]
    return graph.numpy_call(_selected, inputs, carrier, (codes.size,)).reinterpreted(dtype)


def _coordinates(find: Callable[[Array], Array], x: Value, largest: Shape, out: Layout | None) -> Value:
    expect(
        out is None or out.size or 0 in largest,
        f"out is empty; expected shape {list(largest)}, which has room for every element.",
    )
    return graph.numpy_call(find, [graph.truth(x)], int64, out.shape if out else largest)


def _by_dim(mask: Array) -> Array:
    return np.argwhere(mask).T


@operator("Nonzero", has_dynamic_shape=True)
def nonzero(x: Value, *, out: Layout | None) -> Value:
    """The coordinates of the non-zero elements, with a row for each element."""
    return _coordinates(np.argwhere, x, (x.size, x.ndim), out)


@operator("NonzeroV2", has_dynamic_shape=True)
def nonzero_by_dim(x: Value, *, out: Layout | None) -> Value:
    """The coordinates of the non-zero elements, with a row for each dim."""
    return _coordinates(_by_dim, x, (x.ndim, x.size), out)


@operator("InplaceMaskedScatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    is_chosen = graph.truth(mask).broadcast_to(x.shape)
    counted = graph.cumsum(is_chosen.reshape([x.size]).converted(int64), 0)
    graph.require(
        counted[-1:] <= source.size,
        f"mask picks {{}} elements, but source has only {source.size}. Pass a larger source.",
        counted[-1:],
    )
    following = graph.take(source.reshape([source.size]), 0, (counted - 1).reshape(x.shape))
    return graph.where(is_chosen, following, x)
