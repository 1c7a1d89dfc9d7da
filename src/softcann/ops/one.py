"""InplaceOne: set a view's elements to one."""

from softcann import l0
from softcann.chips import Support
from softcann.ops import checks
from softcann.ops.operator import Operator, Role

DTYPES = Support(
    "int8 int16 int32 int64 uint8 bool float16 float32 float64", {"910B 950": "bfloat16", "none": "castable"}
)


def _write(self: l0.Value, executor: l0.Executor) -> None:
    checks.dtype_in(DTYPES, "selfRef", self.dtype, executor)
    checks.rank(executor, self)
    if self.layout.size:
        l0.ViewCopy(l0.OnesLike(self, executor), self, executor)


INPLACE_ONE = Operator("InplaceOne", "ones", {"selfRef": Role.OUTPUT}, DTYPES, _write, has_const_output=True)
