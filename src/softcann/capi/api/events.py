"""Events."""

from dataclasses import dataclass, field

from softcann.capi.api import checking
from softcann.capi.api.devices import current_context, queue_of
from softcann.capi.api.handles import Table
from softcann.capi.api.native import EXPORTS, Pointer, exported
from softcann.runtime.streams import Event


@dataclass
class _Recording:
    event: Event = field(default_factory=Event)
    clock: checking.Clock = field(default_factory=dict)  # empty until the event is recorded


_EVENTS: Table[_Recording] = Table("aclrtEvent")


@exported
def aclrtCreateEvent(result: Pointer, flag: int = 0) -> None:
    current_context()
    result[0] = _EVENTS.add(_Recording())


EXPORTS.update(aclrtCreateEventWithFlag=aclrtCreateEvent, aclrtCreateEventExWithFlag=aclrtCreateEvent)


@exported
def aclrtDestroyEvent(event: int) -> None:
    _EVENTS.remove(event, "event")


@exported
def aclrtRecordEvent(event: int, stream: int) -> None:
    recording, queue = _EVENTS.get(event, "event"), queue_of(stream)
    clock = queue.timeline.clock()
    recording.event.record(queue.stream)
    recording.clock = clock


@exported
def aclrtResetEvent(event: int, stream: int) -> None:
    recording = _EVENTS.get(event, "event")
    queue_of(stream)
    recording.event, recording.clock = Event(), {}  # waits that are already queued keep the old point


@exported
def aclrtStreamWaitEvent(stream: int, event: int) -> None:
    recording, queue = _EVENTS.get(event, "event"), queue_of(stream)
    queue.timeline.wait_for(recording.clock)
    queue.stream.wait_event(recording.event)


@exported
def aclrtSynchronizeEvent(event: int) -> None:
    recording = _EVENTS.get(event, "event")
    clock = recording.clock
    recording.event.synchronize()
    checking.settle(clock)


@exported
def aclrtQueryEventStatus(event: int, status: Pointer) -> None:
    recording = _EVENTS.get(event, "event")
    clock = recording.clock
    status[0] = is_complete = bool(clock) and recording.event.query()
    if is_complete:
        checking.settle(clock)


@exported
def aclrtEventElapsedTime(milliseconds: Pointer, start: int, end: int) -> None:
    first, second = _EVENTS.get(start, "startEvent"), _EVENTS.get(end, "endEvent")
    milliseconds[0] = first.event.elapsed_time(second.event)
