"""Declaring an operator: one typed function, and the names of the rows of data that it serves.

The function's positional parameters are CANN's, in CANN's order, without the pure outputs. It returns a value
for each parameter that is written. So one function serves an operator, its in-place form and its scalar form.

    Value             a tensor, a scalar, or a C number that may change from call to call
    Value | None      the same, if it may be NULL
    Scalar            a `Value` that takes no part in `elementwise`'s promotion
    list[Value]       a tensor list or a scalar list. Given a list, a plain `Value` is called for each member
    int, bool, str    an attribute that shapes the plan; so are a float, a DType and a tuple

To see the outputs, it takes the keyword `out` (the first one's `Layout`) or `outputs` (all of them). One that
is NULL, or is yet to be allocated, is None. A function that is called for each member of a list
may take `member` (its index) and `members` (their count).
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, TypeAlias, TypeVar, get_args

from softcann.chips import Facts, facts
from softcann.graph import Value
from softcann.ops.parameters import Parameter, ParameterKind
from softcann.views import Layout, computed_once

Scalar: TypeAlias = Annotated[Value, "not promoted"]
Outputs: TypeAlias = tuple[Layout | None, ...]
Body = TypeVar("Body", bound=Callable[..., Any])


class Promotion(Enum):
    """What happens to the operands before the function sees them."""

    NONE = auto()
    COMMON = auto()  # they are cast to their common dtype
    FLOAT = auto()  # the same, where integers and bools become floats


@dataclass(frozen=True, eq=False)
class Operator:
    """One of CANN's operators: its name, the function that computes it, and how it treats its arguments."""

    name: str  # CANN's, without "aclnn"
    body: Callable[..., Any]
    promotion: Promotion = Promotion.NONE
    # CANN's order of checks, where it is known. "shapes" calls the function, which makes its own.
    order: str = "dtypes same_dtype ranks shapes"
    casts_freely: bool = False  # `out` may be of a lower category, such as an integer for a float
    reshapes_single: bool = False  # a result of one element goes into any `out` of one element
    has_dynamic_shape: bool = False  # an output's true shape depends on the data, so only phase 2 knows it
    saturates: bool = False  # the conversion to `out` clamps
    keeps_format: bool = False  # the result has its input's format, which `out` must match
    takes_strides: bool = False  # CANN hands it strided inputs as they are, with no Contiguous
    overwrites: bool = False  # it never reads the tensor that it updates
    writes_last_first: bool = False  # a later result reads what an earlier one replaces: this saves a copy
    zero_dim_is_scalar_on: str = ""  # chips on which a 0-d tensor beside a ranked one promotes as a scalar

    @property
    def facts(self) -> Facts:
        return facts(self.name)

    @property
    def header(self) -> str:
        return self.facts.header

    @property
    def c_name(self) -> str:
        """The name of its second phase in the C library."""
        return self.facts.prefix + self.name

    @computed_once
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.body)

    @computed_once
    def keywords(self) -> frozenset[str]:
        """The function's keyword-only parameters, such as `out`."""
        return frozenset(
            name for name, each in self._signature.parameters.items() if each.kind is each.KEYWORD_ONLY
        )

    @computed_once
    def needs_output(self) -> bool:
        """Whether the function takes `out` as a `Layout` that cannot be None."""
        return "out" in self.keywords and self._signature.parameters["out"].annotation is Layout

    @computed_once
    def annotations(self) -> list[Any]:
        """The annotations of the function's positional parameters. That of `*others` serves all the rest."""
        given = [each for name, each in self._signature.parameters.items() if name not in self.keywords]
        if given and given[-1].kind is given[-1].VAR_POSITIONAL:
            given += given[-1:] * (len(self.facts.parameters) - len(self.facts.outputs) - len(given))
        return [each.annotation for each in given]

    @computed_once
    def parameters(self) -> tuple[Parameter, ...]:
        row, annotations, found = self.facts, iter(self.annotations), []
        for text in row.parameters:
            name = text.split()[-1].removeprefix("*")
            c_type, is_read = text.removesuffix(name).strip(), name not in row.outputs
            annotation = next(annotations) if is_read else Value
            choices = (annotation, *get_args(annotation))
            kind = Parameter.kind_of(c_type, Value in choices)
            is_optional = name in row.optional or type(None) in choices
            found.append(
                Parameter(name, c_type, kind, is_optional, not is_read or name in row.updated, is_read)
            )
        return tuple(found)

    @computed_once
    def first_tensor(self) -> Parameter:
        return next(
            each for each in self.parameters if each.kind in (ParameterKind.TENSOR, ParameterKind.TENSORS)
        )

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, **options: Any) -> Callable[[Body], Body]:
    """Declare a function as these operators. The options are `Operator`'s fields."""

    def declare(body: Body) -> Body:
        for name in names:
            assert name not in OPERATORS, f"{name} is declared twice"
            OPERATORS[name] = Operator(name, body, **options)
        return body

    return declare


def elementwise(*names: str, floats: bool = False, **options: Any) -> Callable[[Body], Body]:
    """`operator` for a function whose `Value` operands arrive in their common dtype, as floats if asked."""
    return operator(*names, promotion=Promotion.FLOAT if floats else Promotion.COMMON, **options)
