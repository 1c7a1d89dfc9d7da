"""The two phases of every operator, from its definition, and the executors that pass between them."""

from collections.abc import Callable, Hashable
from itertools import combinations
from typing import Any

from softcann.capi.api import checking, memory
from softcann.capi.api.devices import finish, queue_of
from softcann.capi.api.handles import Table
from softcann.capi.api.native import EXPORTS, exported
from softcann.capi.api.queues import Queue
from softcann.capi.api.tensors import TENSORS, Description, Tensor
from softcann.capi.api.values import INTEGER_ARRAYS, SCALARS
from softcann.capi.codes import dtype_of
from softcann.chips import CHOSEN, Chip, Unit
from softcann.errors import AclnnError, Status
from softcann.ops import OPERATORS
from softcann.ops.operator import Operator, Role, plan
from softcann.runtime.executor import Executor, bind
from softcann.views import View

# A tensor as phase 1 saw it: the parameter's name, the handle, the object and its description.
_Operand = tuple[str, int, Tensor, Description]

_EXECUTORS: Table[tuple[Executor, Operator, list[_Operand]]] = Table(
    "aclOpExecutor", "destroyed, or spent by its one run (see aclSetAclOpExecutorRepeatable)"
)
_TABLES: dict[Role, Table[Any] | None] = {
    Role.INPUT: TENSORS,
    Role.OUTPUT: TENSORS,
    Role.SCALAR: SCALARS,
    Role.INTEGERS: INTEGER_ARRAYS,
    Role.DTYPE: None,
}
_is_exiting = False


def _first_phase(operator: Operator, chip: Chip) -> Callable[..., None]:
    """`Operator.prepare` for handles, whose objects need no reading: this is most of a small call's time."""
    parameters = [
        (index, name, _TABLES[role]) for index, (name, role) in enumerate(operator.parameters.items())
    ]

    def first_phase(*given: Any) -> None:
        keys: list[Hashable] = []
        views: list[Any] = []
        operands: list[_Operand] = []
        problem = ""
        for index, name, table in parameters:
            number = given[index]
            if table is None:
                keys.append(dtype_of(number))
                continue
            argument = table.live.get(number) or table.get(number, name)
            if table is INTEGER_ARRAYS:
                keys.append(argument)
                continue
            if table is TENSORS:
                operands.append((name, number, argument, argument.description))
                if argument.problem:
                    problem = f"{name}: {argument.problem}"
                    continue
            views.append(argument)
            keys.append(argument.layout)
        if problem:  # only now, because a null argument comes first
            raise AclnnError(problem)
        # If the caller is Python, its `use_chip` block holds here too.
        executor = bind(plan(operator, CHOSEN.get() or chip, *keys), views, views)
        given[-2][0], given[-1][0] = 0, _EXECUTORS.add((executor, operator, operands))

    return first_phase


def _second_phase(workspace: int, workspace_bytes: int, handle: int, stream: int) -> None:
    executor, operator, operands = _EXECUTORS.get(handle, "executor")
    lacks_workspace = workspace_bytes and not workspace
    if lacks_workspace or not executor.is_repeatable:
        _EXECUTORS.remove(handle, "executor")
    if lacks_workspace:
        raise AclnnError(
            f"workspace is null, but workspaceSize is {workspace_bytes}; the executor is destroyed. "
            "Pass the size that phase 1 gave.",
            Status.ACLNN_ERR_PARAM_NULLPTR,
        )
    if workspace_bytes:
        memory.lease("workspace", workspace, 0, workspace_bytes)
    passes, leases, size_bytes = executor.plan.passes, [], 0
    for name, number, tensor, description in operands:
        if number not in TENSORS.live:
            raise AclnnError(f"{name} was destroyed. Keep an executor's tensors until its last phase 2.")
        if tensor.description is not description:
            raise AclnnError(f"aclInitTensor changed {name} after phase 1. Call phase 1 again.")
        if passes:
            block = tensor.checked_block
            leases.append((block and block.lease) or tensor.lease(name))
            size_bytes += tensor.size_bytes
    queue = queue_of(stream)
    if checking.is_on and passes:
        _report(executor, operator, operands, queue)
    if _is_exiting:
        raise AclnnError(
            "The process is exiting, and the compiler is gone. Run operators before main returns.",
            Status.ACLNN_ERR_RUNTIME_ERROR,
        )
    if not queue.ran_here(executor.run, size_bytes):
        _queue(executor, queue, leases)


def _queue(executor: Executor, queue: Queue, leases: list[memory.Lease | None]) -> None:
    """Leaves the stream nothing to compile: `exit` tears LLVM down, whatever a stream is doing."""
    views = executor.views
    for each in executor.plan.passes:
        each.launch  # noqa: B018 (reading it compiles)
    # Overlap needs further kernels, which are compiled as the work runs.
    overlaps = (len(views) == 1 and views[0].layout.overlaps_itself) or any(
        checking.ranges_meet(*pair) for pair in combinations(views, 2)
    )
    executor.run(queue.stream)
    queue.hold(leases, must_wait=overlaps)


def shut_down() -> None:
    """At exit. Static destructors that run later can still copy, free and destroy."""
    global _is_exiting
    _is_exiting = True
    finish()


def _report(executor: Executor, operator: Operator, operands: list[_Operand], queue: Queue) -> None:
    function = f"aclnn{operator.name}"
    for step in executor.steps:
        if step.unit is Unit.AICPU:
            types = step.source if step.source is step.target else f"{step.source} -> {step.target}"
            checking.report(
                f"{function} on {executor.plan.chip}: {step.name} {types} falls to the AI CPU, which is slow."
            )
    accesses = []
    for name, _, tensor, _ in operands:
        accesses.append(checking.Access(View.of(tensor), operator.parameters[name] is Role.OUTPUT))
        checking.expect_device_memory(function, name, tensor.address)
    checking.note(function, accesses, queue.timeline)


def phases(chip: Chip) -> dict[str, Callable[..., object]]:
    """Both C functions of every operator."""
    functions: dict[str, Callable[..., object]] = {}
    for operator in OPERATORS:
        functions[f"aclnn{operator.name}GetWorkspaceSize"] = _first_phase(operator, chip)
        functions[f"aclnn{operator.name}"] = _second_phase
    return functions


def _present(handle: int, name: str) -> int:
    """The functions that manage executors have a status of their own for NULL."""
    if not handle:
        raise AclnnError(f"{name} is null. Pass the one from phase 1.", Status.ACLNN_ERR_INNER_NULLPTR)
    return handle


@exported
def aclSetAclOpExecutorRepeatable(executor: int) -> None:
    _EXECUTORS.get(_present(executor, "executor"), "executor")[0].set_repeatable()


@exported
def aclDestroyAclOpExecutor(executor: int) -> None:
    _EXECUTORS.remove(_present(executor, "executor"), "executor")


def _set_tensor_address(executor: int, index: int, handle: int, address: int) -> None:
    tensor = TENSORS.get(_present(handle, "tensor"), "tensor")
    if executor:
        _EXECUTORS.get(executor, "executor")
    tensor.point_at(address)
    _present(executor, "executor")  # CANN, too, has changed the pointer by now


for _name in ("SetInputTensorAddr", "SetOutputTensorAddr", "SetTensorAddr"):
    EXPORTS[f"acl{_name}"] = EXPORTS[f"Acl{_name}"] = _set_tensor_address
