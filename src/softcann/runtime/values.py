"""Tensors as planning sees them. An intermediate has no memory: it is an expression over the caller's."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from softcann.dtypes import DType
from softcann.errors import AclnnError, Status
from softcann.kernels.arithmetic import low_bits
from softcann.kernels.expression import Expression, Input, Reduction, apply, renumber
from softcann.kernels.vector import Vector
from softcann.views import Format, Layout, Shape


class Load(NamedTuple):
    slot: int  # which of the executor's tensors
    layout: Layout
    epoch: int  # how many passes precede the step that reads it


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    layout: Layout
    expression: Expression
    loads: tuple[Load, ...]  # what the expression's inputs read, each in the shape that is iterated
    token: object  # of the executor that made it
    slot: int | None = None  # None for an intermediate
    reduction: Reduction | None = None
    is_blocked: bool = False  # it stands for a private format's whole storage, padding included

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def format(self) -> Format:
        return self.layout.format

    @property
    def storage_shape(self) -> Shape:
        return self.shape if self.layout.storage_shape is None else self.layout.storage_shape

    def __repr__(self) -> str:
        return f"<{'intermediate' if self.slot is None else 'argument'} {self.dtype} {list(self.shape)}>"


def argument(slot: int, layout: Layout, epoch: int, token: object) -> Value:
    """One of the caller's tensors, as it is after `epoch` passes."""
    expression: Expression = Input(0)
    if layout.width_bits > layout.dtype.bits:
        expression = apply(low_bits, (expression,), (layout.dtype.bits,), True)
    return Value(layout, expression, (Load(slot, layout, epoch),), token, slot)


def gathered(value: Value, layout: Layout) -> Value:
    """The same elements as an intermediate, broadcast to a layout's shape."""
    if value.reduction:
        raise AclnnError(
            "A reduction's result can only go to ViewCopy. Copy it to a tensor, then read that.",
            Status.ACLNN_ERR_INNER_NULLPTR,
        )
    loads = tuple(load._replace(layout=load.layout.broadcast_to(layout.shape)) for load in value.loads)
    return replace(value, layout=layout, loads=loads, slot=None, is_blocked=False)


def mapped(
    layout: Layout,
    function: Callable[..., Vector],
    operands: Sequence[Value],
    *parameters: Hashable,
    is_idempotent: bool = False,
) -> Value:
    """An element function of some values. This is all that fusion takes."""
    loads: dict[Load, int] = {}
    expressions = []
    for operand in (gathered(operand, layout) for operand in operands):
        indices = tuple(loads.setdefault(load, len(loads)) for load in operand.loads)
        expressions.append(renumber(operand.expression, indices))
    expression = apply(function, tuple(expressions), parameters, is_idempotent)
    return Value(layout, expression, tuple(loads), operands[0].token)
