"""A plan, and running it. Overlap depends on addresses, so it is settled here, at each run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from softcann.backends import Launch, backend_for
from softcann.backends.job import Job
from softcann.chips import Chip
from softcann.kernels.expression import Input, describe
from softcann.runtime.steps import Step
from softcann.runtime.values import Load
from softcann.views import CACHE_SIZE, View, computed_once, strided


@lru_cache(CACHE_SIZE)
def _prepare(job: Job) -> Launch:
    return backend_for(job.output.device).prepare(job)


@dataclass(frozen=True, eq=False)
class Pass:
    """One fused kernel: all the steps that lead to a ViewCopy."""

    job: Job
    output_slot: int
    loads: tuple[Load, ...]

    @computed_once
    def launch(self) -> Launch:
        return _prepare(self.job)

    @computed_once
    def slots(self) -> tuple[int, ...]:
        return self.output_slot, *(load.slot for load in self.loads)

    def operands(self, views: Sequence[View]) -> list[View]:
        """The output and the inputs, from the executor's tensors."""
        return [
            View.of(views[slot], layout) for slot, layout in zip(self.slots, self.job.layouts, strict=True)
        ]

    def run_carefully(self, output: View, *inputs: View) -> None:
        """Run as if all input were read first: in place for identical views, else from copies."""
        sources, in_place = list(inputs), None
        for index, source in enumerate(inputs):
            distance_bits = 8 * (source.address - output.address) + source.layout.offset_bits
            if distance_bits == output.layout.offset_bits and self.job.matches_output(source.layout):
                in_place = index
            elif source.overlaps(output):
                sources[index] = _snapshot(source)
        layouts = tuple(source.layout for source in sources)
        job = self.job._replace(inputs=layouts, checks_overlap=False, in_place=in_place)
        _prepare(job)(output.address, *(source.address for source in sources))

    def __str__(self) -> str:
        job = self.job
        result = (
            f"{job.reduction.__name__}({describe(job.expression)})"
            if job.reduction
            else describe(job.expression)
        )
        return f"kernel: output = {result}; {backend_for(job.output.device).describe(job)}"


def _snapshot(view: View) -> View:
    """A private copy, which repeats elements by stride just as the view does."""
    layout = view.layout
    shape = tuple(
        length if stride else 1 for length, stride in zip(layout.shape, layout.stride_bits, strict=True)
    )
    dense = strided(layout.dtype, shape, width_bits=layout.width_bits, device=layout.device)
    owner, address = backend_for(layout.device).allocate(dense)
    _prepare(Job(Input(0), dense, (layout.restrided(shape, layout.stride_bits),)))(address, view.address)
    return View(dense.broadcast_to(layout.shape), address, owner)


class Plan(NamedTuple):
    """What phase 1 decides. It holds no addresses, so one plan serves every call with the same layouts."""

    chip: Chip
    steps: tuple[Step, ...] = ()
    passes: tuple[Pass, ...] = ()
    threads: int | None = None
    plain_copies: tuple[Pass, ...] = ()  # which the chip skips, and cannot repeat, if they copy to themselves
    writes_part_of_storage: bool = False

    def run(self, views: Sequence[View]) -> None:
        if len(self.passes) == 1:
            (only,) = self.passes
            addresses = []
            for slot in only.slots:  # quicker than a comprehension before Python 3.12
                addresses.append(views[slot].address)
            if not only.launch(*addresses):
                only.run_carefully(*only.operands(views))
            return
        operands = [each.operands(views) for each in self.passes]
        for number, each in enumerate(self.passes):
            output, *inputs = operands[number]
            # Fusion postpones reads. Those planned before this pass must not see what it writes.
            for later, later_operands in zip(self.passes[number + 1 :], operands[number + 1 :], strict=True):
                for index, load in enumerate(later.loads, 1):
                    if load.epoch <= number and later_operands[index].overlaps(output):
                        later_operands[index] = _snapshot(later_operands[index])
            each.run_carefully(output, *inputs)

    def __str__(self) -> str:
        lines = [*(f"{number}. {step}" for number, step in enumerate(self.steps, 1)), *map(str, self.passes)]
        return "\n  ".join([f"Executor for chip {self.chip}", *(lines or ["nothing to do"])])
