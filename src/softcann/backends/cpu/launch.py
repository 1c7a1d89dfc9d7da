"""A plan as a flat table of launches, and the native function that runs one.

The function is `int64 run(const int64 *table, const int64 *frame)`, where a frame holds an address for each
of a call's slots. It needs neither Python nor the GIL. If it returns anything but 0, it has written nothing
of the caller's, and Python must take over.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from softcann.backends import llvm
from softcann.backends.cpu import pool
from softcann.backends.cpu.builtin import binder, load_with_python
from softcann.backends.cpu.compiled import Compiled, compiled
from softcann.backends.cpu.memory import bytes_address
from softcann.backends.cpu.pieces import Piece
from softcann.backends.cpu.thread_calls import KNOWS_STACKS, ThreadFunction
from softcann.backends.cpu.threads import STATE, get_num_threads
from softcann.kernels.counts import divide_up
from softcann.kernels.function import WORD_BYTES, Function, new_module
from softcann.kernels.vector import S64, Vector, where

# Two slots that no frame holds. The first has the address 0. The second is a word that a requirement's
# launch sets to something other than 0 if the call must fail.
ABSOLUTE, VERDICT = -1, -2

_BYTES_PER_THREAD = 96 << 10  # below this, waking a worker costs more than it saves
_GIL_BYTES = 32 << 10  # below this, the work is done sooner than the GIL could change hands
_CLAIM_BYTES = 1 << 20  # the least that a thread takes from another; less only moves data between caches

_STACK_BYTES = 256 << 10  # that a kernel may need: a product keeps about 170 KiB of buffers there
_NO_THREAD = -1  # a status beside those of `run`

# A table starts with these words. Then come its hazards, and then its launches.
_NEEDS_PYTHON, _RELEASES_GIL, _MOST_OPERANDS, _HAZARDS, _LAUNCHES, _HEADER_WORDS = range(6)
# A launch starts with these words. Then come a slot and an offset for each operand, and the kernel's words.
_SIZE, _KERNEL, _FIRST, _END, _THREADS, _CLAIM, _OPERANDS, _LAUNCH_WORDS = range(8)

NEVER = 1 << 62  # a distance that no two addresses have


class Hazard(NamedTuple):
    """A pair of slots that must not overlap: one is read after, or while, the other is written.

    Distances run from the address of `written` to that of `read`.
    """

    written: int
    read: int
    low: int  # their byte ranges meet if the distance lies strictly between these two
    high: int
    in_place: int  # the one such distance that does no harm, or NEVER

    def is_possible(self, frame: Sequence[int]) -> bool:
        distance = frame[self.read] - frame[self.written]
        return self.low < distance < self.high and distance != self.in_place


class Launch(NamedTuple):
    """One run of a piece, and where its operands' addresses come from."""

    piece: Piece
    operands: Sequence[tuple[int, int]]  # each a slot, and a distance in bytes from its address
    units: range | None = None  # all, by default


def _stack_words(function: Function, count: Vector) -> Vector:
    return function.address_of(function.builder.alloca(count.llvm.type, count.llvm))


def _run(function: Function) -> None:
    """Trace `run`: check the hazards, and then share out each launch in turn."""
    table, frame = function.arguments
    with function.when(function.word(table, _NEEDS_PYTHON).differs(0)):
        function.finish(function.constant(1))
    cursor = function.variable(table + _HEADER_WORDS * WORD_BYTES)
    with function.count(0, function.word(table, _HAZARDS)):
        written, read, low, high, in_place = (
            function.word(cursor.get(), at) for at in range(len(Hazard._fields))
        )
        distance = function.word(frame, read) - function.word(frame, written)
        with function.when((distance > low) & (distance < high) & distance.differs(in_place)):
            function.finish(function.constant(1))
        cursor.set(cursor.get() + len(Hazard._fields) * WORD_BYTES)
    verdict = function.reserve(1)
    function.store(verdict, function.constant(0))
    addresses = _stack_words(function, function.word(table, _MOST_OPERANDS))
    with function.count(0, function.word(table, _LAUNCHES)):
        size, kernel, first, end, threads, claim, operands = (
            function.word(cursor.get(), at) for at in range(_LAUNCH_WORDS)
        )
        pairs = cursor.get() + _LAUNCH_WORDS * WORD_BYTES
        with function.count(0, operands) as operand:
            slot, offset = function.word(pairs, operand * 2), function.word(pairs, operand * 2 + 1)
            base = where(
                slot < 0, where(slot.equals(VERDICT), verdict, 0), function.word(frame, slot.at_least(0))
            )
            function.store(addresses + operand * WORD_BYTES, base + offset)
        words = pairs + operands * (2 * WORD_BYTES)
        function.invoke("share", kernel, words, addresses, first, end, threads, claim)
        with function.when(function.load(verdict).differs(0)):
            function.finish(function.constant(1))
        cursor.set(cursor.get() + size * WORD_BYTES)
    function.finish(function.constant(0))


