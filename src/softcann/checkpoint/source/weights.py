"""Pairs each tensor with its scale, and checks the pairs against the declared scheme."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from softcann.checkpoint.container import BITS, StoredTensor
from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.formats import FLOAT8S, FLOATS, PER_TENSOR, WeightEncoding, stored_dtype
from softcann.checkpoint.layers.names import is_linear, leaf_of, module_of
from softcann.checkpoint.source import fused
from softcann.checkpoint.source.folders import CONFIG
from softcann.checkpoint.source.json_files import parse_json, read_json
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.schemes import parse_scheme
from softcann.checkpoint.source.schemes.common import (
    FP4,
    NVFP4_BLOCK,
    SourceScheme,
    read_small,
    scale_dtype,
    unsupported,
)
from softcann.checkpoint.source.schemes.declarations import (
    COMFY_METADATA,
    Declaration,
    find_declaration,
    quantization_configs,
)
from softcann.checkpoint.source.storage import Weight, check_grid

_SCALE_LEAVES = ("weight_scale", "weight_scale_inv", "scale_weight", "qscale_weight")
_ACTIVATION_LEAF = re.compile(r"(input|output)_(scale|global_scale|zero_point)|(.+_)?activation_scale")
_CACHE_LEAF = re.compile(r"([qkv]|kv|prob)_(scale|zero_point)")
# Tensor names that give a scheme away where no config describes them.
_UNDECLARED_SCHEME_LEAVES = {
    "qweight": "GPTQ or AWQ",
    "qzeros": "GPTQ or AWQ",
    "weight_packed": "packed compressed-tensors",
    "weight_g_idx": "compressed-tensors with reordered groups",
    "weight_global_scale": "NVFP4",
    "weight_scale_2": "NVFP4",
    "weight_offset": "msModelSlim (AscendV1)",
    "deq_scale": "msModelSlim (AscendV1)",
    "quant_map": "bitsandbytes",
    "SCB": "bitsandbytes",
    "_weight_qdata": "torchao",
    "pre_quant_scale": "ModelOpt",
    "down_proj_blocks": "MXFP4",
    "gate_up_proj_blocks": "MXFP4",
    "down_proj_scales": "MXFP4",
    "gate_up_proj_scales": "MXFP4",
}
_COMFY_LEAVES = ("scaled_fp8", "comfy_quant", "scale_input")


@dataclass(frozen=True)
class Contents:
    """A model's tensors, sorted into weights and their companions, with the scheme that they are in."""

    scheme: str
    weights: dict[str, Weight]
    companions: dict[
        str, StoredTensor
    ]  # scales, markers and packed codes: all that goes when the scheme does
    declared: SourceScheme | None = None  # what the config says, whether or not any tensor has a scale
    notes: tuple[str, ...] = ()
    declaration: Declaration | None = None
    stack_of: dict[str, str] = field(default_factory=dict)  # for an expert that was cut from a stack


def read_contents(model: Model, fused_layout: str | None = None) -> Contents:
    """Works out every tensor's encoding, or refuses. `fused_layout` is the user's `--fused-blocks`."""
    declaration = find_declaration(model)
    scheme = parse_scheme(declaration) if declaration else None
    found, companions = _found_by_scheme(model, scheme)
    rest = {name: tensor for name, tensor in model.tensors.items() if name not in companions}
    others = replace(model, tensors={name: tensor for name, tensor in rest.items() if name not in found})
    _refuse_undeclared(others)
    comfy_modules = _comfy_modules(others)
    scales = {name: scale for name in others.tensors if (scale := _find_scale(others, name, scheme))}
    companions |= {scale.name: scale for scale in scales.values()}
    companions |= _markers_and_activation_scales(others, scheme, {*scales, *found})
    if scheme and scheme.allows_dense:
        scales = {name: scale for name, scale in scales.items() if model.tensors[name].dtype not in FLOATS}
    weights = {
        name: _scaled(tensor, scales[name], scheme)
        if name in scales
        else Weight(tensor, WeightEncoding(tensor.dtype))
        for name, tensor in others.tensors.items()
        if name not in companions
    }
    _check_unscaled(model, weights, scheme, comfy_modules)
    if scheme:
        weights = _with_block_layouts(model, weights, fused_layout or scheme.fused_layout)
        companions |= {name: weight.stored for name, weight in weights.items() if weight.packing}
    weights |= found
    if scheme and companions:
        return Contents(_full_name(scheme, found.values()), weights, companions, scheme, (), declaration)
    if (
        scheme and not model.is_auxiliary
    ):  # as scripts leave a model that they decode without rewriting its config
        note = f"The config declares {scheme.name}, but no tensor has a scale. Converting removes that claim."
        return Contents("plain floats", weights, companions, scheme, (note,), declaration)
    if scales:
        return Contents("scaled FP8", weights, companions)
    has_float8 = any(weight.tensor.dtype in FLOAT8S for weight in weights.values())
    return Contents("FP8 without scales" if has_float8 else "plain floats", weights, companions)


