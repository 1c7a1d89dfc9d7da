"""One pass over memory, as a back end receives it."""

from typing import NamedTuple

from softcann.kernels.expression import Expression, Reduction
from softcann.views import Layout


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # in bits: the output's, then the inputs'


class Job(NamedTuple):
    """`output = expression(*inputs)`, not empty. The inputs have the shape that is iterated.

    With a reduction the output's last dim is 1. Otherwise it has the inputs' shape.
    """

    expression: Expression
    output: Layout
    inputs: tuple[Layout, ...]
    reduction: Reduction | None = None
    threads: int | None = None  # a limit below the process's
    checks_overlap: bool = True  # False once the caller has settled that question
    in_place: int | None = None  # the input that the caller found to be the output, element for element

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return self.output, *self.inputs

    def matches_output(self, layout: Layout) -> bool:
        """Whether an input that started where the output does would be the output, element for element."""
        output = self.output
        if self.reduction or layout.width_bits != output.width_bits or output.overlaps_itself:
            return False
        strides = zip(output.shape, output.stride_bits, layout.stride_bits, strict=True)
        return all(length == 1 or mine == theirs for length, mine, theirs in strides)

    def simplified(self) -> tuple[list[int], list[Axis]]:
        """Each operand's offset in bits, and the fewest axes that cover the job, in the output's order.

        The output's strides come out positive and falling. A reduced axis stays last, with stride 0.
        """
        shape = self.inputs[0].shape if self.reduction else self.output.shape
        layouts = (self.output.broadcast_to(shape), *self.inputs) if self.reduction else self.layouts
        offsets = [layout.offset_bits for layout in layouts]
        axes = [*map(Axis, shape, zip(*(layout.stride_bits for layout in layouts), strict=True))]
        reduced = [axes.pop()] if self.reduction else []
        merged: list[Axis] = []
        for length, strides in sorted(axes, key=lambda axis: -abs(axis.strides[0])):
            if length == 1:
                continue
            if strides[0] < 0:
                offsets = [at + (length - 1) * stride for at, stride in zip(offsets, strides, strict=True)]
                strides = tuple(-stride for stride in strides)
            if merged and merged[-1].strides == tuple(stride * length for stride in strides):
                length *= merged.pop().length
            merged.append(Axis(length, strides))
        return offsets, merged + reduced
