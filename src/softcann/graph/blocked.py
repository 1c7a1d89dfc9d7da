"""Reading and writing a tensor that is stored in blocks, as a few strided regions."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from softcann.graph.assembly import assembled
from softcann.graph.nodes import Part, Source
from softcann.graph.scheduler import Store
from softcann.graph.values import Value, loaded
from softcann.views import Layout, Shape


class _Span(NamedTuple):
    """Some elements of one axis, and where they are stored, in elements."""

    key: slice
    axes: tuple[tuple[int, int], ...]  # a length and a stride for each axis of the storage that they take
    start: int


def _region(x: Value, key: tuple[slice, ...], shape: Shape) -> Value:
    return x[key].reshape(shape)


def _regions(layout: Layout) -> Iterator[tuple[partial[Value], Layout]]:
    """Cut a blocked tensor into regions that strides can describe.

    Along each axis there are the whole blocks and a short last one: 40 elements in blocks of 16 are a
    `[2, 16]` and an `[8]`. Each region is a function that picks its elements from a value, and their layout.
    """
    assert layout.blocking
    spans_by_axis = []
    for length, (block, block_stride, stride) in zip(layout.shape, layout.blocking, strict=True):
        count, rest = divmod(length, block)
        spans = []
        if count:
            spans.append(_Span(slice(count * block), ((count, block_stride), (block, stride)), start=0))
        if rest:
            spans.append(_Span(slice(count * block, None), ((rest, stride),), start=count * block_stride))
        spans_by_axis.append(spans)
    for region in itertools.product(*spans_by_axis):
        shape, strides = zip(*(axis for span in region for axis in span.axes), strict=True)
        start = sum(span.start for span in region)
        stride_bits = tuple(stride * layout.width_bits for stride in strides)
        view = partial(_region, key=tuple(span.key for span in region), shape=shape)
        yield view, layout.restrided(shape, stride_bits, start * layout.width_bits)


def read(source: Source, layout: Layout) -> Value:
    """A tensor's values, blocked or not."""
    if not layout.blocking:
        return loaded(source, layout)
    return assembled(layout.shape, [Part(loaded(source, stored), view) for view, stored in _regions(layout)])


def writes(store: Store) -> list[Store]:
    """A store, or one for each region if its tensor is blocked."""
    if not store.layout.blocking:
        return [store]
    return [store._replace(value=view(store.value), layout=stored) for view, stored in _regions(store.layout)]
