"""Activation functions. `activation_gradients` has their derivatives."""

from softcann import graph
from softcann.graph import Value
from softcann.kernels import elementary
from softcann.ops.checks import expect
from softcann.ops.families.elementary import expm1
from softcann.ops.families.selection import clamp
from softcann.ops.operator import elementwise, operator

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
FAST_GELU_SLOPE = 1.702


@elementwise("Sigmoid", "InplaceSigmoid", "ForeachSigmoid", floats=True)
def sigmoid(x: Value) -> Value:
    return graph.sigmoid(x)


@elementwise("Silu", floats=True)
def silu(x: Value) -> Value:
    return graph.mapped(elementary.silu, x)


def is_tanh_form(approximate: int) -> bool:
    expect(approximate in (0, 1), f"approximate is {approximate}; expected 0 for erf or 1 for tanh.")
    return approximate == 1


@elementwise("GeluV2", floats=True)
def gelu(x: Value, approximate: int) -> Value:
    return graph.mapped(elementary.gelu_tanh if is_tanh_form(approximate) else elementary.gelu, x)


@elementwise("Gelu", floats=True)
def gelu_tanh(x: Value) -> Value:
    """Gelu by the tanh approximation.

    Unlike PyTorch, it always uses the tanh formula, which is up to 5e-4 from the one with erf.
    """
    return gelu(x, approximate=1)


@elementwise("FastGelu", floats=True)
def fast_gelu(x: Value) -> Value:
    return x * graph.sigmoid(x * FAST_GELU_SLOPE)


@operator("Relu", "InplaceRelu")
def relu(x: Value) -> Value:
    return graph.where(x < 0, 0, x)


@operator("Threshold", "InplaceThreshold")
def threshold(x: Value, limit: Value, value: Value) -> Value:
    return graph.where(x <= limit.converted(x.dtype), value.converted(x.dtype), x)


@elementwise("LeakyRelu", "InplaceLeakyRelu", floats=True)
def leaky_relu(x: Value, slope: Value) -> Value:
    return graph.where(x > 0, x, x * slope)


def per_channel(weight: Value, x: Value) -> Value:
    """Prelu's weights, of any shape, reshaped to broadcast along x's dim 1."""
    channels = x.shape[1] if x.ndim > 1 else 1
    expect(
        weight.size in (1, channels),
        f"weight has {weight.size} elements; expected 1, or one for each of the {channels} channels.",
    )
    return weight.reshape([weight.size if axis == 1 else 1 for axis in range(x.ndim)])


@elementwise("Prelu", floats=True)
def prelu(x: Value, weight: Value) -> Value:
    return leaky_relu(x, per_channel(weight, x))


@elementwise("Elu", "InplaceElu", floats=True)
def elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return graph.where(x > 0, x, expm1(x * input_scale) * alpha) * scale


@elementwise("Celu", "InplaceCelu", floats=True)
def celu(x: Value, alpha: Value) -> Value:
    graph.require(alpha != 0, "alpha is 0, and Celu divides by it. Pass another value.")
    return graph.where(x > 0, x, expm1(x / alpha) * alpha)


@elementwise("Selu", "InplaceSelu", floats=True, casts_freely=True)
def selu(x: Value) -> Value:
    return elu(x, *graph.promoted(x, SELU_ALPHA, SELU_SCALE, 1)[1:])


@operator("Hardtanh", "InplaceHardtanh")
def hardtanh(x: Value, low: Value, high: Value) -> Value:
    return clamp(x, low.converted(x.dtype), high.converted(x.dtype))


@elementwise("Hardsigmoid", "InplaceHardsigmoid", floats=True, casts_freely=True)
def hardsigmoid(x: Value) -> Value:
    return graph.minimum(graph.maximum(x + 3, 0), 6) / 6


@elementwise("Hardswish", "InplaceHardswish", floats=True)
def hardswish(x: Value) -> Value:
    return x * hardsigmoid(x)


@elementwise("Hardshrink", floats=True)
def hardshrink(x: Value, limit: Value) -> Value:
    return graph.where(abs(x) <= limit.rounded(), 0, x)


@elementwise("Softshrink", floats=True)
def softshrink(x: Value, limit: Value) -> Value:
    graph.require(limit >= 0, "lambd is {}; expected 0 or more.", limit)
    return x - clamp(x, -limit, limit)


@elementwise("Softplus", floats=True)
def softplus(x: Value, beta: Value, limit: Value) -> Value:
    return graph.where(x * beta > limit, x, graph.mapped(elementary.softplus, x * beta) / beta)


def mish_gate(x: Value) -> Value:
    """tanh(softplus(x)), from one exponential. Above 20 it rounds to 1."""
    power = graph.exp(graph.minimum(x, 20))
    excess = power * (power + 2)
    return excess / (excess + 2)


@elementwise("Mish", "InplaceMish", floats=True)
def mish(x: Value) -> Value:
    return x * mish_gate(x)


@elementwise("LogSigmoid", floats=True)
def log_sigmoid(x: Value) -> Value:
    return -graph.mapped(elementary.softplus, -x)


@elementwise("LogSigmoidForward", floats=True)
def log_sigmoid_with_buffer(x: Value) -> tuple[Value, None]:
    """LogSigmoid, with the buffer that PyTorch's signature has.

    Unlike PyTorch on a CPU, it leaves `buffer` unwritten, and the gradient does not read it.
    """
    return log_sigmoid(x), None
