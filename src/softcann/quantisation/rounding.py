"""Rounding values in a chosen direction."""

from softcann import graph
from softcann.dtypes import DType, Kind, float32, float64, hifloat8, named
from softcann.errors import AclnnError
from softcann.graph import Value
from softcann.kernels import rounding as kernels
from softcann.kernels.rounding import Rounding

_HYBRID_SOURCES = named("float32 float16 bfloat16")


def rounded_for(x: Value, target: DType, rounding: Rounding, random: Value | None = None) -> Value:
    """Rounds `x` to values that `target` holds, keeping a wide dtype. A cast to `target` is then exact.

    Stochastic rounding takes 32 or more `random` bits for each element.
    """
    source = x.dtype
    if source.part or not (target.kind is Kind.FLOAT or target.is_integer):
        raise AclnnError(f"rounding is between real numbers, not from {source} to {target}. Leave it out.")
    if rounding is Rounding.HYBRID and not (target is hifloat8 and source in _HYBRID_SOURCES):
        raise AclnnError(
            f"hybrid rounding goes from float32, float16 or bfloat16 to hifloat8, not from {source} to "
            f"{target}. Choose another rounding."
        )
    if source is target or (target.is_integer and source.kind is not Kind.FLOAT):
        return x
    if source.is_integer and source.bits == 64:
        raise AclnnError(f"rounding takes no {source}, which no float holds. Cast to int32 or float64 first.")
    wide = float64 if source is float64 or (source.is_integer and source.bits == 32) else float32
    if target.kind is Kind.FLOAT and target.bits >= wide.bits:
        return x
    if rounding is Rounding.STOCHASTIC:
        assert random is not None
        return graph.on_codes(kernels.stochastic, [x.converted(wide), random], wide, wide, target)
    return graph.on_codes(kernels.directed, [x.converted(wide)], wide, wide, target, rounding, source)


def nearest_in(x: Value, target: DType) -> Value:
    """Rounds float32 values as a saturating cast to `target` and back would, but faster. None may be NaN."""
    return graph.on_codes(kernels.nearest, [x], float32, target)
