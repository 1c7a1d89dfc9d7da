"""Which keys each query sees: CANN's `sparseMode` and its mask tensor."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from softcann import graph
from softcann.dtypes import named
from softcann.graph import Value
from softcann.ops.blocks import Block
from softcann.ops.checks import dtype_in, expect, table_range
from softcann.views import Shape

_MASK_DTYPES = named("bool int8 uint8")


class SparseMode(IntEnum):
    """The values of CANN's `sparseMode`."""

    DEFAULT = 0
    ALL_MASK = 1
    LEFT_UP_CAUSAL = 2
    RIGHT_DOWN_CAUSAL = 3
    BAND = 4
    PREFIX = 5
    PREFIX_COMPRESSED = 6


# In these modes the tensor is a fixed pattern, which stands for a mask of any size.
PATTERN_SHAPES = {
    SparseMode.LEFT_UP_CAUSAL: (2048, 2048),
    SparseMode.RIGHT_DOWN_CAUSAL: (2048, 2048),
    SparseMode.BAND: (2048, 2048),
    SparseMode.PREFIX_COMPRESSED: (3072, 2048),
}


@dataclass(frozen=True, eq=False)
class Mask:
    """An attention mask: a band of visible keys, and perhaps a tensor that hides more.

    Query i sees the keys from i + `first` to i + `last`, except where `tensor` is set.
    """

    tensor: Value | None = None  # in the shape of the scores
    first: float = -math.inf
    last: float = math.inf

    def visible(self, rows: slice, keys: int) -> slice:
        """The keys that some of these queries may see."""
        start = int(min(max(rows.start + self.first, 0), keys))
        return slice(start, int(min(max(rows.stop + self.last, start), keys)))

    def hidden(self, block: Block) -> Value | None:
        """Where a block of the scores is hidden; None if that is known to be nowhere."""
        *_, rows, columns = block
        given = None if self.tensor is None else graph.truth(self.tensor[block])
        least, most = columns.start - (rows.stop - 1), columns.stop - 1 - rows.start
        if self.first <= least and most <= self.last:
            return given
        distances = least + table_range(most + 1 - least)
        diagonals = graph.constant_array((distances < self.first) | (distances > self.last))
        shape = rows.stop - rows.start, columns.stop - columns.start
        outside = diagonals.affine_view(shape, [{0: -1}, {0: 1}], {0: shape[0] - 1})
        return outside if given is None else outside | given


@dataclass(frozen=True, eq=False)
class Sparsity:
    """An operator's arguments about its mask. With no tensor nothing is hidden, whatever the mode."""

    tensor: Value | None
    mode: int
    before: int  # preTokens
    after: int  # nextTokens

    def check(self, highest: SparseMode) -> None:
        expect(0 <= self.mode <= highest, f"sparseMode is {self.mode}; 0 to {highest} are implemented.")
        if self.tensor is None:
            return
        dtype_in(_MASK_DTYPES, "attenMask", self.tensor.dtype)
        shape = PATTERN_SHAPES.get(SparseMode(self.mode))
        expect(
            shape is None or self.tensor.shape[-2:] == shape,
            f"attenMask has shape {list(self.tensor.shape)}, but sparseMode {self.mode} takes a fixed "
            f"pattern of {list(shape or ())}. Pass that, or use sparseMode 0.",
        )

    @property
    def whole_tensor(self) -> Value | None:
        """The tensor, if it has an element for each score."""
        return None if self.mode in PATTERN_SHAPES else self.tensor

    def mask(self, tensor: Value | None, scores: Shape, prefixes: tuple[int, ...] = ()) -> Mask:
        """The mask for scores of this shape. `tensor` is their part of `whole_tensor`."""
        *_, queries, keys = scores
        shift = keys - queries  # from the upper left diagonal to the lower right one
        match self.mode if self.tensor is not None else None:
            case SparseMode.DEFAULT:
                return Mask(tensor, -self.before, self.after)
            case SparseMode.LEFT_UP_CAUSAL:
                return Mask(last=0)
            case SparseMode.RIGHT_DOWN_CAUSAL:
                return Mask(last=shift)
            case SparseMode.BAND:
                return Mask(None, shift - self.before, shift + self.after)
            case SparseMode.PREFIX_COMPRESSED:
                lengths = graph.constant_array(np.array(prefixes, np.int64)).reshape((-1, 1, 1, 1, 1))
                key = graph.arange(keys)
                is_ahead = key > graph.arange(queries)[:, None] + shift
                return Mask(((key >= lengths) & is_ahead).broadcast_to(scores))
        return Mask(tensor)
