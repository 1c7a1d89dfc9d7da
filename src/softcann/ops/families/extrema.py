"""The greatest and least elements along axes, and where they first are. NaN wins."""

from collections.abc import Callable

from softcann import graph
from softcann.graph import Value
from softcann.ops.families.reductions import Dims, dropped
from softcann.ops.operator import operator


@operator("Amax")
def amax(x: Value, dims: Dims, keep: bool) -> Value:
    axes = x.axes(dims, "dim")
    return dropped(graph.amax(x, axes), axes, keep)


@operator("Amin")
def amin(x: Value, dims: Dims, keep: bool) -> Value:
    axes = x.axes(dims, "dim")
    return dropped(graph.amin(x, axes), axes, keep)


@operator("Max", reshapes_single=True)
def greatest(x: Value) -> Value:
    return amax(x, (), keep=False)


@operator("Min", reshapes_single=True)
def least(x: Value) -> Value:
    return amin(x, (), keep=False)


@operator("Aminmax", reshapes_single=True)
def extremes(x: Value, dims: Dims, keep: bool) -> tuple[Value, Value]:
    return amin(x, dims, keep), amax(x, dims, keep)


@operator("AminmaxDim", reshapes_single=True)
def extremes_along(x: Value, dim: int, keep: bool) -> tuple[Value, Value]:
    return extremes(x, (dim,), keep)


@operator("AminmaxAll", reshapes_single=True)
def extremes_of_all(x: Value) -> tuple[Value, Value]:
    return least(x), greatest(x)


def _located(pick: Callable[[Value, Dims], Value], x: Value, dim: int, keep: bool) -> tuple[Value, Value]:
    axes = x.axes([dim], "dim")
    extreme = pick(x, axes)
    return dropped(extreme, axes, keep), dropped(graph.first_position(x, extreme, axes), axes, keep)


@operator("MaxDim", reshapes_single=True)
def greatest_along(x: Value, dim: int, keep: bool) -> tuple[Value, Value]:
    return _located(graph.amax, x, dim, keep)


@operator("MinDim", reshapes_single=True)
def least_along(x: Value, dim: int, keep: bool) -> tuple[Value, Value]:
    return _located(graph.amin, x, dim, keep)


@operator("ArgMax", reshapes_single=True)
def argmax(x: Value, dim: int, keep: bool) -> Value:
    return greatest_along(x, dim, keep)[1]


@operator("ArgMin", reshapes_single=True)
def argmin(x: Value, dim: int, keep: bool) -> Value:
    return least_along(x, dim, keep)[1]
