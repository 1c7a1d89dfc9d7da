"""All the per-element work of a conversion, as fused L0 kernels over one chunk of rows.

A chunk is cut into cells: runs of a row that have one source scale and one target scale. Its whole cells
form a `[rows, cells, width]` view, which a `[rows, cells, 1]` view of scales broadcasts over. The short
cells at the right edge are a second pair of views. NumPy touches only arrays with one value per cell.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softcann import l0
from softcann.arrays.functions import cast
from softcann.arrays.tensors import Tensor, frombuffer
from softcann.checkpoint.container import BITS
from softcann.checkpoint.formats import Encoding, carrier
from softcann.chips import use_chip

Node = Tensor | l0.Value

_FLOAT32_MANTISSA_BITS = 23
# Sums of squares below this may have lost terms to underflow in float32.
_LEAST_RELIABLE_SUM = 1e-15


class NotFinite(Exception):
    """A chunk cannot be converted. `in_source` tells values that were not finite from those that overflow."""

    def __init__(self, in_source: bool) -> None:
        super().__init__(in_source)
        self.in_source = in_source


@dataclass(frozen=True)
class Sums:
    """Sums of squares of the error and of the values, and how many values were infinite or NaN all along."""

    error: float = 0.0
    signal: float = 0.0
    not_finite: int = 0

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.error + other.error, self.signal + other.signal, self.not_finite + other.not_finite)


class Buffers:
    """Named memory that stays in place, so that executors are planned once and run on every chunk."""

    def __init__(self, capacity_bytes: int) -> None:
        # Pages that no chunk reaches are never resident.
        self._memory: dict[str, NDArray[np.uint8]] = defaultdict(lambda: _aligned(capacity_bytes))

    def array(self, name: str, dtype: str, rows: int, columns: int) -> NDArray[Any]:
        """The start of a buffer: as float32 if it holds that, else as raw unsigned codes."""
        item_bytes = BITS[carrier(dtype)] // 8
        memory = self._memory[name][: rows * columns * item_bytes]
        return memory.view(np.float32 if dtype == "float32" else f"<u{item_bytes}").reshape(rows, columns)


def _aligned(size_bytes: int) -> NDArray[np.uint8]:
    memory = np.empty(size_bytes + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :]


class _Kernel:
    """L0 steps over the cells of one width in every row of a chunk, fused by one closing ViewCopy."""

    def __init__(self, first_cell: int, cells: int, first_column: int, width: int) -> None:
        self._first_cell, self._cells, self._first_column, self._width = (
            first_cell,
            cells,
            first_column,
            width,
        )
        # Whole parts run in parallel instead, which spreads the reading and writing too.
        self.executor = l0.Executor(chip="none", threads=1)

    def elements(self, array: NDArray[Any], dtype: str) -> Tensor:
        rows, columns = array.shape
        shape, strides = (rows, self._cells, self._width), (columns, self._width, 1)
        return frombuffer(array, dtype, shape, strides, self._first_column)

    def per_cell(self, array: NDArray[Any], dtype: str = "float32") -> Tensor:
        rows, cells = array.shape
        return frombuffer(array, dtype, (rows, self._cells, 1), (cells, 1, 1), self._first_cell)

    def cast(self, values: Node, dtype: str = "float32", saturate: bool = False) -> Node:
        result: Node = l0.Cast(l0.Contiguous(values, self.executor), dtype, self.executor, saturate=saturate)
        return result

    def sum(self, values: Node, into: NDArray[Any]) -> None:
        l0.ViewCopy(l0.ReduceSum(values, self.executor), self.per_cell(into), self.executor)

    def sum_squares(self, values: Node, into: NDArray[Any]) -> None:
        self.sum(l0.Mul(values, values, self.executor), into)

    def count_not_finite(self, values: Node, into: NDArray[Any]) -> None:
        # x - x is 0 for a finite x and NaN for any other, and NaN is true.
        self.sum(self.cast(self.cast(l0.Sub(values, values, self.executor), "bool")), into)


class Recoder:
    """Converts chunks of one shape between two encodings.

    Fill `input` (and `input_scales`, a value per cell), call `run`, and read `output` (and `output_scales`).
    """

    def __init__(
        self, buffers: Buffers, source: Encoding, target: Encoding, peak: float, rows: int, columns: int
    ) -> None:
        self._source, self._target, self._peak = source, target, peak
        widths = [
            encoding.block.columns
            for encoding in (source, target)
            if encoding.block and encoding.block.columns
        ]
        self.cell_width = math.gcd(*widths) or columns
        cells = -(-columns // self.cell_width)
        self.input = buffers.array("input", source.element, rows, columns)
        self.output = buffers.array("output", target.element, rows, columns)
        self.input_scales = buffers.array("input scales", source.scale, rows, cells)
        self.output_scales: NDArray[Any] | None = None
        self._divisors, self._peaks, self._errors, self._signals = (
            buffers.array(name, "float32", rows, cells) for name in ("divisors", "peaks", "errors", "signals")
        )
        self._executors: dict[str, list[l0.Executor]] = {}

    def run(self) -> Sums:
        """Converts the chunk, and measures what that changed."""
        return self._quantise() if self._target.block else self._to_float()

    def _to_float(self) -> Sums:
        self._launch(self._encode, self._sum_errors, self._sum_signals)
        sums = Sums(float(self._errors.sum(dtype=np.float64)), float(self._signals.sum(dtype=np.float64)))
        if math.isfinite(sums.error + sums.signal) and sums.signal > _LEAST_RELIABLE_SUM:
            return sums
        return self._examine()

    def _examine(self) -> Sums:
        """The rare chunk whose plain sums say nothing: it overflowed, held infinities, or is huge or tiny."""
        self._launch(self._count_in_source, self._count_in_result)
        before, after = int(self._signals.sum(dtype=np.float64)), int(self._errors.sum(dtype=np.float64))
        # A plain tensor may hold infinities on purpose, as masks do. The values of the others were computed
        # in float32, so theirs may come from overflow.
        if after > before or (after and (self._source.block or self._source.element == "float64")):
            raise NotFinite(in_source=after <= before)
        self._launch(self._find_peaks)
        usable = np.isfinite(self._peaks) & (self._peaks > 0)
        self._divisors[:] = np.where(usable, self._peaks, 1)
        self._launch(self._sum_divided_errors, self._sum_divided_signals)
        self._errors[~usable] = self._signals[~usable] = 0
        return self._rescaled_sums() + Sums(not_finite=before)

    def _quantise(self) -> Sums:
        assert self._target.block is not None
        self._launch(self._find_peaks)
        if not np.isfinite(self._peaks.max()):
            raise NotFinite(in_source=True)
        cells = self._peaks.shape[1]
        cells_per_block = (
            self._target.block.columns // self.cell_width if self._target.block.columns else cells
        )
        peaks = self._peaks
        if cells_per_block > 1:
            peaks = np.maximum.reduceat(peaks, np.arange(0, cells, cells_per_block), axis=1)
        choose = _power_of_two_scales if self._target.scale == "float8_e8m0" else _float_scales
        self.output_scales, divisors = choose(peaks, self._peak)
        self._divisors[:] = (
            divisors.repeat(cells_per_block, axis=1)[:, :cells] if cells_per_block > 1 else divisors
        )
        self._launch(self._encode, self._sum_divided_errors, self._sum_divided_signals)
        return self._rescaled_sums()

    def _rescaled_sums(self) -> Sums:
        """Totals of sums that were taken in units of each cell's divisor, where they cannot overflow."""
        squares = np.square(self._divisors, dtype=np.float64)
        return Sums(float((self._errors * squares).sum()), float((self._signals * squares).sum()))

    def _launch(self, *kernels: Callable[[_Kernel], None]) -> None:
        """Runs kernels in turn, planning each on its first use."""
        for add_steps in kernels:
            if add_steps.__name__ not in self._executors:
                self._executors[add_steps.__name__] = list(self._plan(add_steps))
            for executor in self._executors[add_steps.__name__]:
                executor.run()

    def _plan(self, add_steps: Callable[[_Kernel], None]) -> Iterator[l0.Executor]:
        whole, short = divmod(self.input.shape[1], self.cell_width)
        for first_cell, cells, width in ((0, whole, self.cell_width), (whole, 1, short)):
            if cells and width:
                kernel = _Kernel(first_cell, cells, first_cell * self.cell_width, width)
                add_steps(kernel)
                kernel.executor.set_repeatable()
                yield kernel.executor

    # Values that kernels share

    def _values(self, kernel: _Kernel) -> Node:
        """The source in float32. The product rounds there, as it does in the usual PyTorch scripts."""
        values = kernel.cast(kernel.elements(self.input, self._source.element))
        if self._source.block is None:
            return values
        scales = kernel.cast(kernel.per_cell(self.input_scales, self._source.scale))
        return l0.Mul(values, scales, kernel.executor)

    def _divided(self, kernel: _Kernel, values: Node) -> Node:
        return l0.Div(values, kernel.cast(kernel.per_cell(self._divisors)), kernel.executor)

    def _result(self, kernel: _Kernel) -> Node:
        return kernel.cast(kernel.elements(self.output, self._target.element))

    def _rounding_error(self, kernel: _Kernel) -> Node:
        return l0.Sub(self._values(kernel), self._result(kernel), kernel.executor)

    # Kernels

    def _encode(self, kernel: _Kernel) -> None:
        is_quantised = self._target.block is not None
        if is_quantised:
            values = self._divided(kernel, self._values(kernel))
            if self._target.element == "int8":  # a cast would truncate
                values = l0.Round(values, kernel.executor)
        elif self._source.block:
            values = self._values(kernel)
        else:  # not by way of float32, where float64 would round twice
            values = kernel.elements(self.input, self._source.element)
        encoded = kernel.cast(values, self._target.element, saturate=is_quantised)
        l0.ViewCopy(encoded, kernel.elements(self.output, self._target.element), kernel.executor)

    def _find_peaks(self, kernel: _Kernel) -> None:
        peaks = l0.ReduceAbsMax(self._values(kernel), kernel.executor)
        l0.ViewCopy(peaks, kernel.per_cell(self._peaks), kernel.executor)

    def _sum_errors(self, kernel: _Kernel) -> None:
        kernel.sum_squares(self._rounding_error(kernel), self._errors)

    def _sum_signals(self, kernel: _Kernel) -> None:
        kernel.sum_squares(self._values(kernel), self._signals)

    def _sum_divided_errors(self, kernel: _Kernel) -> None:
        errors: Node
        if self._target.block:  # the result is in units of the divisor already
            errors = l0.Sub(
                self._divided(kernel, self._values(kernel)), self._result(kernel), kernel.executor
            )
        else:
            errors = self._divided(kernel, self._rounding_error(kernel))
        kernel.sum_squares(errors, self._errors)

    def _sum_divided_signals(self, kernel: _Kernel) -> None:
        kernel.sum_squares(self._divided(kernel, self._values(kernel)), self._signals)

    def _count_in_source(self, kernel: _Kernel) -> None:
        kernel.count_not_finite(self._values(kernel), self._signals)

    def _count_in_result(self, kernel: _Kernel) -> None:
        kernel.count_not_finite(self._result(kernel), self._errors)


def _float_scales(peaks: NDArray[np.float32], peak: float) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """Scales that bring each block's largest magnitude to `peak`, as stored and as float32."""
    # Loaders divide by scales and may flush subnormals, so none is zero or subnormal.
    scales = np.maximum(peaks / np.float32(peak), np.finfo(np.float32).smallest_normal)
    scales[peaks == 0] = 1
    return scales, scales


def _power_of_two_scales(peaks: NDArray[np.float32], peak: float) -> tuple[NDArray[Any], NDArray[np.float32]]:
    """OCP Microscaling's rule: the exponent of a block's largest magnitude, less the element's top one."""
    # E8M0 has float32's bias, so a code is an exponent field.
    top_exponent = math.frexp(peak)[1] - 1
    codes = np.maximum((peaks.view(np.int32) >> _FLOAT32_MANTISSA_BITS) - top_exponent, 0).astype(np.uint8)
    return codes, _e8m0_values()[codes]


@cache
def _e8m0_values() -> NDArray[np.float32]:
    with use_chip(None):
        return cast(frombuffer(bytes(range(256)), "float8_e8m0", 256), "float32").numpy()
