"""InplaceFillScalar: set a view's elements to one value."""

from softcann import l0
from softcann.chips import Support
from softcann.dtypes import named
from softcann.errors import AclnnError
from softcann.ops import checks
from softcann.ops.operator import Operator, Role

DTYPES = Support(
    "base14 -uint16 -uint32 -uint64", {"910B 950": "uint16 uint32 uint64 bfloat16", "none": "castable"}
)
_SCALARS = Support("castable")
_UNPROMOTED = named("uint16 uint32 uint64")


def _write(self: l0.Value, value: l0.Value, executor: l0.Executor) -> None:
    checks.dtype_in(DTYPES, "selfRef", self.dtype, executor)
    checks.dtype_in(_SCALARS, "value", value.dtype, executor)
    if value.shape:
        raise AclnnError(f"value has shape {list(value.shape)}; expected one number. Use copy_ for a tensor.")
    is_promotable = (
        value.dtype in named("complex64 complex128") or not {self.dtype, value.dtype} & _UNPROMOTED
    )
    if executor.plan.chip.is_real and value.dtype is not self.dtype and not is_promotable:
        raise AclnnError(
            f"selfRef is {self.dtype} and value is {value.dtype}: no common type. Pass a {self.dtype}."
        )
    checks.rank(executor, self)
    if self.layout.size:
        l0.ViewCopy(l0.Fill(self, value, executor), self, executor)


INPLACE_FILL_SCALAR = Operator(
    "InplaceFillScalar", "fill_scalar", {"selfRef": Role.OUTPUT, "value": Role.SCALAR}, DTYPES, _write
)
