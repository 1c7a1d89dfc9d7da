"""Decides what each tensor becomes, from the format, the chip and the patterns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from softcann.checkpoint import serving
from softcann.checkpoint.errors import CheckpointError, quote, quote_some
from softcann.checkpoint.formats import (
    FLOAT8S,
    FLOATS,
    FORMATS,
    TargetFormat,
    WeightEncoding,
)
from softcann.checkpoint.layers.names import is_router, leaf_of, matching
from softcann.checkpoint.layers.selection import Selection, select
from softcann.checkpoint.plan.experts import Stack, find_stacks
from softcann.checkpoint.plan.options import ConversionOptions
from softcann.checkpoint.source.model import Checkpoint, Model
from softcann.checkpoint.source.storage import Weight
from softcann.checkpoint.source.weights import Contents


@dataclass(frozen=True)
class Targets:
    """The decisions for one model: each weight's new encoding, and the config's new dtypes."""

    format: TargetFormat | None  # None: the source's scheme stays
    encodings: dict[str, WeightEncoding]
    config_dtypes: dict[str, str]  # replacements for the model's dtype
    refused_dtypes: dict[str, str]  # replacements for any dtype that a config names
    notes: list[str] = field(default_factory=list)
    selection: Selection | None = None  # for an 8-bit format
    stacks: Sequence[Stack] = ()


def choose_targets(
    checkpoint: Checkpoint, contents: Sequence[Contents], options: ConversionOptions
) -> list[Targets]:
    """The targets of each of the checkpoint's models."""
    pairs = list(zip(checkpoint.models, contents, strict=True))
    names = [
        model.prefix + name for model, each in pairs for name in {*each.weights, *each.stack_of.values()}
    ]
    all_included = matching(options.include, names, "--include")
    all_excluded = matching(options.exclude, names, "--exclude")
    format = options.format
    if format and format.is_quantised and checkpoint.models[0].folder:
        raise CheckpointError(
            f"{quote(checkpoint.path)} holds its models in subfolders, and an 8-bit format applies to one "
            f"model. Give the folder of one, such as {quote(checkpoint.models[0].path)}, or choose a float "
            "format."
        )
    chosen: list[Targets] = []
    keeps_scheme = True
    for model, each in pairs:
        _check_integers(each, options)
        included, excluded = (_named(model, each, matches) for matches in (all_included, all_excluded))
        if format and not format.is_quantised:
            targets = _to_float(each.weights, options, format, included, excluded)
        elif format and not model.prefix:
            targets = _quantise(model, each.weights, options, format, included, excluded)
        else:
            # An auxiliary model shares the main one's config, so it loses its scheme when that does.
            must_decode = model.is_auxiliary and model.config is not None and not keeps_scheme
            if options.is_for_vllm and not model.prefix:
                must_decode = not serving.verdict(model, each.declaration, options.chip.name).is_served
            targets = _fit_to_chip(each, options, excluded, must_decode)
            if format:
                targets.notes.append(
                    f"Not quantised, as it is a model of its own: {quote(model.prefix[:-1])}."
                )
        if not model.is_auxiliary:
            keeps_scheme = targets.format is None
        chosen.append(_with_stacks(model, each.weights, targets))
    return chosen


def _named(model: Model, contents: Contents, matches: set[str]) -> set[str]:
    """The weights that patterns matched, by their own names or by those of the stacks they were cut from."""
    return {
        name
        for name in contents.weights
        if model.prefix + name in matches or model.prefix + contents.stack_of.get(name, name) in matches
    }


def _check_integers(contents: Contents, options: ConversionOptions) -> None:
    for weight in contents.weights.values():
        if not weight.is_real and not options.accepts(weight.tensor.dtype):
            raise CheckpointError(
                f"{weight.tensor} is {weight.tensor.dtype}, which {options.chip} refuses. "
                "Only real numbers are converted, so the model needs another chip."
            )


def _with_stacks(model: Model, weights: dict[str, Weight], targets: Targets) -> Targets:
    """Adds the expert stacks to build. One whose experts would differ in dtype becomes float32."""
    stacks, encodings = find_stacks(model, weights, targets.format), dict(targets.encodings)
    for stack in stacks:
        wanted, *others = {encodings[name] for name in stack.piece_names}
        if others or wanted.block:  # one tensor has one dtype
            encodings |= dict.fromkeys(stack.piece_names, WeightEncoding("float32"))
    return replace(targets, encodings=encodings, stacks=stacks)


