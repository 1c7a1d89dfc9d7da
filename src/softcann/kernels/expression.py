"""What a kernel computes for each element: a graph of element functions over its inputs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias
from weakref import WeakValueDictionary

from softcann.kernels.vector import Emitter, Type, Vector


@dataclass(frozen=True)
class Input:
    """The element of the kernel's input with this index."""

    index: int


@dataclass(frozen=True)
class Constant:
    """A code that is compiled in."""

    code: int
    type: Type


@dataclass(frozen=True, eq=False)
class Apply:
    """`function(*operands, *parameters)`, where the operands are vectors of codes. Make one with `apply`."""

    function: Callable[..., Vector]
    operands: tuple["Expression", ...]
    parameters: tuple[Hashable, ...]
    is_idempotent: bool  # so running it twice over the same memory does no harm


Expression: TypeAlias = Input | Constant | Apply
Reduction: TypeAlias = Callable[[Vector, Vector], Vector]  # combines two vectors of codes

_applications: WeakValueDictionary[Hashable, Apply] = WeakValueDictionary()


def apply(
    function: Callable[..., Vector],
    operands: tuple[Expression, ...],
    parameters: tuple[Hashable, ...] = (),
    is_idempotent: bool = False,
) -> Apply:
    """The one `Apply` with these fields.

    Equal expressions are the same object, so hashing and comparing never walk a graph whose branches rejoin.
    """
    key = function, operands, parameters, is_idempotent
    return _applications.get(key) or _applications.setdefault(key, Apply(*key))


def precompute(
    expression: Expression,
    inputs: Sequence[Vector | None],
    emitter: Emitter,
    lanes: int,
    known: dict[Apply, Vector],
) -> Vector | None:
    """Trace each subexpression whose inputs are not None, and add it to `known`.

    Returns the whole expression's result if that is among them.
    """
    blocked: set[Apply] = set()

    def visit(node: Expression) -> Vector | None:
        if isinstance(node, Input):
            return inputs[node.index]
        if isinstance(node, Constant):
            return emitter.constant(node.code, node.type, lanes)
        if node not in known and node not in blocked:
            operands = [*map(visit, node.operands)]
            if any(operand is None for operand in operands):
                blocked.add(node)
            else:
                known[node] = node.function(*operands, *node.parameters)
        return known.get(node)

    return visit(expression)


def evaluate(
    expression: Expression,
    inputs: Sequence[Vector | None],
    emitter: Emitter,
    lanes: int,
    known: dict[Apply, Vector] | None = None,
) -> Vector:
    """Trace the expression, reusing the subexpressions that are `known`."""
    result = precompute(expression, inputs, emitter, lanes, dict(known or {}))
    assert result is not None
    return result


@lru_cache(8192)
def inputs_of(expression: Expression) -> frozenset[int]:
    if isinstance(expression, Apply):
        return frozenset().union(*map(inputs_of, expression.operands))
    return frozenset([expression.index] if isinstance(expression, Input) else [])


@lru_cache(8192)
def applications_in(expression: Expression) -> frozenset[Apply]:
    if isinstance(expression, Apply):
        return frozenset([expression]).union(*map(applications_in, expression.operands))
    return frozenset()


@lru_cache(8192)
def renumber(expression: Expression, indices: tuple[int, ...]) -> Expression:
    """The same graph, reading `Input(indices[i])` where it read `Input(i)`."""
    if isinstance(expression, Apply):
        operands = tuple(renumber(operand, indices) for operand in expression.operands)
        return apply(expression.function, operands, expression.parameters, expression.is_idempotent)
    return Input(indices[expression.index]) if isinstance(expression, Input) else expression


def is_idempotent(expression: Expression) -> bool:
    """Whether computing an element twice in place gives what computing it once does."""
    if not isinstance(expression, Apply):
        return True
    return expression.is_idempotent and all(isinstance(operand, Input) for operand in expression.operands)


def describe(expression: Expression, depth: int = 12) -> str:
    """The expression as text. Branches that rejoin are repeated, so it stops at a depth."""
    if not isinstance(expression, Apply):
        return f"input{expression.index}" if isinstance(expression, Input) else str(expression.code)
    operands = [describe(operand, depth - 1) if depth else "..." for operand in expression.operands]
    parameters = [str(parameter) for parameter in expression.parameters if parameter]
    return f"{expression.function.__name__}({', '.join(operands + parameters)})"
