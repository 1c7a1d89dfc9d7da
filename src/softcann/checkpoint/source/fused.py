"""Block scales of fused weights, such as `qkv_proj` and `gate_up_proj`, whose rows join several matrices.

A writer may quantise the whole matrix, or its pieces before it joins them. Blocks then restart in each piece.
With blocks of 128 rows, a gate and an up projection of 224 rows each have four rows of scales either way:

    rows      0          128        224   256        352   384        448
    whole     |    0     |       1        |       2        |    3     |
    parts     |    0     |    1     |       2        |       3        |

A *layout* names the pieces: "whole", "parts" (gate and up, or Q, K and V), or a number of tensor-parallel
ranks, each with its share of Q, K and V. The number of scales usually leaves one layout. Where it does not:

    compressed-tensors, ModelOpt   quantise a module's weight whole
    MiMo-V2                        is quantised rank by rank
    any other                      does not say, so the user must
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeGuard

from softcann.checkpoint.container import StoredTensor
from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.formats import BlockShape
from softcann.checkpoint.layers.names import expert_stacks, has_model_type, leaf_of, module_of
from softcann.checkpoint.source.json_files import Json, nested_configs
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.storage import Matrices, ScaleRun, Weight, has_shape

WHOLE, PARTS = "whole", "parts"
MAX_RANKS = 256

_GATE_UP = ("gate_up_proj", "w13")
_QKV = ("qkv_proj", "qkv", "in_proj_qkv", "query_key_value", "W_pack")
_USUAL_RANKS = (2, 4, 8, 16, 32, 64)

Heights = tuple[int, ...]  # the rows of each piece


class _Attention(NamedTuple):
    heights: Heights  # of Q, K and V
    key_heads: int  # which the ranks share out


def parse_layout(layout: str | int | None) -> str | None:
    """The value of `--fused-blocks`, as a layout's name."""
    if layout is None:
        return None
    names = (WHOLE, PARTS, *map(str, range(2, MAX_RANKS + 1)))
    if (name := str(layout).strip().lower()) not in names:
        raise CheckpointError(
            f"--fused-blocks is {quote(name)}; it must be {WHOLE}, {PARTS}, or 2 to {MAX_RANKS} ranks."
        )
    return name


def with_layout(model: Model, weight: Weight, layout: str | None) -> Weight:
    """A weight whose scales lie as their shape says, or as `layout` does if the shape fits several.

    If that does not settle it, the result lists them in `possible_layouts`, and must not be decoded.
    """
    tensor, scale, block = weight.tensor, weight.scale, weight.encoding.block
    if not (scale and block and tensor.elements and len(tensor.shape) >= 2 and _is_fused(model, tensor)):
        return weight
    upright = weight.transposed() if _is_transposed_stack(model, tensor) else weight
    storage, block = upright.storage, upright.encoding.block
    assert storage.scales and block
    if block.rows == 1:
        return weight
    layouts = {WHOLE: (storage.rows,)} | dict(_layouts(model, tensor, storage.rows, storage.columns))
    fitting = {}
    for name, heights in layouts.items():
        scales = replace(storage.scales, height=sum(_blocks(rows, block) for rows in heights))
        if has_shape(scale, (*tensor.shape[:-2], *scales.stored_shape)):
            fitting[name] = tuple(_runs(heights, block, scales))
    if layout is None and (ranks := _mimo_ranks(model)):
        layout = str(ranks)
    if len(set(fitting.values())) > 1 and layout not in fitting:
        return replace(weight, possible_layouts=tuple(fitting))
    runs = fitting.get(layout or WHOLE) or next(iter(fitting.values()), ())
    if not runs or runs == fitting.get(WHOLE):
        return weight
    return replace(upright, packing=replace(storage, scales=runs[0].scales, scale_runs=runs))


def _is_fused(model: Model, tensor: StoredTensor) -> bool:
    if _projection(tensor) in _GATE_UP:
        return not has_model_type(model.config, ("gpt_oss",))  # whose gate and up rows alternate
    return _projection(tensor) in _QKV


def _projection(tensor: StoredTensor) -> str:
    """The name of a weight's layer. A stack of experts has it as its own name."""
    return leaf_of(tensor.name.removesuffix(".weight"))


def _is_transposed_stack(model: Model, tensor: StoredTensor) -> bool:
    down = model.tensors.get(f"{module_of(tensor.name)}.down_proj", tensor)
    return expert_stacks({tensor.name: tensor, down.name: down}).get(tensor.name, False)


