"""The numbering that only the C interface needs: `aclError`, `aclDataType` and the chips' indices."""

from enum import IntEnum
from functools import lru_cache

from softcann import dtypes
from softcann.chips import CHIPS, NO_CHIP
from softcann.dtypes import DType, Kind
from softcann.errors import SoftcannError


class Code(IntEnum):
    """`aclError`, under CANN's names."""

    ACL_SUCCESS = 0
    ACL_ERROR_NONE = 0
    ACL_ERROR_INVALID_PARAM = 100000
    ACL_ERROR_UNINITIALIZE = 100001
    ACL_ERROR_REPEAT_INITIALIZE = 100002
    ACL_ERROR_INVALID_FILE = 100003
    ACL_ERROR_PARSE_FILE = 100006
    ACL_ERROR_REPEAT_FINALIZE = 100037
    ACL_ERROR_RT_PARAM_INVALID = 107000
    ACL_ERROR_RT_INVALID_DEVICEID = 107001
    ACL_ERROR_RT_CONTEXT_NULL = 107002
    ACL_ERROR_RT_STREAM_CONTEXT = 107003
    ACL_ERROR_RT_STREAM_SUBSCRIBE = 107011
    ACL_ERROR_RT_THREAD_SUBSCRIBE = 107012
    ACL_ERROR_RT_STREAM_NO_CB_REG = 107015
    ACL_ERROR_RT_INVALID_HANDLE = 107017
    ACL_ERROR_BAD_ALLOC = 200000
    ACL_ERROR_API_NOT_SUPPORT = 200001
    ACL_ERROR_INVALID_DEVICE = 200002
    ACL_ERROR_FEATURE_UNSUPPORTED = 200006
    ACL_ERROR_RT_FEATURE_NOT_SUPPORT = 207000
    ACL_ERROR_RT_MEMORY_ALLOCATION = 207001
    ACL_ERROR_RT_MEMORY_FREE = 207002
    ACL_ERROR_INTERNAL_ERROR = 500000
    ACL_ERROR_FAILURE = 500001
    ACL_ERROR_RT_FAILURE = 500003
    ACL_ERROR_RT_INTERNAL_ERROR = 507000
    ACL_ERROR_RT_CONTEXT_RELEASE_ERROR = 507007
    ACL_ERROR_RT_REPORT_TIMEOUT = 507012
    ACL_ERROR_RT_STREAM_SYNC_TIMEOUT = 507046


class AclError(SoftcannError):
    """A refusal by the runtime. `status` is CANN's number for it."""

    def __init__(self, message: str, status: Code = Code.ACL_ERROR_RT_PARAM_INVALID) -> None:
        super().__init__(message)
        self.message = message
        self.status = status


ALL_CHIPS = (*CHIPS, NO_CHIP)  # C refers to a chip by its index here
UNDEFINED = -1
_BY_NUMBER = {dtype.number: dtype for dtype in dtypes.BY_NAME.values()}
_SPELT_OTHERWISE = {dtypes.float32: "float", dtypes.float64: "double", dtypes.bfloat16: "bf16"}

ENUMERATED = {UNDEFINED: "dt_undefined", 13: "string", 38: "float6_e3m2", 39: "float6_e2m3"} | {
    number: _SPELT_OTHERWISE.get(dtype, dtype.name)
    for number, dtype in _BY_NUMBER.items()
    if dtype.kind is not Kind.QUANTISED
}
"""The members of `aclDataType`, in lower case and without "acl_". The quantised types have only numbers."""


@lru_cache(256)
def dtype_of(number: int) -> DType:
    """The dtype with this number, or a stand-in that each operator refuses at its usual step."""
    name = ENUMERATED.get(number, f"dtype number {number}")
    return _BY_NUMBER.get(number) or DType(name, number, 8, Kind.QUANTISED)
