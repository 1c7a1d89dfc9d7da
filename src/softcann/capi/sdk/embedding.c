/* The library's native part: starting Python, each thread's error text, forks and exit.
 *
 * cffi's generated code comes before this file, and the exported functions follow it. The SOFTCANN_*
 * macros describe the Python that built the library.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#define MESSAGE_BYTES 2048

static _Thread_local struct {
    int depth; /* of calls into the library */
    bool was_interrupted;
    sigset_t signals;
    char message[MESSAGE_BYTES], taken[MESSAGE_BYTES];
} thread;

static atomic_bool is_ready;
static char failure[MESSAGE_BYTES]; /* why it is not */

static void python_finish(void);

/* ---- What the Python side calls ---- */

static void softcann_set_message(const char *text) { snprintf(thread.message, MESSAGE_BYTES, "%s", text); }

static void softcann_set_failure(const char *text) { snprintf(failure, MESSAGE_BYTES, "%s", text); }

static void softcann_defer_interrupt(void) { thread.was_interrupted = true; }

/* Threads inherit the mask, so those that start meanwhile never take a signal meant for the program. */
static void softcann_block_signals(void) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked;
    sigfillset(&blocked);
    for (size_t index = 0; index < sizeof faults / sizeof *faults; index++) sigdelset(&blocked, faults[index]);
    pthread_sigmask(SIG_BLOCK, &blocked, &thread.signals);
}

static void softcann_restore_signals(void) { pthread_sigmask(SIG_SETMASK, &thread.signals, NULL); }

static bool softcann_is_mapped(uintptr_t start, size_t size) {
    uintptr_t page = start & -(uintptr_t)sysconf(_SC_PAGESIZE);
    return msync((void *)page, start - page + size, MS_ASYNC) == 0;
}

/* C++'s operator new[], if the program has one. */
extern void *operator_new_array(size_t size) __asm__("_Znam") __attribute__((weak));

static uintptr_t softcann_new_array(const char *bytes, size_t size) {
    void *array = operator_new_array ? operator_new_array(size) : malloc(size ? size : 1);
    return (uintptr_t)(array ? memcpy(array, bytes, size) : NULL);
}

/* ---- Forks and exit, in a program that is not Python ---- */

static PyGILState_STATE fork_state;

static void before_fork(void) {
    if (thread.depth++) return;
    PyGILState_STATE state = PyGILState_Ensure();
    PyOS_BeforeFork();
    fork_state = state;
}

static void after_fork(void (*tell_python)(void)) {
    if (--thread.depth) return;
    PyGILState_STATE state = fork_state;
    tell_python();
    PyGILState_Release(state);
}

static void after_fork_in_parent(void) { after_fork(PyOS_AfterFork_Parent); }

static void after_fork_in_child(void) { after_fork(PyOS_AfterFork_Child); }

/* Python is never finalised: the program's static destructors may still free what they hold. */
static void at_exit(void) {
    if (!thread.depth) python_finish(); /* otherwise a signal handler is exiting from inside a call */
}

/* ---- Start-up ---- */

static bool start_interpreter(void) {
    /* Under dlopen, libpython's symbols may be private to this library. Extension modules need them. */
    Dl_info python;
    if (dladdr((void *)Py_InitializeFromConfig, &python)) dlopen(python.dli_fname, RTLD_NOW | RTLD_GLOBAL);

    /* An isolated Python ignores PYTHONHOME and its kin, and leaves the locale, stdio and signals alone. */
    PyPreConfig early;
    PyPreConfig_InitIsolatedConfig(&early);
    early.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&early);
    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    if (!PyStatus_Exception(status)) /* The executable leads Python to its virtual environment. */
        status = PyConfig_SetBytesString(&config, &config.executable, SOFTCANN_EXECUTABLE);
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    if (PyStatus_Exception(status)) {
        snprintf(failure, MESSAGE_BYTES, "%s failed to start (%s). " SOFTCANN_REMEDY, SOFTCANN_EXECUTABLE,
                 status.err_msg ? status.err_msg : "it asked to exit");
        return false;
    }

    /* The first import of this module takes SIGINT, whatever the configuration says. */
    struct sigaction interrupt;
    sigaction(SIGINT, NULL, &interrupt);
    Py_XDECREF(PyImport_ImportModule("_signal"));
    sigaction(SIGINT, &interrupt, NULL);
    PyEval_SaveThread();
    return true;
}

static void record_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *text = value ? PyObject_ASCII(value) : NULL;
    snprintf(failure, MESSAGE_BYTES, "Python cannot load softcann: %.1500s. " SOFTCANN_REMEDY,
             text ? PyUnicode_AsUTF8(text) : "unknown error");
    Py_XDECREF(text), Py_XDECREF(type), Py_XDECREF(value), Py_XDECREF(traceback);
    PyErr_Clear();
}

static bool load_package(bool is_own_interpreter) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *names = Py_BuildValue("{si}", "is_own_interpreter", is_own_interpreter);
    PyObject *result = names ? PyRun_String(SOFTCANN_IMPORTS, Py_file_input, names, names) : NULL;
    if (!result) record_exception();
#if PY_VERSION_HEX < 0x030C0000
    /* cffi borrows this type's version tag as a spin lock, and hangs if Python has assigned the tag. */
    PyType_Modified(&PyCapsule_Type);
#endif
    if (result && cffi_start_python() != 0) softcann_set_failure("cffi failed to start. " SOFTCANN_REMEDY);
    Py_XDECREF(result), Py_XDECREF(names);
    PyGILState_Release(state);
    return !*failure;
}

static void start(void) {
    bool is_own_interpreter = !Py_IsInitialized();
    softcann_block_signals();
    if (strncmp(Py_GetVersion(), SOFTCANN_PYTHON ".", sizeof SOFTCANN_PYTHON) != 0)
        softcann_set_failure("The library was built for Python " SOFTCANN_PYTHON ", and this process holds another "
                             "version. Run `softcann sdk` with that one.");
    else if ((!is_own_interpreter || start_interpreter()) && load_package(is_own_interpreter))
        is_ready = true;
    softcann_restore_signals();
    if (!is_ready) {
        fprintf(stderr, "softcann: %s\n", failure);
    } else if (is_own_interpreter) {
        pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
        atexit(at_exit);
    }
}

/* ---- What each exported function calls ---- */

/* Python's memory is never freed. A program built with a sanitizer should hear only of its own leaks. */
extern void __lsan_disable(void) __attribute__((weak));
extern void __lsan_enable(void) __attribute__((weak));

static bool enter(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    thread.depth++;
    if (__lsan_disable) __lsan_disable();
    if (!is_ready) {
        /* The thread that is starting needs Python's lock, which this caller may hold. */
        PyThreadState *held = Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : NULL;
        pthread_once(&once, start);
        if (held) PyEval_RestoreThread(held);
    }
    if (is_ready && Py_IsInitialized()) return true;
    softcann_set_message(is_ready ? "The Python that loaded this library has shut down." : failure);
    return false;
}

static void leave(void) {
    thread.depth--;
    if (__lsan_enable) __lsan_enable();
    if (thread.was_interrupted) PyErr_SetInterrupt(); /* Ctrl-C belongs to the Python code that called. */
    thread.was_interrupted = false;
}

const char *aclGetRecentErrMsg(void) {
    if (!*thread.message) return NULL;
    strcpy(thread.taken, thread.message);
    *thread.message = '\0';
    return thread.taken;
}
