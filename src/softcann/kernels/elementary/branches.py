"""Control flow inside an element function, whose results are values like any other."""

from collections.abc import Callable, Sequence
from typing import Any

from softcann.kernels.vector import Vector, where


def _phi(value: Vector, block: Any) -> Vector:
    """A phi node, which so far has one incoming value: this one, from that block."""
    phi = value.emitter.builder.phi(value.llvm.type)
    phi.add_incoming(value.llvm, block)
    return Vector(value.emitter, phi, value.type, value.lanes)


def patched_together(
    mask: Vector, usual: Sequence[Vector], rare: Callable[[], Sequence[Vector]]
) -> list[Vector]:
    """The usual values, with the mask's lanes taken from code that runs only if there are any."""
    builder = mask.emitter.builder
    is_needed, before = mask.any(), builder.block
    with builder.if_then(is_needed.llvm, likely=False):
        mixed = [where(mask, new, old) for new, old in zip(rare(), usual, strict=True)]
        inside = builder.block
    results = [_phi(value, before) for value in usual]
    for result, value in zip(results, mixed, strict=True):
        result.llvm.add_incoming(value.llvm, inside)
    return results


def patched(mask: Vector, usual: Vector, rare: Callable[[], Vector]) -> Vector:
    """`patched_together` for one value."""
    return patched_together(mask, [usual], lambda: [rare()])[0]


def repeated(step: Callable[..., tuple[Sequence[Vector], Vector]], *initial: Vector) -> Sequence[Vector]:
    """Apply a step at least once. It returns the next values, and a scalar that says whether to go on."""
    builder = initial[0].emitter.builder
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    current = [_phi(value, before) for value in initial]
    following, goes_on = step(*current)
    for value, later in zip(current, following, strict=True):
        value.llvm.add_incoming(later.llvm, builder.block)
    builder.cbranch(goes_on.llvm, body, after)
    builder.position_at_end(after)
    return following
