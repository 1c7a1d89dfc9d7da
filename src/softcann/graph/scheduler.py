"""The scheduler: it turns stores of values into passes over memory, by three rules.

1. Element functions and views are already fused into their consumer.
2. A fold shares one sweep with the consumer whose lines it runs along.
3. Any other stage is cut off. It writes straight into the output if that is its only use, and otherwise into
   the workspace.

A *map* is a pass that computes each element on its own. A *line* is the elements that a fold reduces to one
result, such as a row. A *sweep* is a pass that goes line by line, and may read a line several times while it
is in cache. For matrices `x` and `w`:

    out = exp(x.T) + 1            one map                                           rule 1
    out = x / sum(x, [1])         one sweep, which sums a row and then divides it   rule 2
    out = x @ w                   one call, into `out`                              rule 3
    out = exp(x @ w)              a call into the workspace, and then a map         rule 3
"""

import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from softcann.backends.job import AnyJob, IndexedAxis, Job, SweepJob
from softcann.dtypes import uint8
from softcann.graph.nodes import (
    POSITIONS,
    Argument,
    Assembly,
    Buffer,
    Call,
    Fold,
    Load,
    Result,
    Source,
    Stage,
)
from softcann.graph.values import Value, loaded, result_of
from softcann.kernels import sweeps
from softcann.kernels.expression import Expression, renumber
from softcann.views import Layout, Shape, reinterpreted, strided

# The epoch of a slot as a destination. It is after all others, so reading a destination back is no hazard.
_WRITTEN = sys.maxsize

Convert = Callable[[Value], Value]


def _unchanged(value: Value) -> Value:
    return value


class Store(NamedTuple):
    """A write of `convert(value)` into a view of one of the caller's tensors.

    It acts as if it came after all reads of its own epoch and of earlier ones; see `nodes.Argument`.
    """

    value: Value
    slot: int
    layout: Layout
    epoch: int
    convert: Convert = _unchanged  # kept apart, so that it can move into the parts of an assembly

    @property
    def destination(self) -> Load:
        return Load(Argument(self.slot, _WRITTEN), self.layout)


class Pass(NamedTuple):
    """One job for a back end, and the memory that it works on."""

    job: AnyJob
    sources: tuple[Source, ...]  # for each of the job's layouts
    outputs: int  # how many of the sources, from the first, are written
    epoch: int


def schedule(stores: Sequence[Store], device: str) -> list[Pass]:
    """The passes that carry out the stores, in the order in which they must run."""
    return _Scheduler(stores, device).passes


def _results_in(values: Iterable[Value]) -> Iterable[Result]:
    """The stages' results that these values load directly, once for each load."""
    sources = (each.source for value in values for load in value.loads for each in load.with_indices)
    return (source for source in sources if isinstance(source, Result))


def _count_uses(values: Iterable[Value]) -> Counter[Result]:
    """How many loads read each result, in these values and in all the stages behind them."""
    uses: Counter[Result] = Counter()
    pending, seen = [*_results_in(values)], set[Stage]()
    while pending:
        result = pending.pop()
        uses[result] += 1
        if result.stage not in seen:
            seen.add(result.stage)
            pending += _results_in(result.stage.inputs)
    return uses


def _are_same_elements(first: Layout, second: Layout) -> bool:
    """Whether two layouts of one source visit the same elements in the same order."""
    return first.offset_bits == second.offset_bits and first.moving_strides == second.moving_strides


class _Lines(NamedTuple):
    """The lines of a shape along some of its axes. Folds over the same lines can share a sweep."""

    shape: Shape
    axes: tuple[int, ...]


class _SweptWrite(NamedTuple):
    """A write in the shape that its sweep iterates."""

    value: Value
    destination: Load
    is_per_line: bool  # it has one element for each line, as a reduction's result does


