"""Planning attention for one query a head. Its kernel serves every length, so this is quick."""

from softcann.backends.attention import TokenAttention
from softcann.backends.cpu.pieces import Piece
from softcann.kernels.attention import MOST_HEADS, OneQuery
from softcann.kernels.products.matrices import Storage
from softcann.kernels.products.units import Grid, Place, Sizes
from softcann.kernels.target import Target

_ENOUGH_UNITS = 8  # with fewer key heads in all, each query head is a unit of its own


def plan_attention(job: TokenAttention, target: Target) -> list[Piece]:
    (batch, key_heads, group, _, features), keys = job.query.shape, job.key.shape[3]
    operands = job.operands
    strides = [layout.stride_bits or (0,) * 5 for layout in operands.values()]
    # Of the five axes, positions are the rows of keys and values, and query heads are the others' rows.
    places = [
        Place(number, layout.offset_bits, each[3 if name in ("key", "value") else 2], each[4])
        for number, ((name, layout), each) in enumerate(zip(operands.items(), strides, strict=True))
    ]
    heads = min(group, MOST_HEADS) if batch * key_heads >= _ENOUGH_UNITS else 1
    axes = [(key_heads, *(each[1] for each in strides)), (batch, *(each[0] for each in strides))]
    sizes = Sizes(
        rows=group, columns=keys, depth=features, block_rows=heads, block_columns=keys, block_words=0, group=0
    )
    grid = Grid(sizes, places, axes)
    kernel = OneQuery(tuple((name, Storage(each.dtype, each.width_bits)) for name, each in operands.items()))
    work_bytes = 2 * group * job.key.size * job.key.width_bits // 8
    return [Piece(kernel, grid.words(), grid.units, work_bytes)]
