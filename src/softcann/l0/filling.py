"""The L0 steps that give every element one value."""

from dataclasses import replace
from typing import Any

from softcann.chips import Unit
from softcann.dtypes import DType, Encoding, listed, named, uint8
from softcann.kernels.cast import cast
from softcann.kernels.expression import Constant
from softcann.kernels.floats import code_type
from softcann.l0.routing import MAXIMUM_CHIP_RANK, refusal, routed, unit_of, value_of
from softcann.runtime.executor import Executor
from softcann.runtime.values import Value, mapped


def _constant(like: Value, dtype: DType, code: int) -> Value:
    return Value(like.layout.dense(dtype), Constant(code, code_type(dtype)), (), like.token)


def ZerosLike(x: Any, executor: Executor) -> Value:
    """Zeros with `x`'s shape, storage shape, dtype and format. It does not read `x`."""
    like = value_of(x, executor)
    if like.dtype.encoding is Encoding.EXPONENT:
        raise refusal(f"ZerosLike: {like.dtype} has no zero. Use another dtype.")
    zeros = _constant(like, like.dtype, 0)
    zeros = replace(zeros, layout=replace(zeros.layout, storage_shape=like.storage_shape))
    if not like.layout.size:
        return zeros
    is_limited = executor.plan.chip.is_real and unit_of("ZerosLike", like.dtype, executor) is Unit.AICPU
    if is_limited and len(like.shape) > MAXIMUM_CHIP_RANK:
        raise refusal(
            f"ZerosLike: {like.dtype} runs on the AI CPU, which takes rank {MAXIMUM_CHIP_RANK} at most, "
            f"not {len(like.shape)}. Merge some dims."
        )
    return routed("ZerosLike", zeros, executor)


def OnesLike(x: Any, executor: Executor) -> Value:
    """Ones with `x`'s shape, dtype and format."""
    like = value_of(x, executor)
    return _filled("OnesLike", like, _constant(like, uint8, 1), executor)


def Fill(x: Any, value: Any, executor: Executor) -> Value:
    """`x`'s shape, dtype and format, with the 0-d `value` everywhere, converted as with no chip."""
    like, scalar = value_of(x, executor), value_of(value, executor)
    if scalar.shape:
        raise refusal(f"Fill: value has shape {list(scalar.shape)}; expected one number.")
    return _filled("Fill", like, scalar, executor)


def _filled(name: str, like: Value, scalar: Value, executor: Executor) -> Value:
    if not {like.dtype, scalar.dtype} <= named("castable"):
        raise refusal(
            f"{name}: {scalar.dtype} cannot fill {like.dtype}; expected {listed(named('castable'))}."
        )
    return routed(name, mapped(like.layout.dense(), cast, [scalar], scalar.dtype, like.dtype), executor)
