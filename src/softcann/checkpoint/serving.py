"""Which schemes vllm-ascend serves on each chip, following the source of its release 0.23.0."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from softcann.checkpoint.container import StoredTensor
from softcann.checkpoint.errors import quote
from softcann.checkpoint.formats import FLOAT8S
from softcann.checkpoint.layers.names import experts_of
from softcann.checkpoint.source.folders import PARAMS
from softcann.checkpoint.source.json_files import Json, nested_configs
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.schemes.compressed_tensors import weight_groups
from softcann.checkpoint.source.schemes.declarations import Declaration
from softcann.checkpoint.source.schemes.modelslim import weight_labels

VLLM_ASCEND = "vllm-ascend"

# vllm-ascend's names for its schemes. They are also the labels in a quant_model_description.json.
_INTEGER = ("W8A8", "W8A8_DYNAMIC", "W8A8_MIX", "W8A16", "W4A8_DYNAMIC", "W4A16", "W4A4_DYNAMIC")
_ON_910B = (*_INTEGER, "W4A4_FLATQUANT_DYNAMIC")
_FLOATING = ("W8A8FP8_DYNAMIC", "W8A8_MXFP8", "W4A8_MXFP", "W4A4_MXFP4", "W4A16_MXFP4")
SCHEMES_ON = {
    "310P": ("W8A8", "W8A8_DYNAMIC", "W8A8S", "W8A8SC"),
    "910B": _ON_910B,
    "950": (*_ON_910B, *_FLOATING, "W4A4_MXFP4_FLATQUANT"),
}
_FOR_EXPERTS_ONLY = ("W4A16", "W4A16_MXFP4")
_FOR_EXPERTS = (*_FOR_EXPERTS_ONLY, "W8A8_DYNAMIC", "W8A8_MIX", "W4A8_DYNAMIC", *_FLOATING)
_WITH_ACTIVATIONS = ("naive-quantized", "int-quantized", "float-quantized")


@dataclass(frozen=True)
class Serving:
    """Whether vllm-ascend serves a checkpoint, and why. `is_served` is None if its version decides."""

    is_served: bool | None
    reason: str
    command: str | None = None  # converts the checkpoint to one that is served


def obstacle(model: Model, chip: str, changes_format: bool = False) -> str | None:
    """Why vllm-ascend would not serve this model whatever it is converted to, or None."""
    if chip not in SCHEMES_ON:
        return f"it does not run on a {chip}, only on {', '.join(SCHEMES_ON)}"
    if model.folder or "_class_name" in (model.config or {}):
        return "it serves one model in transformers' layout, not a pipeline or a part of one"
    if model.config is None and PARAMS not in model.neighbours:
        return "it needs the model's folder, with its config.json"
    # On a 950 its attention needs wo_a's scales in a layout that only its block FP8 loader builds.
    if chip == "950" and _is_deepseek_v4(model) and (changes_format or not _has_mxfp4_experts(model)):
        return "on a 950 it takes DeepSeek-V4 only as it was released, in block FP8 with MXFP4 experts"
    return None


def verdict(model: Model, declaration: Declaration | None, chip: str) -> Serving:
    """Whether vllm-ascend serves a model as it is. This needs only the config and the tensors' names."""
    if cause := obstacle(model, chip):
        return Serving(False, cause)
    tensors = model.tensors.values()
    if declaration is None:
        if any(tensor.dtype in FLOAT8S or _holds_integer_codes(tensor) for tensor in tensors):
            return Serving(False, "no config describes the quantised weights")
        return Serving(True, "the weights are plain floats")
    if declaration.method == "ascend":
        if chip == "310P" and any(t.name.endswith(".deq_scale") and t.dtype != "int64" for t in tensors):
            return Serving(False, "the static scales were written for bfloat16, which a 310P lacks")
        return _by_schemes(weight_labels(declaration.settings).items(), chip)
    if chip == "310P":
        return Serving(False, "on a 310P it reads no scheme but those of a quant_model_description.json")
    if declaration.method == "compressed-tensors":
        return _compressed_tensors(declaration.settings, model, chip)
    return _by_method(declaration, model, chip)


def _is_deepseek_v4(model: Model) -> bool:
    return (model.config or {}).get("model_type") == "deepseek_v4"


def _has_mxfp4_experts(model: Model) -> bool:
    return (model.config or {}).get("expert_dtype") == "fp4" and not _has_nvfp4(model)


def _has_nvfp4(model: Model) -> bool:
    return any(name.endswith(".weight_scale_2") for name in model.tensors)


def _holds_integer_codes(tensor: StoredTensor) -> bool:
    is_weight = tensor.name.endswith(("weight", "weight_packed", "_blocks"))
    return is_weight and tensor.dtype in ("int8", "uint8", "int32")


