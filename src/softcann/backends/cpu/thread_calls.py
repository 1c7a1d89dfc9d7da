"""What traced code needs to run threads: atomics, starting a thread, affinity and the floating-point mode."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from softcann.kernels.function import WORD_BYTES, Function
from softcann.kernels.vector import S32, S64, Operand, Vector, llvm_type

_SIGNAL_SET_WORDS = 16  # in a sigset_t
_CORE_SET_WORDS = 16  # in a cpu_set_t
HAS_AFFINITY = hasattr(os, "sched_setaffinity")
_SPINS = 4000  # about 100 microseconds
_ISB_FULL_SYSTEM = 15  # the barrier that stands in for `pause` on AArch64
_MXCSR_DEFAULT = 0x1F80  # x86's mode: round to nearest, keep subnormals, and trap on nothing
_MXCSR_FLAGS = 0x3F  # the bits that only record past exceptions


class ThreadFunction(Function):
    """A traced function that shares memory with other threads. Its atomics are sequentially consistent."""

    def atomic_load(self, address: Vector) -> Vector:
        return Vector(
            self, self.builder.load_atomic(self.pointer(address), "seq_cst", 8, typ=llvm_type(S64)), S64
        )

    def atomic_update(self, operation: str, address: Vector, value: Operand) -> Vector:
        """Change a word atomically, and return what it held."""
        llvm = self.builder.atomic_rmw(operation, self.pointer(address), address.like(value).llvm, "seq_cst")
        return Vector(self, llvm, S64)

    def compare_and_swap(self, address: Vector, expected: int, value: int) -> Vector:
        """Replace a word if it holds `expected`, and say whether it did."""
        words = self.constant(expected).llvm, self.constant(value).llvm
        outcome = self.builder.cmpxchg(self.pointer(address), *words, "seq_cst", "seq_cst")
        return Vector(self, self.builder.extract_value(outcome, 0), S64).equals(expected)

    def spin_while(self, address: Vector, value: int) -> None:
        """Wait for a word to change from a value, but only for a moment."""
        spins = self.variable(0)
        with self.loop() as leave_if:
            leave_if(self.atomic_load(address).differs(value) | (spins.get() >= _SPINS))
            spins.set(spins.get() + 1)
            if self.target.is_x86:
                self.invoke("llvm.x86.sse2.pause")
            elif self.target.is_arm:
                self.invoke("llvm.aarch64.isb", self.constant(_ISB_FULL_SYSTEM, S32))

    def start_thread(self, entry: Vector, argument: Vector) -> Vector:
        """Start a thread that never takes a signal meant for the program, and say whether that worked."""
        if not hasattr(signal, "pthread_sigmask"):
            return self.invoke("PyThread_start_new_thread", entry, argument, result=S32).differs(-1)
        blocked, saved, thread = (self.reserve(words) for words in (_SIGNAL_SET_WORDS, _SIGNAL_SET_WORDS, 1))
        set_mask, null = self.constant(signal.SIG_SETMASK, S32), self.constant(0)
        self.invoke("sigfillset", blocked)
        self.invoke("pthread_sigmask", set_mask, blocked, saved)
        has_started = self.invoke("pthread_create", thread, null, entry, argument, result=S32).equals(0)
        self.invoke("pthread_sigmask", set_mask, saved, null)
        with self.when(has_started):
            self.invoke("pthread_detach", self.load(thread))
        return has_started

    @contextmanager
    def away_from_core(self, core_address: Vector) -> Iterator[None]:
        """Inside the block, forbid this thread the core whose number is stored at `core_address`.

        In a virtual machine Linux takes a halted core for a busy one, and so wakes a thread on the core of
        the thread that calls it. The two would then share that core for milliseconds.
        """
        if not HAS_AFFINITY:
            yield
            return
        allowed, narrowed, found = (self.reserve(_CORE_SET_WORDS) for _ in range(3))
        this_thread, size_bytes = self.constant(0, S32), self.constant(_CORE_SET_WORDS * WORD_BYTES)

        def succeeds(name: str, cores: Vector) -> Vector:
            return self.invoke(f"sched_{name}affinity", this_thread, size_bytes, cores, result=S32).equals(0)

        is_narrowed = self.variable(0)
        core = self.atomic_load(core_address) & (64 * _CORE_SET_WORDS - 1)
        with self.when(succeeds("get", allowed)):
            self.store(narrowed, self.load(allowed, S64, _CORE_SET_WORDS))
            word = narrowed + core // 64 * WORD_BYTES
            self.store(word, self.load(word) & ~(self.constant(1) << (core % 64)))
            is_narrowed.set(succeeds("set", narrowed).to(S64))  # which fails if no core is left
        yield
        with self.when(is_narrowed.get().differs(0)), self.when(succeeds("get", found)):
            ours, current = (self.load(each, S64, _CORE_SET_WORDS) for each in (narrowed, found))
            with self.when(~ours.differs(current).any()):  # or else someone has chosen its cores since
                succeeds("set", allowed)

    @contextmanager
    def running_kernels(self) -> Iterator[None]:
        """Use IEEE's default mode, whatever another library chose for this thread, and fence at the end."""
        if self.target.is_x86:
            saved, default = self.reserve(1), self.reserve(1)
            self.call("llvm.x86.sse.stmxcsr", ir.VoidType(), self.pointer(saved))
            is_unusual = (self.load(saved, S32) & ~_MXCSR_FLAGS).differs(_MXCSR_DEFAULT)
            with self.when(is_unusual):
                self.store(default, self.constant(_MXCSR_DEFAULT, S32))
                self.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), self.pointer(default))
            yield
            with self.when(is_unusual):
                self.call("llvm.x86.sse.ldmxcsr", ir.VoidType(), self.pointer(saved))
            self.invoke("llvm.x86.sse.sfence")
        elif self.target.is_arm:
            saved = self.invoke("llvm.aarch64.get.fpcr", result=S64)
            with self.when(saved.differs(0)):
                self.invoke("llvm.aarch64.set.fpcr", self.constant(0))
            yield
            with self.when(saved.differs(0)):
                self.invoke("llvm.aarch64.set.fpcr", saved)
        else:
            yield
