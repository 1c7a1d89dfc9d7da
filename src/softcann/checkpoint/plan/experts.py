"""Stacks experts for Llama 4 and Qwen3-VL-MoE, whose loaders take float experts only stacked.

    apart     experts.E.gate_proj.weight [N, K], up_proj.weight [N, K], down_proj.weight [K, N]
    stacked   experts.gate_up_proj [experts, K, 2 N], experts.down_proj [experts, N, K]

Each stacked matrix holds its expert's matrices transposed, side by side.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.formats import TargetFormat
from softcann.checkpoint.layers.names import has_model_type
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.storage import Weight

LLAMA4 = ("llama4", "llama4_text")  # transformers wants its experts apart under compressed-tensors
_APART = re.compile(r"(.*\.experts)\.([0-9]{1,6})\.(gate|up|down)_proj\.weight")
STACKS = {"gate_up_proj": ("gate", "up"), "down_proj": ("down",)}


@dataclass(frozen=True)
class Stack:
    """A tensor that is put together from transposed matrices. `pieces[e]` are expert e's, from the left."""

    name: str
    shape: tuple[int, int, int]
    pieces: tuple[tuple[str, ...], ...]

    @property
    def piece_names(self) -> list[str]:
        return [name for expert in self.pieces for name in expert]


def find_stacks(model: Model, weights: dict[str, Weight], format: TargetFormat | None) -> list[Stack]:
    """The stacks to build for a format. A `format` of None means that the source's scheme stays."""
    if format is None or format.name == "hifloat8" or format.label:
        return []
    types = ("qwen3_vl_moe", *(() if format.is_compressed_tensors else LLAMA4))
    if not has_model_type(model.config, types):
        if format.is_compressed_tensors and has_model_type(model.config, LLAMA4):
            stacked = (name for name in weights if name.endswith(".experts.gate_up_proj"))
            if name := next(stacked, None):
                raise CheckpointError(
                    f"{quote(name)} cannot be taken apart, as transformers wants Llama 4's experts in "
                    f"{format.name}. Choose mxfp8 or a float format."
                )
        return []
    counts: dict[str, int] = defaultdict(int)
    for match in filter(None, map(_APART.fullmatch, weights)):
        counts[match[1]] = max(counts[match[1]], int(match[2]) + 1)
    stacks = [_stack(weights, module, count, leaf) for module, count in counts.items() for leaf in STACKS]
    for stack in stacks:
        if stack.shape[1] == stack.shape[2] and not has_model_type(model.config, LLAMA4):
            raise CheckpointError(
                f"{quote(stack.name)} would stack square matrices, which transformers and vLLM read "
                "different ways round in this model. Start from a release whose experts are stacked."
            )
    return stacks


def _stack(weights: dict[str, Weight], module: str, count: int, leaf: str) -> Stack:
    pieces = tuple(tuple(f"{module}.{e}.{kind}_proj.weight" for kind in STACKS[leaf]) for e in range(count))
    shapes = set()
    for name in (name for expert in pieces for name in expert):
        if name not in weights:
            raise CheckpointError(f"The expert {quote(name)} is missing. Download all of the model again.")
        shapes.add(weights[name].tensor.shape if weights[name].is_real else ())
    shape, *others = shapes
    if others or len(shape) != 2:
        raise CheckpointError(
            f"The experts in {quote(module)} are not real matrices of one shape, so they cannot be stacked."
        )
    return Stack(f"{module}.{leaf}", (count, shape[1], shape[0] * len(STACKS[leaf])), pieces)