def _by_schemes(schemes: Collection[tuple[str, str]], chip: str) -> Serving:
    """The verdict on pairs of a quantised weight's name and vllm-ascend's name for its scheme."""
    for name, scheme in schemes:
        if scheme not in SCHEMES_ON[chip]:
            return Serving(False, f"it has no {quote(scheme)} on a {chip}")
        is_expert = experts_of(name) is not None
        if is_expert and scheme not in _FOR_EXPERTS:
            return Serving(False, f"it has {scheme} only for other layers than experts")
        if not is_expert and scheme in _FOR_EXPERTS_ONLY:
            return Serving(False, f"it has {scheme} only for experts")
    return Serving(
        True, f"it has {' and '.join(sorted({scheme for _, scheme in schemes})) or 'floats'} on a {chip}"
    )


def _compressed_tensors(settings: Json, model: Model, chip: str) -> Serving:
    try:
        is_plain = (settings.get("sparsity_config") or {}).get("format", "dense") == "dense"
        schemes = {_scheme_of(group, settings) for group in weight_groups(settings)}
    except (KeyError, TypeError, AttributeError):
        return Serving(False, "the quantization_config is malformed")
    if not is_plain or settings.get("transform_config"):
        return Serving(False, "it reads no sparse or rotated compressed-tensors")
    if None in schemes:
        return Serving(
            False,
            "of compressed-tensors it has only 8-bit weights by channel with quantised activations, "
            "W4A8, and INT4 experts",
        )
    coded = [t.name for t in model.tensors.values() if t.dtype in FLOAT8S or _holds_integer_codes(t)]
    if not coded:
        return Serving(False, "the config declares a scheme that the weights are not in")
    return _by_schemes([*_assigned(coded, sorted(filter(None, schemes)))], chip)


def _assigned(names: list[str], schemes: list[str]) -> Iterator[tuple[str, str]]:
    """Pairs each weight with every scheme that it may have.

    A config's targets name vLLM's modules, not the file's tensors, so they cannot be matched here.
    """
    for name in names:
        fitting = [scheme for scheme in schemes if (scheme == "W4A16") == name.endswith("_packed")] or schemes
        if experts_of(name):  # among several groups, one that suits experts is taken to be theirs
            fitting = [scheme for scheme in fitting if scheme in _FOR_EXPERTS] or fitting
        yield from ((name, scheme) for scheme in fitting)


def _scheme_of(group: Json, settings: Json) -> str | None:
    """vllm-ascend's name for a compressed-tensors group's scheme, or None if it lacks that scheme."""
    weights, inputs = group["weights"], group.get("input_activations")
    form = weights.get("num_bits", 8), weights.get("type", "int"), weights.get("strategy")
    if weights.get("symmetric", True) is not True or weights.get("dynamic"):
        return None
    if not inputs or (group.get("format") or settings.get("format")) not in _WITH_ACTIVATIONS:
        return "W4A16" if form == (4, "int", "group") else None
    if inputs.get("num_bits", 8) != 8 or inputs.get("symmetric", True) is not True:
        return None
    match (*form, inputs.get("strategy"), bool(inputs.get("dynamic"))):
        case 8, "int", "channel", "tensor", False:
            return "W8A8"
        case 8, kind, "channel", "token", True:
            return "W8A8_DYNAMIC" if kind == "int" else "W8A8FP8_DYNAMIC"
        case 4, "int", "channel" | "group", "token", True:
            return "W4A8_DYNAMIC"
    return None


def _by_method(declaration: Declaration, model: Model, chip: str) -> Serving:
    """The verdict on schemes other than msModelSlim's and compressed-tensors."""
    method, settings = declaration.method, declaration.settings
    is_block_fp8 = (method == "fp8" and settings.get("weight_block_size")) or "block_size_in" in settings
    is_mxfp8 = method == "mxfp8" or any(
        each.get("quant_algo") == "MXFP8" for each in nested_configs(settings)
    )
    if not (is_block_fp8 or is_mxfp8):
        return Serving(False, f"it has no loader for this checkpoint's quant_method, {quote(method)}")
    if chip != "950":
        return Serving(False, f"it has no FP8 on a {chip}")
    if is_mxfp8 and any(name.endswith(".weight_scale_inv") for name in model.tensors):
        return Serving(False, "it wants MXFP8's scales under the name weight_scale")
    if _has_nvfp4(model):
        return Serving(False, "it has no NVFP4")
    if is_block_fp8 and _is_deepseek_v4(model):
        return Serving(True, "it has DeepSeek-V4's FP8 and MXFP4 on a 950")
    return Serving(
        None, f"only releases after 0.23.0 have {'MXFP8' if is_mxfp8 else 'block FP8'} in this form"
    )
