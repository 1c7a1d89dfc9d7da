"""Counting the values that a cast destroys, as opposed to rounding them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from softcann import dtypes
from softcann.advice.limits import float_limits, overflow_threshold
from softcann.arrays.functions import cast
from softcann.arrays.tensors import Tensor
from softcann.chips import use_chip
from softcann.dtypes import DType, Kind

_STEP_ELEMENTS = 1 << 18  # so that the masks stay in cache, however much is counted at once
_FAST_IN_NUMPY = dtypes.named("ints float32 float64")


class Losses(NamedTuple):
    """Counts of destroyed values, by cause. The two parts of a complex value count separately."""

    overflowed: int = 0  # to infinity, or to the end of the target's range
    wrapped: int = 0
    became_nan: int = 0
    became_zero: int = 0
    lost_imaginary_part: int = 0


class LossCounter:
    """Adds up the losses of one cast, a chunk at a time."""

    def __init__(self, source: DType, target: DType) -> None:
        self._target = target.part or target
        self._can_lose = Kind.BOOL not in (source.kind, target.kind)
        # Values strictly between these two are surely in the target's range.
        self._below: float = 0
        self._above: float = 0
        if self._target.is_integer:
            lowest, highest = self._target.integer_range
            self._below, self._above = lowest - 1, highest + 1
        elif self._target.kind is Kind.FLOAT:
            self._limits = float_limits(self._target)
            self._below, self._above = -self._limits.largest, self._limits.largest
        self._out_of_range = self._became_nan = self._became_zero = self._lost_imaginary_part = 0
        # A cast either clamps every value or wraps every value. One wrapped result may equal the limit by
        # chance, so this is settled over the whole file.
        self._wraps = False

    @property
    def losses(self) -> Losses:
        overflowed, wrapped = (0, self._out_of_range) if self._wraps else (self._out_of_range, 0)
        return Losses(overflowed, wrapped, self._became_nan, self._became_zero, self._lost_imaginary_part)

    def add(self, inputs: Tensor, results: Tensor) -> None:
        """Count the losses between two contiguous tensors of one dim."""
        if not self._can_lose:
            return
        with use_chip(None), np.errstate(invalid="ignore"):  # NumPy warns of signalling NaNs
            for start in range(0, inputs.size, _STEP_ELEMENTS):
                before, after = (each[start : start + _STEP_ELEMENTS] for each in (inputs, results))
                source_part, target_part = before.dtype.part, after.dtype.part
                if source_part:
                    before = before.view(source_part)
                if target_part:
                    after = after.view(target_part)
                if source_part and not target_part:
                    self._lost_imaginary_part += _count(_numbers(before[1::2]) != 0)
                    before = before[::2]
                elif target_part and not source_part:
                    after = after[::2]
                self._add_real(_numbers(before), after)

    def _add_real(self, values: NDArray[Any], results: Tensor) -> None:
        # Python compares its ints and floats exactly. A NaN makes both comparisons false.
        if self._below < values.min().item() and values.max().item() < self._above:
            self._became_zero += _count(values != 0) - _count(cast(results, "bool").numpy())
            return
        outcomes = _numbers(results)
        find = self._outside_integers if self._target.is_integer else self._outside_floats
        is_outside = find(values, outcomes)
        self._out_of_range += _count(is_outside)
        self._became_zero += _count((values != 0) & (outcomes == 0) & ~is_outside)

    def _outside_integers(self, values: NDArray[Any], outcomes: NDArray[Any]) -> NDArray[np.bool_]:
        """Marks the values beyond an integer target's range, and notes whether they wrapped."""
        lowest, highest = self._target.integer_range
        whole = np.trunc(values) if values.dtype.kind == "f" else values
        # Both bounds are zero or powers of two, which floats hold exactly.
        is_low, is_high = whole < lowest, whole >= highest + 1
        self._wraps |= bool(((is_low & (outcomes != lowest)) | (is_high & (outcomes != highest))).any())
        return np.asarray(is_low | is_high)

    def _outside_floats(self, values: NDArray[Any], outcomes: NDArray[Any]) -> NDArray[np.bool_]:
        """Marks the values that overflowed a float target, and counts those that became NaN."""
        self._became_nan += _count(np.isnan(outcomes) & ~np.isnan(values))
        # As float64, since the values' own dtype may not hold it.
        threshold = np.float64(overflow_threshold(self._target, self._limits))
        is_clamped = np.isfinite(outcomes) & ((values >= threshold) | (values <= -threshold))
        return np.asarray(is_clamped | (np.isinf(outcomes) & np.isfinite(values)))


def _numbers(values: Tensor) -> NDArray[Any]:
    """The same real numbers, in a dtype that NumPy computes with quickly."""
    if values.dtype not in _FAST_IN_NUMPY:
        values = cast(values, "float32" if values.dtype.kind is Kind.FLOAT else "int8")
    return values.numpy()


def _count(mask: NDArray[Any]) -> int:
    return int(np.count_nonzero(mask))
