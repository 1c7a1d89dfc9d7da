/* Devices, contexts, streams, events and memory. The arguments are JSON files: good, malformed, missing,
 * and with too long a name. */
#include "expect.h"

#include <math.h>

static void initialisation(char **files) {
    EXPECT(aclGetRecentErrMsg() == NULL);
    FAILS(aclInit(files[1]), 100006, "not JSON");
    FAILS(aclInit(files[2]), 100003, "missing.json");
    FAILS(aclInit(files[3]), 100003, "not a readable file");
    SUCCEEDS(aclInit(files[0]));
    FAILS(aclInit(NULL), 100002, "aclInit");
    EXPECT(aclGetRecentErrMsg() == NULL);
    SUCCEEDS(aclFinalize());
    FAILS(aclFinalize(), 100037, "aclFinalize");
    SUCCEEDS(aclInit(""));
    SUCCEEDS(aclnnInit(files[1]));
    SUCCEEDS(aclnnFinalize());
}

static void facts(void) {
    int32_t major, minor, patch;
    SUCCEEDS(aclrtGetVersion(&major, &minor, &patch));
    EXPECT(major == 1 && minor == 17 && patch == 0 && ACL_MINOR_VERSION == 17);
    FAILS(aclrtGetVersion(&major, NULL, &patch), 100000, "minorVersion is null");
    EXPECT(!strncmp(aclrtGetSocName(), "Ascend950", 9));
    uint32_t count;
    SUCCEEDS(aclrtGetDeviceCount(&count));
    aclrtRunMode mode;
    SUCCEEDS(aclrtGetRunMode(&mode));
    EXPECT(count == 1 && mode == ACL_HOST);

    const int sizes[][3] = {
        {ACL_DT_UNDEFINED, -1, 0}, {ACL_FLOAT, 0, 4},        {ACL_FLOAT16, 1, 2},      {ACL_DOUBLE, 11, 8},
        {ACL_BOOL, 12, 1},         {ACL_STRING, 13, 0},      {ACL_COMPLEX128, 17, 16}, {ACL_BF16, 27, 2},
        {ACL_INT4, 29, 1},         {ACL_UINT1, 30, 1},       {ACL_COMPLEX32, 33, 4},   {ACL_HIFLOAT8, 34, 1},
        {ACL_FLOAT8_E8M0, 37, 1},  {ACL_FLOAT6_E3M2, 38, 8}, {ACL_FLOAT4_E1M2, 41, 8}, {18, 18, 8},
    };
    for (size_t index = 0; index < sizeof sizes / sizeof *sizes; index++) {
        EXPECT(sizes[index][0] == sizes[index][1]);
        EXPECT(aclDataTypeSize(sizes[index][0]) == (size_t)sizes[index][2]);
    }
    EXPECT(ACL_FORMAT_ND == 2 && ACL_FORMAT_FRACTAL_NZ == 29 && ACL_FRACTAL_Z_3D == 33);
    EXPECT(ACL_MEMCPY_INTER_DEVICE_TO_DEVICE == 7 && ACL_MEM_P2P_HUGE1G == 17 && ACL_ERROR_FAILURE == 500001);

    EXPECT(aclFloatToFloat16(1.5f) == 0x3E00 && aclFloatToFloat16(2049) == 0x6800);
    EXPECT(aclFloatToFloat16(1e9f) == 0x7C00 && aclFloatToFloat16(-0.0f) == 0x8000);
    EXPECT(aclFloat16ToFloat(0xC100) == -2.5f && aclFloat16ToFloat(1) == 0x1p-24f);
    EXPECT(signbit(aclFloat16ToFloat(0x8000)) && isnan(aclFloat16ToFloat(0x7E00)));
}

static void devices(void) {
    int32_t id = -1;
    void *pointer;
    FAILS(aclrtGetDevice(&id), 107002, "aclrtSetDevice");
    FAILS(aclrtCreateStream(&pointer), 107002, "aclrtSetDevice");
    FAILS(aclrtMalloc(&pointer, 8, ACL_MEM_MALLOC_HUGE_FIRST), 107002, "aclrtSetDevice");
    FAILS(aclrtSetDevice(1), 107001, "deviceId is 1");
    FAILS(aclrtResetDevice(-1), 107001, "deviceId is -1");
    FAILS(aclrtResetDevice(0), 507007, "not set");

    for (int turn = 0; turn < 3; turn++) SUCCEEDS(aclrtSetDevice(0));
    aclrtStream stream;
    SUCCEEDS(aclrtCreateStream(&stream));
    SUCCEEDS(aclrtResetDevice(0));
    SUCCEEDS(aclrtGetDevice(&id));
    EXPECT(id == 0);
    SUCCEEDS(aclrtSynchronizeStream(stream));
    SUCCEEDS(aclrtResetDeviceForce(0));
    FAILS(aclrtSynchronizeDevice(), 107002, "context");
    SUCCEEDS(aclrtSetDevice(0));
    FAILS(aclrtSynchronizeStream(stream), 107017, "destroyed");
}

