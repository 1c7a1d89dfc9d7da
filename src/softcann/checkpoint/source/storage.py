"""Where a weight's codes, scales and zero points lie in the files.

Every scheme is read as rows of codes, with blocks along the rows and down the columns:

    value = (code - zero point) * (scale * tensor scale)

Schemes differ in how they store those matrices: transposed, or with several codes in a word. A GPTQ weight of
256 rows and 512 columns, in 4 bits and groups of 128, is:

    tensor    in the file       as Matrices
    qweight   int32 [64, 256]   transposed: 256 by 64 words, each with 8 codes of one row
    scales    float [4, 256]    transposed: 256 by 4
    qzeros    int32 [4, 32]     transposed: 32 by 4 words, each with the zero points of 8 rows
"""

from dataclasses import dataclass, replace

from softcann.checkpoint.container import StoredTensor
from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.formats import FLOAT8S, FLOATS, PER_TENSOR, BlockShape, WeightEncoding


@dataclass(frozen=True, slots=True)
class Matrices:
    """A tensor seen as a stack of matrices of words. A word is an element of its stored dtype."""

    tensor: StoredTensor
    height: int  # of one matrix, in words, once any transposition is undone
    width: int
    is_transposed: bool = False
    # If a word holds several rows: the row that each of its fields belongs to, from the low bits up.
    rows_in_word: tuple[int, ...] = ()
    is_signed: bool = False  # of those fields
    word_offset: int = 0  # added to each word before it is taken apart

    def transposed(self) -> "Matrices":
        return replace(self, height=self.width, width=self.height, is_transposed=not self.is_transposed)

    @property
    def stored_shape(self) -> tuple[int, int]:
        return (self.width, self.height) if self.is_transposed else (self.height, self.width)


def matrices(tensor: StoredTensor, is_transposed: bool = False) -> Matrices:
    """The matrices in a tensor's last two axes."""
    plain = Matrices(tensor, tensor.shape[-2], tensor.shape[-1])
    return plain.transposed() if is_transposed else plain


@dataclass(frozen=True, slots=True)
class ScaleRun:
    """Consecutive rows of a weight, whose blocks start at the first of them."""

    rows: int
    scales: Matrices
    first_block: int = 0  # the row of `scales` that the first block has


@dataclass(frozen=True, slots=True)
class WeightStorage:
    """The stored parts of a weight whose matrices are `rows` by `columns`."""

    rows: int
    columns: int
    codes: Matrices
    code_dtype: str  # of a row once it is read. "uint4" and "float4_e2m1" lie in pairs, low bits first.
    scales: Matrices | None = None
    zero_points: Matrices | int = 0
    tensor_scale: StoredTensor | None = None  # one value, or one for each matrix
    divides: bool = False  # whether the tensor scale divides, instead of multiplying
    groups: StoredTensor | None = None  # the block of each column, where blocks may be scattered along a row
    first_row: int = 0  # for a weight that is a run of these rows, such as one expert of a stack
    is_weight_transposed: bool = False  # whether the weight is the transpose of these matrices
    scale_runs: tuple[ScaleRun, ...] = ()  # if blocks restart within a matrix: see `fused`

    @property
    def tensors(self) -> list[StoredTensor]:
        grids = (self.codes, self.scales, self.zero_points)
        others = filter(None, (self.tensor_scale, self.groups))
        return [*(each.tensor for each in grids if isinstance(each, Matrices)), *others]


