/* Copies and fills. Each moves some rows of bytes; a one-dimensional one has a single row. */
#include "journal.h"
#include "streams.h"

/* The target or the source of a transfer. */
typedef struct {
    const char *name;
    const void *pointer;
    size_t pitch; /* bytes from row to row */
} Side;

typedef struct {
    Work work;
    Side sides[2]; /* the target, and the source unless this is a fill */
    size_t width, height;
    int value;
    Access accesses[2];
    Footprint footprints[2];
} Transfer;

static int run_transfer(Work *work) {
    const Transfer *transfer = (Transfer *)work;
    const Access *accesses = transfer->accesses;
    char *target = real_address(&accesses[0], accesses[0].start);
    const char *source = work->access_count == 2 ? real_address(&accesses[1], accesses[1].start) : NULL;
    unlock_runtime();
    for (size_t row = 0; row < transfer->height; row++) {
        char *start = target + row * transfer->sides[0].pitch;
        if (source) memmove(start, source + row * transfer->sides[1].pitch, transfer->width);
        else memset(start, transfer->value, transfer->width);
    }
    lock_runtime();
    return ACL_SUCCESS;
}

static void free_transfer(Work *work, Stream *stream) { (void)stream, free(work); }

static int check_sides(Transfer *transfer) {
    Work *work = &transfer->work;
    *work = (Work){.run = run_transfer, .finish = free_transfer, .accesses = transfer->accesses};
    for (const Side *side = transfer->sides; side < transfer->sides + 2 && side->name; side++) {
        size_t index = work->access_count++;
        Access *access = &transfer->accesses[index];
        int64_t extent;
        if (__builtin_mul_overflow(transfer->height - 1, side->pitch, &extent) ||
            __builtin_add_overflow(extent, transfer->width, &extent))
            extent = INT64_MAX;
        TRY(check_access(side->name, NULL, (uintptr_t)side->pointer, 0, extent, access));
        access->is_write = index == 0;
        if (transfer->height == 1 || side->pitch == transfer->width) continue;
        transfer->footprints[index] = (Footprint){transfer->width, {{transfer->height - 1, side->pitch}}};
        access->footprint = &transfer->footprints[index];
    }
    return ACL_SUCCESS;
}

/* Reports a side that is in host memory where `kind` says that it is on the device. */
static void check_copy_kind(const Transfer *transfer, aclrtMemcpyKind kind, bool is_queued) {
    bool names_device[] = {
        /* for the target, then the source */
        kind == ACL_MEMCPY_HOST_TO_DEVICE || kind == ACL_MEMCPY_DEVICE_TO_DEVICE ||
            kind == ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE,
        kind == ACL_MEMCPY_DEVICE_TO_HOST || kind == ACL_MEMCPY_DEVICE_TO_DEVICE,
    };
    for (size_t index = 0; index < transfer->work.access_count && settings.is_checking; index++) {
        const char *name = transfer->sides[index].name;
        const Access *access = &transfer->accesses[index];
        if (transfer->work.access_count == 1 && !access->block)
            report("host", "%s: %s is not in memory from aclrtMalloc or aclrtMallocHost, which a device needs.",
                   current_function(), name);
        else if (names_device[index] && is_queued) expect_on_device(name, access);
        else if (names_device[index] && !is_on_device(access))
            report("mislabelled",
                   "%s: kind puts %s on the device, but it is in host memory. A device ignores the "
                   "kind of a synchronous copy.",
                   current_function(), name);
    }
}

/* A synchronous transfer, which first waits for `stream` if there is one. */
static int transfer_on_host(Transfer *transfer, Stream *stream) {
    Work *work = &transfer->work;
    for (size_t index = 0; index < work->access_count; index++) begin_access(&work->accesses[index]);
    int status = stream ? synchronize_stream(stream, -1) : ACL_SUCCESS;
    if (!status) {
        check_races(current_function(), work->accesses, work->access_count, NULL);
        run_transfer(work);
    }
    for (size_t index = 0; index < work->access_count; index++) end_access(&work->accesses[index]);
    return status;
}

/* `stream` points to the handle, and is NULL in the functions that take none. */
static int start_transfer(const Transfer *wanted, aclrtMemcpyKind kind, const aclrtStream *stream) {
    Transfer *transfer = memcpy(checked_malloc(sizeof *wanted), wanted, sizeof *wanted);
    Stream *target = NULL;
    int status = check_sides(transfer);
    if (!status) status = stream ? find_own_stream(*stream, &target) : check_context();
    if (status) return free(transfer), status;
    check_copy_kind(transfer, kind, stream);
    /* CANN cannot queue a copy of pageable memory. It waits for the stream, and copies before it returns. */
    bool is_pageable =
        transfer->work.access_count == 2 && !(transfer->accesses[0].block && transfer->accesses[1].block);
    if (target && !is_pageable) {
        status = submit(target, &transfer->work);
    } else {
        status = transfer_on_host(transfer, target);
        free(transfer);
    }
    locate_new_finding();
    return status;
}

