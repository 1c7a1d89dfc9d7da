"""What traced code needs to run threads: atomics, starting one, stacks, affinity and the rounding mode."""

import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from llvmlite import ir

from softcann.kernels.function import WORD_BYTES, Function
from softcann.kernels.vector import S32, S64, Operand, Vector, llvm_type

HAS_AFFINITY = hasattr(os, "sched_setaffinity")
KNOWS_STACKS = sys.platform == "linux"  # whether a thread can ask where its stack lies

_SIGNAL_SET_WORDS = 16  # in a sigset_t
_ATTRIBUTE_WORDS = 8  # in a pthread_attr_t
_CORE_SET_WORDS = 16  # in a cpu_set_t
_SPINS = 4000  # about 100 microseconds
_ISB_FULL_SYSTEM = 15  # the barrier that stands in for `pause` on AArch64
_MXCSR_DEFAULT = 0x1F80  # x86's mode: round to nearest, keep subnormals, and trap on nothing
_MXCSR_FLAGS = 0x3F  # the bits that only record past exceptions


@cache
def _stack_key() -> int:
    """The key of a thread-local word that holds the lowest address of the thread's stack."""
    key = ctypes.c_uint()
    if error := ctypes.CDLL(None).pthread_key_create(ctypes.byref(key), None):
        raise OSError(error, os.strerror(error))
    return key.value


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

    def start_thread(self, entry: Vector, argument: Vector, waits: bool = False) -> Vector:
        """Start a thread that never takes a signal meant for the program, and say whether that worked.

        With `waits`, which needs POSIX threads, it also waits for the thread to end.
        """
        if not hasattr(signal, "pthread_sigmask"):
            return self.invoke("PyThread_start_new_thread", entry, argument, result=S32).differs(-1)
        blocked, saved, thread = (self.reserve(words) for words in (_SIGNAL_SET_WORDS, _SIGNAL_SET_WORDS, 1))
        set_mask, null = self.constant(signal.SIG_SETMASK, S32), self.constant(0)
        self.invoke("sigfillset", blocked)
        self.invoke("pthread_sigmask", set_mask, blocked, saved)
        has_started = self.invoke("pthread_create", thread, null, entry, argument, result=S32).equals(0)
        self.invoke("pthread_sigmask", set_mask, saved, null)
        with self.when(has_started):
            if waits:
                self.invoke("pthread_join", self.load(thread), null)
            else:
                self.invoke("pthread_detach", self.load(thread))
        return has_started

    def lacks_stack(self, needed_bytes: int) -> Vector:
        """Whether this thread is known to have less stack left than that. It needs KNOWS_STACKS."""
        key, bottom, size = self.constant(_stack_key(), S32), self.reserve(1), self.reserve(1)
        self.store(bottom, self.invoke("pthread_getspecific", key, result=S64))
        with self.when(self.load(bottom).equals(0)):
            self.store(bottom, self.constant(1))  # if the system cannot say, it is not asked again
            attributes, thread = self.reserve(_ATTRIBUTE_WORDS), self.invoke("pthread_self", result=S64)
            with self.when(self.invoke("pthread_getattr_np", thread, attributes, result=S32).equals(0)):
                self.invoke("pthread_attr_getstack", attributes, bottom, size)
                self.invoke("pthread_attr_destroy", attributes)
            self.invoke("pthread_setspecific", key, self.load(bottom))
        here = bottom  # a variable's address stands for the stack pointer
        return (here - self.load(bottom)).as_unsigned() < needed_bytes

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

        def succeeds(name: str, cores: Vector, thread: Vector = this_thread) -> Vector:
            return self.invoke(f"sched_{name}affinity", thread, size_bytes, cores, result=S32).equals(0)

        def has_narrowed_set(thread: Vector) -> Vector:
            is_known = succeeds("get", found, thread)
            ours, current = (self.load(each, S64, _CORE_SET_WORDS) for each in (narrowed, found))
            return is_known & ~ours.differs(current).any()

        is_narrowed = self.variable(0)
        core = self.atomic_load(core_address) & (64 * _CORE_SET_WORDS - 1)
        with self.when(succeeds("get", allowed)):
            for copy in (narrowed, found):
                self.store(copy, self.load(allowed, S64, _CORE_SET_WORDS))
            word = narrowed + core // 64 * WORD_BYTES
            self.store(word, self.load(word) & ~(self.constant(1) << (core % 64)))
            is_narrowed.set(succeeds("set", narrowed).to(S64))  # which fails if no core is left
        yield
        # Keep any cores that were chosen meanwhile. If the main thread now has the very same set, then the
        # whole process has been pinned to it.
        with (
            self.when(is_narrowed.get().differs(0)),
            self.when(has_narrowed_set(this_thread) & ~has_narrowed_set(self.invoke("getpid", result=S32))),
        ):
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
