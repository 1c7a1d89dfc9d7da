"""The shape of a value, and its views: slices, transposes, reshapes, broadcasts and windows.

A view computes nothing. It changes the strides of each of the value's loads in the same way.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Self, TypeAlias

from softcann.errors import AclnnError
from softcann.graph.nodes import Load
from softcann.views import Layout, Shape, broadcasts, inferred_shape

Key: TypeAlias = int | slice | EllipsisType | None


class Viewable:
    """The base class of `Value`: all that it does with its shape and strides alone."""

    __slots__ = ()
    shape: Shape
    loads: tuple[Load, ...]

    def _viewed(self, shape: Shape, change: Callable[[Layout], Layout]) -> Self:
        """The value in another shape, with the layout of each load changed."""
        raise NotImplementedError

    def stored(self) -> Self:
        """The value as one row-major load."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axis(self, dim: int, name: str = "dim", extra: int = 0) -> int:
        """The axis for a caller's dim, which may count from the end. A 0-d tensor has the dims 0 and -1.

        `extra` is the number of axes that the operator adds before it counts.
        """
        rank = max(self.ndim + extra, 1)
        if not -rank <= dim < rank:
            raise AclnnError(f"{name} is {dim}, but shape {list(self.shape)} takes {-rank} to {rank - 1}.")
        return dim % rank

    def axes(self, dims: Sequence[int] | None, name: str = "dims") -> tuple[int, ...]:
        """The sorted axes for a caller's list of dims. An empty list means all."""
        axes = [self.axis(dim, f"an entry of {name}") for dim in dims or range(self.ndim)]
        if len(set(axes)) < len(axes):
            raise AclnnError(f"{name} is {list(dims or ())}, which names a dim twice. Name each once.")
        return tuple(sorted(axes)) if self.ndim else ()

    def affine_view(
        self, shape: Shape, steps: Sequence[Mapping[int, int]], starts: Mapping[int, int] | None = None
    ) -> Self:
        """The general view, of which most others are cases.

        A step along new axis i moves each old axis in `steps[i]` by so many elements, and `starts` is where
        the view begins. So the diagonal above a matrix's main one has `steps=[{0: 1, 1: 1}], starts={1: 1}`.
        """

        def change(layout: Layout) -> Layout:
            def distance(moves: Mapping[int, int]) -> int:
                return sum(layout.stride_bits[axis] * count for axis, count in moves.items())

            return layout.restrided(shape, tuple(map(distance, steps)), distance(starts or {}))

        return self._viewed(shape, change)

    def broadcast_to(self, shape: Sequence[int]) -> Self:
        target = tuple(shape)
        if target == self.shape:
            return self
        if not broadcasts(self.shape, target):
            raise AclnnError(
                f"shape {list(self.shape)} does not broadcast to {list(target)}. "
                "Aligned at the right, each of its dims must be 1 or equal."
            )
        return self._viewed(target, lambda layout: layout.broadcast_to(target))

    def permute(self, order: Iterable[int]) -> Self:
        axes = [*order]
        return self.affine_view(tuple(self.shape[axis] for axis in axes), [{axis: 1} for axis in axes])

    def swapaxes(self, first: int, second: int) -> Self:
        order = [*range(self.ndim)]
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def moveaxis(self, source: int, destination: int) -> Self:
        order = [*range(self.ndim)]
        order.insert(destination % self.ndim, order.pop(source))
        return self.permute(order)

    def reshape(self, shape: Sequence[int]) -> Self:
        """Reshape as NumPy does; one dim may be -1. The value is stored first if strides cannot do it."""
        size = self.size
        target = inferred_shape(tuple(shape), size)
        if math.prod(target) != size:
            raise AclnnError(f"shape {list(self.shape)} cannot be seen as {list(target)}: the sizes differ.")
        return self.viewed_as(target) if self.can_view_as(target) else self.stored().viewed_as(target)

    def can_view_as(self, shape: Shape) -> bool:
        """Whether `reshape` needs no copy."""
        return all(each.layout.reshaped(shape) for load in self.loads for each in load.with_indices)

    def viewed_as(self, shape: Shape) -> Self:
        """`reshape`, for a shape that is known to need no copy."""
        return self._viewed(shape, lambda layout: layout.reshaped(shape) or layout)

    def unsqueeze(self, axis: int) -> Self:
        axis %= self.ndim + 1
        return self.viewed_as((*self.shape[:axis], 1, *self.shape[axis:]))

    def squeeze(self, axes: Iterable[int]) -> Self:
        dropped = {axis % self.ndim for axis in axes}
        return self.reshape([length for axis, length in enumerate(self.shape) if axis not in dropped])

    def unflatten(self, axis: int, lengths: Sequence[int]) -> Self:
        """Split one axis into several."""
        axis %= self.ndim
        return self.reshape((*self.shape[:axis], *lengths, *self.shape[axis + 1 :]))

    def along(self, axis: int, key: int | slice) -> Self:
        """Index or slice one axis."""
        return self[(*[slice(None)] * (axis % self.ndim), key)]

    def windows(self, axis: int, size: int, step: int = 1, dilation: int = 1) -> Self:
        """Sliding windows: `axis` counts them, and a new last axis runs within one."""
        shape, axis = [*self.shape, size], axis % self.ndim
        shape[axis] = max((shape[axis] - dilation * (size - 1) - 1) // step + 1, 0)
        steps = [{each: step if each == axis else 1} for each in range(self.ndim)]
        return self.affine_view(tuple(shape), [*steps, {axis: dilation}])

    def __getitem__(self, key: Key | tuple[Key, ...]) -> Self:
        keys = list(key) if isinstance(key, tuple) else [key]
        at = keys.index(...) if ... in keys else len(keys)
        keys[at : at + 1] = [slice(None)] * (self.ndim - sum(each not in (None, ...) for each in keys))
        axes = iter(range(self.ndim))
        shape: list[int] = []
        steps: list[dict[int, int]] = []
        starts = {}
        for each in keys:
            if each is None:
                shape.append(1)
                steps.append({})
            elif isinstance(each, slice):
                axis = next(axes)
                picked = range(self.shape[axis])[each]
                shape.append(len(picked))
                steps.append({axis: picked.step if len(picked) > 1 else 1})
                starts[axis] = picked.start if picked else 0
            elif isinstance(each, int):
                axis = next(axes)
                starts[axis] = range(self.shape[axis])[each]
        return self.affine_view(tuple(shape), steps, starts)
