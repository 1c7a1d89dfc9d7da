"""A plan: all that phase 1 decides. It holds no addresses and no values, so it serves every call like it.

A call's tensors and numbers are its *slots*. A *frame* holds each slot's address, and then the workspace's.
"""

import ctypes
import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from softcann.backends import backend_for, cpu
from softcann.backends.cpu.compiled import on_overflow
from softcann.backends.cpu.launch import NEEDS_PYTHON, RUN_ADDRESS, VERDICT, Hazard, Launch, Table, link
from softcann.backends.job import AnyJob, Job, NumPyJob
from softcann.chips import Chip
from softcann.dtypes import uint8, uint64
from softcann.errors import AclnnError, Status
from softcann.graph.nodes import Argument, Buffer
from softcann.graph.requirements import Requirement
from softcann.graph.scheduler import Pass, Store, schedule
from softcann.kernels.expression import Input, describe
from softcann.runtime.linking import check_bounds, find_hazards, operand, place_buffers
from softcann.runtime.routing import Routing
from softcann.views import Layout, Shape, View, computed_once, strided

_VERDICT_LAYOUT = strided(uint64, ())


@lru_cache(4096)
def _prepare(job: AnyJob, device: str, threads: int | None) -> Callable[..., object]:
    """A function that runs one job, given the addresses of its layouts."""
    return cpu.prepare(job, threads) if device == "cpu" else backend_for(device).prepare(job)


on_overflow(_prepare.cache_clear)
# As a sequence grows, each length needs a new plan, but many of its jobs are the same as the last plan's.
_pieces = lru_cache(256, typed=True)(cpu.plan_pieces)


def named_error(name: str, chip: Chip, error: AclnnError, advice: str = "") -> AclnnError:
    """The same refusal, saying which operator made it."""
    where = f" on {chip}" if chip.is_real else ""
    return AclnnError(f"{name}{where}: {error.message.removeprefix(f'{name}: ')}{advice}", error.status)


def check_devices(output: Layout, operands: Iterable[Layout]) -> None:
    """Refuse operands on another device than the output's, except single numbers on the host."""
    for layout in operands:
        if layout.device != output.device and (layout.device != "cpu" or any(layout.stride_bits)):
            raise AclnnError(f"An input is on {layout.device}, but out is on {output.device}. Move one.")


class Native(NamedTuple):
    """The addresses with which the C library runs a plan: see `backends.cpu.launch`."""

    run: int
    table: int
    checks: int  # a table for phase 1, or 0


