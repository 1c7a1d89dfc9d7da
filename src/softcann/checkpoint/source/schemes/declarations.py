"""Finds where a checkpoint declares its scheme, and takes such declarations out of configs."""

from dataclasses import dataclass
from typing import Any

from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.source.folders import ASCEND_DESCRIPTION, CONFIG, DESCRIPTION_FILES, PARAMS
from softcann.checkpoint.source.json_files import Json, nested_configs, parse_json, read_json
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.schemes.common import unsupported

EMBEDDED_CONFIG = "quantization_config"
COMFY_METADATA = "_quantization_metadata"
QUANTIZATION_KEYS = ("quantization_config", "compression_config")
PARAMS_KEYS = ("quantization_config", "quantization")
# Config entries that make transformers refuse a model. It ignores a scheme that it does not know, and would
# load the codes as numbers. But it raises, quoting the value, if `transformers_weights` is no file's name.
HIFLOAT8_GUARD = {
    "transformers_weights": "transformers cannot load HiFloat8: decode it with softcann convert"
}
ASCEND_GUARD = {"transformers_weights": "only vllm-ascend loads this: decode it with softcann convert"}


@dataclass(frozen=True)
class Declaration:
    """A checkpoint's quantisation settings as they are written, before they are parsed."""

    method: str  # as vLLM calls it
    settings: Json
    origin: str  # for messages


def quantization_configs(config: Json) -> list[Any]:
    """The quantisation settings in a config, including those of nested configs."""
    found = []
    for key, value in config.items():
        if key in QUANTIZATION_KEYS:
            found += [value] if value else []
        elif isinstance(value, dict):
            found += quantization_configs(value)
    return found


def remove_scheme(config: Json) -> None:
    """Takes all that describes quantisation out of a config and its nested configs."""
    for each in nested_configs(config):
        for key in QUANTIZATION_KEYS:
            each.pop(key, None)
        if each.get("expert_dtype") == "fp4":
            del each["expert_dtype"]
    for key, value in (*HIFLOAT8_GUARD.items(), *ASCEND_GUARD.items()):
        if config.get(key) == value:
            del config[key]


def quantised_params(model: Model) -> Json | None:
    """Mistral's params.json, if it declares a scheme. Other tools use that name for unrelated files."""
    if PARAMS not in model.neighbours:
        return None
    try:
        params = read_json(model.path / PARAMS)
    except CheckpointError:
        if (
            any(name.endswith((".qscale_weight", ".weight_scale")) for name in model.tensors)
            and not model.config
        ):
            raise  # nothing else could describe those scales
        return None
    return params if any(isinstance(params.get(key), dict) for key in PARAMS_KEYS) else None


def find_declaration(model: Model) -> Declaration | None:
    """The scheme in the config, else in the headers, else in a file that a tool writes for the purpose."""
    found = [(config, quote(model.path / CONFIG)) for config in quantization_configs(model.config or {})]
    if not found:
        for name, header in model.shards.items():
            if text := header.metadata.get(EMBEDDED_CONFIG):
                origin = quote(model.root / name)
                found.append((parse_json(text.encode(), f"The {EMBEDDED_CONFIG} of {origin}"), origin))
    if found:
        settings, origin = found[0]
        if any(other != settings for other, _ in found):
            raise unsupported(origin, "several different quantization_configs")
        if not isinstance(settings, dict):
            raise CheckpointError(
                f"The quantization_config in {origin} is malformed: it is no object. Restore the model's own."
            )
        if "quant_method" in settings or ASCEND_DESCRIPTION not in model.neighbours:
            return Declaration(_method(settings), settings, origin)
    for name, method in DESCRIPTION_FILES.items():
        if name in model.neighbours:
            settings = read_json(model.path / name)
            return Declaration(_method(settings, method), settings, quote(model.path / name))
    # Beside weights in transformers' layout, params.json describes a copy that is left out.
    is_native = not any(name.startswith(model.folder + "model") for name in model.shards)
    if (is_native or model.config is None) and (params := quantised_params(model)):
        settings = next(params[key] for key in PARAMS_KEYS if isinstance(params.get(key), dict))
        return Declaration(_method(settings), settings, quote(model.path / PARAMS))
    return None


def _method(settings: Json, default: str = "None") -> str:
    """The `quant_method` of some settings. Mistral's and ModelOpt's are known by their other keys."""
    if "qformat_weight" in settings:
        return "mistral"
    if "quant_method" not in settings and ("quant_algo" in settings or "producer" in settings):
        return "modelopt"
    method = str(settings.get("quant_method") or default).strip().lower()
    return "modelopt" if method.startswith("modelopt") else method
