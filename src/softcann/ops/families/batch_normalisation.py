"""Batch normalisation and its gradient: whole, and in the steps that several devices take together."""

from softcann import graph
from softcann.dtypes import float32
from softcann.graph import Value
from softcann.ops.checks import expect, expect_shape, is_chip
from softcann.ops.families.arithmetic import BEFORE_950
from softcann.ops.families.normalisation import Results, affine, saved, total, wanted
from softcann.ops.families.reductions import count_along, moments
from softcann.ops.operator import Outputs, operator
from softcann.views import Format


class _Channels:
    """The channel axis of an input: dim 1, or on the 950 the last dim if its format says so."""

    def __init__(self, x: Value) -> None:
        expect(x.ndim >= 2, f"input has shape {list(x.shape)}; expected (N, C, ...).")
        is_last = x.load and x.load.layout.format in (Format.NHWC, Format.NDHWC) and not is_chip(BEFORE_950)
        axis = x.ndim - 1 if is_last else 1
        self.others = tuple(each for each in range(x.ndim) if each != axis)
        self.vector_shape, self.population = (x.shape[axis],), count_along(x, self.others)
        self._shape = tuple(length if each == axis else 1 for each, length in enumerate(x.shape))

    def spread(self, name: str, vector: Value | None, default: float = 0) -> Value:
        """One value for each channel, widened, so that it broadcasts to the input."""
        if vector is None:
            return graph.full((), default, float32).broadcast_to(self._shape)
        expect_shape(name, vector, self.vector_shape)
        return vector.widened().reshape(self._shape)

    def vectors(self, *values: Value) -> Results:
        return tuple(each.reshape(self.vector_shape) for each in values)


def _running(
    channels: _Channels, running: Results, mean: Value, variance: Value, count: Value | int, momentum: Value
) -> Results:
    """The running mean and unbiased variance, moved towards a batch's."""
    news = mean, variance * count / (count - 1)
    return tuple(
        None
        if old is None
        else (channels.spread(name, old) * (1 - momentum) + new * momentum).reshape(old.shape)
        for name, old, new in zip(("runningMean", "runningVar"), running, news, strict=True)
    )


def _normalised(x: Value, weight: Value | None, bias: Value | None, mean: Value, rstd: Value) -> Value:
    channels = _Channels(x)
    scale = (channels.spread("weight", weight, 1) * rstd).stored()
    return affine(x - mean, scale, channels.spread("bias", bias)).labelled(x.dtype)


@operator("BatchNorm")
def batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    training: bool,
    momentum: Value,
    epsilon: Value,
) -> Results:
    """Batch normalisation. Only training writes the running and the saved statistics.

    Unlike PyTorch, it saves the variance in saveInvstd on chips before the 950.
    """
    channels = _Channels(x)
    if not training:
        rstd = graph.rsqrt(channels.spread("runningVar", running_variance, 1) + epsilon)
        y = _normalised(x, weight, bias, channels.spread("runningMean", running_mean), rstd)
        return None, None, y, None, None
    mean, variance = (each.stored() for each in moments(x, channels.others))
    rstd, running = graph.rsqrt(variance + epsilon), (running_mean, running_variance)
    updated = (
        _running(channels, running, mean, variance, channels.population, momentum) if x.size else (None, None)
    )
    kept = channels.vectors(*saved(x, mean, variance if is_chip(BEFORE_950) else rstd))
    return *updated, _normalised(x, weight, bias, mean, rstd), *kept


def _input_gradient(
    gradient: Value, centred: Value, rstd: Value, weight: Value, sums: tuple[Value, ...], count: Value | int
) -> Value:
    """The input's gradient in training. `sums` are those of `_sums`."""
    shift, slope = (sums[0] / count).stored(), (sums[1] / count * rstd * rstd).stored()
    return (gradient - shift - centred * slope) * (rstd * weight).stored()


def _sums(gradient: Value, centred: Value, channels: _Channels) -> tuple[Value, ...]:
    """For each channel, the sum of the gradient, and of its product with the centred input."""
    expect_shape("gradOut", gradient, centred.shape)
    return tuple(
        graph.sum(each, channels.others).stored() for each in (gradient.widened(), gradient * centred)
    )


