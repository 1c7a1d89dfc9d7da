"""Both phases, which are the same for every operator, and the functions that manage executors."""

import inspect
import keyword
from collections.abc import Callable
from typing import Any

from softcann.errors import AclnnError, Status
from softcann.interop import bytes_of
from softcann.ops import Operator
from softcann.ops.binding import BINDERS
from softcann.runtime.executor import Executor, checked_executor
from softcann.runtime.streams import Stream, check_stream
from softcann.views import View


def parameter_names(operator: Operator) -> list[str]:
    """The parameters' names in Python: CANN's, with an underscore after one that is a keyword."""
    return [f"{each.name}_" if keyword.iskeyword(each.name) else each.name for each in operator.parameters]


def first_phase(operator: Operator) -> Callable[..., tuple[int, Executor]]:
    """Make an operator's `aclnnXxxGetWorkspaceSize`."""
    bind = BINDERS[operator]
    kind, count = inspect.Parameter.POSITIONAL_OR_KEYWORD, len(operator.parameters)
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in parameter_names(operator)])

    def get_workspace_size(*arguments: Any, **keywords: Any) -> tuple[int, Executor]:
        if keywords or len(arguments) != count:
            arguments = signature.bind(*arguments, **keywords).args
        plan, slots, frame = bind(*arguments)
        return plan.workspace_bytes, Executor(plan, slots, frame)

    get_workspace_size.__name__ = get_workspace_size.__qualname__ = f"aclnn{operator.name}GetWorkspaceSize"
    get_workspace_size.__module__ = "softcann.aclnn"
    get_workspace_size.__doc__ = (
        f"Phase 1 of {operator.name}: the workspace's size in bytes, and an executor."
    )
    get_workspace_size.__signature__ = signature  # type: ignore[attr-defined]
    return get_workspace_size


def second_phase(
    workspace: object, workspaceSize: int, executor: Executor, stream: Stream | None = None
) -> None:
    """Phase 2, the same for every operator: run at once, or queue on a stream."""
    if type(executor) is not Executor:
        checked_executor(executor, Status.ACLNN_ERR_PARAM_NULLPTR)
    memory = None
    if workspaceSize != 0 or stream is not None or executor.plan.workspace_bytes:
        try:
            memory = _checked_workspace(workspace, workspaceSize, executor)
            check_stream(stream)
        except AclnnError as error:
            # Phase 2 spends an executor even when it fails; a null workspace destroys a repeatable one too.
            if not executor.is_repeatable or error.status is Status.ACLNN_ERR_PARAM_NULLPTR:
                executor.destroy()
            raise
    executor.run(stream, memory)


def _checked_workspace(workspace: object, size_bytes: int, executor: Executor) -> View | None:
    """The workspace's memory, if the plan uses it."""
    plan = executor.plan
    if not hasattr(size_bytes, "__index__") or size_bytes < plan.workspace_bytes:
        raise AclnnError(
            f"workspaceSize is {size_bytes!r}. Pass the size that phase 1 returned, {plan.workspace_bytes}."
        )
    if not size_bytes:
        return None
    if workspace is None:
        raise AclnnError(
            f"workspace is null, but workspaceSize is {size_bytes}. Pass a buffer of that size.",
            Status.ACLNN_ERR_PARAM_NULLPTR,
        )
    memory, available = bytes_of(workspace, "workspace")
    if available < size_bytes:
        raise AclnnError(
            f"workspace has {available} bytes, but workspaceSize is {size_bytes}. Pass a larger one."
        )
    if plan.workspace_bytes and not (memory.writable and memory.layout.device == plan.device):
        raise AclnnError(f"workspace is read-only, or is not on {plan.device}. Pass writable memory there.")
    return memory if plan.workspace_bytes else None


def aclSetAclOpExecutorRepeatable(executor: Executor) -> None:
    """Let phase 2 run any number of times, until `aclDestroyAclOpExecutor`."""
    checked_executor(executor).set_repeatable()


def aclDestroyAclOpExecutor(executor: Executor) -> None:
    """Release an executor that is repeatable, or that will never run."""
    checked_executor(executor).destroy()


def aclSetTensorAddr(executor: Executor, index: int, tensor: object, addr: object) -> None:
    """Make the executor find `tensor` in the memory of `addr`, a buffer or a contiguous array.

    `tensor` is the object that phase 1 was given; its offset and strides still apply. `index` is ignored.
    """
    if tensor is None:
        raise AclnnError("tensor is null. Pass one that phase 1 was given.", Status.ACLNN_ERR_INNER_NULLPTR)
    checked_executor(executor).rebind(tensor, *bytes_of(addr, "addr"))
