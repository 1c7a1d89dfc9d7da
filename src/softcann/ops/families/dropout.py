"""Dropout. A mask has a bit for each element, lowest first, in blocks of 128. A 1 keeps the element."""

import math

import numpy as np

from softcann import graph
from softcann.dtypes import DType, uint1, uint8
from softcann.graph import Value
from softcann.graph.values import loaded
from softcann.ops.checks import expect, fitted
from softcann.ops.families.random import require_probability, unit_uniform
from softcann.ops.operator import Outputs, operator
from softcann.views import Layout, Shape, strided


def _mask_bytes(shape: Shape) -> int:
    return -(-math.prod(shape) // 128) * 16


def mask_bits(mask: Value, count: int) -> Value:
    """The first `count` bits of a uint8 tensor, as a uint1 vector that reads them in place."""
    source, layout, _ = (mask if mask.load and mask.load.layout.is_contiguous else mask.stored()).loads[0]
    return loaded(source, strided(uint1, (count,)).restrided((count,), (1,), layout.offset_bits))


def _is_kept(mask: Value, shape: Shape) -> Value:
    needed = _mask_bytes(shape)
    expect(mask.size == needed, f"mask has {mask.size} bytes; shape {list(shape)} needs {needed}.")
    return graph.truth(mask_bits(mask.converted(uint8), math.prod(shape))).reshape(shape)


@operator("DropoutGenMask")
def new_mask(shape: Shape, p: Value, seed: Value, offset: Value, *, out: Layout | None) -> Value:
    """A random mask for a shape, in which each element is dropped with the probability `prob`."""
    expect(min(shape, default=0) >= 0, f"shape is {list(shape)}; expected no negative dim.")
    require_probability(p, "prob")
    keeps = unit_uniform((_mask_bytes(shape), 8), seed, offset) >= p
    place_values = graph.constant_array(1 << np.arange(8, dtype=np.uint8))
    return fitted(graph.sum(keeps.converted(uint8) * place_values, [1]).squeeze([1]), out)


@operator("DropoutGenMaskV2")
def new_mask_for(
    shape: Shape, p: Value, seed: Value, offset: Value, dtype: DType, *, out: Layout | None
) -> Value:
    """`new_mask`, with `prob` rounded to a dtype first."""
    require_probability(p, "prob")
    return new_mask(shape, p.converted(dtype), seed, offset, out=out)


@operator("DropoutDoMask")
def apply_mask(x: Value, mask: Value, p: Value) -> Value:
    """Drop by a mask, and scale up the rest. A `prob` of 0 keeps all and 1 drops all, whatever the mask."""
    require_probability(p, "prob")
    return graph.where((_is_kept(mask, x.shape) | (p == 0)) & (p < 1), x * (1 / (1 - p)), 0)


@operator("DropoutV3")
def dropout(
    x: Value, noise_shape: Value | None, p: Value, seed: Value, offset: Value, *, outputs: Outputs
) -> tuple[Value, Value]:
    expect(noise_shape is None, "optionalNoiseShape is reserved by CANN, and not supported. Pass null.")
    mask = new_mask(x.shape, p, seed, offset, out=outputs[1]).stored()
    return apply_mask(x, mask, p), mask


@operator("DropoutV3Grad")
def dropout_backward(gradient: Value, mask: Value, scale: Value) -> Value:
    return gradient * _is_kept(mask, gradient.shape) * scale
