"""Worker threads, as native code: they share out a launch's units without Python or the GIL.

Each thread has a slot, and the caller's is slot 0. The caller deals the units into equal ranges, one a slot,
so that a thread meets the same memory from call to call; a thread that finishes early takes from the others,
`claim` units at a time. All that a worker needs to start lies in one cache line of its slot, because each
line that passes between cores adds about 0.1 µs to the launch. That line holds the worker's status:

    ABSENT, ASLEEP or IDLE --caller--> CALLED --worker--> WORKING --worker--> IDLE
                                       CALLED --caller, once no unit is left--> IDLE
    IDLE --worker, after spinning--> ASLEEP --worker, after 2 s--> ABSENT

So a worker that wakes late holds nobody up. A sleeper waits for its slot's lock, which only the caller that
replaces ASLEEP releases, so no wake-up is lost or counted twice. Replacing ABSENT starts a thread.

Statuses and claims are sequentially consistent, and order all other accesses, which is what weakly ordered
processors need.
"""

from typing import Any

from llvmlite import ir

from softcann.backends.cpu.thread_calls import HAS_AFFINITY, ThreadFunction
from softcann.kernels.target import Target
from softcann.kernels.vector import S32, S64, Operand, Vector, llvm_type, where

MAXIMUM_THREADS = 256
APART_BYTES = 128  # between words that different threads write: processors fetch lines in pairs

# Byte offsets in the shared state, and then within a slot.
THREADS, _BUSY, _CALLER_CORE, _SLOTS = 0, 8, 16, APART_BYTES
_STATUS, _NEXT, _END, _KERNEL, _SCHEDULE, _ADDRESSES, _PARTICIPANTS, _CLAIM, _LOCK = range(0, 72, 8)
STATE_BYTES = _SLOTS + MAXIMUM_THREADS * APART_BYTES

_ABSENT, _IDLE, _CALLED, _WORKING, _ASLEEP = range(5)  # a worker's status
_IDLE_MICROSECONDS = 2_000_000  # a thread that never ended would keep a C program alive after pthread_exit
_NAP_MICROSECONDS = 50  # of a caller that waits for a worker which has lost its core
_FOR_EVER = -1


class _PoolFunction(ThreadFunction):
    """A traced function with access to the pool's slots."""

    def __init__(self, module: Any, target: Target, state: int, name: str, arguments: int) -> None:
        super().__init__(module, target, name, arguments)
        self.llvm.attributes.add("noinline")
        self.state = self.constant(state)

    def slot(self, number: Operand) -> Vector:
        return self.state + _SLOTS + self.state.like(number) * APART_BYTES

    def acquire(self, slot: Vector, microseconds: int) -> Vector:
        """Take a slot's lock, waiting so long at most, and say whether that worked."""
        arguments = self.load(slot + _LOCK), self.constant(microseconds), self.constant(0, S32)
        return self.invoke("PyThread_acquire_lock_timed", *arguments, result=S32).equals(1)

    def ensure_lock(self, slot: Vector) -> Vector:
        """Give a slot a held lock if it has none, and say whether it has one now. Memory may run out."""
        with self.when(self.load(slot + _LOCK).equals(0)):
            self.store(slot + _LOCK, self.invoke("PyThread_allocate_lock", result=S64))
            with self.when(self.load(slot + _LOCK).differs(0)):
                self.acquire(slot, _FOR_EVER)
        return self.load(slot + _LOCK).differs(0)

    def run_unit(self, kernel: Vector, schedule: Vector, addresses: Vector, unit: Vector) -> None:
        signature = ir.FunctionType(ir.VoidType(), [llvm_type(S64)] * 3)
        callee = self.builder.inttoptr(kernel.llvm, signature.as_pointer())
        self.builder.call(callee, [schedule.llvm, addresses.llvm, unit.llvm])


def add_pool(module: Any, target: Target, state: int) -> None:
    """Define `share(kernel, schedule, addresses, first, end, threads, claim)`, over the memory at `state`."""
    _take_units(_PoolFunction(module, target, state, "take_units", arguments=1))
    _work(_PoolFunction(module, target, state, "work", arguments=1))
    _call_worker(_PoolFunction(module, target, state, "call_worker", arguments=1))
    _share(_PoolFunction(module, target, state, "share", arguments=7))