def _is_usable_float(weight: Weight, options: ConversionOptions) -> bool:
    return weight.scale is None and weight.tensor.dtype in FLOATS and options.accepts(weight.tensor.dtype)


def _half_precision(weights: dict[str, Weight], options: ConversionOptions) -> str:
    """The 16-bit float for this model on this chip: bfloat16, unless the model is already in float16."""
    present = {weight.tensor.dtype for weight in weights.values()}
    is_float16 = "float16" in present and "bfloat16" not in present
    return "float16" if is_float16 or not options.accepts("bfloat16") else "bfloat16"


def _refused_names(options: ConversionOptions, replacement: str) -> dict[str, str]:
    """Maps each float dtype that the chip refuses to `replacement`."""
    return {name: replacement for name in FLOATS + FLOAT8S if not options.accepts(name)}


def _fit_to_chip(
    contents: Contents, options: ConversionOptions, excluded: set[str], must_decode: bool
) -> Targets:
    """The targets with no `--to`: only what the chip refuses is converted."""
    weights = contents.weights
    half = _half_precision(weights, options)
    scaled = {weight.chip_dtype for weight in weights.values() if weight.scale}
    elements = scaled or (contents.declared.elements if contents.declared else ())
    # One config describes all the scales, so they stay or go together. Some schemes scale only the cache.
    keeps_scheme = bool(contents.companions) and all(map(options.accepts, elements)) and not must_decode
    encodings = {}
    for name, weight in weights.items():
        element = weight.encoding.element
        is_usable = options.accepts(element) and not (options.is_for_vllm and element in FLOAT8S)
        stays = keeps_scheme if weight.scale else is_usable
        encodings[name] = (
            weight.encoding if stays else WeightEncoding("float32" if name in excluded else half)
        )
    refused = _refused_names(options, half)
    return Targets(None if keeps_scheme else FORMATS[half], encodings, refused, refused)


def _to_float(
    weights: dict[str, Weight],
    options: ConversionOptions,
    format: TargetFormat,
    included: set[str],
    excluded: set[str],
) -> Targets:
    """The targets for a float format."""
    real = [weight.tensor for weight in weights.values() if weight.is_real]
    wide_elements = sum(tensor.elements for tensor in real if tensor.dtype in ("float32", "float64"))
    is_mostly_narrow = 2 * wide_elements < sum(tensor.elements for tensor in real)
    keeps_wide = is_mostly_narrow and format.name != "float32"
    encodings, kept = {}, []
    for name, weight in weights.items():
        if not weight.is_real:
            encodings[name] = weight.encoding
        elif name in excluded:
            encodings[name] = (
                weight.encoding if _is_usable_float(weight, options) else WeightEncoding("float32")
            )
        elif keeps_wide and name not in included and _is_wide_on_purpose(weight):
            encodings[name] = weight.encoding
            kept.append(name)
        else:
            encodings[name] = format.encoding
    notes = [
        f"Kept in float32, as they are wider than the weights on purpose (--include converts them): "
        f"{quote_some(kept)}."
    ]
    dtypes, refused = dict.fromkeys(FLOATS + FLOAT8S, format.name), _refused_names(options, format.name)
    return Targets(format, encodings, dtypes, refused, notes if kept else [])


def _is_wide_on_purpose(weight: Weight) -> bool:
    """Whether a float32 tensor is a vector, a router or a decay rate. Those are small and need precision."""
    tensor = weight.tensor
    is_small = len(tensor.shape) < 2 or is_router(tensor.name) or leaf_of(tensor.name) == "A_log"
    return weight.encoding == WeightEncoding("float32") and is_small


def _quantise(
    model: Model,
    weights: dict[str, Weight],
    options: ConversionOptions,
    format: TargetFormat,
    included: set[str],
    excluded: set[str],
) -> Targets:
    """The targets for an 8-bit format."""
    selection = select(model, weights, format, included, excluded, options.is_for_vllm)
    half = _half_precision(weights, options)
    encodings = {}
    for name, weight in weights.items():
        if name in selection.tensors:
            encodings[name] = format.encoding
        elif weight.is_real and not _is_usable_float(weight, options):
            encodings[name] = WeightEncoding(half)
        else:
            encodings[name] = weight.encoding
    refused = _refused_names(options, half)
    return Targets(format, encodings, refused, refused, selection.notes, selection)
