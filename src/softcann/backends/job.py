"""Jobs: each is one pass over memory, as a back end receives it. A job holds layouts, and no addresses.

Products and attention are jobs too, in files of their own.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from softcann.kernels.expression import Expression, Reduction, inputs_of
from softcann.kernels.sweeps import FoldStep, WriteStep
from softcann.views import Layout


class AnyJob(Protocol):
    """What every kind of job has."""

    def __hash__(self) -> int: ...

    @property
    def layouts(self) -> tuple[Layout, ...]:
        """The outputs, then the inputs."""

    def runs_in_place(self, output: int, source: int) -> bool:
        """Whether two of `layouts`, an output and an input, may start at the same bit."""


class Axis(NamedTuple):
    """One axis of a job's iteration, with each operand's stride along it."""

    length: int
    strides: tuple[int, ...]  # in bits: the outputs', then the inputs'


def axes_of(layouts: Sequence[Layout]) -> list[Axis]:
    return [*map(Axis, layouts[0].shape, zip(*(layout.stride_bits for layout in layouts), strict=True))]


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest axes that visit the same elements in the same order."""
    result: list[Axis] = []
    for length, strides in axes:
        if length > 1:
            if result and result[-1].strides == tuple(stride * length for stride in strides):
                length *= result.pop().length
            result.append(Axis(length, strides))
    return result


def have_same_elements(output: Layout, source: Layout) -> bool:
    """Whether two layouts that started at the same bit would coincide, element for element."""
    if source.width_bits != output.width_bits or output.overlaps_itself:
        return False
    strides = zip(output.shape, output.stride_bits, source.stride_bits, strict=True)
    return all(length == 1 or mine == theirs for length, mine, theirs in strides)


class Job(NamedTuple):
    """A map: `output = expression(*inputs)`, not empty. The inputs have the shape that is iterated.

    With a reduction, which is how a GPU takes the simplest sweeps, the output's last dim is 1.
    """

    expression: Expression
    output: Layout
    inputs: tuple[Layout, ...]
    reduction: Reduction | None = None  # its identity is code 0

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return self.output, *self.inputs

    def matches_output(self, layout: Layout) -> bool:
        """Whether an input that started where the output does would be the output, element for element."""
        return not self.reduction and have_same_elements(self.output, layout)

    def runs_in_place(self, output: int, source: int) -> bool:
        return self.matches_output(self.layouts[source])

    def simplified(self) -> tuple[list[int], list[Axis]]:
        """Each operand's offset in bits, and the fewest axes that cover the job, in the output's order.

        The output's strides come out positive and falling. A reduced axis stays last, with stride 0.
        """
        output = self.output.broadcast_to(self.inputs[0].shape) if self.reduction else self.output
        offsets = [layout.offset_bits for layout in self.layouts]
        axes = axes_of([output, *self.inputs])
        reduced = [axes.pop()] if self.reduction else []
        ordered = []
        for length, strides in sorted(axes, key=lambda axis: -abs(axis.strides[0])):
            if strides[0] < 0:
                offsets = [at + (length - 1) * stride for at, stride in zip(offsets, strides, strict=True)]
                strides = tuple(-stride for stride in strides)
            ordered.append(Axis(length, strides))
        return offsets, merged(ordered) + reduced


class IndexedAxis(NamedTuple):
    """An axis of one operand along which another operand's values pick the element."""

    indices: int  # that other operand
    stride_bits: int
    length: int


class SweepJob(NamedTuple):
    """A sweep: steps along the `swept` axes, as in `kernels.sweeps`. Each layout has the iterated shape."""

    steps: tuple[FoldStep | WriteStep, ...]
    layouts: tuple[Layout, ...]
    swept: tuple[int, ...]
    indexed: tuple[tuple[IndexedAxis, ...], ...]  # for each operand
    positions: frozenset[int]  # operands that stand for their own positions

    @property
    def writes(self) -> list[WriteStep]:
        return [step for step in self.steps if isinstance(step, WriteStep)]

    def runs_in_place(self, output: int, source: int) -> bool:
        is_index = any(axis.indices == source for axes in self.indexed for axis in axes)
        if is_index or self.indexed[output] or self.indexed[source]:
            return False
        written = self.steps.index(next(write for write in self.writes if write.output == output))
        later = [each for step in self.steps[written + 1 :] for each in (step, *getattr(step, "scans", ()))]
        is_read_later = any(source in inputs_of(step.expression) for step in later)
        return not is_read_later and have_same_elements(self.layouts[output], self.layouts[source])


class NumPyJob(NamedTuple):
    """A call of `outputs = function(*inputs)`, on NumPy arrays."""

    function: Callable[..., Any]
    outputs: tuple[Layout, ...]
    inputs: tuple[Layout, ...]

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return *self.outputs, *self.inputs

    def runs_in_place(self, output: int, source: int) -> bool:
        return False
