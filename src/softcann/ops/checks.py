"""The argument checks that every operator gets from its row of data, and a few that functions call."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from softcann.chips import Chip, Facts, current_chip
from softcann.dtypes import DType, listed, named
from softcann.errors import AclnnError
from softcann.graph import Value
from softcann.views import Layout

Arguments = Mapping[str, Any]  # each parameter's part of the key, by its name

_NUMERIC = named("castable uint1 float8_e8m0")
# Planning takes memory for each entry of a table, and time for each block. These keep an absurd size from
# exhausting either. Causal attention over 256K tokens with 32 heads is within them.
MOST_TABLE_ENTRIES = 1 << 25
MOST_BLOCKS = 1 << 16


def _members(arguments: Arguments, name: str) -> Iterator[tuple[str, Any]]:
    """An argument, or each member of a list, with what a message calls it."""
    argument = arguments[name]
    if type(argument) is tuple:
        yield from ((f"{name}[{index}]", member) for index, member in enumerate(argument))
    else:
        yield name, argument


def _dtypes(arguments: Arguments, name: str) -> Iterator[tuple[str, DType]]:
    """The dtype of an argument, or of each member of a list, with what a message calls it."""
    for label, member in _members(arguments, name):
        if isinstance(dtype := getattr(member, "dtype", member), DType):
            yield label, dtype


def dtype_in(accepted: frozenset[DType], name: str, dtype: DType) -> None:
    """Refuse a dtype that is not one of those accepted."""
    if dtype not in accepted:
        raise AclnnError(
            f"{name} is {dtype}; expected one of {listed(accepted)}. Use or cast to one of those."
        )


# `Operator.order` calls the next four by name.


def dtypes(row: Facts, chip: Chip, arguments: Arguments) -> None:
    """Check each argument's dtype, and each attribute's value, against the row's lists."""
    for name in arguments:
        accepted = row.accepted(name, chip)
        for label, dtype in _dtypes(arguments, name):
            dtype_in(_NUMERIC if accepted is None else accepted, label, dtype)
    for name, lists in row.values.items():
        if (
            chip.name in lists
            and isinstance(value := arguments[name], int)
            and str(value) not in lists[chip.name].split()
        ):
            raise AclnnError(f"{name} is {value}; expected one of {', '.join(lists[chip.name].split())}.")


def same_dtype(row: Facts, chip: Chip, arguments: Arguments) -> None:
    """Check the arguments whose dtypes must agree."""
    for names in row.same_dtype:
        # Lists agree member by member.
        for (name, dtype), *others in zip(
            *filter(None, ([*_dtypes(arguments, each)] for each in names)), strict=False
        ):
            for other, found in others:
                if found is not dtype:
                    raise AclnnError(
                        f"{name} is {dtype}, but {other} is {found}. Give {other} the dtype of {name}."
                    )


def ranks(row: Facts, chip: Chip, arguments: Arguments) -> None:
    """Check a chip's limits on the number of dims."""
    for name, limit in row.ranks.items() if chip.is_real else ():
        for label, member in _members(arguments, name):
            if isinstance(member, Layout) and len(member.shape) > limit:
                raise AclnnError(
                    f"{label} has rank {len(member.shape)}; the limit is {limit}. Merge some dims."
                )


def ordinary_formats(row: Facts, chip: Chip, arguments: Arguments) -> None:
    """Refuse a private format on a chip."""
    for name, argument in arguments.items() if chip.is_real else ():
        if isinstance(argument, Layout) and argument.format.is_private:
            raise AclnnError(
                f"{name} has the private format {argument.format.name}. Use an ordinary one, such as ND."
            )


def expect(condition: object, message: str) -> None:
    """Refuse the call unless something that is known while planning holds."""
    if not condition:
        raise AclnnError(message)


def expect_few_blocks(count: int) -> None:
    expect(
        count <= MOST_BLOCKS,
        f"this needs {count} blocks; the limit is {MOST_BLOCKS}. Check the sizes, or split the call.",
    )


def table_range(length: int, rows: int = 1) -> np.ndarray[Any, Any]:
    """`np.arange(length)`, for a table that planning works out. Refused if `rows` of them are too many."""
    expect(
        length * max(rows, 1) <= MOST_TABLE_ENTRIES,
        f"a dim needs a table of {length * max(rows, 1)} positions; the limit is {MOST_TABLE_ENTRIES}. "
        "Check the sizes, or split the call.",
    )
    return np.arange(length)


def expect_shape(name: str, x: Value, shape: tuple[int, ...]) -> None:
    expect(x.shape == shape, f"{name} has shape {list(x.shape)}; expected {list(shape)}.")


def is_chip(names: str) -> bool:
    """Whether the plan is for one of these chips."""
    return current_chip().name in names.split()


def fitted(result: Value, out: Layout | None) -> Value:
    """A result in its output's shape, for outputs that CANN takes with or without their dims of 1."""
    return result.reshape(out.shape) if out is not None and out.size == result.size else result


def given_output(out: Layout | None) -> Layout:
    """The output's layout, for an operator that takes a shape or dtype from it and so cannot allocate it."""
    if out is None:
        raise AclnnError("out decides the result's shape or dtype. Pass one.")
    return out
