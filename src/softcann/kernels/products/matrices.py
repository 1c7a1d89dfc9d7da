"""An operand as a kernel sees it: a matrix with any strides, read through dense windows."""

from typing import NamedTuple

from softcann.dtypes import DType
from softcann.kernels.floats import code_type
from softcann.kernels.function import Function
from softcann.kernels.vector import U8, Operand, Type, Vector, where

ROWS, COLUMNS = 0, 1
WINDOW_ELEMENTS = 32  # the most lines in a copied window, and the most elements in each
_COPY_BYTES = 16  # moved at a time where a line is dense


class Storage(NamedTuple):
    """An operand's dtype and direction of reading, which a kernel's code depends on."""

    dtype: DType
    width_bits: int
    along: int = COLUMNS  # the axis that vectors are read along. A line is a row or column that runs so.
    mantissa_bits: int = 0  # that a float32 is rounded to as it is read; 0 keeps them all


class Matrix(NamedTuple):
    """One matrix of a batch. Its position and strides count bits."""

    function: Function
    storage: Storage
    base: Vector
    position: Vector
    strides: tuple[Vector, Vector]
    shape: tuple[Vector, Vector]

    def transposed(self) -> "Matrix":
        """The transpose, whose vectors lie along its rows."""
        storage = self.storage._replace(along=COLUMNS)
        return self._replace(storage=storage, strides=self.strides[::-1], shape=self.shape[::-1])

    def position_of(self, row: Operand, column: Operand) -> Vector:
        return self.position + self.strides[ROWS] * row + self.strides[COLUMNS] * column

    def address_of(self, row: Operand, column: Operand) -> Vector:
        return self.base + (self.position_of(row, column) >> 3)

    def code_at(self, row: Operand, column: Operand) -> Vector:
        """One element's code, as a scalar. The element must have whole bytes."""
        return self.function.load(self.address_of(row, column), code_type(self.storage.dtype))

    def window(self, line: Vector, start: Vector, lines: Operand, count: Operand) -> tuple[Vector, Vector]:
        """The address and pitch in bytes of `lines` dense lines of `count` elements.

        That is the matrix's own memory if it can be. Otherwise it is a copy, with zeros for whatever
        lies past the matrix's edges: so ragged edges and odd strides need no code of their own.
        """
        function, width_bits, along = self.function, self.storage.width_bits, self.storage.along
        lines, count = line.like(lines), line.like(count)
        stride, pitch = self.strides[along], self.strides[1 - along]
        position = self.position + line * pitch + start * stride
        lines_inside = (self.shape[1 - along] - line).at_most(lines)
        count_inside = (self.shape[along] - start).at_most(count)
        is_usable = lines_inside.equals(lines) & count_inside.equals(count) & stride.equals(width_bits)
        if width_bits < 8:
            is_usable &= ((position | pitch) & 7).equals(0)
        address = function.variable(self.base + (position >> 3))
        copy_pitch = WINDOW_ELEMENTS * width_bits // 8
        with function.when(~is_usable):
            address.set(copy := function.reserve_lines(WINDOW_ELEMENTS * copy_pitch))
            arguments = copy, lines, self.base, position, pitch, stride, lines_inside, count_inside
            function.invoke(_window_copier(function, width_bits), *arguments)
        return address.get(), where(is_usable, pitch >> 3, copy_pitch)

    def codes_from(self, row: Vector, column: Vector, lanes: int) -> Vector:
        """The codes of part of a row, which may be broadcast. The elements must have whole bytes."""
        function, type = self.function, code_type(self.storage.dtype)
        codes = function.variable(self.code_at(row, 0).splat(lanes))
        with function.when(self.strides[COLUMNS].differs(0)):
            codes.set(function.load(self.window(row, column, 1, lanes)[0], type, lanes))
        return codes.get()

    def store(self, row: Vector, column: Vector, codes: Vector) -> None:
        """Write part of a row, up to the matrix's edge."""
        function, width_bits = self.function, self.storage.width_bits
        address, count = self.address_of(row, column), (self.shape[COLUMNS] - column).at_most(codes.lanes)
        is_whole = count.equals(codes.lanes) & self.strides[COLUMNS].equals(width_bits)
        copy = function.reserve_lines(codes.lanes * width_bits // 8)
        function.store(where(is_whole, address, copy), codes)
        with function.when(~is_whole), function.count(0, count) as index:
            code = function.load(copy + index * (width_bits // 8), codes.type)
            function.store(address + index * (self.strides[COLUMNS] >> 3), code)


def _window_copier(caller: Function, width_bits: int) -> str:
    """The name of the module's function that copies a window of such elements."""
    name, module = f"copy_window_{width_bits}", caller.module
    if name in module.globals:
        return name
    function = Function(module, caller.target, name, arguments=8)
    function.llvm.linkage = "internal"
    copy, lines, base, position, pitch, stride, lines_inside, count = function.arguments
    copy_pitch = WINDOW_ELEMENTS * width_bits // 8
    with function.count(0, lines) as line:
        function.store(copy + line * copy_pitch, function.constant(0, U8, copy_pitch))
    with function.count(0, lines_inside) as line:
        source, destination = position + line * pitch, copy + line * copy_pitch
        is_dense = stride.equals(width_bits) & (source & 7).equals(0)
        run = 8 * _COPY_BYTES // width_bits
        runs = where(is_dense, count.at_least(0) // run, 0)
        with function.count(0, runs) as index:
            codes = function.load(base + (source >> 3) + index * _COPY_BYTES, U8, _COPY_BYTES)
            function.store(destination + index * _COPY_BYTES, codes)
        with function.count(runs * run, count) as index:
            bit, place = source + index * stride, destination + ((index * width_bits) >> 3)
            code = function.load(base + (bit >> 3), Type("u", max(width_bits, 8)))
            if width_bits < 8:
                code = (code >> (bit & 7).to(U8)) & ((1 << width_bits) - 1)
                code = function.load(place, U8) | (code << ((index * width_bits) & 7).to(U8))
            function.store(place, code)
    function.finish()
    return name
