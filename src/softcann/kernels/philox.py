"""Counter-based random bits: Philox4x32-10, from Salmon and others, "Parallel random numbers" (2011)."""

from softcann.dtypes import DType
from softcann.kernels.vector import S32, S64, U32, U64, Type, Vector

_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_ROUNDS = 10
_LOW = 0xFFFFFFFF


def random_bits(position: Vector, offset: Vector, seed: Vector) -> Vector:
    """The first two words of the block whose counter is (position, offset) and whose key is the seed.

    Each 32-bit word has a 64-bit lane, whose upper half is ignored, so a full product is one instruction.
    """
    words, keys = [position, position >> 32, offset, offset >> 32], [seed, seed >> 32]
    for _ in range(_ROUNDS):
        first, second = (
            (word & _LOW) * factor for word, factor in zip(words[::2], _MULTIPLIERS, strict=True)
        )
        words = [(second >> 32) ^ words[1] ^ keys[0], second, (first >> 32) ^ words[3] ^ keys[1], first]
        keys = [key + step for key, step in zip(keys, _KEY_STEPS, strict=True)]
    return (words[0] & _LOW) | (words[1] << 32)


def unit_interval(bits: Vector, dtype: DType) -> Vector:
    """The code of a multiple of the dtype's epsilon / 2 in [0, 1), from the lowest of 64 random bits."""
    precision = dtype.mantissa_bits + 1
    unsigned, signed = (U32, S32) if dtype.bits == 32 else (U64, S64)
    whole = (bits.to(unsigned) & ((1 << precision) - 1)).view(signed).to(Type("f", dtype.bits))
    return (whole * 2.0**-precision).as_unsigned()
