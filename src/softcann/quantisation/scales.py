"""Element functions that choose scales from blocks' largest magnitudes, and apply them.

A largest magnitude that is infinite or NaN gives a NaN scale. For a block whose largest magnitude is 7, in
E2M1 with its peak of 6:

    rule    scale                        7 becomes
    ratio   7 / 6                        6 * (7 / 6)
    floor   2^(2 - 2) = 1, E8M0 127      6 * 1, clipped
    ceil    7 / 6 up to 2, E8M0 128      4 * 2, since 3.5 ties to even
"""

import math

from softcann import graph
from softcann.dtypes import DType, float8_e8m0, float32
from softcann.graph import Value
from softcann.kernels.vector import U8, Vector, where
from softcann.quantisation.schemes import ScaleRule, Scheme

_MANTISSA_BITS = float32.mantissa_bits
_MANTISSA_MASK = (1 << _MANTISSA_BITS) - 1
_INFINITY = float32.largest_code + 1  # as float32 bits
_LEAST_E8M0 = 1 << (_MANTISSA_BITS - 1)  # 2^-127 as float32 bits, where it is subnormal
_E8M0_NAN = 0xFF
# Encoding computes 1 / tensor scale / block scale. A block scale is at least 2^-6, so this keeps it finite.
LEAST_TENSOR_SCALE = 2.0**-120


def _least_normal(dtype: DType) -> float:
    return 2.0 ** (1 - dtype.bias)


def _greatest_scale(scheme: Scheme) -> float:
    """The largest scale whose product with the peak is finite in float32."""
    mantissa, exponent = math.frexp(float32.largest / scheme.peak)
    precision = _MANTISSA_BITS + 1
    rounded_down = math.ldexp(math.floor(math.ldexp(mantissa, precision)), exponent - precision)
    return min(rounded_down, scheme.scale.largest)


def _bounded(ratio: Vector, largest: Vector, least: float, greatest: float, of_zeros: float) -> Vector:
    """Clamps a scale to [least, greatest]. A block of zeros gets `of_zeros`, and a non-finite one NaN."""
    scale = where(largest.equals(0), of_zeros, ratio.at_least(least).at_most(greatest))
    return where(largest < math.inf, scale, math.nan)


def _floor_code(largest: Vector, peak_exponent: int) -> Vector:
    """The E8M0 code under the floor rule, from the bits of a float32 largest magnitude."""
    # E8M0 has float32's bias, so float32's exponent field is already an E8M0 code.
    code = ((largest.as_signed() >> _MANTISSA_BITS) - peak_exponent).at_least(0)
    return where(largest < _INFINITY, code, _E8M0_NAN).to(U8)


def _ceiling_code(ratio: Vector, largest: Vector) -> Vector:
    """The E8M0 code of the least power of two that is at least `ratio`. Both arguments are float32 bits."""
    # Adding the mask carries into the exponent field unless the ratio is a power of two.
    code = ((ratio + _MANTISSA_MASK) >> _MANTISSA_BITS).at_most(_E8M0_NAN - 1)
    code = where(ratio <= _LEAST_E8M0, 0, code)
    return where(largest < _INFINITY, code, _E8M0_NAN).to(U8)


def _reciprocal_code(code: Vector) -> Vector:
    """The E8M0 code of 1 / scale. NaN's code, 255, wraps round to itself."""
    return 2 * float8_e8m0.bias - code


def tensor_scale_for(largest: Value, scheme: Scheme) -> Value:
    """NVFP4's float32 tensor scale. It gives the tensor's largest block the largest block scale."""
    ratio = largest / (scheme.peak * scheme.scale.largest)
    return graph.mapped(_bounded, ratio, largest, parameters=(LEAST_TENSOR_SCALE, math.inf, 1.0))


def block_scales(largest: Value, scheme: Scheme, tensor_scale: Value | None = None) -> Value:
    """The scales, in their own dtype, of blocks with these float32 largest magnitudes."""
    if scheme.rule is ScaleRule.FLOOR:
        return graph.on_codes(_floor_code, [largest], float8_e8m0, math.frexp(scheme.peak)[1] - 1)
    ratio = largest / scheme.peak
    if scheme.rule is ScaleRule.CEIL:
        return graph.on_codes(_ceiling_code, [ratio, largest], float8_e8m0)
    # Loaders divide by scales and may flush subnormals, so none is zero or subnormal.
    least, of_zeros = _least_normal(scheme.scale), 1.0
    if tensor_scale is not None:
        ratio, of_zeros = ratio / tensor_scale, least
        largest = graph.where(graph.is_nan(tensor_scale), tensor_scale, largest)
    bounds = least, _greatest_scale(scheme), of_zeros
    return graph.mapped(_bounded, ratio, largest, parameters=bounds).converted(scheme.scale)


def scaled_down(x: Value, scales: Value, tensor_scale: Value | None = None) -> Value:
    """Divides values by their scales, in float32."""
    wide = x.held_in(float32).labelled(float32)
    if tensor_scale is not None:  # in torchao's order, since each step rounds
        return wide * (1 / tensor_scale / scales.converted(float32))
    if scales.dtype is float8_e8m0:  # its reciprocal is exact
        return wide * graph.on_codes(_reciprocal_code, [scales], float8_e8m0).converted(float32)
    return wide / scales.converted(float32)


def scaled_up(elements: Value, scales: Value, tensor_scale: Value | None = None) -> Value:
    """Multiplies elements by their scales. Each product rounds to float32, as in PyTorch."""
    factors = scales.converted(float32)
    if tensor_scale is not None:
        factors = factors * tensor_scale.converted(float32)
    return elements.converted(float32) * factors
