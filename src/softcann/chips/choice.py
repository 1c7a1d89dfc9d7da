"""Which chip is in force."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from softcann.chips.catalogue import Chip, ChipLike, find_chip
from softcann.errors import AclnnError

CHOSEN: ContextVar[Chip | None] = ContextVar("softcann_chip", default=None)


@cache
def _environment_chip() -> Chip:
    try:
        return find_chip(os.environ.get("SOFTCANN_CHIP") or None)
    except AclnnError as error:
        raise AclnnError(f"SOFTCANN_CHIP: {error.message}") from None


def current_chip() -> Chip:
    """The chip of the innermost `use_chip` block, or else of SOFTCANN_CHIP."""
    return CHOSEN.get() or _environment_chip()


@contextmanager
def use_chip(name: ChipLike) -> Iterator[Chip]:
    """Behave as this chip inside the block, in this thread or task only."""
    chip = find_chip(name)
    token = CHOSEN.set(chip)
    try:
        yield chip
    finally:
        CHOSEN.reset(token)
