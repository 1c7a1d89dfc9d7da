"""Where a value's elements come from: loads, and the sources that they read.

A source is one of the caller's tensors, data of the plan's own, or the result of a *stage*: a piece of the
graph that cannot be computed element by element inside its consumer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from softcann.backends.job import AnyJob
from softcann.kernels.expression import Constant, Reduction
from softcann.views import Layout

if TYPE_CHECKING:
    from softcann.graph.values import Value


class Argument(NamedTuple):
    """One of the caller's tensors or numbers, by its slot in the frame.

    An *epoch* is a group of stores that all read their inputs before any of them writes. A plain operator has
    only epoch 0; a Foreach operator has one for each member, and an L0 executor one for each ViewCopy. A load
    sees the slot as it is when its `epoch` starts.
    """

    slot: int
    epoch: int = 0


@dataclass(frozen=True)
class Literal:
    """Constant data. Kernels load it, so a new value compiles nothing."""

    data: bytes


@dataclass(frozen=True)
class Positions:
    """A source with no memory, in which each element equals its own position."""


POSITIONS = Positions()


@dataclass(frozen=True, eq=False)
class Fold:
    """A reduction over some axes, which keep the length 1; or, as a scan, its running values along one."""

    value: "Value"
    axes: tuple[int, ...]
    combine: Reduction  # an associative function of two vectors
    identity: Constant
    is_scan: bool
    is_blocked: bool  # `combine` rounds, so long runs are combined in blocks
    results: tuple[Layout]

    @property
    def inputs(self) -> tuple["Value", ...]:
        return (self.value,)


class Part(NamedTuple):
    """One write into an assembly."""

    value: "Value"
    view: Callable[["Value"], "Value"] | None = None  # picks the elements to write; all, by default
    combine: Callable[["Value", "Value"], "Value"] | None = None  # of the old elements and `value`
    indices: tuple["Value", ...] = ()  # the values that `view` gathers by


@dataclass(frozen=True, eq=False)
class Assembly:
    """A tensor that is written part by part, in order: a copy, a concatenation or a scatter."""

    parts: tuple[Part, ...]
    results: tuple[Layout]

    @property
    def inputs(self) -> tuple["Value", ...]:
        return tuple(value for part in self.parts for value in (part.value, *part.indices))


@dataclass(frozen=True, eq=False)
class Call:
    """A call to a named kernel or to NumPy. `job` takes the outputs' layouts and then the inputs'."""

    job: Callable[[tuple[Layout, ...], tuple[Layout, ...]], AnyJob]
    inputs: tuple["Value", ...]  # each is in memory
    results: tuple[Layout, ...]
    # The scratch memory that a job needs. If it needs any, the job is made again with that as a last output.
    scratch_bytes: Callable[[Any], int] | None = None


Stage: TypeAlias = Fold | Assembly | Call


@dataclass(frozen=True)
class Result:
    """One of a stage's results, which loads see as a row-major tensor."""

    stage: Stage
    number: int = 0

    @property
    def layout(self) -> Layout:
        return self.stage.results[self.number]


@dataclass(eq=False)
class Buffer:
    """Room in the workspace, which the scheduler gives to a result."""

    size_bytes: int


Source: TypeAlias = Argument | Literal | Positions | Result | Buffer


class Index(NamedTuple):
    """One gathered axis of a load: the values of `load` are positions along it."""

    load: "Load"
    stride_bits: int
    length: int


class Load(NamedTuple):
    """A strided read of a source, in the shape of the value that it belongs to."""

    source: Source
    layout: Layout
    indices: tuple[Index, ...] = ()

    def viewed(self, change: Callable[[Layout], Layout]) -> "Load":
        """The same load with its layout, and those of its indices, changed alike."""
        indices = tuple(index._replace(load=index.load.viewed(change)) for index in self.indices)
        return Load(self.source, change(self.layout), indices)

    @property
    def with_indices(self) -> tuple["Load", ...]:
        """This load, and then the loads of its indices."""
        return self, *(index.load for index in self.indices)
