"""What every family of schemes gives the reader."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from softcann.checkpoint.container import Stored
from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.formats import FLOATS, Block, Encoding
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.storage import (
    Matrices,
    Storage,
    Weight,
    matrices,
    packed_weight,
    require_dtype,
)

MAX_DESCRIPTION_BYTES = 1 << 24
FP4 = "float4_e2m1"
NVFP4_BLOCK = Block(1, 16)
EXPONENTS = ("uint8", "float8_e8m0")


class UnreadScheme(CheckpointError):
    """A checkpoint is in a scheme that is not read, as opposed to damaged."""

    scheme = ""


def unsupported(origin: str, scheme: str) -> UnreadScheme:
    error = UnreadScheme(
        f"{origin} uses {scheme}, which softcann does not read. Start from a release of the model in floats, "
        "FP8, INT8, MXFP4, NVFP4, packed INT4, AWQ or GPTQ."
    )
    error.scheme = scheme
    return error


@dataclass(frozen=True)
class Promise:
    """What a scheme says of a quantised weight that is stored plainly, beside its scale."""

    elements: tuple[str, ...]
    block: Block


@dataclass(frozen=True)
class Scheme:
    """A declared quantisation."""

    name: str
    elements: tuple[str, ...]  # the dtypes that its weights may have
    # Takes a module's name. None means that it is not covered.
    promise: Callable[[str], Promise | None] = lambda module: None
    # The weights that it stores in a way of its own, and the tensors that only it has a use for.
    find: Callable[[Model], Iterable[Weight | Stored]] = lambda model: ()
    allows_dense: bool = False  # whether a weight may still be in floats, beside a scale not yet applied
    fused_layout: str | None = None  # of the scales of fused weights, if all its writers use one


def block_of(size: Any) -> Block:
    match size:
        case [int() | float(), int() | float()] if all(0 < n < 2**31 and n % 1 == 0 for n in size):
            return Block(*map(int, size))
    raise ValueError(f"a block size must be two positive integers, not {json.dumps(size)}")


def bits_of(value: Any) -> Any:
    """A config's number of bits. Raises `ValueError` unless it is a number."""
    if not isinstance(value, int | float):
        raise ValueError(f"the bits must be a number, not {json.dumps(value)}")
    return value


def sibling(model: Model, tensor: Stored, name: str) -> Stored:
    """A tensor without which another cannot be read."""
    if name not in model.tensors:
        raise CheckpointError(
            f"{tensor} is quantised, and {quote(name)} is missing. Download all of the model again."
        )
    return model.tensors[name]


def require_matrix(tensor: Stored, *dtypes: str) -> None:
    require_dtype(tensor, *dtypes)
    if len(tensor.shape) < 2:
        raise CheckpointError(f"{tensor} is quantised but is not a matrix. Download the model again.")


def read_small(tensor: Stored) -> bytes:
    if tensor.size_bytes > MAX_DESCRIPTION_BYTES:
        raise CheckpointError(f"{tensor} is over the limit of {MAX_DESCRIPTION_BYTES:,} bytes for its role.")
    return tensor.read()


def scale_dtype(scale: Stored) -> str:
    """The dtype of a scale's values. A byte is an exponent, not a number."""
    if scale.dtype not in (*FLOATS, *EXPONENTS, "float8_e4m3fn"):
        raise unsupported(str(scale), f"{scale.dtype} for a scale")
    return "float8_e8m0" if scale.dtype in EXPONENTS else scale.dtype


def fp4_weight(
    name: str,
    codes: Stored,
    scale: Stored,
    block: Block,
    tensor_scale: Stored | None = None,
    *,
    divides: bool = False,
    is_transposed: bool = False,
) -> Weight:
    """E2M1 codes in pairs along the rows. If the file has those matrices transposed, so has the weight."""
    if codes.dtype == FP4 and codes.shape and codes.shape[-1] % 2 == 0:  # such a shape counts codes
        require_matrix(codes, FP4)
        words = Matrices(codes, codes.shape[-2], codes.shape[-1] // 2)
    else:
        require_matrix(codes, "uint8", "int8")
        words = matrices(codes, is_transposed)
    rows, columns = words.height, 2 * words.width
    scales = Matrices(scale, *block.grid(rows, columns), is_transposed)
    storage = Storage(rows, columns, words, FP4, scales, tensor_scale=tensor_scale, divides=divides)
    encoding = Encoding(FP4, block, scale_dtype(scale))
    return packed_weight(name, encoding, replace(storage, is_turned=is_transposed))
