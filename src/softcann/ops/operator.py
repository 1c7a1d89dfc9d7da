"""What defines an operator, and its phase 1, which every interface shares."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache
from typing import Any

from softcann.chips import CHIPS, CHOSEN, NO_CHIP, Chip, Support, current_chip
from softcann.dtypes import resolve
from softcann.errors import AclnnError, Status
from softcann.interop import view_of
from softcann.runtime.executor import Executor, bind, read_only_error
from softcann.runtime.plan import Plan
from softcann.views import CACHE_SIZE, Layout, computed_once, integers


class Role(Enum):
    """What a parameter is. The value is its type in C."""

    INPUT = "const aclTensor *"
    OUTPUT = "aclTensor *"  # which an in-place operator may read too
    SCALAR = "const aclScalar *"  # a 0-d tensor in Python
    DTYPE = "const aclDataType"
    INTEGERS = "const aclIntArray *"


_INPUT, _OUTPUT, _SCALAR, _DTYPE, _INTEGERS = Role


@dataclass(frozen=True, eq=False)
class Operator:
    name: str  # CANN's, without "aclnn"
    header: str  # CANN declares it in aclnnop/aclnn_<header>.h
    parameters: dict[str, Role]
    dtypes: Support
    # Takes the parameters, with tensors as `l0.Value`s, and then an executor. It checks, and adds steps.
    write: Callable[..., None]
    has_const_output: bool = False  # CANN's header says so, though the tensor is written

    def in_place(self, has_const_output: bool = False) -> "Operator":
        """The form whose `out` is `self`."""
        return replace(
            self,
            name=f"Inplace{self.name}",
            parameters={"selfRef": Role.OUTPUT},
            write=lambda tensor, executor: self.write(tensor, tensor, executor),
            has_const_output=has_const_output,
        )

    def prepare(self, *arguments: Any) -> Executor:
        """Phase 1: check and plan, touching no data. None stands for NULL."""
        arrays, views, keys = [], [], [*arguments]
        is_writable = True
        try:
            for position, name, role in self._positions:
                argument = arguments[position]
                if role is _DTYPE:
                    keys[position] = resolve(argument)
                elif role is _INTEGERS:
                    keys[position] = integers(argument, name)
                else:
                    view = view_of(argument)
                    arrays.append(argument)
                    views.append(view)
                    keys[position] = view.layout
                    if role is _OUTPUT:
                        is_writable = view.writable
        except AclnnError:
            self._refuse_nulls(arguments)  # CANN checks this first. No None gets through the loop.
            raise
        planned = plan(self, CHOSEN.get(), *keys)
        if not is_writable:
            raise self.read_only_error()
        return bind(planned, arrays, views)

    def _refuse_nulls(self, arguments: tuple[object, ...]) -> None:
        for name, argument in zip(self.parameters, arguments, strict=True):
            if argument is None:
                message = f"{self.name}: {name} is null. Pass a value."
                raise AclnnError(message, Status.ACLNN_ERR_PARAM_NULLPTR) from None

    @computed_once
    def _positions(self) -> list[tuple[int, str, Role]]:
        return [(position, *parameter) for position, parameter in enumerate(self.parameters.items())]

    def read_only_error(self) -> AclnnError:
        return read_only_error(
            f"{self.name}: {next(name for _, name, role in self._positions if role is _OUTPUT)}"
        )


def _write(operator: Operator, chip: Chip, arguments: tuple[Hashable, ...]) -> Plan:
    executor = Executor(chip)
    slots = iter(range(len(arguments)))
    values = [
        executor.argument(next(slots), each) if isinstance(each, Layout) else each for each in arguments
    ]
    operator.write(*values, executor)
    return executor.plan


@lru_cache(CACHE_SIZE)
def plan(operator: Operator, chosen: Chip | None, *arguments: Hashable) -> Plan:
    """The plan for arguments whose tensors are given as layouts. `chosen` is what `CHOSEN` holds."""
    chip = chosen or current_chip()
    try:
        return _write(operator, chip, arguments)
    except AclnnError as error:
        where = f" on {chip}" if chip.is_real else ""
        message = f"{operator.name}{where}: {error.message.removeprefix(f'{operator.name}: ')}"
        raise AclnnError(message + _alternatives(operator, arguments) * chip.is_real, error.status) from None


def _alternatives(operator: Operator, arguments: tuple[Hashable, ...]) -> str:
    accepting = []
    for chip in (*CHIPS, NO_CHIP):
        with suppress(AclnnError):
            _write(operator, chip, arguments)
            accepting.append(chip)
    if chips := [chip.name for chip in accepting if chip.is_real]:
        return f" Chips that take this call: {', '.join(chips)}."
    return " No chip takes this call" + (", but it runs with no chip chosen." if accepting else ".")
