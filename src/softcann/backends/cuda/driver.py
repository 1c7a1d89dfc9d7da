"""NVIDIA's driver, through cuda-bindings, with its statuses turned into exceptions."""

from functools import cache
from typing import Any

from softcann.errors import AclnnError, Status

try:
    from cuda.bindings import driver as api
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "CUDA tensors need NVIDIA's cuda-bindings. Install the extra softcann[cuda], "
        "or move the tensor to the CPU.",
        name=error.name,
    ) from None

__all__ = ["api", "call", "count_devices", "runtime_error"]

_START_REMEDY = "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the CPU."
_USUAL_REMEDY = "The cause may be earlier work on this GPU, by any library."
_REMEDIES = {
    "CUDA_ERROR_NOT_INITIALIZED": "A forked process cannot use CUDA once its parent has. Spawn it.",
    "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT": "Call softcann outside the capture of a CUDA graph.",
    "CUDA_ERROR_STREAM_CAPTURE_ISOLATION": "Call softcann outside the capture of a CUDA graph.",
    "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED": "Call softcann outside the capture of a CUDA graph.",
}


def runtime_error(message: str) -> AclnnError:
    return AclnnError(message, Status.ACLNN_ERR_RUNTIME_ERROR)


def call(function: Any, *arguments: object) -> Any:
    """Call a function of the driver, and return what it gives beside its status, if anything."""
    status, *results = function(*arguments)
    if status == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("The GPU is out of memory. Release some tensors, or another library's cache.")
    if status != api.CUresult.CUDA_SUCCESS:
        remedy = _REMEDIES.get(status.name, _START_REMEDY if function is api.cuInit else _USUAL_REMEDY)
        raise runtime_error(f"CUDA's {function.__name__} failed with {status.name}. {remedy}")
    return results[0] if results else None


@cache
def count_devices() -> int:
    """Start the driver, and count its GPUs."""
    try:
        call(api.cuInit, 0)
    except RuntimeError as error:
        raise runtime_error(
            f"CUDA tensors need NVIDIA's driver, which did not load. Install it, or use the CPU. ({error})"
        ) from None
    return int(call(api.cuDeviceGetCount))
