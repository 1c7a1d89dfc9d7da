"""GPTQ and AWQ: unsigned codes in 32-bit words, with every matrix transposed.

GPTQ   qweight [K * bits / 32, N], qzeros [groups, N * bits / 32], scales [groups, N], g_idx [K]
AWQ    qweight [K, N / 8], qzeros [groups, N / 8], scales [groups, N]
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from softcann.checkpoint.container import StoredTensor
from softcann.checkpoint.errors import quote
from softcann.checkpoint.formats import FLOATS, PER_ROW, BlockShape, WeightEncoding
from softcann.checkpoint.layers.names import is_conv1d, leaf_of
from softcann.checkpoint.source.json_files import Json
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.schemes.common import (
    SourceScheme,
    bits_of,
    block_of,
    require_matrix,
    sibling,
    unsupported,
)
from softcann.checkpoint.source.storage import Weight, WeightStorage, matrices, packed_weight

_AWQ_ROWS = (0, 2, 4, 6, 1, 3, 5, 7)  # the row of each field of a word, from the low bits up
_ONE_IN_EACH_FIELD = {4: 0x11111111, 8: 0x01010101}
_GPTQ_BITS = (4, 8)


def parse_gptq(settings: Json, origin: str) -> SourceScheme:
    layout = str(settings.get("checkpoint_format") or settings.get("format") or "gptq").lower()
    if layout not in ("gptq", "gptq_v2") or settings.get("is_marlin_format"):
        raise unsupported(origin, f"GPTQ repacked for one kernel ({quote(layout)})")
    if bits_of(settings["bits"]) not in _GPTQ_BITS:
        raise unsupported(origin, f"GPTQ with {quote(str(settings['bits']))} bits")
    block = _group_block(settings.get("group_size", -1))
    # A "dynamic" config gives some layers settings of their own, which their shapes show.
    find = partial(_gptq_weights, None if settings.get("dynamic") else block, layout == "gptq")
    return SourceScheme("GPTQ", ("int32",), find=find)


def parse_awq(settings: Json, origin: str) -> SourceScheme:
    layout = str(settings.get("version") or settings.get("format") or "gemm").lower()
    bits = bits_of(settings.get("bits", settings.get("w_bit", 4)))
    if layout != "gemm" or bits != 4 or settings.get("backend") == "llm-awq":
        raise unsupported(origin, f"AWQ in another layout than 4-bit GEMM ({quote(f'{bits}-bit {layout}')})")
    block = _group_block(settings.get("group_size", settings.get("q_group_size", 128)))
    return SourceScheme("AWQ", ("int32",), find=partial(_awq_weights, block))


def _group_block(size: Any) -> BlockShape:
    return PER_ROW if size == -1 else block_of([1, size])


def _layers(model: Model) -> Iterator[tuple[str, StoredTensor, StoredTensor, StoredTensor]]:
    """Each quantised layer's name with a closing dot, its codes, its zero points and its scales."""
    for name, codes in model.tensors.items():
        if leaf_of(name) == "qweight":
            prefix = name.removesuffix("qweight")
            zeros, scales = (sibling(model, codes, prefix + leaf) for leaf in ("qzeros", "scales"))
            require_matrix(codes, "int32")
            require_matrix(zeros, "int32")
            require_matrix(scales, *FLOATS)
            yield prefix, codes, zeros, scales
        elif name.endswith(".scales") and name.removesuffix("scales") + "qweight" not in model.tensors:
            raise unsupported(str(codes), "a scale outside the weights, such as AWQ's scaled activations")


def _gptq_weights(block: BlockShape | None, is_first_version: bool, model: Model) -> Iterator[Weight]:
    for prefix, codes, zeros, scales in _layers(model):
        words, grid = matrices(codes, is_transposed=True), matrices(scales, is_transposed=True)
        bits = 32 * zeros.shape[-1] / max(words.height, 1)
        if bits not in _GPTQ_BITS:
            raise unsupported(str(codes), f"GPTQ with {bits:g} bits")
        per_word = 32 // int(bits)
        columns = words.width * per_word
        # Version 1 stores each zero point less one. As in GPTQModel, one addition to a word undoes that.
        ones = _ONE_IN_EACH_FIELD[int(bits)] if is_first_version else 0
        zero_points = replace(matrices(zeros, True), rows_in_word=tuple(range(per_word)), word_offset=ones)
        groups = model.tensors.get(f"{prefix}g_idx")
        storage = WeightStorage(
            words.height, columns, words, f"uint{bits:g}", grid, zero_points, groups=groups
        )
        storage = replace(storage, is_weight_transposed=is_conv1d(prefix, model.config))
        own_block = block or BlockShape(1, max(columns // max(grid.width, 1), 1))
        yield packed_weight(
            f"{prefix}weight", WeightEncoding(f"int{bits:g}", own_block, scales.dtype), storage
        )


def _awq_weights(block: BlockShape, model: Model) -> Iterator[Weight]:
    for prefix, codes, zeros, scales in _layers(model):
        words, zero_points = (
            replace(matrices(each, True), rows_in_word=_AWQ_ROWS) for each in (codes, zeros)
        )
        rows = words.height * len(_AWQ_ROWS)
        storage = WeightStorage(rows, words.width, words, "uint8", matrices(scales, True), zero_points)
        yield packed_weight(f"{prefix}weight", WeightEncoding("int4", block, scales.dtype), storage)
