"""Chooses the matrices that an 8-bit format quantises: only those whose scales the loader will apply."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from softcann.checkpoint.container import Entry
from softcann.checkpoint.errors import CheckpointError, quote, quote_some
from softcann.checkpoint.formats import TargetFormat
from softcann.checkpoint.layers import loader, names
from softcann.checkpoint.layers.layers import Layers
from softcann.checkpoint.layers.vllm_ascend import SERVED_IN_FLOATS, vllm_obstacles
from softcann.checkpoint.source.folders import CONFIG, parse_weight_name
from softcann.checkpoint.source.json_files import Json
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.storage import Weight


@dataclass(frozen=True)
class Selection:
    """The matrices to quantise, and the layers that they belong to."""

    tensors: frozenset[str]
    layers: Layers
    notes: list[str]


@cache
def plain_architectures() -> frozenset[str]:
    """The architectures whose linear layers can be told from tensor names, as "MODEL_TYPE CLASS".

    Both are needed, because model types that share a class may rename tensors differently.
    """
    lines = files(__package__).joinpath("plain_architectures.txt").read_text().splitlines()
    return frozenset(line for line in lines if not line.startswith("#"))


def has_loader(model: Model, format: TargetFormat) -> bool:
    """Whether the result is meant for transformers or vLLM, so that their rules apply."""
    config = model.config or {}
    return format.name != "hifloat8" and bool(config.get("model_type") or config.get("architectures"))


def select(
    model: Model,
    weights: dict[str, Weight],
    format: TargetFormat,
    included: set[str],
    excluded: set[str],
    is_for_vllm: bool = False,
) -> Selection:
    """Chooses the matrices to quantise. Refuses if there are none, or if an included one cannot be."""
    config = model.config or {}
    if format.name != "hifloat8":
        _check_loader(model)
    is_for_transformers = has_loader(model, format)
    real = {
        name: w.tensor
        for name, w in weights.items()
        if w.is_real and w.tensor.elements and name not in excluded
    }
    asked = {name for name in included & real.keys() if len(real[name].shape) == 2}
    linear = {name for name, tensor in real.items() if names.is_linear(tensor, config)}
    if is_for_transformers:  # what lies outside the layers differs between the classes that load one file
        linear = set(filter(names.is_in_layer, linear))
    elif not is_for_vllm:  # a stack can take scales as it is, if its rows are outputs
        stacks = names.expert_stacks({name: weight.tensor for name, weight in weights.items()})
        linear |= {name for name, is_transposed in stacks.items() if name in real and not is_transposed}
    usual = _default_choice(linear, weights)

    if not is_for_transformers:
        layers = _layers_by_name(config, linear, asked)
    elif asked <= linear and _is_plain(config):
        layers = Layers()
    elif (found := _layers_by_loader(model, weights, format, usual, asked)) is not None:
        layers = found
    else:
        layers, usual = _layers_by_name(config, linear, asked), set()

    obstacles = dict(layers.obstacles)
    if format.label:  # vllm-ascend takes experts apart, whether or not transformers does
        obstacles = {name: reason for name, reason in obstacles.items() if not names.experts_of(name)}
    width = format.encoding.block.columns if format.encoding.block else None
    for name in usual | asked:
        # transformers takes the block size from the scales' shape, so it misreads a short last block.
        if width and real[name].shape[-1] % width and model.config is not None:
            obstacles[name] = f"loaders misread rows that are not a multiple of {width} long"
        if (packing := weights[name].packing) and packing.is_weight_transposed:
            obstacles[name] = "they are stored transposed"
    chosen = (usual | asked) - obstacles.keys()
    while more := _merged_with_floats(chosen, weights, layers) or (
        is_for_vllm and vllm_obstacles(chosen, linear, weights, bool(format.label))
    ):
        obstacles |= more
        chosen -= more.keys()
    if refused := sorted(asked & obstacles.keys()):
        raise CheckpointError(
            f"--include names {quote_some(refused)}, which must stay in floats, as {obstacles[refused[0]]}. "
            "Narrow the pattern, or choose a float format."
        )
    left = {name: obstacles[name] for name in sorted(usual - chosen)}
    left |= {
        name: "they stack several experts in one tensor, which their loader takes only in floats"
        for name in real
        if names.is_stacked_experts(real[name]) and name not in chosen
    }
    notes = _notes(left)
    if not chosen:
        advice = "Choose a float format." if left else "Name tensors with --include."
        raise CheckpointError(
            " ".join([f"{quote(model.path)} has no linear weight to quantise.", *notes, advice])
        )
    return Selection(frozenset(chosen), layers, notes)


def _check_loader(model: Model) -> None:
    """Refuses a model whose loader would not learn that it is quantised."""
    if "_class_name" in (model.config or {}):
        raise CheckpointError(
            f"{quote(model.path)} is a diffusers model, and diffusers loads no 8-bit format that softcann "
            "writes. Choose a float format, or give its safetensors file to quantise it for another loader."
        )
    name, config = parse_weight_name(model.path.name), model.root / CONFIG
    if model.path.is_file() and name and name.stem == "model" and config.is_file():
        raise CheckpointError(
            f"{quote(model.path)} belongs with {quote(config)}, which must describe the new scales, or the "
            "weights would load without them. Give the folder instead."
        )


def _default_choice(linear: set[str], weights: dict[str, Weight]) -> set[str]:
    """The layers that are quantised without `--include`. What a quantised source left in floats stays so."""
    scaled = {name for name, weight in weights.items() if weight.scale}
    usual = linear & scaled if scaled else linear
    return {name for name in usual if names.leaf_of(names.module_of(name)) not in SERVED_IN_FLOATS}


def _is_plain(config: Json) -> bool:
    match config.get("architectures"):
        case [str(name)]:
            return f"{config.get('model_type')} {name}" in plain_architectures()
    return False


def _layers_by_name(config: Json, linear: set[str], asked: set[str]) -> Layers:
    """The layers of a model that no loader can be asked about."""
    obstacles = {
        name: "they are stored transposed" for name in linear - asked if names.is_conv1d(name, config)
    }
    return Layers(obstacles, embeddings=frozenset(filter(names.is_embedding, asked)))


def _layers_by_loader(
    model: Model, weights: dict[str, Weight], format: TargetFormat, usual: set[str], asked: set[str]
) -> Layers | None:
    """The layers according to transformers. None if it lacks the model and `--include` names them instead."""
    try:
        return ask_loader(model, weights, format)
    except ImportError:
        raise CheckpointError(
            f"Quantising {quote(model.path)} needs transformers 5.27 or later, to tell which of its "
            "matrices are linear layers and what they are called once loaded. "
            "Install the extra softcann[transformers]."
        ) from None
    except loader.UnknownArchitecture:
        if asked:
            return None
        leaves = sorted({names.leaf_of(names.module_of(name)) for name in usual})
        options = " ".join(f"--include {quote(leaf)}" for leaf in leaves[:20])
        raise CheckpointError(
            f"transformers lacks the architecture of {quote(model.path)}, so its linear layers are unknown, "
            "and a scale on any other layer would be ignored. Upgrade transformers, or name the layers that "
            f"are an nn.Linear in the model's code. By their names, they may be: {options or 'none'}"
        ) from None


def ask_loader(model: Model, weights: dict[str, Weight], format: TargetFormat) -> Layers:
    """The layers that transformers finds in the model, once it is decoded."""
    tensors = [
        Entry(name, "float32" if w.is_real else w.tensor.dtype, w.tensor.shape) for name, w in weights.items()
    ]
    return loader.ask_transformers(model.config or {}, tensors, format.is_compressed_tensors)


def _merged_with_floats(chosen: set[str], weights: dict[str, Weight], layers: Layers) -> dict[str, str]:
    """The chosen matrices that a loader joins with one that stays in floats, each with that reason."""

    def wholes(name: str) -> set[str]:
        return {*layers.modules_of(name), names.experts_of(name) or names.module_of(name)}

    floats = (
        name for name, weight in weights.items() if name not in chosen and len(weight.tensor.shape) == 2
    )
    in_floats = {whole for name in floats if names.leaf_of(name) == "weight" for whole in wholes(name)}
    return {
        name: "loaders join them with weights that stay in floats"
        for name in chosen
        if wholes(name) & in_floats
    }


def _notes(reasons: dict[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in reasons.items():
        by_reason[reason].append(name)
    return [f"Not quantised, as {reason}: {quote_some(group)}." for reason, group in by_reason.items()]
