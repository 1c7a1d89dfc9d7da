"""Random operators. They keep no state: an element depends on the seed, the offset and its position."""

import math

from softcann import graph
from softcann.dtypes import DType, bool_, float32, float64, int64, uint64
from softcann.graph import Value
from softcann.graph.promotion import is_inexact
from softcann.kernels import elementary, philox
from softcann.ops.checks import expect, is_chip
from softcann.ops.families.arithmetic import BEFORE_950
from softcann.ops.families.searching import insertion_places
from softcann.ops.families.sorting import order
from softcann.ops.operator import operator
from softcann.views import Layout, Shape


def random_bits(shape: Shape, seed: Value, offset: Value) -> Value:
    """64 random bits for each element, from Philox."""
    counters = graph.arange(math.prod(shape), uint64).reshape(shape)
    return graph.on_codes(
        philox.random_bits, [counters, offset.converted(uint64), seed.converted(uint64)], uint64
    )


def unit_uniform(shape: Shape, seed: Value, offset: Value, dtype: DType = float32) -> Value:
    """Uniform on [0, 1), in float32 or float64."""
    return graph.on_codes(philox.unit_interval, [random_bits(shape, seed, offset)], dtype, dtype)


def _drawn_in(dtype: DType) -> DType:
    return float32 if dtype.bits <= 32 and not dtype.is_integer else float64


def _centred_uniform(shape: Shape, seed: Value, offset: Value, dtype: DType) -> Value:
    """Uniform on (-1, 1), symmetric, and never 0."""
    half_step = 2.0 ** -(dtype.mantissa_bits + 1)
    return unit_uniform(shape, seed, offset, dtype) * 2 - 1 + half_step


def _exponential(shape: Shape, seed: Value, offset: Value, dtype: DType) -> Value:
    """Exponential variates with the mean 1, which are never 0 or infinite."""
    return -graph.log(abs(_centred_uniform(shape, seed, offset, dtype)))


def require_probability(p: Value, name: str) -> None:
    graph.require((p >= 0) & (p <= 1), f"{name} holds {{}}; expected a probability, from 0 to 1.", p)


@operator("InplaceUniform", overwrites=True, casts_freely=True)
def uniform(x: Value, low: Value, high: Value, seed: Value, offset: Value) -> Value:
    graph.require(low <= high, "from is {}, which is above `to` or is NaN. Pass them in rising order.", low)
    share = unit_uniform(x.shape, seed, offset, _drawn_in(x.dtype))
    drawn = low + share * (high - low)
    if x.dtype.is_integer:
        return graph.to_integral(drawn, "floor").converted(x.dtype)
    # Rounding may reach the upper end, which is left out.
    rounded = drawn.converted(x.dtype)
    return graph.where(rounded >= high.converted(x.dtype), low.converted(x.dtype), rounded).labelled(x.dtype)


@operator("NormalFloatFloat", "NormalFloatTensor", "NormalTensorFloat", "NormalTensorTensor")
def normal(mean: Value, deviation: Value, seed: Value, offset: Value, *, out: Layout) -> Value:
    """Normal variates, by the inverse CDF. In float32 that reaches 5.4 standard deviations."""
    graph.require(deviation >= 0, "std holds {}; expected 0 or more.", deviation)
    share = _centred_uniform(out.shape, seed, offset, _drawn_in(out.dtype))
    return (mean + graph.mapped(elementary.erfinv, share) * math.sqrt(2) * deviation).converted(out.dtype)


@operator("InplaceNormal", overwrites=True)
def normal_in_place(
    x: Value, mean: Value, deviation: Value, seed: Value, offset: Value, *, out: Layout
) -> Value:
    """Fill with normal variates.

    Unlike PyTorch, it fills integers too, dropping the fraction.
    """
    return normal(mean, deviation, seed, offset, out=out)


@operator("SimThreadExponential", overwrites=True)
def exponential(x: Value, count: int, rate: Value, seed: Value, offset: Value) -> Value:
    expect(count == x.size, f"count is {count}; expected the number of elements, {x.size}.")
    graph.require(rate > 0, "lambda is {}; expected more than 0.", rate)
    return (_exponential(x.shape, seed, offset, _drawn_in(x.dtype)) / rate).labelled(x.dtype)


@operator("InplaceBernoulli", "InplaceBernoulliTensor", overwrites=True)
def bernoulli(x: Value, p: Value, seed: Value, offset: Value) -> Value:
    """Fill with 1 at the probability `p`, and otherwise with 0.

    Unlike PyTorch, it does not broadcast a tensor of probabilities, but takes them in row-major order.

    CANN leaves the result undefined where they run out, so a tensor with too few is refused.
    """
    require_probability(p, "prob")
    expect(
        p.size == 1 or p.size >= x.size, f"prob has {p.size} elements; expected {x.size}. Expand it first."
    )
    p = p.reshape(()) if p.size == 1 else p.reshape((p.size,))[: x.size].reshape(x.shape)
    return (unit_uniform(x.shape, seed, offset, float64) < p).converted(x.dtype)


