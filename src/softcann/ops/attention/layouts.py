"""CANN's layouts of attention's tensors, such as "BSND", and the five axes that `scores` works on.

B is the batch, N the head, S the position, D the feature, H is N with D, and T is B with S.
"""

import itertools
from collections.abc import Sequence

from softcann import graph
from softcann.dtypes import Kind
from softcann.errors import AclnnError
from softcann.graph import Value
from softcann.ops.checks import expect
from softcann.views import Shape, broadcasts

_AXES = "BNSD"


def _letters(layout: str) -> str:
    letters = layout.replace("H", "ND").replace("T", "S")
    return letters if "B" in letters else f"B{letters}"


def expect_layout(layout: str, accepted: str) -> None:
    names = accepted.split()
    expect(layout in names, f"inputLayout is {layout!r}; expected one of {', '.join(names)}.")


def by_head(name: str, x: Value, layout: str, heads: int) -> Value:
    """A tensor in a caller's layout, viewed as BNSD. Packed sequences are a batch of one.

    `heads` splits its H, if it has one.
    """
    expect(x.ndim == len(layout), f"{name} has shape {list(x.shape)}, which is not {layout}.")
    if "H" in layout:
        expect(
            heads > 0 and x.shape[2] % heads == 0,
            f"{name} has shape {list(x.shape)}, whose last dim cannot be split into {heads} heads.",
        )
        x = x.unflatten(2, (heads, x.shape[2] // heads))
    return (
        x if layout == _AXES else (x if x.ndim == 4 else x[None]).permute(map(_letters(layout).index, _AXES))
    )


def in_layout(x: Value, layout: str) -> Value:
    """A tensor of five axes in a caller's layout."""
    batch, key_heads, group, length, features = x.shape
    x = x.reshape((batch, key_heads * group, length, features))
    x = x if layout == _AXES else x.permute(map(_AXES.index, _letters(layout)))
    if "H" in layout:
        return x.reshape((*x.shape[:2], key_heads * group * features))
    return x if "B" in layout else x[0]


def grouped(x: Value, key_heads: int) -> Value:
    """A BNSD tensor with five axes: N is split into key heads, and the heads that share each."""
    return x.unflatten(1, (key_heads, x.shape[1] // key_heads))


def operands(query: Value, key: Value, value: Value, heads: int) -> tuple[Value, Value, Value]:
    """The query, key and value with five axes, from BNSD tensors that are checked against each other."""
    expect(
        query.dtype is key.dtype is value.dtype and query.dtype.kind is Kind.FLOAT,
        f"query is {query.dtype}, key {key.dtype} and value {value.dtype}. Give them one float dtype: "
        "quantised attention is not implemented.",
    )
    batch, key_heads, _, features = key.shape
    if not (
        (query.shape[0], query.shape[1], query.shape[3]) == (batch, heads, features)
        and value.shape[:3] == key.shape[:3]
        and key_heads
        and heads % key_heads == 0
    ):
        raise AclnnError(
            f"as BNSD, query is {list(query.shape)}, key {list(key.shape)} and value {list(value.shape)}. "
            f"Give query {heads} heads, a multiple of key's, and key's B and D; give value key's B, N and S.",
        )
    return grouped(query, key_heads), grouped(key, key_heads), grouped(value, key_heads)


def per_score(name: str, x: Value, scores: Shape) -> Value:
    """A mask or a bias, broadcast to the five axes of the scores."""
    batch, key_heads, group, *lengths = scores
    shape = (batch, key_heads * group, *lengths)
    expect(
        broadcasts(x.shape, shape),
        f"{name} has shape {list(x.shape)}, which does not broadcast to the scores' {list(shape)}.",
    )
    return grouped(x.broadcast_to(shape), key_heads)


def packed_sequences(name: str, ends: Sequence[int], total: int) -> list[slice]:
    """Where each sequence lies along T."""
    expect(
        ends and all(start <= end for start, end in itertools.pairwise((0, *ends, total))),
        f"{name} is {list(ends)}; expected the running totals of the sequences' lengths, up to {total}.",
    )
    return list(itertools.starmap(slice, itertools.pairwise((0, *ends))))


def joined(parts: Sequence[Value], axis: int, length: int) -> Value:
    """Sequences concatenated along an axis, and padded with zeros to `length`."""
    whole = graph.concatenate(parts, axis)
    if whole.shape[axis] == length:
        return whole
    return graph.padded(
        whole, [(0, length - size if at == axis else 0) for at, size in enumerate(whole.shape)]
    )
