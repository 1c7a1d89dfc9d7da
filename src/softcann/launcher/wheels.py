"""Whether the installed PyTorch suits the installed torch_npu. Neither is imported."""

from importlib import metadata
from pathlib import Path


def _release(package: str) -> str | None:
    """An installed package's version with no suffix: 2.13.0 for 2.13.0+cpu or 2.13.0.post1."""
    try:
        return ".".join(metadata.version(package).partition("+")[0].split(".")[:3])
    except metadata.PackageNotFoundError:
        return None


def _is_built_for(accelerator: str) -> bool:
    library = metadata.distribution("torch").locate_file(f"torch/lib/libtorch_{accelerator}.so")
    return Path(str(library)).exists()


def wheel_mismatch() -> str | None:
    """The cause and the remedy, if torch_npu is installed and cannot load."""
    if (wanted := _release("torch-npu")) is None:
        return None
    remedy = f"Install the CPU build of torch=={wanted}, in an environment that is only for torch_npu."
    if (installed := _release("torch")) is None:
        return f"torch_npu is installed, but PyTorch is not. {remedy}"
    if installed != wanted:
        return f"torch_npu {wanted} only loads into PyTorch {wanted}, but {installed} is installed. {remedy}"
    for accelerator in ("hip", "xpu"):
        if _is_built_for(accelerator):
            return f"torch_npu refuses a PyTorch that was built for {accelerator.upper()}. {remedy}"
    return None


def has_torch_npu_on_cuda() -> bool:
    """Whether torch_npu is installed beside PyTorch's CUDA build, which is the one that pip usually picks."""
    return bool(_release("torch-npu") and _release("torch")) and _is_built_for("cuda")
