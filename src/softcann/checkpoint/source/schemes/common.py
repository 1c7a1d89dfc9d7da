"""The types and checks that all the schemes' parsers share."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from softcann.checkpoint.container import StoredTensor
from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.formats import FLOATS, BlockShape, WeightEncoding
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.storage import (
    Matrices,
    Weight,
    WeightStorage,
    matrices,
    packed_weight,
    require_dtype,
)

MAX_DESCRIPTION_BYTES = 1 << 24
FP4 = "float4_e2m1"
NVFP4_BLOCK = BlockShape(1, 16)
EXPONENTS = ("uint8", "float8_e8m0")


class UnreadScheme(CheckpointError):
    """Raised for a checkpoint that is intact, but in a scheme that softcann does not read."""

    scheme = ""


def unsupported(origin: str, scheme: str) -> UnreadScheme:
    error = UnreadScheme(
        f"{origin} uses {scheme}, which softcann does not read. Start from a release of the model in floats, "
        "FP8, INT8, MXFP4, NVFP4, packed INT4, AWQ or GPTQ."
    )
    error.scheme = scheme
    return error


@dataclass(frozen=True)
class WeightSpec:
    """The element dtypes and the block that a scheme prescribes for an unpacked weight."""

    elements: tuple[str, ...]
    block: BlockShape


@dataclass(frozen=True)
class SourceScheme:
    """The quantisation scheme of a source model, parsed from its config."""

    name: str
    elements: tuple[str, ...]  # the dtypes that its weights may have
    # Gives the spec of an unpacked weight from its module's name, or None if the scheme does not cover it.
    spec_of: Callable[[str], WeightSpec | None] = lambda module: None
    # Finds the weights that the scheme stores in its own way, and any tensors that are dropped with it.
    find: Callable[[Model], Iterable[Weight | StoredTensor]] = lambda model: ()
    allows_dense: bool = False  # whether a weight may still be in floats, beside a scale not yet applied
    fused_layout: str | None = None  # of the scales of fused weights, if all its writers use one


def block_of(size: Any) -> BlockShape:
    """The block for a config's [rows, columns]. Raises `ValueError` for anything else."""
    match size:
        case [int() | float(), int() | float()] if all(0 < n < 2**31 and n % 1 == 0 for n in size):
            return BlockShape(*map(int, size))
    raise ValueError(f"a block size must be two positive integers, not {json.dumps(size)}")


def bits_of(value: Any) -> Any:
    """A config's number of bits. Raises `ValueError` unless it is a number."""
    if not isinstance(value, int | float):
        raise ValueError(f"the bits must be a number, not {json.dumps(value)}")
    return value


def sibling(model: Model, tensor: StoredTensor, name: str) -> StoredTensor:
    """The tensor `name`, which `tensor` needs. Raises `CheckpointError` if it is missing."""
    if name not in model.tensors:
        raise CheckpointError(
            f"{tensor} is quantised, and {quote(name)} is missing. Download all of the model again."
        )
    return model.tensors[name]


def require_matrix(tensor: StoredTensor, *dtypes: str) -> None:
    require_dtype(tensor, *dtypes)
    if len(tensor.shape) < 2:
        raise CheckpointError(f"{tensor} is quantised but is not a matrix. Download the model again.")


def read_small(tensor: StoredTensor) -> bytes:
    """The bytes of a tensor that describes others, within a limit."""
    if tensor.size_bytes > MAX_DESCRIPTION_BYTES:
        raise CheckpointError(f"{tensor} is over the limit of {MAX_DESCRIPTION_BYTES:,} bytes for its role.")
    return tensor.read()


def scale_dtype(scale: StoredTensor) -> str:
    """The dtype of a scale's values. A scale that is stored as uint8 is an E8M0 exponent."""
    if scale.dtype not in (*FLOATS, *EXPONENTS, "float8_e4m3fn"):
        raise unsupported(str(scale), f"{scale.dtype} for a scale")
    return "float8_e8m0" if scale.dtype in EXPONENTS else scale.dtype


def fp4_weight(
    name: str,
    codes: StoredTensor,
    scale: StoredTensor,
    block: BlockShape,
    tensor_scale: StoredTensor | None = None,
    *,
    divides: bool = False,
    is_transposed: bool = False,
) -> Weight:
    """A weight of E2M1 codes, two to a byte along each row, or down each column if `is_transposed`."""
    if codes.dtype == FP4 and codes.shape and codes.shape[-1] % 2 == 0:  # such a shape counts codes
        require_matrix(codes, FP4)
        words = Matrices(codes, codes.shape[-2], codes.shape[-1] // 2)
    else:
        require_matrix(codes, "uint8", "int8")
        words = matrices(codes, is_transposed)
    rows, columns = words.height, 2 * words.width
    scales = Matrices(scale, *block.grid(rows, columns), is_transposed)
    storage = WeightStorage(rows, columns, words, FP4, scales, tensor_scale=tensor_scale, divides=divides)
    encoding = WeightEncoding(FP4, block, scale_dtype(scale))
    return packed_weight(name, encoding, replace(storage, is_weight_transposed=is_transposed))
