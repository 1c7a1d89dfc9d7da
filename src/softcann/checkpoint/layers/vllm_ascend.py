"""The matrices that vllm-ascend needs in floats, besides those that transformers does."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator

from softcann.checkpoint.layers.names import leaf_of, module_of

# vllm-ascend asserts that kv_b_proj is in floats, and builds eh_proj as a layer that takes no scale.
SERVED_IN_FLOATS = ("kv_b_proj", "eh_proj")
# It reads these without a scale: the indexer and the compressor of sparse attention, and DeepSeek-V4's wo_a.
_UNSCALED = re.compile(r"\.(indexer\.(wk|weights_proj)|compressor\.(wkv|wgate)|wo_a)$")
# For many models it builds these encoders in floats, whatever the scheme.
_ENCODER = re.compile(r"(^|\.)(visual|vision_tower|vision_model|audio_tower|audio_encoder)\.")
# vLLM joins each of these sets into one layer, which has one scheme.
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
    ("in_proj_qkvz", "in_proj_ba"),
    ("wq_a", "wkv"),
    ("q", "k", "v"),
)


def vllm_obstacles(
    chosen: set[str], linear: set[str], names: Collection[str], has_description: bool
) -> dict[str, str]:
    """The chosen matrices that vllm-ascend would misread, each with the reason."""
    floats = sorted(name for name in names if name not in chosen and leaf_of(name) == "weight")
    obstacles = {}
    for name in chosen:
        module = module_of(name)
        if name not in linear or leaf_of(module) in SERVED_IN_FLOATS or _UNSCALED.search(module):
            obstacles[name] = "vllm-ascend applies no scale in such a layer"
        elif _ENCODER.search(module):
            obstacles[name] = "vllm-ascend applies no scale in the vision and audio encoders of many models"
        elif any(other in names and other not in chosen for other in _fused_with(module)):
            obstacles[name] = "vllm-ascend joins them with weights that stay in floats"
        elif has_description and _has_prefix(floats, module):
            obstacles[name] = "vllm-ascend would take them for a float layer whose name starts as theirs"
    return obstacles


def _fused_with(module: str) -> Iterator[str]:
    for leaves in _FUSED:
        if leaf_of(module) in leaves:
            yield from (f"{module_of(module)}.{leaf}.weight" for leaf in leaves)


def _has_prefix(ordered: list[str], prefix: str) -> bool:
    position = bisect_left(ordered, prefix)
    return position < len(ordered) and ordered[position].startswith(prefix)
