"""From Python to a kernel: a launch is a built-in function, bound to a table that describes the job."""

from array import array
from collections.abc import Callable
from typing import Any

from softcann.backends import llvm
from softcann.backends.cpu import pool
from softcann.backends.cpu.builtin import ANY_ARGUMENTS, compile_builtins
from softcann.backends.cpu.threads import STATE, get_num_threads
from softcann.backends.cpu.tiling import Piece, plan_loops
from softcann.backends.job import Job
from softcann.kernels.expression import is_idempotent
from softcann.kernels.function import WORD_BYTES, Function, new_module
from softcann.kernels.loops import Loop, build_loop
from softcann.kernels.vector import S32, S64
from softcann.views import Layout

_BYTES_PER_THREAD = 96 << 10  # less is done before another core has heard of it
_UNLOCKED_BYTES = 32 << 10  # less is done sooner than Python's lock could change hands
_CLAIM_BYTES = 1 << 20  # taking less from another thread moves more between caches than it evens out
_STINT_ELEMENTS = 1 << 28  # between two chances for Ctrl-C

# A table starts with these words. Then come three for each operand that is checked for overlap: where its
# bytes start and end, and the distance from the output's address at which it may run in place.
_KERNEL, _UNITS, _STINT, _CLAIM, _THREADS, _UNLOCKS, _CHECKED, _RANGES = range(8)
_NEVER = 1 << 62


def _launch(function: Function) -> None:
    bound, arguments, operands = function.arguments
    table = function.invoke("PyBytes_AsString", bound, result=S64)
    addresses = function.address_of(function.builder.alloca(operands.llvm.type, operands.llvm))
    with function.count(0, operands) as index:
        address = function.invoke("PyLong_AsVoidPtr", function.word(arguments, index), result=S64)
        function.store(addresses + index * WORD_BYTES, address)
    output, checked = function.word(addresses, 0), function.word(table, _CHECKED)
    with function.count(1, checked) as index:
        distance = function.word(addresses, index) - output
        start, end, in_place = (function.word(table, index * 3 + _RANGES + field) for field in range(3))
        meets = (distance + start < function.word(table, _RANGES + 1)) & (
            distance + end > function.word(table, _RANGES)
        )
        with function.when(meets & distance.differs(in_place)):
            function.finish(function.invoke("PyBool_FromLong", function.constant(0), result=S64))
    threads = function.word(table, _THREADS).at_most(function.load(function.constant(STATE + pool.THREADS)))
    with function.when(threads > 1):
        function.invoke("start_workers", threads)
    kernel, units, stint, unlocks = (
        function.word(table, field) for field in (_KERNEL, _UNITS, _STINT, _UNLOCKS)
    )
    schedule = table + (checked * 3 + _RANGES) * WORD_BYTES
    done, saved = function.variable(0), function.variable(0)
    with function.loop() as leave_if:
        first = done.get()
        done.set((first + stint).at_most(units))
        with function.when(unlocks.differs(0)):
            saved.set(function.invoke("PyEval_SaveThread", result=S64))
        function.invoke(
            "run", kernel, schedule, addresses, first, done.get(), threads, function.word(table, _CLAIM)
        )
        with function.when(unlocks.differs(0)):
            function.invoke("PyEval_RestoreThread", saved.get())
        leave_if(done.get().equals(units))
        with function.when(function.invoke("PyErr_CheckSignals", result=S32).differs(0)):
            function.finish(function.constant(0))  # the handler's exception propagates
    function.finish(function.invoke("PyBool_FromLong", function.constant(1), result=S64))


def _trace() -> Any:
    target = llvm.native_target()
    module = new_module(target)
    pool.add_pool(module, target, STATE)
    _launch(Function(module, target, "launch", 3, returns=True))
    return module


(_bind_launch,) = compile_builtins(_trace(), launch=ANY_ARGUMENTS)
_kernels: dict[Loop, int] = {}


def _kernel(loop: Loop) -> int:
    if loop not in _kernels:
        with llvm.LOCK:
            name = f"{loop.shape_name}_{len(_kernels)}"
            if loop not in _kernels:
                (_kernels[loop],) = llvm.load(build_loop(loop, llvm.host_target(), name), name)
    return _kernels[loop]


def _in_place_distance(job: Job, layout: Layout) -> int:
    distance, spare_bits = divmod(job.output.offset_bits - layout.offset_bits, 8)
    return (
        distance
        if not spare_bits and is_idempotent(job.expression) and job.matches_output(layout)
        else _NEVER
    )


def _bind_piece(job: Job, piece: Piece) -> Callable[..., bool]:
    units = piece.schedule.units
    threads = (
        min(units, job.threads or units, piece.footprint_bytes // _BYTES_PER_THREAD)
        if piece.is_divisible
        else 1
    )
    stint = -(-units * _STINT_ELEMENTS // max(_STINT_ELEMENTS, *(layout.size for layout in job.layouts)))
    claim = -(-units * _CLAIM_BYTES // (piece.footprint_bytes + 1))
    checked = job.layouts if job.checks_overlap else ()
    table = array(
        "q",
        [
            _kernel(piece.loop),
            units,
            stint,
            claim,
            threads,
            piece.footprint_bytes > _UNLOCKED_BYTES,
            len(checked),
        ],
    )
    for layout in checked:
        table.extend([*layout.reach_bytes, _in_place_distance(job, layout)])
    table.extend(piece.schedule.words())
    return _bind_launch(table.tobytes())


def prepare(job: Job) -> Callable[..., bool]:
    get_num_threads()  # settles the default, which launches read
    launches = [_bind_piece(job, piece) for piece in plan_loops(job, llvm.host_target())]
    if len(launches) == 1:
        return launches[0]
    return lambda *addresses: all(launch(*addresses) for launch in launches)
