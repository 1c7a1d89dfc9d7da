/* Starting Python, or joining the one that is running, and calling it. The SOFTCANN_* macros describe the
 * Python that built the library. */
#include <Python.h>

#include "python.h"

#include <dlfcn.h>
#include <sys/prctl.h>

#include "operators.h"

static PyObject *bridge;
static atomic_bool is_started;
static char start_failure[MESSAGE_BYTES];

static PyObject **released_objects; /* under the lock */
static size_t released_count;

void *release_gil(void) { return Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : NULL; }

void restore_gil(void *released) {
    if (!released) return;
    pthread_cleanup_push(sleep_if_finalising, NULL);
    PyEval_RestoreThread(released);
    pthread_cleanup_pop(false);
}

/* ---- Calls ---- */

typedef struct {
    const char *method, *bytes;
    size_t size;
    PyObject *object;
    int status;
    Answer answer;
} Question;

static void *copied(const void *bytes, size_t size) { return memcpy(new_record(size), bytes, size); }

static PyObject *fetch_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    Py_XDECREF(type), Py_XDECREF(traceback);
    return value;
}

static int raise_exception(void *exception) {
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)exception), exception);
    Py_DECREF((PyObject *)exception);
    return -1;
}

/* What a signal's handler raised, such as Ctrl-C's, belongs to the Python code that called, once it runs again. */
static void raise_in_caller(PyObject *exception) {
    if (exception && Py_AddPendingCall(raise_exception, exception) < 0) Py_DECREF(exception);
}

static bool is_interrupted(void) {
    return PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) || PyErr_ExceptionMatches(PyExc_SystemExit);
}

static char *take_exception(void) {
    bool is_callers = is_interrupted();
    PyObject *value = fetch_exception();
    PyObject *shown = value ? PyObject_ASCII(value) : NULL;
    const char *text = shown ? PyUnicode_AsUTF8(shown) : "an unknown error";
    char *copy = copied(text, strlen(text) + 1);
    if (is_callers) raise_in_caller(value);
    else Py_XDECREF(value);
    Py_XDECREF(shown);
    PyErr_Clear();
    return copy;
}

/* With the GIL, and without the lock. */
static void drop_released_objects(void) {
    lock_books();
    PyObject **objects = released_objects;
    size_t count = released_count;
    released_objects = NULL, released_count = 0;
    unlock_books();
    while (count--) Py_DECREF(objects[count]);
    free(objects);
}

/* Python calls this when it has too much compiled code, which plans keep alive. */
static void forget_plans_for_python(void) {
    lock_books();
    forget_plans();
    unlock_books();
    drop_released_objects();
}

static PyObject *call_bridge(const Question *question) {
    return PyObject_CallMethod(bridge, "answer", "sON", question->method, question->object ? question->object : Py_None,
                               PyBytes_FromStringAndSize(question->bytes, question->size));
}

/* If Ctrl-C failed the call, torch_npu would raise RuntimeError, which `except KeyboardInterrupt` misses. So the
 * first interruption waits until the call is done, unless it lands in a run, which cannot start again. */
static PyObject *call_bridge_patiently(const Question *question) {
    PyObject *interruption = Py_MakePendingCalls() < 0 ? fetch_exception() : NULL;
    PyObject *reply = call_bridge(question);
    if (!reply && !interruption && is_interrupted() && strcmp(question->method, "run_frame")) {
        interruption = fetch_exception();
        reply = call_bridge(question);
    }
    if (reply) raise_in_caller(interruption);
    else Py_XDECREF(interruption); /* a second one takes its place */
    return reply;
}

