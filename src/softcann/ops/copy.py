"""InplaceCopy: write one tensor into another, converting and broadcasting."""

from softcann import l0
from softcann.chips import Support
from softcann.errors import AclnnError
from softcann.ops import checks
from softcann.ops.operator import Operator, Role
from softcann.views import broadcasts

DTYPES = Support("base14 bfloat16 fp8 float8_e8m0", {"none": "castable uint1 quantised"})


def _write(self: l0.Value, source: l0.Value, executor: l0.Executor) -> None:
    checks.dtype_in(DTYPES, "selfRef", self.dtype, executor)
    checks.dtype_in(DTYPES, "src", source.dtype, executor)
    checks.rank(executor, self, source)
    if not broadcasts(source.shape, self.shape):
        raise AclnnError(
            f"src has shape {list(source.shape)}, which does not broadcast to selfRef's {list(self.shape)}. "
            "Aligned at the right, each of its dims must be 1 or equal."
        )
    if self.layout.size:
        result = l0.Cast(l0.Contiguous(source, executor), self.dtype, executor)
        l0.ViewCopy(
            result if source.shape == self.shape else l0.Expand(result, self.shape, executor), self, executor
        )


INPLACE_COPY = Operator("InplaceCopy", "copy", {"selfRef": Role.OUTPUT, "src": Role.INPUT}, DTYPES, _write)
