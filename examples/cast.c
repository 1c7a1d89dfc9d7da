/* Cast four floats to HiFloat8 with aclnnCast, and print the codes. */
#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"
#include "aclnnop/aclnn_cast.h"

static void check(int status) {
    if (status == ACL_SUCCESS) return;
    const char *message = aclGetRecentErrMsg();
    fprintf(stderr, "error %d: %s\n", status, message ? message : "");
    exit(1);
}

int main(void) {
    const int64_t shape[] = {4};
    const float values[4] = {1.0f, -2.5f, 0.3f, 1000.0f};
    uint8_t codes[4];

    aclrtStream stream;
    check(aclInit(NULL));
    check(aclrtSetDevice(0));
    check(aclrtCreateStream(&stream));

    void *source, *target, *workspace = NULL;
    check(aclrtMalloc(&source, sizeof values, ACL_MEM_MALLOC_HUGE_FIRST));
    check(aclrtMalloc(&target, sizeof codes, ACL_MEM_MALLOC_HUGE_FIRST));
    check(aclrtMemcpy(source, sizeof values, values, sizeof values, ACL_MEMCPY_HOST_TO_DEVICE));
    aclTensor *self = aclCreateTensor(shape, 1, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, shape, 1, source);
    aclTensor *out = aclCreateTensor(shape, 1, ACL_HIFLOAT8, NULL, 0, ACL_FORMAT_ND, shape, 1, target);

    uint64_t size;
    aclOpExecutor *executor;
    check(aclnnCastGetWorkspaceSize(self, ACL_HIFLOAT8, out, &size, &executor));
    if (size > 0) check(aclrtMalloc(&workspace, size, ACL_MEM_MALLOC_HUGE_FIRST));
    check(aclnnCast(workspace, size, executor, stream));
    check(aclrtSynchronizeStream(stream));

    check(aclrtMemcpy(codes, sizeof codes, target, sizeof codes, ACL_MEMCPY_DEVICE_TO_HOST));
    for (int index = 0; index < 4; index++) printf("%g -> 0x%02x\n", values[index], codes[index]);

    check(aclDestroyTensor(self));
    check(aclDestroyTensor(out));
    check(aclrtFree(source));
    check(aclrtFree(target));
    if (workspace) check(aclrtFree(workspace));
    check(aclrtDestroyStream(stream));
    check(aclrtResetDevice(0));
    check(aclFinalize());
    return 0;
}
