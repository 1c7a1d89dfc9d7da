"""The gradients of the activation functions. Each takes the gradient of the result first."""

import math

from softcann import graph
from softcann.graph import Value
from softcann.ops.checks import expect, expect_shape, fitted
from softcann.ops.families.activations import (
    FAST_GELU_SLOPE,
    SELU_ALPHA,
    SELU_SCALE,
    mish_gate,
    per_channel,
)
from softcann.ops.operator import Outputs, Scalar, elementwise, operator

_GELU_LINEAR = math.sqrt(8 / math.pi)  # the tanh formula is x * sigmoid(linear * x + cubic * x^3)
_GELU_CUBIC = _GELU_LINEAR * 0.044715


@elementwise("SigmoidBackward", floats=True)
def sigmoid_gradient(gradient: Value, y: Value) -> Value:
    slope = y * (1 - y)
    return gradient * (graph.complex_from(slope.real, -slope.imag) if y.dtype.part else slope)


@elementwise("TanhBackward", floats=True)
def tanh_gradient(gradient: Value, y: Value) -> Value:
    return gradient * (1 - y * y)


def _gated_slope(argument: Value, growth: Value) -> Value:
    """The derivative of x * sigmoid(argument), where `growth` is x times the argument's derivative."""
    tail = graph.sigmoid(-abs(argument))  # the lesser of the gate and 1 - gate, so that nothing cancels
    return graph.where(argument > 0, 1 - tail, tail) + tail * (1 - tail) * growth


@elementwise("SiluBackward", floats=True)
def silu_gradient(gradient: Value, x: Value) -> Value:
    return gradient * _gated_slope(x, x)


@elementwise("FastGeluBackward", floats=True)
def fast_gelu_gradient(gradient: Value, x: Value) -> Value:
    return silu_gradient(gradient, x * FAST_GELU_SLOPE)


@elementwise("GeluBackward", floats=True)
def gelu_tanh_gradient(gradient: Value, x: Value) -> Value:
    """The gradient of Gelu.

    Unlike PyTorch, it is always the tanh formula's, as Gelu is.
    """
    x = graph.minimum(graph.maximum(x, -30), 30)  # the slope is 0 or 1 by then, and the cube stays finite
    cubic = x * x * _GELU_CUBIC
    return gradient * _gated_slope(x * (cubic + _GELU_LINEAR), x * (cubic * 3 + _GELU_LINEAR))


@elementwise("GeluBackwardV2", floats=True)
def gelu_gradient(gradient: Value, x: Value, approximate: str) -> Value:
    expect(approximate in ("none", "tanh"), f"approximate is {approximate!r}; expected 'none' or 'tanh'.")
    if approximate == "tanh":
        return gelu_tanh_gradient(gradient, x)
    density = graph.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return gradient * (graph.erf(x * math.sqrt(0.5)) * 0.5 + 0.5 + x * density)


@operator("ThresholdBackward")
def threshold_gradient(gradient: Value, x: Value, limit: Value) -> Value:
    return graph.where(x <= limit.converted(x.dtype), 0, gradient)


@elementwise("LeakyReluBackward", floats=True)
def leaky_relu_gradient(gradient: Value, x: Value, slope: Value, is_result: bool) -> Value:
    if is_result:
        message = "negativeSlope is {}, so the result does not show the input's sign. Pass the input as self."
        graph.require(slope >= 0, message, slope)
    return graph.where(x > 0, gradient, gradient * slope)


@operator("PreluBackward")
def prelu_gradients(gradient: Value, x: Value, weight: Value, *, outputs: Outputs) -> tuple[Value, Value]:
    expect_shape("gradOutput", gradient, x.shape)
    slope = per_channel(weight, x)
    shared = [axis for axis, length in enumerate(slope.shape) if length == 1]
    of_weight = graph.sum(graph.where(x > 0, 0, gradient * x), shared).reshape(weight.shape)
    return leaky_relu_gradient(gradient, x, slope, is_result=False), fitted(of_weight, outputs[1])


@elementwise("EluBackward", floats=True)
def elu_gradient(
    gradient: Value, alpha: Value, scale: Value, input_scale: Value, is_result: bool, x: Value
) -> Value:
    if is_result:
        message = "alpha is {}, so the result does not show the input's sign. Pass the input as selfOrResult."
        graph.require(alpha >= 0, message, alpha)
    below = x + alpha * scale if is_result else alpha * scale * graph.exp(x * input_scale)
    return gradient * graph.where(x <= 0, below * input_scale, scale)


@elementwise("SeluBackward", floats=True, casts_freely=True)
def selu_gradient(gradient: Value, y: Value) -> Value:
    _, alpha, scale, one = graph.promoted(y, SELU_ALPHA, SELU_SCALE, 1)
    return elu_gradient(gradient, alpha, scale, one, is_result=True, x=y)


@elementwise("HardtanhBackward", floats=True)
def hardtanh_gradient(gradient: Value, x: Value, low: Value, high: Value) -> Value:
    return graph.where((x <= low.rounded()) | (x >= high.rounded()), 0, gradient)


@elementwise("HardsigmoidBackward", floats=True)
def hardsigmoid_gradient(gradient: Value, x: Value) -> Value:
    return graph.where(abs(x) < 3, gradient / 6, 0)


def _hardswish_slope(x: Value, is_outside: Value) -> Value:
    return graph.where(is_outside, x > 0, x / 3 + 0.5)


@elementwise("HardswishBackward", floats=True)
def hardswish_gradient(gradient: Value, x: Value) -> Value:
    """The gradient of Hardswish.

    Unlike PyTorch, the slope at -3 and at 3 is the parabola's. HardswishBackwardV2 has 0 and 1.
    """
    return gradient * _hardswish_slope(x, abs(x) > 3)


@elementwise("HardswishBackwardV2", floats=True)
def hardswish_gradient_v2(gradient: Value, x: Value) -> Value:
    return gradient * _hardswish_slope(x, abs(x) >= 3)


@elementwise("HardshrinkBackward", "SoftshrinkBackward", floats=True)
def shrink_gradient(gradient: Value, x: Value, limit: Value) -> Value:
    return graph.where(abs(x) <= limit.rounded(), 0, gradient)


@elementwise("SoftplusBackward", floats=True)
def softplus_gradient(gradient: Value, x: Value, beta: Value, limit: Value) -> Value:
    return graph.where(x * beta > limit, gradient, gradient * graph.sigmoid(x * beta))


@elementwise("MishBackward", floats=True)
def mish_gradient(gradient: Value, x: Value) -> Value:
    gate = mish_gate(x)
    return gradient * (gate + x * graph.sigmoid(x) * (1 - gate * gate))


@elementwise("LogSigmoidBackward", floats=True)
def log_sigmoid_gradient(gradient: Value, x: Value, buffer: Scalar | None) -> Value:
    return gradient * graph.sigmoid(-x)
