"""Phase 1 for every operator and every face: from a key to a plan, and the cache of those."""

import math
import random
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from softcann.backends.cpu.compiled import on_overflow
from softcann.chips import CHIPS, NO_CHIP, CastRule, Chip, cast_rule, current_chip
from softcann.chips.choice import planning_for
from softcann.dtypes import DType, float32, float64
from softcann.errors import AclnnError, Status
from softcann.graph import Value, blocked, common_dtype
from softcann.graph.nodes import Argument
from softcann.graph.promotion import can_cast, computed_in, is_inexact
from softcann.graph.requirements import collecting_requirements
from softcann.graph.scheduler import Store
from softcann.graph.values import loaded
from softcann.ops import checks
from softcann.ops.operator import Operator, Promotion
from softcann.ops.parameters import Kind, New, Parameter
from softcann.runtime.plan import Plan, named_error
from softcann.runtime.routing import Routing, refusal
from softcann.views import CACHE_SIZE, Format, Layout, refuse_blocked, strided

PLANS: dict[tuple[Hashable, ...], Plan] = {}  # by the operator, what `CHOSEN` holds, and the arguments' keys
on_overflow(PLANS.clear)
_random = random.Random(0)


def plan(operator: Operator, chip: Chip | None, key: Sequence[Hashable], is_for_c: bool = False) -> Plan:
    """The plan for a key; see `parameters`. `chip` defaults to the one in force.

    C has a cache of its own, so it comes back only for a new offset, and fewer plans are kept for it.
    """
    whole_key = operator, chip, *key
    if (found := PLANS.get(whole_key)) is None:
        found = _explained_plan(operator, chip or current_chip(), key)
        if len(PLANS) >= (CACHE_SIZE // 4 if is_for_c else CACHE_SIZE):
            # Dropping the oldest would drop each plan of a slightly longer cycle just before its turn.
            keys = list(PLANS)
            for each in _random.sample(keys, len(keys) // 16):
                PLANS.pop(each, None)
        PLANS[whole_key] = found
    return found


def _explained_plan(operator: Operator, chip: Chip, key: Sequence[Hashable]) -> Plan:
    for parameter, argument in zip(operator.parameters, key, strict=True):
        is_null = argument is None or (parameter.kind in (Kind.TENSORS, Kind.SCALARS) and None in argument)  # type: ignore[operator]
        if is_null and not parameter.is_optional and parameter.kind is not Kind.NUMBER:
            raise null_error(operator, parameter)
    try:
        return _Call(operator, chip, key).plan()
    except AclnnError as error:
        raise named_error(
            operator.name, chip, error, _alternatives(operator, key) if chip.is_real else ""
        ) from None


def null_error(operator: Operator, parameter: Parameter) -> AclnnError:
    return AclnnError(
        f"{operator.name}: {parameter.name} is null. Pass a value.", Status.ACLNN_ERR_PARAM_NULLPTR
    )


def _alternatives(operator: Operator, key: Sequence[Hashable]) -> str:
    accepting = []
    for chip in (*CHIPS, NO_CHIP):
        with suppress(AclnnError):
            _Call(operator, chip, key).plan()
            accepting.append(chip)
    if chips := [chip.name for chip in accepting if chip.is_real]:
        return f" Chips that take this call: {', '.join(chips)}."
    return " No chip takes this call" + (", but it runs with no chip chosen." if accepting else ".")


def _convert(value: Value, dtype: DType, own_rule: CastRule, rule: CastRule) -> Value:
    """A result as its step would write it, and then as Cast would."""
    return value.converted(value.dtype, own_rule if value.held is not value.dtype else CastRule()).converted(
        dtype, rule
    )


class _Call:
    """One call while it is planned."""

    def __init__(self, operator: Operator, chip: Chip, key: Sequence[Any]) -> None:
        self.operator, self.row, self.chip, self.routing = operator, operator.facts, chip, Routing(chip)
        self.arguments = {
            parameter.name: each for parameter, each in zip(operator.parameters, key, strict=True)
        }
        self.layouts: list[Any] = []  # of the slots; `New` until an output's result is known
        self.numbers: set[int] = set()
        self.slots = {parameter.name: self._slots_of(parameter) for parameter in operator.parameters}
        self.inputs = [parameter for parameter in operator.parameters if parameter.is_read]
        self.outputs = [parameter for parameter in operator.parameters if parameter.is_written]
        self.results: list[tuple[str, int, Value, int]] = []  # an output's name and slot, its value and epoch
        self.sources: dict[int, int] = {}  # the slots of the values that the function was given, by their ids
        self.given: list[Value] = []  # which this keeps alive
        self.casts: list[tuple[DType, DType, tuple[int, ...]]] = []  # that promotion made
        self.step_dtype: DType | None = None

    def _slots_of(self, parameter: Parameter) -> Any:
        """A slot's number, a list of them, or None."""

        def add(layout: Any) -> int | None:
            if layout is None:
                return None
            if isinstance(layout, DType):
                self.numbers.add(len(self.layouts))
                layout = strided(layout, ())
            self.layouts.append(layout)
            return len(self.layouts) - 1

        argument = self.arguments[parameter.name]
        if parameter.kind in (Kind.TENSORS, Kind.SCALARS):
            return None if argument is None else [*map(add, argument)]
        if parameter.kind is Kind.NUMBER:
            self.arguments[parameter.name] = None  # which no check applies to
            return add(parameter.cell)
        return add(argument) if parameter.kind in (Kind.TENSOR, Kind.SCALAR) else None

    def plan(self) -> Plan:
        with planning_for(self.chip), collecting_requirements() as requirements:
            for name in self.operator.order.split():
                if name == "shapes":
                    self._trace_in_range()
                else:
                    getattr(checks, name)(self.row, self.chip, self.arguments)
            stores = self._route() if any(value.size for _, _, value, _ in self.results) else []
            return Plan(
                self.routing,
                self.layouts,
                stores,
                requirements if stores else (),
                numbers=frozenset(self.numbers),
                owns_workspace=any(layout.blocking for layout in self.layouts),
                name=self.operator.name,
                output_slots=[slot for _, slot, _, _ in self.results],
            )

    # Calling the function

    def _trace_in_range(self) -> None:
        try:
            self._trace()
        except OverflowError:
            raise AclnnError(
                "a size that follows from these arguments overflows 64 bits. Check them."
            ) from None

    def _trace(self) -> None:
        """Call the function: once, or once for each member of the lists that it takes one at a time."""
        pairs = zip(self.inputs, self.operator.annotations, strict=False)
        mapped = [
            each
            for each, annotation in pairs
            if isinstance(self.slots[each.name], list) and "list[" not in str(annotation)
        ]
        if not mapped:
            self._trace_once(self.slots, 0, 1)
            return
        mapped += [each for each in self.outputs if isinstance(self.slots[each.name], list)]
        count = len(self.slots[mapped[0].name])
        for each in mapped:
            length = len(self.slots[each.name])
            checks.expect(
                length == count, f"{mapped[0].name} has {count} members, but {each.name} has {length}."
            )
        for index in range(count):
            members = {each.name: self.slots[each.name][index] for each in mapped}
            self._trace_once(self.slots | members, index, count)

    def _value(self, slot: Any, epoch: int) -> Any:
        if slot is None or isinstance(slot, list):
            return slot and [self._value(each, epoch) for each in slot]
        source, layout = Argument(slot, epoch), self.layouts[slot]
        value = (
            loaded(source, layout, is_number=True) if slot in self.numbers else blocked.read(source, layout)
        )
        self.sources[id(value)] = slot
        self.given.append(value)
        return value

    def _layout(self, slot: Any) -> Any:
        if isinstance(slot, list):
            return [*map(self._layout, slot)]
        return None if slot is None or isinstance(self.layouts[slot], New) else self.layouts[slot]

    def _trace_once(self, slots: dict[str, Any], epoch: int, count: int) -> None:
        arguments = [
            self.arguments[each.name] if slots[each.name] is None else self._value(slots[each.name], epoch)
            for each in self.inputs
        ]
        outputs = tuple(self._layout(slots[each.name]) for each in self.outputs)
        if self.operator.promotion is not Promotion.NONE:
            self._promote(arguments, outputs[0])
        if self.operator.needs_output:
            checks.given_output(outputs[0])
        keywords = {"out": outputs[0], "outputs": outputs, "member": epoch, "members": count}
        results = self.operator.body(
            *arguments, **{name: keywords[name] for name in self.operator.keywords & keywords.keys()}
        )
        for parameter, result in zip(
            self.outputs, results if isinstance(results, tuple) else [results], strict=True
        ):
            slot = slots[parameter.name]
            if isinstance(slot, list):
                result = [None] * len(slot) if result is None else result
                checks.expect(
                    len(slot) == len(result),
                    f"{parameter.name} has {len(slot)} members; expected {len(result)}.",
                )
                for index, pair in enumerate(zip(slot, result, strict=True)):
                    self._accept(f"{parameter.name}[{index}]", *pair, epoch)
            else:
                self._accept(parameter.name, slot, result, epoch)

    def _promote(self, arguments: list[Any], out: Layout | None) -> None:
        chosen = [
            at
            for at, (argument, annotation) in enumerate(
                zip(arguments, self.operator.annotations, strict=False)
            )
            if isinstance(argument, Value) and annotation in (Value, Value | None)
        ]
        if checks.is_chip(self.operator.zero_dim_is_scalar_on) and any(arguments[at].ndim for at in chosen):
            for at in chosen:
                arguments[at] = replace(arguments[at], is_number=not arguments[at].ndim)
        common = common_dtype(*(arguments[at] for at in chosen))
        has_floats = any(is_inexact(arguments[at].dtype) and not arguments[at].is_number for at in chosen)
        if self.operator.promotion is Promotion.FLOAT and not is_inexact(common):
            common = float32
        if common is float32 and not has_floats and out is not None and out.dtype is float64:
            common = float64  # integers are converted to out's dtype
        if self.row.promoted and self.row.promoted.is_known(self.chip):
            checks.dtype_in(self.row.promoted.on(self.chip), "the inputs' common type", common)
        for at in chosen:
            value = arguments[at]
            if value.is_number:
                arguments[at] = value.held_in(computed_in(common)).labelled(common)
            elif value.dtype is not common:
                self.casts.append((value.dtype, common, value.shape))
                arguments[at] = value.astype(common)
        self.step_dtype = self.step_dtype or common

    def _accept(self, name: str, slot: int | None, result: Value | None, epoch: int) -> None:
        """Check a result against its output, or describe the output that is to be allocated for it."""
        if slot is None:
            return
        if result is None:
            if isinstance(unused := self.layouts[slot], New):
                self.layouts[slot] = strided(unused.dtype or float32, (0,))
            return
        if isinstance(out := self.layouts[slot], New):
            like = next(each for each in self.layouts if isinstance(each, Layout))
            device = next(
                (each.device for each in self.layouts if getattr(each, "device", "cpu") != "cpu"), "cpu"
            )
            format = like.format if like.shape == result.shape else Format.ND
            out = self.layouts[slot] = strided(
                out.dtype or result.dtype, result.shape, format=format, device=device
            )
        if self.operator.has_dynamic_shape:
            refuse_blocked(out)  # blocks are laid out for one shape
        if self.operator.reshapes_single and math.prod(result.shape) == math.prod(out.shape) == 1:
            result = result.reshape(out.shape)
        if result.shape != out.shape:
            raise AclnnError(
                f"the result has shape {list(result.shape)}, but {name} has {list(out.shape)}. "
                "Make them equal."
            )
        if not (self.operator.casts_freely or can_cast(result.dtype, out.dtype)):
            raise AclnnError(
                f"the result is {result.dtype}, which cannot go into {name}'s {out.dtype}. "
                f"Give {name} a dtype of that kind."
            )
        self.results.append((name, slot, result, epoch))

    # The chip's steps

    def _route(self) -> list[Store]:
        """Add the steps that a chip would run, with their refusals, and give the stores."""
        operator, routing = self.operator, self.routing
        if self.chip.name in self.row.refused_on:
            raise refusal("this chip has no kernel for the operator. Compute it another way.")
        written = {slot for _, slot, _, _ in self.results}
        for slot in dict.fromkeys(self.sources.values()):
            if not (
                slot in self.numbers or operator.takes_strides or (operator.overwrites and slot in written)
            ):
                routing.contiguous(self.layouts[slot])
        for cast in self.casts:
            routing.cast(*cast)
        first = self.results[0][2]
        if id(first) not in self.sources:
            dtype = self._deciding_dtype() or first.dtype
            unit = self.row.unit(self.chip, dtype)
            routing.add(
                self.row.step or operator.name.removeprefix("Inplace"), unit, dtype, first.dtype, first.shape
            )
        results = self.results[::-1] if operator.writes_last_first else self.results
        return [
            store
            for _, slot, result, epoch in sorted(results, key=itemgetter(3))
            if result.size
            for store in self._stores(slot, result, epoch)
        ]

    def _deciding_dtype(self) -> DType | None:
        argument = self.arguments[self.row.decided_on or self.operator.first_tensor.name]
        argument = next(iter(argument), None) if type(argument) is tuple else argument
        return (None if self.row.decided_on else self.step_dtype) or getattr(argument, "dtype", argument)

    def _stores(self, slot: int, result: Value, epoch: int) -> list[Store]:
        out, operator, routing = self.layouts[slot], self.operator, self.routing
        source_slot, rule = self.sources.get(id(result)), CastRule()
        source = None if source_slot is None or source_slot in self.numbers else self.layouts[source_slot]
        if source and operator.keeps_format:
            routing.check_format(source.format, out)
        if result.dtype is not out.dtype or (
            operator.saturates and (out.dtype.part or out.dtype).has_infinity
        ):
            rule, source = routing.cast(result.dtype, out.dtype, result.shape, operator.saturates), None
        is_untouched = source is not None and source.is_contiguous
        routing.view_copy(slot, out, (source_slot, source) if is_untouched else None)  # type: ignore[arg-type]
        own_rule = cast_rule(self.chip, computed_in(result.dtype), result.dtype)
        convert = partial(_convert, dtype=out.dtype, own_rule=own_rule, rule=rule)
        return blocked.writes(Store(result, slot, out, epoch, convert))
