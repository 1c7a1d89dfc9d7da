"""compressed-tensors, which describes groups of layers, each with a scheme of its own.

8 bits        weight [N, K], weight_scale
packed INT    weight_packed int32 [N, K * bits / 32], unsigned, with weight_shape and weight_scale.
              Zero points, if any, are packed down the rows. Else they are half the range.
FP4           weight_packed uint8 [N, K / 2], weight_scale. NVFP4 divides it by weight_global_scale.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from softcann.checkpoint.container import StoredTensor
from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.formats import FLOAT8S, FLOATS, PER_ROW, PER_TENSOR, BlockShape, WeightEncoding
from softcann.checkpoint.layers.names import leaf_of, module_of
from softcann.checkpoint.source.fused import WHOLE
from softcann.checkpoint.source.json_files import Json
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.schemes.common import (
    EXPONENTS,
    FP4,
    SourceScheme,
    WeightSpec,
    bits_of,
    block_of,
    fp4_weight,
    read_small,
    require_matrix,
    sibling,
    unsupported,
)
from softcann.checkpoint.source.storage import (
    Matrices,
    Weight,
    WeightStorage,
    check_shape,
    matrices,
    packed_weight,
    require_dtype,
)

# A target that mentions experts and matches nothing. `plan.description` says why.
NO_EXPERTS = "re:(?!)experts"
_UNPACKED = ("float-quantized", "int-quantized", "naive-quantized", "mxfp8-quantized", "dense", "fakequant")
# Each format's kinds of weights, with what they are called.
_FORMATS = {name: {("int", 8): "INT8", ("float", 8): "FP8"} for name in _UNPACKED} | {
    "pack-quantized": {("int", 4): "INT4", ("int", 8): "W8A16"},
    "nvfp4-pack-quantized": {("float", 4): "NVFP4"},
    "mxfp4-pack-quantized": {("float", 4): "MXFP4"},
}
_ELEMENTS = {"INT8": ("int8",), "FP8": FLOAT8S, "NVFP4": (FP4,), "MXFP4": (FP4,)}


@dataclass(frozen=True)
class _Group:
    """One of the config's `config_groups`."""

    kind: str
    block: BlockShape
    bits: int
    is_symmetric: bool
    is_packed: bool


_Matcher = Callable[[str], _Group | None]


