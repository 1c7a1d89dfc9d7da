"""The binder: it reads a call's Python arguments, for the two-phase and the array functions alike.

A loop over the parameters would take longer than a small kernel does. So, as `dataclasses` does for
`__init__`, each operator's function is written out from templates, a few lines for each parameter.
For Ceil, it comes to this:

    def bind(argument0, argument1):
        read each argument into its part of the key, its slot and its address
        planned = the cached plan for (operator, chip, key0, key1), or a new one
        refuse a read-only output, and check the requirements on numbers
        return planned, slots, frame
"""

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

from softcann.chips import CHOSEN
from softcann.errors import AclnnError
from softcann.interop import READERS
from softcann.ops.operator import Operator
from softcann.ops.parameters import NULL, New, Parameter, ParameterKind
from softcann.ops.planning import PLANS, null_error, plan
from softcann.runtime.executor import Bound, read_only_error
from softcann.runtime.plan import Plan

# Phase 1: CANN's arguments, with None for NULL, give the plan, the slots and the frame. It touches no data.
# The slot of an output that is given as `New` is left None, for the caller to allocate.
Binder = Callable[..., tuple[Plan, list[Bound], list[int]]]

_FUNCTION = """
def bind({arguments}):
    key0 = None
    try:{reading}
    except AclnnError as error:
        raise unreadable(operator, ({arguments},), error) from None
    key = operator, chosen(), {keys}
    planned = cached(key) or first_planned(operator, ({arguments},), key)
    slots, frame = [{slots}], [{frame}]
    if not ({is_writable}):
        refuse_read_only(operator, ({arguments},), planned, slots)
    if planned.checks:
        planned.check_frame([*frame, 0])
    return planned, slots, frame
"""
# The lines for one parameter, whose number replaces each "#". A tensor that cannot be NULL is read inline.
_TENSOR = """
        fields# = READERS[type(argument#)](argument#)
        key#, offset# = fields#[0].folded"""
_OUTPUT = """
        if type(argument#) is New:
            key#, slot#, address#, is_writable# = argument#, None, 0, True
        else:
            layout, address#, _, is_writable# = fields = READERS[type(argument#)](argument#)
            key#, offset = layout.folded
            slot#, address# = (argument#, fields), address# + offset"""
_WITH_SLOTS = """
        key#, slots#, frame# = NULL if argument# is None else read#(argument#, key0)"""
_BY_VALUE = """
        key# = None if argument# is None else read#(argument#)"""


def _templates(parameter: Parameter) -> tuple[str, str, str, str]:
    """A parameter's code: for reading it, for its slots, for their addresses, and for a writability test.

    A false test is not final: `_refuse_read_only` then decides.
    """
    if parameter.kind is ParameterKind.TENSOR and not parameter.is_optional:
        if parameter.is_written:
            return _OUTPUT, "slot#,", "address#,", "is_writable#"
        return _TENSOR, "(argument#, fields#),", "fields#[1] + offset#,", "True"
    if parameter.reader:
        return _WITH_SLOTS, "*slots#,", "*frame#,", str(not parameter.is_written)
    return _BY_VALUE, "", "", "True"


def _binder(operator: Operator) -> Binder:
    """Write and compile an operator's binder."""
    numbers = range(len(operator.parameters))
    filled = [
        [template.replace("#", str(number)) for template in _templates(parameter)]
        for number, parameter in enumerate(operator.parameters)
    ]
    reading, slots, frame, writable_tests = zip(*filled, strict=True)
    source = _FUNCTION.format(
        arguments=", ".join(f"argument{number}" for number in numbers),
        keys=", ".join(f"key{number}" for number in numbers),
        reading="".join(reading),
        slots="".join(slots),
        frame="".join(frame),
        is_writable=" and ".join(writable_tests),
    )
    names: dict[str, Any] = {
        f"read{number}": each.reader or each.converter for number, each in enumerate(operator.parameters)
    }
    names |= {"AclnnError": AclnnError, "NULL": NULL, "New": New, "READERS": READERS, "operator": operator}
    names |= {"chosen": CHOSEN.get, "cached": PLANS.get, "first_planned": _first_planned}
    names |= {"unreadable": _unreadable, "refuse_read_only": _refuse_read_only}
    exec(compile(source, f"<binder of {operator.name}>", "exec"), names)
    return names["bind"]  # type: ignore[no-any-return]


class _Binders(dict[Operator, Binder]):
    """Each operator's binder, made when it is first asked for."""

    def __missing__(self, operator: Operator) -> Binder:
        return self.setdefault(operator, _binder(operator))


BINDERS = _Binders()


def _refuse_nulls(operator: Operator, arguments: Sequence[Any]) -> None:
    for parameter, argument in zip(operator.parameters, arguments, strict=True):
        if argument is None and (
            not parameter.is_optional or parameter.kind in (ParameterKind.NUMBER, ParameterKind.ATTRIBUTE)
        ):
            raise null_error(operator, parameter) from None


def _unreadable(operator: Operator, arguments: Sequence[Any], error: AclnnError) -> AclnnError:
    """The error for an argument that could not be read."""
    _refuse_nulls(operator, arguments)  # CANN checks this first
    return AclnnError(f"{operator.name}: {error.message}", error.status)


def _first_planned(operator: Operator, arguments: Sequence[Any], key: Sequence[Any]) -> Plan:
    """The plan for a key that is not in the cache, after the checks that need the arguments themselves."""
    _refuse_nulls(operator, arguments)
    for parameter, argument in zip(operator.parameters, arguments, strict=True):
        if parameter.is_written and not parameter.is_read and isinstance(argument, Number):
            raise AclnnError(  # a habit from numpy.round or Tensor.expand
                f"{operator.name}: out is the number {argument!r}. Pass an array, or leave it out. Rounding "
                "takes no decimals, a size is one sequence, and options go by keyword."
            )
    return plan(operator, key[1], key[2:])


def _refuse_read_only(
    operator: Operator, arguments: Sequence[Any], planned: Plan, slots: list[Bound]
) -> None:
    for output, (_, _, _, is_writable) in filter(None, (slots[slot] for slot in planned.output_slots)):
        if not is_writable:
            pairs = zip(operator.parameters, arguments, strict=True)
            names = (parameter.name for parameter, each in pairs if parameter.is_written and each is output)
            raise read_only_error(f"{operator.name}: {next(names, 'a member of a list of outputs')}")
