"""msModelSlim's AscendV1 layout, whose description gives every tensor a label.

dynamic, W8A16   weight [N, K], weight_scale by row or by group, and a weight_offset to subtract
static W8A8      weight [N, K]. deq_scale is its scale times input_scale: float32, or those bits in int64.
W4A8_DYNAMIC     weight int8 [N / 2, K], in which a byte holds two rows
MX               weight [N, K] in E4M3 or [N, K / 2] in E2M1, and exponents in weight_scale
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from softcann.checkpoint.container import StoredTensor
from softcann.checkpoint.errors import quote
from softcann.checkpoint.formats import FLOATS, PER_32, PER_ROW, BlockShape, WeightEncoding
from softcann.checkpoint.layers.names import leaf_of
from softcann.checkpoint.source.json_files import Json
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.schemes.common import (
    EXPONENTS,
    FP4,
    SourceScheme,
    block_of,
    fp4_weight,
    read_small,
    require_matrix,
    scale_dtype,
    sibling,
    unsupported,
)
from softcann.checkpoint.source.storage import (
    Matrices,
    Weight,
    WeightStorage,
    check_grid,
    matrices,
    packed_weight,
    require_dtype,
)

_E4M3 = "float8_e4m3fn"
_ELEMENTS = {
    **dict.fromkeys(("W8A8", "W8A8_MIX", "W8A8_DYNAMIC", "W8A16", "W4A8_DYNAMIC", "W4A4_DYNAMIC"), "int8"),
    **dict.fromkeys(("WFP8AFP8_DYNAMIC", "W8A8FP8_DYNAMIC", "W8A8_MXFP8"), _E4M3),
    **dict.fromkeys(("W4A4_MXFP4", "W4A8_MXFP", "W4A16_MXFP4"), FP4),
}
_WITH_OFFSETS = ("W8A16", "W4A4_DYNAMIC")  # the offsets of the others are zeros
_EXTRAS = ("weight_offset", "input_offset", "deq_scale", "quant_bias", "scale_bias")
_CACHE_LABELS = ("C8", "FAQuant")
_CACHE_LEAVES = ("kv_cache_scale", "kv_cache_offset")
# What a model needs at run time after it was rotated or smoothed, and what only serving stacks apply.
_TRANSFORMS = ("heads_rotation", "kronecker_rotation_m", "mul_scale", "weight_scale_second")
_NORM_BIASES = (".input_layernorm.bias", ".post_attention_layernorm.bias", "_layernorm.module.bias")


def weight_labels(description: Json) -> dict[str, str]:
    """The label of each quantised weight."""
    labels = ((name, str(label)) for name, label in description.items() if leaf_of(name) == "weight")
    return {name: label for name, label in labels if label != "FLOAT"}


def parse(description: Json, origin: str) -> SourceScheme:
    labels = sorted(set(weight_labels(description).values()))
    if unknown := [label for label in labels if label not in _ELEMENTS]:
        raise unsupported(origin, f"msModelSlim's {quote(unknown[0])}")
    # Releases from before the description had a version may keep a layer's bias only within quant_bias.
    if "version" not in description and {"W8A8", "W8A8_MIX", "W4A8_DYNAMIC"}.intersection(labels):
        raise unsupported(origin, "msModelSlim's layout from before version 1.0.0")
    size = description.get("group_size")
    find = partial(_weights, description, block_of([1, size]) if size and size != -1 else PER_ROW)
    elements = tuple({_ELEMENTS[label]: None for label in labels})
    return SourceScheme(f"msModelSlim {' and '.join(labels)}".strip(), elements, find=find)


def _weights(description: Json, groups: BlockShape, model: Model) -> Iterator[Weight | StoredTensor]:
    labels = weight_labels(description)
    has_rms_norms = "rms_norm_eps" in (model.config or {})
    for name, tensor in model.tensors.items():
        is_added_bias = has_rms_norms and name.endswith(_NORM_BIASES) and any(read_small(tensor))
        if leaf_of(name) in _TRANSFORMS or is_added_bias or name.endswith("norm.module.weight"):
            raise unsupported(str(tensor), "a transform of msModelSlim's that is applied at run time")
        if leaf_of(name) in _CACHE_LEAVES or description.get(name) in _CACHE_LABELS:
            yield tensor
        elif name in labels:
            yield _weight(model, tensor, labels[name], groups)
            extras = (model.tensors.get(name.removesuffix("weight") + leaf) for leaf in _EXTRAS)
            yield from filter(None, extras)


def _weight(model: Model, codes: StoredTensor, label: str, groups: BlockShape) -> Weight:
    name, element = codes.name, _ELEMENTS[label]
    if label == "W8A8":
        return _static(model, codes)
    scale = sibling(model, codes, f"{name}_scale")
    require_dtype(scale, *(EXPONENTS if "MX" in label else FLOATS))
    if element == FP4:
        return fp4_weight(name, codes, scale, PER_32)
    require_matrix(codes, element)
    words = matrices(codes)
    if label == "W4A8_DYNAMIC":
        words = replace(words, rows_in_word=(0, 1), is_signed=True)
    rows = words.height * (len(words.rows_in_word) or 1)
    block = PER_32 if "MX" in label else PER_ROW if scale.elements == rows else groups
    encoding = WeightEncoding("int4" if label.startswith("W4") else element, block, scale_dtype(scale))
    if label not in (*_WITH_OFFSETS, "W4A8_DYNAMIC"):
        check_grid(codes, scale, block)
        return Weight(codes, encoding, scale)
    grid = block.grid(rows, words.width)
    storage = WeightStorage(rows, words.width, words, element, Matrices(scale, *grid))
    if label in _WITH_OFFSETS:
        offsets = sibling(model, codes, f"{name}_offset")
        require_dtype(offsets, *FLOATS)
        storage = replace(storage, zero_points=Matrices(offsets, *grid))
    return packed_weight(name, encoding, storage)


def _static(model: Model, codes: StoredTensor) -> Weight:
    """A static W8A8 weight, whose scale is `deq_scale / input_scale`."""
    require_matrix(codes, "int8")
    prefix, words = codes.name.removesuffix("weight"), matrices(codes)
    product, divisor = (sibling(model, codes, prefix + leaf) for leaf in ("deq_scale", "input_scale"))
    require_dtype(product, "float32", "int64")
    scales = Matrices(product, words.height, 1)
    storage = WeightStorage(
        words.height, words.width, words, "int8", scales, tensor_scale=divisor, divides=True
    )
    return packed_weight(codes.name, WeightEncoding("int8", PER_ROW), storage)
