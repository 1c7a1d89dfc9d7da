"""How a product multiplies. Operands become 32-bit words, of one element or of two neighbours in depth."""

from enum import Enum

from llvmlite import ir

from softcann.dtypes import DType, bfloat16
from softcann.kernels.target import Target
from softcann.kernels.vector import F32, S16, S32, Type, Vector

WORD_BITS = 32
LANE_BYTES = WORD_BITS // 8  # the size of a word, and of a total


class _BFloatType(ir.Type):  # type: ignore[misc]
    """LLVM's bfloat, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloatType()


class Arithmetic(Enum):
    """The multiply-add instruction of a product, which settles what a word holds."""

    FLOAT32 = "f32"
    BFLOAT16_PAIRS = "bf16"  # the processor's dot product, which takes subnormal inputs and sums for zero
    INT16_PAIRS = "i16"

    @classmethod
    def choose(cls, left: DType, right: DType, target: Target) -> "Arithmetic":
        if left.is_integer:
            return cls.INT16_PAIRS
        if left is right is bfloat16 and "avx512bf16" in target.features and target.vector_bits == 512:
            return cls.BFLOAT16_PAIRS
        return cls.FLOAT32

    @property
    def word_elements(self) -> int:
        return 1 if self is Arithmetic.FLOAT32 else 2

    @property
    def type(self) -> Type:
        """The lane type of words and of their totals."""
        return S32 if self is Arithmetic.INT16_PAIRS else F32

    def accumulate(self, total: Vector, left: Vector, right: Vector) -> Vector:
        """`total` plus the products of the elements in each lane's words."""
        emitter, lanes = total.emitter, total.lanes
        if self is Arithmetic.FLOAT32:
            return left.multiply_add(right, total)
        if self is Arithmetic.BFLOAT16_PAIRS:
            pairs = (emitter.builder.bitcast(side.llvm, ir.VectorType(_BFLOAT, 32)) for side in (right, left))
            llvm = emitter.call("llvm.x86.avx512bf16.dpbf16ps.512", total.llvm.type, total.llvm, *pairs)
            return Vector(emitter, llvm, F32, lanes)
        if emitter.target.is_x86:
            name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes]
            llvm = emitter.call(
                f"llvm.x86.{name}", total.llvm.type, left.view(S16).llvm, right.view(S16).llvm
            )
            return total + Vector(emitter, llvm, S32, lanes)
        with_low_halves = total + ((left << 16) >> 16) * ((right << 16) >> 16)  # the shifts extend signs
        return with_low_halves + (left >> 16) * (right >> 16)


def word_lanes(target: Target) -> int:
    """The words in a register."""
    return target.vector_bits // WORD_BITS
