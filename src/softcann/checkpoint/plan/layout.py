"""Lays out the whole output from headers alone: every file, and the work that fills it."""

import json
from collections.abc import Sequence
from dataclasses import replace

from softcann.checkpoint.container import MAX_HEADER_BYTES, Entry, build_header
from softcann.checkpoint.errors import CheckpointError, quote, quote_some
from softcann.checkpoint.formats import WeightEncoding
from softcann.checkpoint.plan import ascend, configs
from softcann.checkpoint.plan.description import describe
from softcann.checkpoint.plan.options import ConversionOptions
from softcann.checkpoint.plan.splitting import split_experts
from softcann.checkpoint.plan.steps import ConversionPlan, Copy, OutputFile, Recode, split_into_parts
from softcann.checkpoint.plan.targets import Targets, choose_targets
from softcann.checkpoint.plan.tensors import OutputTensor, TensorPlanner
from softcann.checkpoint.source.folders import ASCEND_DESCRIPTION, DESCRIPTION_FILES, PARAMS
from softcann.checkpoint.source.json_files import Json, check_json_size
from softcann.checkpoint.source.model import Checkpoint, Model
from softcann.checkpoint.source.schemes.declarations import EMBEDDED_CONFIG, PARAMS_KEYS, quantised_params
from softcann.checkpoint.source.storage import Weight
from softcann.checkpoint.source.weights import Contents, scheme_names


def make_plan(
    checkpoint: Checkpoint, contents: Sequence[Contents], options: ConversionOptions
) -> ConversionPlan:
    """Plans a whole conversion. `contents` has an entry for each of the checkpoint's models."""
    main = checkpoint.models[0]
    if options.is_for_vllm:
        options = ascend.for_vllm_ascend(main, options)
    contents = [split_experts(main, contents[0], options.format), *contents[1:]]
    all_targets = choose_targets(checkpoint, contents, options)
    files, stale, notes = [], [], list(checkpoint.notes)
    weights: dict[str, tuple[Weight, WeightEncoding]] = {}
    for model, each, targets in zip(checkpoint.models, contents, all_targets, strict=True):
        files += _model_files(model, each, targets, options)
        weights |= {model.prefix + name: (w, targets.encodings[name]) for name, w in each.weights.items()}
        notes += [*each.notes, *targets.notes]
        if targets.format and not model.is_auxiliary:
            stale += [model.folder + name for name in DESCRIPTION_FILES if name in model.neighbours]
    steps = (step for file in files for part in file.parts for step in part.steps)
    changes_tensors = any(isinstance(step, Recode) for step in steps)
    written = {file.name for file in files}
    settled = written.union(stale)
    files += [_copied_file(checkpoint, name) for name in checkpoint.other_files if name not in settled]
    stale = [name for name in stale if name not in written]
    if stale:
        notes.append(f"Left out, as descriptions of the old scheme: {quote_some(stale)}.")
    if unread := checkpoint.unread_weights:
        notes.append(
            f"Copied as they are, since only safetensors files can be converted: {quote_some(unread)}."
        )
    if not changes_tensors:
        notes.append("No tensor needed converting, so the values were copied as they are.")
    if options.format:
        format = options.format.name
    elif changes_tensors:
        labels = (t.format.name if t.format else c.scheme for t, c in zip(all_targets, contents, strict=True))
        format = " and ".join(dict.fromkeys(labels))
    else:
        format = scheme_names(contents)
    return ConversionPlan(tuple(files), format, weights, notes)


