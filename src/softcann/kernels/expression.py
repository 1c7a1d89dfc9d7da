"""What a kernel computes for each element: a graph of element functions over its inputs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from softcann.kernels.vector import Emitter, Type, Vector


@dataclass(frozen=True)
class Input:
    index: int


@dataclass(frozen=True)
class Constant:
    code: int
    type: Type


@dataclass(frozen=True, eq=False)
class Apply:
    """`function(*operands, *parameters)`, where the operands are vectors of codes. Make one with `apply`."""

    function: Callable[..., Vector]
    operands: tuple["Expression", ...]
    parameters: tuple[Hashable, ...]
    is_idempotent: bool  # so running it twice over the same memory does no harm


# Equal expressions are one object, so hashing and comparing never walk a graph whose branches rejoin.
apply = cache(Apply)

Expression: TypeAlias = Input | Constant | Apply
Reduction: TypeAlias = Callable[[Vector, Vector], Vector]  # folds the last axis; its identity is code 0


def evaluate(expression: Expression, inputs: Sequence[Vector], emitter: Emitter, lanes: int) -> Vector:
    done: dict[Apply, Vector] = {}

    def visit(node: Expression) -> Vector:
        if isinstance(node, Input):
            return inputs[node.index]
        if isinstance(node, Constant):
            return emitter.constant(node.code, node.type, lanes)
        if node not in done:
            done[node] = node.function(*map(visit, node.operands), *node.parameters)
        return done[node]

    return visit(expression)


@cache
def renumber(expression: Expression, indices: tuple[int, ...]) -> Expression:
    """The same graph, reading `Input(indices[i])` where it read `Input(i)`."""
    if isinstance(expression, Apply):
        operands = tuple(renumber(operand, indices) for operand in expression.operands)
        return apply(expression.function, operands, expression.parameters, expression.is_idempotent)
    return Input(indices[expression.index]) if isinstance(expression, Input) else expression


def is_idempotent(expression: Expression) -> bool:
    if not isinstance(expression, Apply):
        return True
    return expression.is_idempotent and all(isinstance(operand, Input) for operand in expression.operands)


def describe(expression: Expression) -> str:
    if isinstance(expression, Apply):
        parameters = (str(parameter) for parameter in expression.parameters if parameter)
        return (
            f"{expression.function.__name__}({', '.join([*map(describe, expression.operands), *parameters])})"
        )
    return f"input{expression.index}" if isinstance(expression, Input) else str(expression.code)
