"""The L0 steps that convert or round each element."""

from dataclasses import replace
from typing import Any

from softcann.chips import Unit, cast_rule, cast_unit
from softcann.dtypes import BY_NAME, DType, DTypeLike, int4, listed, named, resolve
from softcann.errors import AclnnError, Status
from softcann.kernels.arithmetic import to_integral
from softcann.kernels.cast import cast
from softcann.l0.routing import refusal, routed, value_of
from softcann.runtime.executor import Executor
from softcann.runtime.values import Value, mapped
from softcann.views import Format

_ROUNDED = named("float16 bfloat16 float32 float64")


def Cast(x: Any, dtype: DTypeLike, executor: Executor, *, saturate: bool = False) -> Any:
    """`x` in another dtype, with its shape and format; `x` itself if there is nothing to do."""
    value, target, chip = value_of(x, executor), resolve(dtype), executor.plan.chip
    if value.dtype is target and not (saturate and (target.part or target).has_infinity):
        return x
    unit = cast_unit(chip, value.dtype, target)
    if unit is Unit.REFUSED:
        stops = listed(
            stop
            for stop in BY_NAME.values()
            if unit not in (cast_unit(chip, value.dtype, stop), cast_unit(chip, stop, target))
        )
        remedy = f"Go through one of {stops}." if stops else "`softcann route` shows a longer way, if any."
        raise refusal(f"Cast: there is no route from {value.dtype} to {target}. {remedy}")
    return _converted("Cast", value, target, unit, saturate, executor)


def CastOnlyForConvBackward(x: Any, dtype: DTypeLike, executor: Executor) -> Any:
    """Like Cast, but the result keeps `x`'s storage shape, so that a blocked format survives.

    A pair that the chip has no route for is planned on the AI CPU.
    """
    value, target = value_of(x, executor), resolve(dtype)
    if value.dtype is target or value.dtype not in named("castable uint1") or target not in named("castable"):
        return Cast(x, target, executor)
    unit = cast_unit(executor.plan.chip, value.dtype, target)
    unit = Unit.AICPU if unit is Unit.REFUSED else unit
    result = _converted("CastOnlyForConvBackward", value, target, unit, False, executor)
    is_blocked = value.is_blocked or (value.slot is not None and value.format.is_private)
    return replace(
        result, layout=replace(result.layout, storage_shape=value.storage_shape), is_blocked=is_blocked
    )


def _converted(
    name: str, value: Value, target: DType, unit: Unit, saturate: bool, executor: Executor
) -> Value:
    chip = executor.plan.chip
    if chip.is_real and target is int4 and (value.shape or (1,))[-1] % 2:
        raise AclnnError(
            f"{name}: an int4 result needs an even last dim, but the shape is {list(value.shape)}. Pad it.",
            Status.ACLNN_ERR_INNER_TILING_ERROR,
        )
    rule = cast_rule(chip, value.dtype, target)
    options = saturate or rule.saturate, rule.through, rule.nan_to_zero and not saturate
    result = mapped(value.layout.dense(target), cast, [value], value.dtype, target, *options)
    return executor.add_step(name, unit, value.dtype, result)


def _rounded(name: str, direction: str, x: Any, executor: Executor) -> Any:
    value = value_of(x, executor)
    if value.dtype.is_integer:
        return x
    if value.dtype not in _ROUNDED:
        raise refusal(
            f"{name}: x is {value.dtype}; expected {listed(_ROUNDED)} or an integer. Cast it first."
        )
    layout = value.layout.dense(format=Format.ND)
    return routed(
        name, mapped(layout, to_integral, [value], value.dtype, direction, is_idempotent=True), executor
    )


def Ceil(x: Any, executor: Executor) -> Any:
    """Round towards +infinity."""
    return _rounded("Ceil", "ceil", x, executor)


def Floor(x: Any, executor: Executor) -> Any:
    """Round towards -infinity."""
    return _rounded("Floor", "floor", x, executor)


def Trunc(x: Any, executor: Executor) -> Any:
    """Round towards zero."""
    return _rounded("Trunc", "trunc", x, executor)


def Round(x: Any, executor: Executor) -> Any:
    """Round to the nearest whole number, ties to even."""
    return _rounded("Round", "roundeven", x, executor)
