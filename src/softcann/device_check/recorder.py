"""Record what an Ascend device gives for the casts and ceilings that CANN's documents leave open.

    python record_ascend.py record.json [--device npu:0]

This file stands alone: it needs Python 3.8, torch and torch_npu, but not softcann. The record holds the
inputs, the results or error messages, the chip's name and software versions. Compare it, on any machine, with

    softcann device compare record.json
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

RECORD_FORMAT = "softcann device record 1"

INF = float("inf")
# Quiet NaNs of both signs, one with a payload, and signalling ones with a low and a high payload.
NAN_CODES = {
    "float16": [0x7E00, 0xFE00, 0x7FFF, 0xFFFF, 0x7C01, 0x7D00],
    "bfloat16": [0x7FC0, 0xFFC0, 0x7FFF, 0xFFFF, 0x7F81, 0x7FA0],
    "float32": [0x7FC00000, 0xFFC00000, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 0x7FA00000],
    "float64": [0x7FF8 << 48, 0xFFF8 << 48, 2**63 - 1, 2**64 - 1, (0x7FF0 << 48) + 1, 0x7FF4 << 48],
    "float8_e5m2": [0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF],
    "float8_e4m3fn": [0x7F, 0xFF],
    "hifloat8": [0x80, 0x80],
}
WIDE_FLOATS = ["float16", "bfloat16", "float32", "float64"]
FLOAT8 = ["float8_e5m2", "float8_e4m3fn", "hifloat8"]
FLOAT4 = ["float4_e2m1", "float4_e1m2"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
# PyTorch has no such dtypes. torch_npu names them, and keeps their bits in uint8 tensors.
NPU_DTYPES = {
    "hifloat8": "hifloat8",
    "float4_e2m1": "float4_e2m1fn_x2",
    "float4_e1m2": "float4_e1m2fn_x2",
    "int4": "int4",
}


class Case(NamedTuple):
    """One cast or ceiling to run on the device."""

    question: str
    source: str
    target: str  # for Ceil, the same as the source
    data: bytes  # an even number of little-endian elements
    operator: str = "Cast"


def packed(letter: str, values: list[Any]) -> bytes:
    return struct.pack(f"<{len(values)}{letter}", *values)


def nans(dtype: str) -> bytes:
    letter = {"float16": "H", "bfloat16": "H", "float32": "I", "float64": "Q"}.get(dtype, "B")
    return packed(letter, NAN_CODES[dtype])


def signed(dtype: str, magnitudes: list[float]) -> bytes:
    """Each magnitude with both signs."""
    values = [sign * magnitude for magnitude in magnitudes for sign in (1, -1)]
    if dtype == "bfloat16":
        return b"".join(packed("f", [value])[2:] for value in values)
    return packed({"float16": "e", "float32": "f", "float64": "d"}[dtype], values)


def cases() -> Iterator[Case]:
    for source in NAN_CODES:
        for target in WIDE_FLOATS + FLOAT8:
            if source != target:
                yield Case("NaN bits", source, target, nans(source))
        for target in FLOAT4:
            yield Case("NaN to float4", source, target, nans(source))
    for source in WIDE_FLOATS:
        yield Case("NaN bits", source, source, nans(source), "Ceil")
        yield Case("sign of zero", source, source, signed(source, [0.0, 0.25, 0.75, 1.5, INF]), "Ceil")

    large = signed(
        "float32", [448, 464, 465, 32768, 40959, 40960, 57344, 61439, 61440, 65519, 65520, 1e38, INF]
    )
    for target in ["float16", *FLOAT8]:
        yield Case("float overflow", "float32", target, large)
    near_limit = [2049, 65504, 65519, 65520, 65535, 2049]
    for source, letter, values in (
        ("uint16", "H", near_limit),
        ("int32", "i", [*near_limit, -65519, -65520, 2**31 - 1, -(2**31)]),
        ("uint32", "I", [*near_limit, 65536, 2**32 - 1]),
        ("int64", "q", [*near_limit, -65519, -65520, 2**63 - 1, -(2**63)]),
        ("uint64", "Q", [*near_limit, 65536, 2**64 - 1]),
    ):
        yield Case("integer overflow", source, "float16", packed(letter, values))

    tiny = signed(
        "float64", [0.0, 5e-324, 2.0**-150, 2.0**-149, 1e-40, 2.0**-127, 1.5 * 2.0**-127, 2.0**-126]
    )
    near_ties = signed("float64", [1 + 2.0**-8 + 2.0**-30, 1 + 2.0**-11 + 2.0**-30, 65520 - 2.0**-20, 1e300])
    for target in ("float16", "bfloat16", "float32"):
        yield Case("float64 underflow", "float64", target, tiny)
        yield Case("float64 rounding", "float64", target, near_ties)

    for source in WIDE_FLOATS:
        beyond = [] if source == "float16" else [70000, 3e9, 5e9, 1e19, 2e19]
        data = signed(source, [0.5, 1.5, 200, 300.7, 40000, *beyond, INF]) + nans(source)
        for target in INTEGERS:
            yield Case("integer range", source, target, data)

    parts = [0, 0, 1, 0, 0, 1, -0.0, -0.0, 0, float("nan"), float("nan"), 0]
    yield Case("complex to bool", "complex64", "bool", packed("f", parts))
    yield Case("complex to bool", "complex128", "bool", packed("d", parts))

    subnormals = signed("float32", [2.0**-149, 2.0**-134, 1.5 * 2.0**-134, 2.0**-130, 2.0**-126 - 2.0**-149])
    for target in ("float16", "bfloat16", "float64", "hifloat8", "bool"):
        yield Case("subnormals", "float32", target, subnormals)
    yield Case("subnormals", "float32", "float32", subnormals, "Ceil")
    yield Case("subnormals", "bfloat16", "float32", signed("bfloat16", [2.0**-133, 2.0**-130]))
    yield Case("subnormals", "bfloat16", "bfloat16", signed("bfloat16", [2.0**-133, 2.0**-130]), "Ceil")

    for dtype in FLOAT4:
        yield Case("nibble order", "float32", dtype, packed("f", [0.5, 1, 1.5, 0]))
        yield Case("nibble order", dtype, "float32", bytes([0x21, 0x43]))
    yield Case("nibble order", "int32", "int4", packed("i", [1, 2, 3, -1]))


def run(case: Case, torch: Any, npu: Any, device: str) -> bytes:
    """Runs a case and returns the result's bytes. The input is raw bytes, so the host converts nothing."""

    def carrier(dtype: str) -> Any:
        return torch.uint8 if dtype in NPU_DTYPES else getattr(torch, dtype)

    def named(dtype: str) -> Any:
        return getattr(npu, NPU_DTYPES[dtype]) if dtype in NPU_DTYPES else carrier(dtype)

    def as_bytes(tensor: Any) -> bytes:
        return bytes(tensor.cpu().view(torch.uint8).tolist())

    x = torch.tensor(list(case.data), dtype=torch.uint8).view(carrier(case.source)).to(device)
    if as_bytes(x) != case.data:
        raise RuntimeError(f"the input changed on its way to the device, where it is {x.dtype}")
    if case.operator == "Ceil":
        result = torch.ceil(x)
    elif case.source in NPU_DTYPES:
        result = npu.npu_dtype_cast(x, named(case.target), input_dtype=named(case.source))
    else:
        result = npu.npu_dtype_cast(x, named(case.target))
    if result.dtype != carrier(case.target):
        raise RuntimeError(f"the result is {result.dtype}")
    return as_bytes(result)


