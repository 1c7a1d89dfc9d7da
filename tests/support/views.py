"""Strided views described without softcann, and random ones."""

import math
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided
from reference.formats import BITS

AROUND_VECTOR_WIDTHS = sorted(
    {1, 2, 3, 5, 6} | {2**power + step for power in range(3, 9) for step in (-1, 0, 1)}
)
# From about this many elements on, kernels are specialised for the layout.
SPECIALISED = 2048
LENGTHS = [start + length for start in (0, SPECIALISED) for length in AROUND_VECTOR_WIDTHS]


class View(NamedTuple):
    """Strides and offset count elements."""

    dtype: str
    shape: tuple
    strides: tuple
    offset: int = 0

    @property
    def end_bytes(self):
        """The size of the smallest buffer that holds the view."""
        reach = sum(
            max((size - 1) * stride, 0) for size, stride in zip(self.shape, self.strides, strict=True)
        )
        return -(-(self.offset + reach + (0 not in self.shape)) * BITS[self.dtype] // 8)

    def moved(self, elements):
        return self._replace(offset=self.offset + elements)

    def over(self, codes):
        """The view's elements within an array of one code for each element of the buffer."""
        return as_strided(
            codes[self.offset :], self.shape, [stride * codes.itemsize for stride in self.strides]
        )


def strided(dtype, shape, strides):
    """A view whose lowest element is the first of the buffer."""
    offset = sum(max(size - 1, 0) * max(-stride, 0) for size, stride in zip(shape, strides, strict=True))
    return View(dtype, tuple(shape), tuple(strides), offset)


def dense(dtype, shape, order=None):
    """A view with no gaps, whose axes lie in memory in `order`, outermost first."""
    order = list(range(len(shape)) if order is None else order)
    strides = [
        math.prod(shape[inner] for inner in order[order.index(axis) + 1 :]) for axis in range(len(shape))
    ]
    return strided(dtype, shape, strides)


def pick(random, options):
    return options[random.integers(len(options))]


def random_shape(random):
    rank = pick(random, [0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 5, 8])
    shape = [pick(random, [1, 2, 2, 3, 4, 5][: 4 if rank > 4 else 6]) for _ in range(rank)]
    for _ in range(pick(random, [1, 1, 2]) if 0 < rank <= 3 else min(rank, 1)):
        shape[random.integers(rank)] = pick(random, AROUND_VECTOR_WIDTHS)
    if rank and (wanted := pick(random, [0] * 3 + [SPECIALISED] * 4 + [150_000])) > math.prod(shape):
        axis = random.integers(rank)
        shape[axis] = wanted * shape[axis] // math.prod(shape) + int(random.integers(1, 18))
    if rank and random.random() < 0.02:
        shape[random.integers(rank)] = 0
    return tuple(shape)


def random_output(random, dtype, shape):
    """Any mix of transposing, skipping, padding and reversing. No two elements coincide."""
    order = random.permutation(len(shape)) if random.random() < 0.35 else range(len(shape))
    gaps, flips = random.random() < 0.5, random.random() < 0.3
    strides, span = [0] * len(shape), 1
    for axis in reversed(order):
        stride = span + (pick(random, [0, 0, 0, 1, 1, 2, 3, 4, 7]) if gaps else 0)
        strides[axis] = -stride if flips and random.random() < 0.5 else stride
        span = stride * max(shape[axis], 1)
    return strided(dtype, shape, strides).moved(pick(random, [0, 0, 1, 2, 3, 7]))


def random_input(random, dtype, shape):
    """Like an output, but it may also repeat elements."""
    view = random_output(random, dtype, shape)
    if random.random() < 0.8:
        return view
    strides = [pick(random, [stride, stride, 0, 0, 1, -2]) for stride in view.strides]
    return strided(dtype, shape, strides).moved(pick(random, [0, 1]))
