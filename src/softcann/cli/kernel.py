"""The `kernel` command."""

from typing import Annotated, Any

import typer

from softcann.backends import llvm
from softcann.backends.cpu import plan_pieces
from softcann.backends.job import AnyJob
from softcann.chips import find_chip
from softcann.cli.terminal import ChipOption, SaturateOption
from softcann.dtypes import resolve
from softcann.errors import SoftcannError
from softcann.kernels.target import NAMED_TARGETS, Target
from softcann.ops import OPERATORS
from softcann.ops.families.conversion import SATURATING_CAST
from softcann.ops.planning import plan
from softcann.views import strided

_GPUS = ("sm_80", "sm_90")
_TARGETS = ", ".join(["host", *NAMED_TARGETS, *_GPUS])
_SHAPE = (1 << 20,)  # long enough for the widest loop

kernel = typer.Typer(no_args_is_help=True, help="Print a kernel's assembly or LLVM IR, for any target.")


@kernel.command()
def cast(
    source: Annotated[str, typer.Argument(metavar="SRC", help="The dtype to cast from.")],
    destination: Annotated[str, typer.Argument(metavar="DST", help="The dtype to cast to.")],
    target: Annotated[str, typer.Option(help=f"One of {_TARGETS}.")] = "host",
    ir: Annotated[bool, typer.Option("--ir", help="Print the optimised LLVM IR.")] = False,
    saturate: SaturateOption = False,
    chip: ChipOption = None,
) -> None:
    """Print the kernel that casts a long contiguous tensor. The target need not be present."""
    read, written = (strided(resolve(name), _SHAPE) for name in (source, destination))
    operator = SATURATING_CAST if saturate else OPERATORS["Cast"]
    chosen = None if chip is None else find_chip(chip)
    (only,) = plan(operator, chosen, [read, written.dtype, written]).passes
    module, machine = _module(only.job, target.strip().lower(), f"cast_{read.dtype}_to_{written.dtype}")
    typer.echo((llvm.optimised_ir if ir else llvm.assembly)(module, machine), nl=False)


def _module(job: AnyJob, target_name: str, name: str) -> tuple[Any, Target]:
    if target_name in _GPUS:
        from softcann.backends import cuda

        return cuda.kernel_module(job, target_name)
    target = llvm.host_target() if target_name == "host" else NAMED_TARGETS.get(target_name)
    if target is None:
        raise SoftcannError(f"Unknown target {target_name!r}. Choose from {_TARGETS}.")
    (piece,) = plan_pieces(job, target)
    return piece.kernel.build(target, name), target