def _whole_numbers(x: Value, low: Value, count: Value, seed: Value, offset: Value) -> Value:
    steps = random_bits(x.shape, seed, offset) % count
    return (steps.reinterpreted(int64) + low).converted(x.dtype)


@operator("InplaceRandom", overwrites=True)
def whole_numbers(x: Value, low: Value, high: Value, seed: Value, offset: Value) -> Value:
    """Fill with uniform whole numbers from `low` up to, but not including, `high`.

    Unlike PyTorch, on chips before the 950 it rounds to a bool, so that 0 to 1 gives both values.
    """
    graph.require(low < high, "from is {}, which is not below `to`. Pass them in rising order.", low)
    high = graph.maximum(high, 2) if x.dtype is bool_ and is_chip(BEFORE_950) else high
    return _whole_numbers(x, low, (high - low).reinterpreted(uint64), seed, offset)


def _largest_whole(dtype: DType) -> int:
    """The largest N such that a dtype holds every whole number from 0 to N."""
    if is_inexact(dtype):
        return 2 << (dtype.part or dtype).mantissa_bits
    return 1 if dtype is bool_ else dtype.integer_range[1]


@operator("InplaceRandomWithoutFromTo", overwrites=True)
def any_whole_numbers(x: Value, seed: Value, offset: Value) -> Value:
    count = graph.full((), min(_largest_whole(x.dtype) + 1, 2**63), uint64)
    return _whole_numbers(x, graph.full((), 0, int64), count, seed, offset)


@operator("Randperm")
def permutation(length: int, seed: Value, offset: Value, *, out: Layout) -> Value:
    most = _largest_whole(out.dtype) + 1
    expect(
        0 <= length <= most,
        f"n is {length}; expected 0 to {most}, past which {out.dtype} would repeat numbers.",
    )
    return order(random_bits((length,), seed, offset), 0, length)


@operator("Multinomial")
def multinomial(weights: Value, count: int, replaces: bool, seed: Value, offset: Value) -> Value:
    expect(weights.ndim in (1, 2), f"self has shape {list(weights.shape)}; expected (C) or (N, C).")
    axis, classes = weights.ndim - 1, weights.shape[-1]
    most = math.inf if replaces and classes else classes
    expect(0 < count <= most, f"numsamples is {count}; expected 1 to {most}.")
    graph.require(
        (weights >= 0) & (weights < math.inf), "self holds {}; expected finite weights, 0 or more.", weights
    )
    graph.require(graph.any(weights, [axis]), "a row of self is all zeros. Give some class a weight.")
    if count > 1 and not replaces:
        # Each class draws an exponential time with its weight as the rate, and the earliest are taken.
        return order(_exponential(weights.shape, seed, offset, float64) / weights, axis, count)
    ends = graph.cumsum(weights.converted(float64), axis).stored()
    points = unit_uniform((*weights.shape[:-1], count), seed, offset, float64) * ends[..., -1:]
    return insertion_places(ends, points, right=True)


@operator("InplaceRReluWithNoise")
def random_relu_in_place(
    x: Value, noise: Value, low: Value, high: Value, training: bool, seed: Value, offset: Value
) -> tuple[Value, Value | None]:
    """Leaky ReLU with a random slope for each element, which training keeps in `noise`.

    Outside training, the slope is the mean of the bounds.
    """
    graph.require(low <= high, "lower is {}, which is above upper or is NaN. Pass them in rising order.", low)
    if not training:
        return graph.where(x > 0, x, x * ((low + high) / 2)), None
    expect(noise.size >= x.size, f"noise has {noise.size} elements; expected at least self's {x.size}.")
    drawn = low + unit_uniform(x.shape, seed, offset, _drawn_in(x.dtype)) * (high - low)
    slopes = graph.where(x <= 0, drawn, 1).converted(x.dtype).stored()
    rest = noise.reshape((noise.size,))[x.size :]
    return x * slopes, graph.concatenate([slopes.reshape((x.size,)), rest], 0).reshape(noise.shape)


@operator("RReluWithNoise")
def random_relu(
    x: Value, noise: Value, low: Value, high: Value, training: bool, seed: Value, offset: Value
) -> tuple[Value | None, Value]:
    y, slopes = random_relu_in_place(x, noise, low, high, training, seed, offset)
    return slopes, y
