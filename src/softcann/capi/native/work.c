/* Doing a stream's work in order, and parking it while the stream waits. */
#include "python.h"
#include "streams.h"

static size_t parked_count; /* on all streams */

Point *new_point(void) { return NEW(Point, .references = 1); }

Point *hold_point(Point *point) {
    point->references++;
    return point;
}

void release_point(Point *point) {
    if (!point || --point->references) return;
    free(point->clock.ticks);
    free(point);
}

void reach_point(Point *point, const Stream *stream) {
    point->is_reached = true;
    clock_gettime(CLOCK_MONOTONIC, &point->time);
    if (stream) merge_stream(&point->clock, stream);
    announce_change();
}

static bool is_ready(const Work *work) { return !work->awaited || work->awaited->is_reached; }

static int run_work(Stream *stream, Work *work) {
    if (work->awaited) merge_clock(&stream->awaited, &work->awaited->clock);
    if (!work->run) return ACL_SUCCESS;
    judge(work->function, work->accesses, work->access_count, stream);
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
    parked_count--;
    announce_change();
    return work;
}

/* The work stays parked while it runs, so that newer work lines up behind it and a synchronisation waits. */
static void run_first(Stream *stream) {
    char message[MESSAGE_BYTES]; /* a failure belongs to the stream, and not to this thread */
    strcpy(message, current_message());
    stream->references++;
    int status = run_work(stream, stream->first);
    if (status) keep_failure(stream, stream->first->function, current_message());
    set_message(message);
    end_work(take_first(stream), stream);
    if (!stream->handle) drop_parked_work(stream);
    release_stream(stream);
}

void resume_parked_work(void) {
    for (Stream *stream = all_streams; stream && parked_count;) {
        if (stream->first && !stream->is_busy && is_ready(stream->first)) {
            run_first(stream);
            stream = all_streams; /* that may have ended another's wait, or changed the list */
        } else {
            stream = stream->next;
        }
    }
}

void drop_parked_work(Stream *stream) {
    while (stream->first) end_work(take_first(stream), NULL);
}

void forget_other_threads(void) {
    for (Stream *stream = all_streams; stream; stream = stream->next) {
        stream->is_busy = false;
        stream->unreported = NULL; /* the parent answers for it */
        drop_parked_work(stream);
    }
}

/* The program's own memory may be gone once the call returns, so work on it is never parked. */
static bool can_be_parked(const Work *work) {
    for (size_t index = 0; index < work->access_count; index++)
        if (!work->accesses[index].block) return false;
    return true;
}

/* Markers do not wait for another thread's work: a call that has not returned is not yet before them. That keeps
 * them clear of the GIL, which matters because torch_npu's allocator records events under its own mutex. */
static bool must_wait(const Stream *stream, const Work *work) {
    if (!stream->handle) return false;
    if (stream->first) return !can_be_parked(work);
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
        parked_count++;
    } else {
        status = run_work(stream, work);
        end_work(work, stream);
        if (!stream->handle) drop_parked_work(stream);
        resume_parked_work();
    }
    release_stream(stream);
    return status;
}

static void free_work(Work *work, Stream *stream) { (void)stream, free(work); }

void submit_wait(Stream *stream, Point *point) {
    submit(stream, NEW(Work, .awaited = hold_point(point), .finish = free_work));
}
