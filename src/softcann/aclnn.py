"""The operators in CANN's two-phase form, under CANN's names.

Phase 1, `aclnnXxxGetWorkspaceSize`, checks and plans, and returns a workspace size and an executor. Phase 2,
`aclnnXxx`, runs the executor. Where CANN returns a status other than success, these raise `AclnnError`.
"""

from collections.abc import Iterable

import numpy as np

from softcann.arrays.exports import copied
from softcann.arrays.functions import scalar_for
from softcann.dtypes import DTypeLike
from softcann.errors import AclnnError, Status
from softcann.interop import bytes_of, view_of
from softcann.ops import cast, copy, expand, fill, one, rounding, zero
from softcann.runtime.executor import Executor, checked_executor
from softcann.runtime.streams import Stream, check_stream

# Steps fuse into one pass, so no plan needs a workspace.
Planned = tuple[int, Executor]


def aclnnCastGetWorkspaceSize(self: object, dtype: DTypeLike, out: object) -> Planned:
    return 0, cast.CAST.prepare(self, dtype, out)


def aclnnExpandGetWorkspaceSize(self: object, size: Iterable[int], out: object) -> Planned:
    return 0, expand.EXPAND.prepare(self, size, out)


def aclnnCeilGetWorkspaceSize(self: object, out: object) -> Planned:
    return 0, rounding.CEIL.prepare(self, out)


def aclnnInplaceCeilGetWorkspaceSize(selfRef: object) -> Planned:
    return 0, rounding.INPLACE_CEIL.prepare(selfRef)


def aclnnFloorGetWorkspaceSize(self: object, out: object) -> Planned:
    return 0, rounding.FLOOR.prepare(self, out)


def aclnnInplaceFloorGetWorkspaceSize(selfRef: object) -> Planned:
    return 0, rounding.INPLACE_FLOOR.prepare(selfRef)


def aclnnTruncGetWorkspaceSize(self: object, out: object) -> Planned:
    return 0, rounding.TRUNC.prepare(self, out)


def aclnnInplaceTruncGetWorkspaceSize(selfRef: object) -> Planned:
    return 0, rounding.INPLACE_TRUNC.prepare(selfRef)


def aclnnRoundGetWorkspaceSize(self: object, out: object) -> Planned:
    return 0, rounding.ROUND.prepare(self, out)


def aclnnInplaceRoundGetWorkspaceSize(selfRef: object) -> Planned:
    return 0, rounding.INPLACE_ROUND.prepare(selfRef)


def aclnnInplaceZeroGetWorkspaceSize(selfRef: object) -> Planned:
    return 0, zero.INPLACE_ZERO.prepare(selfRef)


def aclnnInplaceOneGetWorkspaceSize(selfRef: object) -> Planned:
    return 0, one.INPLACE_ONE.prepare(selfRef)


def aclnnInplaceFillScalarGetWorkspaceSize(selfRef: object, value: object) -> Planned:
    scalar = scalar_for(selfRef, value)
    if scalar is not None and not np.isscalar(scalar) and not (view := view_of(scalar)).layout.shape:
        scalar = copied(view)  # as aclCreateScalar would
    return 0, fill.INPLACE_FILL_SCALAR.prepare(selfRef, scalar)


def aclnnInplaceCopyGetWorkspaceSize(selfRef: object, src: object) -> Planned:
    return 0, copy.INPLACE_COPY.prepare(selfRef, src)


def _run(workspace: object, workspaceSize: int, executor: Executor, stream: Stream | None = None) -> None:
    """Phase 2, the same for every operator: run at once, or queue on a stream."""
    if type(executor) is not Executor:
        checked_executor(executor, Status.ACLNN_ERR_PARAM_NULLPTR)
    if workspaceSize != 0 or stream is not None:
        try:
            _check_launch(workspace, workspaceSize, stream)
        except AclnnError as error:
            # Phase 2 spends an executor even when it fails; a null workspace destroys a repeatable one too.
            if not executor.is_repeatable or error.status is Status.ACLNN_ERR_PARAM_NULLPTR:
                executor.destroy()
            raise
    executor.run(stream)


def _check_launch(workspace: object, size_bytes: int, stream: object) -> None:
    if not hasattr(size_bytes, "__index__") or size_bytes < 0:
        raise AclnnError(f"workspaceSize is {size_bytes!r}. Pass the size that phase 1 returned.")
    if size_bytes and workspace is None:
        raise AclnnError(
            f"workspace is null, but workspaceSize is {size_bytes}. Pass a buffer of that size.",
            Status.ACLNN_ERR_PARAM_NULLPTR,
        )
    if size_bytes and (available := bytes_of(workspace, "workspace")[1]) < size_bytes:
        raise AclnnError(
            f"workspace has {available} bytes, but workspaceSize is {size_bytes}. Pass a larger one."
        )
    check_stream(stream)


aclnnCast = aclnnExpand = aclnnInplaceZero = aclnnInplaceOne = aclnnInplaceFillScalar = aclnnInplaceCopy = (
    _run
)
aclnnCeil = aclnnFloor = aclnnTrunc = aclnnRound = _run
aclnnInplaceCeil = aclnnInplaceFloor = aclnnInplaceTrunc = aclnnInplaceRound = _run


def aclSetAclOpExecutorRepeatable(executor: Executor) -> None:
    """Let phase 2 run any number of times, until `aclDestroyAclOpExecutor`."""
    checked_executor(executor).set_repeatable()


def aclDestroyAclOpExecutor(executor: Executor) -> None:
    checked_executor(executor).destroy()


def aclSetTensorAddr(executor: Executor, index: int, tensor: object, addr: object) -> None:
    """Make the executor find `tensor` in the memory of `addr`, a buffer or a contiguous array.

    `tensor` is the object that phase 1 was given; its offset and strides still apply. `index` is ignored.
    """
    if tensor is None:
        raise AclnnError("tensor is null. Pass one that phase 1 was given.", Status.ACLNN_ERR_INNER_NULLPTR)
    checked_executor(executor).rebind(tensor, *bytes_of(addr, "addr"))


aclSetInputTensorAddr = aclSetOutputTensorAddr = aclSetTensorAddr
AclSetInputTensorAddr = AclSetOutputTensorAddr = AclSetTensorAddr = aclSetTensorAddr
