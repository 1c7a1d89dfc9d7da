"""Cuts stacked experts into one matrix each, which is the only form in which loaders take their scales.

stacked   experts.gate_up_proj [experts, 2 N, K], experts.down_proj [experts, K, N], or both transposed
apart     experts.E.gate_proj.weight [N, K], up_proj.weight [N, K], down_proj.weight [K, N]
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from softcann.checkpoint.errors import CheckpointError
from softcann.checkpoint.formats import TargetFormat
from softcann.checkpoint.layers import selection
from softcann.checkpoint.layers.loader import UnknownArchitecture
from softcann.checkpoint.layers.names import expert_stacks, has_model_type, leaf_of, module_of
from softcann.checkpoint.plan.experts import LLAMA4, STACKS
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.storage import Weight
from softcann.checkpoint.source.weights import Contents

MAX_EXPERT_MATRICES = 1_000_000


def split_experts(model: Model, contents: Contents, format: TargetFormat | None) -> Contents:
    """The contents with stacked experts cut apart, if the format's loader takes them apart."""
    if not (format and format.is_quantised and selection.has_loader(model, format)) or model.prefix:
        return contents
    weights = contents.weights
    stacks = expert_stacks({name: weight.tensor for name, weight in weights.items() if weight.is_real})
    upright = {name: _upright(weights[name], is_transposed) for name, is_transposed in stacks.items()}
    if 2 * sum(weights[name].tensor.shape[0] for name in stacks) > MAX_EXPERT_MATRICES:
        raise CheckpointError(f"The model is over the limit of {MAX_EXPERT_MATRICES:,} expert matrices.")
    if not stacks or None in upright.values():
        return contents
    pieces = {name: dict(_pieces(name, stack)) for name, stack in upright.items() if stack}
    apart = {name: weight for name, weight in weights.items() if name not in stacks}
    stack_of = {piece: name for name, found in pieces.items() for piece in found}
    if apart.keys() & stack_of.keys():
        return contents
    for found in pieces.values():
        apart |= found
    is_wanted = format.label or (format.is_compressed_tensors and has_model_type(model.config, LLAMA4))
    if is_wanted or _loads_apart(model, apart, set(stack_of), format):
        return replace(contents, weights=apart, stack_of=stack_of)
    return contents


def _loads_apart(model: Model, weights: dict[str, Weight], pieces: set[str], format: TargetFormat) -> bool:
    """Whether transformers loads these cut-out experts with their scales."""
    with suppress(ImportError, UnknownArchitecture, CheckpointError):
        layers = selection.ask_loader(model, weights, format)
        return bool(pieces & layers.modules.keys()) and not pieces & layers.obstacles.keys()
    return False


def _upright(weight: Weight, is_transposed: bool) -> Weight | None:
    """The stack, read with one row for each output feature. None if its codes are packed the other way."""
    if weight.storage.is_weight_transposed != is_transposed:
        if weight.packing:
            return None
        weight = weight.transposed()
    return replace(weight, packing=replace(weight.storage, is_weight_transposed=False))


def _pieces(name: str, stack: Weight) -> Iterator[tuple[str, Weight]]:
    """Yields each expert's matrix as a weight of its own, which reads a run of the stack's rows."""
    storage, kinds = stack.storage, STACKS[leaf_of(name)]
    rows = storage.rows // len(kinds)
    for number in range(stack.tensor.shape[0] * len(kinds)):
        expert, position = divmod(number, len(kinds))
        piece = f"{module_of(name)}.{expert}.{kinds[position]}_proj.weight"
        tensor = replace(stack.tensor, name=piece, shape=(rows, storage.columns))
        yield piece, replace(stack, tensor=tensor, packing=replace(storage, first_row=number * rows))
