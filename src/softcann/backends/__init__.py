"""Compiling and launching kernels, on each kind of device."""

from collections.abc import Callable
from typing import Protocol

from softcann.backends import cpu
from softcann.backends.job import Job
from softcann.views import Layout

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


def backend_for(device: str) -> Backend:
    return cpu
