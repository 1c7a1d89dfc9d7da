/* Finds the functions at run time, as torch_npu does, in libraries opened privately and closed again. */
#include <dlfcn.h>
#include <stdio.h>

#include "acl/acl.h"
#include "aclnnop/aclnn_ceil.h"

#define FIND(library, name) (__extension__(__typeof__(&name)) dlsym(library, #name))

int main(void) {
    for (int turn = 0; turn < 2; turn++) {
        void *runtime = dlopen("libascendcl.so", RTLD_LAZY), *operators = dlopen("libopapi.so", RTLD_LAZY);
        if (!runtime || !operators) return puts(dlerror()), 1;
        float value = turn + 0.5f;
        uint64_t size;
        aclOpExecutor *executor;
        aclTensor *tensor = FIND(operators, aclCreateTensor)(NULL, 0, ACL_FLOAT, NULL, 0, ACL_FORMAT_ND, NULL, 0, &value);
        if (FIND(runtime, aclrtSetDevice)(0) ||
            FIND(operators, aclnnInplaceCeilGetWorkspaceSize)(tensor, &size, &executor) ||
            FIND(operators, aclnnInplaceCeil)(NULL, size, executor, NULL) || FIND(runtime, aclrtSynchronizeDevice)())
            return puts(FIND(runtime, aclGetRecentErrMsg)()), 1;
        printf("%g\n", value);
        dlclose(operators);
        dlclose(runtime);
    }
    return 0;
}
