"""Compiling and launching kernels, on each kind of device."""

import re
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Protocol

from softcann.backends import cpu
from softcann.backends.job import AnyJob
from softcann.errors import AclnnError
from softcann.views import Layout

if TYPE_CHECKING:
    from softcann.backends.cuda.device import Device


class Backend(Protocol):
    """What a device offers the runtime. The `cpu` module is one, and so is each GPU's `Device`."""

    def allocate(self, layout: Layout) -> tuple[object, int]:
        """The owner and the address of new memory for a layout, aligned to 64 bytes. Spare bits are 0."""

    def prepare(self, job: AnyJob) -> Callable[..., object]:
        """A function that runs the job, given an address for each layout. The caller settles overlap."""

    def describe(self, job: AnyJob) -> str:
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