def _run_as_thread(function: Function) -> None:
    """Trace a thread's entry. Its argument points to three words: a table, a frame, and room for a status."""
    (call,) = function.arguments
    status = function.invoke("run", function.word(call, 0), function.word(call, 1), result=S64)
    function.store(call + 2 * WORD_BYTES, status)
    function.finish(function.constant(0))


def _run_with_enough_stack(function: ThreadFunction, table: Vector, frame: Vector) -> Vector:
    """Call `run`, on a new thread if this one has too little stack. The C library does so for its callers."""
    if not KNOWS_STACKS:
        return function.invoke("run", table, frame, result=S64)
    call, is_short = function.reserve(3), function.lacks_stack(_STACK_BYTES)
    for index, word in enumerate((table, frame, function.constant(_NO_THREAD))):
        function.store(call + index * WORD_BYTES, word)
    with function.when(is_short):
        function.start_thread(function.address_of(function.module.globals["run_as_thread"]), call, waits=True)
    with function.when(~is_short):
        function.invoke("run_as_thread", call, result=S64)
    return function.word(call, 2)


def _run_from_python(function: ThreadFunction) -> None:
    """Trace `run` as a built-in function, which is bound to the table and takes the frame as arguments."""
    bound, arguments, count = function.arguments
    table = function.invoke("PyBytes_AsString", bound, result=S64)
    frame = _stack_words(function, count)
    with function.count(0, count) as slot:
        address = function.invoke("PyLong_AsVoidPtr", function.word(arguments, slot), result=S64)
        function.store(frame + slot * WORD_BYTES, address)
    releases_gil, thread_state = function.word(table, _RELEASES_GIL).differs(0), function.variable(0)
    with function.when(releases_gil):
        thread_state.set(function.invoke("PyEval_SaveThread", result=S64))
    status = _run_with_enough_stack(function, table, frame)
    with function.when(releases_gil):
        function.invoke("PyEval_RestoreThread", thread_state.get())
    with function.when(status.equals(_NO_THREAD)):
        function.finish(function.invoke("PyErr_NoMemory", result=S64))
    function.finish(function.invoke("PyBool_FromLong", status, result=S64))


def _trace() -> Any:
    target = llvm.native_target()
    module = new_module(target)
    pool.add_pool(module, target, STATE)
    _run(Function(module, target, "run", arguments=2, returns=True))
    _run_as_thread(Function(module, target, "run_as_thread", arguments=1, returns=True))
    _run_from_python(ThreadFunction(module, target, "run_from_python", arguments=3, returns=True))
    return module


RUN_ADDRESS, _entry = load_with_python(_trace(), "run", "run_from_python")
_bind = binder("run", _entry)


class Table(bytes):
    """A table of hazards and launches, as the words that `run` reads. It keeps its kernels' code alive."""

    kernels: list[Compiled]

    @property
    def address(self) -> int:
        return bytes_address(self)

    def bound(self) -> Callable[..., bool]:
        """A function of a frame's addresses, which says whether Python must take over."""
        return _bind(self)


def link(launches: Sequence[Launch], hazards: Iterable[Hazard] = (), threads: int | None = None) -> Table:
    """Compile the launches' kernels, and lay out their table. `threads` is a limit below the process's."""
    get_num_threads()  # settles the default, which the pool reads
    hazards, kernels = list(hazards), [compiled(launch.piece.kernel) for launch in launches]
    releases_gil = sum(launch.piece.footprint_bytes for launch in launches) > _GIL_BYTES
    most_operands = max((len(launch.operands) for launch in launches), default=0)
    words = array("q", [False, releases_gil, most_operands, len(hazards), len(launches)])
    for hazard in hazards:
        words.extend(hazard)
    for (piece, operands, units), kernel in zip(launches, kernels, strict=True):
        units = units or range(piece.units)
        useful = min(len(units), piece.footprint_bytes // _BYTES_PER_THREAD) if piece.is_divisible else 1
        claim = divide_up(piece.units * _CLAIM_BYTES, piece.footprint_bytes + 1)
        size = _LAUNCH_WORDS + 2 * len(operands) + len(piece.words)
        words.extend([size, kernel.address, units.start, units.stop, min(useful, threads or useful), claim])
        words.extend([len(operands), *(word for operand in operands for word in operand), *piece.words])
    table = Table(words)
    table.kernels = kernels
    return table


NEEDS_PYTHON = Table(array("q", [True, *[0] * (_HEADER_WORDS - 1)]))
