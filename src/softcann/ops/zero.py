"""InplaceZero: clear a view's elements, and nothing between them."""

from softcann import l0
from softcann.chips import Support
from softcann.ops import checks
from softcann.ops.operator import Operator, Role

DTYPES = Support("base14 -uint32 -uint64 bfloat16", {"950": "fp8 fp4", "none": "castable uint1 quantised"})


def _write(self: l0.Value, executor: l0.Executor) -> None:
    checks.dtype_in(DTYPES, "selfRef", self.dtype, executor)
    if self.layout.size:
        l0.ViewCopy(l0.ZerosLike(l0.Contiguous(self, executor), executor), self, executor)


INPLACE_ZERO = Operator("InplaceZero", "zero", {"selfRef": Role.OUTPUT}, DTYPES, _write)
