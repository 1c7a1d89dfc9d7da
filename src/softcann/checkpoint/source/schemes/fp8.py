"""The schemes that a block size describes: block FP8, MXFP8, Mistral's FP8 and per-row HiFloat8."""

from collections.abc import Iterator

from softcann.checkpoint.errors import quote
from softcann.checkpoint.formats import FLOAT8S, PER_32, PER_ROW, PER_TENSOR, BlockShape
from softcann.checkpoint.layers.names import leaf_of, module_of
from softcann.checkpoint.source.json_files import Json
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.schemes.common import (
    FP4,
    NVFP4_BLOCK,
    SourceScheme,
    WeightSpec,
    block_of,
    fp4_weight,
    sibling,
    unsupported,
)
from softcann.checkpoint.source.storage import Weight, require_dtype


def parse(settings: Json, origin: str) -> SourceScheme:
    if settings.get("expert_dtype", "fp8") not in ("fp8", "fp4"):
        raise unsupported(origin, f"experts in {quote(str(settings['expert_dtype']))}")
    size = settings.get("weight_block_size")
    if size is None:
        return _uniform("per-tensor FP8", FLOAT8S, PER_TENSOR)
    spec_of = WeightSpec(FLOAT8S, block_of(size))
    return SourceScheme("block FP8", FLOAT8S, lambda module: spec_of, _fp4_experts)


def parse_mxfp8(settings: Json, origin: str) -> SourceScheme:
    size = settings.get("weight_block_size")
    return _uniform("MXFP8", FLOAT8S, PER_32 if size is None else block_of(size))


def parse_mistral(settings: Json, origin: str) -> SourceScheme:
    if settings["qformat_weight"] != "fp8_e4m3":
        raise unsupported(origin, f"Mistral's qformat_weight {quote(str(settings['qformat_weight']))}")
    match settings.get("qscheme_weight") or "TENSOR":
        case "TENSOR":
            return _uniform("per-tensor FP8", FLOAT8S, PER_TENSOR)
        case "BLOCK":
            size = [settings["block_size_out"], settings["block_size_in"]]
            return _uniform("block FP8", FLOAT8S, block_of(size))
    raise unsupported(origin, f"Mistral's qscheme_weight {quote(str(settings['qscheme_weight']))}")


def parse_hifloat8(settings: Json, origin: str) -> SourceScheme:
    return _uniform("per-row HiFloat8", ("hifloat8",), PER_ROW)


def _uniform(name: str, elements: tuple[str, ...], block: BlockShape) -> SourceScheme:
    return SourceScheme(name, elements, lambda module: WeightSpec(elements, block))


def _fp4_experts(model: Model) -> Iterator[Weight]:
    """The FP4 experts of a model that declares block FP8, which only their scales give away.

    DeepSeek-V4 and MiMo-V2 have MXFP4. ModelOpt's release of DeepSeek-V4 has NVFP4 too.
    """
    for name, codes in model.tensors.items():
        if codes.dtype in ("int8", "uint8", FP4) and leaf_of(name) == "weight" and len(codes.shape) == 2:
            if tensor_scale := model.tensors.get(f"{name}_scale_2"):
                block_scale = sibling(model, codes, f"{name}_scale")
                require_dtype(block_scale, "float8_e4m3fn")
                yield fp4_weight(name, codes, block_scale, NVFP4_BLOCK, tensor_scale)
                continue
            rows, columns = codes.shape[0], codes.shape[1] * (1 if codes.dtype == FP4 else 2)
            for leaf in ("scale", "weight_scale_inv", "weight_scale"):
                scale = model.tensors.get(f"{module_of(name)}.{leaf}")
                if scale and columns % 32 == 0 and scale.shape == (rows, columns // 32):
                    yield fp4_weight(name, codes, scale, PER_32)
                    break
