"""Lists a folder's files, and tells from their names which are weights and which are copies of them."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from softcann.checkpoint.errors import CheckpointError, quote

CONFIG = "config.json"
PARAMS = "params.json"  # the config of Mistral's own layout
ASCEND_DESCRIPTION = "quant_model_description.json"
# Tools that describe their scheme in a file of their own, and may leave config.json looking unquantised.
DESCRIPTION_FILES = {
    ASCEND_DESCRIPTION: "ascend",
    "hf_quant_config.json": "modelopt",
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
    "quantization_map.json": "quanto",
}
MAX_FOLDER_DEPTH = 64
LOADED_STEMS = ("model", "diffusion_pytorch_model")  # what transformers and diffusers look for

_PIPELINE_INDEXES = ("model_index.json", "modular_model_index.json")
# Files that make a folder one model, although all its weights are in subfolders.
_DESCRIPTIONS = (*_PIPELINE_INDEXES, CONFIG, "configuration.json", "modules.json")
_BOOKKEEPING = (".git", ".cache")
# Any other word could name a piece of the model, as in model.vision.safetensors.
_VARIANT = r"(?:b?f|fp|b?float|int)[0-9]+\w*|(?:non[_-]?)?ema"
# model-00001-of-00002.safetensors and model.safetensors.index.json, each with a variant in either place.
# Some publishers write model.safetensors-00001-of-00002.safetensors.
_SAFETENSORS = re.compile(
    rf"(?:(?P<loaded>{'|'.join(LOADED_STEMS)})(?:\.safetensors|\.(?P<variant>{_VARIANT}))?|(?P<stem>[^.].*?))"
    r"(?:-(?P<number>[0-9]{1,6})-of-(?P<count>[0-9]{1,6})(?:\.(?P<shard_variant>[^.]+))?)?"
    r"\.safetensors(?P<index>\.index(?:\.(?P<index_variant>[^.]+))?\.json)?",
    re.DOTALL,
)
_OTHER_FORMAT = re.compile(
    r"[^.].*\.(pt|pth|ckpt|h5|msgpack|gguf|onnx|onnx_data|ot|tflite)|(\w+_)?model\b.*\.bin", re.DOTALL
)
_TRAINING_STATE = re.compile(r"(optimizer|scheduler|scaler|rng_state)\w*\.(pt|pth|bin)")
# The names under which other libraries keep a whole model.
_WHOLE_MODEL = re.compile(
    r"((diffusion_)?(pytorch|tf|flax|rust|openvino)_model\b.*|model)\.(bin|pt|pth|ckpt|h5|msgpack|ot|onnx|xml).*"
    r"|consolidated\b.*\.(safetensors|pth)\b.*|.*\.(gguf|tflite)"
)
_FOLDER_OF_COPIES = re.compile(r"(checkpoint-\d+|original|onnx|openvino|coreml|metal)/")


@dataclass(frozen=True)
class WeightName:
    """The parsed name of a safetensors file or index. One set's files share a folder, stem and variant."""

    folder: str  # empty, or with a closing slash
    stem: str
    variant: str  # such as "fp16", or empty
    shard_count: int  # 0 unless the file is a numbered shard
    is_index: bool

    @property
    def weight_set(self) -> tuple[str, str, str]:
        return self.folder, self.stem, self.variant


def parse_weight_name(name: str) -> WeightName | None:
    """Parses a file's name. None for other files, and for the hidden "._NAME" that macOS leaves."""
    match = _SAFETENSORS.fullmatch(PurePosixPath(name).name)
    if match is None:
        return None
    variant = match["variant"] or match["shard_variant"] or match["index_variant"] or ""
    stem = match["loaded"] or match["stem"]
    return WeightName(folder_of(name), stem, variant, int(match["count"] or 0), bool(match["index"]))


def sibling_shards(name: str) -> Iterator[str]:
    """The names of all the shards that a numbered shard says there are."""
    folder = folder_of(name)
    match = _SAFETENSORS.fullmatch(name.removeprefix(folder))
    assert match is not None
    start, end = match.string[: match.start("number")], match.string[match.end("number") :]
    first = 0 if int(match["number"]) == 0 else 1  # gpt-oss counts from 0 up to the count
    for number in range(first, int(match["count"]) + 1):
        yield f"{folder}{start}{number:0{len(match['number'])}}{end}"


def folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def is_other_format(name: str) -> bool:
    """Whether a file holds weights in a format that is not read."""
    base = PurePosixPath(name).name
    return bool(_OTHER_FORMAT.fullmatch(base)) and not _TRAINING_STATE.fullmatch(base)


def find_copies(names: Collection[str]) -> set[str]:
    """The files that repeat a model's weights: variants, other formats and earlier checkpoints.

    Beside a rewritten config they would load with wrong values, so they are left out.
    """
    weights = {name: parsed for name in names if (parsed := parse_weight_name(name))}
    variants: dict[str, set[str]] = defaultdict(set)
    for parsed in weights.values():
        if parsed.stem in LOADED_STEMS and not parsed.is_index:
            variants[parsed.folder].add(parsed.variant)
    is_pipeline = bool(variants.keys() - {""}) and any(name in names for name in _PIPELINE_INDEXES)
    has_whole_model = is_pipeline or "" in variants

    def is_copy(name: str) -> bool:
        folder, parsed = folder_of(name), weights.get(name)
        if has_whole_model and _FOLDER_OF_COPIES.match(name):
            return True
        if is_pipeline and not folder:  # the components again, in a single file
            return parsed is not None or is_other_format(name)
        if folder not in variants:
            return False
        if parsed and parsed.stem in LOADED_STEMS:
            return parsed.variant != min(variants[folder])  # the plain files sort first
        return _WHOLE_MODEL.fullmatch(name.removeprefix(folder)) is not None

    return set(filter(is_copy, names))


def may_be_model(folder: Path) -> bool:
    """Whether a folder is a model's, as opposed to one that merely has a model somewhere below it."""
    return any(parse_weight_name(child.name) or child.name in _DESCRIPTIONS for child in folder.iterdir())


def list_files(folder: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """The names of the files under a folder, with links followed and version control's files skipped."""
    real = Path(os.path.realpath(folder))
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):
        raise CheckpointError(f"{quote(folder)} links to a folder that contains it. Remove the link.")
    if len(ancestors) > MAX_FOLDER_DEPTH:
        raise CheckpointError(f"{quote(folder)} lies over the limit of {MAX_FOLDER_DEPTH} folders deep.")
    for child in sorted(folder.iterdir()):
        if child.name in _BOOKKEEPING:
            continue
        if child.is_dir():
            yield from list_files(child, f"{prefix}{child.name}/", (*ancestors, real))
        else:
            yield prefix + child.name


def require_file(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise CheckpointError(
            f"{quote(path)} is a broken link to {quote(path.readlink())}. Download it again, or remove it."
        )
    if not path.is_file():
        raise CheckpointError(f"{quote(path)} is not a regular file. Replace it with one, or remove it.")