static void contexts(void) {
    aclrtContext usual, other, current;
    aclrtStream stream;
    SUCCEEDS(aclrtGetCurrentContext(&usual));
    FAILS(aclrtCreateContext(&other, 3), 107001, "deviceId");
    SUCCEEDS(aclrtCreateContext(&other, 0));
    SUCCEEDS(aclrtGetCurrentContext(&current));
    EXPECT(current == other && other != usual);
    SUCCEEDS(aclrtCreateStream(&stream));
    SUCCEEDS(aclrtSetCurrentContext(usual));
    FAILS(aclrtSynchronizeStream(stream), 107003, "another context");
    FAILS(aclrtDestroyStream(stream), 107003, "another context");
    FAILS(aclrtSetCurrentContext(NULL), 100000, "null");
    FAILS(aclrtDestroyContext(usual), 107000, "aclrtResetDevice");
    SUCCEEDS(aclrtSetCurrentContext(other));
    SUCCEEDS(aclrtDestroyContext(other));
    FAILS(aclrtGetCurrentContext(&current), 107002, "context");
    FAILS(aclrtDestroyContext(other), 107017, "destroyed");
    SUCCEEDS(aclrtSetCurrentContext(usual));
    FAILS(aclrtDestroyStream(stream), 107017, "destroyed");
}

static void memory(void) {
    char *first, *second, *host;
    size_t before, after, total;
    SUCCEEDS(aclrtGetMemInfo(ACL_HBM_MEM, &before, &total));
    SUCCEEDS(aclrtMalloc((void **)&first, 1 << 20, (aclrtMemMallocPolicy)77));
    SUCCEEDS(aclrtGetMemInfo(ACL_DDR_MEM, &after, &total));
    EXPECT(before - after == 1 << 20 && before <= total);
    SUCCEEDS(aclrtMallocAlign32((void **)&second, 8, ACL_MEM_MALLOC_NORMAL_ONLY));
    SUCCEEDS(aclrtMallocHost((void **)&host, 8));
    EXPECT(((uintptr_t)first | (uintptr_t)second | (uintptr_t)host) % 64 == 0);

    SUCCEEDS(aclrtMemcpy(first + 3, 8, "abcdefg", 8, ACL_MEMCPY_HOST_TO_DEVICE));
    SUCCEEDS(aclrtMemset(first + 4, 8, 0x100 + 'x', 2));
    SUCCEEDS(aclrtMemcpyAsync(second, 8, first + 3, 8, ACL_MEMCPY_DEVICE_TO_DEVICE, NULL));
    SUCCEEDS(aclrtMemsetAsync(second + 6, 2, 'y', 1, NULL));
    SUCCEEDS(aclrtMemcpyAsync(host, 8, second, 8, ACL_MEMCPY_DEVICE_TO_HOST, NULL));
    SUCCEEDS(aclrtSynchronizeStream(NULL));
    EXPECT(!strcmp(host, "axxdefy"));

    void *untouched = host;
    FAILS(aclrtMalloc(&untouched, 0, ACL_MEM_MALLOC_HUGE_FIRST), 100000, "size is 0");
    FAILS(aclrtMallocHost(&untouched, 0), 100000, "size is 0");
    FAILS(aclrtMalloc(&untouched, SIZE_MAX, ACL_MEM_MALLOC_HUGE_FIRST), 207001, "not available");
    EXPECT(untouched == host);
    FAILS(aclrtMalloc(NULL, 8, ACL_MEM_MALLOC_HUGE_FIRST), 100000, "devPtr is null");
    FAILS(aclrtFree(NULL), 100000, "null");
    FAILS(aclrtFreeHost(NULL), 100000, "null");
    FAILS(aclrtGetMemInfo((aclrtMemAttr)18, &after, &total), 100000, "attr");
    SUCCEEDS(aclrtMemcpy(NULL, 0, NULL, 0, (aclrtMemcpyKind)9));
    FAILS(aclrtMemcpy(first, 0, NULL, 1, (aclrtMemcpyKind)9), 100000, "src is null");
    FAILS(aclrtMemcpy(first, 0, host, 1, ACL_MEMCPY_INNER_DEVICE_TO_DEVICE), 100000, "kind is 6");
    FAILS(aclrtMemcpy(first, 0, host, 1, ACL_MEMCPY_DEFAULT), 107000, "count is 1");
    SUCCEEDS(aclrtMemset(NULL, 0, 0, 0));
    FAILS(aclrtMemset(NULL, 1, 0, 1), 100000, "null");
    FAILS(aclrtMemsetAsync(first, 1, 0, 2, NULL), 107000, "count is 2");
    SUCCEEDS(aclrtFree(first));
    SUCCEEDS(aclrtFree(second));
    SUCCEEDS(aclrtFreeHost(host));
}

