"""The per-element work of a conversion, as fused kernels over one chunk of rows.

    codes and scales --Decoder--> float32 --Recoder--> new codes, new scales, error sums

A source in floats skips the `Decoder`. The formulas of the schemes are in `softcann.quantisation`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softcann import graph, quantisation
from softcann.arrays.tensors import Tensor, frombuffer
from softcann.checkpoint.formats import TargetFormat
from softcann.checkpoint.output.buffers import Buffers
from softcann.dtypes import float32, int32, resolve
from softcann.graph import Value
from softcann.runtime.executor import Executor
from softcann.runtime.programs import program

_ALONG_CELL = (2,)
# Sums of squares below this may have lost terms to underflow in float32.
_LEAST_RELIABLE_SUM = 1e-15


class NotFinite(Exception):
    """Raised for a chunk with infinities or NaNs. `in_source` is False if they come from overflow."""

    def __init__(self, in_source: bool) -> None:
        super().__init__(in_source)
        self.in_source = in_source


@dataclass(frozen=True)
class ErrorSums:
    """The sums of squares that give a tensor's error, and a count of its source's infinities and NaNs."""

    error: float = 0.0
    signal: float = 0.0
    not_finite: int = 0

    def __add__(self, other: "ErrorSums") -> "ErrorSums":
        return ErrorSums(
            self.error + other.error, self.signal + other.signal, self.not_finite + other.not_finite
        )


@dataclass(frozen=True)
class ChunkFormat:
    """How a chunk of codes and scales is stored. A `Decoder` is compiled for one of these."""

    dtype: str
    row_bytes: int
    block_width: int | None
    scale_dtype: str
    zero_points: str | int = 0  # their dtype, or the one that all blocks share
    has_tensor_scale: bool = False
    divides: bool = False
    is_scattered: bool = False  # whether each column says which block it belongs to


class Decoder:
    """Decodes chunks of one shape. Fill the arrays that `form` calls for, call `run`, and read `values`."""

    def __init__(self, buffers: Buffers, form: ChunkFormat, rows: int, columns: int) -> None:
        self._form = form
        blocks = -(-columns // (form.block_width or columns))
        zero_dtype = form.zero_points if isinstance(form.zero_points, str) else "uint8"
        self.codes = buffers.array("codes", "uint8", rows, form.row_bytes)
        self.scales = buffers.array("input scales", form.scale_dtype, rows, blocks)
        self.zero_points = buffers.array("zero points", zero_dtype, rows, blocks)
        self.tensor_scales = buffers.array("tensor scales", "float32", rows, 1)
        self.groups = buffers.array("groups", "int32", 1, columns)
        self.values = buffers.array("input", "float32", rows, columns)
        code = resolve("int4" if form.dtype == "uint4" else form.dtype)
        inputs = [
            frombuffer(self.codes, code, (rows, columns), (form.row_bytes * 8 // code.bits, 1)),
            frombuffer(self.scales, form.scale_dtype, (rows, blocks)),
            frombuffer(self.zero_points, zero_dtype, (rows, blocks)),
            frombuffer(self.tensor_scales, float32, (rows, 1)),
            frombuffer(self.groups, int32, columns),
        ]
        # One thread: whole parts run in parallel instead, which spreads the reading and writing too.
        self.run = program(self._decoded, inputs, [frombuffer(self.values, float32, (rows, columns))], 1).run

    def _decoded(
        self, codes: Value, scales: Value, zero_points: Value, tensor_scales: Value, groups: Value
    ) -> list[Value]:
        form, width = self._form, self._form.block_width
        if form.dtype == "uint4":  # softcann has no uint4, so the codes were loaded as int4
            codes = codes.converted(int32) & 0xF
        if isinstance(form.zero_points, int):
            zero_points = graph.full(scales.shape, form.zero_points, float32)
        if form.is_scattered:
            scales, zero_points = (
                graph.take(each.converted(float32), 1, groups) for each in (scales, zero_points)
            )
            width = 1
        if form.divides:
            scales = scales.converted(float32) / tensor_scales
        factor = tensor_scales if form.has_tensor_scale and not form.divides else None
        return [
            quantisation.decode(codes, scales, (width,), factor, zero_points if form.zero_points else None)
        ]


class Recoder:
    """Converts chunks of one shape from a float dtype to a format.

    Fill `input`, call `run`, and read `output` (and `output_scales`). A row is cut into cells, which are the
    target's blocks if it has any. The short cells at the right edge get programs of their own.
    """

    def __init__(
        self,
        buffers: Buffers,
        source: str,
        target: TargetFormat,
        must_be_finite: bool,
        rows: int,
        columns: int,
    ) -> None:
        self._source, self._target, self._must_be_finite = source, target, must_be_finite
        # Along the last axis of a view of cells, a block is the whole row.
        self._scheme = target.scheme and replace(target.scheme, block=quantisation.PER_ROW)
        block = target.encoding.block
        self._cell_width = (block and block.columns) or columns
        cells = -(-columns // self._cell_width)
        self.input = buffers.array("input", source, rows, columns)
        self.output = buffers.array("output", target.encoding.element, rows, columns)
        self.output_scales = buffers.array("output scales", target.encoding.scale, rows, cells)
        self._divisors, self._peaks, self._errors, self._signals = (
            buffers.array(name, "float32", rows, cells) for name in ("divisors", "peaks", "errors", "signals")
        )
        self._programs: dict[str, list[Executor]] = {}

    def run(self) -> ErrorSums:
        """Converts the chunk, and measures what that changed."""
        return self._quantise() if self._scheme else self._to_float()

    def _to_float(self) -> ErrorSums:
        self._run(self._rounded, [self.input], [self.output])
        self._run(self._squares, [self.input, self.output], [self._errors, self._signals])
        sums = ErrorSums(_total(self._errors), _total(self._signals))
        if math.isfinite(sums.error + sums.signal) and sums.signal > _LEAST_RELIABLE_SUM:
            return sums
        return self._examine()

    def _examine(self) -> ErrorSums:
        """Measures a chunk whose plain sums are unusable: it has infinities, or is huge or tiny."""
        self._run(self._counts_not_finite, [self.input, self.output], [self._signals, self._errors])
        before, after = int(_total(self._signals)), int(_total(self._errors))
        if after > before or (after and self._must_be_finite):
            raise NotFinite(in_source=after <= before)
        self._run(self._largest_finite, [self.input], [self._divisors])
        self._divisors[self._divisors == 0] = 1
        return self._rescaled_sums(self._finite_squares) + ErrorSums(not_finite=before)

    def _quantise(self) -> ErrorSums:
        self._run(self._largest, [self.input], [self._peaks])
        if not np.isfinite(self._peaks.max()):
            raise NotFinite(in_source=True)
        self._run(self._scales, [self._peaks], [self.output_scales, self._divisors])
        self._run(self._encoded, [self.input, self.output_scales], [self.output])
        return self._rescaled_sums(self._code_squares)

    def _rescaled_sums(self, function: Callable[..., Sequence[Value]]) -> ErrorSums:
        """Sums of squares, taken on values divided by their cell's divisor so that none overflows."""
        self._run(function, [self.input, self.output, self._divisors], [self._errors, self._signals])
        squares = np.square(self._divisors, dtype=np.float64)
        return ErrorSums(_total(self._errors * squares), _total(self._signals * squares))

    def _run(
        self,
        function: Callable[..., Sequence[Value]],
        inputs: list[NDArray[Any]],
        outputs: list[NDArray[Any]],
    ) -> None:
        """Runs a function of some of this chunk's arrays, planning it on first use."""
        if function.__name__ not in self._programs:
            whole = self.input.shape[1] // self._cell_width
            parts = (
                [[self._cells(each, cells) for each in arrays] for arrays in (inputs, outputs)]
                for cells in (range(whole), range(whole, self._divisors.shape[1]))
                if cells
            )
            self._programs[function.__name__] = [
                program(function, read, written, 1) for read, written in parts
            ]
        for executor in self._programs[function.__name__]:
            executor.run()

    def _cells(self, array: NDArray[Any], cells: range) -> Tensor:
        """Some equally wide cells of every row, as `[rows, cells, width]`."""
        rows, columns = array.shape
        if array is self.input or array is self.output:
            dtype = self._source if array is self.input else self._target.encoding.element
            step = self._cell_width
        else:
            dtype, step = self._target.encoding.scale if array is self.output_scales else "float32", 1
        shape = rows, len(cells), min(step, columns - cells.start * step)
        return frombuffer(array, dtype, shape, (columns, step, 1), cells.start * step)

    # The functions that `_run` takes

    def _rounded(self, values: Value) -> list[Value]:
        # Not by way of float32, where float64 would round twice.
        return [values.converted(resolve(self._target.encoding.element))]

    def _largest(self, values: Value) -> list[Value]:
        return [graph.largest_magnitude(values.converted(float32), _ALONG_CELL)]

    def _scales(self, peaks: Value) -> list[Value]:
        assert self._scheme
        scales = quantisation.block_scales(peaks, self._scheme)
        return [scales, scales.converted(float32)]

    def _encoded(self, values: Value, scales: Value) -> list[Value]:
        assert self._scheme
        return [quantisation.encode(values.converted(float32), scales, self._scheme)]

    def _squares(self, values: Value, result: Value) -> list[Value]:
        wide = values.converted(float32)
        return _sums_of_squares(wide - result.converted(float32), wide)

    def _code_squares(self, values: Value, codes: Value, divisors: Value) -> list[Value]:
        scaled = values.converted(float32) / divisors
        return _sums_of_squares(scaled - codes.converted(float32), scaled)

    def _largest_finite(self, values: Value) -> list[Value]:
        return self._largest(_finite_or_zero(values))

    def _finite_squares(self, values: Value, result: Value, divisors: Value) -> list[Value]:
        wide = _finite_or_zero(values)
        return _sums_of_squares((wide - _finite_or_zero(result)) / divisors, wide / divisors)

    def _counts_not_finite(self, values: Value, result: Value) -> list[Value]:
        return [graph.sum(_is_not_finite(each).converted(float32), _ALONG_CELL) for each in (values, result)]


def _is_not_finite(values: Value) -> Value:
    wide = values.converted(float32)
    return graph.is_nan(wide - wide)  # x - x is 0 for a finite x, and NaN otherwise


def _finite_or_zero(values: Value) -> Value:
    return graph.where(_is_not_finite(values), 0.0, values.converted(float32))


def _sums_of_squares(*values: Value) -> list[Value]:
    return [graph.sum(each * each, _ALONG_CELL) for each in values]


def _total(array: NDArray[Any]) -> float:
    return float(array.sum(dtype=np.float64))
