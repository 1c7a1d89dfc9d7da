/* Giving Python and the kernels a stack that is deep enough, whichever thread calls. */
#include "python.h"

_Thread_local bool is_in_python;

enum {
    PYTHON_STACK_BYTES = 1 << 20,   /* Python's imports and LLVM recurse deeply */
    KERNEL_STACK_BYTES = 256 << 10, /* a matrix product keeps 160 KiB of blocks there */
    HELPER_STACK_BYTES = 8 << 20,
};

/* Python's memory is never freed. LeakSanitizer should report only the program's own leaks. */
extern void __lsan_disable(void) __attribute__((weak));
extern void __lsan_enable(void) __attribute__((weak));

typedef struct {
    void (*function)(void *);
    void *argument;
} StackCall;

static void *make_call(void *call) {
    bool was_in_python = is_in_python;
    is_in_python = true;
    if (__lsan_disable) __lsan_disable();
    ((StackCall *)call)->function(((StackCall *)call)->argument);
    if (__lsan_enable) __lsan_enable();
    is_in_python = was_in_python;
    return NULL;
}

static bool has_stack(size_t needed_bytes) {
    static _Thread_local void *bottom;
    static _Thread_local size_t size;
    pthread_attr_t attributes;
    if (!size && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &bottom, &size);
        pthread_attr_destroy(&attributes);
    }
    size_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)bottom;
    return needed_bytes <= left && left <= size; /* a coroutine's stack lies elsewhere */
}

/* A caller whose stack is short waits while another thread makes the call. */
void run_on_deep_stack(void (*function)(void *), void *argument) {
    StackCall call = {function, argument};
    if (has_stack(PYTHON_STACK_BYTES)) return (void)make_call(&call);
    pthread_t helper;
    pthread_attr_t attributes;
    void *gil = release_gil();
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, HELPER_STACK_BYTES);
    if (start_thread(&helper, &attributes, make_call, &call) == 0) pthread_join(helper, NULL);
    else make_call(&call);
    pthread_attr_destroy(&attributes);
    restore_gil(gil);
}

void run_kernels(void (*function)(void *), void *argument) {
    if (has_stack(KERNEL_STACK_BYTES)) function(argument);
    else run_on_deep_stack(function, argument);
}
