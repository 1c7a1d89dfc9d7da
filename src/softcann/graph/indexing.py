"""Gathers and scatters. Kernels clamp every index, so none ever reaches outside its tensor."""

from collections.abc import Mapping
from functools import partial

from softcann import dtypes
from softcann.errors import AclnnError
from softcann.graph.assembly import Combine, assembled, updated
from softcann.graph.nodes import Index, Load, Part
from softcann.graph.promotion import computed_in
from softcann.graph.requirements import require
from softcann.graph.values import Operand, Value, full
from softcann.views import Shape, broadcast_shape


def checked_index(index: Value, length: int, name: str = "index", *, from_end: bool = True) -> Value:
    """The index itself, with a requirement that it lies inside an axis of this length.

    Negative indices are allowed if they count `from_end`.
    """
    if not index.dtype.is_integer:
        raise AclnnError(f"{name} is {index.dtype}; expected int32 or int64. Cast it first.")
    lowest, wide = -length if from_end else 0, index.converted(dtypes.int64)
    require(
        (wide >= lowest) & (wide < length),
        f"{name} holds {{}}, which is outside a dim of {length}. Keep it from {lowest} to {length - 1}.",
        wide,
    )
    return index


def _in_memory(indices: Mapping[int, Value]) -> dict[int, Value]:
    """The indices as kernels read them: strided tensors of int32 or int64."""
    usable = (dtypes.int32, dtypes.int64)
    return {
        axis: (index if index.held in usable else index.converted(dtypes.int64)).in_memory()
        for axis, index in indices.items()
    }


def gather(x: Value, indices: Mapping[int, Value]) -> Value:
    """Pick elements by an index along each of some axes, as NumPy's `take_along_axis` does along one.

    The indices have `x`'s rank, and broadcast with each other and with its other axes. A negative index
    counts from the end, and one out of range is clamped: `checked_index` refuses those.
    """
    first_elements = tuple(1 if axis in indices else length for axis, length in enumerate(x.shape))
    shape = broadcast_shape(first_elements, *(index.shape for index in indices.values()))
    if not x.size:
        return full(shape, 0, x.dtype)
    if any(
        each.load.layout.stride_bits[axis] for load in x.loads for each in load.indices for axis in indices
    ):
        x = x.stored()  # a gather of a gather would need a load whose index is itself gathered
    picks = {axis: index.broadcast_to(shape).loads[0] for axis, index in _in_memory(indices).items()}
    start = x[tuple(slice(length) for length in first_elements)].broadcast_to(shape)
    loads = []
    for load, first in zip(x.loads, start.loads, strict=True):
        strides = load.layout.stride_bits
        added = [Index(pick, strides[axis], x.shape[axis]) for axis, pick in picks.items() if strides[axis]]
        loads.append(Load(first.source, first.layout, (*first.indices, *added)))
    return Value(x.dtype, shape, x.expression, tuple(loads), x.held)


def take(x: Value, axis: int, index: Value) -> Value:
    """Gather whole slices along an axis, as NumPy's `take` does. The index's axes replace that one."""
    axis %= x.ndim
    flat = index.reshape([index.size if each == axis else 1 for each in range(x.ndim)])
    return gather(x, {axis: flat}).reshape((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


def scatter(
    base: Value, indices: Mapping[int, Value], update: Operand, combine: Combine | None = None
) -> Value:
    """`base`, with the elements that `gather(base, indices)` picks updated, in row-major order."""
    if not base.size:
        return base
    stored = _in_memory(indices)
    return updated(base, partial(gather, indices=stored), update, combine, [*stored.values()])


def scattered_totals(
    shape: Shape, indices: Mapping[int, Value], start: Value, update: Value, combine: Combine
) -> Value:
    """For each update, `start` combined with all the updates that go to the same element of a shape.

    The totals are not rounded. They lie in a workspace tensor of which only those elements are touched.
    """
    stored = _in_memory(indices)
    view, used = partial(gather, indices=stored), tuple(stored.values())
    picked = view(full(shape, 0, start.dtype)).shape
    first, others = (each.widened().broadcast_to(picked) for each in (start, update))
    totals = assembled(shape, [Part(first, view, None, used), Part(others, view, combine, used)])
    return view(totals).labelled(start.dtype)


def accumulate(base: Value, indices: Mapping[int, Value], update: Value, combine: Combine) -> Value:
    """The same as `scatter`, but a narrow float is rounded once, however many updates it gets."""
    if base.held is computed_in(base.held):
        return scatter(base, indices, update, combine)
    stored = _in_memory(indices)
    return scatter(base, stored, scattered_totals(base.shape, stored, gather(base, stored), update, combine))