def _model_files(
    model: Model, contents: Contents, targets: Targets, options: ConversionOptions
) -> list[OutputFile]:
    """A model's shards, config and index."""
    description = None
    if targets.format and targets.selection and not targets.format.label:
        description = describe(contents, targets.format, targets.selection)
    planner = TensorPlanner(model.prefix, contents, targets, options)
    files, new_names = [], _loadable_names(model, contents, targets)
    placed: dict[str, tuple[Entry, str]] = {}
    for old_name, header in model.shards.items():
        file_name = new_names.get(old_name, old_name)
        items = [item for tensor in header.tensors for item in planner.of(tensor)]
        if not items and model.index_name:  # it held only scales
            continue
        for entry in (entry for item in items for entry in item.entries):
            if entry.name in placed:
                raise CheckpointError(
                    f"{quote(entry.name)} is a tensor of {quote(model.path)}, and also the name of a "
                    "new one. Leave the weight that gives rise to it alone with --exclude."
                )
            placed[entry.name] = entry, file_name.removeprefix(model.folder)
        metadata = configs.rewrite_metadata(header.metadata, keep_quantization=targets.format is None)
        if description and model.config is None:
            metadata[EMBEDDED_CONFIG] = json.dumps(description)
            check_json_size(
                metadata[EMBEDDED_CONFIG].encode(), f"The new {EMBEDDED_CONFIG} of {quote(file_name)}"
            )
        files.append(replace(_shard(file_name, items, metadata), origin=old_name))
    entries = [entry for entry, _ in placed.values()]
    if model.config is not None and model.config_name:
        config = configs.rewrite_config(model.config, contents, targets, description)
        if targets.selection and targets.format and targets.format.label:
            labels = ascend.description(entries, targets.selection.tensors, targets.format)
            files.append(replace(_json_file(ASCEND_DESCRIPTION, labels), origin=model.config_name))
        elif targets.selection:
            targets.selection.layers.verify(config, entries)
        files.append(_json_file(model.config_name, config))
    if model.index_name:
        weight_map = {name: file_name for name, (_, file_name) in placed.items()}
        index = configs.rewrite_index(model.index, weight_map, sum(entry.size_bytes for entry in entries))
        index_file = _json_file(new_names.get(model.index_name, model.index_name), index)
        files.append(replace(index_file, origin=model.index_name))
    if targets.format and not model.is_auxiliary and (params := quantised_params(model)):
        kept = {key: value for key, value in params.items() if key not in PARAMS_KEYS}
        files.append(_json_file(model.folder + PARAMS, kept))
    return files


def _loadable_names(model: Model, contents: Contents, targets: Targets) -> dict[str, str]:
    """Maps file names such as quant_model_weights.safetensors to the usual ones, if their scheme goes."""
    method = contents.declaration and contents.declaration.method
    has_own_names = method in ("ascend", "gptq", "awq")
    is_named_well = any(name.startswith("model") and ".safetensors" in name for name in model.neighbours)
    if not has_own_names or is_named_well or targets.format is None or not model.config_name:
        return {}
    if not model.index_name:
        return (
            dict.fromkeys(model.shards, f"{model.folder}model.safetensors") if len(model.shards) == 1 else {}
        )
    names = {
        name: f"{model.folder}model-{number:05}-of-{len(model.shards):05}.safetensors"
        for number, name in enumerate(model.shards, 1)
    }
    return names | {model.index_name: f"{model.folder}model.safetensors.index.json"}


def _json_file(name: str, value: Json) -> OutputFile:
    data = configs.json_bytes(value)
    check_json_size(data, f"The new {quote(name)}")
    return OutputFile(name, data)


def _copied_file(checkpoint: Checkpoint, name: str) -> OutputFile:
    path = checkpoint.root / name
    return OutputFile(name, b"", split_into_parts(name, [Copy(path, 0, path.stat().st_size)]))


def _shard(name: str, items: list[OutputTensor], metadata: dict[str, str]) -> OutputFile:
    """A safetensors file of these tensors, with each step's offset counted from the start of the file."""
    head, offsets = build_header((entry for item in items for entry in item.entries), metadata)
    if len(head) - 8 > MAX_HEADER_BYTES:
        raise CheckpointError(
            f"The new header of {quote(name)} would take {len(head) - 8:,} bytes, and readers refuse "
            f"more than {MAX_HEADER_BYTES:,}. Split the source into more shards."
        )
    steps = []
    for item in items:
        for step in item.steps:
            step = replace(step, offset_bytes=offsets[item.entries[0].name] + step.offset_bytes)
            if isinstance(step, Recode):
                step = replace(step, scale_offset_bytes=offsets[item.entries[-1].name])
            steps.append(step)
    return OutputFile(name, head, split_into_parts(name, steps))
