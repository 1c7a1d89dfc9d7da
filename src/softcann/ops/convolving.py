"""Convolution and its two gradients, as matrix products (the im2col method).

Images are `[batch, groups, channels, *lengths]`, and weights `[groups, outputs, channels, *sizes]`. A *tap*
is one element of a window. Each window becomes a column, with a row for each channel and tap. So 64 filters
of 3 x 3 over 16 channels, at 30 x 30 positions, are the product `[64, 144] @ [144, 900]`.

The columns are copied into the workspace, a block at a time, with two exceptions. If the stride is 1 and the
result is as large as the images, each row is a shifted image, which the product reads in place. And a
depthwise convolution is a plain sum over the taps.
"""

import itertools
import math
import operator
from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from softcann import graph
from softcann.dtypes import DType, bool_
from softcann.graph import Value, matmul
from softcann.graph.assembly import assembled
from softcann.graph.nodes import Part
from softcann.graph.products import TapShifts, operand_in_memory, takes_taps
from softcann.graph.promotion import computed_in
from softcann.graph.values import constant_array
from softcann.ops.blocks import Block, blocks
from softcann.ops.windows import Overlay, Slide, Slides, exchanged, tap_sums, windows
from softcann.views import Shape, row_major

_BLOCK_ELEMENTS = 1 << 20  # in a block of columns, so that it is still in cache when it is multiplied
_LEAST_COLUMNS = 512  # in a block. Each block reads all the weights, which a narrower one would not repay
_FEW_POSITIONS = 128  # smaller images share one matrix, which costs a copy but fills the product's tiles
_FEW_OUTPUTS = 4  # for one channel. With fewer, copying the windows costs more than summing them in place
# The limits for reading windows in place. Each tap has a mask for the padding. With fewer channels or more
# taps, too few rows share a mask to pay for it.
_LEAST_CHANNELS, _MOST_TAPS = 4, 64
_ALL = slice(None)


