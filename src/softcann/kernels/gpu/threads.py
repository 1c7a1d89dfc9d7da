"""A function that each thread of a GPU's grid runs, and the memory that it sees."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from llvmlite import ir

from softcann.kernels.function import Function
from softcann.kernels.target import Target
from softcann.kernels.vector import S64, U8, U32, Type, Vector, concatenate, llvm_type, split

THREADS = 256  # in every block
VECTOR_BYTES = 16  # the most that one instruction of one thread moves
GLOBAL, SHARED = 1, 3  # LLVM's address spaces for device memory, and for a block's own

# Takes an encoder, a number of leading bits and the encoder's parameters, and gives a code for each pattern.
Tabulate = Callable[..., bytes]


def reciprocal(divisor: int, bits: int) -> tuple[int, int]:
    """The multiplier and the shift with which `divide` is exact for every number below 2^(bits - 1)."""
    shift = (divisor - 1).bit_length()
    return (1 << (bits - 1 + shift)) // divisor + 1, shift


def divide(number: Vector, multiplier: Vector, shift: Vector) -> Vector:
    """Divide by multiplying with a `reciprocal` from the host. A GPU has no integer division instruction."""
    bits = number.type.bits
    double = Type("u", 2 * bits)
    return (((number << 1).to(double) * multiplier.to(double)) >> bits).to(number.type) >> shift


def scalar(single: Vector) -> Vector:
    """The only lane of a vector."""
    llvm = single.emitter.builder.bitcast(single.llvm, llvm_type(single.type))
    return Vector(single.emitter, llvm, single.type)


def gather(table: Sequence[int], index: Vector) -> Vector:
    """`table[index]` for a table of bytes. It lies in device memory, and is read through the cache."""
    builder, content = index.emitter.builder, bytes(map(int, table))
    name = f"table_{hashlib.sha256(content).hexdigest()[:32]}"
    if (memory := builder.module.globals.get(name)) is None:
        memory = ir.GlobalVariable(builder.module, ir.ArrayType(llvm_type(U8), len(content)), name, GLOBAL)
        memory.initializer = ir.Constant(memory.value_type, bytearray(content))
        memory.linkage, memory.global_constant = "internal", True
    origin = index.emitter.constant(0).llvm
    entries = []
    for lane in split(index, 1):
        entry = builder.load(builder.gep(memory, [origin, scalar(lane).to(S64).llvm], inbounds=True))
        entries.append(Vector(index.emitter, entry, U8).splat(1))
    return concatenate(entries)


def encode_by_table(encode: Callable[..., Vector], value: Vector, bits: int, *parameters: Hashable) -> Vector:
    """`encode(value, *parameters)` in one look-up, where only so many leading bits of the F32 matter."""
    assert isinstance(value.emitter, Thread)
    return gather(value.emitter.tabulate(encode, bits, *parameters), value.as_unsigned() >> (32 - bits))


class Thread(Function):
    """A kernel's entry point. Every access states its alignment, because a GPU faults on a false one."""

    def __init__(self, module: Any, target: Target, name: str, arguments: int, tabulate: Tabulate) -> None:
        super().__init__(module, target, name, arguments)
        self.tabulate = tabulate
        self.llvm.calling_convention = "ptx_kernel"
        self.number = self._special_register("tid.x") & (THREADS - 1)  # the mask tells LLVM the range
        self.block = self._special_register("ctaid.x")

    def _special_register(self, name: str) -> Vector:
        return self.invoke(f"llvm.nvvm.read.ptx.sreg.{name}", result=U32)

    def barrier(self) -> None:
        """Wait for the block's other threads, and see what they wrote. All of them must get here."""
        self.invoke("llvm.nvvm.barrier0")

    def reserve_shared(self, name: str, size_bytes: int) -> Vector:
        """The address of new memory that a block's threads share."""
        memory = ir.GlobalVariable(self.builder.module, ir.ArrayType(llvm_type(U8), size_bytes), name, SHARED)
        memory.linkage, memory.align = "internal", VECTOR_BYTES
        return self.address_of(memory)

    def _pointer(self, address: Vector, space: int) -> Any:
        return self.builder.inttoptr(address.to(S64).llvm, ir.PointerType(addrspace=space))

    def read(self, address: Vector, type: Type, lanes: int, alignment: int, space: int = GLOBAL) -> Vector:
        llvm = self.builder.load(self._pointer(address, space), align=alignment, typ=llvm_type(type, lanes))
        return Vector(self, llvm, type, lanes)

    def write(self, address: Vector, value: Vector, alignment: int, space: int = GLOBAL) -> None:
        self.builder.store(value.llvm, self._pointer(address, space), align=alignment)
