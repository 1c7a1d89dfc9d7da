/* The C side of `python -m benchmarks.capi`. For each line "ELEMENTS CALLS", it prints the seconds that a
 * float32 to float16 Cast takes: first with one synchronisation after all the calls, then with one after each. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <time.h>

#include "acl/acl.h"
#include "aclnnop/aclnn_cast.h"

#define BATCHES 5

static void require(bool holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "%s\n", otherwise);
    exit(1);
}

static void check(int status) { require(status == ACL_SUCCESS, status ? aclGetRecentErrMsg() : ""); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static double best_seconds(aclTensor *self, aclTensor *out, int calls, bool waits_for_each) {
    double best = 1e9;
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = now();
        for (int call = 0; call < calls; call++) {
            uint64_t size;
            aclOpExecutor *executor;
            check(aclnnCastGetWorkspaceSize(self, ACL_FLOAT16, out, &size, &executor));
            check(aclnnCast(NULL, size, executor, NULL));
            if (waits_for_each || call == calls - 1) check(aclrtSynchronizeStream(NULL));
        }
        double seconds = (now() - start) / calls;
        if (seconds < best) best = seconds;
    }
    return best;
}

static void measure(int64_t elements, int calls) {
    float *values;
    uint16_t *halves;
    check(aclrtMalloc((void **)&values, elements * sizeof *values, ACL_MEM_MALLOC_HUGE_FIRST));
    check(aclrtMalloc((void **)&halves, elements * sizeof *halves, ACL_MEM_MALLOC_HUGE_FIRST));
    /* Device memory is host memory here. These are float16's numbers from 1 to 2, whose codes are in order. */
    for (int64_t index = 0; index < elements; index++) values[index] = 1 + index % 1024 / 1024.0f;
    aclTensor *self = aclCreateTensor(&elements, 1, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, &elements, 1, values);
    aclTensor *out = aclCreateTensor(&elements, 1, ACL_FLOAT16, NULL, 0, ACL_FORMAT_ND, &elements, 1, halves);
    double queued = best_seconds(self, out, calls, false), awaited = best_seconds(self, out, calls, true);
    for (int64_t index = 0; index < elements; index++) require(halves[index] == 0x3C00 + index % 1024, "wrong bits");
    check(aclDestroyTensor(self));
    check(aclDestroyTensor(out));
    check(aclrtFree(values));
    check(aclrtFree(halves));
    printf("%g %g\n", queued, awaited);
    fflush(stdout);
}

int main(void) {
    double start = now();
    check(aclInit(NULL));
    check(aclrtSetDevice(0));
    printf("%g\n", now() - start);
    fflush(stdout);
    long elements;
    int calls;
    while (scanf("%ld %d", &elements, &calls) == 2) measure(elements, calls);
    return 0;
}
