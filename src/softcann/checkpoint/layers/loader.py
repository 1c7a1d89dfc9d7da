"""Asks transformers how it loads a model, by loading tensors that have shapes and no data.

Only transformers knows which matrices are linear layers, which are tied, and what it renames or merges.
It never runs a model's own code here, and reads no weights.
"""

import copy
import io
import json
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any

from softcann.checkpoint.container import Entry
from softcann.checkpoint.errors import CheckpointError, quote, quote_some
from softcann.checkpoint.layers.layers import Layers
from softcann.checkpoint.layers.names import experts_of, leaf_of, module_of, without_numbers
from softcann.checkpoint.source.folders import CONFIG
from softcann.checkpoint.source.json_files import Json
from softcann.checkpoint.source.schemes.declarations import remove_scheme

# Some models' experts are built differently under compressed-tensors, even if it quantises nothing.
_NOTHING_COMPRESSED = {
    "quant_method": "compressed-tensors",
    "quantization_status": "compressed",
    "format": "float-quantized",
    "config_groups": {"all": {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float"}}},
    "ignore": ["re:.*"],
}


class UnknownArchitecture(Exception):
    """transformers does not have a model's code."""


def ask_transformers(config: Json, tensors: list[Entry], is_compressed_tensors: bool) -> Layers:
    """The layers of a model in floats. Raises `ImportError` without transformers or what it needs."""
    import accelerate  # noqa: F401
    import compressed_tensors  # noqa: F401
    from transformers.conversion_mapping import get_model_conversion_mapping

    config = copy.deepcopy(config)
    remove_scheme(config)
    has_experts = any(experts_of(tensor.name) for tensor in tensors)
    scheme = {"quantization_config": _NOTHING_COMPRESSED} if is_compressed_tensors and has_experts else {}
    try:
        model, problems = _load(config | scheme, tensors)
        finder = _LayerFinder(model, get_model_conversion_mapping(model), is_compressed_tensors)
        for tensor in tensors:
            if len(tensor.shape) >= 2:
                finder.add(tensor.name)
    except UnknownArchitecture:
        raise
    except Exception as cause:  # models raise what they like for a config that they do not take
        raise CheckpointError(
            f"transformers fails to load the source, so its linear layers are unknown: {_summary(cause)}. "
            "Put that right, or choose a float format."
        ) from None
    return finder.layers(partial(_verify, problems))


def _verify(float_problems: set[str], config: Json, tensors: Iterable[Entry]) -> None:
    """Raises `CheckpointError` if the planned result loads worse than the source does in floats."""
    advice = "Choose another format, or leave the layers at fault in floats with --exclude."
    try:
        _, problems = _load(config, tensors)
    except Exception as cause:
        raise CheckpointError(
            f"transformers would fail to load the result: {_summary(cause)}. {advice}"
        ) from None
    if new := sorted(problems - float_problems):
        raise CheckpointError(f"transformers would load the result wrongly, at {quote_some(new)}. {advice}")


def _summary(error: Exception) -> str:
    return quote(f"{type(error).__name__}: {' '.join(str(error).split())}")


def _load(config: Json, tensors: Iterable[Entry]) -> tuple[Any, set[str]]:
    """Loads a model on PyTorch's meta device. Returns it, with the names of missing and ignored tensors."""
    import torch

    state = {
        tensor.name: torch.empty(tensor.shape, dtype=getattr(torch, tensor.dtype), device="meta")
        for tensor in tensors
    }
    with _quietly(), torch.random.fork_rng(devices=[]), tempfile.TemporaryDirectory() as folder:
        model_class, config_class = _classes(config)
        config_file = Path(folder, CONFIG)  # only from a file does it read its own spelling of infinity
        config_file.write_text(json.dumps(config))
        model, report = model_class.from_pretrained(
            None,
            config=config_class.from_json_file(config_file),
            state_dict=state,
            device_map="meta",
            attn_implementation="eager",  # a config could name a kernel to download
            use_kernels=False,
            local_files_only=True,
            output_loading_info=True,
        )
    parameters = model.state_dict()
    lost_scales = {name for name in report["unexpected_keys"] if f"{module_of(name)}.weight" in parameters}
    return model, {*report["missing_keys"], *lost_scales}


def _classes(config: Json) -> tuple[Any, Any]:
    """The class that a config names, or else its model type's base class, and the class of the config."""
    import transformers

    model_type = config.get("model_type")
    if model_type not in transformers.CONFIG_MAPPING:
        raise UnknownArchitecture
    config_class = transformers.CONFIG_MAPPING[model_type]
    for name in config.get("architectures") or ():
        named = getattr(transformers, name, None)
        if isinstance(named, type) and issubclass(named, transformers.PreTrainedModel):
            return named, config_class
    if config.get("auto_map"):
        raise UnknownArchitecture
    base = transformers.MODEL_MAPPING[config_class]
    return base[0] if isinstance(base, tuple) else base, config_class


@contextmanager
def _quietly() -> Iterator[None]:
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):  # progress bars
            yield
    finally:
        logging.set_verbosity(verbosity)


class _LayerFinder:
    """Builds `Layers`, by following each matrix of a file to the parameters that it is loaded into."""

    def __init__(self, model: Any, transforms: list[Any], is_compressed_tensors: bool) -> None:
        from transformers.core_model_loading import WeightConverter, WeightRenaming

        self._model, self._is_compressed_tensors = model, is_compressed_tensors
        self._renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
        self._converters = [each for each in transforms if isinstance(each, WeightConverter)]
        self._by_pattern = {pattern: each for each in self._converters for pattern in each.source_patterns}
        self._parameters = model.state_dict()
        self._modules = dict(model.named_modules(remove_duplicate=False))
        unique = dict(model.named_parameters())
        tied = model.get_expanded_tied_weights_keys(all_submodels=True)
        shared = {
            id(value) for name, value in model.named_parameters(remove_duplicate=False) if name not in unique
        }
        self._tied = {*tied, *tied.values()} | {
            name for name, value in model.named_parameters(remove_duplicate=False) if id(value) in shared
        }
        self._float32 = {*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())}
        self._obstacles: dict[str, str] = {}
        self._targets: dict[str, tuple[str, ...]] = {}
        self._unloaded: list[str] = []

    def add(self, name: str) -> None:
        targets, converter = self._follow(name)
        if not all(target in self._parameters for target in targets):
            self._unloaded.append(name)
            return
        self._targets[name] = tuple(map(module_of, targets))
        for target in targets:
            if obstacle := self._obstacle(target, converter):
                self._obstacles[name] = obstacle

    def layers(self, verify: Any) -> Layers:
        from torch import nn

        # Serving stacks run extra layers that transformers skips, such as those that predict further tokens.
        usual = {without_numbers(name) for name in self._targets if name not in self._obstacles}
        for name in self._unloaded:
            if without_numbers(name) not in usual:
                self._obstacles[name] = "transformers has no such layer"
        covered = {
            name
            for name, module in self._modules.items()
            if isinstance(module, nn.Linear) or leaf_of(name) == "experts"
        }
        embeddings = {
            name
            for name, modules in self._targets.items()
            if isinstance(self._modules[modules[0]], nn.Embedding)
        }
        return Layers(
            obstacles=self._obstacles,
            modules=self._targets,
            covered_modules=frozenset(covered),
            embeddings=frozenset(embeddings),
            rearranges=bool(self._converters),
            verify=verify,
        )

    def _follow(self, name: str) -> tuple[list[str], Any]:
        """The parameters that a tensor goes to, and what splits or merges it on the way, if anything."""
        from transformers.core_model_loading import rename_source_key

        prefix = self._model.base_model_prefix
        key, pattern = rename_source_key(name, self._renamings, self._converters, prefix, self._parameters)
        if key not in self._parameters and name in self._parameters:
            key, pattern = rename_source_key(name, [], [], prefix, self._parameters)
        if pattern is None:
            return [key], None
        targets = self._by_pattern[pattern].target_patterns
        return [key.replace(targets[0], target) for target in targets], self._by_pattern[pattern]

    def _obstacle(self, target: str, converter: Any) -> str | None:
        """Why transformers would not apply a scale to this parameter, or None if it would."""
        from torch import nn

        module = self._modules[module_of(target)]
        if target in self._tied:
            return "other layers are tied to them"
        if any(re.search(pattern.replace("*", ".*"), target) for pattern in self._float32):
            return "transformers keeps them in float32"
        moves_scales = converter and all(
            pattern.rstrip("$").endswith(".weight") for pattern in converter.source_patterns
        )
        if leaf_of(module_of(target)) == "experts" and self._parameters[target].ndim == 3 and moves_scales:
            return None  # each expert is decoded before they are stacked
        if self._is_compressed_tensors:
            takes_scale = isinstance(module, nn.Linear | nn.Embedding)
        else:
            takes_scale = type(module) is nn.Linear
        if not takes_scale or leaf_of(target) != "weight":
            return f"transformers applies no scale in the class {type(module).__name__}"
        if converter and not (moves_scales and all(map(_moves_whole_rows, converter.operations))):
            return "transformers rearranges them on loading, and not their scales"
        return None


def _moves_whole_rows(operation: Any) -> bool:
    return type(operation).__name__ in ("Chunk", "Concatenate") and operation.dim == 0
