"""`cubeMathType`: how a chip's matrix unit narrows the float32 operands of a product or a convolution."""

from enum import IntEnum

from softcann.dtypes import bfloat16, float16, float32
from softcann.graph import Value
from softcann.graph.products import with_short_mantissa
from softcann.ops.checks import expect, is_chip

_WITHOUT_FLOAT32 = "910A 310P 610Lite"  # the chips whose matrix unit has no float32


class CubeMath(IntEnum):
    """The values of `cubeMathType`, under CANN's names."""

    FORCE_FLOAT32_OUTPUT = -1  # internal to CANN
    KEEP_DTYPE = 0
    ALLOW_FP32_DOWN_PRECISION = 1
    USE_FP16 = 2
    USE_HF32 = 3
    USE_FP32_ADD = 4


def _as_hf32(x: Value) -> Value:
    """Round a float32 to HF32, which has 11 bits of mantissa, or 10 on 950. 16-bit floats fit it already."""
    if x.dtype is not float32:
        return x
    return with_short_mantissa(x, 10 if is_chip("950") else 11)


def check_float32_addition(cube_math_type: int) -> None:
    """Refuse USE_FP32_ADD on a chip that lacks it, for the operators that add a bias."""
    expect(
        cube_math_type != CubeMath.USE_FP32_ADD or not is_chip(_WITHOUT_FLOAT32),
        "cubeMathType 4 needs float32 additions, which this chip's matrix unit lacks. Pass 1.",
    )


def narrowed(left: Value, right: Value, cube_math_type: int) -> tuple[Value, Value]:
    """The operands as the matrix unit would take them."""
    lowest = CubeMath.KEEP_DTYPE if is_chip("950") else CubeMath.FORCE_FLOAT32_OUTPUT
    expect(
        lowest <= cube_math_type <= CubeMath.USE_FP32_ADD,
        f"cubeMathType is {cube_math_type}; expected 0 to 4. Pass 0 to keep the dtype.",
    )
    kinds, lacks_float32 = {left.dtype, right.dtype}, is_chip(_WITHOUT_FLOAT32)
    if float32 not in kinds:
        return left, right
    expect(
        not (lacks_float32 and cube_math_type in (CubeMath.KEEP_DTYPE, CubeMath.USE_HF32)),
        f"cubeMathType {cube_math_type} needs float32 products, which this chip lacks. Pass 1.",
    )
    if lacks_float32 or (cube_math_type == CubeMath.USE_FP16 and bfloat16 not in kinds):
        return left.astype(float16), right.astype(float16)
    may_narrow = cube_math_type == CubeMath.ALLOW_FP32_DOWN_PRECISION and is_chip("910B 950")
    if may_narrow or cube_math_type == CubeMath.USE_HF32:
        return _as_hf32(left), _as_hf32(right)
    return left, right
