"""Cutting a large computation into blocks, which take turns in the same workspace."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

from softcann.graph import Value
from softcann.graph.assembly import Combine, assembled
from softcann.graph.nodes import Part
from softcann.ops.checks import expect_few_blocks
from softcann.views import Shape

Block = tuple[slice, ...]


def blocks(shape: Shape, most: int) -> Iterator[Block]:
    """Cut a shape into even blocks of at most `most` elements. Later axes stay whole while they fit."""
    counts: list[int] = []
    for length in reversed(shape):
        counts.insert(0, -(-length // max(most, 1)))
        most //= max(length, 1)
    if 0 in counts:
        return iter(())
    expect_few_blocks(math.prod(counts))
    choices = (
        [slice(length * at // count, length * (at + 1) // count) for at in range(count)]
        for length, count in zip(shape, counts, strict=True)
    )
    return itertools.product(*choices)


def _block_of(flat: Value, start: int, shape: Shape, block: Block) -> Value:
    return flat[start : start + math.prod(shape)].reshape(shape)[block]


class Interleaved:
    """Several tensors of one dtype, whose blocks are computed in the order in which they are written.

    The scheduler finishes one tensor before it starts the next, so it would keep every intermediate that
    their blocks share until the last tensor. Laying the tensors end to end in one assembly avoids that.
    """

    def __init__(self, *shapes: Shape) -> None:
        self._shapes = shapes
        self._starts = [0, *itertools.accumulate(map(math.prod, shapes))]
        self._parts: list[Part] = []

    def write(self, number: int, block: Block, value: Value, combine: Combine | None = None) -> None:
        view = partial(_block_of, start=self._starts[number], shape=self._shapes[number], block=block)
        self._parts.append(Part(value, view, combine))

    def finished(self) -> Sequence[Value]:
        """The tensors, once all their blocks are written."""
        flat = assembled((self._starts[-1],), self._parts)
        return [_block_of(flat, *place, ()) for place in zip(self._starts, self._shapes, strict=False)]