def _full_name(scheme: SourceScheme, weights: Iterable[Weight]) -> str:
    """A scheme's name, with those of any FP4 weights that its config does not declare."""
    blocks = {each.encoding.block for each in weights if each.encoding.element == FP4}
    others = sorted({"NVFP4" if block == NVFP4_BLOCK else "MXFP4" for block in blocks})
    return scheme.name if FP4 in scheme.elements else " and ".join([scheme.name, *others])


def _with_block_layouts(model: Model, weights: dict[str, Weight], layout: str | None) -> dict[str, Weight]:
    """The weights with the rows that each scale covers. Refuses scales that fit no layout."""
    weights = {name: fused.with_layout(model, weight, layout) for name, weight in weights.items()}
    if layout != fused.WHOLE:
        weights |= {weight.tensor.name: weight for weight in fused.mimo_keys_and_values(model, weights)}
    for weight in weights.values():
        if weight.scale and weight.encoding.block and not (weight.packing or weight.possible_layouts):
            check_grid(weight.tensor, weight.scale, weight.encoding.block)
    return weights


def _found_by_scheme(
    model: Model, scheme: SourceScheme | None
) -> tuple[dict[str, Weight], dict[str, StoredTensor]]:
    """The weights that the scheme's own `find` recognises, and their companions."""
    weights: dict[str, Weight] = {}
    companions: dict[str, StoredTensor] = {}
    for found in scheme.find(model) if scheme else ():
        if isinstance(found, Weight):
            name = found.tensor.name
            if name != found.stored.name and name in model.tensors:
                raise CheckpointError(
                    f"{found.stored} decodes to {quote(name)}, which the model has as well."
                )
            weights[name] = found
            parts = found.packing.tensors if found.packing else filter(None, [found.scale])
            companions |= {part.name: model.tensors[part.name] for part in parts}
        else:
            companions[found.name] = found
    return weights, companions


def _refuse_undeclared(model: Model) -> None:
    """Refuses tensors that belong to a scheme which the config does not declare."""
    for tensor in model.tensors.values():
        if tool := _UNDECLARED_SCHEME_LEAVES.get(leaf_of(tensor.name)):
            raise unsupported(str(tensor), f"{tool} quantisation that no config describes")
        if BITS[tensor.dtype] < 8 or tensor.dtype.endswith("fnuz"):
            raise unsupported(str(tensor), f"the dtype {tensor.dtype}")


def scheme_names(contents: Iterable[Contents]) -> str:
    return " and ".join(dict.fromkeys(each.scheme for each in contents))


def _comfy_modules(model: Model) -> set[str]:
    """The modules that ComfyUI's metadata and markers declare to have a scale."""
    described: list[tuple[str, object, str]] = []
    for name, header in model.shards.items():
        if text := header.metadata.get(COMFY_METADATA):
            origin = f"The {COMFY_METADATA} of {quote(model.root / name)}"
            layers = parse_json(text.encode(), origin).get("layers")
            if not isinstance(layers, dict):
                raise CheckpointError(f"{origin} lists no layers. Download the file again.")
            described += [(module, layer, origin) for module, layer in layers.items()]
    for name, tensor in model.tensors.items():
        if leaf_of(name) == "comfy_quant":
            # Without the data, the weight's dtype has to stand for the format.
            weight = model.tensors.get(f"{module_of(name)}.weight", tensor)
            marker = parse_json(read_small(tensor), str(tensor)) if model.has_data else weight.dtype
            described.append((module_of(name), marker, str(tensor)))
    for _, layer, origin in described:
        format = layer.get("format") if isinstance(layer, dict) else layer
        if format not in FLOAT8S:
            raise unsupported(origin, f"ComfyUI's format {quote(str(format))}")
    modules = {module for module, _, _ in described}
    # The older marker covers the linear layers under its own prefix.
    prefixes = tuple(
        name.removesuffix("scaled_fp8") for name in model.tensors if leaf_of(name) == "scaled_fp8"
    )
    return modules | {
        module_of(name)
        for name, tensor in model.tensors.items()
        if name.startswith(prefixes) and is_linear(tensor, model.config)
    }


def _markers_and_activation_scales(
    model: Model, scheme: SourceScheme | None, scaled: set[str]
) -> dict[str, StoredTensor]:
    """Markers, and the scales of activations and KV caches, which are dropped with the scheme.

    An ordinary parameter may have such a name, so it counts only in a quantised module or model.
    """
    bytes_wide = (name for name, tensor in model.tensors.items() if BITS[tensor.dtype] == 8)
    quantised = set(map(module_of, (*scaled, *bytes_wide)))
    found = {}
    for name, tensor in model.tensors.items():
        leaf = leaf_of(name)
        # Older compressed-tensors saved zero points even for symmetric weights.
        if leaf == "weight_zero_point" and any(read_small(tensor)):
            raise unsupported(str(tensor), "asymmetric quantisation (zero points)")
        if (
            leaf in (*_COMFY_LEAVES, "weight_zero_point")
            or (leaf == "qscale_act" and scheme)
            or (_ACTIVATION_LEAF.fullmatch(leaf) and module_of(name) in quantised)
            or (_CACHE_LEAF.fullmatch(leaf) and scheme and tensor.shape[-1:] in ((), (1,)))
        ):
            found[name] = tensor
    return found