static void put_question(void *argument) {
    Question *question = argument;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type, *value, *traceback; /* the caller may be unwinding an exception of its own */
    PyErr_Fetch(&type, &value, &traceback);
    drop_released_objects();
    PyObject *reply = call_bridge_patiently(question), *words, *text, *object;
    if (reply && PyArg_ParseTuple(reply, "iSSO", &question->status, &words, &text, &object)) {
        question->answer = (Answer){
            .words = copied(PyBytes_AS_STRING(words), PyBytes_GET_SIZE(words)),
            .word_count = PyBytes_GET_SIZE(words) / sizeof(int64_t),
            .text = copied(PyBytes_AS_STRING(text), PyBytes_GET_SIZE(text) + 1),
            .object = object == Py_None ? NULL : Py_NewRef(object),
        };
    } else {
        question->status = ACL_ERROR_INTERNAL_ERROR;
        question->answer.text = take_exception();
    }
    Py_XDECREF(reply);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
}

static void put_question_or_sleep(void *question) {
    pthread_cleanup_push(sleep_if_finalising, NULL);
    put_question(question);
    pthread_cleanup_pop(false);
}

int ask_python(const char *method, void *object, const void *bytes, size_t size, Answer *answer) {
    if (!is_python_alive() || !begin_python_call()) return refuse_at_exit();
    Question question = {method, bytes, size, object, 0, {0}};
    unlock_books();
    run_on_deep_stack(put_question_or_sleep, &question);
    end_python_call();
    lock_books();
    int status = question.status ? refuse(question.status, "%s", question.answer.text) : ACL_SUCCESS;
    if (answer && !status) *answer = question.answer;
    else free_answer(&question.answer);
    return status;
}

void free_answer(Answer *answer) {
    free(answer->words);
    free(answer->text);
}

void release_object(void *object) {
    released_objects = resized_record(released_objects, (released_count + 1) * sizeof *released_objects);
    released_objects[released_count++] = object;
}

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

    /* The first import of this module takes SIGINT, whatever the configuration says. */
    struct sigaction interrupt;
    sigaction(SIGINT, NULL, &interrupt);
    Py_XDECREF(PyImport_ImportModule("_signal"));
    sigaction(SIGINT, &interrupt, NULL);
    PyEval_SaveThread();
    return true;
}

static void load_bridge(bool is_own_interpreter) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *names = Py_BuildValue("{sisnsn}", "is_own_interpreter", is_own_interpreter, "record_finding",
                                    (Py_ssize_t)record_for_python, "forget_plans", (Py_ssize_t)forget_plans_for_python);
    PyObject *result = names ? PyRun_String(SOFTCANN_SCRIPT, Py_file_input, names, names) : NULL;
    if (result) {
        bridge = Py_XNewRef(PyDict_GetItemString(names, "bridge"));
    } else {
        char *cause = take_exception();
        snprintf(start_failure, MESSAGE_BYTES, "Python cannot load softcann: %.1500s. " SOFTCANN_REMEDY, cause);
        free(cause);
    }
    Py_XDECREF(result), Py_XDECREF(names);
    PyGILState_Release(state);
}

static bool read_settings(void) {
    Question question = {.method = "start", .bytes = ""};
    put_question(&question);
    if (question.status) {
        snprintf(start_failure, MESSAGE_BYTES, "%s", question.answer.text);
    } else {
        memcpy(&settings, question.answer.words, sizeof settings);
        open_journal(question.answer.text);
    }
    free_answer(&question.answer);
    return !question.status;
}

static void start_python(void *unused) {
    (void)unused;
    bool is_own_interpreter = !Py_IsInitialized();
    if (is_own_interpreter) note_embedded_python();
    sigset_t signals;
    char thread_name[16];
    block_signals(&signals);
    prctl(PR_GET_NAME, thread_name);
    prctl(PR_SET_NAME, LIBRARY_THREAD_NAME);
    if (strncmp(Py_GetVersion(), SOFTCANN_PYTHON ".", sizeof SOFTCANN_PYTHON) != 0)
        snprintf(start_failure, MESSAGE_BYTES,
                 "The library was built for Python " SOFTCANN_PYTHON ", and this "
                 "process holds another version. Install softcann in that one, and run its `softcann` command.");
    else if (!is_own_interpreter || start_interpreter()) load_bridge(is_own_interpreter);
    if (!bridge || !read_settings()) {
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
