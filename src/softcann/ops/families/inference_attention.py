"""Fused attention for inference: padded or packed sequences, over a plain or a paged cache."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from softcann import graph
from softcann.graph import Value
from softcann.ops.attention import layouts
from softcann.ops.attention.masks import PATTERN_SHAPES, SparseMode, Sparsity
from softcann.ops.attention.scores import Attention
from softcann.ops.checks import expect, expect_few_blocks, expect_shape
from softcann.ops.versions import versions
from softcann.views import Shape

# A second name is the output's layout.
_LAYOUTS = "BSH BSND BNSD TND NTD BNSD_BSND BSH_BNSD BSND_BNSD BSH_NBSD BSND_NBSD BNSD_NBSD TND_NTD NTD_TND"


@dataclass(frozen=True, eq=False, kw_only=True)
class Inference:
    """The arguments of every version of FusedInferAttentionScore."""

    query: Value
    key: list[Value]
    value: list[Value]
    pse_shift: Value | None = None
    atten_mask: Value | None = None
    actual_seq_lengths: tuple[int, ...] = ()
    actual_seq_lengths_kv: tuple[int, ...] = ()
    block_table: Value | None = None
    num_heads: int
    scale_value: Value
    pre_tokens: int
    next_tokens: int
    input_layout: str
    num_key_value_heads: int
    sparse_mode: int
    inner_precise: int  # every mode gets the most precise one's results
    block_size: int
    softmax_lse_flag: bool

    @property
    def layout(self) -> str:
        return self.input_layout.split("_")[0]

    @property
    def is_packed(self) -> bool:
        return "T" in self.layout

    def by_head(self, name: str, x: Value, layout: str = "") -> Value:
        """A key or a value as BNSD."""
        return layouts.by_head(name, x, layout or self.layout, self.num_key_value_heads or self.num_heads)


def _lengths(name: str, given: tuple[int, ...], count: int, most: int) -> tuple[int, ...]:
    """A checked length for each of `count` sequences. One length serves them all; none means `most`."""
    expect_few_blocks(count)
    lengths = given[:count] if len(given) > 1 else (given or (most,)) * count
    expect(
        len(lengths) == count and all(0 <= length <= most for length in lengths),
        f"{name} is {list(given)}; expected {count} lengths from 0 to {most}.",
    )
    return lengths


def _queries(call: Inference, query: Value) -> list[Value]:
    """Each sequence's queries."""
    batch, _, length, _ = query.shape
    if call.is_packed:
        spans = layouts.packed_sequences("actualSeqLengths", call.actual_seq_lengths, length)
        return [query[:, :, span] for span in spans]
    lengths = _lengths("actualSeqLengths", call.actual_seq_lengths if length > 1 else (), batch, length)
    return [query[at : at + 1, :, :each] for at, each in enumerate(lengths)]


