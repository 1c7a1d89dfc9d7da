"""Ceil, Floor, Trunc and Round, which differ only in direction, dtypes and whether formats matter."""

from collections.abc import Callable

from softcann import l0
from softcann.chips import Support
from softcann.ops import checks
from softcann.ops.operator import Operator, Role


def _rounding(step: Callable[..., l0.Value], dtypes: Support, takes_private_formats: bool) -> Operator:
    def write(self: l0.Value, out: l0.Value, executor: l0.Executor) -> None:
        if step in (l0.Trunc, l0.Round):  # these two look at each dtype before comparing them
            checks.dtype_in(dtypes, "self", self.dtype, executor)
            checks.dtype_in(dtypes, "out", out.dtype, executor)
        checks.same_dtype(self, out)
        checks.dtype_in(dtypes, "self", self.dtype, executor)
        checks.same_shape(self, out)
        checks.rank(executor, self)
        if not takes_private_formats:
            checks.ordinary_format(executor, self, out)
        if self.layout.size:
            l0.ViewCopy(step(l0.Contiguous(self, executor), executor), out, executor)

    return Operator(
        step.__name__, step.__name__.lower(), {"self": Role.INPUT, "out": Role.OUTPUT}, dtypes, write
    )


CEIL = _rounding(
    l0.Ceil, Support("float16 float32 float64", {"910B 950": "bfloat16"}), takes_private_formats=True
)
FLOOR = _rounding(
    l0.Floor, Support("ints float16 float32 float64", {"910B 950": "bfloat16"}), takes_private_formats=False
)
TRUNC = _rounding(
    l0.Trunc,
    Support("float16 float32", {"910B 950": "bfloat16", "950": "int8 uint8 int32", "none": "ints float64"}),
    takes_private_formats=True,
)
ROUND = _rounding(
    l0.Round,
    Support("float16 float32 float64 int32 int64", {"310P 610Lite 910B 950": "bfloat16", "none": "ints"}),
    takes_private_formats=False,
)

INPLACE_CEIL = CEIL.in_place()
INPLACE_FLOOR = FLOOR.in_place()
INPLACE_TRUNC = TRUNC.in_place()
INPLACE_ROUND = ROUND.in_place(has_const_output=True)
