/* softcann: the runtime, under the names that programs written for CANN use. */
#ifndef SOFTCANN_ACL_H
#define SOFTCANN_ACL_H

#include "acl_rt.h"

#define ACL_MAJOR_VERSION @MAJOR@
#define ACL_MINOR_VERSION @MINOR@
#define ACL_PATCH_VERSION @PATCH@

#ifdef __cplusplus
extern "C" {
#endif

/* configPath is NULL, "" or a JSON file. The file must parse; its settings have no effect. */
ACL_FUNC_VISIBILITY aclError aclInit(const char *configPath);
ACL_FUNC_VISIBILITY aclError aclFinalize(void);
ACL_FUNC_VISIBILITY aclError aclrtGetVersion(int32_t *majorVersion, int32_t *minorVersion, int32_t *patchVersion);

/* Takes this thread's latest error text, or gives NULL. The text lasts until the thread asks again. */
ACL_FUNC_VISIBILITY const char *aclGetRecentErrMsg(void);

#ifdef __cplusplus
}
#endif
#endif
