"""Flash attention for training, with its gradient."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from softcann.dtypes import uint8
from softcann.errors import AclnnError
from softcann.graph import Value
from softcann.graph.promotion import computed_in
from softcann.ops.attention import layouts
from softcann.ops.attention.masks import SparseMode, Sparsity
from softcann.ops.attention.scores import Attention
from softcann.ops.checks import expect, expect_shape
from softcann.ops.families.dropout import mask_bits
from softcann.ops.families.random import unit_uniform
from softcann.ops.versions import versions
from softcann.views import Shape

_ALIASES = {"key_in": "key", "real_shift": "pse_shift", "softmax_out_layout": "softmax_in_layout"}
_STATISTIC_COPIES = 8  # a row's maximum and its sum each fill 32 bytes


@dataclass(frozen=True, eq=False, kw_only=True)
class Forward:
    """The arguments of every version of the forward pass."""

    query: Value
    key: Value
    value: Value
    pse_shift: Value | None = None
    drop_mask: Value | None = None
    atten_mask: Value | None = None
    prefix: tuple[int, ...] = ()
    actual_seq_q_len: tuple[int, ...] = ()
    actual_seq_kv_len: tuple[int, ...] = ()
    scale_value: Value
    keep_prob: float
    pre_tokens: int
    next_tokens: int
    head_num: int
    input_layout: str
    inner_precise: int  # every mode gets the most precise one's results
    sparse_mode: int
    pse_type: int = 1
    softmax_in_layout: str = ""
    seed: Value | None = None
    offset: Value | None = None

    @property
    def is_packed(self) -> bool:
        return self.input_layout == "TND"


@dataclass(frozen=True, eq=False, kw_only=True)
class Backward(Forward):
    """The arguments of every version of the gradient."""

    dy: Value
    softmax_max: Value | None = None
    softmax_sum: Value | None = None
    attention_in: Value | None = None


class _Sequence(NamedTuple):
    """One of the packed sequences, or else the whole batch."""

    attention: Attention
    rows: slice


def _operands(call: Forward) -> tuple[Value, Value, Value]:
    layouts.expect_layout(call.input_layout, "BSH SBH BSND BNSD TND")
    query = layouts.by_head("query", call.query, call.input_layout, call.head_num)
    key_heads = call.key.shape[-1] // query.shape[3] if call.key.ndim and query.shape[3] else call.head_num
    key = layouts.by_head("key", call.key, call.input_layout, key_heads)
    value = layouts.by_head("value", call.value, call.input_layout, key_heads)
    return layouts.operands(query, key, value, call.head_num)


def _spans(call: Forward, queries: int, keys: int) -> list[tuple[slice, slice]]:
    """Each sequence's queries and keys."""
    if not call.is_packed:
        expect(not call.actual_seq_q_len + call.actual_seq_kv_len, "sequence lengths need the layout TND.")
        return [(slice(0, queries), slice(0, keys))]
    rows = layouts.packed_sequences("actualSeqQLen", call.actual_seq_q_len, queries)
    columns = layouts.packed_sequences("actualSeqKvLen", call.actual_seq_kv_len, keys)
    expect(len(rows) == len(columns), "actualSeqQLen and actualSeqKvLen differ in length. Make them equal.")
    return list(zip(rows, columns, strict=True))


def _dropout(call: Forward, count: int) -> Value | None:
    """Dropout's factor for each of `count` scores, in row-major order; None if nothing is dropped."""
    expect(0 < call.keep_prob <= 1, f"keepProb is {call.keep_prob}; expected more than 0 and at most 1.")
    if call.keep_prob == 1:
        return None
    if call.drop_mask is not None:
        mask = call.drop_mask
        expect(
            mask.dtype is uint8 and mask.size * 8 >= count,
            f"dropMask is {mask.size} of {mask.dtype}; expected uint8 with a bit for each of {count} scores.",
        )
        is_kept = mask_bits(mask, count)
    elif call.seed is not None and call.offset is not None:
        is_kept = unit_uniform((count,), call.seed, call.offset) < call.keep_prob
    else:
        raise AclnnError(f"keepProb is {call.keep_prob}, but dropMask is null. Pass a mask, or 1.")
    return is_kept.converted(computed_in(call.query.dtype)) * (1 / call.keep_prob)


def _bias(call: Forward, scores: Shape) -> Value | None:
    if call.pse_shift is None:
        return None
    expect(call.pse_type in (0, 1), f"pseType is {call.pse_type}; only 0 and 1 are implemented.")
    expect(not call.is_packed, "pse is not implemented for the layout TND. Pad the sequences instead.")
    bias = layouts.per_score("pse", call.pse_shift, scores).widened()
    return bias * call.scale_value if call.pse_type == 1 else bias


def _span_of(x: Value, span: slice) -> Value:
    return x if span.stop - span.start == x.shape[3] else x.along(3, span)


