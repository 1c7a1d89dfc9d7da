"""Quantising a tensor to codes and scales, and decoding them."""

from typing import NamedTuple

from softcann import graph
from softcann.chips import CastRule
from softcann.dtypes import float32
from softcann.graph import Value
from softcann.kernels.rounding import Rounding
from softcann.quantisation.blocks import Block, by_blocks, largest_in_region, largest_magnitudes
from softcann.quantisation.rounding import nearest_in, rounded_for
from softcann.quantisation.scales import block_scales, scaled_down, scaled_up, tensor_scale_for
from softcann.quantisation.schemes import Scheme


class Parts(NamedTuple):
    """The codes and scales of a quantised tensor, as graph values."""

    codes: Value
    scales: Value  # one for each block: see `grid_shape`
    tensor_scale: Value | None  # 0-d


def _directed(scaled: Value, scheme: Scheme, random: Value | None) -> Value:
    """Applies the scheme's rounding to scaled values, unless it is the default."""
    if scheme.rounding is None:
        return scaled
    rounded = rounded_for(scaled, scheme.element, scheme.rounding, random)
    if scheme.rounding is Rounding.HYBRID:
        # Hybrid rounding would take each block's peak of 16 up to 20, so the peak rounds to nearest.
        return graph.where(abs(scaled) < scheme.peak, rounded, scaled)
    return rounded


def _tensor_scale(x: Value, scheme: Scheme) -> Value:
    return tensor_scale_for(largest_magnitudes(x, None).reshape(()), scheme).stored()


def encode(
    x: Value, scales: Value, scheme: Scheme, tensor_scale: Value | None = None, random: Value | None = None
) -> Value:
    """Quantises with given scales, clamping to the element's range. `random` is for stochastic rounding."""

    def of_region(values: Value, bits: Value | None, factors: Value, outer: Value | None) -> Value:
        scaled = _directed(scaled_down(values, factors, outer), scheme, bits)
        if scheme.element.is_integer:  # a cast would truncate
            scaled = graph.to_integral(scaled, "roundeven")
        return scaled.converted(scheme.element, CastRule(saturate=True))

    return by_blocks(of_region, scheme.block, [x, random], [scales, tensor_scale])


def decode(
    codes: Value,
    scales: Value,
    block: Block,
    tensor_scale: Value | None = None,
    zero_points: Value | None = None,
) -> Value:
    """`(code - zero point) * (scale * tensor scale)` in float32.

    Codes and scales may have any real dtype. All but the codes broadcast to the grid of blocks, so a stack of
    matrices may have a tensor scale for each. Where a format divides by that scale, pass the quotients.
    """

    def of_region(elements: Value, factors: Value, outer: Value | None, zeros: Value | None) -> Value:
        if zeros is not None:
            elements = elements.converted(float32) - zeros.converted(float32)
        return scaled_up(elements, factors, outer)

    return by_blocks(of_region, block, [codes], [scales, tensor_scale, zero_points])


def quantise(
    x: Value, scheme: Scheme, tensor_scale: Value | None = None, random: Value | None = None
) -> Parts:
    """Chooses the scales, and the tensor scale unless it is given, and encodes."""
    largest = largest_magnitudes(x, scheme.block)
    if scheme.has_tensor_scale and tensor_scale is None:
        tensor_scale = _tensor_scale(largest, scheme)
    scales = block_scales(largest, scheme, tensor_scale).stored()
    return Parts(encode(x, scales, scheme, tensor_scale, random), scales, tensor_scale)


def round_trip(
    x: Value, scheme: Scheme, tensor_scale: Value | None = None, random: Value | None = None
) -> Value:
    """Fake quantisation: the result of `quantise` and `decode`, computed while each block is in cache."""
    if scheme.has_tensor_scale and tensor_scale is None:
        tensor_scale = _tensor_scale(x, scheme)

    def of_region(values: Value, bits: Value | None) -> Value:
        scales = block_scales(largest_in_region(values), scheme, tensor_scale)
        scaled = _directed(scaled_down(values, scales, tensor_scale), scheme, bits)
        # `nearest_in` garbles a NaN. Only a NaN scale gives one here, and multiplying by it restores it.
        return scaled_up(nearest_in(scaled, scheme.element), scales, tensor_scale)

    return by_blocks(of_region, scheme.block, [x, random])
