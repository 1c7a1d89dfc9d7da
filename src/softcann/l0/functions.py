"""The L0 functions. Each checks as CANN's does, records its step, and extends the graph."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from softcann import graph
from softcann.chips import Unit, facts
from softcann.chips.operators import known_operators
from softcann.dtypes import DTypeLike, Encoding, float32, listed, named, resolve, uint32
from softcann.errors import AclnnError, Status
from softcann.graph import elements
from softcann.graph.nodes import Argument
from softcann.l0.executor import Executor, L0Tensor
from softcann.runtime.executor import read_only_error
from softcann.runtime.plan import check_devices
from softcann.runtime.routing import check_zeros, refusal
from softcann.views import Format, Layout, broadcast_shape, broadcasts, integers

_ROUNDED, _CASTABLE = named("float16 bfloat16 float32 float64"), named("castable")
# The operator whose row has a step's AI Core list, where their names differ.
_OPERATORS = {"ZerosLike": "InplaceZero", "OnesLike": "InplaceOne", "Fill": "InplaceFillScalar"}


def _value(tensor: object, executor: Executor) -> L0Tensor:
    if not isinstance(executor, Executor):
        status = Status.ACLNN_ERR_INNER_NULLPTR if executor is None else Status.ACLNN_ERR_PARAM_INVALID
        raise AclnnError(f"executor is {executor!r}. Pass an l0.Executor.", status)
    return executor.value(tensor)


def _step(name: str, values: graph.Value, layout: Layout, like: L0Tensor, executor: Executor) -> L0Tensor:
    """Record a step, and give its result."""
    row, routing = _OPERATORS.get(name, name), executor.routing
    unit = facts(row).unit(routing.chip, layout.dtype) if row in known_operators() else Unit.UNKNOWN
    routing.add(name, unit, layout.dtype, layout.dtype, layout.shape)
    return L0Tensor(values, layout, like.token)


def Contiguous(x: Any, executor: Executor) -> Any:
    """`x` itself if it is row-major, otherwise a row-major intermediate."""
    value = _value(x, executor)
    executor.routing.contiguous(value.layout)
    return x if value.layout.is_contiguous else L0Tensor(value.values, value.layout.dense(), value.token)


def Expand(x: Any, shape: Iterable[int], executor: Executor) -> L0Tensor:
    """Repeat the dims of length 1, and add leading ones, to reach `shape`."""
    value, size = _value(x, executor), integers(shape, "shape")
    if executor.routing.chip.is_real and not value.layout.is_contiguous:
        raise refusal("Expand: x is not contiguous. Pass it through Contiguous.")
    if not broadcasts(value.shape, size) or min(size, default=0) < 0:
        raise refusal(
            f"Expand: shape {list(value.shape)} does not expand to {list(size)}. Only dims of 1 can grow."
        )
    layout = value.layout.dense(shape=size, format=Format.ND)
    return _step("Expand", value.values.broadcast_to(size), layout, value, executor)


def ViewCopy(x: Any, y: Any, executor: Executor) -> Any:
    """Write `x` into `y`'s view, and return `y`. It neither converts nor broadcasts."""
    source, target = _value(x, executor), _value(y, executor)
    output, routing = target.layout, executor.routing
    if target.slot is None:
        raise refusal("ViewCopy: y is an intermediate, which has no memory. Pass one of your tensors.")
    if source.dtype is not output.dtype:
        raise refusal(
            f"ViewCopy: the result is {source.dtype}, but out is {output.dtype}. Make the two agree."
        )
    routing.check_format(source.format, output)
    if source.shape != output.shape and not source.layout.size == output.size == 1:
        raise refusal(
            f"ViewCopy: the result has shape {list(source.shape)}, but out has {list(output.shape)}."
        )
    if not executor.views[target.slot].writable:
        raise read_only_error("ViewCopy: y")
    if output.size:
        check_devices(
            output, (load.layout for load in source.values.loads if isinstance(load.source, Argument))
        )
        routing.view_copy(target.slot, output, None if source.slot is None else (source.slot, source.layout))
        is_same_blocking = (output.format, output.storage_shape) == (source.format, source.storage_shape)
        if source.storage is not None and output.blocking and is_same_blocking:
            executor.write(source.storage, target.slot, is_whole_storage=True)
        else:
            executor.write(source.values.reshape(output.shape), target.slot)
    return y


def Cast(x: Any, dtype: DTypeLike, executor: Executor, *, saturate: bool = False) -> Any:
    """`x` in another dtype, with its shape and format; `x` itself if there is nothing to do."""
    value, target = _value(x, executor), resolve(dtype)
    if value.dtype is target and not (saturate and (target.part or target).has_infinity):
        return x
    rule = executor.routing.cast(value.dtype, target, value.shape, saturate)
    return L0Tensor(value.values.converted(target, rule), value.layout.dense(target), value.token)


def CastOnlyForConvBackward(x: Any, dtype: DTypeLike, executor: Executor) -> Any:
    """Like Cast, but the result keeps `x`'s storage shape, so that a blocked format survives.

    A pair that the chip has no route for is planned on the AI CPU.
    """
    value, target = _value(x, executor), resolve(dtype)
    if value.dtype is target or value.dtype not in named("castable uint1") or target not in _CASTABLE:
        return Cast(x, target, executor)
    rule = executor.routing.cast(value.dtype, target, value.shape, name="CastOnlyForConvBackward")
    layout = replace(value.layout.dense(target), storage_shape=value.storage_shape)
    storage = None if value.storage is None else value.storage.converted(target, rule)
    return L0Tensor(value.values.converted(target, rule), layout, value.token, storage=storage)