@operator("BatchNormBackward")
def batch_norm_backward(
    gradient: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    mean: Value | None,
    rstd: Value | None,
    training: bool,
    epsilon: Value,
    mask: tuple[bool, ...],
    *,
    outputs: Outputs,
) -> Results:
    """The gradients of the input, the weight and the bias.

    Unlike PyTorch, it takes saveInvstd for the variance on chips before the 950.
    """
    channels = _Channels(x)
    centred = x - channels.spread(*(("saveMean", mean) if training else ("runningMean", running_mean)))
    spread = channels.spread(*(("saveInvstd", rstd) if training else ("runningVar", running_variance)), 1)
    rstd = spread if training and not is_chip(BEFORE_950) else graph.rsqrt(spread + epsilon)
    weight, sums = channels.spread("weight", weight, 1), _sums(gradient, centred, channels)
    if training:
        for_x = _input_gradient(gradient, centred, rstd, weight, sums, channels.population)
    else:
        for_x = gradient * (rstd * weight).stored()
    return wanted((for_x.labelled(x.dtype), *channels.vectors(sums[1] * rstd, sums[0])), mask, outputs)


@operator("BatchNormStats")
def statistics(x: Value, epsilon: Value) -> Results:
    channels = _Channels(x)
    mean, variance = moments(x, channels.others)
    return channels.vectors(mean, graph.rsqrt(variance + epsilon))


@operator("BatchNormReduce")
def sums_of_powers(x: Value) -> Results:
    axes = _Channels(x).others
    return total(x, axes), total(x * x, axes)


@operator("BatchNormGatherStatsWithCounts")
def pooled_statistics(
    x: Value,
    means: Value,
    rstds: Value,
    running_mean: Value | None,
    running_variance: Value | None,
    momentum: Value,
    epsilon: Value,
    counts: Value,
) -> Results:
    """The statistics of a whole batch, from a row of them for each of its parts."""
    for name, each in (("mean", means), ("invstd", rstds)):
        expect_shape(name, each, (counts.size, *_Channels(x).vector_shape))
    counts, rstds = counts.widened().reshape((counts.size, 1)), rstds.widened()
    count = graph.sum(counts, [0])
    mean = graph.sum(means * counts, [0]) / count
    squares = (1 / (rstds * rstds) - epsilon + (means - mean) * (means - mean)) * counts
    variance, channels = graph.sum(graph.where(counts == 0, 0, squares), [0]) / count, _Channels(means)
    updated = _running(channels, (running_mean, running_variance), mean, variance, count, momentum)
    return *updated, *channels.vectors(mean, graph.rsqrt(variance + epsilon))


@operator("BatchNormElemt")
def normalise(
    x: Value, weight: Value | None, bias: Value | None, mean: Value, rstd: Value, epsilon: Value
) -> Value:
    """Normalise with given statistics. `invstd` already includes `eps`."""
    channels = _Channels(x)
    return _normalised(x, weight, bias, channels.spread("mean", mean), channels.spread("invstd", rstd))


@operator("BatchNormReduceBackward")
def gradient_sums(
    gradient: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Value | None,
    for_x: bool,
    for_weight: bool,
    for_bias: bool,
    *,
    outputs: Outputs,
) -> Results:
    channels = _Channels(x)
    plain, weighted = _sums(gradient, x - channels.spread("mean", mean), channels)
    results = channels.vectors(plain, weighted, weighted * channels.spread("invstd", rstd), plain)
    return wanted(results, (for_x, for_x, for_weight, for_bias), outputs)


@operator("BatchNormElemtBackward")
def normalise_backward(
    gradient: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Value | None,
    plain: Value,
    weighted: Value,
    counts: Value,
) -> Value:
    expect_shape("gradOut", gradient, x.shape)
    spread, count = _Channels(x).spread, total(counts, counts.axes(()))
    centred, sums = x - spread("mean", mean), (spread("sumDy", plain), spread("sumDyXmu", weighted))
    result = _input_gradient(
        gradient, centred, spread("invstd", rstd), spread("weight", weight, 1), sums, count
    )
    return result.labelled(x.dtype)
