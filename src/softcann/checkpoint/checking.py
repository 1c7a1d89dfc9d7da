"""`check`: says from headers and configs whether a checkpoint fits a chip."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from softcann.checkpoint import serving
from softcann.checkpoint.errors import CheckpointError
from softcann.checkpoint.formats import FLOAT8S, FLOATS, WeightEncoding
from softcann.checkpoint.paths import PathLike, real
from softcann.checkpoint.plan import make_plan
from softcann.checkpoint.plan.configs import dtype_settings
from softcann.checkpoint.plan.options import ConversionOptions, make_options
from softcann.checkpoint.source.fused import ambiguity
from softcann.checkpoint.source.hub import is_hub_name, open_headers
from softcann.checkpoint.source.model import Model
from softcann.checkpoint.source.schemes.common import UnreadScheme
from softcann.checkpoint.source.schemes.declarations import find_declaration
from softcann.checkpoint.source.storage import Weight
from softcann.checkpoint.source.weights import Contents, read_contents, scheme_names
from softcann.chips import NO_CHIP, ChipLike, find_chip


@dataclass(frozen=True)
class RefusedTensor:
    """A tensor whose dtype the chip does not take."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    size_bytes: int


@dataclass(frozen=True)
class Remedy:
    """A conversion that makes the checkpoint fit, and the exact size of its result."""

    format: str
    output_bytes: int
    command: str


@dataclass(frozen=True)
class Check:
    """The outcome of `check`. The first remedy is the one that `convert(..., chip=chip)` applies."""

    source: Path
    chip: str
    source_format: str
    source_bytes: int
    tensor_count: int
    refused: list[RefusedTensor] = field(repr=False)
    remedies: list[Remedy]
    notes: list[str]
    refused_settings: list[str] = field(default_factory=list)  # where a config names a refused dtype
    unchecked: list[str] = field(default_factory=list)  # files of weights in a format that is not read
    unread: list[str] = field(default_factory=list)  # why `convert` refuses a scheme, and so has no remedy
    vllm_ascend: serving.Serving | None = None  # judges the scheme, and leaves the dtypes to `fits`

    @property
    def fits(self) -> bool:
        return not (self.refused or self.refused_settings or self.unchecked or self.unread)


def check(source: PathLike, chip: ChipLike) -> Check:
    """Finds what `chip` refuses in a file, a model folder or a model on the Hub. Reads no weights."""
    if find_chip(chip) is NO_CHIP:
        raise CheckpointError("Name the chip to check for, as in --chip 910B.")
    options = make_options(chip=chip)
    with open_headers(source) as checkpoint:
        unread: list[str] = []
        contents = [_contents(model, unread) for model in checkpoint.models]
        pairs = list(zip(checkpoint.models, contents, strict=True))
        refused = [tensor for model, each in pairs for tensor in _refused_tensors(model, each, options)]
        settings = [setting for model, each in pairs for setting in _refused_settings(model, each, options)]
        if is_hub_name(source):
            path, destination = Path(source), Path(Path(source).name)
        else:
            path, destination = checkpoint.path, _destination(checkpoint.path)

        def remedy(to: str | None) -> Remedy:
            plan = make_plan(checkpoint, contents, make_options(to, chip))
            command = _command(path, destination, checkpoint.is_folder, options.chip.name, to)
            return Remedy(plan.format, plan.size_bytes, command)

        remedies = [remedy(None)] if (refused or settings) and not unread else []
        if remedies and any(tensor.dtype not in FLOATS for tensor in refused):
            # Whoever chose an 8-bit model may have no room for twice its size.
            with suppress(CheckpointError):  # it cannot be quantised
                remedies.append(remedy("int8"))
        main, chip_name = checkpoint.models[0], options.chip.name
        verdict = serving.verdict(main, contents[0].declaration, chip_name)
        if not (verdict.is_served or unread or serving.obstacle(main, chip_name)):
            command = _command(path, destination, True, chip_name, None)
            verdict = replace(verdict, command=f"{command} --for {serving.VLLM_ASCEND}")
        notes = [*checkpoint.notes, *(note for each in contents for note in each.notes)]
        weights = (weight for each in contents for weight in each.weights.values())
        if (remedies or verdict.command) and (
            fused := next((w for w in weights if w.possible_layouts), None)
        ):
            notes.append(ambiguity(fused))
        return Check(
            source=path,
            chip=options.chip.name,
            source_format=scheme_names(contents),
            source_bytes=checkpoint.size_bytes,
            tensor_count=sum(len(model.tensors) for model in checkpoint.models),
            refused=refused,
            remedies=remedies,
            notes=notes,
            refused_settings=settings,
            unchecked=checkpoint.unread_weights,
            unread=unread,
            vllm_ascend=verdict,
        )


def _contents(model: Model, unread: list[str]) -> Contents:
    """A model's contents. For an unsupported scheme, the raw tensors, with the reason added to `unread`."""
    try:
        return read_contents(model)
    except UnreadScheme as refusal:
        unread.append(str(refusal))
        weights = {
            name: Weight(tensor, WeightEncoding(tensor.dtype)) for name, tensor in model.tensors.items()
        }
        declaration = None
        with suppress(UnreadScheme):
            declaration = find_declaration(model)
        return Contents(refusal.scheme, weights, {}, declaration=declaration)


def _refused_tensors(model: Model, contents: Contents, options: ConversionOptions) -> list[RefusedTensor]:
    # Exponent scales and markers are bytes that only have a meaning beside their weights.
    dtypes = {name: tensor.dtype for name, tensor in contents.companions.items() if tensor.dtype in FLOATS}
    dtypes |= {weight.stored.name: weight.chip_dtype for weight in contents.weights.values()}
    return [
        RefusedTensor(model.prefix + name, dtypes[name], tensor.shape, tensor.size_bytes)
        for name, tensor in model.tensors.items()
        if name in dtypes and not options.accepts(dtypes[name])
    ]


def _refused_settings(model: Model, contents: Contents, options: ConversionOptions) -> list[str]:
    """The places where a config names a refused dtype. Loaders cast the weights to it."""
    if model.config_name is None:
        return []
    settings = [
        f"{model.config_name}: {key} is {dtype}"
        for _, key, dtype in dtype_settings(model.config)
        if dtype in FLOATS + FLOAT8S and not options.accepts(dtype)
    ]
    scheme, has_scales = contents.declared, any(weight.scale for weight in contents.weights.values())
    if scheme and not has_scales and not all(map(options.accepts, scheme.elements)):
        settings.append(f"{model.config_name}: quantization_config is {scheme.name}")
    return list(dict.fromkeys(settings))


def _destination(source: Path) -> Path:
    """The path that a suggested output is named after and placed beside."""
    named = real(source) if source.name in ("", "..") else source
    if named.parent.name == "snapshots":  # keep out of the Hugging Face cache
        return Path(named.parent.parent.name.rpartition("--")[2])
    return named


def _command(source: Path, destination: Path, is_folder: bool, chip: str, to: str | None) -> str:
    """The `softcann convert` command line for a remedy."""
    tag = f"-{chip}-{to}" if to else f"-{chip}"
    name = destination.name + tag if is_folder else destination.stem + tag + destination.suffix
    # A leading dash would read as an option.
    places = [
        f"./{path}" if str(path).startswith("-") else str(path)
        for path in (source, destination.parent / name)
    ]
    return shlex.join(["softcann", "convert", *places, "--chip", chip, *(["--to", to] if to else [])])
