"""Values that are put together from parts: concatenations, paddings, and updates of a view."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter

from softcann.graph.nodes import Assembly, Part, Result
from softcann.graph.values import Operand, Value, as_value, common_dtype, result_of
from softcann.views import Shape, strided

ViewFunction = Callable[[Value], Value]  # picks some elements by slicing, windows or a gather
Combine = Callable[[Value, Value], Value]  # takes the old elements and the update


def assembled(shape: Shape, parts: Sequence[Part]) -> Value:
    """A tensor whose elements are all written by some part. The parts' values share a dtype."""
    dtype, held_dtypes = parts[0].value.dtype, {part.value.held for part in parts}
    held = held_dtypes.pop() if len(held_dtypes) == 1 else dtype
    parts = [
        part._replace(value=part.value.labelled(held) if held is part.value.held else part.value.rounded())
        for part in parts
    ]
    return result_of(Result(Assembly(tuple(parts), (strided(held, shape),)))).labelled(dtype)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    """Join values whose shapes differ only along the axis. The result has their common dtype."""
    dtype, axis = common_dtype(*values), axis % values[0].ndim
    if len(values) == 1:
        return values[0]
    ends = [*itertools.accumulate(value.shape[axis] for value in values)]
    parts = [
        Part(
            value if value.dtype is dtype else value.astype(dtype),
            partial(Value.along, axis=axis, key=slice(end - value.shape[axis], end)),
        )
        for value, end in zip(values, ends, strict=True)
    ]
    return assembled((*values[0].shape[:axis], ends[-1], *values[0].shape[axis + 1 :]), parts)


def _parts_of(x: Value) -> tuple[Part, ...]:
    """The parts of an assembly, if the value is that whole assembly, unchanged. Otherwise none."""
    load = x.load
    if not load or load.indices or not isinstance(result := load.source, Result):
        return ()
    is_whole = load.layout is result.layout and x.held is result.layout.dtype
    return result.stage.parts if is_whole and isinstance(result.stage, Assembly) else ()


def updated(
    base: Value,
    view: ViewFunction,
    update: Operand,
    combine: Combine | None = None,
    indices: Sequence[Value] = (),
) -> Value:
    """`base`, with the elements of `view(base)` replaced by `update`, or by `combine(old, update)`.

    `view` may be called again, on the memory that the result goes to. Where it names an element twice, as
    windows may, the updates apply in row-major order. Each is rounded to `base.held`.
    `indices` are the values that `view` gathers by, if any.
    """
    value = as_value(update).broadcast_to(view(base).shape)
    part = Part(
        value if combine else value.held_in(base.held).labelled(base.held), view, combine, tuple(indices)
    )
    earlier = _parts_of(base) or (Part(base.labelled(base.held)),)  # a run of updates shares one tensor
    stage = Assembly((*earlier, part), (strided(base.held, base.shape),))
    return result_of(Result(stage)).labelled(base.dtype)


def padded(x: Value, widths: Sequence[tuple[int, int]], fill: Operand = 0) -> Value:
    """Pad each axis with `fill`, by a pair of widths: before and after. A negative width cuts instead."""
    for axis, (before, after) in enumerate(widths):
        x = x.along(axis, slice(max(-before, 0), max(x.shape[axis] - max(-after, 0), 0)))
    if max((width for pair in widths for width in pair), default=0) <= 0:
        return x
    starts = [max(before, 0) for before, _ in widths]
    inside = tuple(slice(start, start + length) for start, length in zip(starts, x.shape, strict=True))
    shape = tuple(part.stop + max(after, 0) for part, (_, after) in zip(inside, widths, strict=True))
    border = as_value(fill).converted(x.dtype).held_in(x.held).broadcast_to(shape)
    parts = [Part(x, itemgetter(inside))]
    for axis, middle in enumerate(inside):
        for side in (slice(middle.start), slice(middle.stop, None)):
            key = (*inside[:axis], side)
            parts.append(Part(border[key], itemgetter(key)))
    return assembled(shape, parts)
