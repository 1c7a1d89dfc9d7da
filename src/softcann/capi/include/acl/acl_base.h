/* softcann: types and error codes. */
#ifndef SOFTCANN_ACL_BASE_H
#define SOFTCANN_ACL_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ACL_FUNC_VISIBILITY __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef int aclError;
typedef uint16_t aclFloat16;
typedef void *aclrtContext;
typedef void *aclrtStream;
typedef void *aclrtEvent;

/* Constants and not macros, so that a program may use the same names in scopes of its own. */
#ifdef __cplusplus
@ERROR_CONSTANTS@
#else
enum {
@ERROR_ENUMERATORS@
};
#endif

typedef enum {
@DATA_TYPES@
} aclDataType;

typedef enum {
@FORMATS@
} aclFormat;

/* As in CANN, this gives 8 for the 4- and 6-bit floats. Do not size their buffers with it. */
ACL_FUNC_VISIBILITY size_t aclDataTypeSize(aclDataType dataType);
ACL_FUNC_VISIBILITY float aclFloat16ToFloat(aclFloat16 value);
ACL_FUNC_VISIBILITY aclFloat16 aclFloatToFloat16(float value);

/* The library owns the text. */
ACL_FUNC_VISIBILITY const char *aclrtGetSocName(void);

#ifdef __cplusplus
}
#endif
#endif
