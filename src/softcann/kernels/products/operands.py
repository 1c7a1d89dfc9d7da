"""A product's operands within one work unit: their scales, and the writing of the output."""

from typing import NamedTuple

from softcann.dtypes import float32
from softcann.kernels.cast import cast
from softcann.kernels.counts import divide_up
from softcann.kernels.function import Function
from softcann.kernels.products.arithmetic import LANE_BYTES, WORD_BITS, Arithmetic, word_lanes
from softcann.kernels.products.decoding import Scaling, to_float32
from softcann.kernels.products.matrices import ROWS, Matrix, Storage
from softcann.kernels.products.units import Unit
from softcann.kernels.shuffles import transposed
from softcann.kernels.vector import S32, Vector, where

WORDS = Storage(float32, WORD_BITS)  # of a left operand that is ready to multiply, whatever the arithmetic


class Form(NamedTuple):
    """What a product's code depends on. Its operands are the output, left, right, and these extras."""

    arithmetic: Arithmetic
    saturate: bool
    output: Storage
    right: Storage
    addend: Storage | None
    scales: Storage | None
    offsets: Storage | None
    alpha: Storage | None
    beta: Storage | None
    shifts: Storage | None
    visible: Storage | None

    @property
    def name(self) -> str:
        return f"{self.arithmetic.value}_by_{self.right.dtype}_to_{self.output.dtype}"


class ProductUnit(Unit):
    """One work unit of a product: its operands, and the steps that every product kernel takes with them."""

    def __init__(self, function: Function, form: Form) -> None:
        extras = form.addend, form.scales, form.offsets, form.alpha, form.beta, form.shifts, form.visible
        super().__init__(function, 3 + sum(storage is not None for storage in extras))
        self.form, self.lanes = form, word_lanes(function.target)
        rows, columns, depth = self.sizes[:3]
        self.output = self.matrix(0, form.output, (rows, columns))
        self.left = self.matrix(1, WORDS, (rows, depth))
        self.right = self.matrix(2, form.right, (depth, columns))
        operands = iter(range(3, 3 + len(extras)))
        self.addend, self.scales, self.offsets, self.alpha, self.beta, self.shifts, self.visible = (
            storage and self.matrix(next(operands), storage, (length, columns))
            for storage, length in zip(extras, (rows, depth, depth, rows, rows, depth, depth), strict=True)
        )
        self._weights = [
            each and each.code_at(0, 0).splat(self.lanes).as_float() for each in (self.alpha, self.beta)
        ]

    def scaling_of_column(self, group: Vector, column: Vector) -> Scaling:
        """One column's scale and offset, in every lane."""
        return Scaling(
            *(
                matrix and to_float32(matrix.code_at(group, column).splat(self.lanes), matrix.storage.dtype)
                for matrix in (self.scales, self.offsets)
            )
        )

    def scaling_from(self, group: Vector, column: Vector) -> Scaling:
        """The scales and offsets of a register of columns."""
        return Scaling(
            *(
                matrix and to_float32(matrix.codes_from(group, column, self.lanes), matrix.storage.dtype)
                for matrix in (self.scales, self.offsets)
            )
        )

    def write(self, totals: Vector, pitch_bytes: Vector) -> None:
        """Finish the block's totals, and store them in the output."""
        function, lanes = self.function, self.lanes
        parts = divide_up(self.columns, lanes)
        if self.form.output.along == ROWS:
            self._write_columns(totals, pitch_bytes, parts)
            return
        with function.count(0, self.rows) as row, function.count(0, parts) as part:
            total = function.load(
                totals + row * pitch_bytes + part * (LANE_BYTES * lanes), self.form.arithmetic.type, lanes
            )
            self._store(self.output, self.addend, self.row + row, self.column + part * lanes, total)

    def _write_columns(self, totals: Vector, pitch_bytes: Vector, parts: Vector) -> None:
        """`write` for an output whose columns are dense: each square of totals is transposed first."""
        function, lanes, type = self.function, self.lanes, self.form.arithmetic.type
        output = self.output._replace(shape=(self.row + self.rows, self.sizes.columns)).transposed()
        addend, square = (
            self.addend and self.addend.transposed(),
            function.reserve_lines(LANE_BYTES * lanes * lanes),
        )
        with function.count(0, parts) as part, function.count(0, divide_up(self.rows, lanes)) as band:
            rows = ((band * lanes + line).at_most(self.rows - 1) for line in range(lanes))
            registers = [
                function.load(totals + row * pitch_bytes + part * (LANE_BYTES * lanes), type, lanes)
                for row in rows
            ]
            for number, register in enumerate(transposed(registers)):
                function.store(square + LANE_BYTES * lanes * number, register)
            with function.count(0, (self.columns - part * lanes).at_most(lanes)) as line:
                total = function.load(square + line * (LANE_BYTES * lanes), type, lanes)
                self._store(output, addend, self.column + part * lanes + line, self.row + band * lanes, total)

    def _store(
        self, output: Matrix, addend: Matrix | None, row: Vector, column: Vector, total: Vector
    ) -> None:
        """Weigh a register of totals and the addend, round their sum, and store it."""
        form, (alpha, beta) = self.form, self._weights
        total = _weighted(total, alpha)
        if addend:
            codes = addend.codes_from(row, column, self.lanes)
            total += _weighted(
                codes.view(S32) if total.type == S32 else to_float32(codes, addend.storage.dtype), beta
            )
        if total.type.is_float and form.output.dtype is not float32:
            total = cast(
                total.as_unsigned(), float32, form.output.dtype, form.saturate, nan_to_zero=form.saturate
            )
        output.store(row, column, total)


def _weighted(term: Vector, weight: Vector | None) -> Vector:
    """`term * weight`, where a weight of 0 gives 0 even if the term is NaN."""
    return term if weight is None else where(weight.equals(0), 0, term * weight)
