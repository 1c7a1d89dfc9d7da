/* Events. The three functions that create them differ in what a wait does before the first record. */
#include "handles.h"
#include "streams.h"

typedef enum {
    PLAIN_EVENT,   /* from aclrtCreateEvent: the wait is refused */
    FLAGGED_EVENT, /* from aclrtCreateEventWithFlag: the wait lasts until the record */
    EX_EVENT,      /* from aclrtCreateEventExWithFlag: the wait ends at once */
} EventKind;

typedef struct {
    EventKind kind;
    bool can_be_awaited, was_recorded;
    SyncPoint *recorded; /* by the latest record, unless a reset followed */
    SyncPoint *promised; /* what streams wait for, and the next record will reach */
} Event;

/* A record or a reset of an event, as work in a stream. */
typedef struct {
    Work work;
    SyncPoint *point;
    aclrtEvent event;
} Marker;

enum { SYNC_BY_DEFAULT = 0x4, EXTERNAL = 0x20, ALL_EVENT_FLAGS = 0x7F }; /* CANN's flags with no public name here */

static int create_event(aclrtEvent *event, EventKind kind, uint32_t flag) {
    NEEDS(event);
    if (!flag || flag > ALL_EVENT_FLAGS)
        return refuse(ACL_ERROR_RT_PARAM_INVALID,
                      "flag is %#x. Combine ACL_EVENT_SYNC, ACL_EVENT_TIME_LINE and "
                      "ACL_EVENT_CAPTURE_STREAM_PROGRESS.",
                      flag);
    TRY(check_context());
    *event =
        new_handle(EVENT, NEW(Event, kind, .can_be_awaited = flag & (ACL_EVENT_SYNC | SYNC_BY_DEFAULT | EXTERNAL)));
    return ACL_SUCCESS;
}

aclError aclrtCreateEvent(aclrtEvent *event) {
    RUNTIME_CALL;
    return create_event(event, PLAIN_EVENT, SYNC_BY_DEFAULT);
}

aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flag) {
    RUNTIME_CALL;
    return create_event(event, FLAGGED_EVENT, flag);
}

aclError aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t flag) {
    RUNTIME_CALL;
    return create_event(event, EX_EVENT, flag);
}

aclError aclrtDestroyEvent(aclrtEvent event) {
    RUNTIME_CALL;
    LOOK_UP(Event, found, EVENT, event);
    drop_handle(event);
    if (found->promised) reach_point(found->promised, NULL); /* nothing else could end those waits */
    release_point(found->promised);
    release_point(found->recorded);
    free(found);
    resume_deferred_work();
    return ACL_SUCCESS;
}

static void finish_record(Work *work, Stream *stream) {
    Marker *marker = (Marker *)work;
    reach_point(marker->point, stream);
    release_point(marker->point);
    free(marker);
}

/* Waits that are already deferred keep their point, and a later record stays. */
static void finish_reset(Work *work, Stream *stream) {
    Marker *marker = (Marker *)work;
    Event *event = object_of(marker->event, EVENT);
    if (stream && event && event->recorded == marker->point) release_point(event->recorded), event->recorded = NULL;
    release_point(marker->point);
    free(marker);
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream) {
    RUNTIME_CALL;
    Stream *target;
    LOOK_UP(Event, found, EVENT, event);
    TRY(find_own_stream(stream, &target));
    release_point(found->recorded);
    found->recorded = found->promised ? found->promised : new_point();
    found->promised = NULL;
    found->was_recorded = true;
    return submit(target, &NEW(Marker, {.finish = finish_record}, hold_point(found->recorded), event)->work);
}

static int check_sync_flag(const Event *event) {
    if (event->can_be_awaited) return ACL_SUCCESS;
    return refuse(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "event was created without ACL_EVENT_SYNC. Add that flag.");
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream) {
    RUNTIME_CALL;
    Stream *target;
    LOOK_UP(Event, found, EVENT, event);
    if (found->kind == EX_EVENT)
        return refuse(ACL_ERROR_RT_FEATURE_NOT_SUPPORT,
                      "An event from aclrtCreateEventExWithFlag needs no reset. Just record it again.");
    TRY(check_sync_flag(found));
    TRY(find_own_stream(stream, &target));
    SyncPoint *point = found->recorded ? found->recorded : found->promised;
    return point ? submit(target, &NEW(Marker, {.finish = finish_reset}, hold_point(point), event)->work) : ACL_SUCCESS;
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event) {
    RUNTIME_CALL;
    Stream *target;
    LOOK_UP(Event, found, EVENT, event);
    TRY(check_sync_flag(found));
    TRY(find_own_stream(stream, &target));
    if (found->kind == PLAIN_EVENT && !found->was_recorded)
        return refuse(ACL_ERROR_RT_PARAM_INVALID, "event was never recorded. Record it first, or create it with "
                                                  "aclrtCreateEventWithFlag and ACL_EVENT_SYNC.");
    if (found->kind == FLAGGED_EVENT && !found->recorded && !found->promised) found->promised = new_point();
    SyncPoint *point = found->recorded ? found->recorded : found->promised;
    if (point) submit_wait(target, point);
    return ACL_SUCCESS;
}

aclError aclrtSynchronizeEvent(aclrtEvent event) {
    RUNTIME_CALL;
    LOOK_UP(Event, found, EVENT, event);
    if (!found->recorded) return ACL_SUCCESS;
    SyncPoint *point = hold_point(found->recorded);
    while (!point->is_reached) await_change(NULL);
    settle_clock(&point->clock);
    release_point(point);
    return ACL_SUCCESS;
}

static bool is_complete(const Event *event) { return event->recorded && event->recorded->is_reached; }

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status) {
    RUNTIME_CALL;
    NEEDS(status);
    LOOK_UP(Event, found, EVENT, event);
    if (is_complete(found)) settle_clock(&found->recorded->clock);
    bool is_done = is_complete(found) || (found->kind == EX_EVENT && !found->recorded);
    *status = is_done ? ACL_EVENT_RECORDED_STATUS_COMPLETE : ACL_EVENT_RECORDED_STATUS_NOT_READY;
    return ACL_SUCCESS;
}

aclError aclrtEventElapsedTime(float *ms, aclrtEvent startEvent, aclrtEvent endEvent) {
    RUNTIME_CALL;
    NEEDS(ms);
    LOOK_UP(Event, first, EVENT, startEvent);
    LOOK_UP(Event, second, EVENT, endEvent);
    if (!is_complete(first) || !is_complete(second))
        return refuse(ACL_ERROR_RT_INTERNAL_ERROR,
                      "Both events must be recorded and complete. Synchronise them first.");
    struct timespec start = first->recorded->time, end = second->recorded->time;
    *ms = (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6;
    return ACL_SUCCESS;
}
