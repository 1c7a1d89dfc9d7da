"""Rewrites config.json, the index and header metadata, so that they describe the new tensors."""

import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any

from softcann.checkpoint.plan.targets import Targets
from softcann.checkpoint.source.json_files import Json
from softcann.checkpoint.source.schemes.declarations import (
    ASCEND_GUARD,
    COMFY_METADATA,
    EMBEDDED_CONFIG,
    HIFLOAT8_GUARD,
    QUANTIZATION_KEYS,
    quantization_configs,
    remove_scheme,
)
from softcann.checkpoint.source.weights import Contents

_MODEL_DTYPE_KEYS = ("dtype", "torch_dtype")
_STALE_METADATA = ("modelspec.hash_sha256", "sshs_model_hash", "sshs_legacy_hash")


def dtype_settings(value: Any) -> Iterator[tuple[Json, str, str]]:
    """Yields (object, key, dtype) for each dtype that a config names outside its quantisation settings."""
    if isinstance(value, list):
        for item in value:
            yield from dtype_settings(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, str) and key.rpartition("_")[2] == "dtype":
                yield value, key, item.removeprefix("torch.")
            elif key not in QUANTIZATION_KEYS:
                yield from dtype_settings(item)


def rewrite_config(source: Json, contents: Contents, targets: Targets, description: Json | None) -> Json:
    """A config with the new dtypes at every level, and with the new scheme."""
    config = copy.deepcopy(source)
    for owner, key, dtype in dtype_settings(config):
        replacements = targets.config_dtypes if key in _MODEL_DTYPE_KEYS else targets.refused_dtypes
        owner[key] = replacements.get(dtype, owner[key])
    if targets.format is None:
        has_scales = any(weight.scale for weight in contents.weights.values())
        if contents.declared and contents.declared.allows_dense and has_scales:
            for settings in quantization_configs(config):  # under any other status, loaders skip the scales
                settings["quantization_status"] = "compressed"
        return config
    remove_scheme(config)
    if targets.format.name == "hifloat8":
        config |= HIFLOAT8_GUARD
    if targets.format.label:
        config |= ASCEND_GUARD
    return config | ({"quantization_config": description} if description else {})


def rewrite_metadata(metadata: Mapping[str, str], keep_quantization: bool) -> dict[str, str]:
    """A header's metadata, without the hashes and any scheme that the conversion makes stale."""
    stale = _STALE_METADATA + (() if keep_quantization else (EMBEDDED_CONFIG, COMFY_METADATA))
    return {"format": "pt"} | {key: value for key, value in metadata.items() if key not in stale}


def rewrite_index(index: Json, weight_map: Mapping[str, str], total_bytes: int) -> Json:
    metadata = index["metadata"] if isinstance(index.get("metadata"), dict) else {}
    return index | {
        "metadata": metadata | {"total_size": total_bytes},
        "weight_map": dict(sorted(weight_map.items())),
    }


def json_bytes(value: Json) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()
