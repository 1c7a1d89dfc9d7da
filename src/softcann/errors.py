"""CANN's status numbers, and the exceptions that carry them."""

from enum import IntEnum


class Status(IntEnum):
    """`aclnnStatus`, under CANN's names."""

    ACLNN_SUCCESS = 0
    ACLNN_ERR_PARAM_NULLPTR = 161001
    ACLNN_ERR_PARAM_INVALID = 161002
    ACLNN_ERR_RUNTIME_ERROR = 361001
    ACLNN_ERR_INNER = 561000
    ACLNN_ERR_INNER_INFERSHAPE_ERROR = 561001
    ACLNN_ERR_INNER_TILING_ERROR = 561002
    ACLNN_ERR_INNER_FIND_KERNEL_ERROR = 561003
    ACLNN_ERR_INNER_CREATE_EXECUTOR = 561101
    ACLNN_ERR_INNER_NOT_TRANS_EXECUTOR = 561102
    ACLNN_ERR_INNER_NULLPTR = 561103


class SoftcannError(Exception):
    """Base of the errors whose message is written for the user."""


class AclnnError(SoftcannError, ValueError):
    """A refusal, raised before any byte is written. `status` is CANN's number for it."""

    def __init__(self, message: str, status: Status = Status.ACLNN_ERR_PARAM_INVALID) -> None:
        super().__init__(message, status)
        self.message = message
        self.status = status

    def __str__(self) -> str:
        return f"{self.message} [{self.status.name}, {self.status.value}]"