def _rounding(name: str, direction: str, description: str) -> Callable[[Any, Executor], Any]:
    def step(x: Any, executor: Executor) -> Any:
        value = _value(x, executor)
        if value.dtype.is_integer:
            return x
        if value.dtype not in _ROUNDED:
            raise refusal(
                f"{name}: x is {value.dtype}; expected {listed(_ROUNDED)} or an integer. Cast it first."
            )
        whole = elements.to_integral(value.values, direction)
        return _step(name, whole, value.layout.dense(format=Format.ND), value, executor)

    step.__name__, step.__doc__ = name, description
    return step


Ceil = _rounding("Ceil", "ceil", "Round towards +infinity.")
Floor = _rounding("Floor", "floor", "Round towards -infinity.")
Trunc = _rounding("Trunc", "trunc", "Round towards zero.")
Round = _rounding("Round", "roundeven", "Round to the nearest whole number, ties to even.")


def ZerosLike(x: Any, executor: Executor) -> L0Tensor:
    """Zeros with `x`'s shape, storage shape, dtype and format. It does not read `x`."""
    like = _value(x, executor)
    if like.dtype.encoding is Encoding.EXPONENT:
        raise refusal(f"ZerosLike: {like.dtype} has no zero. Use another dtype.")
    check_zeros(executor.routing.chip, like.dtype, like.shape)
    zeros = graph.zeros(like.shape, like.dtype)
    layout = replace(like.layout.dense(), storage_shape=like.storage_shape)
    return (
        _step("ZerosLike", zeros, layout, like, executor)
        if layout.size
        else L0Tensor(zeros, layout, like.token)
    )


def OnesLike(x: Any, executor: Executor) -> L0Tensor:
    """Ones with `x`'s shape, dtype and format."""
    return _filled("OnesLike", _value(x, executor), graph.full((), 1, uint32), executor)


def Fill(x: Any, value: Any, executor: Executor) -> L0Tensor:
    """`x`'s shape, dtype and format, with the 0-d `value` everywhere, converted as with no chip."""
    like, scalar = _value(x, executor), _value(value, executor)
    if scalar.shape:
        raise refusal(f"Fill: value has shape {list(scalar.shape)}; expected one number.")
    return _filled("Fill", like, scalar.values, executor)


def _filled(name: str, like: L0Tensor, scalar: graph.Value, executor: Executor) -> L0Tensor:
    if not {like.dtype, scalar.dtype} <= _CASTABLE:
        raise refusal(f"{name}: {scalar.dtype} cannot fill {like.dtype}; expected {listed(_CASTABLE)}.")
    return _step(
        name, scalar.converted(like.dtype).broadcast_to(like.shape), like.layout.dense(), like, executor
    )


def _float32(name: str, x: Any, executor: Executor) -> L0Tensor:
    value = _value(x, executor)
    if value.dtype is not float32:
        raise refusal(f"{name}: an operand is {value.dtype}; expected float32. Cast it first.")
    return value


def _combining(name: str, operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any, Executor], L0Tensor]:
    def step(x: Any, y: Any, executor: Executor) -> L0Tensor:
        first, second = _float32(name, x, executor), _float32(name, y, executor)
        try:
            layout = first.layout.dense(shape=broadcast_shape(first.shape, second.shape))
        except AclnnError as error:
            raise refusal(f"{name}: {error.message}") from None
        result = elements.with_one_nan(operation(first.values, second.values))
        return _step(name, result, layout, first, executor)

    step.__name__, step.__doc__ = name, f"`{operation.__name__}` of two float32 tensors, broadcast together."
    return step


Add = _combining("Add", operator.add)
Sub = _combining("Sub", operator.sub)
Mul = _combining("Mul", operator.mul)
Div = _combining("Div", operator.truediv)


def Abs(x: Any, executor: Executor) -> L0Tensor:
    """The magnitude of each element of a float32 tensor."""
    value = _float32("Abs", x, executor)
    return _step("Abs", abs(value.values), value.layout.dense(), value, executor)


def _reduced(
    name: str, reduce: Callable[[graph.Value, list[int]], graph.Value], x: Any, executor: Executor
) -> L0Tensor:
    value = _float32(name, x, executor)
    if not (value.shape and value.shape[-1]):
        raise refusal(f"{name}: x must have a last dim that is not empty.")
    result = reduce(value.values, [-1])
    return _step(name, result, value.layout.dense(shape=result.shape), value, executor)


def ReduceAbsMax(x: Any, executor: Executor) -> L0Tensor:
    """The largest magnitude along the last dim, which becomes 1. NaN wins."""
    return _reduced("ReduceAbsMax", graph.largest_magnitude, x, executor)


def ReduceSum(x: Any, executor: Executor) -> L0Tensor:
    """The sum along the last dim, which becomes 1."""
    return _reduced("ReduceSum", graph.sum, x, executor)
