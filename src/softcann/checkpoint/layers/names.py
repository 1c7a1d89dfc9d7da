"""Tells from names and shapes which tensors are linear weights, and applies `--include` and `--exclude`."""

import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping

from softcann.checkpoint.container import Entry
from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.source.json_files import Json, nested_configs

# Each is matched against the last part of a module's name that is not a number.
_EMBEDDING = re.compile(r"embed|(^|_)embs?($|_)|^w[tp]e$|^shared$|relative_attention_bias|codebook|_tokens?$")
_NORM = re.compile(r"norm|^ln($|_|\d)")
_HEAD = re.compile(r"(^|_)head$|^(classifier|score|qa_outputs|output_layer|output_projection)$")
_ROUTER = re.compile(
    r"(^|\.)(gate|\w*router\w*|shared_expert_gate)(\.wg|\.layer|\.classifier|\.proj|\.linear)?$"
)
# Outside the numbered layers, these are heads too.
_TOP_HEAD = re.compile(r"^(output|proj_out|decoder)$|head")
_EXPERT = re.compile(r"(.*\.experts)\.(expert_)?[0-9]+(\.|$)", re.DOTALL)
# These store their projections transposed, so a scale for each row would be one for each input.
_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")


def has_model_type(config: Json | None, types: tuple[str, ...]) -> bool:
    """Whether a model, or a part of it, is of one of these types."""
    return any(each.get("model_type") in types for each in nested_configs(config or {}))


def is_conv1d(name: str, config: Json | None) -> bool:
    """Whether a tensor belongs to one of GPT-2's transposed projections."""
    return (config or {}).get("model_type") in _CONV1D_MODELS and ".c_" in name


def module_of(name: str) -> str:
    """ "layers.0.up_proj" for "layers.0.up_proj.weight"."""
    return name.rpartition(".")[0]


def leaf_of(name: str) -> str:
    """ "weight" for "layers.0.up_proj.weight"."""
    return name.rpartition(".")[2]


def is_in_layer(name: str) -> bool:
    """Whether a tensor or a module lies in a numbered layer."""
    return any(part.isdecimal() for part in name.split("."))


def without_numbers(name: str) -> str:
    """ "layers.*.up_proj" for "layers.0.up_proj"."""
    return ".".join("*" if part.isdecimal() else part for part in name.split("."))


def experts_of(name: str) -> str | None:
    """ "mlp.experts" for "mlp.experts.3.up_proj.weight", and None for a name outside any expert."""
    match = _EXPERT.match(name)
    return match[1] if match else None


def is_stacked_experts(tensor: Entry) -> bool:
    return len(tensor.shape) == 3 and "experts" in tensor.name


def expert_stacks(tensors: Mapping[str, Entry]) -> dict[str, bool]:
    """Maps each stacked `gate_up_proj` and `down_proj` tensor to whether it is transposed."""
    stacks: dict[str, bool] = {}
    for name, tensor in tensors.items():
        down = tensors.get(f"{module_of(name)}.down_proj")
        if name.endswith("experts.gate_up_proj") and down and len(down.shape) == 3 and down.elements:
            count, rows, columns = down.shape
            if tensor.shape in ((count, 2 * columns, rows), (count, columns, 2 * rows)):
                stacks |= dict.fromkeys((name, down.name), tensor.shape[2] != rows)
    return stacks


def is_router(name: str) -> bool:
    return _ROUTER.search(module_of(name).lower()) is not None


def is_embedding(name: str) -> bool:
    return _EMBEDDING.search(_words(name)[-1]) is not None


def _words(name: str) -> list[str]:
    return [part for part in module_of(name).lower().split(".") if not part.isdigit()] or [""]


def is_linear(tensor: Entry, config: Json | None) -> bool:
    """Whether a tensor is a linear layer's weight, other than a router's or the head's."""
    if len(tensor.shape) != 2 or leaf_of(tensor.name) != "weight" or is_router(tensor.name):
        return False
    config = config or {}
    words = _words(tensor.name)
    if any(pattern.search(words[-1]) for pattern in (_EMBEDDING, _NORM, _HEAD)):
        return False
    return is_in_layer(tensor.name) or not (
        any(map(_TOP_HEAD.search, words[-2:])) or tensor.shape[0] == config.get("vocab_size")
    )


def matching(patterns: Iterable[str], names: Collection[str], option: str) -> set[str]:
    """The tensors that shell-style patterns name, by their own name or by any run of its dotted parts.

    The folder before a name counts as a part.
    """
    chosen: set[str] = set()
    for pattern in patterns:
        matches = re.compile(fnmatch.translate(f"*.{pattern}.*".replace("/", "."))).match
        found = {name for name in names if name == pattern or matches(f".{name}.".replace("/", "."))}
        if not found:
            raise CheckpointError(
                f"{option} {quote(pattern)} matches no tensor. Patterns are shell-style, such as "
                "'lm_head', 'layers.0' or '*_proj', and each takes an option of its own."
            )
        chosen |= found
    return chosen
