"""Compares a device's record with softcann's results for the same chip."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softcann.advice.values import differing, format_number, widened
from softcann.arrays.functions import cast, ceil
from softcann.arrays.tensors import Tensor, frombuffer
from softcann.chips import Chip, find_chip, use_chip
from softcann.device_check.recorder import RECORD_FORMAT
from softcann.dtypes import resolve
from softcann.errors import AclnnError, SoftcannError

_LARGEST_RECORD_BYTES = 16 << 20  # the recorder writes about 40 kB


class Verdict(StrEnum):
    """How the device and softcann agree on a case."""

    SAME = "same"
    NAN_BITS = "nan_bits"  # the same but for the sign and payload of NaNs, which CANN does not promise
    DIFFERENT = "different"
    ONLY_DEVICE = "only_device"  # the device ran what softcann refuses, perhaps by a detour in torch_npu
    ONLY_SOFTCANN = "only_softcann"  # torch_npu or the device failed
    NEITHER = "neither"


class Element(NamedTuple):
    """One element of a tensor, for display."""

    code: str  # in hexadecimal, most significant digit first
    value: str


class Mismatch(NamedTuple):
    """An element for which the device and softcann give different bits."""

    position: int
    input: Element
    device: Element
    softcann: Element


class Outcome(NamedTuple):
    """The result of comparing one case."""

    question: str
    operator: str
    source: str
    target: str
    verdict: Verdict
    differences: tuple[Mismatch, ...] = ()
    error: str | None = None  # of the one side that failed


class Comparison(NamedTuple):
    """The result of comparing a whole record."""

    soc_name: str
    chip: Chip
    is_other_mode: bool  # the device's overflow mode is not the one that softcann follows for the chip
    outcomes: list[Outcome]


def compare(path: Path, chip_name: str | None = None) -> Comparison:
    """Replays a record's cases. `chip_name`, if given, replaces the chip that the record names."""
    record = _read(path)
    try:
        chip = _recorded_chip(record.get("soc_name")) if chip_name is None else find_chip(chip_name)
        with use_chip(chip):
            outcomes = [_compare_case(case) for case in record["cases"]]
    except (KeyError, TypeError, ValueError) as error:
        if isinstance(error, AclnnError):
            raise
        raise SoftcannError(f"{path} is a damaged record ({error!r}). Record it again.") from None
    if all(each.verdict not in (Verdict.SAME, Verdict.NAN_BITS, Verdict.DIFFERENT) for each in outcomes):
        first = next((f" The first failure: {each.error}" for each in outcomes if each.error), "")
        raise SoftcannError(f"{path} has no case that both the device and softcann ran.{first}")
    is_other_mode = record.get("inf_nan_mode") is chip.saturates_float16
    return Comparison(str(record.get("soc_name")), chip, is_other_mode, outcomes)


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(_LARGEST_RECORD_BYTES)
    try:
        record = json.loads(data)
    except (ValueError, RecursionError) as cause:
        raise SoftcannError(
            f"{path} is not a whole record: it is not valid JSON ({cause}). Copy or record it again."
        ) from None
    if not isinstance(record, dict) or record.get("format") != RECORD_FORMAT:
        raise SoftcannError(
            f"{path} is not a whole record from this version's recorder. `softcann device recorder` writes "
            "the script that makes one."
        )
    return record


def _recorded_chip(soc_name: object) -> Chip:
    if not isinstance(soc_name, str):
        raise SoftcannError("The record does not name its chip. Name it with --chip.")
    try:
        # A device that reports "Ascend910B", with no digit after it, is a first-generation 910.
        return find_chip("910A" if soc_name == "Ascend910B" else soc_name)
    except AclnnError as error:
        raise SoftcannError(f"The record's chip: {error.message} Name the one to use with --chip.") from None


def _compare_case(case: dict[str, Any]) -> Outcome:
    source, target = resolve(str(case["source"])), resolve(str(case["target"]))
    data = bytes.fromhex(case["input"])
    inputs = frombuffer(data, source, 8 * len(data) // source.bits)
    named = str(case["question"]), case["operator"], source.name, target.name
    is_ceil = case["operator"] == "Ceil" and source is target
    if not is_ceil and case["operator"] != "Cast":
        raise ValueError(f"no {case['operator']} from {source} to {target}")
    try:
        ours = ceil(inputs) if is_ceil else cast(inputs, target)
    except AclnnError as error:
        if "error" in case:
            return Outcome(*named, Verdict.NEITHER)
        return Outcome(*named, Verdict.ONLY_DEVICE, error=str(error))
    if "error" in case:
        return Outcome(*named, Verdict.ONLY_SOFTCANN, error=str(case["error"]))
    output = bytes.fromhex(case["output"])
    if len(output) != ours.nbytes:
        raise ValueError(f"{len(output)} bytes of {target}, where {ours.nbytes} belong")
    theirs = frombuffer(output, ours.dtype, ours.shape)
    rows = enumerate(zip(_elements(inputs), _elements(theirs), _elements(ours), strict=True))
    differences = [Mismatch(index, *row) for index, row in rows if row[1].code != row[2].code]
    values = widened(theirs), widened(ours)
    is_nan_bits = np.isnan(values[0]) & ~differing(*values)
    if in_value := tuple(each for each in differences if not is_nan_bits[each.position]):
        return Outcome(*named, Verdict.DIFFERENT, in_value)
    return Outcome(*named, Verdict.NAN_BITS if differences else Verdict.SAME, tuple(differences))


def _elements(values: Tensor) -> list[Element]:
    digits, width = values.tobytes()[::-1].hex().upper(), values.dtype.bits // 4
    ends = (len(digits) - index * width for index in range(values.size))
    numbers = widened(values).tolist()
    return [
        Element(digits[end - width : end], format_number(number))
        for end, number in zip(ends, numbers, strict=True)
    ]
