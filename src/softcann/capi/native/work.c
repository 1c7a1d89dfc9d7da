/* Running a stream's work in order, and deferring it while the stream waits. */
#include "python.h"
#include "streams.h"

static size_t deferred_count; /* on all streams */

SyncPoint *new_point(void) { return NEW(SyncPoint, .references = 1); }

SyncPoint *hold_point(SyncPoint *point) {
    point->references++;
    return point;
}

void release_point(SyncPoint *point) {
    if (!point || --point->references) return;
    free(point->clock.ticks);
    free(point);
}

void reach_point(SyncPoint *point, const Stream *stream) {
    point->is_reached = true;
    clock_gettime(CLOCK_MONOTONIC, &point->time);
    if (stream) merge_stream(&point->clock, stream);
    announce_change();
}

static bool is_ready(const Work *work) { return !work->awaited || work->awaited->is_reached; }

static int run_work(Stream *stream, Work *work) {
    if (work->awaited) merge_clock(&stream->awaited, &work->awaited->clock);
    if (!work->run) return ACL_SUCCESS;
    check_races(work->function, work->accesses, work->access_count, stream);
    bool was_busy = stream->is_busy; /* with this thread's own work: see `must_wait` */
    stream->is_busy = true, stream->busy_thread = pthread_self();
    int status = work->run(work);
    stream->is_busy = was_busy;
    announce_change();
    return status;
}

static void end_work(Work *work, Stream *stream) {
    for (size_t index = 0; index < work->access_count; index++) end_access(&work->accesses[index]);
    release_point(work->awaited);
    work->finish(work, stream);
}

static Work *take_first(Stream *stream) {
    Work *work = stream->first;
    stream->first = work->next;
    deferred_count--;
    announce_change();
    return work;
}

/* Runs the first deferred work. It stays queued meanwhile, so that newer work and a synchronisation wait for it. */
static void run_first(Stream *stream) {
    char message[MESSAGE_BYTES]; /* a failure belongs to the stream, and not to this thread */
    strcpy(message, current_message());
    stream->references++;
    int status = run_work(stream, stream->first);
    if (status) keep_failure(stream, stream->first->function, current_message());
    set_message(message);
    end_work(take_first(stream), stream);
    if (!stream->handle) drop_deferred_work(stream);
    release_stream(stream);
}

void resume_deferred_work(void) {
    for (Stream *stream = all_streams; stream && deferred_count;) {
        if (stream->first && !stream->is_busy && is_ready(stream->first)) {
            run_first(stream);
            stream = all_streams; /* that may have ended another's wait, or changed the list */
        } else {
            stream = stream->next;
        }
    }
}

void drop_deferred_work(Stream *stream) {
    while (stream->first) end_work(take_first(stream), NULL);
}

void forget_other_threads(void) {
    for (Stream *stream = all_streams; stream; stream = stream->next) {
        stream->is_busy = false;
        stream->unreported = NULL; /* the parent's count is not the child's to lower */
        drop_deferred_work(stream);
    }
}

/* The program's own memory may be gone once the call returns, so work on it is never deferred. */
static bool can_be_deferred(const Work *work) {
    for (size_t index = 0; index < work->access_count; index++)
        if (!work->accesses[index].block) return false;
    return true;
}

/* Whether the caller must block before its work can run or be deferred.
 *
 * A marker does not wait for another thread's work, since a call that has not returned is not ordered before it. That
 * work may need the GIL, and torch_npu's allocator records events under a mutex that the GIL's holder may want. */
static bool must_wait(const Stream *stream, const Work *work) {
    if (!stream->handle) return false;
    if (stream->first) return !can_be_deferred(work);
    /* While an operator is in Python, a signal handler or a finaliser may call again on the same thread. */
    bool is_taken = work->run && stream->is_busy && !pthread_equal(stream->busy_thread, pthread_self());
    return is_taken && is_python_alive(); /* at exit, a thread that needs Python never finishes */
}

int submit(Stream *stream, Work *work) {
    int status = ACL_SUCCESS;
    work->function = current_function();
    work->next = NULL;
    for (size_t index = 0; index < work->access_count; index++) begin_access(&work->accesses[index]);
    stream->references++;
    while (must_wait(stream, work)) await_change(NULL);
    if (!stream->handle) {
        status =
            refuse(ACL_ERROR_RT_INVALID_HANDLE, "Another thread destroyed the stream. Keep it until its last use.");
        end_work(work, NULL);
    } else if (stream->first || !is_ready(work)) {
        *(stream->first ? &stream->last->next : &stream->first) = work;
        stream->last = work;
        deferred_count++;
    } else {
        status = run_work(stream, work);
        end_work(work, stream);
        if (!stream->handle) drop_deferred_work(stream);
        resume_deferred_work();
    }
    release_stream(stream);
    return status;
}

static void free_work(Work *work, Stream *stream) { (void)stream, free(work); }

void submit_wait(Stream *stream, SyncPoint *point) {
    submit(stream, NEW(Work, .awaited = hold_point(point), .finish = free_work));
}
