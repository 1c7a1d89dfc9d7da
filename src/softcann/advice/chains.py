"""Chains of AI Core casts that can stand in for a pair which a chip sends to its AI CPU, or refuses."""

from collections.abc import Iterator
from itertools import pairwise, permutations
from typing import NamedTuple

from softcann import dtypes
from softcann.advice.values import Number, differing, is_exhaustive, probes, widened
from softcann.arrays.functions import cast
from softcann.chips import NO_CHIP, Unit, use_chip
from softcann.dtypes import DType
from softcann.ops.cast import Route, route

# The dtypes that a chain may pass through. Any other holds fewer values, and opens no further route.
_INTERMEDIATES = (dtypes.float32, dtypes.int32, dtypes.int64, dtypes.float16)


class Difference(NamedTuple):
    """An input, with what a chain and the direct cast make of it."""

    value: Number
    by_chain: Number
    direct: Number


class Chain(NamedTuple):
    """A sequence of AI Core casts, and how its results compare with the direct cast's."""

    dtypes: tuple[DType, ...]  # from the source to the target
    difference: Difference | None  # an input that the chain converts otherwise, if one was found
    is_exhaustive: bool  # whether every value of the source was tried
    caveat: str | None  # how the device may depart from this


def find_chain(direct: Route) -> Chain | None:
    """The shortest chain that gives the direct cast's results, or else the closest of the shortest chains.

    A refused pair is measured against the cast with no chip chosen.
    """
    paths = list(_paths(direct)) if direct.unit in (Unit.AICPU, Unit.REFUSED) else []
    if not paths:
        return None
    inputs = probes(direct.source)
    with use_chip(direct.chip if direct.unit is Unit.AICPU else NO_CHIP):
        wanted = widened(cast(inputs, direct.target))
    tried: list[tuple[int, Chain]] = []
    for path in paths:
        values = inputs
        with use_chip(direct.chip):
            for dtype in path[1:]:
                values = cast(values, dtype)
        results = widened(values)
        (misses,) = differing(results, wanted).nonzero()
        chain = Chain(path, None, is_exhaustive(direct.source), _caveat(path))
        if not misses.size:
            return chain
        example = Difference(*(each[misses[0]].item() for each in (widened(inputs), results, wanted)))
        tried.append((misses.size, chain._replace(difference=example)))
    return min(tried, key=lambda each: (len(each[1].dtypes), each[0]))[1]


def _caveat(path: tuple[DType, ...]) -> str | None:
    # Only 950 has this step on its AI Core. softcann does not copy the faults in its kernel's source.
    if path[:2] == (dtypes.float64, dtypes.float32):
        return "On a device, the first step may change -0, NaN, and magnitudes below 2^-126."
    return None


def _paths(direct: Route) -> Iterator[tuple[DType, ...]]:
    """Yields the sequences of dtypes that stay on the AI Core, shortest first."""
    if direct.source is direct.target:
        return
    intermediates = [dtype for dtype in _INTERMEDIATES if dtype not in (direct.source, direct.target)]
    for count in (1, 2):
        for middle in permutations(intermediates, count):
            path = (direct.source, *middle, direct.target)
            if all(route(*step, direct.chip).unit is Unit.AICORE for step in pairwise(path)):
                yield path
