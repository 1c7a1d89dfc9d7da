"""Linking scheduled passes into a plan: a place for each buffer, a bounds check, and the hazards."""

from collections import defaultdict
from collections.abc import Sequence

from softcann.backends.cpu import bytes_address
from softcann.backends.cpu.launch import ABSOLUTE, NEVER, Hazard
from softcann.errors import AclnnError, Status
from softcann.graph.nodes import Argument, Buffer, Literal, Source
from softcann.graph.scheduler import Pass
from softcann.views import Layout

_ALIGNMENT_BYTES = 64  # a cache line


def place_buffers(passes: Sequence[Pass]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset in the workspace, and the workspace's size.

    A buffer takes the first gap that fits, and its room is free again after the last pass that uses it.
    """
    last_use = {
        source: number
        for number, each in enumerate(passes)
        for source in each.sources
        if isinstance(source, Buffer)
    }
    offsets: dict[Buffer, int] = {}
    live: list[Buffer] = []  # in the order of their offsets
    for number, each in enumerate(passes):
        live = [buffer for buffer in live if last_use[buffer] >= number]
        for source in each.sources:
            if isinstance(source, Buffer) and source not in offsets:
                start = 0
                for other in live:
                    if start + source.size_bytes <= offsets[other]:
                        break
                    start = -(-(offsets[other] + other.size_bytes) // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
                offsets[source] = start
                live = sorted([*live, source], key=offsets.__getitem__)
    return offsets, max((offset + buffer.size_bytes for buffer, offset in offsets.items()), default=0)


def operand(source: Source, workspace_slot: int, offsets: dict[Buffer, int]) -> tuple[int, int]:
    """A source's slot, and its distance from that slot's address."""
    if isinstance(source, Argument):
        return source.slot, 0
    if isinstance(source, Buffer):
        return workspace_slot, offsets[source]
    return ABSOLUTE, bytes_address(source.data) if isinstance(source, Literal) else 0


def _bounds_in_bits(source: Source, layouts: Sequence[Layout]) -> tuple[int, int] | None:
    if isinstance(source, Argument) and source.slot >= 0:
        return layouts[source.slot].reach_bits
    if isinstance(source, Buffer):
        return 0, 8 * source.size_bytes
    return (0, 8 * len(source.data)) if isinstance(source, Literal) else None


def check_bounds(passes: Sequence[Pass], layouts: Sequence[Layout]) -> None:
    """Refuse a pass that could reach outside its memory, as it would if an operator lacked a check."""
    for each in passes:
        indexed = getattr(each.job, "indexed", [()] * len(each.sources))
        for source, layout, axes in zip(each.sources, each.job.layouts, indexed, strict=True):
            if layout.size and (bounds := _bounds_in_bits(source, layouts)):
                low, high = layout.reach_bits
                for span in ((axis.length - 1) * axis.stride_bits for axis in axes):
                    low, high = low + min(span, 0), high + max(span, 0)
                if low < bounds[0] or high > bounds[1]:
                    raise AclnnError(
                        "a kernel would reach outside a tensor, so the arguments probably do not fit "
                        "together. Check their shapes, and report this call: softcann should name the cause.",
                        Status.ACLNN_ERR_INNER,
                    )


def find_hazards(
    passes: Sequence[Pass], layouts: Sequence[Layout], numbers: frozenset[int]
) -> dict[tuple[int, Argument], Hazard]:
    """The pairs of a written slot and a read one that would give a wrong result if their memory overlapped.

    A call must act as if it read all its inputs first. But a fused pass reads while it writes, and a later
    pass reads after an earlier one wrote. Each such pair is a *hazard*, which a run tests on its addresses.
    One distance between the two may be harmless: `out = x + 1` is right if `out` is `x`, but not if it lies
    one element further on. Where no distance is harmless, it is NEVER.
    """
    harmless: dict[tuple[int, Argument], int] = {}
    written: dict[int, list[int]] = defaultdict(list)  # by epoch, in the order of each slot's first write
    seen: set[tuple[int, int]] = set()  # the same, as epoch and slot
    paired: dict[tuple[Argument, int], int] = {}  # how many of an epoch's slots a read was paired with
    for each in passes:
        slots = [source.slot if isinstance(source, Argument) else -1 for source in each.sources]
        for position, read in enumerate(each.sources[each.outputs :], each.outputs):
            if not isinstance(read, Argument) or read.epoch > each.epoch or read.slot in numbers:
                continue
            for epoch in range(read.epoch, each.epoch + 1):
                unpaired = written[epoch][paired.get((read, epoch), 0) :]
                harmless.update(((slot, read), NEVER) for slot in unpaired)
                paired[read, epoch] = len(written[epoch])
            for output, slot in enumerate(slots[: each.outputs]):
                distance = _in_place_distance(each, output, position)
                if slot >= 0 and harmless.setdefault((slot, read), distance) != distance:
                    harmless[slot, read] = NEVER
        for slot in slots[: each.outputs]:
            if slot >= 0 and (each.epoch, slot) not in seen:
                seen.add((each.epoch, slot))
                written[each.epoch].append(slot)
    hazards = {}
    for (slot, read), distance in harmless.items():
        target, source = layouts[slot], layouts[read.slot]
        if target.device == source.device and (slot != read.slot or distance):
            (low, high), (start, end) = target.reach_bytes, source.reach_bytes
            hazards[slot, read] = Hazard(slot, read.slot, low - end, high - start, distance)
    return hazards


def _in_place_distance(each: Pass, output: int, source: int) -> int:
    """The distance between two operands' addresses at which a pass runs in place, or NEVER."""
    layouts = each.job.layouts
    distance, spare_bits = divmod(layouts[output].offset_bits - layouts[source].offset_bits, 8)
    return distance if not spare_bits and each.job.runs_in_place(output, source) else NEVER
