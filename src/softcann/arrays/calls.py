"""Calling an operator as an array function does: both phases at once, allocating any missing output.

Binding takes longer than a small kernel does. So the first call with each signature (see `signatures`) is
recorded, and a later one, which differs only in its arrays' addresses, is *replayed*: it fills in the frame
and launches. For `sc.multiply(x, 3.0)` the frame is `[x, 3.0, out]`. The signature gives the address of `x`;
the record has that of its own copy of 3.0, and the layout in which to allocate `out`.
"""

import itertools
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from softcann.arrays.signatures import signature
from softcann.arrays.tensors import Tensor
from softcann.backends import backend_for, cpu
from softcann.backends.cpu.compiled import on_overflow
from softcann.chips import CHOSEN, NO_CHIP
from softcann.guards import LOANS, Guard, before_access
from softcann.ops import Operator
from softcann.ops.binding import BINDERS
from softcann.ops.parameters import New
from softcann.runtime.executor import Bound, execute
from softcann.runtime.plan import Plan
from softcann.runtime.steps import RECORDS
from softcann.views import CACHE_SIZE, Layout

Array = TypeVar("Array")

# NumPy's flag for a result of `broadcast_arrays`. It is writable, but its buffer says read-only.
_WARN_ON_WRITE = 1 << 31

_records, _chosen, _new = RECORDS.get, CHOSEN.get, object.__new__  # looked up once, for speed


class _Replay(NamedTuple):
    """The record of a call, from which it can be repeated on other arrays."""

    launch: Callable[..., bool]
    # The slots that are not the caller's arrays, in order. A new output, and last the workspace, is
    # (slot, layout, the function that allocates it). A constant is (slot, None, its address).
    other_slots: tuple[tuple[int, Layout | None, Any], ...]
    is_guarded: bool  # whether some array's owner is a `Guard`
    accesses: tuple[
        tuple[int, bool], ...
    ]  # each used array's place among the arrays, and whether it is written
    results: Callable[[tuple[Any, ...]], Any]  # picks them from the arguments followed by the new tensors
    kept: list[object]  # whatever the signature and the constants' addresses point to


_replays: dict[bytes, tuple[Any, ...]] = {}  # each `_Replay` by signature, as a plain tuple for speed
on_overflow(_replays.clear)


def apply(operator: Operator, *arguments: Any) -> Any:
    """Call an operator with CANN's arguments, and `New` for each output to allocate.

    Returns the output, or a tuple of them.
    """
    frame: list[int] = []
    key = signature(operator, _chosen(), arguments, frame, None, None)
    replay = _replays.get(key)
    if replay is not None and not _records():
        launch, other_slots, is_guarded, accesses, results, _ = replay
        objects = arguments
        for slot, layout, source in other_slots:
            if layout is not None:
                tensor = _new(Tensor)  # quicker than calling the class
                tensor.layout, tensor.writable = layout, True
                tensor.owner, tensor.address = source(layout)
                objects, source = objects + (tensor,), tensor.address  # noqa: RUF005 - quicker
            frame.insert(slot, source)
        if is_guarded or LOANS:
            arrays: list[Any] = []
            signature(operator, None, arguments, None, arrays, None)
            for place, writes in accesses:
                each = arrays[place]
                before_access(each.owner if type(each) is Tensor else each, writes)
        if not launch(*frame):
            return results(objects)
    return _bind_and_run(operator, arguments, should_remember=bool(key) and replay is None)


def _bind_and_run(operator: Operator, arguments: tuple[Any, ...], should_remember: bool) -> Any:
    """The full route of a call, for when there is no replay or its launch has declined."""
    plan, slots, frame = BINDERS[operator](*arguments)
    outputs = plan.output_slots
    if should_remember and outputs and plan.is_native:
        _remember(operator, arguments, plan, slots, frame)
    for slot in outputs:
        if slots[slot] is None:
            layout = plan.layouts[slot]
            owner, frame[slot] = backend_for(layout.device).allocate(layout)
            fields = layout, frame[slot], owner, True
            slots[slot] = Tensor(*fields), fields
    execute(plan, slots, frame)
    for record in _records():
        record.extend(plan.steps)
    return slots[outputs[0]][0] if len(outputs) == 1 else tuple(slots[slot][0] for slot in outputs)


def _remember(
    operator: Operator, arguments: tuple[Any, ...], plan: Plan, slots: list[Bound], frame: list[int]
) -> None:
    """Record how to repeat a call, if its signature says all that the binder saw."""
    arrays: list[Any] = []
    kept: list[object] = []
    key = signature(operator, _chosen(), arguments, None, arrays, kept)
    given = [slot for slot, bound in enumerate(slots) if bound and type(bound[0]) in (np.ndarray, Tensor)]
    # An array that has no slot was read as a number or a shape, and its values are not in the signature.
    if not key or len(given) != len(arrays):
        return
    outputs = [
        place
        for place, parameter in enumerate(operator.parameters)
        if parameter.is_written and arguments[place] is not None
    ]
    if len(outputs) != len(plan.output_slots) or any(type(arguments[at]) in (list, tuple) for at in outputs):
        return
    if any(type(arguments[at]) is np.ndarray and arguments[at].flags.num & _WARN_ON_WRITE for at in outputs):
        return  # an array that really is read-only would have the same signature
    places = {slot: place for place, slot in enumerate(given)}
    other_slots: list[tuple[int, Layout | None, Any]] = [
        (slot, None, frame[slot]) if bound else (slot, plan.layouts[slot], cpu.allocate)
        for slot, bound in enumerate(slots)
        if slot not in places
    ]
    if plan.scratch_bytes:
        other_slots.append((len(slots), plan.scratch, cpu.allocate))
    kept += (bound for slot, bound in enumerate(slots) if slot not in places)
    new = itertools.count(len(arguments))
    if len(_replays) >= CACHE_SIZE:
        _replays.clear()
    replay = _Replay(
        launch=plan.launch,
        other_slots=tuple(other_slots),
        is_guarded=any(isinstance(slots[slot][1][2], Guard) for slot in given),
        accesses=tuple((places[slot], writes) for slot, writes in plan.accesses if slot in places),
        results=itemgetter(*(next(new) if type(arguments[place]) is New else place for place in outputs)),
        kept=kept,
    )
    _replays[key] = tuple(replay)


def apply_extension(operator: Operator, *arguments: Any) -> Any:
    """`apply` for an operator that CANN does not have, to which no chip's rules apply."""
    token = CHOSEN.set(NO_CHIP)
    try:
        return apply(operator, *arguments)
    finally:
        CHOSEN.reset(token)


def update(operator: Operator, x: Array, *arguments: Any) -> Array:
    """Call an operator that works in place on its first argument."""
    apply(operator, x, *arguments)
    return x
