"""Rotary position embeddings. The last dim holds pairs, and each pair (a, b) turns as a point does.

mode              pairs in x    pairs in cos, sin and the result
0 half            aaaabbbb      the same
1 interleave      abababab      the same
2 quarter         aabbaabb      the same
3 interleave-half abababab      aaaabbbb
"""

from softcann import graph
from softcann.graph import Value
from softcann.ops.checks import expect, expect_shape
from softcann.ops.operator import operator

_HALF, _INTERLEAVE, _QUARTER, _INTERLEAVE_HALF = range(4)


def _split(x: Value, mode: int, is_input: bool = False) -> tuple[Value, Value]:
    """The pairs' two members. The last dim becomes three: groups, 1, and the members in a group."""
    length = x.shape[-1]
    if mode == _INTERLEAVE_HALF and is_input:
        pairs = x.unflatten(-1, (length // 2, 2, 1)).swapaxes(-1, -3)
    elif mode == _INTERLEAVE:
        pairs = x.unflatten(-1, (length // 2, 2, 1))
    else:
        pairs = x.unflatten(-1, (2, 2, length // 4) if mode == _QUARTER else (1, 2, length // 2))
    return pairs[..., :1, :], pairs[..., 1:, :]


def _joined(first: Value, second: Value, like: Value) -> Value:
    return graph.concatenate([first, second], -2).reshape(like.shape)


def _check(x: Value, cos: Value, sin: Value, mode: int) -> None:
    expect(
        mode in range(4),
        f"mode is {mode}; expected 0 for half, 1 for interleave, 2 for quarter or 3 for interleave-half.",
    )
    multiple = 4 if mode == _QUARTER else 2
    expect(
        x.ndim and x.shape[-1] % multiple == 0 and cos.shape[-1:] == x.shape[-1:],
        f"the shapes are {list(x.shape)} and, for cos, {list(cos.shape)}. "
        f"Give them the same last dim, a multiple of {multiple}.",
    )
    expect_shape("sin", sin, cos.shape)
    cos.broadcast_to(x.shape)


@operator("RotaryPositionEmbedding")
def rotate(x: Value, cos: Value, sin: Value, mode: int) -> Value:
    _check(x, cos, sin, mode)
    a, b = _split(x, mode, is_input=True)
    (cos_a, cos_b), (sin_a, sin_b) = _split(cos, mode), _split(sin, mode)
    return _joined(a * cos_a - b * sin_a, b * cos_b + a * sin_b, x)


def _table_gradient(first: Value, second: Value, table: Value) -> Value:
    """The gradient of cos or sin: each pair's terms, summed over the dims along which it was broadcast."""
    leading = (1,) * (first.ndim - 2 - table.ndim) + table.shape[:-1]
    shared = [axis for axis, length in enumerate(leading) if length == 1]
    return _joined(graph.sum(first, shared), graph.sum(second, shared), table)


@operator("RotaryPositionEmbeddingGrad")
def rotation_gradients(
    gradient: Value, cos: Value, sin: Value, x: Value | None, mode: int
) -> tuple[Value, Value | None, Value | None]:
    """The gradients of x, cos and sin. Without x, the last two are left unwritten."""
    _check(gradient, cos, sin, mode)
    (of_a, of_b), (cos_a, cos_b), (sin_a, sin_b) = (_split(each, mode) for each in (gradient, cos, sin))
    first, second = of_a * cos_a + of_b * sin_b, of_b * cos_b - of_a * sin_a
    if mode == _INTERLEAVE_HALF:
        first, second = first.swapaxes(-1, -3), second.swapaxes(-1, -3)
    of_x = _joined(first, second, gradient)
    if x is None:
        return of_x, None, None
    expect_shape("xOptional", x, gradient.shape)
    a, b = _split(x, mode, is_input=True)
    return of_x, _table_gradient(of_a * a, of_b * b, cos), _table_gradient(-of_a * b, of_b * a, sin)
