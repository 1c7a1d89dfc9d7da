"""The `cast` command."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from softcann.chips import current_chip, use_chip
from softcann.cli.route import UNITS
from softcann.cli.signals import ending_tidily
from softcann.cli.terminal import (
    ChipOption,
    JsonOption,
    OverwriteOption,
    SaturateOption,
    print_json,
    printable,
    progress_bar,
)
from softcann.dtypes import resolve
from softcann.errors import SoftcannError
from softcann.files import cast_file
from softcann.ops.cast import route
from softcann.views import Shape

_LOSS_LABELS = {
    "overflowed": "overflowed",
    "wrapped": "wrapped",
    "became_nan": "became NaN",
    "became_zero": "became zero",
    "lost_imaginary_part": "lost an imaginary part",
}


def cast(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A .npy file, or a raw one such as .bin.")],
    destination: Annotated[str, typer.Argument(metavar="OUT", help="Raw, unless its name ends in .npy.")],
    to: Annotated[str, typer.Option(metavar="DTYPE", help="The dtype to write.")],
    dtype: Annotated[
        str | None, typer.Option("--from", metavar="DTYPE", help="What IN holds, if it does not say.")
    ] = None,
    shape: Annotated[
        str | None, typer.Option(metavar="DIMS", help="The shape, as in 4,3 or 4x3. One dim may be -1.")
    ] = None,
    chip: ChipOption = None,
    saturate: SaturateOption = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Cast a .npy or raw file to another dtype.

    It streams, so the file may be larger than memory. OUT appears whole or not at all. Values that
    overflow, wrap, or become NaN or zero are counted.
    """
    if destination.endswith(("/", os.sep)):  # which a Path would drop
        raise SoftcannError(f"OUT is the folder {destination!r}. Name a file, such as out.npy.")
    with (
        use_chip(current_chip() if chip is None else chip) as chosen,
        ending_tidily(),
        progress_bar() as show,
    ):
        read, written, losses = cast_file(
            source,
            Path(destination),
            resolve(to),
            dtype=None if dtype is None else resolve(dtype),
            shape=None if shape is None else _dims(shape),
            saturate=saturate,
            overwrite=overwrite,
            progress=show,
        )
    unit = route(read.dtype, written.dtype, chosen).unit
    if as_json:
        pair = {"source": read.dtype.name, "target": written.dtype.name}
        print_json(
            pair
            | {"shape": written.shape, "data_bytes": written.size_bytes, "chip": chosen.name, "unit": unit}
            | {"losses": losses}
        )
        return
    where = f", as on {chosen} ({UNITS[unit].name})" if chosen.is_real else ""
    typer.echo(
        f"Wrote {printable(destination)}: {read.dtype} -> {written.dtype}, shape {list(written.shape)}{where}"
    )
    if counts := [f"{count:,} {_LOSS_LABELS[name]}" for name, count in losses._asdict().items() if count]:
        typer.echo(f"Of {written.size:,} values, {', '.join(counts)}.")


def _dims(text: str) -> Shape:
    dims = re.split(r"[,xX\s]+", text.strip("[]() ").removesuffix(","))
    try:
        return () if dims == [""] else tuple(map(int, dims))
    except ValueError:
        raise SoftcannError(
            f"--shape {text!r} is not a shape. Write 4,3 or 4x3, or [] for no dims."
        ) from None
