"""What a processor offers, as far as kernels care."""

from dataclasses import dataclass

LINE_BYTES = 64  # the size of a cache line


@dataclass(frozen=True)
class Target:
    """A processor to compile for."""

    triple: str
    cpu: str
    features: frozenset[str] = frozenset()  # LLVM's names

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def vector_bits(self) -> int:
        return 512 if "avx512bw" in self.features else 256 if "avx2" in self.features else 128

    @property
    def vector_registers(self) -> int:
        return 32 if self.vector_bits == 512 or self.is_arm else 16

    @property
    def converts_float16(self) -> bool:
        """Whether instructions convert float16. Without them LLVM would call a library that is absent."""
        return self.is_arm or self.is_gpu or "f16c" in self.features

    @property
    def rounds_to_integral(self) -> bool:
        return self.is_arm or self.is_gpu or "sse4.1" in self.features

    @property
    def fuses_multiply_add(self) -> bool:
        return self.is_arm or self.is_gpu or "fma" in self.features

    @property
    def converts_int64(self) -> bool:
        """Whether vectors of 64-bit integers convert to and from floats."""
        return not self.is_x86 or "avx512dq" in self.features

    @property
    def shuffle_entries(self) -> int:
        """The longest byte table that one instruction can index."""
        if "avx512vbmi" in self.features:
            return 128
        return 64 if self.is_arm else 16 if "ssse3" in self.features else 0


_LEVEL_3 = frozenset({"ssse3", "sse4.1", "avx2", "f16c", "fma"})
_LEVEL_4 = _LEVEL_3 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}

NAMED_TARGETS = {
    "x86-64": Target("x86_64-unknown-linux-gnu", "x86-64"),
    "x86-64-v3": Target("x86_64-unknown-linux-gnu", "x86-64-v3", _LEVEL_3),
    "x86-64-v4": Target("x86_64-unknown-linux-gnu", "x86-64-v4", _LEVEL_4),
    "aarch64": Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
}