class _Scheduler:
    """Schedules stores one after the other, each after the stages that it reads, into `passes`."""

    def __init__(self, stores: Sequence[Store], device: str) -> None:
        self.passes: list[Pass] = []
        self._device = device
        self._epoch = 0  # of the store that is being scheduled
        self._uses = _count_uses(store.value for store in stores)
        self._buffers: dict[Result, Buffer] = {}
        self._direct: dict[Result, Load] = {}  # results of calls that go straight to their destination
        self._called: set[Call] = set()
        # The stages behind requirements, whose epochs are negative. They must not write into an output.
        self._before_verdicts = {
            each.stage for each in _count_uses(store.value for store in stores if store.epoch < 0)
        }
        for store in stores:  # a call writes all its results at once, so their places are settled first
            self._settle_call(store.convert(store.value), store.destination)
        self._write_all(stores)

    def _write_all(self, stores: Sequence[Store]) -> None:
        """Schedule the stores. Consecutive ones of one epoch share a sweep if they have the same lines."""
        remaining = list(stores)
        while remaining:
            store = remaining.pop(0)
            self._epoch = store.epoch
            writes = [(store.convert(store.value), store.destination)]
            lines = self._lines_of(*writes[0])
            while lines and remaining and remaining[0].epoch == store.epoch:
                following = remaining[0].convert(remaining[0].value), remaining[0].destination
                if self._lines_of(*following) != lines:
                    break
                writes.append(following)
                remaining.pop(0)
            if lines:
                self._sweep(lines, writes)
            else:
                self._write(store.value, store.destination, store.convert)

    def _write(self, value: Value, destination: Load, convert: Convert = _unchanged) -> None:
        """Schedule one write, in the cheapest way that suits it."""
        if not value.size:
            return
        converted = convert(value)
        if self._is_in_place(converted, destination) or self._assemble_directly(value, destination, convert):
            return
        if stage := self._settle_call(converted, destination):
            self._call(stage)
        elif lines := self._lines_of(converted, destination):
            self._sweep(lines, [(converted, destination)])
        else:
            self._map(converted, destination)

    def _is_in_place(self, value: Value, destination: Load) -> bool:
        """Whether this copies a slot onto itself, as the start of an update in place does.

        After a pass has written to the slot, the copy puts back what that replaced, and is needed.
        """
        load, target = value.load, destination.source
        if not (load and isinstance(load.source, Argument) and isinstance(target, Argument)):
            return False
        is_same = load.source.slot == target.slot and _are_same_elements(load.layout, destination.layout)
        if not is_same or load.indices or destination.indices:
            return False
        since_read = itertools.takewhile(lambda each: each.epoch >= self._epoch, reversed(self.passes))
        return not any(target in each.sources[: each.outputs] for each in since_read)

    # Stages that write straight into the destination

    def _direct_place(self, value: Value, destination: Load) -> tuple[Result, Load] | None:
        """Where a stage may write directly, if the value is all of a result that has no other use.

        Returns that result, and the destination as a view in the result's own shape and order.
        """
        load = value.load
        if not load or not isinstance(result := load.source, Result) or load.indices or destination.indices:
            return None
        if self._uses[result] > 1 or result in self._buffers or destination.layout.overlaps_itself:
            return None
        order = sorted(range(value.ndim), key=lambda axis: -load.layout.stride_bits[axis])
        read, written = (
            loaded(each.source, each.layout).permute(order).loads[0] for each in (load, destination)
        )
        layout = written.layout.reshaped(result.layout.shape) if value.size == result.layout.size else None
        if layout and read.layout.is_contiguous and not read.layout.offset_bits:
            return result, Load(destination.source, layout)
        return None

    def _assemble_directly(self, value: Value, destination: Load, convert: Convert) -> bool:
        """Write an assembly's parts straight into the destination. Returns whether that was possible."""
        found = self._direct_place(value, destination)
        if not found or not isinstance(stage := found[0].stage, Assembly):
            return False
        if any(part.combine for part in stage.parts) and not convert(value).load:
            return False  # the totals must be complete before they are converted

        def convert_part(part: Value) -> Value:
            return convert(part.reinterpreted(value.held).labelled(value.dtype))

        return self._assemble(stage, found[1], convert_part)

    def _assemble(self, stage: Assembly, destination: Load, convert: Convert = _unchanged) -> bool:
        """Write an assembly's parts into the destination, and return True.

        If strides cannot express some part's view of the destination, schedule nothing and return False.
        """
        dtype = stage.results[0].dtype
        whole = Value(
            dtype, destination.layout.shape, result_of(Result(stage)).expression, (destination,), dtype
        )
        views = [(part.view or _unchanged)(whole) for part in stage.parts]
        if any(view.loads[0].source != destination.source for view in views if view.size):
            return False
        for part in stage.parts:  # a call that gives indices may refuse, so it comes before any write
            for index in part.indices:
                self._resolved(index.loads[0])
        for part, view in zip(stage.parts, views, strict=True):
            if part.combine and view.size:
                self._map(part.combine(view, part.value).converted(dtype), view.loads[0])
            elif view.size:
                self._write(part.value, view.loads[0], convert)
        return True

    def _settle_call(self, value: Value, destination: Load) -> Call | None:
        """If the value is a call's result that can go straight to the destination, note that.

        Returns the call, or else None. It schedules nothing.
        """
        found = self._direct_place(value, destination)
        if not found or not isinstance(stage := found[0].stage, Call) or stage in self._before_verdicts:
            return None
        result, place = found
        if place.layout.width_bits != result.layout.width_bits or (
            stage in self._called and result not in self._direct
        ):
            return None
        self._direct[result] = place._replace(layout=reinterpreted(place.layout, result.layout.dtype))
        return stage

    # Stages that go to the workspace

    def _buffered(self, result: Result) -> Load:
        """Give a result room in the workspace."""
        self._buffers[result] = Buffer(result.layout.reach_bytes[1])
        return Load(self._buffers[result], result.layout)

    def _resolved(self, load: Load) -> Load:
        """The same load, of real memory. Any stage behind it is scheduled first, into the workspace."""
        indices = tuple(index._replace(load=self._resolved(index.load)) for index in load.indices)
        if not isinstance(result := load.source, Result):
            return load._replace(indices=indices)
        if result not in self._buffers:
            stage = result.stage
            if isinstance(stage, Call):
                self._call(stage)
            elif isinstance(stage, Assembly):
                self._assemble(stage, self._buffered(result))
            else:
                buffer = Buffer(result.layout.reach_bytes[1])
                self._sweep(
                    _Lines(stage.value.shape, stage.axes), [(result_of(result), Load(buffer, result.layout))]
                )
                self._buffers[result] = buffer
        return Load(self._buffers[result], load.layout, indices)

    def _call(self, stage: Call) -> None:
        """Schedule a call, unless it is scheduled already."""
        if stage in self._called:
            return
        self._called.add(stage)
        inputs = [self._resolved(value.loads[0]) for value in stage.inputs]
        results = [Result(stage, number) for number in range(len(stage.results))]
        outputs = [self._direct.get(result) or self._buffered(result) for result in results]
        read = tuple(
            reinterpreted(self._layout(load), value.held)
            for load, value in zip(inputs, stage.inputs, strict=True)
        )
        job = stage.job(tuple(map(self._layout, outputs)), read)
        if stage.scratch_bytes and (size_bytes := stage.scratch_bytes(job)):
            outputs.append(Load(Buffer(size_bytes), strided(uint8, (size_bytes,))))
            job = stage.job(tuple(map(self._layout, outputs)), read)
        self._add(job, outputs, inputs)

    def _layout(self, load: Load) -> Layout:
        """A load's layout as a job needs it: the workspace is on the plan's device."""
        is_elsewhere = isinstance(load.source, Buffer) and self._device != "cpu"
        return load.layout.on(self._device) if is_elsewhere else load.layout

    def _add(self, job: AnyJob, outputs: Sequence[Load], inputs: Sequence[Load]) -> None:
        sources = tuple(load.source for load in (*outputs, *inputs))
        self.passes.append(Pass(job, sources, len(outputs), self._epoch))

    # Maps and sweeps

    def _map(self, value: Value, destination: Load) -> None:
        """Schedule an element-wise write. Indices, positions or a fixed order make it a sweep."""
        loads = [*map(self._resolved, value.loads)]
        destination, layout = self._resolved(destination), destination.layout
        is_updated = any(load.source == destination.source for load in loads)
        is_ordered = bool(destination.indices) or (is_updated and layout.overlaps_itself)
        if not is_ordered and not any(load.indices or load.source == POSITIONS for load in loads):
            job = Job(value.expression, self._layout(destination), tuple(map(self._layout, loads)))
            self._add(job, [destination], loads)
            return
        # Elements that may land on one another are written one after the other.
        swept = [axis for axis, stride in enumerate(layout.stride_bits) if not stride] if is_ordered else []
        distinct = tuple(1 if axis in swept else length for axis, length in enumerate(layout.shape))
        if layout.restrided(distinct, layout.stride_bits).overlaps_itself:
            swept = [*range(value.ndim)]
        operands = _Operands([destination])
        expression = renumber(value.expression, tuple(map(operands.number, loads)))
        self._add_sweep([sweeps.WriteStep(0, expression)], operands, tuple(swept))

    def _add_sweep(
        self,
        steps: Sequence[sweeps.FoldStep | sweeps.WriteStep],
        operands: "_Operands",
        swept: tuple[int, ...],
    ) -> None:
        loads = list(operands.numbers)
        indexed = tuple(
            tuple(IndexedAxis(operands.numbers[index.load], *index[1:]) for index in load.indices)
            for load in loads
        )
        positions = frozenset(number for number, load in enumerate(loads) if load.source == POSITIONS)
        job = SweepJob(tuple(steps), tuple(map(self._layout, loads)), swept, indexed, positions)
        self._add(job, loads[: operands.outputs], loads[operands.outputs :])

    def _fold_along(self, load: Load, lines: _Lines) -> Fold | None:
        """The fold that a load reads, if each element reads the result of its own line."""
        result = load.source
        if not isinstance(result, Result) or result in self._buffers or load.indices:
            return None
        if isinstance(fold := result.stage, Fold) and _Lines(fold.value.shape, fold.axes) == lines:
            return fold if _are_same_elements(load.layout, result.layout.broadcast_to(lines.shape)) else None
        return None

    @staticmethod
    def _over_lines(value: Value, destination: Load, lines: _Lines) -> _SweptWrite | None:
        """The write as part of a sweep, if it has an element for each of the sweep's, or for each line."""
        if value.shape == lines.shape:
            return _SweptWrite(value, destination, is_per_line=False)
        kept = tuple(1 if axis in lines.axes else length for axis, length in enumerate(lines.shape))
        if [length for length in value.shape if length != 1] != [length for length in kept if length != 1]:
            return None
        value, written = (
            each.viewed_as(kept).broadcast_to(lines.shape)
            for each in (value, loaded(destination.source, destination.layout))
        )
        return _SweptWrite(value, written.loads[0], is_per_line=True)

    def _lines_of(self, value: Value, destination: Load) -> _Lines | None:
        """The lines of the first fold that can share a sweep with this write."""
        layout = destination.layout
        if destination.indices or layout.width_bits < 8 or layout.overlaps_itself or not value.size:
            return None
        if self._device != "cpu" and not value.load:
            return None  # a GPU has kernels for plain folds only
        for result in _results_in([value]):
            if isinstance(result.stage, Fold):
                lines = _Lines(result.stage.value.shape, result.stage.axes)
                write = self._over_lines(value, destination, lines)
                folds = [self._fold_along(load, lines) for load in write.value.loads] if write else []
                if write and result.stage in folds and not (write.is_per_line and result.stage.is_scan):
                    return lines
        return None

    def _sweep(self, lines: _Lines, writes: Sequence[tuple[Value, Load]]) -> None:
        """Schedule one sweep that makes these writes, and computes each fold that runs along its lines."""
        spread = [each for write in writes if (each := self._over_lines(*write, lines))]
        operands = _Operands([each.destination for each in spread])
        # Each fold with its inputs, inner folds first. Their results are numbered after all the operands.
        folds: dict[Fold, list[Load | Fold]] = {}

        def inputs(value: Value, is_write: bool, is_per_line: bool = False) -> list[Load | Fold]:
            """What each of a value's loads becomes: a fold of this sweep, or a load of memory."""
            found: list[Load | Fold] = []
            for load in value.loads:
                fold = self._fold_along(load, lines) if is_write or self._device == "cpu" else None
                if fold and fold.is_scan and (is_per_line or not is_write):
                    fold = None  # a scan's running values exist only inside a write of whole lines
                if fold and fold not in folds:
                    folds[fold] = inputs(fold.value, is_write=False)
                found.append(fold or operands.added(self._resolved(load)))
            return found

        written = [inputs(each.value, is_write=True, is_per_line=each.is_per_line) for each in spread]
        results = {fold: len(operands.numbers) + number for number, fold in enumerate(folds)}

        def lowered(value: Value, found: list[Load | Fold]) -> Expression:
            numbers = (results[each] if isinstance(each, Fold) else operands.numbers[each] for each in found)
            return renumber(value.expression, tuple(numbers))

        def step(fold: Fold) -> sweeps.FoldStep:
            expression = lowered(fold.value, folds[fold])
            return sweeps.FoldStep(results[fold], expression, fold.combine, fold.identity, fold.is_blocked)

        steps: list[sweeps.FoldStep | sweeps.WriteStep] = [step(fold) for fold in folds if not fold.is_scan]
        for number, ((value, _, is_per_line), found) in enumerate(zip(spread, written, strict=True)):
            scans = tuple(step(each) for each in found if isinstance(each, Fold) and each.is_scan)
            steps.append(sweeps.WriteStep(number, lowered(value, found), is_per_line, scans))
        self._add_sweep(steps, operands, lines.axes)


class _Operands:
    """A sweep's loads, each with its number. The outputs come first."""

    def __init__(self, outputs: Sequence[Load]) -> None:
        self.outputs = len(outputs)
        self.numbers = {load: number for number, load in enumerate(outputs)}
        for load in outputs:
            self.added(load)

    def added(self, load: Load) -> Load:
        for each in load.with_indices:
            self.numbers.setdefault(each, len(self.numbers))
        return load

    def number(self, load: Load) -> int:
        return self.numbers[self.added(load)]