static int check_pointer(const void *pointer, const char *name) {
    return pointer ? ACL_SUCCESS : refuse(ACL_ERROR_INVALID_PARAM, "%s is null. Pass a pointer.", name);
}

static int check_room(size_t count, size_t room) {
    if (count <= room) return ACL_SUCCESS;
    return refuse(ACL_ERROR_RT_PARAM_INVALID, "count is %zu, but the destination is said to hold %zu bytes. Pass less.",
                  count, room);
}

static int copy_bytes(void *dst, size_t room, const void *src, size_t count, aclrtMemcpyKind kind,
                      const aclrtStream *stream) {
    if (!count) return ACL_SUCCESS;
    TRY(check_pointer(dst, "dst"));
    TRY(check_pointer(src, "src"));
    if ((unsigned)kind > ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE)
        return refuse(ACL_ERROR_INVALID_PARAM, "kind is %d; expected 0 to 5, such as ACL_MEMCPY_HOST_TO_DEVICE.", kind);
    TRY(check_room(count, room));
    if (stream && kind == ACL_MEMCPY_HOST_TO_HOST)
        return refuse(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "A stream cannot copy from host to host. Call aclrtMemcpy.");
    return start_transfer(&(Transfer){.sides = {{"dst", dst, 0}, {"src", src, 0}}, .width = count, .height = 1}, kind,
                          stream);
}

int copy_on_stream(void *target, const void *source, size_t size, void *stream) {
    return copy_bytes(target, size, source, size, ACL_MEMCPY_DEFAULT, &stream);
}

aclError aclrtMemcpy(void *dst, size_t destMax, const void *src, size_t count, aclrtMemcpyKind kind) {
    RUNTIME_CALL;
    return copy_bytes(dst, destMax, src, count, kind, NULL);
}

aclError aclrtMemcpyAsync(void *dst, size_t destMax, const void *src, size_t count, aclrtMemcpyKind kind,
                          aclrtStream stream) {
    RUNTIME_CALL;
    return copy_bytes(dst, destMax, src, count, kind, &stream);
}

static int copy_rows(Side target, Side source, size_t width, size_t height, aclrtMemcpyKind kind,
                     const aclrtStream *stream) {
    if (!width || !height) return ACL_SUCCESS;
    TRY(check_pointer(target.pointer, target.name));
    TRY(check_pointer(source.pointer, source.name));
    if (width > target.pitch || width > source.pitch)
        return refuse(ACL_ERROR_INVALID_PARAM,
                      "width is %zu, but dpitch is %zu and spitch %zu. A pitch is at least the width.", width,
                      target.pitch, source.pitch);
    if (kind < ACL_MEMCPY_HOST_TO_DEVICE || kind > ACL_MEMCPY_DEFAULT)
        return refuse(ACL_ERROR_INVALID_PARAM, "kind is %d; expected 1 to 4, such as ACL_MEMCPY_HOST_TO_DEVICE.", kind);
    return start_transfer(&(Transfer){.sides = {target, source}, .width = width, .height = height}, kind, stream);
}

aclError aclrtMemcpy2d(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width, size_t height,
                       aclrtMemcpyKind kind) {
    RUNTIME_CALL;
    return copy_rows((Side){"dst", dst, dpitch}, (Side){"src", src, spitch}, width, height, kind, NULL);
}

aclError aclrtMemcpy2dAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width, size_t height,
                            aclrtMemcpyKind kind, aclrtStream stream) {
    RUNTIME_CALL;
    return copy_rows((Side){"dst", dst, dpitch}, (Side){"src", src, spitch}, width, height, kind, &stream);
}

static int fill_bytes(void *target, size_t room, int value, size_t count, const aclrtStream *stream) {
    if (!count) return ACL_SUCCESS;
    TRY(check_pointer(target, "devPtr"));
    TRY(check_room(count, room));
    Transfer fill = {.sides = {{"devPtr", target, 0}}, .width = count, .height = 1, .value = value};
    return start_transfer(&fill, ACL_MEMCPY_DEFAULT, stream);
}

aclError aclrtMemset(void *devPtr, size_t maxCount, int32_t value, size_t count) {
    RUNTIME_CALL;
    return fill_bytes(devPtr, maxCount, value, count, NULL);
}

aclError aclrtMemsetAsync(void *devPtr, size_t maxCount, int32_t value, size_t count, aclrtStream stream) {
    RUNTIME_CALL;
    return fill_bytes(devPtr, maxCount, value, count, &stream);
}
