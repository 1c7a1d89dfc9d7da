"""CANN's private formats, which store a tensor in padded blocks.

Such a format is only a label unless the storage shape is its true blocking of the view. Each is written here
with a letter for an axis of the view. Where an axis is cut into blocks, its capital counts the blocks and its
small letter runs within one. So FRACTAL_NZ keeps a matrix `mn` as `N M m n`.
"""

import math
from functools import lru_cache
from typing import NamedTuple

# The view's possible axis orders, of which the first that fits is taken, and the storage's dims.
_FORMATS = {
    "FRACTAL_NZ": (["mn"], "N M m n"),
    "NC1HWC0": (["nchw", "nhwc"], "n C h w c"),
    "NDC1HWC0": (["ncdhw", "ndhwc"], "n d C h w c"),
    "FRACTAL_Z": (["nchw", "hwcn", "nhwc"], "Chw N n c"),
    "FRACTAL_Z_3D": (["ncdhw", "dhwcn", "ndhwc"], "dChw N n c"),
}


class BlockedAxis(NamedTuple):
    """Where one axis of a view lies in its storage.

    Index i is `(i // block) * block_stride + (i % block) * stride` elements along.
    """

    block: int
    block_stride: int
    stride: int


@lru_cache(1024)
def find_blocking(
    format_name: str, shape: tuple[int, ...], storage_shape: tuple[int, ...]
) -> tuple[BlockedAxis, ...] | None:
    """Where each axis lies, or None if the storage shape is not this format's blocking of the view."""
    orders, stored = _FORMATS[format_name.partition("_C0")[0]]  # such a suffix only fixes a block's size
    batch = shape[:-2] if format_name.startswith("FRACTAL_NZ") else ()  # which it keeps as they are
    if storage_shape[: len(batch)] != batch or 0 in storage_shape:
        return None
    for order in orders:
        if axes := _fitted(order, stored.split(), shape[len(batch) :], storage_shape[len(batch) :]):
            strides = (math.prod(storage_shape[axis + 1 :]) for axis in range(len(batch)))
            outer = [BlockedAxis(length, 0, stride) for length, stride in zip(batch, strides, strict=True)]
            return *outer, *axes
    return None


def _fitted(
    order: str, dims: list[str], shape: tuple[int, ...], storage_shape: tuple[int, ...]
) -> list[BlockedAxis] | None:
    """`find_blocking` for one order of the view's axes."""
    if (len(order), len(dims)) != (len(shape), len(storage_shape)):
        return None
    letters, lengths = "".join(dims), dict(zip(order, shape, strict=True))
    for letter in order:
        if letter.upper() in letters:
            block = storage_shape[dims.index(letter)]
            lengths[letter.upper()], lengths[letter] = -(-lengths[letter] // block), block
    if tuple(math.prod(lengths[letter] for letter in dim) for dim in dims) != storage_shape:
        return None
    strides = {
        letter: math.prod(lengths[later] for later in letters[at + 1 :]) for at, letter in enumerate(letters)
    }
    return [BlockedAxis(lengths[letter], strides.get(letter.upper(), 0), strides[letter]) for letter in order]
