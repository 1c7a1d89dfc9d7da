/* The device and its contexts. */
#include "handles.h"
#include "streams.h"

static Context default_context;
static size_t device_users;     /* calls of aclrtSetDevice that no reset has undone */
static bool has_default_device; /* aclInit's file names one, so a thread need not set it */

/* The calling thread's current context. */
static _Thread_local struct {
    bool is_default; /* it is the default context, even if that is closed and opened again */
    void *handle;
} bound_context;

int check_device(int32_t id) {
    return id ? refuse(ACL_ERROR_RT_INVALID_DEVICEID, "deviceId is %d; the only device is 0.", id) : ACL_SUCCESS;
}

static void open_context(Context *context) {
    *context = (Context){.handle = new_handle(CONTEXT, context), .default_stream = new_stream(context)};
}

static void close_context(Context *context) {
    for (Stream *stream = all_streams, *next; stream; stream = next) {
        next = stream->next;
        if (stream->context == context) destroy_stream(stream);
    }
    drop_handle(context->handle);
    context->handle = NULL;
}

static void bind_context(Context *context) {
    bound_context.is_default = context == &default_context;
    bound_context.handle = context->handle;
}

void use_device_by_default(bool does) { has_default_device = does; }

size_t default_context_count(void) { return default_context.handle != NULL; }

int current_context(Context **result) {
    *result = bound_context.is_default ? &default_context : object_of(bound_context.handle, CONTEXT);
    if (*result && (*result)->handle) return ACL_SUCCESS;
    if (has_default_device) {
        if (!device_users) open_context(&default_context), device_users++;
        bind_context(*result = &default_context);
        return ACL_SUCCESS;
    }
    return refuse(ACL_ERROR_RT_CONTEXT_NULL,
                  "This thread has no live context. Call aclrtSetDevice or aclrtSetCurrentContext on it first.");
}

int check_context(void) {
    Context *context;
    return current_context(&context);
}

aclError aclrtGetDeviceCount(uint32_t *count) {
    RUNTIME_CALL;
    NEEDS(count);
    *count = 1;
    return ACL_SUCCESS;
}

aclError aclrtGetDevice(int32_t *deviceId) {
    RUNTIME_CALL;
    NEEDS(deviceId);
    if (!has_default_device) TRY(check_context());
    *deviceId = 0;
    return ACL_SUCCESS;
}

aclError aclrtSetDevice(int32_t deviceId) {
    RUNTIME_CALL;
    TRY(check_device(deviceId));
    if (!device_users++) open_context(&default_context);
    bind_context(&default_context);
    return ACL_SUCCESS;
}

static int reset_device(int32_t id, bool is_forced) {
    TRY(check_device(id));
    int status = device_users == 1 && !is_forced ? synchronize_context(default_context.handle) : ACL_SUCCESS;
    if (!device_users)
        return refuse(ACL_ERROR_RT_CONTEXT_RELEASE_ERROR,
                      "The device is not set. Reset it once for each aclrtSetDevice.");
    device_users = is_forced ? 0 : device_users - 1;
    if (!device_users) close_context(&default_context);
    resume_deferred_work();
    return status;
}

aclError aclrtResetDevice(int32_t deviceId) {
    RUNTIME_CALL;
    return reset_device(deviceId, false);
}

aclError aclrtResetDeviceForce(int32_t deviceId) {
    RUNTIME_CALL;
    return reset_device(deviceId, true);
}

aclError aclrtSynchronizeDevice(void) {
    RUNTIME_CALL;
    Context *context;
    TRY(current_context(&context));
    return synchronize_context(context->handle);
}

aclError aclrtCreateContext(aclrtContext *context, int32_t deviceId) {
    RUNTIME_CALL;
    NEEDS(context);
    TRY(check_device(deviceId));
    Context *made = checked_malloc(sizeof *made);
    open_context(made);
    bind_context(made);
    *context = made->handle;
    return ACL_SUCCESS;
}

aclError aclrtDestroyContext(aclrtContext context) {
    RUNTIME_CALL;
    LOOK_UP(Context, found, CONTEXT, context);
    if (found == &default_context)
        return refuse(ACL_ERROR_RT_CONTEXT_NULL,
                      "context is the device's default one. Call aclrtResetDevice to release it.");
    int status = synchronize_context(context);
    if (object_of(context, CONTEXT)) close_context(found), free(found);
    return status;
}

aclError aclrtSetCurrentContext(aclrtContext context) {
    RUNTIME_CALL;
    LOOK_UP(Context, found, CONTEXT, context);
    bind_context(found);
    return ACL_SUCCESS;
}

aclError aclrtGetCurrentContext(aclrtContext *context) {
    RUNTIME_CALL;
    Context *found;
    NEEDS(context);
    TRY(current_context(&found));
    *context = found->handle;
    return ACL_SUCCESS;
}

static int check_peer(int32_t device, int32_t peer) {
    TRY(check_device(device));
    TRY(check_device(peer));
    return refuse(ACL_ERROR_INVALID_PARAM, "A device cannot be its own peer, and there is only one.");
}

aclError aclrtDeviceCanAccessPeer(int32_t *canAccessPeer, int32_t deviceId, int32_t peerDeviceId) {
    RUNTIME_CALL;
    NEEDS(canAccessPeer);
    return check_peer(deviceId, peerDeviceId);
}

aclError aclrtDeviceEnablePeerAccess(int32_t peerDeviceId, uint32_t flags) {
    RUNTIME_CALL;
    (void)flags;
    return check_peer(0, peerDeviceId);
}
