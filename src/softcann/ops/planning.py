"""Planning: phase 1 of every operator, from a key to a plan, and the cache of those plans.

For `aclnnAdd(x, y, 2, out)`, with `x` of float16, `y` of float32 and `out` of float16:

1. Slots. The key is three layouts and the dtype of `alpha`. They become slots 0 to 3, in CANN's order.
2. Checks. The operator's row of facts judges the dtypes and ranks.
3. Tracing. Each input becomes a `Value` that loads its slot. Promotion casts `x` to float32, the operator's
   function gives `x + alpha * y`, and that result is checked against `out`.
4. Routing. The steps that a chip would run are listed, and each may refuse: Cast, Add, and Cast to float16.
5. The result, with that last cast, becomes a `Store` into slot 3, which `Plan` schedules as one pass.
"""

import math
import random
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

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
from softcann.ops.parameters import New, Parameter, ParameterKind
from softcann.runtime.plan import Plan, named_error
from softcann.runtime.routing import Routing, refusal
from softcann.views import CACHE_SIZE, Format, Layout, Shape, refuse_blocked, strided

PLANS: dict[tuple[Hashable, ...], Plan] = {}  # by the operator, what `CHOSEN` holds, and the arguments' keys
on_overflow(PLANS.clear)
_random = random.Random(0)
_SMALLER_FOR_C = 4  # C keeps plans itself and asks again only for a new offset, so fewer are kept for it
_EVICTED_SHARE = 16  # a full cache drops one plan in so many, which spreads the cost of listing its keys


