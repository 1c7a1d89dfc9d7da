"""The L0 steps of a plan, as a chip would see them, and a record of those that ran."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from softcann.chips import Unit
from softcann.dtypes import DType
from softcann.views import Shape


class Step(NamedTuple):
    """One L0 function that a chip would run: where, between which dtypes, and on what shape."""

    name: str
    unit: Unit
    source: DType
    target: DType
    shape: Shape

    @property
    def dtypes(self) -> str:
        return str(self.source) if self.source is self.target else f"{self.source} -> {self.target}"

    def __str__(self) -> str:
        return f"{self.name} {self.dtypes} {list(self.shape)} on {self.unit}"


# The lists that the enclosing `record_steps` blocks are filling.
RECORDS: ContextVar[tuple[list[Step], ...]] = ContextVar("softcann_records", default=())


@contextmanager
def record_steps() -> Iterator[list[Step]]:
    """Collect the steps that this thread or task runs or queues inside the block."""
    steps: list[Step] = []
    token = RECORDS.set((*RECORDS.get(), steps))
    try:
        yield steps
    finally:
        RECORDS.reset(token)