def _paged(call: Inference, name: str, cache: Value, table: Value, count: int) -> Iterator[Value]:
    """Each sequence's keys or values, gathered from a paged cache by its row of the block table."""
    pages = call.by_head(name, cache, "BSH" if cache.ndim == 3 else "BNSD")
    total, heads, size, features = pages.shape
    expect(size == call.block_size > 0, f"blockSize is {call.block_size}, but {name}'s blocks hold {size}.")
    expect(call.actual_seq_lengths_kv, "a blockTable needs actualSeqLengthsKv. Pass it.")
    expect_shape("blockTable", table, (count, *(table.shape[-1:] or (1,))))
    for at, length in enumerate(
        _lengths("actualSeqLengthsKv", call.actual_seq_lengths_kv, count, table.shape[1] * size)
    ):
        used = graph.checked_index(table[at, : -(-length // size)], total, "blockTable", from_end=False)
        picked = graph.take(pages, 0, used).swapaxes(0, 1)
        yield picked.reshape((1, heads, used.size * size, features))[:, :, :length]


def _cached(call: Inference, name: str, tensors: list[Value], count: int) -> list[Value]:
    """Each sequence's keys or values. A list holds the whole batch, or a tensor for each sequence."""
    if call.block_table is not None:
        expect(len(tensors) == 1, f"{name} has {len(tensors)} members; expected one with a blockTable.")
        return list(_paged(call, name, tensors[0], call.block_table, count))
    members = [call.by_head(name, x) for x in tensors]
    sequences = [x[at : at + 1] for x in members for at in range(x.shape[0])]
    if call.is_packed:
        ends = call.actual_seq_lengths_kv
        sequences = [
            x[:, :, span]
            for x in sequences
            for span in layouts.packed_sequences("actualSeqLengthsKv", ends, x.shape[2])
        ]
    elif sequences:
        longest = max(x.shape[2] for x in sequences)
        lengths = _lengths("actualSeqLengthsKv", call.actual_seq_lengths_kv, len(sequences), longest)
        sequences = [x[:, :, :length] for x, length in zip(sequences, lengths, strict=True)]
    expect(len(sequences) == count, f"{name} holds {len(sequences)} sequences, but query holds {count}.")
    return sequences


def _sequences(call: Inference, query: Value) -> list[tuple[Value, Value, Value]]:
    """The operands of each sequence, or of the whole batch if its sequences are alike."""
    has_lengths = call.is_packed or call.actual_seq_lengths or call.actual_seq_lengths_kv
    if len(call.key) == len(call.value) == 1 and not has_lengths and call.block_table is None:
        return [(query, call.by_head("key", call.key[0]), call.by_head("value", call.value[0]))]
    queries = _queries(call, query)
    expect(queries, "the batch is empty. Pass no lengths, and one tensor in each list.")
    keys = _cached(call, "key", call.key, len(queries))
    return list(zip(queries, keys, _cached(call, "value", call.value, len(queries)), strict=True))


def _sparsity(call: Inference, is_decoding: bool) -> Sparsity:
    mask = call.atten_mask
    sparsity = Sparsity(mask, call.sparse_mode, call.pre_tokens, call.next_tokens)
    if is_decoding and mask is not None and mask.shape[-2:] not in PATTERN_SHAPES.values():
        # With one query the mode has no effect, and a matrix has a row for each sequence.
        sparsity = Sparsity(mask[:, None] if mask.ndim == 2 else mask, SparseMode.ALL_MASK, 0, 0)
    sparsity.check(highest=SparseMode.BAND)
    return sparsity


def _part(name: str, x: Value | None, first: int, scores: Shape) -> Value | None:
    """The part of a mask or a bias for the sequences from `first`. It may be larger than their scores."""
    if x is None:
        return None
    expect(2 <= x.ndim <= 4, f"{name} has shape {list(x.shape)}; expected 2 to 4 dims.")
    x = x[None, None] if x.ndim == 2 else x[:, None] if x.ndim == 3 else x
    first = first if x.shape[0] > 1 else 0
    return layouts.per_score(name, x[first : first + scores[0], :, : scores[3], : scores[4]], scores)


@versions(
    *("FusedInferAttentionScore", "FusedInferAttentionScoreV2", "FusedInferAttentionScoreV3"),
    *("FusedInferAttentionScoreV4", "FusedInferAttentionScoreV5"),
    aliases={},
)
def fused_inference_attention(call: Inference) -> tuple[Value, Value | None]:
    """Attention, and each row's logarithm of its sum of exponentials. `pseShift` is added after the scale.

    Unlike PyTorch, true in the mask hides a key, and a row that sees no key has the logarithm +infinity.
    """
    layouts.expect_layout(call.input_layout, _LAYOUTS)
    whole = layouts.by_head("query", call.query, call.layout, call.num_heads)
    length = whole.shape[2]
    sparsity = _sparsity(call, is_decoding=length == 1 and not call.is_packed)
    results = []
    for number, tensors in enumerate(_sequences(call, whole)):
        query, key, value = layouts.operands(*tensors, call.num_heads)
        scores = (*query.shape[:4], key.shape[3])
        mask = sparsity.mask(_part("attenMask", sparsity.whole_tensor, number, scores), scores)
        bias = _part("pseShift", call.pse_shift, number, scores)
        results.append(Attention(query, key, value, call.scale_value, mask, bias).forward())

    def joined(parts: list[Value]) -> Value:
        if call.is_packed:
            return layouts.joined(parts, 3, length)
        return graph.concatenate([layouts.joined([part], 3, length) for part in parts], 0)

    output = layouts.in_layout(joined([each.output for each in results]), call.input_layout.split("_")[-1])
    if not call.softmax_lse_flag:
        return output.labelled(whole.dtype), None
    peak, total = joined([each.peak for each in results]), joined([each.total for each in results])
    logarithm = graph.where(total == 0, math.inf, peak + graph.log(total))
    return output.labelled(whole.dtype), layouts.in_layout(logarithm, "TND" if call.is_packed else "BNSD")
