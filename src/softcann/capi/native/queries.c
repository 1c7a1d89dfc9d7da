/* Functions that only answer a query or remember a setting. */
#include "streams.h"

enum { CANN_MAJOR = 9, CANN_MINOR = 1, CANN_RELEASE = 0 }; /* the CANN whose behaviour the library follows */

aclError aclrtGetVersion(int32_t *majorVersion, int32_t *minorVersion, int32_t *patchVersion) {
    RUNTIME_CALL;
    NEEDS(majorVersion);
    NEEDS(minorVersion);
    NEEDS(patchVersion);
    *majorVersion = ACL_MAJOR_VERSION, *minorVersion = ACL_MINOR_VERSION, *patchVersion = ACL_PATCH_VERSION;
    return ACL_SUCCESS;
}

static void write_version(char *text) { sprintf(text, "%d.%d.%d", CANN_MAJOR, CANN_MINOR, CANN_RELEASE); }

aclError aclsysGetCANNVersion(aclCANNPackageName name, aclCANNPackageVersion *version) {
    RUNTIME_CALL;
    NEEDS(version);
    if ((unsigned)name > ACL_PKG_NAME_DRIVER)
        return refuse(ACL_ERROR_INVALID_PARAM, "name is %d; expected an aclCANNPackageName.", name);
    memset(version, 0, sizeof *version);
    write_version(version->version);
    sprintf(version->majorVersion, "%d", CANN_MAJOR);
    sprintf(version->minorVersion, "%d", CANN_MINOR);
    sprintf(version->releaseVersion, "%d", CANN_RELEASE);
    return ACL_SUCCESS;
}

aclError aclsysGetVersionStr(char *pkgName, char *versionStr) {
    RUNTIME_CALL;
    NEEDS(pkgName);
    NEEDS(versionStr);
    write_version(versionStr);
    return ACL_SUCCESS;
}

aclError aclrtGetRunMode(aclrtRunMode *runMode) {
    RUNTIME_CALL;
    NEEDS(runMode);
    *runMode = ACL_HOST;
    return ACL_SUCCESS;
}

aclError aclGetDeviceCapability(uint32_t deviceId, aclDeviceInfo deviceInfo, int64_t *value) {
    RUNTIME_CALL;
    NEEDS(value);
    TRY(check_device(deviceId));
    if ((unsigned)deviceInfo >= LENGTH_OF(settings.capabilities))
        return refuse(ACL_ERROR_INVALID_PARAM, "deviceInfo is %d; expected an aclDeviceInfo.", deviceInfo);
    *value = settings.capabilities[deviceInfo];
    return ACL_SUCCESS;
}

aclError aclrtDeviceGetBareTgid(int32_t *pid) {
    RUNTIME_CALL;
    NEEDS(pid);
    *pid = getpid();
    return ACL_SUCCESS;
}

/* ---- Settings. They are remembered where a program can ask again, and change no result. ---- */

static int64_t process_options[ACL_OPT_ENABLE_KERNEL_EARLY_START + 1];

static int find_option(aclSysParamOpt opt, bool is_of_context, int64_t **result) {
    Context *context;
    if ((unsigned)opt >= LENGTH_OF(process_options))
        return refuse(ACL_ERROR_INVALID_PARAM, "opt is %d; expected an aclSysParamOpt.", opt);
    if (is_of_context) TRY(current_context(&context));
    *result = (is_of_context ? context->options : process_options) + opt;
    return ACL_SUCCESS;
}

#define OPTION_FUNCTIONS(setter, getter, is_of_context)   \
    aclError setter(aclSysParamOpt opt, int64_t value) {  \
        RUNTIME_CALL;                                     \
        int64_t *option = NULL;                           \
        TRY(find_option(opt, is_of_context, &option));    \
        return *option = value, ACL_SUCCESS;              \
    }                                                     \
    aclError getter(aclSysParamOpt opt, int64_t *value) { \
        RUNTIME_CALL;                                     \
        int64_t *option = NULL;                           \
        NEEDS(value);                                     \
        TRY(find_option(opt, is_of_context, &option));    \
        return *value = *option, ACL_SUCCESS;             \
    }
OPTION_FUNCTIONS(aclrtSetSysParamOpt, aclrtGetSysParamOpt, false)
OPTION_FUNCTIONS(aclrtCtxSetSysParamOpt, aclrtCtxGetSysParamOpt, true)

aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode) {
    RUNTIME_CALL;
    if ((unsigned)mode < ACL_RT_OVERFLOW_MODE_UNDEF) return ACL_SUCCESS;
    return refuse(ACL_ERROR_INVALID_PARAM, "mode is %d; expected saturation (0) or Inf/NaN (1).", mode);
}

aclError aclrtSetStreamOverflowSwitch(aclrtStream stream, uint32_t flag) {
    RUNTIME_CALL;
    Stream *found;
    (void)flag;
    return find_stream(stream, &found);
}

aclError aclrtSetOpExecuteTimeOut(uint32_t timeout) {
    RUNTIME_CALL;
    (void)timeout;
    return ACL_SUCCESS;
}
