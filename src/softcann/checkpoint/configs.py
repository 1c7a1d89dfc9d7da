"""Rewrites config.json, the index and header metadata, so that they describe the new tensors."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from softcann.checkpoint.formats import Format
from softcann.checkpoint.model import Json

EMBEDDED_CONFIG = "quantization_config"
COMFY_METADATA = "_quantization_metadata"

_QUANTIZATION_KEYS = ("quantization_config", "compression_config")
_DTYPE_KEYS = ("dtype", "torch_dtype")
_WRAPPERS = r"(?:(?:model|language_model|text_model|vision_tower|vision_model)\.)*"
_STALE_METADATA = ("modelspec.hash_sha256", "sshs_model_hash", "sshs_legacy_hash")


def quantization_configs(config: Json) -> list[Any]:
    """The quantisation settings in a config, including those of nested configs."""
    found = []
    for key, value in config.items():
        if key in _QUANTIZATION_KEYS:
            found += [value] if value else []
        elif isinstance(value, dict):
            found += quantization_configs(value)
    return found


def rewrite_config(value: Any, dtypes: Mapping[str, str], keep_quantization: bool) -> Any:
    """A config with dtype names replaced at every level, and perhaps without its quantisation settings."""
    if isinstance(value, list):
        return [rewrite_config(item, dtypes, keep_quantization) for item in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for key, item in value.items():
        if key in _QUANTIZATION_KEYS:
            if keep_quantization:
                result[key] = item
        elif key in _DTYPE_KEYS and isinstance(item, str):
            result[key] = dtypes.get(item.removeprefix("torch."), item)
        else:
            result[key] = rewrite_config(item, dtypes, keep_quantization)
    return result


def rewrite_metadata(metadata: Mapping[str, str], keep_quantization: bool) -> dict[str, str]:
    """A header's metadata without what a conversion makes untrue."""
    stale = _STALE_METADATA + (() if keep_quantization else (EMBEDDED_CONFIG, COMFY_METADATA))
    return {"format": "pt"} | {key: value for key, value in metadata.items() if key not in stale}


def rewrite_index(index: Json, weight_map: Mapping[str, str], total_bytes: int) -> Json:
    metadata = index["metadata"] if isinstance(index.get("metadata"), dict) else {}
    return index | {
        "metadata": metadata | {"total_size": total_bytes},
        "weight_map": dict(sorted(weight_map.items())),
    }


def is_composite(config: Json) -> bool:
    """Whether a model joins several, as a vision-language model does."""
    return any(isinstance(config.get(key), dict) for key in ("text_config", "vision_config", "audio_config"))


def renaming_patterns(ignored: list[str], quantised: Iterable[str]) -> list[str]:
    """compressed-tensors patterns for the ignored modules, whatever wraps them.

    transformers moves the towers of a composite model on loading, and applies `ignore` to the new names.
    A float layer that it misses there gets a random scale.
    """
    unwrap = re.compile(f"^{_WRAPPERS}").sub
    tails = {unwrap("", module) for module in ignored} - {unwrap("", module) for module in quantised}
    return [f"re:{_WRAPPERS}{re.escape(tail)}$" for tail in sorted(tails)]


def describe(format: Format, ignored: list[str], embeddings: list[str]) -> Json:
    """The quantization_config of a model in `format`.

    `ignored` lists the modules left in float, and `embeddings` the embeddings quantised on request.
    """
    if format.name == "mxfp8":
        return {
            "quant_method": "mxfp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [1, 32],
            "scale_fmt": "ue8m0",
            "modules_to_not_convert": ignored,
        }
    if format.name == "hifloat8":
        return {"quant_method": "hif8", "ignored_layers": ignored, "hif8_max": format.peak}
    kind = "int" if format.name == "int8" else "float"
    common = {"num_bits": 8, "type": kind, "symmetric": True}
    weights = common | {"strategy": "channel", "dynamic": False}
    activations = common | {"strategy": "token", "dynamic": True}
    group = {"format": f"{kind}-quantized", "weights": weights}
    groups = {"group_0": group | {"targets": ["Linear"], "input_activations": activations}}
    if embeddings:
        groups["group_1"] = group | {"targets": embeddings}
    return {
        "quant_method": "compressed-tensors",
        "format": group["format"],
        "quantization_status": "compressed",
        "config_groups": groups,
        "ignore": ignored,
    }


def json_bytes(value: Json) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()
