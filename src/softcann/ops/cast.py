"""Which pairs aclnnCast takes on each chip, and where it runs them."""

from typing import NamedTuple

from softcann.chips import Chip, ChipLike, Unit, cast_unit, current_chip, facts, find_chip
from softcann.dtypes import DType, DTypeLike, resolve

SOURCES, TARGETS = (facts("Cast").dtypes[name] for name in ("self", "dtype"))


class Route(NamedTuple):
    """The unit on which a chip runs a Cast between two dtypes."""

    source: DType
    target: DType
    chip: Chip
    unit: Unit


def route(source: DTypeLike, target: DTypeLike, chip: ChipLike = None) -> Route:
    """Where aclnnCast runs a pair on `chip`, which defaults to the one in force."""
    chosen = current_chip() if chip is None else find_chip(chip)
    pair = resolve(source), resolve(target)
    is_accepted = pair[0] in SOURCES.on(chosen) and pair[1] in TARGETS.on(chosen)
    return Route(*pair, chosen, cast_unit(chosen, *pair) if is_accepted else Unit.REFUSED)
