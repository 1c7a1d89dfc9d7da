/* Calls into Python, which reads the settings, and checks and plans operators. ../bridge.py is the other side. */
#pragma once

#include "calls.h"

#define LIBRARY_THREAD_NAME "softcann-python" /* of the threads that start along with Python */

/* ---- python.c ---- */

/* Python's reply: an array of words, a text, and an object to keep. */
typedef struct {
    int64_t *words;
    size_t word_count;
    char *text;
    void *object;
} Reply;

/* Calls a method of the bridge with an object, which may be NULL, and some bytes. It releases the lock meanwhile.
 * A refusal is returned as by `refuse`, and leaves nothing to free. `reply` may be NULL. */
int call_python(const char *method, void *object, const void *bytes, size_t size, Reply *reply);
void free_reply(Reply *reply); /* but not its object */

/* Drops the reference to a reply's object, the next time that some thread has the GIL. */
void release_object(void *object);

void *release_gil(void); /* if this thread holds it */
void restore_gil(void *released);

/* These three are for start-up, and run without the lock. The first two need the GIL. */
bool load_bridge(bool is_own_interpreter); /* false leaves a Python exception */
char *take_exception(void);                /* clears it, and returns its text for the caller to free */
int start_bridge(Reply *reply);            /* the answer is to be freed even after a failure, whose message it has */

/* ---- start_up.c ---- */

/* Starts Python and reads the settings, once. False leaves the cause as the thread's message. No lock is held. */
bool start_library(void);

/* ---- exit.c ---- */

/* False once Python or its compiler has shut down, when not even a cached plan's code is sure to be there. */
bool is_python_alive(void);
int refuse_at_exit(void);

/* These bracket a call into Python, so that `exit` can wait for it. False means that another thread is exiting. */
bool begin_python_call(void);
void end_python_call(void);

void note_embedded_python(void); /* the library starts its own Python, and does not join the program's */
void shut_down_at_exit(void);
void sleep_if_finalising(void *unused); /* a pthread cleanup handler, for code that takes the GIL */

/* ---- torch_npu.c ---- */

void watch_for_missing_operators(void);

/* ---- stacks.c ---- */

/* Runs a function that enters Python. No lock is held. */
void run_on_deep_stack(void (*function)(void *), void *argument);
extern _Thread_local bool is_in_python; /* true inside that function */

/* The same for a function that only runs kernels, which need less. */
void run_kernels(void (*function)(void *), void *argument);
