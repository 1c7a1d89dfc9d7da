"""Cast: convert each element to another dtype."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from softcann import l0
from softcann.chips import Chip, ChipLike, Support, Unit, cast_unit, current_chip, find_chip
from softcann.dtypes import DType, DTypeLike, int4, resolve
from softcann.errors import AclnnError
from softcann.ops import checks
from softcann.ops.operator import Operator, Role

SOURCES = Support(
    "base14", {"910B 950": "bfloat16", "950": "complex32 fp8 fp4", "none": "int4 uint1 float8_e8m0"}
)
TARGETS = Support("base14", {"910B 950": "bfloat16", "950": "complex32 fp8 fp4 int4"})


def _write(
    self: l0.Value, dtype: DType, out: l0.Value, executor: l0.Executor, saturate: bool = False
) -> None:
    checks.dtype_in(SOURCES, "self", self.dtype, executor)
    checks.dtype_in(TARGETS, "dtype", dtype, executor)
    checks.rank(executor, self)
    checks.same_shape(self, out)
    if executor.plan.chip.is_real and out.dtype is int4 and not self.layout.is_contiguous:
        raise AclnnError("self is not contiguous, as it must be when out is int4. Copy it first.")
    if self.layout.size:
        l0.ViewCopy(l0.Cast(l0.Contiguous(self, executor), dtype, executor, saturate=saturate), out, executor)


CAST = Operator(
    "Cast", "cast", {"self": Role.INPUT, "dtype": Role.DTYPE, "out": Role.OUTPUT}, SOURCES, _write
)
SATURATING_CAST = replace(CAST, write=partial(_write, saturate=True))


class Route(NamedTuple):
    source: DType
    target: DType
    chip: Chip
    unit: Unit


def route(source: DTypeLike, target: DTypeLike, chip: ChipLike = None) -> Route:
    """Where aclnnCast runs a pair on `chip`, which defaults to the one in force."""
    chosen = current_chip() if chip is None else find_chip(chip)
    pair = resolve(source), resolve(target)
    is_accepted = pair[0] in SOURCES.on(chosen) and pair[1] in TARGETS.on(chosen)
    return Route(*pair, chosen, cast_unit(chosen, *pair) if is_accepted else Unit.REFUSED)