def attempt(function: Any, *arguments: Any) -> tuple[Any, str | None]:
    """Calls a function. Returns (result, None), or (None, the first line of its error)."""
    try:
        return function(*arguments), None
    except Exception as error:
        return None, f"{type(error).__name__}: {error}".splitlines()[0][:300]


def record(torch: Any, npu: Any, device: str) -> dict[str, Any]:
    """Runs every case, and returns the record."""
    npu.npu.set_device(device)
    npu.npu.set_compile_mode(jit_compile=False)  # the aclnn operators, not graphs compiled on the spot
    results = []
    for case in cases():
        output, error = attempt(run, case, torch, npu, device)
        fields = {name: getattr(case, name) for name in ("question", "operator", "source", "target")}
        outcome = {"error": error} if error else {"output": output.hex()}
        results.append({**fields, "input": case.data.hex(), **outcome})
    return {
        "format": RECORD_FORMAT,
        "soc_name": npu.npu.get_device_name(device),
        "inf_nan_mode": attempt(lambda: bool(npu.npu.utils.is_support_inf_nan()))[0],
        "versions": {
            "torch": str(torch.__version__),
            "torch_npu": str(npu.__version__),
            "CANN": attempt(lambda: str(npu.npu.utils.get_cann_version()))[0],
        },
        "cases": results,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("record", type=Path, help="the JSON file to create")
    parser.add_argument("--device", default="npu:0")
    options = parser.parse_args()
    if options.record.exists() or not options.record.parent.is_dir():
        sys.exit(f"{options.record} exists already, or its folder does not. Choose another name.")
    # Otherwise torch_npu launches from a queue, and one case's failure is raised in later ones.
    os.environ["ASCEND_LAUNCH_BLOCKING"] = "1"
    try:
        torch, npu = importlib.import_module("torch"), importlib.import_module("torch_npu")
    except ImportError as error:
        sys.exit(f"This script needs torch and torch_npu, with CANN's set_env.sh sourced: {error}")
    if not npu.npu.is_available():
        sys.exit("torch_npu finds no Ascend device. Check npu-smi info.")
    result = record(torch, npu, options.device)
    options.record.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
    ran = sum("output" in case for case in result["cases"])
    print(f"Wrote {options.record}: {result['soc_name']} ran {ran} of {len(result['cases'])} cases.")


if __name__ == "__main__":
    main()
