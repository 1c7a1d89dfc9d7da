"""Operators that CANN does not have: scaled formats, and casts with a chosen rounding.

They share the binder and the cache of plans with CANN's operators, but have no C function and know no chip.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from softcann import graph, quantisation
from softcann.chips import Facts
from softcann.dtypes import DType, float32, uint64
from softcann.graph import Value
from softcann.ops.checks import expect, expect_shape
from softcann.ops.families.random import random_bits
from softcann.ops.operator import Operator
from softcann.quantisation import Block, Parts, Rounding, Scheme, rounded_for
from softcann.quantisation.scales import LEAST_TENSOR_SCALE
from softcann.views import Layout

_FLOATS = "float16 bfloat16 float32 float64"
_REALS = f"{_FLOATS} fp8 fp4 ints int4"
_ROUNDING_OFFSET = 2**64 - 1  # far from the random operators' offsets, whose values may be what is rounded


@dataclass(frozen=True, eq=False)
class Extension(Operator):
    """An operator that carries its own row of data."""

    row: Facts = field(kw_only=True)

    @property
    def facts(self) -> Facts:
        return self.row


def _extension(
    name: str, body: Callable[..., Any], parameters: str, dtypes: dict[str, str], **row: str
) -> Extension:
    lists = {names: {"none": accepted} for names, accepted in dtypes.items()}
    facts = Facts(
        {"header": "", "from": "", "parameters": parameters, "outputs": "out", "dtypes": lists} | row
    )
    return Extension(name, body, row=facts)


def _random(x: Value, rounding: Rounding | None, seed: Value) -> Value | None:
    """Random bits for each element if the rounding is stochastic, and otherwise None."""
    if rounding is not Rounding.STOCHASTIC:
        return None
    return random_bits(x.shape, seed, graph.full((), _ROUNDING_OFFSET, uint64))


def _cast(x: Value, dtype: DType, rounding: Rounding, seed: Value, *, out: Layout | None) -> Value:
    expect(not out or out.dtype is dtype, f"out is not {dtype}, which the result is. Make the two agree.")
    return rounded_for(x, dtype, rounding, _random(x, rounding, seed))


class Request(NamedTuple):
    """A quantisation scheme as a caller gives it: with the axes that its block's lengths lie along."""

    scheme: Scheme
    axes: tuple[int, ...]

    def block_of(self, rank: int) -> tuple[int | None, ...]:
        """A block's length along every axis of a tensor. A 0-d tensor is one block."""
        if self.scheme.block is None or not rank:
            return (None,) * rank
        lengths = dict(zip((axis % rank for axis in self.axes), self.scheme.block, strict=True))
        return tuple(lengths.get(axis, 1) for axis in range(rank))

    def for_tensor(self, x: Value) -> Scheme:
        if self.axes:
            x.axes(self.axes, "axis")
        return replace(self.scheme, block=self.block_of(x.ndim))


def _given_scale(tensor_scale: Value | None) -> Value | None:
    if tensor_scale is None:
        return None
    scale = tensor_scale.converted(float32)
    graph.require(
        (scale >= LEAST_TENSOR_SCALE) & (scale < math.inf),
        "tensor_scale is {}; expected a finite float32 of at least 2^-120.",
        tensor_scale,
    )
    return scale


def _quantize(x: Value, request: Request, seed: Value, tensor_scale: Value | None) -> Parts:
    scheme = request.for_tensor(x)
    return quantisation.quantise(x, scheme, _given_scale(tensor_scale), _random(x, scheme.rounding, seed))


def _fake_quantize(x: Value, request: Request, seed: Value, tensor_scale: Value | None) -> Value:
    scheme = request.for_tensor(x)
    values = quantisation.round_trip(x, scheme, _given_scale(tensor_scale), _random(x, scheme.rounding, seed))
    return values.labelled(x.dtype)


def _dequantize(codes: Value, scales: Value, tensor_scale: Value | None, block: Block, dtype: DType) -> Value:
    expect_shape("scales", scales, quantisation.grid_shape(codes.shape, block))
    if tensor_scale is not None:
        expect_shape("tensor_scale", tensor_scale, ())
    return quantisation.decode(codes, scales, block, tensor_scale).labelled(dtype)


_QUANTISING = "aclTensor *x, object request, uint64_t seed, aclScalar *tensor_scale"

ROUNDING_CAST = replace(
    _extension(
        "cast",
        _cast,
        "aclTensor *x, aclDataType dtype, object rounding, uint64_t seed, aclTensor *out",
        {"x": f"{_REALS} bool uint1 float8_e8m0", "dtype": _REALS},
    ),
    casts_freely=True,
)
SATURATING_ROUNDING_CAST = replace(ROUNDING_CAST, saturates=True)
QUANTIZE = _extension(
    "quantize",
    _quantize,
    f"{_QUANTISING}, aclTensor *codes, aclTensor *scales, aclTensor *scale_of_tensor",
    {"x": _FLOATS, "tensor_scale": _REALS},
    outputs="codes scales scale_of_tensor",
    optional="scale_of_tensor",
)
FAKE_QUANTIZE = _extension(
    "fake_quantize",
    _fake_quantize,
    f"{_QUANTISING}, aclTensor *out",
    {"x out": _FLOATS, "tensor_scale": _REALS},
)
DEQUANTIZE = _extension(
    "dequantize",
    _dequantize,
    "aclTensor *codes, aclTensor *scales, aclTensor *tensor_scale, object block, aclDataType dtype, "
    "aclTensor *out",
    {"codes": _REALS, "scales tensor_scale": f"{_FLOATS} fp8 float8_e8m0", "dtype out": _FLOATS},
)