def _find_scale(model: Model, name: str, scheme: SourceScheme | None) -> StoredTensor | None:
    """The scale of the tensor `name`, under any of the names that writers give it."""
    is_weight, is_byte = leaf_of(name) == "weight", BITS[model.tensors[name].dtype] == 8
    # Elsewhere such names belong to ordinary parameters, like `logit` and `logit_scale`.
    candidates = [f"{name}_scale", f"{name}_scale_inv"] if is_weight or is_byte else []
    if is_weight:
        candidates.append(name.removesuffix("weight") + "scale_weight")
        if scheme and is_byte:
            candidates += [name.removesuffix("weight") + leaf for leaf in ("scale", "qscale_weight")]
    found = [model.tensors[candidate] for candidate in candidates if candidate in model.tensors]
    if len(found) > 1:
        raise unsupported(
            str(model.tensors[name]), f"two scales, {quote(found[0].name)} and {quote(found[1].name)}"
        )
    return found[0] if found else None


def _scaled(tensor: StoredTensor, scale: StoredTensor, scheme: SourceScheme | None) -> Weight:
    """The weight of a tensor and its scale, whose dtypes must suit the scheme."""
    scale_values = scale_dtype(scale)
    if scheme is None:
        # ComfyUI applies `scale_weight` to the layers that it leaves in a wider float, too.
        elements = FLOAT8S + (FLOATS if leaf_of(scale.name) == "scale_weight" else ())
        if tensor.dtype not in elements or scale.elements != 1 or scale.dtype not in FLOATS:
            raise CheckpointError(
                f"{tensor} is {tensor.dtype} with the {scale.dtype} {list(scale.shape)} scale "
                f"{quote(scale.name)}, and no quantization_config says how that applies. "
                "Give the model's folder, with its original config.json."
            )
        return Weight(tensor, WeightEncoding(tensor.dtype, PER_TENSOR, scale_values), scale)
    spec_of = scheme.spec_of(module_of(tensor.name))
    if spec_of is None:
        raise CheckpointError(f"{tensor} has a scale, but no group of the quantization_config targets it.")
    element = next((name for name in spec_of.elements if stored_dtype(name) == tensor.dtype), None)
    if element is None:
        kind = "packed FP4" if tensor.dtype == "int8" and scale_values == "float8_e8m0" else tensor.dtype
        raise unsupported(str(tensor), f"scaled {kind} under a config that declares {scheme.name}")
    return Weight(tensor, WeightEncoding(element, spec_of.block, scale_values), scale)


def _check_unscaled(
    model: Model, weights: dict[str, Weight], scheme: SourceScheme | None, comfy_modules: set[str]
) -> None:
    """Refuses scales without a weight, and weights that would be misread without one."""
    scale_like = defaultdict(list)
    for name, weight in weights.items():
        if leaf_of(name) in _SCALE_LEAVES or name.endswith("_scale_inv"):
            raise CheckpointError(
                f"{weight.tensor} is a scale whose weight is missing. Give the folder, with all its shards."
            )
        if "scale" in leaf_of(name) or weight.tensor.dtype == "float8_e8m0":
            scale_like[module_of(name)].append(name)
    has_bare_matrix = False
    for name, weight in weights.items():
        tensor, module = weight.tensor, module_of(name)
        if weight.scale or tensor.dtype in (*FLOATS, "bool") or tensor.elements == 0:
            continue
        is_weight = leaf_of(name) == "weight"
        if tensor.dtype == "float8_e8m0" or (is_weight and module in scale_like):
            other = scale_like[module][0]
            raise unsupported(str(tensor), f"an unknown scheme with the scale {quote(other)}")
        if len(tensor.shape) < 2 or not (is_weight or tensor.dtype in FLOAT8S):
            continue
        if scheme or module in comfy_modules:
            raise CheckpointError(
                f"{tensor} is {tensor.dtype} and its scale is missing, although the checkpoint declares "
                f"{scheme.name if scheme else 'scaled FP8'}. Download all of the model again."
            )
        has_bare_matrix = True
    if has_bare_matrix and model.path.is_file():
        _check_not_a_shard(model)


def _check_not_a_shard(model: Model) -> None:
    """Refuses a single file of a quantised model, whose scales may be in another shard."""
    config = model.root / CONFIG
    if config.is_file() and quantization_configs(read_json(config)):
        raise CheckpointError(
            f"{quote(model.path)} has quantised tensors without scales, and {quote(config)} declares a "
            "scheme, so the scales may be in another shard. Give the folder instead."
        )