def plan(operator: Operator, chip: Chip | None, key: Sequence[Hashable], is_for_c: bool = False) -> Plan:
    """The plan for a key, from the cache or made now; see `parameters`. `chip` defaults to that in force."""
    whole_key = operator, chip, *key
    if (found := PLANS.get(whole_key)) is None:
        found = _explained_plan(operator, chip or current_chip(), key)
        if len(PLANS) >= (CACHE_SIZE // _SMALLER_FOR_C if is_for_c else CACHE_SIZE):
            # Dropping the oldest would drop each plan of a slightly longer cycle just before its turn.
            keys = list(PLANS)
            for each in _random.sample(keys, len(keys) // _EVICTED_SHARE):
                PLANS.pop(each, None)
        PLANS[whole_key] = found
    return found


def _explained_plan(operator: Operator, chip: Chip, key: Sequence[Any]) -> Plan:
    """A new plan. A refusal names the operator, and the chips that would take the call."""
    for parameter, argument in zip(operator.parameters, key, strict=True):
        is_list = parameter.kind in (ParameterKind.TENSORS, ParameterKind.SCALARS)
        is_null = argument is None or (is_list and None in argument)
        if is_null and not parameter.is_optional and parameter.kind is not ParameterKind.NUMBER:
            raise null_error(operator, parameter)
    try:
        return _Planner(operator, chip, key).plan()
    except AclnnError as error:
        raise named_error(
            operator.name, chip, error, _alternatives(operator, key) if chip.is_real else ""
        ) from None


def null_error(operator: Operator, parameter: Parameter) -> AclnnError:
    return AclnnError(
        f"{operator.name}: {parameter.name} is null. Pass a value.", Status.ACLNN_ERR_PARAM_NULLPTR
    )


def _alternatives(operator: Operator, key: Sequence[Hashable]) -> str:
    """A sentence that says which chips take this call."""
    accepting = []
    for chip in (*CHIPS, NO_CHIP):
        with suppress(AclnnError):
            _Planner(operator, chip, key).plan()
            accepting.append(chip)
    if chips := [chip.name for chip in accepting if chip.is_real]:
        return f" Chips that take this call: {', '.join(chips)}."
    return " No chip takes this call" + (", but it runs with no chip chosen." if accepting else ".")


def _convert(value: Value, dtype: DType, own_rule: CastRule, rule: CastRule) -> Value:
    """Round a result to its own dtype, as its step would write it, and then cast it to the output's."""
    written = value.converted(value.dtype, CastRule() if value.held is value.dtype else own_rule)
    return written.converted(dtype, rule)


class _Output(NamedTuple):
    """A result that has been checked against its output."""

    slot: int
    value: Value
    epoch: int


class _Planner:
    """The state of one call while it is planned."""

    def __init__(self, operator: Operator, chip: Chip, key: Sequence[Any]) -> None:
        self.operator, self.row, self.chip, self.routing = operator, operator.facts, chip, Routing(chip)
        self.arguments = {
            parameter.name: each for parameter, each in zip(operator.parameters, key, strict=True)
        }
        self.layouts: list[Any] = []  # of the slots; `New` until an output's result is known
        self.numbers: set[int] = set()  # the slots that hold a scalar argument
        self.slots = {parameter.name: self._slots_of(parameter) for parameter in operator.parameters}
        self.inputs = [parameter for parameter in operator.parameters if parameter.is_read]
        self.outputs = [parameter for parameter in operator.parameters if parameter.is_written]
        self.results: list[_Output] = []
        self.sources: dict[int, int] = {}  # the slots of the values that the function was given, by their ids
        self.given: list[Value] = []  # those values, kept alive so that no id is used again
        self.casts: list[tuple[DType, DType, tuple[int, ...]]] = []  # promotion's: source, target and shape
        self.step_dtype: DType | None = None  # the common dtype, once promotion has found it

    def _slots_of(self, parameter: Parameter) -> Any:
        """Give a parameter its slots. Returns a slot's number, a list of them, or None."""

        def add(layout: Any) -> int | None:
            if layout is None:
                return None
            if isinstance(layout, DType):
                self.numbers.add(len(self.layouts))
                layout = strided(layout, ())
            self.layouts.append(layout)
            return len(self.layouts) - 1

        argument = self.arguments[parameter.name]
        if parameter.kind in (ParameterKind.TENSORS, ParameterKind.SCALARS):
            return None if argument is None else [*map(add, argument)]
        if parameter.kind is ParameterKind.NUMBER:
            self.arguments[parameter.name] = None  # which no check applies to
            return add(parameter.cell)
        return add(argument) if parameter.kind in (ParameterKind.TENSOR, ParameterKind.SCALAR) else None

    def plan(self) -> Plan:
        with planning_for(self.chip), collecting_requirements() as requirements:
            for name in self.operator.order.split():
                if name == "shapes":
                    self._trace_in_range()
                else:
                    getattr(checks, name)(self.row, self.chip, self.arguments)
            stores = self._route() if any(each.value.size for each in self.results) else []
            return Plan(
                self.routing,
                self.layouts,
                stores,
                requirements if stores else (),
                numbers=frozenset(self.numbers),
                owns_workspace=any(layout.blocking for layout in self.layouts),
                name=self.operator.name,
                output_slots=[each.slot for each in self.results],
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
        lists = [
            each
            for each, annotation in pairs
            if isinstance(self.slots[each.name], list) and "list[" not in str(annotation)
        ]
        if not lists:
            self._trace_once(self.slots, epoch=0, count=1)
            return
        lists += [each for each in self.outputs if isinstance(self.slots[each.name], list)]
        count = len(self.slots[lists[0].name])
        for each in lists:
            length = len(self.slots[each.name])
            checks.expect(
                length == count, f"{lists[0].name} has {count} members, but {each.name} has {length}."
            )
        for index in range(count):
            members = {each.name: self.slots[each.name][index] for each in lists}
            self._trace_once(self.slots | members, epoch=index, count=count)

    def _value(self, slot: Any, epoch: int) -> Any:
        """What the function is given for a slot, a list of slots, or None."""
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
        """What the function is told of an output: its layout, or None if it is NULL or not allocated yet."""
        if isinstance(slot, list):
            return [*map(self._layout, slot)]
        return None if slot is None or isinstance(self.layouts[slot], New) else self.layouts[slot]

    def _trace_once(self, slots: dict[str, Any], epoch: int, count: int) -> None:
        """Call the function on these slots, as call number `epoch` of `count`, and accept its results."""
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
        """Convert the `Value` operands among the arguments, in place, to their common dtype."""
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
            out = self.layouts[slot] = self._new_output(out.dtype or result.dtype, result.shape)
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
        self.results.append(_Output(slot, result, epoch))

    def _new_output(self, dtype: DType, shape: Shape) -> Layout:
        """The layout of an output to allocate: on any input's GPU, and in the first input's format."""
        known = [each for each in self.layouts if isinstance(each, Layout)]
        device = next((each.device for each in known if each.device != "cpu"), "cpu")
        format = known[0].format if known[0].shape == shape else Format.ND
        return strided(dtype, shape, format=format, device=device)

    # The chip's steps

    def _route(self) -> list[Store]:
        """Add the steps that a chip would run, with their refusals, and give the stores."""
        operator, routing = self.operator, self.routing
        if self.chip.name in self.row.refused_on:
            raise refusal("this chip has no kernel for the operator. Compute it another way.")
        written = {each.slot for each in self.results}
        for slot in dict.fromkeys(self.sources.values()):
            if not (
                slot in self.numbers or operator.takes_strides or (operator.overwrites and slot in written)
            ):
                routing.contiguous(self.layouts[slot])
        for cast in self.casts:
            routing.cast(*cast)
        first = self.results[0].value
        if id(first) not in self.sources:  # an operator that returns an input only copies, and has no step
            dtype = self._deciding_dtype() or first.dtype
            unit = self.row.unit(self.chip, dtype)
            routing.add(
                self.row.step or operator.name.removeprefix("Inplace"), unit, dtype, first.dtype, first.shape
            )
        results = self.results[::-1] if operator.writes_last_first else self.results
        return [
            store
            for slot, result, epoch in sorted(results, key=attrgetter("epoch"))
            if result.size
            for store in self._stores(slot, result, epoch)
        ]

    def _deciding_dtype(self) -> DType | None:
        """The dtype that decides whether the main step runs on the AI Core."""
        argument = self.arguments[self.row.decided_on or self.operator.first_tensor.name]
        argument = next(iter(argument), None) if type(argument) is tuple else argument
        return (None if self.row.decided_on else self.step_dtype) or getattr(argument, "dtype", argument)

    def _stores(self, slot: int, result: Value, epoch: int) -> list[Store]:
        """Add the steps that take a result into its output, and give the stores that do so."""
        out, operator, routing = self.layouts[slot], self.operator, self.routing
        source_slot, rule = self.sources.get(id(result)), CastRule()
        source = None if source_slot is None or source_slot in self.numbers else self.layouts[source_slot]
        if source and operator.keeps_format:
            routing.check_format(source.format, out)
        if result.dtype is not out.dtype or (
            operator.saturates and (out.dtype.part or out.dtype).has_infinity
        ):
            rule, source = routing.cast(result.dtype, out.dtype, result.shape, operator.saturates), None
        if source_slot is not None and source and source.is_contiguous:
            routing.view_copy(slot, out, (source_slot, source))
        else:
            routing.view_copy(slot, out)
        own_rule = cast_rule(self.chip, computed_in(result.dtype), result.dtype)
        convert = partial(_convert, dtype=out.dtype, own_rule=own_rule, rule=rule)
        return blocked.writes(Store(result, slot, out, epoch, convert))
