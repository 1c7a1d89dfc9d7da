"""Planning a matrix product: which kernel runs it, in what blocks, and whether its left operand is packed."""

import math
from functools import lru_cache
from typing import NamedTuple

from softcann.backends.cpu.pieces import Piece
from softcann.backends.llvm import host_target
from softcann.backends.products import EXTRAS, Product
from softcann.dtypes import bfloat16, float32
from softcann.kernels.counts import divide_up, round_up
from softcann.kernels.products import blocks, dots, strips
from softcann.kernels.products.arithmetic import WORD_BITS, Arithmetic, word_lanes
from softcann.kernels.products.matrices import COLUMNS, ROWS, Storage
from softcann.kernels.products.operands import Form
from softcann.kernels.products.packing import LeftPacking
from softcann.kernels.products.units import Grid, Place, Sizes
from softcann.kernels.target import Target
from softcann.views import Layout

# Up to so many rows, packing the right operand costs more than it saves, by the axis that it is dense along.
_FEW_ROWS = {ROWS: 8, COLUMNS: 16}
_DOTS_UNIT_BYTES = 32 << 10  # of weights: enough to hide the cost of starting a unit
_STRIP_BYTES = 1024  # of each row of weights: memory delivers shorter runs slowly
_ENOUGH_UNITS = 16  # for threads to finish at about the same time
_LEAST_BLOCK_ROWS = 96  # each block of rows packs the right operand again, which costs as much as 8 rows
_PACKED_FROM_COLUMNS = 512  # from here the left operand is read so often that a dense copy pays
_PACKING_ROWS = 64  # in a unit of the left operand's packing
_MULTIPLIES_PER_BYTE = 4  # that a core does in the time that it streams one byte
_SCRATCH = 1  # its number among a job's addresses


class _MatrixOperand(NamedTuple):
    """One operand of a product: where its matrices lie, and its batch strides, in bits."""

    layout: Layout
    place: Place[int]
    batch_strides: tuple[int, ...]
    mantissa_bits: int = 0

    def transposed(self) -> "_MatrixOperand":
        place = self.place
        return self._replace(
            place=place._replace(row_stride=place.column_stride, column_stride=place.row_stride)
        )

    def after_scratch(self) -> "_MatrixOperand":
        """With the number that its address has once the job has scratch memory."""
        index = self.place.address_index
        return self._replace(place=self.place._replace(address_index=index + (index >= _SCRATCH)))

    def storage(self, along: int = COLUMNS) -> Storage:
        return Storage(self.layout.dtype, self.layout.width_bits, along, self.mantissa_bits)

    def is_dense(self, along: int) -> bool:
        """Whether lines along an axis have no gaps, and start on whole bytes."""
        _, position, *strides = self.place
        is_aligned = not any(bits % 8 for bits in (position, strides[1 - along], *self.batch_strides))
        return is_aligned and strides[along] == self.layout.width_bits


class _Problem(NamedTuple):
    """A product in the form that suits the kernels."""

    rows: int
    columns: int
    depth: int
    batch: tuple[int, ...]
    operands: dict[str, _MatrixOperand]  # by the job's field names, in its order


def plan_product(job: Product, target: Target) -> list[Piece]:
    """The pieces to run, in order. The job must have the scratch memory that it needs."""
    return list(_plan(job._replace(scratch=None), target)[0])


def scratch_bytes(job: Product, target: Target | None = None) -> int:
    """The room that a packed left operand takes."""
    return _plan(job._replace(scratch=None), target or host_target())[1]