def parse(settings: Json, origin: str) -> SourceScheme:
    if settings.get("transform_config"):
        raise unsupported(origin, "compressed-tensors with transforms (rotated weights)")
    if (sparse := (settings.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise unsupported(origin, f"the compressed-tensors sparsity format {quote(sparse)}")
    groups = [
        (_group(group["weights"], group.get("format") or settings["format"], origin), group["targets"])
        for group in weight_groups(settings)
    ]
    plain = _matcher([(group, targets) for group, targets in groups if not group.is_packed])
    packed = _matcher([(group, targets) for group, targets in groups if group.is_packed])

    def spec_of(module: str) -> WeightSpec | None:
        group = plain(module)
        return WeightSpec(_ELEMENTS[group.kind], group.block) if group else None

    kinds = sorted({group.kind for group, _ in groups})
    return SourceScheme(
        f"compressed-tensors {' and '.join(kinds)}".strip(),
        tuple({element: None for kind in kinds for element in _ELEMENTS.get(kind, ("int32",))}),
        spec_of,
        partial(_packed_weights, packed),
        # Older releases wrote "frozen" for compressed weights and for dense ones, so the tensors decide.
        allows_dense=settings.get("quantization_status", "compressed") != "compressed",
        fused_layout=WHOLE,
    )


def weight_groups(settings: Json) -> list[Json]:
    """The config's groups that quantise weights. Others quantise only activations, or match no module."""
    groups = (settings.get("config_groups") or {}).values()
    return [
        group for group in groups if group.get("weights") is not None and group["targets"] != [NO_EXPERTS]
    ]


def _group(weights: Json, format: str, origin: str) -> _Group:
    number, bits = weights.get("type", "int"), bits_of(weights.get("num_bits", 8))
    if (kind := _FORMATS.get(format, {}).get((number, bits))) is None:
        raise unsupported(
            origin, f"compressed-tensors {quote(format)} with {quote(f'{number}{bits}')} weights"
        )
    is_symmetric, strategy = weights.get("symmetric", True) is True, weights["strategy"]
    if not is_symmetric and not (format == "pack-quantized" and strategy in ("group", "channel")):
        raise unsupported(origin, f"asymmetric compressed-tensors weights (zero points) in {quote(format)}")
    if strategy in ("tensor", "channel"):
        block = PER_TENSOR if strategy == "tensor" else PER_ROW
    elif strategy == "block":
        size = weights["block_structure"]  # older releases wrote "128x128"
        block = block_of([*map(int, size.split("x"))] if isinstance(size, str) else size)
    elif strategy == ("tensor_group" if kind == "NVFP4" else "group"):
        block = block_of([1, weights["group_size"]])
    else:
        raise unsupported(origin, f"the compressed-tensors strategy {quote(strategy)}")
    return _Group(kind, block, int(bits), is_symmetric, format not in _UNPACKED)


def _matcher(groups: list[tuple[_Group, list[str]]]) -> _Matcher:
    """A function that finds a module's group: by name, then by pattern, then by class."""
    targets = [(target, group) for group, names in groups for target in names]
    by_name = {target: group for target, group in targets if not target.startswith("re:")}
    by_pattern = [(re.compile(target[3:]), group) for target, group in targets if target.startswith("re:")]
    # Targets may name classes or a loader's modules, which no tensor's name matches. A lone group gets those.
    fallback = groups[0][0] if len({group for group, _ in groups}) == 1 else by_name.get("Linear")

    def group_of(module: str) -> _Group | None:
        matches = (group for pattern, group in by_pattern if pattern.match(module))
        return by_name.get(module) or next(matches, fallback)

    return group_of


def _packed_weights(group_of: _Matcher, model: Model) -> Iterator[Weight | StoredTensor]:
    for name, codes in model.tensors.items():
        if leaf_of(name) != "weight_packed":
            continue
        if (group := group_of(module_of(name))) is None:
            raise CheckpointError(f"{codes} is packed, but no group of the quantization_config says how.")
        weight = name.removesuffix("_packed")
        scale = sibling(model, codes, f"{weight}_scale")
        if shape := model.tensors.get(f"{weight}_shape"):
            yield shape
        if group.kind == "NVFP4":
            require_dtype(scale, "float8_e4m3fn", *FLOATS)
            divisor = sibling(model, codes, f"{weight}_global_scale")
            yield fp4_weight(weight, codes, scale, group.block, divisor, divides=True)
        elif group.kind == "MXFP4":
            require_dtype(scale, *EXPONENTS)
            yield fp4_weight(weight, codes, scale, group.block)
        else:
            yield _integers(model, weight, codes, scale, group)


def _integers(model: Model, name: str, codes: StoredTensor, scale: StoredTensor, group: _Group) -> Weight:
    """A weight of INT4 or INT8 codes that are packed into int32 words."""
    require_matrix(codes, "int32")
    require_dtype(scale, *FLOATS)
    words, per_word = matrices(codes), 32 // group.bits
    rows, columns = words.height, words.width * per_word
    if model.has_data and (shape := model.tensors.get(f"{name}_shape")):  # a row's last word may be padded
        require_dtype(shape, "int64", "int32")
        *others, columns = np.frombuffer(read_small(shape), shape.dtype).tolist() or [0]
        check_shape(codes, (*others, -(-columns // per_word)))
    height, width = group.block.grid(rows, columns)
    zero_points: Matrices | int = 1 << (group.bits - 1)
    if not group.is_symmetric:
        stored = sibling(model, codes, f"{name}_zero_point")
        if stored.dtype != "int32":
            raise unsupported(
                str(stored), "packed compressed-tensors weights whose zero points are not packed"
            )
        zero_points = Matrices(stored, -(-height // per_word), width, rows_in_word=tuple(range(per_word)))
    scales, groups = Matrices(scale, height, width), model.tensors.get(f"{name}_g_idx")
    storage = WeightStorage(rows, columns, words, f"uint{group.bits}", scales, zero_points, groups=groups)
    return packed_weight(name, WeightEncoding(f"int{group.bits}", group.block, scale.dtype), storage)
