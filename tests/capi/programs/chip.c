/* Prints the SoC's name, and the statuses of zeroing HiFloat8 and quantised tensors. */
#include "expect.h"

#include "aclnnop/aclnn_zero.h"

static int zero(int dtype) {
    char *data = device(8, "abcdefg");
    uint64_t size;
    aclOpExecutor *executor;
    int status = aclnnInplaceZeroGetWorkspaceSize(row(data, dtype, 2), &size, &executor);
    if (aclGetRecentErrMsg()) return status;
    SUCCEEDS(aclnnInplaceZero(NULL, size, executor, NULL));
    EXPECT(holds(data, dtype == 19 ? "\0\0\0\0efg" : "\0\0cdefg", 8));
    return status;
}

int main(void) {
    begin();
    printf("%s %d %d\n", aclrtGetSocName(), zero(ACL_HIFLOAT8), zero(19));
    return 0;
}
