/* The runtime lock, each thread's error message, and the entry to an exported function. */
#include "calls.h"

#include <errno.h>
#include <stdarg.h>

#include "python.h"
#include "streams.h"

Settings settings;

static _Thread_local struct {
    const char *function;
    bool is_aclnn, holds_lock;
    char message[MESSAGE_BYTES], taken[MESSAGE_BYTES];
} this_thread;

static pthread_mutex_t runtime_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t change_signal;
static uint64_t change_count;
static size_t waiter_count;

void lock_runtime(void) {
    pthread_mutex_lock(&runtime_lock);
    this_thread.holds_lock = true;
}

void unlock_runtime(void) {
    this_thread.holds_lock = false;
    pthread_mutex_unlock(&runtime_lock);
}

bool await_change(const struct timespec *deadline) {
    uint64_t seen = change_count;
    int error = 0;
    waiter_count++;
    unlock_runtime();
    void *gil = release_gil(); /* the awaited work may need it */
    pthread_mutex_lock(&runtime_lock);
    while (change_count == seen && error != ETIMEDOUT)
        error = deadline ? pthread_cond_timedwait(&change_signal, &runtime_lock, deadline)
                         : pthread_cond_wait(&change_signal, &runtime_lock);
    pthread_mutex_unlock(&runtime_lock);
    restore_gil(gil);
    lock_runtime();
    waiter_count--;
    return error != ETIMEDOUT;
}

void announce_change(void) {
    change_count++;
    if (waiter_count) pthread_cond_broadcast(&change_signal);
}

const struct timespec *deadline_in(int32_t milliseconds, struct timespec *storage) {
    if (milliseconds == -1) return NULL;
    clock_gettime(CLOCK_MONOTONIC, storage);
    int64_t nanoseconds = storage->tv_nsec + milliseconds * (int64_t)1000000;
    storage->tv_sec += nanoseconds / 1000000000;
    storage->tv_nsec = nanoseconds % 1000000000;
    return storage;
}

static void prepare_change_signal(void) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&change_signal, &attributes);
    waiter_count = 0;
}

static void resume_in_child(void) {
    prepare_change_signal();
    forget_other_threads();
    unlock_runtime();
}

/* Registered before Python's handlers, so that a fork takes the GIL first and the lock second. */
__attribute__((constructor)) static void prepare_lock(void) {
    prepare_change_signal();
    pthread_atfork(lock_runtime, unlock_runtime, resume_in_child);
}

bool enter(const char *function, bool is_aclnn) {
    if (this_thread.holds_lock) {
        set_message("A signal handler called the library from inside another of its calls.");
        return false;
    }
    if (!start_library()) return false;
    this_thread.function = function;
    this_thread.is_aclnn = is_aclnn;
    lock_runtime();
    return true;
}

void leave(const bool *is_inside) {
    if (*is_inside) unlock_runtime();
}

const char *current_function(void) { return this_thread.function; }

static int aclnn_status(int code) {
    if ((code / 1000) % 100 == 61) return code; /* 161xxx, 361xxx and 561xxx are aclnnStatus values already */
    if (code == ACL_ERROR_INVALID_PARAM) return ACLNN_ERR_PARAM_NULLPTR;
    if (code == ACL_ERROR_RT_PARAM_INVALID || code == ACL_ERROR_RT_INVALID_HANDLE) return ACLNN_ERR_PARAM_INVALID;
    return ACLNN_ERR_RUNTIME_ERROR;
}

int refuse(int code, const char *format, ...) {
    char text[MESSAGE_BYTES - 256]; /* leaves room for the function's name and the code */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (this_thread.is_aclnn) code = aclnn_status(code);
    bool is_argument = code == ACLNN_ERR_PARAM_NULLPTR || code == ACLNN_ERR_PARAM_INVALID;
    snprintf(this_thread.message, MESSAGE_BYTES, "%s%s: %s [%s, %d]",
             is_argument ? "AclNN_Parameter_Error(EZ1001): " : "", this_thread.function, text, code_name(code), code);
    return code;
}

void set_message(const char *text) { snprintf(this_thread.message, MESSAGE_BYTES, "%s", text); }

const char *current_message(void) { return this_thread.message; }

const char *aclGetRecentErrMsg(void) {
    if (!*this_thread.message) return NULL;
    strcpy(this_thread.taken, this_thread.message);
    *this_thread.message = '\0';
    return this_thread.taken;
}

static void *or_abort(void *record) {
    if (record) return record;
    fputs("softcann: the host has no memory left for the library's records.\n", stderr);
    abort();
}

void *checked_malloc(size_t size) { return or_abort(malloc(size ? size : 1)); }

void *checked_realloc(void *record, size_t size) { return or_abort(realloc(record, size ? size : 1)); }

void block_signals(sigset_t *earlier) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked;
    sigfillset(&blocked);
    for (size_t index = 0; index < LENGTH_OF(faults); index++) sigdelset(&blocked, faults[index]);
    pthread_sigmask(SIG_BLOCK, &blocked, earlier);
}

int start_thread(pthread_t *result, const pthread_attr_t *attributes, void *(*function)(void *), void *argument) {
    pthread_t thread;
    sigset_t signals;
    block_signals(&signals);
    int error = pthread_create(&thread, attributes, function, argument);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
    if (error) return error;
    if (result) *result = thread;
    else pthread_detach(thread);
    return 0;
}
