/* Calling the bridge, which is the library's Python side (../bridge.py). */
#include <Python.h>

#include "python.h"

#include "operators.h"

static PyObject *bridge;

static PyObject **released_objects; /* under the lock */
static size_t released_count;

void *release_gil(void) { return Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : NULL; }

void restore_gil(void *released) {
    if (!released) return;
    pthread_cleanup_push(sleep_if_finalising, NULL);
    PyEval_RestoreThread(released);
    pthread_cleanup_pop(false);
}

typedef struct {
    const char *method, *bytes;
    size_t size;
    PyObject *object;
    int status;
    Reply reply;
} Request;

static void *copied(const void *bytes, size_t size) { return memcpy(checked_malloc(size), bytes, size); }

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

/* Raises a signal handler's exception, such as KeyboardInterrupt, in the calling Python code once that resumes. */
static void raise_in_caller(PyObject *exception) {
    if (exception && Py_AddPendingCall(raise_exception, exception) < 0) Py_DECREF(exception);
}

static bool is_interrupted(void) {
    return PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) || PyErr_ExceptionMatches(PyExc_SystemExit);
}

char *take_exception(void) {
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
    lock_runtime();
    PyObject **objects = released_objects;
    size_t count = released_count;
    released_objects = NULL, released_count = 0;
    unlock_runtime();
    while (count--) Py_DECREF(objects[count]);
    free(objects);
}

/* Python calls this when it has too much compiled code, which cached plans keep alive. */
static void forget_plans_for_python(void) {
    lock_runtime();
    forget_plans();
    unlock_runtime();
    drop_released_objects();
}

static PyObject *call_bridge(const Request *request) {
    return PyObject_CallMethod(bridge, "dispatch", "sON", request->method, request->object ? request->object : Py_None,
                               PyBytes_FromStringAndSize(request->bytes, request->size));
}

/* If Ctrl-C failed the call, torch_npu would raise RuntimeError, which `except KeyboardInterrupt` misses. So the
 * first interruption waits until the call is done, unless it lands in a run, which cannot start again. */
static PyObject *call_bridge_deferring_interrupt(const Request *request) {
    PyObject *interruption = Py_MakePendingCalls() < 0 ? fetch_exception() : NULL;
    PyObject *result = call_bridge(request);
    if (!result && !interruption && is_interrupted() && strcmp(request->method, "run_frame")) {
        interruption = fetch_exception();
        result = call_bridge(request);
    }
    if (result) raise_in_caller(interruption);
    else Py_XDECREF(interruption); /* a second one takes its place */
    return result;
}

static void send_request(void *argument) {
    Request *request = argument;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type, *value, *traceback; /* the caller may be unwinding an exception of its own */
    PyErr_Fetch(&type, &value, &traceback);
    drop_released_objects();
    PyObject *result = call_bridge_deferring_interrupt(request), *words, *text, *object;
    if (result && PyArg_ParseTuple(result, "iSSO", &request->status, &words, &text, &object)) {
        request->reply = (Reply){
            .words = copied(PyBytes_AS_STRING(words), PyBytes_GET_SIZE(words)),
            .word_count = PyBytes_GET_SIZE(words) / sizeof(int64_t),
            .text = copied(PyBytes_AS_STRING(text), PyBytes_GET_SIZE(text) + 1),
            .object = object == Py_None ? NULL : Py_NewRef(object),
        };
    } else {
        request->status = ACL_ERROR_INTERNAL_ERROR;
        request->reply.text = take_exception();
    }
    Py_XDECREF(result);
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
}

static void send_request_or_sleep(void *request) {
    pthread_cleanup_push(sleep_if_finalising, NULL);
    send_request(request);
    pthread_cleanup_pop(false);
}

bool load_bridge(bool is_own_interpreter) {
    PyObject *names = Py_BuildValue("{sisnsn}", "is_own_interpreter", is_own_interpreter, "record_finding",
                                    (Py_ssize_t)record_for_python, "forget_plans", (Py_ssize_t)forget_plans_for_python);
    PyObject *result = names ? PyRun_String(SOFTCANN_SCRIPT, Py_file_input, names, names) : NULL;
    if (result) bridge = Py_XNewRef(PyDict_GetItemString(names, "bridge"));
    Py_XDECREF(result), Py_XDECREF(names);
    return bridge;
}

int start_bridge(Reply *reply) {
    Request request = {.method = "start", .bytes = ""};
    send_request(&request);
    *reply = request.reply;
    return request.status;
}

int call_python(const char *method, void *object, const void *bytes, size_t size, Reply *reply) {
    if (!is_python_alive() || !begin_python_call()) return refuse_at_exit();
    Request request = {.method = method, .bytes = bytes, .size = size, .object = object};
    unlock_runtime();
    run_on_deep_stack(send_request_or_sleep, &request);
    end_python_call();
    lock_runtime();
    int status = request.status ? refuse(request.status, "%s", request.reply.text) : ACL_SUCCESS;
    if (reply && !status) *reply = request.reply;
    else free_reply(&request.reply);
    return status;
}

void free_reply(Reply *reply) {
    free(reply->words);
    free(reply->text);
}

void release_object(void *object) {
    released_objects = checked_realloc(released_objects, (released_count + 1) * sizeof *released_objects);
    released_objects[released_count++] = object;
}
