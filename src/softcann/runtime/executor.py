"""`aclOpExecutor`: a plan, the tensors that it is bound to, and how often it may run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from softcann.backends import backend_for, gpu
from softcann.errors import AclnnError, Status
from softcann.guards import LOANS, Guard, before_access, before_queueing
from softcann.runtime.plan import Plan
from softcann.runtime.steps import RECORDS, Step
from softcann.runtime.streams import Stream, check_stream
from softcann.views import Fields, Shape, View

# What a slot is bound to: the object that the caller passed, and its memory.
Bound: TypeAlias = tuple[object, Fields]

_records = RECORDS.get  # looked up once, for speed


def read_only_error(name: str) -> AclnnError:
    return AclnnError(
        f"{name} is read-only. Pass a writable array: not a list, a JAX array, a copy made by DLPack, or a "
        "PyTorch tensor that is quantised, requires gradients or has a pending negation or conjugation."
    )


def spent_error() -> AclnnError:
    return AclnnError(
        "The executor is spent: it has run or been destroyed. Call phase 1 again, or call "
        "aclSetAclOpExecutorRepeatable before the first run."
    )


def execute(
    plan: Plan, slots: Sequence[Bound], frame: Sequence[int], workspace: View | None = None
) -> dict[int, Shape] | None:
    """Run a plan now. `frame` has the slots' addresses. Without a workspace, one is allocated if needed.

    It may return the true shapes of outputs, as `Plan.run_frame` does.
    """
    for slot, writes in plan.accesses:
        owner = slots[slot][1][2]  # the third of its `Fields`
        if LOANS or isinstance(owner, Guard):
            before_access(owner, writes)
    address = 0
    if workspace is not None:
        before_access(workspace.owner, True)
        address = workspace.address
    elif plan.scratch_bytes:
        _owner, address = backend_for(plan.device).allocate(plan.scratch)
    return plan.run_frame([*frame, address]) if plan.launch(*frame, address) else None


class Executor:
    """A plan that is bound to its tensors. `run`, or any operator's phase 2, carries it out."""

    __slots__ = ("_shapes", "frame", "is_repeatable", "is_spent", "plan", "slots")

    def __init__(self, plan: Plan, slots: list[Bound], frame: list[int]) -> None:
        self.plan, self.slots, self.frame = plan, slots, frame
        self.is_repeatable = self.is_spent = False
        self._shapes: dict[int, Shape] | None = None

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.plan.steps

    @property
    def views(self) -> list[View]:
        """The memory of each slot."""
        return [View(*fields) for _, fields in self.slots]

    @property
    def result_shapes(self) -> list[Shape]:
        """The outputs' shapes after a run with no stream. Some operators fill only the start of theirs."""
        return [
            (self._shapes or {}).get(slot, self.plan.layouts[slot].shape) for slot in self.plan.written_slots
        ]

    def set_repeatable(self) -> None:
        if self.is_spent:
            raise spent_error()
        self.plan.refuse_repeating(self.views)
        self.is_repeatable = True

    def rebind(self, array: object, memory: View, size_bytes: int) -> None:
        """Move one of the executor's tensors to other memory, keeping its layout. `array` says which one."""
        if self.is_spent:
            raise spent_error()
        slots = [slot for slot, (known, _) in enumerate(self.slots) if known is array]
        if not slots:
            raise AclnnError("The executor does not use this tensor. Pass the object that phase 1 was given.")
        layout = self.slots[slots[0]][1][0]
        start, end = layout.reach_bytes
        if start < 0 or end > size_bytes or memory.layout.device != layout.device:
            raise AclnnError(
                f"The tensor spans bytes {start} to {end} from its address on {layout.device}, but the new "
                f"memory has {size_bytes} bytes on {memory.layout.device}. Pass a buffer that holds it."
            )
        if not memory.writable and any(slot in self.plan.written_slots for slot in slots):
            raise read_only_error("The new memory for an output")
        for slot in slots:
            self.slots[slot] = array, (layout, memory.address, memory.owner, memory.writable)
            self.frame[slot] = memory.address + layout.folded[1]

    def run(self, stream: Stream | None = None, workspace: View | None = None) -> None:
        """Phase 2: run now, or queue on a stream. This spends an executor that is not repeatable."""
        if self.is_spent:
            raise spent_error()
        if stream is not None:
            check_stream(stream)
        plan, slots = self.plan, self.slots
        if not self.is_repeatable:
            self.is_spent, self.slots = True, []
        for record in _records():
            record.extend(plan.steps)
        if stream is None:
            self._shapes = execute(plan, slots, self.frame, workspace)
            return
        for slot, writes in plan.accesses:
            before_queueing(slots[slot][1][2], writes)
        if workspace is not None:
            before_queueing(workspace.owner, True)
        # Addresses may change before the work runs.
        work: Callable[[], object] = partial(execute, plan, [*slots], [*self.frame], workspace)
        stream.submit(work if plan.device == "cpu" else gpu(plan.device).deferred(work))

    def destroy(self) -> None:
        if self.is_spent:
            raise spent_error()
        self.is_spent, self.slots = True, []

    def __repr__(self) -> str:
        return str(self.plan)


def checked_executor(executor: object, status_if_null: Status = Status.ACLNN_ERR_INNER_NULLPTR) -> Executor:
    """A caller's executor argument, if it is one."""
    if not isinstance(executor, Executor):
        raise AclnnError(
            f"executor is {executor!r}. Pass an l0.Executor, such as the second result of phase 1.",
            status_if_null if executor is None else Status.ACLNN_ERR_PARAM_INVALID,
        )
    return executor
