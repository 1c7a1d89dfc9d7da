"""Writes the quantization_config that tells loaders which modules were quantised, and how.

Loaders quantise every linear layer that the config does not exempt. A float layer that is missed gets a
random scale, and a quantised one that is exempted loses its own. So float layers are listed three ways:

    by name       model.layers.0.mlp.gate   as in the file, and as transformers renames it
    by ending     (.*\\.)?mlp\\.gate$         for a class that adds or drops a prefix
    by position   outside numbered layers   for heads, which may be tied or new, and so not in the file
"""

import re
from collections.abc import Iterable
from typing import Any

from softcann.checkpoint.formats import TargetFormat
from softcann.checkpoint.layers.names import experts_of, is_in_layer, leaf_of, module_of
from softcann.checkpoint.layers.selection import Selection
from softcann.checkpoint.source.json_files import Json
from softcann.checkpoint.source.schemes.compressed_tensors import NO_EXPERTS
from softcann.checkpoint.source.weights import Contents

_ANY_PREFIX = r"(.*\.)?"


def describe(contents: Contents, format: TargetFormat, selection: Selection) -> Json:
    """The quantization_config of a model whose `selection` is quantised to `format`."""
    layers = selection.layers
    quantised = {
        module for name in selection.tensors for module in (module_of(name), *layers.modules_of(name))
    }
    quantised_experts = set(filter(None, map(experts_of, selection.tensors)))
    quantised_experts |= set(filter(None, map(experts_of, quantised)))
    matrices = [name for name, weight in contents.weights.items() if len(weight.tensor.shape) >= 2]
    floats = {
        *map(module_of, matrices),
        *filter(None, map(experts_of, matrices)),
        *layers.covered_modules,
        "lm_head",
    }
    floats -= {*quantised, *quantised_experts, ""}
    if format.is_compressed_tensors:
        floats |= _under_mlp(floats)
        quantised_experts |= _under_mlp(quantised_experts)
    if format.name == "hifloat8":
        assert format.scheme
        return {
            "quant_method": "hif8",
            "ignored_layers": sorted(floats),
            "hif8_max": float(format.scheme.peak),
        }
    quantised_endings, float_endings = _Endings(quantised | quantised_experts), _Endings(floats)
    patterns = _layer_patterns(floats, quantised_endings) + _head_patterns(quantised, float_endings)
    if format.name == "mxfp8":
        return {
            "quant_method": "mxfp8",
            "activation_scheme": "dynamic",
            "weight_block_size": [1, 32],
            "scale_fmt": "ue8m0",
            "modules_to_not_convert": _exact_names(floats, quantised) + patterns,
        }
    embeddings = {
        module for name in selection.tensors & layers.embeddings for module in layers.modules_of(name)
    }
    targets = [f"re:{float_endings.pattern_for(module)}$" for module in sorted(embeddings)]
    ignore = sorted(floats) + [f"re:{pattern}" for pattern in patterns]
    rearranges = layers.rearranges or any(map(experts_of, matrices))
    return _compressed_tensors(format, ignore, targets, rearranges)


def _under_mlp(modules: set[str]) -> set[str]:
    """vLLM's names for MiniMax-M2's experts, which it builds under `mlp`."""
    stored = ".block_sparse_moe.experts"
    return {module.removesuffix(stored) + ".mlp.experts" for module in modules if module.endswith(stored)}


class _Endings:
    """A set of dotted names, kept as a trie of their parts from last to first.

    If the set has "layers.0.mlp.up_proj", the shortest ending that only "layers.1.mlp.up_proj" has is
    "1.mlp.up_proj".
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._tree: dict[str, Any] = {}
        for name in names:
            node = self._tree
            for part in reversed(name.split(".")):
                node = node.setdefault(part, {})

    def pattern_for(self, name: str, least_parts: int = 1) -> str:
        """A regular expression for the shortest ending of `name` that none of the set has."""
        parts, node = name.split("."), self._tree
        for count, part in enumerate(reversed(parts), 1):
            if part not in node:
                return _ANY_PREFIX + re.escape(".".join(parts[-max(count, least_parts) :]))
            node = node[part]
        return re.escape(name)


def _layer_patterns(floats: set[str], quantised: _Endings) -> list[str]:
    """Patterns for the float modules inside numbered layers."""
    patterns = set()
    for module in floats:
        if is_in_layer(module) and not experts_of(module):
            # vllm-ascend looks experts up one by one, even where the file stacks them.
            members = r"(\.\d+\..*)?" if leaf_of(module) == "experts" else ""
            # One part alone could be a serving stack's name for some other layer.
            patterns.add(f"{quantised.pattern_for(module, least_parts=2)}{members}$")
    return sorted(patterns)


def _head_patterns(quantised: set[str], floats: _Endings) -> list[str]:
    """A pattern for every module outside the numbered layers, except those that were quantised."""
    exceptions = sorted({floats.pattern_for(module) for module in quantised if not is_in_layer(module)})
    return [rf"(?!{_ANY_PREFIX}\d+(\.|$))" + "".join(f"(?!{each}$)" for each in exceptions) + ".+$"]


def _exact_names(floats: set[str], quantised: set[str]) -> list[str]:
    """The float modules' names, for `modules_to_not_convert`.

    transformers also skips any module that lies inside a listed one or ends with its name, and would load its
    codes without their scales. A name that would catch a quantised module so gets a closing `$`.
    """
    lengths = set(map(len, floats))
    endings = (module[-length:] for module in quantised for length in lengths)
    parents = (module[: dot.start()] for module in quantised for dot in re.finditer(r"\.", module))
    too_wide = floats.intersection(endings) | floats.intersection(parents)
    return [f"{module}$" if module in too_wide else module for module in sorted(floats)]


def _compressed_tensors(
    format: TargetFormat, ignore: list[str], embeddings: list[str], rearranges: bool
) -> Json:
    """A compressed-tensors config with per-channel weights and dynamic per-token activations."""

    def group(kind: str, targets: list[str]) -> Json:
        weights = {"num_bits": 8, "type": kind, "symmetric": True, "strategy": "channel", "dynamic": False}
        return {"format": f"{kind}-quantized", "weights": weights, "targets": targets}

    kind = "int" if format.name == "int8" else "float"
    linear = group(kind, ["Linear"])
    linear["input_activations"] = linear["weights"] | {"strategy": "token", "dynamic": True}
    groups = {"group_0": linear}
    if embeddings:
        groups["group_1"] = group(kind, embeddings)
    if rearranges and kind == "int":
        # transformers decodes the tensors that it stacks or splits by the group that mentions experts. Under
        # an integer group it reads only packed ones; under a float group it multiplies elements by scales,
        # which is right for INT8 too. This group matches no module, so other loaders never use it.
        groups["experts_as_scaled_elements"] = group("float", [NO_EXPERTS])
    return {
        "quant_method": "compressed-tensors",
        "format": linear["format"],
        "quantization_status": "compressed",
        "config_groups": groups,
        "ignore": ignore,
    }
