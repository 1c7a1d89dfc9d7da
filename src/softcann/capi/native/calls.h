/* What every exported function shares: the runtime lock, the settings, and returning an error with a message.
 *
 * One lock guards all of the library's state. Functions expect it held unless they say otherwise. It is never
 * held while a kernel, a copy or Python runs, so a thread may wait for it with the GIL held.
 *
 * C and Python exchange arrays of int64_t, whose elements are called words.
 */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "acl/acl.h"
#include "aclnn/aclnn_base.h"
#include "aclnn/opdev/op_errno.h"
#include "generated.h"

#define LENGTH_OF(array) (sizeof(array) / sizeof *(array))
#define ROUNDED_UP(size, unit) (((size) + (unit) - 1) / (unit) * (unit))
#define HASH_MULTIPLIER 0x9E3779B97F4A7C15 /* 2^64 over the golden ratio; the product's high bits are well mixed */
enum { MESSAGE_BYTES = 2048 };

/* The settings, which Python reads from the environment at the first call and sends as words in this order. */
typedef struct {
    int64_t chip; /* an index into `soc_names` */
    int64_t device_bytes, host_bytes;
    int64_t capabilities[3]; /* by aclDeviceInfo */
    int64_t is_checking, prints_findings, is_strict;
    const volatile bool *has_entered_use_chip; /* whether Python code has ever entered `use_chip` */
    char soc_name[64];
} Settings;
extern Settings settings;

void lock_runtime(void);
void unlock_runtime(void);

/* Releases the lock and the GIL until `announce_change`. False means that the deadline, if any, has passed. */
bool await_change(const struct timespec *deadline);
void announce_change(void);
const struct timespec *deadline_in(int32_t milliseconds, struct timespec *storage); /* NULL for -1 */

/* The first statement of an exported function. It starts the library, or else returns `failure`, and holds the lock
 * until the function returns. */
#define ENTER(function, is_aclnn, failure)                                      \
    __attribute__((cleanup(leave))) bool is_inside = enter(function, is_aclnn); \
    if (!is_inside) return failure
#define RUNTIME_CALL ENTER(__func__, false, ACL_ERROR_INTERNAL_ERROR)
#define ACLNN_CALL ENTER(__func__, true, ACLNN_ERR_INNER)
#define CREATING_CALL ENTER(__func__, true, NULL) /* an aclnn function that returns a handle */
bool enter(const char *function, bool is_aclnn);
void leave(const bool *is_inside);
const char *current_function(void);

/* Sets the message for aclGetRecentErrMsg, and returns the code. In an aclnn function, a runtime code becomes
 * the matching aclnnStatus. */
int refuse(int code, const char *format, ...) __attribute__((format(printf, 2, 3), cold));
void set_message(const char *text);
const char *current_message(void);

/* Returns from the enclosing function if the call fails. */
#define TRY(call)                      \
    do {                               \
        int failure_ = (call);         \
        if (failure_) return failure_; \
    } while (0)
/* Returns a refusal if the pointer is null. */
#define NEEDS(pointer) \
    if (!(pointer)) return refuse(ACL_ERROR_INVALID_PARAM, #pointer " is null. Pass the address of a variable.")

/* malloc and realloc for the library's own state. They abort if there is no memory. */
void *checked_malloc(size_t size);
void *checked_realloc(void *record, size_t size);
#define NEW(Type, ...) ((Type *)memcpy(checked_malloc(sizeof(Type)), &(Type){__VA_ARGS__}, sizeof(Type)))

/* Blocks all signals but faults. New threads inherit the mask, so they never take a signal meant for the program. */
void block_signals(sigset_t *earlier);

/* pthread_create for a thread that blocks signals. With no `result`, the thread is detached. */
int start_thread(pthread_t *result, const pthread_attr_t *attributes, void *(*function)(void *), void *argument);
