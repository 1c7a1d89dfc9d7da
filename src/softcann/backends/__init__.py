"""Compiling and launching kernels, on each kind of device."""

import re
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Protocol

from softcann.backends import cpu
from softcann.backends.job import Job
from softcann.errors import AclnnError
from softcann.views import Layout

if TYPE_CHECKING:
    from softcann.backends.cuda.device import Device

# Takes the output's address, then the inputs'. If the ranges of the output and an input meet in a way that
# the kernel cannot run, it does nothing and returns False.
Launch = Callable[..., bool]


class Backend(Protocol):
    def allocate(self, layout: Layout) -> tuple[object, int]:
        """The owner and the address of new memory for a layout, aligned to 64 bytes. Spare bits are 0."""

    def prepare(self, job: Job) -> Launch:
        """Compile, if no earlier job needed the same kernel."""

    def describe(self, job: Job) -> str:
        """The loop that would run the job, for people."""


def device_name(device: object) -> str:
    """How layouts spell a device: "cpu" or "cuda:N". A bare "cuda" is the first GPU."""
    name = str(device)
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]{0,3}))?", name):
        raise AclnnError(f"Unknown device {device!r}. Choose 'cpu', 'cuda' or one such as 'cuda:1'.")
    return "cuda:0" if name == "cuda" else name


@cache
def gpu(device: str) -> "Device":
    """The back end of "cuda:N". Nothing of CUDA is imported before this is asked for."""
    from softcann.backends.cuda.device import Device

    return Device(int(device.removeprefix("cuda:")))


def backend_for(device: str) -> Backend:
    return cpu if device == "cpu" else gpu(device)
