"""How values are stored: encodings, and the formats that the converter writes."""

import difflib
from dataclasses import dataclass

from softcann.checkpoint.errors import CheckpointError, quote
from softcann.dtypes import DTypeLike, resolve
from softcann.quantisation import SCHEMES, Scheme

FLOATS = ("float16", "bfloat16", "float32", "float64")
FLOAT8S = ("float8_e4m3fn", "float8_e5m2")
HIFLOAT8_LARGEST = 32768.0


@dataclass(frozen=True, slots=True)
class BlockShape:
    """The size of a block: how many rows and columns share one scale. None is the whole axis."""

    rows: int | None
    columns: int | None

    def grid(self, rows: int, columns: int) -> tuple[int, int]:
        """The shape of a matrix's scales. Blocks at the edges may be short."""
        return -(-rows // self.rows) if self.rows else 1, -(-columns // self.columns) if self.columns else 1

    def transposed(self) -> "BlockShape":
        return BlockShape(self.columns, self.rows)


PER_TENSOR = BlockShape(None, None)
PER_ROW = BlockShape(1, None)
PER_32 = BlockShape(1, 32)


@dataclass(frozen=True, slots=True)
class WeightEncoding:
    """How a weight is stored: the dtype of its elements and, if it has scales, their block and dtype."""

    element: str
    block: BlockShape | None = None
    scale: str = "float32"


def stored_dtype(dtype: str) -> str:
    """The dtype that a file gives these values. It is uint8 for those that loaders have no name for."""
    return "uint8" if dtype in ("hifloat8", "float8_e8m0") else dtype


@dataclass(frozen=True, slots=True)
class TargetFormat:
    """A format that the converter writes: a value of `--to`."""

    name: str
    encoding: WeightEncoding
    scheme: Scheme | None = None  # how the scales and the codes are chosen
    scale_suffix: str = "_scale"
    label: str = ""  # its name in a quant_model_description.json, if that describes it

    @property
    def is_quantised(self) -> bool:
        return self.encoding.block is not None

    @property
    def is_compressed_tensors(self) -> bool:
        """Whether a compressed-tensors config describes it."""
        return self.name in ("int8", "fp8") and not self.label

    @property
    def has_offsets(self) -> bool:
        """Whether a `weight_offset` of zeros is written beside each scale, as vllm-ascend expects."""
        return bool(self.label) and self.encoding.block == PER_ROW


def _quantised(name: str, scale_suffix: str = "_scale") -> TargetFormat:
    scheme = SCHEMES[name]
    assert scheme.block is not None
    encoding = WeightEncoding(scheme.element.name, BlockShape(1, *scheme.block), scheme.scale.name)
    return TargetFormat(name, encoding, scheme, scale_suffix)


def float_format(dtype: str) -> TargetFormat:
    return TargetFormat(dtype, WeightEncoding(dtype))


FORMATS = {
    format.name: format
    for format in (
        *map(float_format, ("float32", "float16", "bfloat16")),
        _quantised("int8"),
        _quantised("fp8"),
        _quantised("mxfp8", "_scale_inv"),
        _quantised("hifloat8"),
    )
}
_SPELLINGS = {
    "float32": "fp32 f32 float",
    "float16": "fp16 f16 half",
    "bfloat16": "bf16",
    "int8": "i8 w8a8",
    "fp8": "float8 float8_e4m3fn float8_e4m3 fp8_e4m3 fp8_e4m3fn e4m3",
    "hifloat8": "hif8",
}
_BY_SPELLING = FORMATS | {other: FORMATS[name] for name, more in _SPELLINGS.items() for other in more.split()}


def find_format(name: DTypeLike) -> TargetFormat:
    """The format of this name, in any usual spelling, or of this dtype."""
    spelled = name.strip().lower().replace("-", "_") if isinstance(name, str) else resolve(name).name
    if spelled in _BY_SPELLING:
        return _BY_SPELLING[spelled]
    nearest = difflib.get_close_matches(spelled, _BY_SPELLING, 1)
    hint = f" Did you mean {_BY_SPELLING[nearest[0]].name}?" if nearest else ""
    raise CheckpointError(
        f"{quote(spelled)} is not a format that can be written: {', '.join(FORMATS)}.{hint}"
    )
