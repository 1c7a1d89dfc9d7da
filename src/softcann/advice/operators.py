"""Facts about an operator, for display: its dtypes and units by chip, and how it differs from PyTorch's."""

import difflib
import inspect
from collections import defaultdict
from collections.abc import Iterable

from softcann.chips import CHIPS, Chip, Support, Unit
from softcann.dtypes import BY_NAME, DType, listed, named
from softcann.errors import SoftcannError
from softcann.ops import OPERATORS, Operator

_DIFFERENCE = "Unlike PyTorch,"


def find_operator(name: str) -> Operator:
    """Finds an operator by name, ignoring letter case, "aclnn", underscores and "GetWorkspaceSize"."""
    by_name = {each.lower(): operator for each, operator in OPERATORS.items()}
    wanted = name.strip().lower().replace("_", "").removeprefix("aclnn").removesuffix("getworkspacesize")
    if wanted in by_name:
        return by_name[wanted]
    nearest = [by_name[each].name for each in difflib.get_close_matches(wanted, by_name)]
    hint = f"Did you mean {' or '.join(nearest)}?" if nearest else "`softcann ops` lists them all."
    raise SoftcannError(f"softcann has no operator {name!r}. {hint}")


def signature(operator: Operator) -> str:
    return f"{operator.c_name}GetWorkspaceSize({', '.join(operator.facts.parameters)}, ...)"


def difference(operator: Operator) -> str:
    """The paragraph of its docstring that compares it with PyTorch, if any."""
    text = inspect.getdoc(getattr(operator.body, "func", operator.body)) or ""
    return " ".join(text[text.index(_DIFFERENCE) :].split("\n\n")[0].split()) if _DIFFERENCE in text else ""


def main_support(operator: Operator) -> Support | None:
    """The dtypes by chip of the operator's first tensor: from CANN's source, or else its reference page."""
    return (operator.facts.documented | operator.facts.dtypes).get(operator.first_tensor.name)


def main_dtypes(operator: Operator, chip: Chip) -> frozenset[DType] | None:
    """What a chip takes for the first tensor, or None if nothing public says."""
    if chip.name in operator.facts.refused_on:
        return frozenset()
    support = main_support(operator)
    return support.on(chip) if support and (support.is_known(chip) or not chip.is_real) else None


def dtypes_by_unit(operator: Operator, chip: Chip) -> dict[Unit, list[DType]]:
    """The first tensor's dtypes, by the unit of the chip that runs them."""
    found = defaultdict(list)
    for dtype in BY_NAME.values():
        if dtype in (main_dtypes(operator, chip) or ()):
            found[operator.facts.unit(chip, dtype)].append(dtype)
    return dict(found)


def dtypes_by_chips(operator: Operator) -> dict[tuple[Chip, ...], list[DType]]:
    """The first tensor's dtypes by the chips that take them, the most widely taken first."""
    found = defaultdict(list)
    for dtype in BY_NAME.values():
        found[tuple(chip for chip in CHIPS if dtype in (main_dtypes(operator, chip) or ()))].append(dtype)
    return {chips: found[chips] for chips in sorted(found, key=len, reverse=True) if chips}


def briefly(dtypes: Iterable[DType]) -> str:
    """Abbreviates a list of dtypes, as in "ints f16 bf16"."""
    chosen = set(dtypes)
    groups = [group for group in ("ints", "fp8", "fp4") if named(group) <= chosen]
    rest = listed(chosen - named(" ".join(groups)))
    for word, letter in (("float", "f"), ("complex", "c"), ("uint", "u"), ("int", "i"), (",", "")):
        rest = rest.replace(word, letter)
    return " ".join([*groups, *rest.split()])