class _Columns:
    """Lays images out as matrices with a column for each position, and cuts the positions into blocks."""

    def __init__(self, batch: int, counts: Shape, depth: int) -> None:
        self._positions, self._rank = (batch, *counts), len(counts)
        self._most = max(_BLOCK_ELEMENTS // max(depth, 1), _LEAST_COLUMNS)
        self._is_merged = math.prod(counts) < _FEW_POSITIONS

    def blocks(self) -> Iterator[Block]:
        return ((images, _ALL, _ALL, *rest) for images, *rest in blocks(self._positions, self._most))

    def matrices(self, x: Value) -> Value:
        """`[batch, groups, *rows, *counts]` as `[batch or 1, groups, rows, columns]`."""
        (batch, groups), rank = x.shape[:2], self._rank
        rows, positions = math.prod(x.shape[2:-rank]), math.prod(x.shape[-rank:])
        if self._is_merged:
            return x.moveaxis(0, -rank - 1).reshape((1, groups, rows, batch * positions))
        return x.reshape((batch, groups, rows, positions))

    def of_windows(self, patches: Value) -> Value:
        """`[batch, groups, channels, *counts, *sizes]` as matrices with a window in each column."""
        return self.matrices(exchanged(patches, self._rank))

    def images(self, matrices: Value, block: Block, rows: Shape) -> Value:
        """The inverse of `matrices`."""
        batch, *counts = (each.stop - each.start for each in (block[0], *block[3:]))
        if self._is_merged:
            return matrices.reshape((matrices.shape[1], *rows, batch, *counts)).moveaxis(-self._rank - 1, 0)
        return matrices.reshape((batch, matrices.shape[1], *rows, *counts))


def _is_depthwise(weights: Shape) -> bool:
    """Whether weights of this shape have one channel in each group, and few outputs."""
    return weights[2] == 1 and weights[1] < _FEW_OUTPUTS


def _with_positions(weights: Value, rank: int) -> Value:
    """The weights, with an axis of length 1 for each axis that the windows slide along."""
    return weights[(_ALL, _ALL, _ALL, *[None] * rank)]


def _matrix(weights: Value) -> Value:
    """The weights as `[groups, outputs, channels * taps]`."""
    return operand_in_memory(weights.reshape((*weights.shape[:2], math.prod(weights.shape[2:]))))


def _biased(images: Value, bias: Value | None) -> Value:
    return images if bias is None else images + bias[(..., *[None] * (images.ndim - 3))]


def _suits_taps(x: Value, weights: Value, shape: Shape, slides: Slides) -> bool:
    """Whether the product can read the windows straight from the images, and is quicker for it."""
    taps, channels = math.prod(weights.shape[3:]), x.shape[2]
    is_shifted = x.shape[3:] == shape[3:] and all(slide.stride == 1 for slide in slides)
    is_large = (
        x.size > 0 and shape[0] * math.prod(shape[3:]) >= _LEAST_COLUMNS and channels >= _LEAST_CHANNELS
    )
    return is_shifted and is_large and 1 < taps <= _MOST_TAPS


def _pixels(x: Value) -> Value:
    """Images as `[batch, groups, channels, pixels]`, with no gap between pixels."""
    flat = operand_in_memory(x.reshape((*x.shape[:3], math.prod(x.shape[3:]))))
    return flat if flat.loads[0].layout.stride_bits[-1] == flat.held.bits else flat.stored()


def _taps(lengths: Shape, slides: Slides) -> TapShifts:
    """Each tap's distance in row-major pixels, and the positions at which it falls inside the image."""
    steps = (
        [(tap * slide.dilation - slide.before) * stride for tap in range(slide.size)]
        for slide, stride in zip(slides, row_major(lengths), strict=True)
    )
    shifts = np.array([[sum(each)] for each in itertools.product(*steps)], np.int64)
    visible = exchanged(windows(graph.full(lengths, True, bool_), slides, fill=False), len(slides))
    return TapShifts(constant_array(shifts), visible.reshape((len(shifts), math.prod(lengths))))


def _convolve_by_taps(x: Value, matrix: Value, slides: Slides, dtype: DType, addend: Value | None) -> Value:
    if math.prod(x.shape[3:]) < _LEAST_COLUMNS:  # small images become one, with the batch as its first axis
        result = _convolve_by_taps(x.moveaxis(0, 2)[None], matrix, [Slide(1), *slides], dtype, addend)
        return result[0].moveaxis(2, 0)
    product = matmul(matrix, _pixels(x), dtype, addend=addend, taps=_taps(x.shape[3:], slides))
    return product.unflatten(3, x.shape[3:])


def convolve(x: Value, weights: Value, slides: Slides, dtype: DType, bias: Value | None = None) -> Value:
    """Convolve images with weights, and add a `bias` of `[groups, outputs]`."""
    rank, patches = len(slides), windows(x, slides)
    shape = (*x.shape[:2], weights.shape[1], *patches.shape[3 : 3 + rank])
    if _is_depthwise(weights.shape) and patches.size:
        terms = patches.widened() * _with_positions(weights.widened().in_memory(), rank)[:, :, 0]
        return _biased(tap_sums(terms, rank), bias).labelled(dtype)
    matrix, addend = _matrix(weights), None if bias is None else bias[..., None].in_memory()
    if _suits_taps(x, weights, shape, slides) and takes_taps(matrix, _pixels(x), dtype):
        return _convolve_by_taps(x, matrix, slides, dtype, addend)
    columns = _Columns(shape[0], shape[3:], matrix.shape[0] * matrix.shape[2])
    parts = []
    for block in columns.blocks():
        product = matmul(matrix, columns.of_windows(patches[block]), dtype, addend=addend)
        parts.append(Part(columns.images(product, block, shape[2:3]), itemgetter(block)))
    return assembled(shape, parts) if parts else graph.zeros(shape, dtype)


def convolve_transposed(
    y: Value, weights: Value, slides: Slides, lengths: Shape, dtype: DType, bias: Value | None = None
) -> Value:
    """The gradient of `convolve`'s images, which have these lengths, from that of its result."""
    rank, counts = len(slides), y.shape[3:]
    if all(slide.stride == 1 and slide.before < slide.span for slide in slides):
        # This is a convolution with the kernel reversed, which writes each element once.
        mirrored = [
            slide._replace(before=slide.span - 1 - slide.before, after=length + slide.before - count)
            for slide, length, count in zip(slides, lengths, counts, strict=True)
        ]
        reversed_taps = weights.swapaxes(1, 2)[(..., *[slice(None, None, -1)] * rank)]
        return convolve(y, reversed_taps, mirrored, dtype, bias)
    overlay = Overlay((*y.shape[:2], weights.shape[2], *lengths), slides, counts, computed_in(dtype))
    if weights.shape[1] == 1:
        overlay.add(y.widened()[(..., *[None] * rank)] * _with_positions(weights, rank)[:, 0])
    else:
        matrix = _matrix(weights).swapaxes(1, 2)
        columns = _Columns(y.shape[0], counts, matrix.shape[0] * matrix.shape[1])
        for block in columns.blocks():
            product = matmul(matrix, columns.matrices(y[block]), computed_in(dtype))
            taps = columns.images(product, block, weights.shape[2:])
            overlay.add(exchanged(taps, rank), block)
    return _biased(overlay.total, bias).labelled(dtype)


def weight_gradient(x: Value, y: Value, slides: Slides, dtype: DType) -> Value:
    """The gradient of `convolve`'s weights, from its images and the gradient of its result."""
    rank, counts = len(slides), y.shape[3:]
    patches = windows(x, slides)[(_ALL, _ALL, _ALL, *map(slice, counts))]
    shape = (*y.shape[1:3], x.shape[2], *(slide.size for slide in slides))
    if _is_depthwise(shape):
        terms = patches.widened() * y[(..., *[None] * rank)]
        return graph.sum(terms, (0, *range(3, 3 + rank))).reshape(shape).labelled(dtype)
    depth, wide = math.prod(shape[2:]), computed_in(dtype)
    columns, parts = _Columns(x.shape[0], counts, shape[0] * depth), list[Part]()
    for block in columns.blocks():
        products = matmul(columns.matrices(y[block]), columns.of_windows(patches[block]).swapaxes(2, 3), wide)
        total = products if products.shape[0] == 1 else graph.sum(products, [0])
        parts.append(Part(total.reshape(shape), combine=operator.add if parts else None))
    return (assembled(shape, parts) if parts else graph.zeros(shape, wide)).labelled(dtype)