@dataclass(frozen=True, slots=True)
class Weight:
    """A tensor of the model, with what it takes to read its values."""

    tensor: StoredTensor  # with the name and shape that it has once it is decoded
    encoding: WeightEncoding
    scale: StoredTensor | None = None
    packing: WeightStorage | None = None  # None if it is stored plainly, as `tensor` and `scale` are
    possible_layouts: tuple[str, ...] = ()  # of a fused weight's scales, if it is not known which it has

    @property
    def is_real(self) -> bool:
        """Whether it holds real numbers, as opposed to indices or masks."""
        return self.scale is not None or self.tensor.dtype in FLOATS + FLOAT8S

    @property
    def stored(self) -> StoredTensor:
        """The tensor of the file that holds its codes."""
        return self.packing.codes.tensor if self.packing else self.tensor

    @property
    def chip_dtype(self) -> str:
        """The dtype that a chip must support. For packed integers it is that of their words."""
        return self.stored.dtype if self.encoding.element in ("int4", "int8") else self.encoding.element

    @property
    def storage(self) -> WeightStorage:
        """Where its parts lie. The weight must be a matrix, or a stack of them."""
        if self.packing:
            return self.packing
        rows, columns = self.tensor.shape[-2:]
        block = self.encoding.block
        scales = None
        if self.scale and block:
            scales = Matrices(self.scale, *block.grid(rows, columns))
        return WeightStorage(rows, columns, matrices(self.tensor), self.encoding.element, scales)

    def transposed(self) -> "Weight":
        """The same weight, read by columns. It must be stored plainly."""
        plain, block = self.storage, self.encoding.block
        codes, scales = plain.codes.transposed(), plain.scales and plain.scales.transposed()
        storage = WeightStorage(
            plain.columns, plain.rows, codes, plain.code_dtype, scales, is_weight_transposed=True
        )
        return replace(
            self, encoding=replace(self.encoding, block=block and block.transposed()), packing=storage
        )


def packed_weight(name: str, encoding: WeightEncoding, storage: WeightStorage) -> Weight:
    """Makes a weight from a storage, after checking that the shapes of its parts agree."""
    codes, scales, block = storage.codes.tensor, storage.scales, encoding.block
    assert scales and block
    stack, grid = codes.shape[:-2], block.grid(storage.rows, storage.columns)
    if storage.codes.rows_in_word and stack:
        raise CheckpointError(f"{codes} is not a matrix. Download the model again.")
    for part in (scales, storage.zero_points):
        if isinstance(part, Matrices):
            height = -(-grid[0] // (len(part.rows_in_word) or 1))
            check_shape(part.tensor, (*stack, *replace(part, height=height, width=grid[1]).stored_shape))
    if storage.tensor_scale:
        require_dtype(storage.tensor_scale, *FLOATS)
        if storage.tensor_scale.elements != 1:
            check_shape(storage.tensor_scale, stack)
    if storage.groups:
        require_dtype(storage.groups, "int32")
        check_shape(storage.groups, (storage.columns,))
    matrix = (
        (storage.columns, storage.rows) if storage.is_weight_transposed else (storage.rows, storage.columns)
    )
    return Weight(replace(codes, name=name, shape=(*stack, *matrix)), encoding, scales.tensor, storage)


def check_grid(tensor: StoredTensor, scale: StoredTensor, block: BlockShape) -> None:
    """Refuses scales that are not one for each block of an unpacked tensor."""
    if block == PER_TENSOR and scale.elements == 1:
        return
    if len(tensor.shape) < 2:
        raise CheckpointError(f"{tensor} has the scale {quote(scale.name)} but is not a matrix.")
    check_shape(scale, (*tensor.shape[:-2], *block.grid(*tensor.shape[-2:])))


def check_shape(tensor: StoredTensor, expected: tuple[int, ...]) -> None:
    if not has_shape(tensor, expected):
        raise CheckpointError(
            f"{tensor} has the shape {list(tensor.shape)}, but the config implies {list(expected)} "
            "for its weight. Restore the config that belongs to these weights."
        )


def has_shape(tensor: StoredTensor, expected: tuple[int, ...]) -> bool:
    """Whether a tensor has a shape, apart from added or dropped axes of length 1.

    [N] matches [N, 1]. [1, N] does not, since it has a scale for each column.
    """
    is_reshaped = len(tensor.shape) != len(expected) and _squeezed(tensor.shape) == _squeezed(expected)
    return tensor.shape == expected or is_reshaped


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def require_dtype(tensor: StoredTensor, *dtypes: str) -> None:
    if tensor.dtype not in dtypes:
        raise CheckpointError(
            f"{tensor} is {tensor.dtype}, where its scheme has {' or '.join(dtypes)}. "
            "Restore the config that belongs to these weights."
        )