@lru_cache(64)  # a job is planned for the size of its scratch memory, and soon again for its pieces
def _plan(job: Product, target: Target) -> tuple[list[Piece], int]:
    """The pieces of a job that has no scratch memory yet, and how much they need."""
    problem = _simplified(job, target)
    rows, columns, depth, batch, operands = problem
    left, right = operands["left"], operands["right"]
    arithmetic = Arithmetic.choose(left.layout.dtype, right.layout.dtype, target)
    is_along_rows = right.is_dense(ROWS) and (columns == 1 or not right.is_dense(COLUMNS))
    along = ROWS if is_along_rows and not job.shifts else COLUMNS
    extras = (operands[name].storage() if name in operands else None for name in EXTRAS)
    form = Form(
        arithmetic,
        job.saturate,
        operands["output"].storage(_output_axis(problem)),
        right.storage(along),
        *extras,
    )
    kernel, step, block = _choose_kernel(problem, form, target)
    pieces: list[Piece] = []
    size_bytes = 0
    holds_words = left.layout.dtype is (float32 if arithmetic is Arithmetic.FLOAT32 else bfloat16)
    holds_words &= not left.mantissa_bits
    is_reread = rows > _LEAST_BLOCK_ROWS and columns >= _PACKED_FROM_COLUMNS
    if holds_words and left.is_dense(COLUMNS) and depth % step == 0 and not is_reread:
        left = left._replace(place=left.place._replace(column_stride=blocks.CHUNK_WORDS * WORD_BITS))
    else:
        operands = {name: operand.after_scratch() for name, operand in operands.items()}
        piece, left, size_bytes = _pack_left(
            problem._replace(operands=operands), arithmetic, step, isinstance(kernel, blocks.Blocks), target
        )
        pieces.append(piece)
    group = job.shifts.shape[-2] if job.shifts else job.group or depth
    sizes = Sizes(rows, columns, depth, *block, group)
    grid = _grid(sizes, batch, list((operands | {"left": left}).values()))
    weights = math.prod(batch) * depth * columns
    work_bytes = weights * max(right.layout.width_bits // 8, 1) + weights * rows // _MULTIPLIES_PER_BYTE
    work_bytes += job.output.size * job.output.width_bits // 8
    return [*pieces, Piece(kernel, grid.words(), grid.units, work_bytes)], size_bytes


def _output_axis(problem: _Problem) -> int:
    """The axis that vectors are stored along."""
    output = problem.operands["output"]
    is_tall = problem.rows > _FEW_ROWS[COLUMNS]
    return ROWS if is_tall and output.is_dense(ROWS) and not output.is_dense(COLUMNS) else COLUMNS


def _choose_kernel(
    problem: _Problem, form: Form, target: Target
) -> tuple[dots.Dots | strips.Strips | blocks.Blocks, int, tuple[int, int, int]]:
    """The kernel, the depth that its left operand is padded to a multiple of, and its block."""
    per_word = form.arithmetic.word_elements
    if problem.rows > _FEW_ROWS[form.right.along] or form.shifts:
        return blocks.Blocks(form), per_word, _blocks_block(problem, target)
    if form.right.along == COLUMNS:
        return strips.Strips(form), strips.strip_words(target) * per_word, _strips_block(problem, target)
    kernel = dots.Dots(form, _dots_tile_rows(problem.rows, target))
    return kernel, dots.step_elements(form.right), _dots_block(problem, target)


def _grid(sizes: Sizes[int], batch: tuple[int, ...], operands: list[_MatrixOperand]) -> Grid:
    axes = zip(batch, *(operand.batch_strides for operand in operands), strict=True)
    return Grid(sizes, [operand.place for operand in operands], [axis for axis in axes if axis[0] > 1][::-1])


def _simplified(job: Product, target: Target) -> _Problem:
    """Merge batch axes into the rows, and compute the transposed product instead if that suits better."""
    *batch, rows, columns = job.output.shape
    mantissa_bits = dict(zip(("left", "right"), job.mantissa_bits, strict=True))
    operands = {
        name: _MatrixOperand(
            layout,
            Place(index, layout.offset_bits, *layout.stride_bits[-2:]),
            layout.stride_bits[:-2],
            mantissa_bits.get(name, 0),
        )
        for index, (name, layout) in enumerate(job.operands.items())
    }
    problem = _merge_batch(_Problem(rows, columns, job.left.shape[-1], tuple(batch), operands))
    if job.scales or job.shifts or job.left.dtype.is_integer != job.right.dtype.is_integer:
        return problem
    swapped = {"left": "right", "right": "left"}
    operands = {name: problem.operands[swapped.get(name, name)].transposed() for name in operands}
    other = _merge_batch(problem._replace(rows=problem.columns, columns=problem.rows, operands=operands))
    return min(problem, other, key=lambda choice: _cost(choice, target))


def _merge_batch(problem: _Problem) -> _Problem:
    """Merge into one taller matrix those that meet the same right operand and have evenly spaced rows."""
    rows, batch, operands = problem.rows, list(problem.batch), dict(problem.operands)
    tall = [name for name in operands if name in ("output", "left", "addend")]
    for axis in reversed(range(len(batch))):
        strides = {name: operand.batch_strides[axis] for name, operand in operands.items()}
        if batch[axis] == 1 or any(stride for name, stride in strides.items() if name not in tall):
            continue
        if rows == 1:
            for name in tall:
                operands[name] = operands[name]._replace(
                    place=operands[name].place._replace(row_stride=strides[name])
                )
        elif any(strides[name] != rows * operands[name].place.row_stride for name in tall):
            continue
        rows, batch[axis] = rows * batch[axis], 1
    return problem._replace(rows=rows, batch=tuple(batch), operands=operands)


def _cost(problem: _Problem, target: Target) -> float:
    """A rough count of vector instructions, good enough to choose between a product and its transpose."""
    rows, columns, depth, batch, operands = problem
    lanes, right = word_lanes(target), operands["right"]

    def packing(operand: _MatrixOperand) -> int:
        return 8 if operand.is_dense(ROWS) or operand.is_dense(COLUMNS) else 4 * lanes

    if rows <= _FEW_ROWS[ROWS] and right.is_dense(ROWS):
        multiplying = rows * round_up(columns, dots.TILE_COLUMNS) * (depth / lanes + 4)
    elif rows <= _FEW_ROWS[COLUMNS] and right.is_dense(COLUMNS):
        multiplying = (rows + 1) * round_up(columns, strips.patch_columns(target)) * depth / lanes
    else:
        multiplying = (
            (rows + packing(right)) * round_up(columns, blocks.panel_columns(target)) * depth / lanes
        )
    multiplying += packing(operands["left"]) * rows * depth / lanes
    if operands["output"].is_dense(COLUMNS):
        per_store = 2 / lanes
    else:
        per_store = 0.5 if _output_axis(problem) == ROWS else 4  # transposed in registers, or one at a time
    storing = rows * columns * per_store
    return math.prod(batch) * (multiplying + storing)


def _even_block(length: int, most: int, multiple: int) -> int:
    """The block size that cuts `length` most evenly into the fewest blocks: a `multiple`, up to `most`."""
    count = divide_up(length, most // multiple * multiple)
    return round_up(divide_up(length, count), multiple)


def _dots_tile_rows(rows: int, target: Target) -> int:
    most = 4 if target.vector_registers == 32 else 2
    return 1 if rows == 1 else 2 if rows == 2 else most


def _dots_block(problem: _Problem, target: Target) -> tuple[int, int, int]:
    column_bits = problem.depth * problem.operands["right"].layout.width_bits
    lanes = word_lanes(target)
    most = min(max(8 * _DOTS_UNIT_BYTES // column_bits, lanes), dots.TOTAL_WORDS // _FEW_ROWS[ROWS])
    return problem.rows, _even_block(problem.columns, most, lanes), 0


def _strips_block(problem: _Problem, target: Target) -> tuple[int, int, int]:
    shared = problem.columns * math.prod(problem.batch) // _ENOUGH_UNITS
    least = 8 * _STRIP_BYTES // problem.operands["right"].layout.width_bits
    most = min(max(shared, least), strips.TOTAL_WORDS // problem.rows)
    return problem.rows, _even_block(problem.columns, most, strips.patch_columns(target)), 0


def _blocks_block(problem: _Problem, target: Target) -> tuple[int, int, int]:
    """A block's rows, columns and words of depth."""
    rows, columns, _, batch, _ = problem
    words = blocks.CHUNK_WORDS
    block_columns = _even_block(columns, blocks.PANEL_WORDS // words, blocks.panel_columns(target))
    units = math.prod(batch) * divide_up(columns, block_columns)
    most = max(
        _LEAST_BLOCK_ROWS, round_up(divide_up(rows, divide_up(_ENOUGH_UNITS, units)), blocks.TILE_ROWS[0])
    )
    return (
        _even_block(rows, min(most, blocks.TOTAL_WORDS // block_columns), blocks.TILE_ROWS[0]),
        block_columns,
        words,
    )


def _pack_left(
    problem: _Problem, arithmetic: Arithmetic, step: int, in_chunks: bool, target: Target
) -> tuple[Piece, _MatrixOperand, int]:
    """The piece that packs the left operand, the packed operand, and its size in bytes."""
    rows, _, depth, batch, operands = problem
    left, lanes, per_word = operands["left"], word_lanes(target), arithmetic.word_elements
    along = ROWS if rows > 1 and left.is_dense(ROWS) and not left.is_dense(COLUMNS) else COLUMNS
    words = round_up(round_up(depth, step) // per_word, lanes)
    row_words = min(words, blocks.CHUNK_WORDS) if in_chunks else words
    chunk_bits = (round_up(rows, lanes) if along == ROWS else rows) * row_words * WORD_BITS
    size_bits = chunk_bits * divide_up(words, row_words)
    # A matrix that the batch repeats is packed once.
    distinct = tuple(
        length if stride else 1 for length, stride in zip(batch, left.batch_strides, strict=True)
    )
    strides = tuple(
        size_bits * math.prod(distinct[axis + 1 :]) if length > 1 else 0
        for axis, length in enumerate(distinct)
    )
    packed = _MatrixOperand(left.layout, Place(_SCRATCH, 0, row_words * WORD_BITS, chunk_bits), strides)
    sizes = Sizes(
        rows=rows,
        columns=words * per_word,
        depth=depth,
        block_rows=_PACKING_ROWS,
        block_columns=row_words * per_word,
        block_words=0,
        group=0,
    )
    grid, size_bytes = _grid(sizes, distinct, [packed, left]), math.prod(distinct) * size_bits // 8
    piece = Piece(LeftPacking(arithmetic, left.storage(along)), grid.words(), grid.units, 2 * size_bytes)
    return piece, packed, size_bytes
