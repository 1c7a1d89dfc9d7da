"""Which unit of a chip runs each Cast pair, and the pairs that do not round once."""

from enum import StrEnum
from functools import cache
from typing import NamedTuple

from softcann.chips.catalogue import Chip
from softcann.dtypes import DType, bfloat16, float16, float32, named


class Unit(StrEnum):
    """The part of a chip that runs a step."""

    AICORE = "aicore"
    AICPU = "aicpu"
    REFUSED = "refused"
    COPY = "copy"
    UNKNOWN = "unknown"  # no public list says
    HOST = "host"  # with no chip chosen


# The pairs that each chip casts on its AI Core. Each table maps sources to targets, as `named` reads them.
_AICORE_910A = {
    "float32": "float16 int32 bool",
    "float16": "float32 int8 int32 uint8 bool",
    "int8": "float32 float16 int32 bool",
    "int32 bool": "float32 float16 int8 int32 int64 uint8 bool",
    "int64": "float16 int32 uint8 bool",
    "uint8": "float32 float16 int32 int64",
    "uint1": "float16",
}
_AICORE = {
    "910A": _AICORE_910A,
    "310P": _AICORE_910A | {"float32": "float16 int8 int16 int32 bool", "int16": "float32"},
    "610Lite": {
        "float32 int64": "float16 int32",
        "float16 bool": "float32 float16 int32 uint8",
        "int8 uint8": "float32 float16 int32",
        "int32": "float32 float16 int8 int64 uint8 bool",
        "uint1": "float16",
    },
    "910B": {
        "float32 float16": "float32 float16 bfloat16 int8 int16 int32 int64 uint8 bool",
        "bfloat16 bool": "float32 float16 bfloat16 int8 int32 int64 uint8 bool",
        "int8 int32 int64": "float32 float16 bfloat16 ints -uint64 bool",
        "int16": "float32 float16 ints -uint64",
        "uint8": "float32 float16 bfloat16 ints -uint64",
        "uint16 uint32": "ints -uint64",
        "uint1": "float16",
    },
    "950": {
        "float32 float16 bfloat16 bool": "float32 float16 bfloat16 int8 int16 int32 int64 uint8 bool",
        "float32 float16 bfloat16": "fp8 fp4",
        "float32 bfloat16 complex32": "complex64",
        "float16 complex64": "complex32",
        "float64": "float32 bfloat16 int32 int64",
        "ints -uint64": "float32 float16 bfloat16 ints -uint64 bool",
        "int32": "int4",
        "int64": "float64",
        "complex64": "float32 bfloat16",
        "fp8": "float32 float16 bfloat16 fp4",
        "fp4": "float32 float16 bfloat16 fp8",
        "complex32 uint1": "float16",
    },
}
_AICPU = named("base14 bfloat16")

_WIDE_INTEGERS = "int32 int64 uint32 uint64"
_THROUGH_FLOAT32 = {"float64": "float16", _WIDE_INTEGERS: "bfloat16"}


class CastRule(NamedTuple):
    """How a conversion departs from one rounding with IEEE overflow and wrapping integers."""

    through: DType | None = None  # rounds to this type first
    saturate: bool = False
    nan_to_zero: bool = False


# Chips, pairs, and the rule for those. A complex dtype counts as its part.
# No other pair that a chip routes can round twice.
_RULES = (
    ("910A 310P 610Lite 910B 950", _THROUGH_FLOAT32, CastRule(through=float32)),
    ("950", {"float32 float16": "fp4"}, CastRule(through=bfloat16)),
    ("910B", {"float64": "bfloat16"}, CastRule(through=float32)),
    ("910B", {"float16": "int16"}, CastRule(saturate=True)),
)


def _holds(table: dict[str, str], source: DType, target: DType) -> bool:
    """Whether a table lists a pair."""
    return any(source in named(sources) and target in named(targets) for sources, targets in table.items())


@cache
def cast_unit(chip: Chip, source: DType, target: DType) -> Unit:
    """Where the L0 Cast runs a pair."""
    if source is target:
        return Unit.COPY
    if not chip.is_real:
        is_known = source in named("castable uint1 float8_e8m0") and target in named("castable")
        return Unit.HOST if is_known else Unit.REFUSED
    if _holds(_AICORE[chip.name], source, target):
        return Unit.AICORE
    return Unit.AICPU if {source, target} <= _AICPU else Unit.REFUSED


@cache
def cast_rule(chip: Chip, source: DType, target: DType) -> CastRule:
    """How a chip's Cast rounds a pair."""
    if chip.saturates_float16 and target is float16 and cast_unit(chip, source, target) is Unit.AICORE:
        return CastRule(saturate=True, nan_to_zero=True)
    for names, table, rule in _RULES:
        if chip.name in names.split() and _holds(table, source.part or source, target.part or target):
            return rule
    return CastRule()
