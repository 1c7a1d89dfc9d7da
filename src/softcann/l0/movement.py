"""The L0 steps that move elements. Each becomes strides on a kernel's loads or on its store."""

import math
from collections.abc import Iterable
from typing import Any

from softcann.backends.job import Job
from softcann.chips import Unit
from softcann.dtypes import named
from softcann.errors import AclnnError
from softcann.l0.routing import refusal, routed, unit_of, value_of
from softcann.runtime.executor import Executor, read_only_error
from softcann.runtime.plan import Pass
from softcann.runtime.values import Value, gathered
from softcann.views import Format, Layout, broadcasts, integers

_NEVER_STRIDED = named("complex32 fp4 int4 uint1")
_AICPU_SCATTERS = named("base14 bfloat16")


def _check_on_chip(name: str, layout: Layout) -> None:
    if layout.offset_bits % 8:
        raise AclnnError(
            f"{name}: the {layout.dtype} view starts inside a byte, where the chip would silently start at "
            "the byte's first element. Use an offset that falls on a byte."
        )
    if not layout.is_contiguous and layout.dtype in _NEVER_STRIDED:
        raise refusal(
            f"{name}: the {layout.dtype} view is not contiguous, as this dtype must be. Use a dense one."
        )


def Contiguous(x: Any, executor: Executor) -> Any:
    """`x` itself if it is row-major, otherwise a row-major intermediate."""
    value = value_of(x, executor)
    layout = value.layout
    if executor.plan.chip.is_real:
        _check_on_chip("Contiguous", layout)
        if not layout.is_contiguous and layout.storage_shape is not None:
            low, high = (bits // layout.width_bits for bits in layout.reach_bits)
            if low < 0 or high > math.prod(layout.storage_shape):
                raise refusal(
                    f"Contiguous: the view reaches elements {low} to {high - 1}, outside its storage shape "
                    f"{list(layout.storage_shape)}. Describe the whole buffer in the storage shape."
                )
    return x if layout.is_contiguous else routed("Contiguous", gathered(value, layout.dense()), executor)


def Expand(x: Any, shape: Iterable[int], executor: Executor) -> Value:
    """Repeat the dims of length 1, and add leading ones, to reach `shape`."""
    value, size = value_of(x, executor), integers(shape, "shape")
    if executor.plan.chip.is_real and not value.layout.is_contiguous:
        raise refusal("Expand: x is not contiguous. Pass it through Contiguous.")
    if not broadcasts(value.shape, size) or min(size, default=0) < 0:
        raise refusal(
            f"Expand: shape {list(value.shape)} does not expand to {list(size)}. Only dims of 1 can grow."
        )
    return routed("Expand", gathered(value, value.layout.dense(shape=size, format=Format.ND)), executor)


def ViewCopy(x: Any, y: Any, executor: Executor) -> Any:
    """Write `x` into `y`'s view, and return `y`. It neither converts nor broadcasts."""
    source, target = value_of(x, executor), value_of(y, executor)
    output = target.layout
    if target.slot is None:
        raise refusal("ViewCopy: y is an intermediate, which has no memory. Pass one of your tensors.")
    _check_copy(source, output, executor)
    if executor.views and not executor.views[target.slot].writable:
        raise read_only_error("ViewCopy: y")
    if not output.size:
        return y
    loads = source.loads
    if source.is_blocked and (output.format, output.storage_shape) == (source.format, source.storage_shape):
        whole = source.storage_shape
        if not any(layout.offset_bits for layout in (output, *(load.layout for load in loads))):
            loads = tuple(load._replace(layout=load.layout.restrided(whole)) for load in loads)
            output = output.restrided(whole)
    elif source.shape != output.shape:
        output = output.restrided(source.shape)
    plan = executor.plan
    job = Job(source.expression, output, tuple(load.layout for load in loads), source.reduction, plan.threads)
    fused = Pass(job, target.slot, loads)
    plan = plan._replace(passes=(*plan.passes, fused))
    unit = unit_of("ViewCopy", target.dtype, executor)
    if output.is_contiguous and source.slot is None:
        # The step that makes the intermediate writes straight into y.
        storage_bits = math.prod(output.storage_shape or (0,)) * output.width_bits
        is_partial = plan.writes_part_of_storage or output.reach_bits[1] < storage_bits
        executor.plan = plan._replace(writes_part_of_storage=is_partial)
        return y
    if output.is_contiguous and source.layout.is_contiguous:
        plan, unit = plan._replace(plain_copies=(*plan.plain_copies, fused)), Unit.COPY
    executor.plan = plan
    executor.add_step("ViewCopy", unit, target.dtype, target)
    return y


def _check_copy(source: Value, output: Layout, executor: Executor) -> None:
    chip = executor.plan.chip
    if source.dtype is not output.dtype:
        raise refusal(
            f"ViewCopy: the result is {source.dtype}, but out is {output.dtype}. Make the two agree."
        )
    if chip.is_real and source.format not in (Format.ND, output.format):
        raise refusal(
            f"ViewCopy: the result has format {source.format.name}, but out has {output.format.name}. "
            "Give both the same format, or give the input ND."
        )
    if source.shape != output.shape and not source.layout.size == output.size == 1:
        raise refusal(
            f"ViewCopy: the result has shape {list(source.shape)}, but out has {list(output.shape)}."
        )
    for load in source.loads:
        is_host_number = load.layout.device == "cpu" and not any(load.layout.stride_bits)
        if load.layout.device != output.device and not is_host_number:
            raise AclnnError(f"An input is on {load.layout.device}, but out is on {output.device}. Move one.")
    if not chip.is_real:
        if output.overlaps_itself:
            raise AclnnError(
                "out overlaps itself (a stride is 0, or too small), so its values would be ambiguous. "
                "Pass an out whose elements are distinct."
            )
        return
    _check_on_chip("ViewCopy", output)
    is_permutation = output.reach_bits[1] - output.reach_bits[0] == output.size * output.width_bits
    can_scatter = (
        output.dtype in _AICPU_SCATTERS or unit_of("ViewCopy", output.dtype, executor) is Unit.AICORE
    )
    if not (output.is_contiguous or can_scatter or (is_permutation and min(output.stride_bits) >= 0)):
        raise refusal(f"ViewCopy: {chip} cannot scatter {output.dtype} into a strided out. Use a dense out.")
