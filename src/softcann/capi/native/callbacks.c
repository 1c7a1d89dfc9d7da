/* Callbacks: the program's functions, run in a stream's order. As on a device they run on another thread, never
 * inside the launching call, whose caller may hold a lock that the function needs. */
#include "streams.h"

typedef struct Callback {
    Work work;
    aclrtCallback function;
    void *argument;
    uint64_t thread; /* the one that subscribed, or 0 for a new one */
    SyncPoint *done;
    struct Callback *next_due;
} Callback;

static Callback *due_callbacks; /* for aclrtProcessReport, oldest first */

static void end_callback(Callback *callback) {
    reach_point(callback->done, NULL);
    release_point(callback->done);
    free(callback);
}

static void call_back(Callback *callback) {
    unlock_runtime();
    callback->function(callback->argument);
    lock_runtime();
    end_callback(callback);
    resume_deferred_work();
}

static void *call_back_on_new_thread(void *callback) {
    ENTER("aclrtLaunchHostFunc", false, NULL);
    call_back(callback);
    return NULL;
}

/* The stream has reached the callback: hand it to its subscribed thread, or to a new one. */
static void make_due(Work *work, Stream *stream) {
    Callback *callback = (Callback *)work, **link = &due_callbacks;
    if (!stream) return end_callback(callback);
    settle_stream(stream); /* the function may use what the earlier work wrote */
    if (callback->thread) {
        while (*link) link = &(*link)->next_due;
        *link = callback;
        return announce_change();
    }
    if (start_thread(NULL, NULL, call_back_on_new_thread, callback) == 0) return;
    keep_failure(stream, work->function, "The host has no thread left for a host function.");
    end_callback(callback);
}

static int launch_callback(Stream *stream, aclrtCallback fn, void *argument, uint64_t thread, bool blocks) {
    if (!fn) return refuse(ACL_ERROR_INVALID_PARAM, "fn is null. Pass a function.");
    SyncPoint *done = new_point();
    Callback *callback = NEW(Callback, .work.finish = make_due, .function = fn, .argument = argument, .thread = thread,
                             .done = hold_point(done));
    stream->references++;
    int status = submit(stream, &callback->work);
    if (blocks && !status) submit_wait(stream, done);
    release_stream(stream);
    release_point(done);
    return status;
}

aclError aclrtLaunchHostFunc(aclrtStream stream, aclrtHostFunc fn, void *args) {
    RUNTIME_CALL;
    Stream *found;
    TRY(find_own_stream(stream, &found));
    return launch_callback(found, fn, args, 0, true);
}

aclError aclrtLaunchCallback(aclrtCallback fn, void *userData, aclrtCallbackBlockType blockType, aclrtStream stream) {
    RUNTIME_CALL;
    Stream *found;
    if ((unsigned)blockType > ACL_CALLBACK_BLOCK)
        return refuse(ACL_ERROR_INVALID_PARAM, "blockType is %d; expected ACL_CALLBACK_BLOCK or ACL_CALLBACK_NO_BLOCK.",
                      blockType);
    TRY(find_own_stream(stream, &found));
    if (!found->callback_thread)
        return refuse(ACL_ERROR_RT_STREAM_NO_CB_REG, "No thread serves the stream. Call aclrtSubscribeReport first.");
    return launch_callback(found, fn, userData, found->callback_thread, blockType == ACL_CALLBACK_BLOCK);
}

aclError aclrtSubscribeReport(uint64_t threadId, aclrtStream stream) {
    RUNTIME_CALL;
    Stream *found;
    TRY(find_own_stream(stream, &found));
    if (!threadId) return refuse(ACL_ERROR_RT_PARAM_INVALID, "threadId is 0. Pass a pthread_t.");
    if (found->callback_thread)
        return refuse(ACL_ERROR_RT_STREAM_SUBSCRIBE, "A thread already serves the stream. Unsubscribe it first.");
    found->callback_thread = threadId;
    return ACL_SUCCESS;
}

aclError aclrtUnSubscribeReport(uint64_t threadId, aclrtStream stream) {
    RUNTIME_CALL;
    Stream *found;
    TRY(find_own_stream(stream, &found));
    if (!threadId || found->callback_thread != threadId)
        return refuse(ACL_ERROR_RT_STREAM_SUBSCRIBE, "That thread does not serve the stream. Pass the one that does.");
    found->callback_thread = 0;
    announce_change();
    return ACL_SUCCESS;
}

static bool serves_a_stream(uint64_t thread) {
    const Stream *stream = all_streams;
    while (stream && stream->callback_thread != thread) stream = stream->next;
    return stream;
}

aclError aclrtProcessReport(int32_t timeout) {
    RUNTIME_CALL;
    if (timeout < -1 || !timeout)
        return refuse(ACL_ERROR_INVALID_PARAM, "timeout is %d; expected milliseconds above 0, or -1 for no limit.",
                      timeout);
    const uint64_t thread = (uint64_t)pthread_self();
    struct timespec storage;
    const struct timespec *deadline = deadline_in(timeout, &storage);
    do {
        Callback **link = &due_callbacks;
        while (*link && (*link)->thread != thread) link = &(*link)->next_due;
        if (*link) {
            Callback *callback = *link;
            *link = callback->next_due;
            return call_back(callback), ACL_SUCCESS;
        }
        if (!serves_a_stream(thread))
            return refuse(ACL_ERROR_RT_THREAD_SUBSCRIBE,
                          "This thread serves no stream. Call aclrtSubscribeReport first.");
    } while (await_change(deadline));
    return refuse(ACL_ERROR_RT_REPORT_TIMEOUT, "No callback was due within %d ms. Call again.", timeout);
}
