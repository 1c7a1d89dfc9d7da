"""Blocks: the elements that share one scale.

Blocks start at index 0, so those at the far edges may be short. Blocks of one size form a *region*, which a
strided view can show with two axes for each of the tensor's: which block, and where in it. With blocks of 32,
a [4, 70] tensor has two regions, seen as [4, 1, 2, 32] and [4, 1, 1, 6].
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from softcann import graph
from softcann.dtypes import float32
from softcann.errors import AclnnError
from softcann.graph import Value
from softcann.graph.assembly import assembled
from softcann.graph.nodes import Part
from softcann.views import Shape

# A block's lengths along a tensor's last axes, where None is the whole axis. Along earlier axes it is 1.
# None in place of the tuple is the whole tensor.
Block: TypeAlias = tuple[int | None, ...] | None


def _lengths(shape: Shape, block: Block) -> Sequence[int | None]:
    if block is None:
        return [None] * len(shape)
    if len(block) > len(shape):
        raise AclnnError(
            f"shape {list(shape)} has fewer dims than its blocks, which have {len(block)}. Reshape it."
        )
    return [*[1] * (len(shape) - len(block)), *block]


def grid_shape(shape: Shape, block: Block) -> Shape:
    """How many blocks lie along each axis. It is the shape of the scales."""
    pairs = zip(shape, _lengths(shape, block), strict=True)
    return tuple(-(-length // step) if step else 1 for length, step in pairs)


class _Run(NamedTuple):
    """A stretch of one axis whose blocks are equally long."""

    elements: slice
    blocks: slice
    shape: tuple[int, int]  # how many, and how long


def _runs(length: int, step: int) -> Iterator[_Run]:
    count, left_over = divmod(length, step)
    if count:
        yield _Run(slice(count * step), slice(count), (count, step))
    if left_over:
        yield _Run(slice(count * step, None), slice(count, None), (1, left_over))


class _Region(NamedTuple):
    """A part of a tensor whose blocks have one shape."""

    elements: tuple[slice, ...]
    blocks: tuple[slice, ...]
    shape: Shape

    def of_elements(self, x: Value) -> Value:
        """The region of a tensor, with each axis split in two: which block, and where in it."""
        return x[self.elements].reshape(self.shape)

    def of_grid(self, grid: Value) -> Value:
        """The region's part of a grid of scales, shaped to broadcast against `of_elements`."""
        counts = self.shape[::2]
        return grid[self.blocks].reshape([length for count in counts for length in (count, 1)])


def _regions(shape: Shape, block: Block) -> Iterator[_Region]:
    pairs = zip(shape, _lengths(shape, block), strict=True)
    for runs in itertools.product(*(_runs(length, step or length) for length, step in pairs)):
        yield _Region(
            tuple(run.elements for run in runs),
            tuple(run.blocks for run in runs),
            tuple(length for run in runs for length in run.shape),
        )


def largest_in_region(region: Value) -> Value:
    """Each block's largest magnitude as float32, from a region that `by_blocks` gives. A NaN propagates."""
    wide = region.held_in(float32).labelled(float32)
    return graph.largest_magnitude(wide, range(1, region.ndim, 2)) if region.ndim else abs(wide)


def largest_magnitudes(x: Value, block: Block) -> Value:
    """Each block's largest magnitude, as a float32 grid. A NaN propagates, and an empty block gives 0."""
    grid = grid_shape(x.shape, block)
    if not x.size:
        return graph.zeros(grid, float32)
    parts = [
        Part(largest_in_region(region.of_elements(x)).reshape(region.shape[::2]), itemgetter(region.blocks))
        for region in _regions(x.shape, block)
    ]
    return parts[0].value if len(parts) == 1 else assembled(grid, parts)


def by_blocks(
    function: Callable[..., Value],
    block: Block,
    elements: Sequence[Value | None],
    grids: Sequence[Value | None] = (),
) -> Value:
    """Applies an element function region by region, and assembles the results.

    `function` gets the tensors in `elements`, which have one shape, and then those in `grids`, which have a
    value for each block. Any but the first may be None, which is passed on as it is.
    """
    assert elements[0] is not None
    shape = elements[0].shape
    grid = grid_shape(shape, block)
    grids = _each(lambda value: value.broadcast_to(grid), grids)
    if not elements[0].size:
        nothing = _each(lambda value: graph.zeros((0, 0), value.dtype), [*elements, *grids])
        return graph.zeros(shape, function(*nothing).dtype)
    parts = [
        Part(
            function(*_each(region.of_elements, elements), *_each(region.of_grid, grids)), region.of_elements
        )
        for region in _regions(shape, block)
    ]
    if len(parts) == 1 and parts[0].value.can_view_as(shape):
        return parts[0].value.viewed_as(shape)
    return assembled(shape, parts)


def _each(view: Callable[[Value], Value], values: Sequence[Value | None]) -> list[Value | None]:
    return [None if value is None else view(value) for value in values]
