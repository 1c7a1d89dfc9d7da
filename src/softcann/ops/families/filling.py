"""Operators that give every element of a view one value."""

from softcann import graph
from softcann.chips import current_chip
from softcann.dtypes import named, uint8
from softcann.graph import Value
from softcann.ops.checks import expect
from softcann.ops.operator import operator
from softcann.runtime.routing import check_zeros

_UNMIXED, _COMPLEX = named("uint16 uint32 uint64"), named("complex64 complex128")


@operator("InplaceZero")
def zero(x: Value) -> Value:
    check_zeros(current_chip(), x.dtype, x.shape)
    return graph.zeros(x.shape, x.dtype)


@operator("InplaceOne", overwrites=True)
def one(x: Value) -> Value:
    return graph.full(x.shape, 1, uint8).converted(x.dtype)


@operator("InplaceFillScalar", overwrites=True)
def fill(x: Value, value: Value) -> Value:
    """Fill with a scalar. The host converts it, so no chip's rounding applies."""
    is_promotable = value.dtype is x.dtype or value.dtype in _COMPLEX or not {x.dtype, value.dtype} & _UNMIXED
    expect(
        is_promotable or not current_chip().is_real,
        f"selfRef is {x.dtype} and value is {value.dtype}: no common type. Pass a {x.dtype}.",
    )
    return value.converted(x.dtype)[...].broadcast_to(x.shape)