def _sequences(call: Forward, query: Value, key: Value, value: Value) -> Iterator[_Sequence]:
    sparsity = Sparsity(call.atten_mask, call.sparse_mode, call.pre_tokens, call.next_tokens)
    sparsity.check(highest=SparseMode.PREFIX_COMPRESSED)
    spans, batch = _spans(call, query.shape[3], key.shape[3]), query.shape[0]
    expect(
        call.sparse_mode != SparseMode.PREFIX_COMPRESSED or len(call.prefix) == batch * len(spans),
        f"prefix has {len(call.prefix)} entries; expected one for each of {batch * len(spans)} sequences.",
    )
    shapes = [(*query.shape[:3], rows.stop - rows.start, keys.stop - keys.start) for rows, keys in spans]
    factors, used = _dropout(call, sum(map(math.prod, shapes))), 0
    for number, ((rows, keys), shape) in enumerate(zip(spans, shapes, strict=True)):
        if (hidden := sparsity.whole_tensor) is not None:
            if call.is_packed and hidden.ndim == 2:  # it is as large as the longest sequence
                hidden = hidden[: shape[3], : shape[4]]
            hidden = layouts.per_score("attenMask", hidden, shape)
        attention = Attention(
            _span_of(query, rows),
            _span_of(key, keys),
            _span_of(value, keys),
            scale=call.scale_value,
            mask=sparsity.mask(hidden, shape, call.prefix[number * batch : (number + 1) * batch]),
            bias=_bias(call, shape),
            dropout=None if factors is None else factors[used : used + math.prod(shape)].reshape(shape),
        )
        used += math.prod(shape)
        yield _Sequence(attention, rows)


def _is_by_sequence(call: Forward) -> bool:
    """Whether the statistics, though shaped as TND, hold each sequence's heads one after the other."""
    expect(
        call.softmax_in_layout in ("", "same_as_input"),
        f"the softmax layout is {call.softmax_in_layout!r}; expected '' or 'same_as_input'.",
    )
    return call.is_packed and not call.softmax_in_layout


def _written_statistic(call: Forward, parts: Sequence[Value], queries: int) -> Value:
    """The rows' largest scores or sums, from each sequence's, in the layout of CANN's output."""
    if _is_by_sequence(call):
        flat = layouts.joined([part.reshape([part.size]) for part in parts], 0, queries * call.head_num)
        column = flat.reshape((queries, call.head_num, 1))
    else:
        column = layouts.in_layout(layouts.joined(parts, 3, queries), "TND" if call.is_packed else "BNSD")
    return column.broadcast_to((*column.shape[:-1], _STATISTIC_COPIES))


def _read_statistic(call: Forward, name: str, x: Value, query: Value, rows: slice) -> Value:
    """One sequence's part of what `_written_statistic` wrote, with five axes."""
    (batch, key_heads, group, queries, _), heads = query.shape, call.head_num
    expect_shape(
        name, x, (*((queries, heads) if call.is_packed else (batch, heads, queries)), _STATISTIC_COPIES)
    )
    if _is_by_sequence(call):
        return x[rows, :, 0].reshape((1, key_heads, group, rows.stop - rows.start, 1))
    column = layouts.by_head(name, x[..., :1], "TND" if call.is_packed else "BNSD", heads)
    return layouts.grouped(column, key_heads).along(3, rows)


def _result(call: Forward, parts: Sequence[Value], like: Value) -> Value:
    return layouts.in_layout(layouts.joined(parts, 3, like.shape[3]), call.input_layout).labelled(like.dtype)


@versions(
    *("FlashAttentionScore", "FlashAttentionScoreV2", "FlashAttentionScoreV4"),
    *("FlashAttentionVarLenScore", "FlashAttentionVarLenScoreV4"),
    aliases=_ALIASES,
)
def flash_attention(call: Forward) -> tuple[Value | None, ...]:
    """Attention for training: each row's largest score and sum of exponentials, nothing, and the output.

    Unlike PyTorch, true in the mask hides a key, and by default `pse` is added before the scale is applied.
    """
    query, key, value = _operands(call)
    results = [each.attention.forward() for each in _sequences(call, query, key, value)]
    return (
        _written_statistic(call, [each.peak for each in results], query.shape[3]),
        _written_statistic(call, [each.total for each in results], query.shape[3]),
        None,
        _result(call, [each.output for each in results], query),
    )


def _gradients(call: Backward) -> tuple[Value, ...]:
    query, key, value = operands = _operands(call)
    if call.softmax_max is None or call.softmax_sum is None or call.attention_in is None:
        raise AclnnError("softmaxMax, softmaxSum or attentionIn is null. Pass the forward pass's outputs.")

    def like_output(name: str, x: Value) -> Value:
        x = layouts.by_head(name, x, call.input_layout, call.head_num)
        expect_shape(f"{name}, as BNSD,", x, (query.shape[0], call.head_num, query.shape[3], value.shape[4]))
        return layouts.grouped(x, key.shape[1])

    gradient, output = like_output("dy", call.dy), like_output("attentionIn", call.attention_in)
    results = [
        attention.backward(
            gradient.along(3, rows),
            output.along(3, rows),
            _read_statistic(call, "softmaxMax", call.softmax_max, query, rows),
            _read_statistic(call, "softmaxSum", call.softmax_sum, query, rows),
        )
        for attention, rows in _sequences(call, *operands)
    ]
    return tuple(_result(call, *pair) for pair in zip(zip(*results, strict=True), operands, strict=True))


@versions(
    *("FlashAttentionScoreGrad", "FlashAttentionScoreGradV2", "FlashAttentionScoreGradV4"),
    *("FlashAttentionUnpaddingScoreGrad", "FlashAttentionUnpaddingScoreGradV4"),
    aliases=_ALIASES,
)
def flash_attention_gradients(call: Backward) -> tuple[Value | None, ...]:
    """The gradients of the query, the key and the value.

    Unlike PyTorch, it gives `pse` no gradient: CANN reserves that output, and it is left unwritten.
    """
    return *_gradients(call), None, None, None, None
