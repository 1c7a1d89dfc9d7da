"""Windows that slide over a tensor's last axes, for convolution and pooling."""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from softcann import graph
from softcann.dtypes import DType
from softcann.graph import Value
from softcann.ops.blocks import Block
from softcann.ops.checks import expect
from softcann.views import Shape

_UNROLLED_TAPS = 49  # up to here one expression of all the taps beats a loop over them, by 2 to 3 times


class Slide(NamedTuple):
    """How a window moves along one axis. Its elements are its *taps*."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0  # padding
    after: int = 0
    is_ceil: bool = False  # a last window may hang over the padding's end, if it starts before the padding

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def windows_in(self, length: int) -> int:
        """How many windows fit along an axis of this length."""
        room = self.before + length + self.after - self.span
        if not self.is_ceil:
            return room // self.stride + 1
        steps = -(-room // self.stride)
        return steps + (steps * self.stride < self.before + length)

    def reach(self, count: int) -> int:
        """The padded length that so many windows cover."""
        return (count - 1) * self.stride + self.span


Slides = Sequence[Slide]


def per_axis(name: str, values: Sequence[int], rank: int, least: int) -> tuple[int, ...]:
    """A caller's list, checked, with a number for each axis. A single number serves them all."""
    expect(
        len(values) in (1, rank) and min(values) >= least,
        f"{name} is {list(values)}; expected one number or {rank}, each at least {least}.",
    )
    return tuple(values) * (rank // len(values))


def sliding(
    rank: int,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int] = (1,),
    is_ceil: bool = False,
) -> list[Slide]:
    """A `Slide` for each axis, from a caller's lists. `padding` may have a pair for each axis."""
    sides = (padding[::2], padding[1::2]) if len(padding) == 2 * rank else (padding, padding)
    columns = (
        per_axis("the kernel's size", kernel, rank, 1),
        per_axis("stride", stride, rank, 1),
        per_axis("dilation", dilation, rank, 1),
        *(per_axis("padding", side, rank, 0) for side in sides),
    )
    return [Slide._make((*each, is_ceil)) for each in zip(*columns, strict=True)]


def window_counts(shape: Shape, slides: Slides) -> Shape:
    """How many windows fit along each of the last axes. At least one must."""
    counts = tuple(map(Slide.windows_in, slides, shape[-len(slides) :]))
    expect(
        min(counts) > 0,
        f"shape {list(shape)}, with its padding, is smaller than a window of "
        f"{[slide.span for slide in slides]}. Pad it more, or use a smaller kernel.",
    )
    return counts


def last_axes(x: Value, count: int) -> range:
    return range(x.ndim - count, x.ndim)


def exchanged(x: Value, rank: int) -> Value:
    """Swap the axes of windows and taps: `[..., *counts, *sizes]` as `[..., *sizes, *counts]`, or back."""
    first = x.ndim - 2 * rank
    return x.permute((*range(first), *last_axes(x, rank), *range(first, first + rank)))


def _view(x: Value, slides: Slides) -> Value:
    for axis, slide in zip(last_axes(x, len(slides)), slides, strict=True):
        x = x.windows(axis, slide.size, slide.stride, slide.dilation)
    return x


def windows(x: Value, slides: Slides, fill: float = 0) -> Value:
    """The windows of a tensor: `[..., *lengths]` as `[..., *counts, *sizes]`. Only padding makes a copy."""
    widths = [
        (slide.before, slide.reach(count) - slide.before - length)
        for slide, count, length in zip(
            slides, window_counts(x.shape, slides), x.shape[-len(slides) :], strict=True
        )
    ]
    return _view(graph.padded(x, [*[(0, 0)] * (x.ndim - len(slides)), *widths], fill), slides)


def tap_sums(patches: Value, rank: int) -> Value:
    """The sum of each window."""
    taps, sizes = last_axes(patches, rank), patches.shape[-rank:]
    if math.prod(sizes) > _UNROLLED_TAPS:
        return graph.sum(patches, taps).squeeze(taps)
    return reduce(operator.add, (patches[(..., *tap)] for tap in itertools.product(*map(range, sizes))))


def _taps_of(total: Value, slides: Slides, block: Block, key: Block) -> Value:
    return _view(total, slides)[block][(..., *key)]


def _disjoint_runs(slide: Slide, count: int) -> list[tuple[slice, slice]]:
    """Slices of the windows and taps along one axis, such that no two taps of a pair share an element.

    Each pair can then be added in one vectorised pass.
    """
    together, apart = -(-slide.stride // slide.dilation), -(-slide.span // slide.stride)
    by_tap = [(slice(None), slice(start, start + together)) for start in range(0, slide.size, together)]
    by_window = [(slice(start, None, apart), slice(None)) for start in range(min(apart, count))]
    return min(by_tap, by_window, key=len)


class Overlay:
    """An accumulator that adds windows back into a tensor of this shape: the transpose of `windows`."""

    def __init__(self, shape: Shape, slides: Slides, counts: Shape, dtype: DType) -> None:
        outer, lengths = shape[: -len(slides)], shape[-len(slides) :]
        self._slides, self._whole = slides, tuple(map(slice, (*outer, *counts)))
        self._inside = [slice(each.before, each.before + n) for each, n in zip(slides, lengths, strict=True)]
        reaches = map(max, map(Slide.reach, slides, counts), (each.stop for each in self._inside))
        self._total = graph.zeros((*outer, *reaches), dtype)

    def add(self, values: Value, block: Block = ()) -> "Overlay":
        """Add a block of the windows, in vectorised passes."""
        rank = len(self._slides)
        for run in itertools.product(*map(_disjoint_runs, self._slides, values.shape[-2 * rank : -rank])):
            key = tuple(each[side] for side in (0, 1) for each in run)
            view = partial(_taps_of, slides=self._slides, block=block or self._whole, key=key)
            self._total = graph.updated(self._total, view, values[(..., *key)], operator.add)
        return self

    @property
    def total(self) -> Value:
        return self._total[(..., *self._inside)]
