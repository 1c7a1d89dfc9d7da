"""NVIDIA GPUs as a back end. Planning and compiling need neither a GPU nor NVIDIA's packages."""

from typing import Any

from softcann.backends.cuda.compiling import build_module
from softcann.backends.cuda.tiling import plan_grids
from softcann.backends.job import Job
from softcann.kernels.target import Target

__all__ = ["kernel_module"]


def kernel_module(job: Job, architecture: str) -> tuple[Any, Target]:
    """The kernel that does most of a job at aligned addresses, for an architecture such as "sm_90"."""
    return build_module(plan_grids(job, [0] * len(job.layouts))[0].kernel, architecture)