class Plan:
    """The passes of one kind of call, with its workspace's layout and the steps that a chip would report.

    `layouts` are the slots', and `numbers` are the slots that hold a scalar argument. A plan that
    `owns_workspace` asks the caller for none. `threads` is a limit below the process's.
    """

    def __init__(
        self,
        routing: Routing,
        layouts: Sequence[Layout],
        stores: Sequence[Store],
        requirements: Sequence[Requirement] = (),
        *,
        numbers: frozenset[int] = frozenset(),
        owns_workspace: bool = False,
        name: str = "",
        output_slots: Sequence[int] = (),
        threads: int | None = None,
    ) -> None:
        self.chip, self.steps = routing.chip, tuple(routing.steps)
        self._plain_copies, self._direct_outputs = routing.plain_copies, routing.direct_outputs
        self.layouts, self.name, self._threads = tuple(layouts), name, threads
        self.device = stores[0].layout.device if stores else "cpu"
        self.checks: Plan | None = None  # a plan of the requirements on numbers, which phase 1 runs
        if stores and (early := [each for each in requirements if each.is_on_numbers]):
            self.checks = Plan(Routing(self.chip), layouts, (), early, numbers=numbers, name=name)
            requirements = [each for each in requirements if not each.is_on_numbers]
        self._failures = [each.failure for each in requirements]
        # Each verdict has an epoch of its own, before all others, and so is one pass.
        numbered = enumerate(requirements, -len(requirements))
        verdicts = [Store(each.verdict, VERDICT, _VERDICT_LAYOUT, epoch) for epoch, each in numbered]
        self.passes = schedule([*verdicts, *stores], self.device)
        if stores and any(layout.device != "cpu" for layout in layouts):
            for each in self.passes:
                backend_for(self.device).describe(each.job)  # which refuses a job that has no kernel there
                check_devices(stores[0].layout, each.job.layouts)
        check_bounds(self.passes, layouts)
        self._offsets, self.scratch_bytes = place_buffers(self.passes)
        self.workspace_bytes = 0 if owns_workspace else self.scratch_bytes
        self._hazards = find_hazards(self.passes, layouts, numbers)
        self.output_slots = tuple(output_slots)  # unlike `written_slots`, it has the empty outputs too
        self.written_slots = tuple(dict.fromkeys(store.slot for store in stores))
        read = (source for each in self.passes for source in each.sources[each.outputs :])
        self.read_slots = tuple(sorted({each.slot for each in read if isinstance(each, Argument)} - numbers))

    @computed_once
    def accesses(self) -> tuple[tuple[int, bool], ...]:
        """The slot of each tensor that is used, and whether it is written. Those only read come first."""
        read = ((slot, False) for slot in self.read_slots if slot not in self.written_slots)
        return *read, *((slot, True) for slot in self.written_slots)

    @computed_once
    def reach_bytes(self) -> tuple[tuple[int, int], ...]:
        """For each slot, where the bytes that it may touch start and end."""
        return tuple(layout.reach_bytes for layout in self.layouts)

    @computed_once
    def scratch(self) -> Layout:
        """The workspace, as a tensor of bytes."""
        return strided(uint8, (self.scratch_bytes,), device=self.device)

    def _operands(self, each: Pass) -> list[tuple[int, int]]:
        return [operand(source, len(self.layouts), self._offsets) for source in each.sources]

    # The usual way: one native call

    @computed_once
    def _table(self) -> Table:
        if self.device != "cpu" or any(isinstance(each.job, NumPyJob) for each in self.passes):
            return NEEDS_PYTHON
        launches = []
        for each in self.passes:
            for piece in _pieces(each.job):
                if cpu.count_native_calls(each.job, piece) > 1:
                    return NEEDS_PYTHON
                launches.append(Launch(piece, self._operands(each)))
        return link(launches, dict.fromkeys(self._hazards.values()), self._threads)

    @computed_once
    def launch(self) -> Callable[..., bool]:
        """The function that runs the plan natively, given a frame's addresses.

        If it returns True, nothing is written yet, and `run_frame` must take over.
        """
        return self._table.bound()

    @computed_once
    def is_native(self) -> bool:
        """Whether `launch` can run it at all."""
        return self._table is not NEEDS_PYTHON

    @computed_once
    def native(self) -> Native:
        table = self._table if self.workspace_bytes == self.scratch_bytes else NEEDS_PYTHON
        return Native(RUN_ADDRESS, table.address, self.checks.native.table if self.checks else 0)

    def check_frame(self, frame: Sequence[int]) -> None:
        """Check the requirements on numbers: the part of phase 1 that depends on their values."""
        if self.checks and self.checks.launch(*frame):
            self.checks.run_frame(frame)

    # The careful way: pass by pass

    def run_frame(self, frame: Sequence[int]) -> dict[int, Shape]:
        """Run as if every input were read before any output is written.

        Returns the true shapes of any outputs that came out smaller than their tensors, by slot.
        """
        try:
            return self._run_passes(frame)
        except AclnnError as error:
            raise (named_error(self.name, self.chip, error) if self.name else error) from None

    def _run_passes(self, frame: Sequence[int]) -> dict[int, Shape]:
        backend, verdict = backend_for(self.device), ctypes.c_uint64()
        owners, workspace = [], frame[len(self.layouts)]
        if self.scratch_bytes and not (workspace and self.workspace_bytes):
            owner, workspace = backend.allocate(self.scratch)
            owners.append(owner)
        # By slot. The last two are those of VERDICT and ABSOLUTE, whose slots count from the end.
        addresses = [*frame[: len(self.layouts)], workspace, ctypes.addressof(verdict), 0]
        overlapped = {read for (slot, read), hazard in self._hazards.items() if self._overlaps(hazard, frame)}
        copies: dict[object, int] = {}  # the addresses of the private copies of overlapped inputs
        failures = iter(self._failures)
        shapes: dict[int, Shape] = {}
        for each in self.passes:
            for read in [read for read in overlapped if read.epoch <= each.epoch]:
                overlapped.remove(read)
                owner, copies[read] = self._copied(self.layouts[read.slot], frame[read.slot])
                owners.append(owner)
            operands = self._operands(each)
            found = [
                copies.get(source) or addresses[slot] + offset
                for source, (slot, offset) in zip(each.sources, operands, strict=True)
            ]
            smaller = _prepare(each.job, self.device, self._threads)(*found)
            if smaller and isinstance(smaller, dict):  # the true shapes of a NumPy job's results
                shapes |= {operands[number][0]: shape for number, shape in smaller.items()}
            if operands[0][0] == VERDICT:
                next(failures).raise_for(verdict.value)
        return {slot: shape for slot, shape in shapes.items() if slot < len(self.layouts)}

    def _overlaps(self, hazard: Hazard, frame: Sequence[int]) -> bool:
        if not hazard.is_possible(frame):
            return False
        written, read = (View(self.layouts[slot], frame[slot], None) for slot in hazard[:2])
        return written.overlaps(read)

    def _copied(self, layout: Layout, address: int) -> tuple[object, int]:
        """A private copy of a slot with the same strides, so that the same kernels read it."""
        layout = layout.whole_storage() if layout.blocking else layout
        shape = tuple(
            length if stride else 1 for length, stride in zip(layout.shape, layout.stride_bits, strict=True)
        )
        distinct, (start, end) = layout.restrided(shape, layout.stride_bits), layout.reach_bytes
        if distinct.overlaps_itself:
            distinct = strided(uint8, (end - start,), offset_bits=8 * start, device=layout.device)
        owner, memory = backend_for(self.device).allocate(strided(uint8, (end - start,), device=self.device))
        copy = memory + -start  # a GPU's `Address` keeps its type under +, but not under -
        _prepare(Job(Input(0), distinct, (distinct,)), self.device, self._threads)(copy, address)
        return owner, copy

    def refuse_repeating(self, views: Sequence[View]) -> None:
        """Raise if the chip could not run this plan twice. `views` describe the slots in full."""
        reason = ""
        for slots in self._plain_copies:  # CANN drops such a copy if its source is its destination
            if len({views[slot].address + views[slot].layout.reach_bytes[0] for slot in slots}) == 1:
                reason = "it copies a tensor onto itself. Give it a separate `out`"
        for output in (views[slot].layout for slot in self._direct_outputs):
            storage_bits = math.prod(output.storage_shape or (0,)) * output.width_bits
            if output.reach_bits[1] < storage_bits and not self.chip.repeats_partial_output:
                reason = "`out` ends before its storage does. Give `out` a storage shape that ends with it"
        if reason and self.chip.is_real:
            raise AclnnError(f"On {self.chip} this executor cannot repeat: {reason}.", Status.ACLNN_ERR_INNER)

    def __str__(self) -> str:
        lines = [f"{number}. {step}" for number, step in enumerate(self.steps, 1)]
        for each in self.passes:
            result = f"output = {describe(each.job.expression)}; " if isinstance(each.job, Job) else ""
            place = " into the workspace" if isinstance(each.sources[0], Buffer) else ""
            lines.append(f"kernel{place}: {result}{backend_for(self.device).describe(each.job)}")
        return "\n  ".join([f"Executor for chip {self.chip}", *(lines or ["nothing to do"])])