static void streams_and_events(void) {
    const size_t size = 4 * LARGE;
    char *block = device(size, NULL), *last = device(1, "");
    aclrtStream busy, waiting;
    aclrtEvent start, finish, unused;
    aclrtStreamStatus status;
    aclrtEventRecordedStatus recorded;
    float milliseconds = 0;
    SUCCEEDS(aclrtCreateStream(&busy));
    SUCCEEDS(aclrtCreateStreamWithConfig(&waiting, 0, ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC));
    SUCCEEDS(aclrtCreateEvent(&start));
    SUCCEEDS(aclrtCreateEventWithFlag(&finish, ACL_EVENT_TIME_LINE));
    SUCCEEDS(aclrtCreateEventExWithFlag(&unused, ACL_EVENT_SYNC));
    SUCCEEDS(aclrtQueryEventStatus(unused, &recorded));
    EXPECT(recorded == ACL_EVENT_RECORDED_STATUS_NOT_READY);
    FAILS(aclrtEventElapsedTime(&milliseconds, unused, unused), 107000, "recorded");

    /* Work is queued faster than it is done, so sooner or later the stream is seen busy. */
    SUCCEEDS(aclrtRecordEvent(start, busy));
    do {
        for (int turn = 0; turn < 4; turn++) SUCCEEDS(aclrtMemsetAsync(block, size, 1, size, busy));
        SUCCEEDS(aclrtStreamQuery(busy, &status));
    } while (status != ACL_STREAM_STATUS_NOT_READY || aclrtSynchronizeStreamWithTimeout(busy, 0) != 507046);
    EXPECT(strstr(aclGetRecentErrMsg(), "still has work"));

    SUCCEEDS(aclrtMemsetAsync(block, size, 7, size, busy));
    SUCCEEDS(aclrtRecordEvent(finish, busy));
    SUCCEEDS(aclrtStreamWaitEvent(waiting, finish));
    SUCCEEDS(aclrtMemcpyAsync(last, 1, block + size - 1, 1, ACL_MEMCPY_DEVICE_TO_DEVICE, waiting));
    SUCCEEDS(aclrtSynchronizeStreamWithTimeout(waiting, -1));
    SUCCEEDS(aclrtQueryEventStatus(finish, &recorded));
    SUCCEEDS(aclrtStreamQuery(busy, &status));
    EXPECT(recorded == ACL_EVENT_RECORDED_STATUS_COMPLETE && status == ACL_STREAM_STATUS_COMPLETE);
    EXPECT(holds(last, "\7", 1));
    SUCCEEDS(aclrtSynchronizeEvent(finish));
    SUCCEEDS(aclrtEventElapsedTime(&milliseconds, start, finish));
    EXPECT(milliseconds > 0);
    SUCCEEDS(aclrtResetEvent(finish, waiting));
    SUCCEEDS(aclrtQueryEventStatus(finish, &recorded));
    EXPECT(recorded == ACL_EVENT_RECORDED_STATUS_NOT_READY);

    /* Ordinary host memory may be reused as soon as the call returns. */
    char local = 9;
    SUCCEEDS(aclrtMemsetAsync(block, size, 0, size, busy));
    SUCCEEDS(aclrtMemcpyAsync(last, 1, &local, 1, ACL_MEMCPY_HOST_TO_DEVICE, busy));
    local = 0;
    EXPECT(holds(last, "\11", 1));

    FAILS(aclrtSynchronizeStreamWithTimeout(busy, -2), 107000, "timeout");
    FAILS(aclrtRecordEvent(NULL, busy), 100000, "event is null");
    FAILS(aclrtDestroyStream(NULL), 100000, "stream is null");
    SUCCEEDS(aclrtDestroyEvent(start));
    SUCCEEDS(aclrtDestroyEvent(finish));
    SUCCEEDS(aclrtDestroyEvent(unused));
    SUCCEEDS(aclrtDestroyStream(busy));
    SUCCEEDS(aclrtDestroyStreamForce(waiting));
    SUCCEEDS(aclrtFree(block));
    SUCCEEDS(aclrtFree(last));
}

int main(int argc, char **argv) {
    EXPECT(argc == 5);
    initialisation(argv + 1);
    facts();
    devices();
    contexts();
    memory();
    streams_and_events();
    end();
    return 0;
}
