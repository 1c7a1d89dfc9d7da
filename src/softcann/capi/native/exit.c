/* Exiting while other threads still call the library. Two things would crash them.
 *
 * In a C program, `exit` runs LLVM's static destructors under a thread that is compiling. So the exiting thread
 * first refuses other threads any new call into Python, and waits for those that are inside.
 *
 * In a Python program, a daemon thread that asks for the GIL during finalisation is ended with pthread_exit, which
 * aborts if it unwinds through a C++ caller's noexcept frame. Such a thread sleeps instead, as from Python 3.14.
 */
#include <Python.h>

#include <sys/syscall.h>

#include "python.h"

#if PY_VERSION_HEX < 0x030D0000
#define Py_IsFinalizing _Py_IsFinalizing
#endif

enum { POLL_MICROSECONDS = 1000, POLL_LIMIT = 30000 }; /* an operator that takes over 30 s does not hold up the exit */

static atomic_bool has_embedded_python, is_exiting, is_shut_down;
static atomic_int python_calls; /* in progress, on all threads */
static _Thread_local int own_python_calls;
static _Thread_local bool is_exiting_thread;

bool is_python_alive(void) { return !is_shut_down && Py_IsInitialized(); }

int refuse_at_exit(void) {
    return refuse(ACL_ERROR_RT_FAILURE,
                  "The process is exiting, and the compiler is gone. Run operators before main returns.");
}

bool begin_python_call(void) {
    own_python_calls++;
    python_calls++; /* before the test, so that the exiting thread cannot miss this call */
    if (!is_exiting || is_exiting_thread) return true;
    end_python_call();
    return false;
}

void end_python_call(void) {
    python_calls--;
    own_python_calls--;
}

static void forget_parents_calls(void) { python_calls = own_python_calls; }

static void wait_for_python_calls(void *unused) {
    (void)unused;
    if (!has_embedded_python || is_exiting) return;
    is_exiting_thread = is_exiting = true;
    /* If a signal handler exits from inside Python, the others may be waiting for this thread. */
    for (int poll = 0; python_calls && !own_python_calls && poll < POLL_LIMIT; poll++) usleep(POLL_MICROSECONDS);
}

/* Python is never finalised, but LLVM's static destructors run. The program's may still copy, free and destroy. */
static void shut_down(void) {
    wait_for_python_calls(NULL);
    is_shut_down = true;
}

void note_embedded_python(void) { has_embedded_python = true; }

void shut_down_at_exit(void) { atexit(shut_down); }

/* What C++'s thread_local destructors use. `exit` runs its own thread's before any atexit handler, and that matters:
 * LLVM makes some statics at their first use, so it destroys them before `shut_down` runs. */
extern int __cxa_thread_atexit_impl(void (*destructor)(void *), void *argument, void *library) __attribute__((weak));
extern void *__dso_handle;

__attribute__((constructor)) static void prepare_for_exit(void) {
    pthread_atfork(NULL, NULL, forget_parents_calls);
    if (__cxa_thread_atexit_impl && getpid() == syscall(SYS_gettid))
        __cxa_thread_atexit_impl(wait_for_python_calls, NULL, &__dso_handle);
}

void sleep_if_finalising(void *unused) {
    (void)unused;
    while (Py_IsFinalizing()) pause();
}
