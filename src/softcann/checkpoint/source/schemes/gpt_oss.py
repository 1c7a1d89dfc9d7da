"""MXFP4 as gpt-oss stores it.

X_blocks   uint8 [experts, N, K/32, 16]   pairs of E2M1 codes
X_scales   uint8 [experts, N, K/32]       exponents
X          floats [experts, K, N]         the decoded weight, as loaders expect it
"""

from collections.abc import Iterator
from dataclasses import replace

from softcann.checkpoint.errors import CheckpointError
from softcann.checkpoint.formats import PER_32
from softcann.checkpoint.source.json_files import Json
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.schemes.common import EXPONENTS, FP4, SourceScheme, fp4_weight, sibling
from softcann.checkpoint.source.storage import Weight, require_dtype

_BLOCK_BYTES = 16


def parse(settings: Json, origin: str) -> SourceScheme:
    return SourceScheme("MXFP4", (FP4,), find=_weights)


def _weights(model: Model) -> Iterator[Weight]:
    for stored_name, blocks in model.tensors.items():
        if not stored_name.endswith("_blocks") or blocks.dtype != "uint8":
            continue
        if len(blocks.shape) != 4 or blocks.shape[-1] != _BLOCK_BYTES:
            raise CheckpointError(
                f"{blocks} has the shape {list(blocks.shape)}, where MXFP4 has [experts, rows, blocks, "
                f"{_BLOCK_BYTES}]. Download the model again."
            )
        name, (experts, rows, count, _) = stored_name.removesuffix("_blocks"), blocks.shape
        scale = sibling(model, blocks, f"{name}_scales")
        require_dtype(scale, *EXPONENTS)
        weight = fp4_weight(name, replace(blocks, shape=(experts, rows, count * _BLOCK_BYTES)), scale, PER_32)
        transposed = replace(weight.tensor, shape=(experts, count * 32, rows))
        yield replace(weight, tensor=transposed, packing=replace(weight.storage, is_weight_transposed=True))
