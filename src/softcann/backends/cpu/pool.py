"""Worker threads, as native code: they share out a launch's units without Python or the GIL.

Each thread has a slot, and the caller's is slot 0. The caller deals the units into equal ranges, one a slot,
so that a thread meets the same memory from call to call; a thread that finishes early takes from the others,
`claim` units at a time. All that a worker needs to start lies in one cache line of its slot, because each
line that passes between cores adds about 0.1 µs to the launch. That line holds the worker's status:

    ABSENT, ASLEEP or IDLE --caller--> CALLED --worker--> WORKING --worker--> IDLE
                                       CALLED --caller, once no unit is left--> IDLE

So a worker that wakes late holds nobody up. An idle worker spins for a moment, then sleeps on a lock, and
ends if it is not called for long. Statuses and claims are sequentially consistent, and order all other
accesses, which is what weakly ordered processors need.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from softcann.kernels.function import WORD_BYTES, Function
from softcann.kernels.target import Target
from softcann.kernels.vector import S32, S64, Operand, Vector, llvm_type, where

MAXIMUM_THREADS = 256
_APART = 128  # bytes between words that different threads write: processors fetch lines in pairs

# Byte offsets in the shared state, and then within a slot.
THREADS, _BUSY, _CALLER_CORE, _SLOTS = 0, 8, 16, _APART
_STATUS, _NEXT, _END, _KERNEL, _SCHEDULE, _ADDRESSES, _PARTICIPANTS, _CLAIM, _LOCK = range(0, 72, 8)
STATE_BYTES = _SLOTS + MAXIMUM_THREADS * _APART

_ABSENT, _IDLE, _CALLED, _WORKING, _ASLEEP = range(5)  # a worker's status
_IDLE_MICROSECONDS = 2_000_000  # a thread that never ended would keep a C program alive after pthread_exit
_SIGNAL_SET_WORDS = 16
_CORE_SET_WORDS = 16
_HAS_AFFINITY = hasattr(os, "sched_setaffinity")
_SPINS = 4000  # about 100 microseconds


class _PoolFunction(Function):
    def __init__(self, module: Any, target: Target, state: int, name: str, arguments: int) -> None:
        super().__init__(module, target, name, arguments)
        self.llvm.attributes.add("noinline")
        self.state = self.constant(state)

    def slot(self, number: Operand) -> Vector:
        return self.state + _SLOTS + self.state.like(number) * _APART

    def read(self, address: Vector) -> Vector:
        return Vector(
            self, self.builder.load_atomic(self.pointer(address), "seq_cst", 8, typ=llvm_type(S64)), S64
        )

    def update(self, operation: str, address: Vector, value: Operand) -> Vector:
        """Change a word atomically, and return what it held."""
        llvm = self.builder.atomic_rmw(operation, self.pointer(address), address.like(value).llvm, "seq_cst")
        return Vector(self, llvm, S64)

    def replaces(self, address: Vector, expected: int, value: int) -> Vector:
        words = self.constant(expected).llvm, self.constant(value).llvm
        outcome = self.builder.cmpxchg(self.pointer(address), *words, "seq_cst", "seq_cst")
        return Vector(self, self.builder.extract_value(outcome, 0), S64).equals(expected)

    def spin_while(self, address: Vector, value: int) -> None:
        """Wait for a word to change from a value, but only for a moment."""
        spins = self.variable(0)
        with self.loop() as leave_if:
            leave_if(self.read(address).differs(value) | (spins.get() >= _SPINS))
            spins.set(spins.get() + 1)
            if self.target.is_x86:
                self.invoke("llvm.x86.sse2.pause")
            elif self.target.is_arm:
                self.invoke("llvm.aarch64.isb", self.constant(15, S32))

    def acquires(self, slot: Vector, microseconds: int) -> Vector:
        """Take a slot's lock, waiting so long at most; -1 is for ever."""
        arguments = self.load(slot + _LOCK), self.constant(microseconds), self.constant(0, S32)
        return self.invoke("PyThread_acquire_lock_timed", *arguments, result=S32).equals(1)

    def has_lock(self, slot: Vector) -> Vector:
        """Give a slot a held lock, if it has none and there is memory for one."""
        with self.when(self.load(slot + _LOCK).equals(0)):
            self.store(slot + _LOCK, self.invoke("PyThread_allocate_lock", result=S64))
            with self.when(self.load(slot + _LOCK).differs(0)):
                self.acquires(slot, -1)
        return self.load(slot + _LOCK).differs(0)

    def starts_thread(self, entry: Vector, argument: Vector) -> Vector:
        """Start a thread that never takes a signal meant for the program."""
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
    def away_from_caller(self) -> Iterator[None]:
        """Forbid this thread the core that the last caller ran on, inside the block.

        In a virtual machine Linux takes a halted core for a busy one, and so wakes a thread on the core of
        the thread that calls it. The two would then share that core for milliseconds.
        """
        if not _HAS_AFFINITY:
            yield
            return
        allowed, narrowed, found = (self.reserve(_CORE_SET_WORDS) for _ in range(3))
        this_thread, size_bytes = self.constant(0, S32), self.constant(_CORE_SET_WORDS * WORD_BYTES)

        def succeeds(name: str, cores: Vector) -> Vector:
            return self.invoke(f"sched_{name}affinity", this_thread, size_bytes, cores, result=S32).equals(0)

        is_narrowed, core = (
            self.variable(0),
            self.read(self.state + _CALLER_CORE) & (64 * _CORE_SET_WORDS - 1),
        )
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

    def run_unit(self, kernel: Vector, schedule: Vector, addresses: Vector, unit: Vector) -> None:
        signature = ir.FunctionType(ir.VoidType(), [llvm_type(S64)] * 3)
        callee = self.builder.inttoptr(kernel.llvm, signature.as_pointer())
        self.builder.call(callee, [schedule.llvm, addresses.llvm, unit.llvm])

    @contextmanager
    def running_kernels(self) -> Iterator[None]:
        """Use IEEE's default mode, whatever another library chose for this thread, and fence at the end."""
        if self.target.is_x86:
            saved, default = self.reserve(1), self.reserve(1)
            self.call("llvm.x86.sse.stmxcsr", ir.VoidType(), self.pointer(saved))
            is_unusual = (self.load(saved, S32) & ~0x3F).differs(0x1F80)  # the low bits are only flags
            with self.when(is_unusual):
                self.store(default, self.constant(0x1F80, S32))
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


