"""The user's choices for a conversion, checked against each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.formats import (
    FORMATS,
    HIFLOAT8_LARGEST,
    TargetFormat,
    find_format,
)
from softcann.checkpoint.source.fused import parse_layout
from softcann.chips import NO_CHIP, Chip, ChipLike, find_chip
from softcann.dtypes import BY_NAME, DTypeLike
from softcann.ops.cast import SOURCES

LOADERS = ("transformers", "vllm-ascend")


@dataclass(frozen=True)
class ConversionOptions:
    """The options that affect the result. Without a format, only what the chip refuses is converted."""

    format: TargetFormat | None
    chip: Chip
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    is_for_vllm: bool = False
    fused_layout: str | None = None  # --fused-blocks

    def accepts(self, dtype: str) -> bool:
        """Whether the chip takes tensors of this dtype."""
        return dtype in BY_NAME and BY_NAME[dtype] in SOURCES.on(self.chip)


def make_options(
    to: DTypeLike | None = None,
    chip: ChipLike = None,
    *,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    hif8_max: float | None = None,
    loader: str = LOADERS[0],
    fused_blocks: str | int | None = None,
) -> ConversionOptions:
    """Parses the options of `convert`, and refuses those that conflict."""
    format = None if to is None else find_format(to)
    if hif8_max is not None:
        if format is None or format.name != "hifloat8":
            raise CheckpointError("--hif8-max applies only with --to hifloat8.")
        if not 1 <= hif8_max <= HIFLOAT8_LARGEST:
            raise CheckpointError(f"--hif8-max is {hif8_max}; it must be from 1 to {HIFLOAT8_LARGEST:g}.")
        assert format.scheme
        format = replace(format, scheme=replace(format.scheme, peak=float(hif8_max)))
    if (spelled := str(loader).strip().lower().replace("_", "-")) not in LOADERS:
        raise CheckpointError(f"--for is {quote(spelled)}; it must be {' or '.join(LOADERS)}.")
    is_for_vllm = spelled != LOADERS[0]
    options = ConversionOptions(
        format,
        find_chip(chip),
        include=_patterns(include),
        exclude=_patterns(exclude),
        is_for_vllm=is_for_vllm,
        fused_layout=parse_layout(fused_blocks),
    )
    if is_for_vllm and options.chip is NO_CHIP:
        raise CheckpointError("What vllm-ascend takes depends on the chip. Name it, as in --chip 910B.")
    if format is None and options.chip is NO_CHIP:
        raise CheckpointError(f"Name a chip, as in --chip 910B, or a format with --to: {', '.join(FORMATS)}.")
    if format is None and options.include:
        raise CheckpointError("--include applies only with --to: a chip alone converts just what it refuses.")
    if format and not options.accepts(format.encoding.element):
        fitting = [name for name, other in FORMATS.items() if options.accepts(other.encoding.element)]
        raise CheckpointError(
            f"{options.chip} refuses {format.encoding.element}, so --to {format.name} would not fit it. "
            f"Choose from {', '.join(fitting)}, or leave --to out."
        )
    return options


def _patterns(patterns: str | Sequence[str]) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)
