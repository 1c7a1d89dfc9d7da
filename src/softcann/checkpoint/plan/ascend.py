"""Output for vllm-ascend, which reads two layouts.

    compressed-tensors   per-row INT8 and FP8, as transformers loads them too
    msModelSlim's        no quantization_config, and a quant_model_description.json that labels each tensor

The first is used wherever vllm-ascend takes it.
"""

from collections.abc import Iterable
from dataclasses import replace

from softcann.checkpoint import serving
from softcann.checkpoint.container import Entry
from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.formats import TargetFormat
from softcann.checkpoint.layers.names import experts_of, is_stacked_experts, leaf_of, module_of
from softcann.checkpoint.plan.options import ConversionOptions
from softcann.checkpoint.source.json_files import Json
from softcann.checkpoint.source.model import Model

_LABELS = {"int8": "W8A8_DYNAMIC", "fp8": "W8A8FP8_DYNAMIC", "mxfp8": "W8A8_MXFP8"}
# The model types whose experts vllm-ascend can look up in a quant_model_description.json.
_DESCRIBED_EXPERTS = (
    *("qwen3_moe", "qwen3_5_moe", "qwen3_next", "qwen3_vl_moe", "qwen3_omni_moe"),
    *("deepseek_v2", "deepseek_v3", "deepseek_v32", "deepseek_v4", "kimi_k2", "pangu_ultra_moe"),
    *("glm4_moe", "glm4_moe_lite", "glm4v_moe", "glm4v_moe_text", "glm_moe_dsa"),
    *("longcat_flash", "minimax_m2", "bailing_hybrid"),
)
# These always get msModelSlim's layout: transformers takes their experts only stacked, in floats.
_ONLY_DESCRIBED = ("qwen3_vl_moe", "glm4v_moe_text")


def for_vllm_ascend(model: Model, options: ConversionOptions) -> ConversionOptions:
    """The options with the layout that vllm-ascend takes for this model, or a refusal."""
    format, chip = options.format, options.chip.name
    if cause := serving.obstacle(model, chip, changes_format=format is not None):
        raise CheckpointError(f"{quote(model.path)} cannot be written for vllm-ascend: {cause}.")
    if format is None or format.name in ("float16", "bfloat16"):
        return options
    if format.name not in _LABELS:
        choices = [name for name, label in _LABELS.items() if label in serving.SCHEMES_ON[chip]]
        raise CheckpointError(
            f"vllm-ascend does not serve {format.name}. Choose {', '.join(choices)} or a 16-bit float."
        )
    if model.config is None:
        raise CheckpointError(
            f"{quote(model.path)} has no config.json, so vllm-ascend would not find the new scales. "
            "Start from the model's release for transformers, or choose a 16-bit float."
        )
    model_type = model.config.get("model_type")
    if chip != "310P" and format.name != "mxfp8" and model_type not in _ONLY_DESCRIBED:
        return options
    if model_type not in _DESCRIBED_EXPERTS and any(map(_is_expert, model.tensors.values())):
        other = "" if chip == "310P" else "int8, fp8 or "
        raise CheckpointError(
            f"vllm-ascend reads {format.name} on a {chip} only by a quant_model_description.json, and cannot "
            f"look up the experts of a {quote(str(model_type))} in one. Choose {other}a 16-bit float."
        )
    label = _LABELS[format.name]
    return replace(options, format=replace(format, label=label, scale_suffix="_scale"))


def _is_expert(tensor: Entry) -> bool:
    is_stack = len(tensor.shape) >= 3 and ("experts" in tensor.name or "moe." in tensor.name)
    return is_stack or experts_of(tensor.name) is not None


def description(entries: Iterable[Entry], quantised: frozenset[str], format: TargetFormat) -> Json:
    """The contents of quant_model_description.json. A layer's scales have the label of its weight."""
    labels = {"lm_head.weight": "FLOAT"}  # looked up even if it is tied, and so not in the file
    for entry in entries:
        if is_stacked_experts(entry):
            raise CheckpointError(
                f"vllm-ascend looks experts up one by one, and {quote(entry.name)} cannot be taken apart. "
                "Choose a 16-bit float."
            )
        is_part = leaf_of(entry.name) in ("weight", "weight_scale", "weight_offset")
        labels[entry.name] = (
            format.label if is_part and f"{module_of(entry.name)}.weight" in quantised else "FLOAT"
        )
    block = format.encoding.block
    group_size = (block and block.columns) or 0
    return {"version": "1.0.0", "model_quant_type": format.label, "group_size": group_size, **labels}