def _take_units(function: _PoolFunction) -> None:
    """Trace `take_units(slot)`: run the units of that slot's range, and then help with the others'."""
    (number,) = function.arguments
    fields = _KERNEL, _SCHEDULE, _ADDRESSES, _PARTICIPANTS, _CLAIM
    own = function.slot(number)
    kernel, schedule, addresses, participants, claim = (function.load(own + at) for at in fields)
    # Where one claim takes a whole range, only the caller looks for ranges whose workers are late.
    is_alone = (number > 0) & (function.load(own + _END) - function.atomic_load(own + _NEXT) <= claim)
    with (
        function.running_kernels(),
        function.count(number, number + where(is_alone, function.constant(1), participants)) as turn,
        function.loop() as leave_if,
    ):
        slot = function.slot(where(turn < participants, turn, turn - participants))
        first, end = function.atomic_update("add", slot + _NEXT, claim), function.load(slot + _END)
        with function.count(first, (first + claim).at_most(end)) as unit:
            function.run_unit(kernel, schedule, addresses, unit)
        leave_if(first + claim >= end)
    function.finish()


def _work(function: _PoolFunction) -> None:
    """Trace `work(slot)`, a worker thread's main loop."""
    (number,) = function.arguments
    slot = function.slot(number)
    with function.loop():
        function.spin_while(slot + _STATUS, _IDLE)
        has_job = function.compare_and_swap(slot + _STATUS, _CALLED, _WORKING)
        with function.when(has_job):
            function.invoke("take_units", number)
            function.atomic_update("xchg", slot + _STATUS, _IDLE)
        with (
            function.when(~has_job),
            function.when(function.compare_and_swap(slot + _STATUS, _IDLE, _ASLEEP)),
        ):
            with function.away_from_core(function.state + _CALLER_CORE):
                is_woken = function.acquire(slot, _IDLE_MICROSECONDS)
            with function.when(~is_woken):
                with function.when(function.compare_and_swap(slot + _STATUS, _ASLEEP, _ABSENT)):
                    function.finish()
                function.acquire(slot, _FOR_EVER)  # it was called at the last moment
    function.finish()


def _call_worker(function: _PoolFunction) -> None:
    """Trace `call_worker(slot)`, which wakes or starts one. If it cannot, others take the slot's units."""
    (number,) = function.arguments
    slot = function.slot(number)
    with function.when(function.ensure_lock(slot)):
        status = function.atomic_update("xchg", slot + _STATUS, _CALLED)
        with function.when(status.equals(_ASLEEP)):
            function.invoke("PyThread_release_lock", function.load(slot + _LOCK))
        entry = function.address_of(function.module.globals["work"])
        with function.when(status.equals(_ABSENT)), function.when(~function.start_thread(entry, number)):
            function.atomic_update("xchg", slot + _STATUS, _ABSENT)
    function.finish()


def _dismiss(function: _PoolFunction, status: Vector) -> None:
    """Withdraw a call that a worker has not taken up, or else wait until it has finished."""
    with function.when(~function.compare_and_swap(status, _CALLED, _IDLE)):
        function.spin_while(status, _WORKING)
        with function.loop() as leave_if:
            leave_if(function.atomic_load(status).differs(_WORKING))
            # The worker has lost its core. Nobody releases slot 0's lock, so waiting for it is a short sleep.
            with function.when(function.ensure_lock(function.slot(0))):
                function.acquire(function.slot(0), _NAP_MICROSECONDS)


def _share(function: _PoolFunction) -> None:
    """Trace `share`: run the units from `first` to `end` on up to `threads` threads, and wait for them."""
    kernel, schedule, addresses, first, end, threads, claim = function.arguments
    units = end - first
    state = function.state
    threads = threads.at_most(function.load(state + THREADS))
    # A caller that finds the pool taken works alone: the cores are busy anyway.
    with function.when(threads > 1), function.when(function.compare_and_swap(state + _BUSY, 0, 1)):
        if HAS_AFFINITY:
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
        function.atomic_update("xchg", state + _BUSY, 0)
        function.finish()
    with function.running_kernels(), function.count(first, end) as unit:
        function.run_unit(kernel, schedule, addresses, unit)
    function.finish()
