/* Starting Python, or joining the one that is running. The SOFTCANN_* macros describe the Python that built the
 * library. */
#include <Python.h>

#include <dlfcn.h>
#include <sys/prctl.h>

#include "journal.h"
#include "python.h"

static atomic_bool is_started;
static char start_failure[MESSAGE_BYTES];

/* ---- Forks, in a program that is not Python ---- */

static PyGILState_STATE fork_state;

static void before_fork(void) {
    if (is_in_python) return; /* Python is forking, and does all this itself */
    PyGILState_STATE state = PyGILState_Ensure();
    PyOS_BeforeFork();
    fork_state = state;
}

static void after_fork(void (*tell_python)(void)) {
    if (is_in_python) return;
    PyGILState_STATE state = fork_state;
    tell_python();
    PyGILState_Release(state);
}

static void after_fork_in_parent(void) { after_fork(PyOS_AfterFork_Parent); }

static void after_fork_in_child(void) { after_fork(PyOS_AfterFork_Child); }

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
        snprintf(start_failure, MESSAGE_BYTES, "%s failed to start (%s). " SOFTCANN_REMEDY, SOFTCANN_EXECUTABLE,
                 status.err_msg ? status.err_msg : "it asked to exit");
        return false;
    }

    /* The first import of this module installs a handler for SIGINT, whatever the configuration says. */
    struct sigaction interrupt;
    sigaction(SIGINT, NULL, &interrupt);
    Py_XDECREF(PyImport_ImportModule("_signal"));
    sigaction(SIGINT, &interrupt, NULL);
    PyEval_SaveThread();
    return true;
}

static bool import_softcann(bool is_own_interpreter) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool is_loaded = load_bridge(is_own_interpreter);
    if (!is_loaded) {
        char *cause = take_exception();
        snprintf(start_failure, MESSAGE_BYTES, "Python cannot load softcann: %.1500s. " SOFTCANN_REMEDY, cause);
        free(cause);
    }
    PyGILState_Release(state);
    return is_loaded;
}

static bool read_settings(void) {
    Reply reply;
    int status = start_bridge(&reply);
    if (status) {
        snprintf(start_failure, MESSAGE_BYTES, "%s", reply.text);
    } else {
        memcpy(&settings, reply.words, sizeof settings);
        open_journal(reply.text);
    }
    free_reply(&reply);
    return !status;
}

static bool check_python_version(void) {
    if (strncmp(Py_GetVersion(), SOFTCANN_PYTHON ".", sizeof SOFTCANN_PYTHON) == 0) return true;
    snprintf(start_failure, MESSAGE_BYTES,
             "The library was built for Python " SOFTCANN_PYTHON ", and this "
             "process holds another version. Install softcann in that one, and run its `softcann` command.");
    return false;
}

/* Threads that start meanwhile, such as those of NumPy's BLAS, inherit the signal mask and the name set here. */
static void start_python(void *unused) {
    (void)unused;
    bool is_own_interpreter = !Py_IsInitialized();
    if (is_own_interpreter) note_embedded_python();
    sigset_t signals;
    char thread_name[16];
    block_signals(&signals);
    prctl(PR_GET_NAME, thread_name);
    prctl(PR_SET_NAME, LIBRARY_THREAD_NAME);
    bool has_python = check_python_version() && (!is_own_interpreter || start_interpreter());
    if (!has_python || !import_softcann(is_own_interpreter) || !read_settings()) {
        fprintf(stderr, "softcann: %s\n", start_failure);
    } else {
        if (is_own_interpreter) pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
        shut_down_at_exit();
        is_started = true;
    }
    prctl(PR_SET_NAME, thread_name);
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
}

static void start_once(void) {
    begin_python_call(); /* no thread can be refused before Python has started */
    pthread_cleanup_push(sleep_if_finalising, NULL);
    run_on_deep_stack(start_python, NULL);
    pthread_cleanup_pop(false);
    end_python_call();
}

bool start_library(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (is_started) return true;
    void *gil = release_gil(); /* the thread that is starting needs it */
    pthread_once(&once, start_once);
    restore_gil(gil);
    if (!is_started) set_message(start_failure);
    return is_started;
}
