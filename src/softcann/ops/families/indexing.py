"""Reading elements by index along one dim, or by position."""

from softcann import graph
from softcann.dtypes import int64, named
from softcann.graph import Value
from softcann.ops.checks import dtype_in, expect
from softcann.ops.operator import operator


def with_a_dim(x: Value) -> Value:
    """A 0-d tensor as a vector, and any other as it is."""
    return x if x.ndim else x[None]


def expect_vector(index: Value) -> None:
    expect(index.ndim <= 1, f"index has shape {list(index.shape)}; expected one dim at most. Flatten it.")


def on_axis(x: Value, axis: int, index: Value) -> dict[int, Value]:
    """The indices that pick whole slices of `x` along an axis."""
    return {axis: index.reshape([index.size if each == axis else 1 for each in range(x.ndim)])}


def element_indices(x: Value, axis: int, index: Value, *, from_end: bool) -> dict[int, Value]:
    """Checked indices for a gather or scatter, whose `index` may cover only the start of the other dims."""
    others = [each for each in range(x.ndim) if each != axis]
    expect(
        index.ndim == x.ndim and all(index.shape[each] <= x.shape[each] for each in others),
        f"index has shape {list(index.shape)} and self has {list(x.shape)}. "
        f"Give index as many dims, and none longer but dim {axis}.",
    )
    shorter = {
        each: graph.positions(index.shape, each) for each in others if index.shape[each] < x.shape[each]
    }
    return {axis: graph.checked_index(index, x.shape[axis], from_end=from_end)} | shorter


@operator("GatherV2")
def take_slices(x: Value, dim: int, index: Value) -> Value:
    """The index's dims replace one of `self`'s. A negative index counts from the end."""
    axis, source = x.axis(dim), with_a_dim(x)
    return graph.take(source, axis, graph.checked_index(index, source.shape[axis]))


@operator("IndexSelect")
def index_select(x: Value, dim: int, index: Value) -> Value:
    """Unlike PyTorch, it gives zeros for a negative index, as CANN's kernel for 950 does."""
    expect_vector(index)
    axis, source = x.axis(dim), with_a_dim(x)
    indices = on_axis(source, axis, index)
    graph.checked_index(graph.maximum(index, 0), source.shape[axis], from_end=False)
    picked = graph.where(indices[axis] >= 0, graph.gather(source, indices), graph.zeros((), x.dtype))
    return picked if x.ndim else picked.reshape(())


@operator("Gather")
def gather(x: Value, dim: int, index: Value) -> Value:
    """Unlike PyTorch, it counts a negative index from the end."""
    axis, source = x.axis(dim), with_a_dim(x)
    if not index.size:
        return graph.zeros(index.shape, x.dtype)
    dtype_in(named("int32 int64"), "index", index.dtype)  # an empty one may have any dtype
    indices = element_indices(source, axis, with_a_dim(index), from_end=True)
    return graph.gather(source, indices).reshape(index.shape)


def unravelled(x: Value, index: Value) -> dict[int, Value]:
    """Turn row-major positions into a checked index for each axis. Each index lies along the first axis."""
    rest = graph.checked_index(on_axis(x, 0, index)[0], x.size).converted(int64)
    indices = {}
    for axis in reversed(range(1, x.ndim)):
        indices[axis], rest = rest % max(x.shape[axis], 1), rest // max(x.shape[axis], 1)
    return indices | {0: rest}  # a negative position leaves a negative index here, which counts from the end


@operator("Take")
def take(x: Value, index: Value) -> Value:
    source = x.reshape([x.size]) if x.can_view_as((x.size,)) else x
    return graph.gather(source, unravelled(source, index)).reshape(index.shape)