def add_pool(module: Any, target: Target, state: int) -> None:
    """Define `share(kernel, schedule, addresses, first, end, threads, claim)`."""
    _take_units(_PoolFunction(module, target, state, "take_units", 1))
    _work(_PoolFunction(module, target, state, "work", 1))
    _call_worker(_PoolFunction(module, target, state, "call_worker", 1))
    _share(_PoolFunction(module, target, state, "share", 7))


def _take_units(function: _PoolFunction) -> None:
    (number,) = function.arguments
    fields = _KERNEL, _SCHEDULE, _ADDRESSES, _PARTICIPANTS, _CLAIM
    own = function.slot(number)
    kernel, schedule, addresses, participants, claim = (function.load(own + at) for at in fields)
    # Where one claim takes a whole range, only the caller looks for ranges whose workers are late.
    is_alone = (number > 0) & (function.load(own + _END) - function.read(own + _NEXT) <= claim)
    with (
        function.running_kernels(),
        function.count(number, number + where(is_alone, function.constant(1), participants)) as turn,
        function.loop() as leave_if,
    ):
        slot = function.slot(where(turn < participants, turn, turn - participants))
        first, end = function.update("add", slot + _NEXT, claim), function.load(slot + _END)
        with function.count(first, (first + claim).at_most(end)) as unit:
            function.run_unit(kernel, schedule, addresses, unit)
        leave_if(first + claim >= end)
    function.finish()


def _work(function: _PoolFunction) -> None:
    (number,) = function.arguments
    slot = function.slot(number)
    with function.loop():
        function.spin_while(slot + _STATUS, _IDLE)
        has_job = function.replaces(slot + _STATUS, _CALLED, _WORKING)
        with function.when(has_job):
            function.invoke("take_units", number)
            function.update("xchg", slot + _STATUS, _IDLE)
        with function.when(~has_job), function.when(function.replaces(slot + _STATUS, _IDLE, _ASLEEP)):
            with function.away_from_caller():
                is_woken = function.acquires(slot, _IDLE_MICROSECONDS)
            with function.when(~is_woken):
                with function.when(function.replaces(slot + _STATUS, _ASLEEP, _ABSENT)):
                    function.finish()
                function.acquires(slot, -1)  # it was called at the last moment
    function.finish()


def _call_worker(function: _PoolFunction) -> None:
    """Wake a worker, or start it. If the system refuses a thread, the others take its units."""
    (number,) = function.arguments
    slot = function.slot(number)
    with function.when(function.has_lock(slot)):
        status = function.update("xchg", slot + _STATUS, _CALLED)
        with function.when(status.equals(_ASLEEP)):
            function.invoke("PyThread_release_lock", function.load(slot + _LOCK))
        entry = function.address_of(function.builder.module.globals["work"])
        with function.when(status.equals(_ABSENT)), function.when(~function.starts_thread(entry, number)):
            function.update("xchg", slot + _STATUS, _ABSENT)
    function.finish()


def _dismiss(function: _PoolFunction, status: Vector) -> None:
    """Withdraw a call that a worker has not taken up, or else wait until it has finished."""
    with function.when(~function.replaces(status, _CALLED, _IDLE)):
        function.spin_while(status, _WORKING)
        with function.loop() as leave_if:
            leave_if(function.read(status).differs(_WORKING))
            # The worker has lost its core. Nobody releases slot 0's lock, so waiting for it is a short sleep.
            with function.when(function.has_lock(function.slot(0))):
                function.acquires(function.slot(0), 50)


def _share(function: _PoolFunction) -> None:
    kernel, schedule, addresses, first, end, threads, claim = function.arguments
    units = end - first
    state = function.state
    threads = threads.at_most(function.load(state + THREADS))
    # A caller that finds the pool taken works alone: the cores are busy anyway.
    with function.when(threads > 1), function.when(function.replaces(state + _BUSY, 0, 1)):
        if _HAS_AFFINITY:
            function.store(state + _CALLER_CORE, function.invoke("sched_getcpu", result=S32).to(S64))
        with function.count(0, threads) as number:
            fields = {
                _NEXT: first + (units * number).truncating_divide(threads),
                _END: first + (units * (number + 1)).truncating_divide(threads),
                _KERNEL: kernel,
                _SCHEDULE: schedule,
                _ADDRESSES: addresses,
                _PARTICIPANTS: threads,
                _CLAIM: claim,
            }
            for field, value in fields.items():
                function.store(function.slot(number) + field, value)
        with function.count(1, threads) as number:
            function.invoke("call_worker", number)
        function.invoke("take_units", function.constant(0))
        with function.count(1, threads) as number:
            _dismiss(function, function.slot(number) + _STATUS)
        function.update("xchg", state + _BUSY, 0)
        function.finish()
    with function.running_kernels(), function.count(first, end) as unit:
        function.run_unit(kernel, schedule, addresses, unit)
    function.finish()
