"""Finding each element's place among sorted boundaries, and counting elements by bin."""

from functools import partial
from operator import add

import numpy as np

from softcann import graph
from softcann.dtypes import float64, int32, int64
from softcann.errors import AclnnError
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.ops.checks import expect, expect_shape
from softcann.ops.families.indexing import with_a_dim
from softcann.ops.operator import operator
from softcann.views import Layout


def _precedes(first: Value, second: Value) -> Value:
    """`first < second` in the order of sorting, where NaN is the greatest."""
    return (first < second) | (graph.is_nan(second) & ~graph.is_nan(first))


def insertion_places(boundaries: Value, x: Value, *, right: bool) -> Value:
    """How many boundaries, along their last axis, are below each element; or with `right`, not above it.

    A binary search without branches. Each pass halves every element's range, `place` to `place + length`.
    """
    length = boundaries.shape[-1]
    if not length:
        return graph.zeros(x.shape, int64)
    boundaries, wanted = graph.promoted(boundaries, x)
    wanted = with_a_dim(wanted)
    boundaries = boundaries[(None,) * (wanted.ndim - boundaries.ndim)]
    place = graph.zeros((1,) * wanted.ndim, int32 if length < 2**31 else int64)
    while length:
        step, length = (length + 1) // 2, length // 2
        place = place.in_memory()
        probe = graph.gather(boundaries[..., step - 1 :], {wanted.ndim - 1: place})
        is_later = ~_precedes(wanted, probe) if right else _precedes(probe, wanted)
        place = graph.where(is_later, place + step, place)
    return place.reshape(x.shape).converted(int64)


@operator("SearchSorted", "SearchSorteds")
def search_sorted(boundaries: Value, x: Value, as_int32: bool, right: bool, sorter: Value | None) -> Value:
    expect(
        boundaries.ndim == 1 or (boundaries.ndim == x.ndim > 0 and boundaries.shape[:-1] == x.shape[:-1]),
        f"the boundaries have shape {list(boundaries.shape)}; expected one dim, "
        f"or self's {list(x.shape)} in all but the last.",
    )
    if sorter is not None:
        expect_shape("sorter", sorter, boundaries.shape)
        index = graph.checked_index(sorter, boundaries.shape[-1], "sorter", from_end=False)
        boundaries = graph.gather(boundaries, {boundaries.ndim - 1: index}).stored()
    return insertion_places(boundaries, x, right=right).converted(int32 if as_int32 else int64)


@operator("Bucketize")
def bucketize(x: Value, boundaries: Value, as_int32: bool, right: bool) -> Value:
    expect(boundaries.ndim == 1, f"boundaries has shape {list(boundaries.shape)}; expected one dim.")
    return search_sorted(boundaries, x, as_int32, right, None)


def _histogram(x: Array, low: Array, high: Array, bins: int) -> Array:
    if low == high and x.size:
        low, high = x.min(), x.max()
    if low == high:
        low, high = low - 1, high + 1
    if not np.isfinite(high - low):
        raise AclnnError(f"the range from {low} to {high} is not finite. Pass a finite min and max.")
    places = (x[(x >= low) & (x <= high)] - low) * bins / (high - low)
    return np.bincount(np.minimum(places.astype(np.int64), bins - 1), minlength=bins)


@operator("Histc", casts_freely=True)
def histogram(x: Value, bins: int, low: Value, high: Value) -> Value:
    """Counts in equal bins from min to max. If those are equal, the bins span the data."""
    expect(bins > 0, f"bins is {bins}; expected 1 or more.")
    x, low, high = (each.converted(float64) for each in (x, low, high))
    graph.require(low <= high, "min is {}, which is above max or is NaN. Pass them in rising order.", low)
    return graph.numpy_call(partial(_histogram, bins=bins), [x, low, high], int64, (bins,))


@operator("Bincount", casts_freely=True)
def bincount(x: Value, weights: Value | None, least_length: int, *, out: Layout) -> Value:
    """The count, or total weight, of each integer. The length of `out` is the number of bins."""
    expect(x.ndim == 1, f"self has shape {list(x.shape)}; expected one dim.")
    expect(
        0 <= least_length <= out.size, f"minlength is {least_length}; expected 0 to out's size, {out.size}."
    )
    amounts = graph.full(x.shape, 1, int64) if weights is None else weights.converted(float64)
    expect_shape("weights", amounts, x.shape)
    index = graph.checked_index(x, out.size, "self", from_end=False)
    return graph.scatter(graph.zeros((out.size,), amounts.dtype), {0: index}, amounts, add)
