"""Cast's rules for each pair, with no chip and on each chip."""

import numpy as np

from reference.chips import AI_CORE_CASTS, OLDER
from reference.formats import FLOAT4, FLOATS, PARTS, code_dtype, is_float
from reference.numbers import decode, to_float, to_integer


def cast(codes, source, target, *, saturate=False, chip=None):
    """The codes of `target` for the codes of `source`, in the same shape."""
    flat = np.asarray(codes, code_dtype(source)).reshape(-1)
    parts = [flat["real"], flat["imag"]] if source in PARTS else [flat]
    part_source = PARTS.get(source, source)
    result = np.zeros(flat.shape, code_dtype(target))
    if target == "bool" and source != "bool":
        for part in parts:
            result |= ~decode(part, part_source).zero
    elif target in PARTS:
        for field, part in zip(("real", "imag"), parts, strict=False):
            result[field] = cast_real(part, part_source, PARTS[target], saturate, chip)
    elif target == "float16" and chip in OLDER and (source, target) in AI_CORE_CASTS[chip] and not saturate:
        clamped = cast_real(flat, source, target, True, chip)
        result[:] = np.where(decode(flat, source).nan, 0, clamped)
    else:
        result[:] = cast_real(parts[0], part_source, target, saturate, chip)
    return result.reshape(np.shape(codes))


def cast_real(codes, source, target, saturate, chip):
    numbers = decode(codes, source)
    if source == target:
        clamp = saturate and target in FLOATS
        return np.where(numbers.infinite, to_float(numbers, target, True), codes) if clamp else codes
    if target not in FLOATS:
        return to_integer(numbers, target, target if saturate else clamping_type(source, target, chip))
    for stop in intermediate_types(source, target, chip):
        numbers = decode(to_float(numbers, stop), stop)
    return to_float(numbers, target, saturate)


def intermediate_types(source, target, chip):
    """The floats that a chip rounds to on the way."""
    if chip is None or target in ("float32", "float64"):
        return ()
    if (source, target) == ("float64", "bfloat16") and chip != "910B":
        return ()
    return ("float32", "bfloat16") if target in FLOAT4 else ("float32",)


def clamping_type(source, target, chip):
    """The integer type whose range bounds a value before it wraps into `target`."""
    if not is_float(source):
        return "uint8" if source == "bool" else source
    if (source, target, chip) == ("float16", "int16", "910B"):
        return "int16"
    if target == "uint8":
        return {"float16": "int32", "float64": "uint32"}.get(source, "int64")
    return {"int4": "int32", "int8": "int32", "int16": "int32", "uint16": "uint32"}.get(target, target)
