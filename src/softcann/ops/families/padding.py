"""Padding with a constant, a reflection or the edge, and the gradients of those."""

import itertools
from collections.abc import Sequence
from functools import partial
from operator import add, itemgetter
from typing import Any

from softcann import graph
from softcann.graph import Value
from softcann.graph.assembly import assembled
from softcann.graph.nodes import Part
from softcann.ops.checks import expect, expect_shape
from softcann.ops.operator import operator

Widths = Sequence[tuple[int, int]]  # before and after, for each axis


def _widths(x: Value, pad: tuple[int, ...]) -> Widths:
    """Each axis's widths, from CANN's list, whose pairs start at the last dim. A negative width cuts."""
    expect(
        len(pad) % 2 == 0 and len(pad) <= 2 * x.ndim,
        f"the padding is {list(pad)}; expected a pair for each of up to {x.ndim} dims.",
    )
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + [*zip(pad[::2], pad[1::2], strict=True)][::-1]
    expect(
        min(_padded_shape(x, widths), default=0) >= 0,
        f"the padding {list(pad)} cuts more than shape {list(x.shape)} has. Cut less.",
    )
    return widths


def _padded_shape(x: Value, widths: Widths) -> tuple[int, ...]:
    return tuple(length + sum(pair) for length, pair in zip(x.shape, widths, strict=True))


def _cuts(widths: Widths, sign: int = 1) -> Widths:
    """Only the negative widths; with a `sign` of -1, the padding that undoes them."""
    return [(sign * min(before, 0), sign * min(after, 0)) for before, after in widths]


@operator("ConstantPadNd")
def constant_pad(x: Value, pad: tuple[int, ...], value: Value) -> Value:
    widths = _widths(x, pad)
    if any(min(pair) < -length for length, pair in zip(x.shape, widths, strict=True)):  # nothing of x is left
        return value.converted(x.dtype).broadcast_to(_padded_shape(x, widths))
    return graph.padded(x, widths, value)


def _edge_widths(x: Value, pad: tuple[int, ...], dims: int, reflects: bool) -> Widths:
    expect(len(pad) == 2 * dims, f"padding is {list(pad)}; expected {2 * dims} widths.")
    expect(
        x.ndim - dims in (1, 2) and 0 not in x.shape[-dims - 1 :],
        f"self has shape {list(x.shape)}; expected {dims + 1} dims that are not empty, or a batch of such.",
    )
    widths = _widths(x, pad)
    expect(
        not reflects
        or all(max(pair) < length for length, pair in zip(x.shape[-dims:], widths[-dims:], strict=True)),
        f"padding is {list(pad)}, but self has shape {list(x.shape)}. Keep each width below its dim.",
    )
    return widths


def _border_sources(length: int, before: int, after: int, reflects: bool) -> tuple[slice, slice]:
    """The elements that the two borders copy."""
    if reflects:
        return slice(before, 0, -1), slice(-2, -2 - after, -1)
    return slice(min(before, 1)), slice(length - min(after, 1), length)


def _spans(length: int, before: int, after: int, reflects: bool) -> list[tuple[slice, slice]]:
    """The interior and any borders of a padded axis: where each lies, and the elements that it copies."""
    targets = slice(before), slice(before + length, None)
    borders = zip(targets, _border_sources(length, before, after, reflects), strict=True)
    return [(slice(before, before + length), slice(None)), *itertools.compress(borders, (before, after))]


def edge_pad(x: Value, pad: tuple[int, ...], dims: int, reflects: bool) -> Value:
    """Pad the last `dims` axes by reflection, or by repeating the edge."""
    widths = _edge_widths(x, pad, dims, reflects)
    grown = [(max(before, 0), max(after, 0)) for before, after in widths]
    shape = _padded_shape(x, grown)
    whole, parts = graph.zeros(shape, x.dtype), []
    # The interior, and each face, edge and corner, is copied straight from x.
    for spans in itertools.product(
        *(_spans(n, *pair, reflects) for n, pair in zip(x.shape, grown, strict=True))
    ):
        target, source = zip(*spans, strict=True)
        parts.append(Part(x[source].broadcast_to(whole[target].shape), itemgetter(target)))
    return graph.padded(assembled(shape, parts), _cuts(widths))


def edge_pad_backward(gradient: Value, x: Value, pad: tuple[int, ...], dims: int, reflects: bool) -> Value:
    widths = _edge_widths(x, pad, dims, reflects)
    expect_shape("gradOutput", gradient, _padded_shape(x, widths))
    total = graph.padded(gradient.widened(), _cuts(widths, -1))
    for axis, (length, pair) in enumerate(zip(x.shape, widths, strict=True)):
        before, after = max(pair[0], 0), max(pair[1], 0)
        borders = total.along(axis, slice(before)), total.along(axis, slice(before + length, None))
        total = total.along(axis, slice(before, before + length))
        for source, border in zip(_border_sources(length, before, after, reflects), borders, strict=True):
            if border.size:
                part = border if reflects else graph.sum(border, [axis])
                total = graph.updated(total, partial(Value.along, axis=axis, key=source), part, add)
    return total.labelled(gradient.dtype)


for _dims in (1, 2, 3):
    for _kind in ("Reflection", "Replication"):
        _options: dict[str, Any] = {"dims": _dims, "reflects": _kind == "Reflection"}
        operator(f"{_kind}Pad{_dims}d")(partial(edge_pad, **_options))
        operator(f"{_kind}Pad{_dims}dBackward")(partial(edge_pad_backward, **_options))