def _layouts(model: Model, tensor: StoredTensor, rows: int, columns: int) -> Iterator[tuple[str, Heights]]:
    """Each way in which a fused weight may have been cut."""
    ranks: Sequence[int] = ()
    if _projection(tensor) in _GATE_UP:
        if rows % 2 == 0:
            yield PARTS, (rows // 2, rows // 2)
    elif known := _mimo_ranks(model):
        ranks = [known]
    else:
        kinds = (each for config in nested_configs(model.config or {}) for each in _attentions(config))
        if attention := next((each for each in kinds if sum(each.heights) == rows), None):
            yield PARTS, attention.heights
            ranks = [count for count in _USUAL_RANKS if attention.key_heads % count == 0]
        elif rows == 3 * columns:
            yield PARTS, (columns, columns, columns)
    yield from ((str(count), (rows // count,) * count) for count in ranks if rows % count == 0)


def _is_size(value: object) -> TypeGuard[int]:
    return type(value) is int and value > 0


def _attentions(config: Json) -> Iterator[_Attention]:
    """The kinds of attention that a config describes: the usual one, and linear attention."""
    heads, hidden = config.get("num_attention_heads"), config.get("hidden_size")
    if _is_size(heads) and _is_size(hidden):
        kv_heads = config.get("num_key_value_heads") or config.get("multi_query_group_num") or heads
        width = config.get("head_dim") or config.get("kv_channels") or hidden // heads
        value_width = config.get("v_head_dim") or width
        if all(map(_is_size, (kv_heads, width, value_width))):
            yield _Attention((heads * width, kv_heads * width, kv_heads * value_width), kv_heads)
    names = ("num_key_heads", "key_head_dim", "num_value_heads", "value_head_dim")
    key_heads, key_width, value_heads, value_width = (config.get(f"linear_{name}", 0) for name in names)
    if all(map(_is_size, (key_heads, key_width, value_heads, value_width))):
        key_rows = key_heads * key_width
        yield _Attention((key_rows, key_rows, value_heads * value_width), key_heads)


def _mimo_ranks(model: Model) -> int | None:
    """The ranks that a MiMo-V2 was quantised on: those in its index, or one for each KV head."""
    config, metadata = model.config or {}, model.index.get("metadata")
    if not str(config.get("model_type")).startswith("mimo_v2"):
        return None
    ranks = (isinstance(metadata, dict) and metadata.get("tp_size")) or config.get("num_key_value_heads")
    return ranks if _is_size(ranks) and ranks <= MAX_RANKS else None


def _blocks(rows: int, block: BlockShape) -> int:
    return block.grid(rows, 1)[0]


def _runs(heights: Heights, block: BlockShape, scales: Matrices) -> Iterator[ScaleRun]:
    """A run ends only in a short block, so layouts that read alike have equal runs."""
    rows = first_block = 0
    for height in heights:
        rows += height
        if block.rows is None or rows % block.rows:
            yield ScaleRun(rows, scales, first_block)
            rows, first_block = 0, first_block + _blocks(rows, block)
    if rows:
        yield ScaleRun(rows, scales, first_block)


def mimo_keys_and_values(model: Model, weights: dict[str, Weight]) -> Iterator[Weight]:
    """The K and V weights of MiMo-V2-Flash, which were cut from each rank's fused weight after quantising.

    A rank's 192 rows of K and 128 of V took three blocks. K's scales hold the first two, so the first 64 rows
    of V have a scale of K's:

        rows     | K 128 | K 64  V 64 | V 64 |
        scales   | K's 0 |   K's 1    | V's 0 |
    """
    if (ranks := _mimo_ranks(model)) is None:
        return
    for name, keys in weights.items():
        values = weights.get(name.removesuffix("k_proj.weight") + "v_proj.weight")
        if values and name.endswith(".k_proj.weight"):
            yield from _cut_by_rank(keys, values, ranks)


def _cut_by_rank(keys: Weight, values: Weight, ranks: int) -> Iterator[Weight]:
    """Yields nothing unless the scales have the shapes that such a cut gives."""
    block = keys.encoding.block
    if not (keys.scale and values.scale and block and block.rows and keys.encoding == values.encoding):
        return
    if len(keys.tensor.shape) != 2 or keys.tensor.shape[1:] != values.tensor.shape[1:]:
        return
    key_rows, value_rows = keys.tensor.shape[0] // ranks, values.tensor.shape[0] // ranks
    shared_rows = -key_rows % block.rows  # of V, in K's last block
    key_blocks, value_blocks = _blocks(key_rows, block), _blocks(value_rows - shared_rows, block)
    width = block.grid(*keys.tensor.shape)[1]
    key_scales = Matrices(keys.scale, ranks * key_blocks, width)
    value_scales = Matrices(values.scale, ranks * value_blocks, width)
    is_even = keys.tensor.shape[0] % ranks == 0 and values.tensor.shape[0] % ranks == 0
    has_shapes = all(grid.tensor.shape == grid.stored_shape for grid in (key_scales, value_scales))
    if not (is_even and has_shapes and 0 < shared_rows < value_rows):
        return
    key_runs, value_runs = [], []
    for rank in range(ranks):
        key_runs.append(ScaleRun(key_rows, key_scales, rank * key_blocks))
        value_runs.append(ScaleRun(shared_rows, key_scales, (rank + 1) * key_blocks - 1))
        value_runs.append(ScaleRun(value_rows - shared_rows, value_scales, rank * value_blocks))
    for weight, scales, runs in ((keys, key_scales, key_runs), (values, value_scales, value_runs)):
        yield replace(weight, packing=replace(weight.storage, scales=scales, scale_runs=tuple(runs)))


def ambiguity(weight: Weight) -> str:
    """Says why a weight with several possible layouts cannot be decoded, and what to do."""
    meanings = {WHOLE: "run through the whole matrix", PARTS: "restart in each projection"}
    choices = (
        f"--fused-blocks {name} if they {meanings.get(name, f'restart in each of {name} ranks')}"
        for name in weight.possible_layouts
    )
    return (
        f"{weight.tensor} joins several matrices, and the checkpoint does not say whether the blocks of its "
        f"scales restart in each. Ask its publisher, and add {', or '.join(choices)}."
    )
