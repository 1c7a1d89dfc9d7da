"""Expand: repeat a tensor along its dims of length 1, and along new leading ones."""

from softcann import l0
from softcann.chips import Support
from softcann.errors import AclnnError
from softcann.ops import checks
from softcann.ops.operator import Operator, Role
from softcann.views import Shape, broadcasts

DTYPES = Support(
    "float16 float32 int8 uint8 int32 int64 bool",
    {"910B 950": "bfloat16", "none": "castable uint1 float8_e8m0"},
)


def expanded_shape(shape: Shape, size: Shape) -> Shape:
    """`size`, with each -1 replaced by the dim that it keeps."""
    leading = len(size) - len(shape)
    return tuple(shape[axis - leading] if n == -1 and axis >= leading else n for axis, n in enumerate(size))


def _write(self: l0.Value, size: Shape, out: l0.Value, executor: l0.Executor) -> None:
    checks.same_dtype(self, out)
    checks.dtype_in(DTYPES, "self", self.dtype, executor)
    if executor.plan.chip.is_real and -1 in size:
        raise AclnnError(f"size {list(size)} has a -1, which CANN does not take. Pass the real dim.")
    size = expanded_shape(self.shape, size)
    if min(size, default=0) < 0:
        raise AclnnError(f"size {list(size)} has a negative dim. A -1 can only keep a dim that self has.")
    if not broadcasts(self.shape, size):
        raise AclnnError(
            f"self has shape {list(self.shape)}, which does not expand to size {list(size)}. "
            "Aligned at the right, each of its dims must be 1 or equal its entry."
        )
    if out.shape != size:
        raise AclnnError(f"out has shape {list(out.shape)}, but size is {list(size)}. Make them equal.")
    checks.rank(executor, self, out)
    if out.layout.size:
        result = l0.Expand(l0.Contiguous(self, executor), size, executor) if size else self
        l0.ViewCopy(result, out, executor)


EXPAND = Operator(
    "Expand", "expand", {"self": Role.INPUT, "size": Role.INTEGERS, "out": Role.OUTPUT}, DTYPES, _write
)
