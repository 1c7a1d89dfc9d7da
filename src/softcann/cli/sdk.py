"""The `sdk` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

_CHIP_HELP = "910A, 310P, 610Lite, 910B, 950, a SoC string, or none. SOFTCANN_CHIP overrides it at run time."


def sdk(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder, or an earlier tree.")],
    chip: Annotated[str, typer.Option(help=_CHIP_HELP)] = "950",
) -> None:
    """Build headers and libraries with which aclnn programs in C and C++ compile and run."""
    from softcann.capi.sdk import build_sdk

    script = str(build_sdk(folder, chip) / "set_env.sh")
    shown = shlex.quote(script) if script.isprintable() else ascii(script)
    typer.echo(f"Built the C library for chip {chip.strip()}. To use it:\n  source {shown}")
