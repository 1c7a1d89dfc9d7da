"""Operators that only move elements: joining, cutting and rearranging."""

import itertools
from operator import add

from softcann import graph
from softcann.chips import current_chip
from softcann.dtypes import int32, int64
from softcann.graph import Value
from softcann.ops.checks import expect, expect_shape
from softcann.ops.operator import operator


@operator("Expand", order="same_dtype dtypes shapes ranks")
def expand(x: Value, size: tuple[int, ...]) -> Value:
    """Broadcast to a size. With no chip, a -1 keeps a dim."""
    expect(
        -1 not in size or not current_chip().is_real,
        f"size {list(size)} has a -1, which CANN does not take. Pass the real dim.",
    )
    added = len(size) - x.ndim
    shape = [
        x.shape[at - added] if length == -1 and at >= added else length for at, length in enumerate(size)
    ]
    expect(
        min(shape, default=0) >= 0, f"size {list(size)} has a negative dim. A -1 only keeps one of self's."
    )
    return x[...].broadcast_to(shape) if shape or x.ndim else x


@operator("Cat", reshapes_single=True)
def cat(tensors: list[Value], dim: int) -> Value:
    expect(tensors, "tensors is empty. Pass at least one.")
    parts = [each for each in tensors if each.shape != (0,)] or tensors[:1]
    expect(parts[0].ndim, "a 0-d tensor cannot be joined. Give it a dim of 1.")
    axis = parts[0].axis(dim)
    others = {(each.ndim, *each.shape[:axis], *each.shape[axis + 1 :]) for each in parts}
    shapes = ", ".join(str(list(each.shape)) for each in parts[:8])
    expect(len(others) == 1, f"shapes {shapes} differ outside dim {dim}. Make their other dims equal.")
    return graph.concatenate(parts, axis).astype(graph.common_dtype(*tensors))


@operator("Stack", reshapes_single=True)
def stack(tensors: list[Value], dim: int) -> Value:
    expect(tensors, "tensors is empty. Pass at least one.")
    for number, each in enumerate(tensors):
        expect_shape(f"tensors[{number}]", each, tensors[0].shape)
    axis = tensors[0].axis(dim, extra=1)
    return graph.concatenate([each.unsqueeze(axis) for each in tensors], axis)


@operator("Permute")
def permute(x: Value, dims: tuple[int, ...]) -> Value:
    order = [x.axis(dim, "an entry of dims") for dim in dims]
    expect(
        sorted(order) == [*range(x.ndim)], f"dims is {list(dims)}. Name each of self's {x.ndim} dims once."
    )
    return x.permute(order)


def existing_axis(x: Value, dim: int) -> int:
    """A caller's dim, for operators that take no 0-d tensor."""
    expect(x.ndim, f"dim is {dim}, but the tensor is 0-d. Give it a dim of 1.")
    return x.axis(dim)


@operator("Slice")
def slice_(x: Value, dim: int, start: int, end: int, step: int) -> Value:
    expect(step > 0, f"step is {step}. Pass 1 or more; Flip reverses a dim.")
    return x.along(existing_axis(x, dim), slice(start, end, step))


@operator("SplitWithSize")
def split(x: Value, sizes: tuple[int, ...], dim: int) -> list[Value]:
    axis = existing_axis(x, dim)
    expect(
        sum(sizes) == x.shape[axis] and min(sizes, default=0) >= 0,
        f"splitSize is {list(sizes)}; expected lengths that add up to {x.shape[axis]}.",
    )
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x.along(axis, slice(*each)) for each in bounds]


@operator("Flip")
def flip(x: Value, dims: tuple[int, ...]) -> Value:
    axes = x.axes(dims) if dims else ()
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


@operator("Roll")
def roll(x: Value, shifts: tuple[int, ...], dims: tuple[int, ...]) -> Value:
    """Rotate the elements along some dims, or with no dims in row-major order."""
    expect(
        len(shifts) == max(len(dims), 1),
        f"shifts is {list(shifts)} and dims is {list(dims)}. Pass a shift for each dim, or one with no dims.",
    )
    rolled = x if dims else x.reshape([x.size])
    for shift, dim in zip(shifts, dims or [0], strict=True):
        axis = existing_axis(rolled, dim)
        if cut := x.size and -shift % rolled.shape[axis]:
            parts = [rolled.along(axis, slice(cut, None)), rolled.along(axis, slice(cut))]
            rolled = graph.concatenate(parts, axis)
    return rolled.reshape(x.shape)


@operator("ChannelShuffle")
def channel_shuffle(x: Value, groups: int) -> Value:
    expect(x.ndim > 2, f"self has shape {list(x.shape)}; expected a batch, channels and more dims.")
    expect(
        groups > 0 and x.shape[1] % groups == 0, f"groups is {groups}; expected a divisor of {x.shape[1]}."
    )
    return x.unflatten(1, (groups, x.shape[1] // groups)).swapaxes(1, 2).reshape(x.shape)


def _past_diagonal(x: Value, diagonal: Value) -> Value:
    """For each element of a matrix, how many columns it lies to the right of a diagonal."""
    expect(x.ndim >= 2, f"self has shape {list(x.shape)}; expected two dims or more.")
    reach = max(x.shape[-2:])
    lane = int32 if reach < 2**30 else int64
    offset = graph.maximum(graph.minimum(diagonal, reach), -reach).converted(lane)
    return graph.positions(x.shape, -1, lane) - (graph.positions(x.shape, -2, lane) + offset)


@operator("Tril", "InplaceTril")
def lower_triangle(x: Value, diagonal: Value) -> Value:
    return graph.where(_past_diagonal(x, diagonal) <= 0, x, graph.zeros((), x.dtype))


@operator("Triu", "InplaceTriu")
def upper_triangle(x: Value, diagonal: Value) -> Value:
    return graph.where(_past_diagonal(x, diagonal) >= 0, x, graph.zeros((), x.dtype))


@operator("UnfoldGrad")
def unfold_backward(gradient: Value, shape: tuple[int, ...], dim: int, size: int, step: int) -> Value:
    expect(min(shape, default=0) >= 0, f"inputSizes is {list(shape)}. Pass lengths of 0 or more.")
    total = graph.full(shape or (1,), 0, gradient.dtype)
    axis = total.axis(dim)
    expect(
        0 <= size <= total.shape[axis] and step > 0,
        f"size is {size} and step is {step}; expected a size up to {total.shape[axis]}, and a positive step.",
    )
    expect_shape("gradOut", gradient, total.windows(axis, size, step).shape if shape else (size,))
    return graph.updated(total, lambda whole: whole.windows(axis, size, step), gradient, add).reshape(shape)
