"""An executor whose plan grows step by step, and the tensors that pass between its steps."""

from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral

from softcann import graph
from softcann.chips import NO_CHIP, ChipLike, current_chip, find_chip, use_chip
from softcann.errors import AclnnError
from softcann.graph import blocked
from softcann.graph.nodes import Argument
from softcann.graph.scheduler import Store
from softcann.graph.values import loaded
from softcann.interop import READERS
from softcann.runtime import executor as runtime
from softcann.runtime.plan import Plan
from softcann.runtime.routing import Routing
from softcann.runtime.steps import Step
from softcann.views import HasLayout, Layout


@dataclass(frozen=True, eq=False, repr=False)
class L0Tensor(HasLayout):
    """A tensor as L0 sees it: an argument, or an intermediate, which has no memory."""

    values: graph.Value
    layout: Layout  # as CANN would describe it
    token: object  # identifies the executor that made it
    slot: int | None = None  # None for an intermediate
    storage: graph.Value | None = None  # all of a blocked tensor's storage, padding included

    def __repr__(self) -> str:
        return f"<{'intermediate' if self.slot is None else 'argument'} {self.dtype} {list(self.shape)}>"


class Executor(runtime.Executor):
    """An executor that starts empty. L0 functions add to its plan; `run`, or any phase 2, carries it out.

    `chip` defaults to the one in force. `threads` limits this executor to fewer than the process allows.
    """

    def __init__(self, chip: ChipLike = None, threads: int | None = None) -> None:
        if threads is not None and not (isinstance(threads, Integral) and threads > 0):
            raise AclnnError(f"threads is {threads!r}. Pass a whole number from 1 up, or None for all.")
        self.routing = Routing(current_chip() if chip is None else find_chip(chip))
        self._threads, self._epoch = threads, 0
        self._stores: list[Store] = []
        self._layouts: list[Layout] = []
        self._token = object()
        super().__init__(self._planned(), [], [])

    def _planned(self) -> Plan:
        with use_chip(NO_CHIP):  # each step has rounded already
            return Plan(self.routing, self._layouts, self._stores, owns_workspace=True, threads=self._threads)

    def __getattr__(self, name: str) -> Plan:
        """Make the plan when it is needed. Adding a step drops it."""
        if name != "plan":
            raise AttributeError(name)
        self.plan = self._planned()
        return self.plan

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(self.routing.steps)

    def value(self, tensor: object) -> L0Tensor:
        """An array or an intermediate, as the next step sees it."""
        if self.is_spent:
            raise runtime.spent_error()
        with suppress(AttributeError):  # it may be dropped already
            del self.plan
        if isinstance(tensor, L0Tensor):
            if tensor.token is not self._token:
                raise AclnnError("This intermediate belongs to another executor. Use one for the whole plan.")
            return tensor
        slot = next((slot for slot, (array, _) in enumerate(self.slots) if array is tensor), len(self.slots))
        if slot == len(self.slots):
            fields = READERS[type(tensor)](tensor)
            folded, offset_bytes = fields[0].folded
            self.slots.append((tensor, fields))
            self.frame.append(fields[1] + offset_bytes)
            self._layouts.append(folded)
        source, layout = Argument(slot, self._epoch), self._layouts[slot]
        storage = loaded(source, layout.whole_storage()) if layout.blocking else None
        return L0Tensor(blocked.read(source, layout), self.slots[slot][1][0], self._token, slot, storage)

    def write(self, values: graph.Value, slot: int, is_whole_storage: bool = False) -> None:
        """Add a store into a slot. Later steps read what it wrote."""
        layout = self._layouts[slot].whole_storage() if is_whole_storage else self._layouts[slot]
        self._stores += blocked.writes(Store(values, slot, layout, self._epoch))
        self._epoch += 1
