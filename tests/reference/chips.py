"""What each chip accepts and where it runs it."""

import tomllib
from pathlib import Path

from reference.formats import FLOAT4, FLOAT8, INTEGERS

OLDER = ("910A", "310P", "610Lite")
CHIPS = (*OLDER, "910B", "950")

BASE = {*INTEGERS, "bool", "float16", "float32", "float64", "complex64", "complex128"}
AI_CPU_CASTS = BASE | {"bfloat16"}
AI_CORE_CASTS = {
    chip: {(source, target) for source, targets in table.items() for target in targets.split()}
    for chip, table in tomllib.loads(
        (Path(__file__).parents[1] / "data/ai_core_casts.toml").read_text(encoding="utf-8")
    ).items()
}


def growing(older, on_910b=(), on_950=()):
    """A dtype list for each chip, where later chips add to the earlier ones."""
    return dict.fromkeys(OLDER, frozenset(older)) | {
        "910B": {*older, *on_910b},
        "950": {*older, *on_910b, *on_950},
    }


SEVEN = {"float16", "float32", "int8", "uint8", "int32", "int64", "bool"}
THREE_FLOATS = {"float16", "float32", "float64"}
WIDE_UNSIGNED = {"uint16", "uint32", "uint64"}
ROUND = THREE_FLOATS | {"int32", "int64"}

ACCEPTED = {
    "cast_from": growing(BASE, ["bfloat16"], ["complex32", *FLOAT8, *FLOAT4]),
    "cast_to": growing(BASE, ["bfloat16"], ["complex32", *FLOAT8, *FLOAT4, "int4"]),
    "expand": growing(SEVEN, ["bfloat16"]),
    "ceil": growing(THREE_FLOATS, ["bfloat16"]),
    "zero_": growing(AI_CPU_CASTS - {"uint32", "uint64"}, [], [*FLOAT8, *FLOAT4]),
    "floor": growing({*INTEGERS, *THREE_FLOATS}, ["bfloat16"]),
    "trunc": growing({"float16", "float32"}, ["bfloat16"], ["int8", "uint8", "int32"]),
    "round": growing(ROUND | {"bfloat16"}) | {"910A": ROUND},
    "one_": growing(SEVEN | {"int16", "float64"}, ["bfloat16"]),
    "fill_": growing(BASE - WIDE_UNSIGNED, [*WIDE_UNSIGNED, "bfloat16"]),
    "copy_": growing({*AI_CPU_CASTS, *FLOAT8, "float8_e8m0"}),
}
ON_AI_CORE = {
    "Ceil": growing({"float16", "float32"}, ["bfloat16"]),
    "Expand": growing(SEVEN, ["bfloat16"]),
    "ZerosLike": growing(SEVEN, ["bfloat16"], [*FLOAT8, *FLOAT4]),
}
SCATTERED = growing(AI_CPU_CASTS, [], FLOAT8)


def l0_cast_unit(source, target, chip):
    if source == target:
        return "copy"
    if (source, target) in AI_CORE_CASTS[chip]:
        return "aicore"
    return "aicpu" if {source, target} <= AI_CPU_CASTS else "refused"


def passes_dtype_check(source, target, chip):
    return source in ACCEPTED["cast_from"][chip] and target in ACCEPTED["cast_to"][chip]


def cast_unit(source, target, chip):
    return l0_cast_unit(source, target, chip) if passes_dtype_check(source, target, chip) else "refused"
