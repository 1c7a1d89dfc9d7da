"""NVIDIA's ModelOpt. A model may mix algorithms, and each layer's dtypes and shapes say which it has.

    8 bits   weight [N, K], weight_scale
    NVFP4    weight uint8 [N, K / 2], E4M3 weight_scale for each 16, times the float32 weight_scale_2

The stacked experts of Llama 4 and gpt-oss are transposed, and their scales are called `X_weight_scale`.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from softcann.checkpoint.container import StoredTensor
from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.formats import FLOATS, PER_32, PER_ROW, PER_TENSOR, BlockShape, WeightEncoding
from softcann.checkpoint.layers.names import has_model_type, leaf_of
from softcann.checkpoint.source.json_files import Json
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.schemes.common import (
    EXPONENTS,
    FP4,
    NVFP4_BLOCK,
    SourceScheme,
    fp4_weight,
    scale_dtype,
    sibling,
    unsupported,
)
from softcann.checkpoint.source.storage import Weight, has_shape

_E4M3 = "float8_e4m3fn"
_TRANSPOSED_EXPERTS = ("llama4", "llama4_text", "gpt_oss")


class _Algorithm(NamedTuple):
    element: str
    block: BlockShape
    scales: tuple[str, ...] = FLOATS


_NVFP4, _MXFP4 = _Algorithm(FP4, NVFP4_BLOCK, (_E4M3,)), _Algorithm(FP4, PER_32, EXPONENTS)
_ALGORITHMS = {
    "FP8": _Algorithm(_E4M3, PER_TENSOR),
    "FP8_PER_CHANNEL_PER_TOKEN": _Algorithm(_E4M3, PER_ROW),
    "FP8_PB_WO": _Algorithm(_E4M3, BlockShape(128, 128)),
    "FP8_BLOCK_SCALES": _Algorithm(_E4M3, BlockShape(128, 128)),
    "MXFP8": _Algorithm(_E4M3, PER_32, EXPONENTS),
    "W8A16": _Algorithm("int8", PER_ROW),
    "NVFP4": _NVFP4,
    "W4A16_NVFP4": _NVFP4,
    "MXFP4": _MXFP4,
    "W4A16_MXFP4": _MXFP4,
    "W4A8_MXFP4_FP8": _MXFP4,
}


def parse(settings: Json, origin: str) -> SourceScheme:
    settings = settings.get("quantization") or settings
    layers = [settings] if settings["quant_algo"] else []  # with none, only the cache is quantised
    if settings["quant_algo"] == "MIXED_PRECISION":
        layers = list(settings["quantized_layers"].values())
    names = sorted({layer["quant_algo"].upper() for layer in layers})
    if unknown := [name for name in names if name not in _ALGORITHMS]:
        raise unsupported(origin, f"ModelOpt's quant_algo {quote(unknown[0])}")
    algorithms = [_ALGORITHMS[name] for name in names]
    elements = tuple({each.element: None for each in algorithms})
    return SourceScheme(
        f"ModelOpt {' and '.join(names)}".strip(), elements, find=partial(_weights, algorithms)
    )


def _weights(algorithms: list[_Algorithm], model: Model) -> Iterator[Weight | StoredTensor]:
    for name, codes in model.tensors.items():
        is_stack = f"{name}_weight_scale" in model.tensors
        scale = model.tensors.get(f"{name}_weight_scale" if is_stack else f"{name}_scale")
        # Layers that were copied from an FP8 or MXFP8 source keep its name for their scales.
        scale = scale or model.tensors.get(f"{name}_scale_inv")
        if name.endswith(("k_proj.k_bias", "v_proj.v_bias")):
            yield codes  # the offsets of a quantised cache
        if scale is None or not (is_stack or leaf_of(name) == "weight"):
            continue
        if activations := model.tensors.get(f"{name}_input_scale"):
            yield activations
        is_transposed = is_stack and has_model_type(model.config, _TRANSPOSED_EXPERTS)
        fitting = [each for each in algorithms if _fits(each, codes, scale, is_transposed)]
        if not fitting:
            raise CheckpointError(
                f"{codes} is {codes.dtype} {list(codes.shape)} with a {scale.dtype} {list(scale.shape)} "
                "scale, which no quant_algo of the config gives. Restore the config of these weights."
            )
        element, block, _ = fitting[0]
        if element == FP4:
            second = sibling(model, codes, f"{scale.name}_2") if fitting[0] == _NVFP4 else None
            yield fp4_weight(name, codes, scale, block, second, is_transposed=is_transposed)
        else:
            block = block.transposed() if is_transposed else block
            yield Weight(codes, WeightEncoding(element, block, scale_dtype(scale)), scale)


def _fits(algorithm: _Algorithm, codes: StoredTensor, scale: StoredTensor, is_transposed: bool) -> bool:
    """Whether a weight and its scale have the dtypes and shapes that an algorithm gives."""
    is_packed = algorithm.element == FP4
    if codes.dtype != ("uint8" if is_packed else algorithm.element) or scale.dtype not in algorithm.scales:
        return False
    if len(codes.shape) < 2:
        return False
    order = -1 if is_transposed else 1
    rows, words = codes.shape[-2:][::order]
    grid = algorithm.block.grid(rows, words * (2 if is_packed else 1))[::order]
    if algorithm.block == PER_TENSOR and scale.elements == 1:
        return True
    return has_shape(scale, (*codes.shape[:-2], *grid))
