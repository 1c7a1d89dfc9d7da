/* Functions that torch_npu must find in order to load, and that do no work here. No header declares them.
 *
 * They ignore their arguments, which C's calling conventions allow. Some are called while libraries load, so none
 * starts Python.
 */
#include "calls.h"

#define IGNORED(name) \
    ACL_FUNC_VISIBILITY int64_t name(void) { return 0; }

static int refuse_feature(const char *function, const char *feature) {
    char text[256];
    const int code = ACL_ERROR_RT_FEATURE_NOT_SUPPORT;
    snprintf(text, sizeof text, "%s: softcann does not support %s. [%s, %d]", function, feature, code_name(code), code);
    set_message(text);
    return code;
}

#define UNSUPPORTED(name, feature) \
    ACL_FUNC_VISIBILITY int name(void) { return refuse_feature(#name, feature); }

/* The log, the profiler's hooks, and settings of the graph compiler and of communication. */
IGNORED(aclAppLog)
IGNORED(MsprofGetHashId)
IGNORED(MsprofRegisterCallback)
IGNORED(MsprofReportAdditionalInfo)
IGNORED(MsprofReportApi)
IGNORED(MsprofReportCompactInfo)
IGNORED(MsprofSysCycleTime)
IGNORED(aclSetCompileopt)
IGNORED(HcclSetConfig)

/* Details of an aclop call, which aclop.c either refuses or does not need. */
IGNORED(aclSetTensorDescName)
IGNORED(aclSetTensorPlaceMent)
IGNORED(aclopSetAttrBool)
IGNORED(aclopSetAttrDataType)
IGNORED(aclopSetAttrFloat)
IGNORED(aclopSetAttrInt)
IGNORED(aclopSetAttrListBool)
IGNORED(aclopSetAttrListFloat)
IGNORED(aclopSetAttrListInt)
IGNORED(aclopSetAttrListListInt)
IGNORED(aclopSetAttrString)

UNSUPPORTED(aclmdlInitDump, "dumping tensors")
UNSUPPORTED(aclmdlSetDump, "dumping tensors")
UNSUPPORTED(aclmdlFinalizeDump, "dumping tensors")
UNSUPPORTED(aclrtBinaryGetFunction, "kernels compiled for a chip")
UNSUPPORTED(aclrtBinaryLoadFromData, "kernels compiled for a chip")
UNSUPPORTED(aclrtGetFunctionAddr, "kernels compiled for a chip")
UNSUPPORTED(rtDevBinaryRegister, "kernels compiled for a chip")
UNSUPPORTED(rtFunctionRegister, "kernels compiled for a chip")
UNSUPPORTED(rtGetC2cCtrlAddr, "kernels compiled for a chip")
UNSUPPORTED(rtKernelLaunch, "kernels compiled for a chip")
UNSUPPORTED(aclrtMemExportToShareableHandle, "sharing device memory between processes")
UNSUPPORTED(aclrtMemImportFromShareableHandle, "sharing device memory between processes")
UNSUPPORTED(aclrtMemSetPidToShareableHandle, "sharing device memory between processes")
