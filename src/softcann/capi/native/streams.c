/* Creating, finding, synchronising and destroying streams. */
#include "streams.h"

#include "handles.h"

Stream *all_streams;

Stream *new_stream(Context *context) {
    Stream *stream = all_streams = NEW(Stream, .context = context, .next = all_streams, .references = 1);
    stream->handle = new_handle(STREAM, stream);
    return stream;
}

void release_stream(Stream *stream) {
    if (--stream->references) return;
    free(stream->awaited.ticks);
    free(stream->failure);
    free(stream);
}

void destroy_stream(Stream *stream) {
    Stream **link = &all_streams;
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
    settle_stream(stream);
    drop_handle(stream->handle);
    stream->handle = stream->context = NULL;
    if (!stream->is_busy) drop_deferred_work(stream); /* or else the busy thread does */
    announce_change();
    release_stream(stream);
}

static int stream_in_context(const Context *context, void *stream, Stream **result) {
    *result = stream ? object_of(stream, STREAM) : context->default_stream;
    return *result ? ACL_SUCCESS : refuse_handle(stream, STREAM, "stream");
}

int find_stream(void *stream, Stream **result) {
    Context *context;
    TRY(current_context(&context));
    return stream_in_context(context, stream, result);
}

int find_own_stream(void *stream, Stream **result) {
    Context *context;
    TRY(current_context(&context));
    TRY(stream_in_context(context, stream, result));
    if ((*result)->context == context) return ACL_SUCCESS;
    return refuse(ACL_ERROR_RT_STREAM_CONTEXT,
                  "stream belongs to another context. Call aclrtSetCurrentContext with that one first.");
}

void keep_failure(Stream *stream, const char *function, const char *message) {
    if (stream->failure) return;
    stream->failure = strcpy(checked_malloc(strlen(message) + 1), message);
    stream->unreported = finding_for("unreported", function, message, "");
    count_finding(stream->unreported);
}

static int take_failure(Stream *stream) {
    if (!stream->failure) return ACL_SUCCESS;
    int status = refuse(ACL_ERROR_RT_INTERNAL_ERROR, "Earlier work on the stream failed. %s", stream->failure);
    if (stream->unreported) stream->unreported->count--;
    free(stream->failure);
    stream->failure = NULL, stream->unreported = NULL;
    return status;
}

int synchronize_stream(Stream *stream, int32_t milliseconds) {
    struct timespec storage;
    const struct timespec *deadline = stream->first ? deadline_in(milliseconds, &storage) : NULL;
    stream->references++;
    while (stream->first && await_change(deadline)) continue;
    int status;
    if (stream->first) {
        status = refuse(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "The stream still has work after %d ms. Wait again.",
                        milliseconds);
    } else {
        settle_stream(stream);
        status = take_failure(stream);
    }
    release_stream(stream);
    return status;
}

static bool belongs_to(const Stream *stream, const void *context) {
    return !context || stream->context->handle == context;
}

int synchronize_context(const void *handle) {
    for (Stream *stream = all_streams; stream;) {
        if (stream->first && belongs_to(stream, handle)) {
            await_change(NULL);
            stream = all_streams;
        } else {
            stream = stream->next;
        }
    }
    int status = ACL_SUCCESS;
    for (Stream *stream = all_streams; stream; stream = stream->next) {
        int failure = belongs_to(stream, handle) ? synchronize_stream(stream, -1) : ACL_SUCCESS;
        if (failure) status = failure;
    }
    return status;
}

static int create_stream(aclrtStream *stream) {
    Context *context;
    NEEDS(stream);
    TRY(current_context(&context));
    *stream = new_stream(context)->handle;
    return ACL_SUCCESS;
}

aclError aclrtCreateStream(aclrtStream *stream) {
    RUNTIME_CALL;
    return create_stream(stream);
}

aclError aclrtCreateStreamWithConfig(aclrtStream *stream, uint32_t priority, uint32_t flag) {
    RUNTIME_CALL;
    (void)priority, (void)flag;
    return create_stream(stream);
}

static int destroy_for_program(aclrtStream stream, bool waits) {
    LOOK_UP(Stream, found, STREAM, stream);
    TRY(find_own_stream(stream, &found));
    int status = waits ? synchronize_stream(found, -1) : ACL_SUCCESS;
    if (object_of(stream, STREAM)) destroy_stream(found);
    resume_deferred_work();
    return status;
}

aclError aclrtDestroyStream(aclrtStream stream) {
    RUNTIME_CALL;
    return destroy_for_program(stream, true);
}

aclError aclrtDestroyStreamForce(aclrtStream stream) {
    RUNTIME_CALL;
    return destroy_for_program(stream, false);
}

aclError aclrtSynchronizeStream(aclrtStream stream) {
    RUNTIME_CALL;
    Stream *found;
    TRY(find_stream(stream, &found));
    return synchronize_stream(found, -1);
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
    RUNTIME_CALL;
    Stream *found;
    if (timeout < -1 || !timeout)
        return refuse(ACL_ERROR_RT_PARAM_INVALID, "timeout is %d; expected milliseconds above 0, or -1 for no limit.",
                      timeout);
    TRY(find_stream(stream, &found));
    return synchronize_stream(found, timeout);
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus *status) {
    RUNTIME_CALL;
    Stream *found;
    NEEDS(status);
    TRY(find_stream(stream, &found));
    if (!found->first) settle_stream(found);
    *status = found->first ? ACL_STREAM_STATUS_NOT_READY : ACL_STREAM_STATUS_COMPLETE;
    return ACL_SUCCESS;
}
