/* Streams that must wait: for an event that is recorded later, for a host function, or for a callback. */
#include "expect.h"

#include <pthread.h>
#include <stdatomic.h>

#include "aclnnop/aclnn_ceil.h"

static aclrtStream first, second;
static float *data, *pinned;

static bool is_complete(aclrtStream stream) {
    aclrtStreamStatus status;
    SUCCEEDS(aclrtStreamQuery(stream, &status));
    return status == ACL_STREAM_STATUS_COMPLETE;
}

static void upload(aclrtStream stream) { SUCCEEDS(aclrtMemcpyAsync(data, 4, pinned, 4, ACL_MEMCPY_HOST_TO_DEVICE, stream)); }

static void download(aclrtStream stream) { SUCCEEDS(aclrtMemcpyAsync(pinned, 4, data, 4, ACL_MEMCPY_DEVICE_TO_HOST, stream)); }

static void round_up(aclrtStream stream) {
    aclTensor *tensor = row(data, ACL_FLOAT, 1);
    QUEUE(stream, InplaceCeil, tensor);
    SUCCEEDS(aclDestroyTensor(tensor)); /* deferred work must not need it */
}

static void a_wait_before_the_record(void) {
    aclrtEvent uploaded, rounded;
    aclrtEventRecordedStatus status;
    SUCCEEDS(aclrtCreateEventWithFlag(&uploaded, ACL_EVENT_SYNC));
    SUCCEEDS(aclrtCreateEvent(&rounded));
    for (int turn = 0; turn < 2; turn++) {
        SUCCEEDS(aclrtStreamWaitEvent(second, uploaded));
        SUCCEEDS(aclrtResetEvent(uploaded, second));
        round_up(second);
        SUCCEEDS(aclrtRecordEvent(rounded, second));
        SUCCEEDS(aclrtStreamWaitEvent(NULL, rounded));
        download(NULL);
        SUCCEEDS(aclrtQueryEventStatus(rounded, &status));
        EXPECT(!is_complete(second) && !is_complete(NULL) && status == ACL_EVENT_RECORDED_STATUS_NOT_READY);
        FAILS(aclrtSynchronizeStreamWithTimeout(second, 1), 507046, "still has work");

        *pinned = turn + 0.5f;
        upload(first);
        SUCCEEDS(aclrtRecordEvent(uploaded, first));
        SUCCEEDS(aclrtSynchronizeStream(NULL));
        EXPECT(*pinned == turn + 1);
    }

    /* A forced destruction drops deferred work. */
    aclrtStream doomed;
    SUCCEEDS(aclrtCreateStream(&doomed));
    SUCCEEDS(aclrtStreamWaitEvent(doomed, uploaded));
    SUCCEEDS(aclrtMemsetAsync(data, 4, 0, 4, doomed));
    SUCCEEDS(aclrtDestroyStreamForce(doomed));
    SUCCEEDS(aclrtRecordEvent(uploaded, first));
    EXPECT(holds(data, &(float){2}, 4));
    SUCCEEDS(aclrtDestroyEvent(uploaded));
    SUCCEEDS(aclrtDestroyEvent(rounded));
}

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static void add_a_half(void *value) {
    pthread_mutex_lock(&gate);
    *(float *)value += 0.5f;
    pthread_mutex_unlock(&gate);
}

/* The launching thread holds a lock that the function needs. */
static void host_functions(void) {
    *pinned = 0;
    pthread_mutex_lock(&gate);
    for (int turn = 0; turn < 20; turn++) {
        SUCCEEDS(aclrtLaunchHostFunc(first, add_a_half, pinned));
        upload(first), round_up(first), download(first);
    }
    EXPECT(!is_complete(first) && is_complete(second));
    pthread_mutex_unlock(&gate);
    float result; /* a copy to pageable memory waits */
    SUCCEEDS(aclrtMemcpyAsync(&result, 4, data, 4, ACL_MEMCPY_DEVICE_TO_HOST, first));
    EXPECT(result == 20);
    FAILS(aclrtLaunchHostFunc(first, NULL, NULL), 100000, "fn is null");
}

static void callbacks(void) {
    const uint64_t self = (uint64_t)pthread_self();
    FAILS(aclrtLaunchCallback(add_a_half, pinned, ACL_CALLBACK_BLOCK, first), 107015, "aclrtSubscribeReport");
    FAILS(aclrtProcessReport(1), 107012, "aclrtSubscribeReport");
    SUCCEEDS(aclrtSubscribeReport(self, first));
    FAILS(aclrtSubscribeReport(self, first), 107011, "already");
    FAILS(aclrtProcessReport(1), 507012, "No callback");
    *pinned = 0;
    SUCCEEDS(aclrtLaunchCallback(add_a_half, pinned, ACL_CALLBACK_NO_BLOCK, first));
    EXPECT(is_complete(first));
    SUCCEEDS(aclrtLaunchCallback(add_a_half, pinned, ACL_CALLBACK_BLOCK, first));
    upload(first);
    SUCCEEDS(aclrtProcessReport(-1));
    EXPECT(!is_complete(first) && *pinned == 0.5f);
    SUCCEEDS(aclrtProcessReport(-1));
    EXPECT(holds(data, &(float){1}, 4));
    FAILS(aclrtUnSubscribeReport(self, second), 107011, "does not serve");
    SUCCEEDS(aclrtUnSubscribeReport(self, first));
}

/* This is a race, and the only report of the program. Still, the work must find its memory whole. */
static void memory_freed_under_deferred_work(void) {
    float *source = device(1 << 20, NULL), unused = 0;
    SUCCEEDS(aclrtMemcpy(source, 4, &(float){7}, 4, ACL_MEMCPY_HOST_TO_DEVICE));
    pthread_mutex_lock(&gate);
    SUCCEEDS(aclrtLaunchHostFunc(first, add_a_half, &unused));
    SUCCEEDS(aclrtMemcpyAsync(data, 4, source, 4, ACL_MEMCPY_DEVICE_TO_DEVICE, first));
    SUCCEEDS(aclrtFree(source));
    for (int turn = 0; turn < 1500; turn++) SUCCEEDS(aclrtFree(device(16, NULL)));
    pthread_mutex_unlock(&gate);
    EXPECT(holds(data, &(float){7}, 4));
}

int main(void) {
    begin();
    SUCCEEDS(aclrtCreateStream(&first));
    SUCCEEDS(aclrtCreateStream(&second));
    SUCCEEDS(aclrtMallocHost((void **)&pinned, 4));
    data = device(4, NULL);
    a_wait_before_the_record();
    host_functions();
    callbacks();
    memory_freed_under_deferred_work();
    return 0;
}
