/* Transfer: posting and waiting. The handle lasts as long as the object, so no thread can destroy
 * it under another. */
#include "agent.h"

typedef struct transfer {
    PyObject base;
    iris_py_agent *agent;
    iris_transfer *handle;
    bool is_unsettled; /* posted, and nobody has learnt of its end */
} transfer;

static PyTypeObject transfer_type;

PyObject *iris_py_new_transfer(iris_py_agent *agent, iris_transfer *handle)
{
    transfer *self = PyObject_New(transfer, &transfer_type);
    if (!self) {
        iris_transfer_destroy(handle);
        return NULL;
    }
    self->agent = (iris_py_agent *)Py_NewRef(&agent->base);
    self->handle = handle;
    self->is_unsettled = false;
    return &self->base;
}

static void destroy(PyObject *object)
{
    transfer *self = (transfer *)object;
    const bool is_ours = !iris_py_agent_is_inherited(self->agent);
    if (is_ours && self->is_unsettled && self->agent->state == IRIS_PY_OPEN) {
        iris_py_agent_adopt(self->agent, self->handle);
    } else if (is_ours && self->is_unsettled) {
        PyThreadState *thread = PyEval_SaveThread();
        iris_transfer_destroy(self->handle);
        PyEval_RestoreThread(thread);
    } else if (is_ours) {
        iris_transfer_destroy(self->handle);
    }
    Py_DECREF(self->agent);
    PyObject_Free(object);
}

/* A transfer can still be asked about once its agent is closed. */
static int check_process(const transfer *self)
{
    return iris_py_agent_is_inherited(self->agent) ? iris_py_agent_check(self->agent) : 0;
}

static PyObject *tell_whether_done(iris_status status)
{
    if (status == IRIS_OK || status == IRIS_PENDING)
        return PyBool_FromLong(status == IRIS_OK);
    return iris_py_raise(status);
}

static iris_status start(transfer *self, const Py_buffer *message, const iris_stream *stream,
                         bool *is_done)
{
    const void *data = message->obj && !message->buf ? "" : message->buf;
    const iris_status status =
        stream ? iris_transfer_post_after(self->handle, data, (size_t)message->len, *stream)
               : iris_transfer_post(self->handle, data, (size_t)message->len);
    *is_done = status == IRIS_OK && iris_transfer_test(self->handle) == IRIS_OK;
    return status;
}

static PyObject *post_message(transfer *self, const Py_buffer *message, const iris_stream *stream)
{
    bool is_done;
    iris_status status;
    if (stream && *stream && self->agent->state == IRIS_PY_OPEN &&
        strcmp(iris_agent_backend(self->agent->handle), "cpu") == 0)
        return iris_py_fail(IRIS_ERR_ARGUMENT, "the cpu backend cannot follow a GPU's stream");
    IRIS_PY_AGENT_CALL(status, self->agent, start(self, message, stream, &is_done));
    if (status != IRIS_OK)
        return iris_py_raise(status);
    self->is_unsettled = !is_done;
    return PyBool_FromLong(is_done);
}

/* post(notification, stream): either may be None. Returns whether the transfer is done already. */
static PyObject *post(transfer *self, PyObject *args)
{
    Py_buffer message;
    PyObject *after;
    if (!PyArg_ParseTuple(args, "z*O", &message, &after))
        return NULL;
    uint64_t address = 0;
    PyObject *result = NULL;
    if (after == Py_None || iris_py_read_integer(after, "the stream", &address) == 0) {
        iris_stream stream = (iris_stream)(uintptr_t)address;
        result = post_message(self, &message, after == Py_None ? NULL : &stream);
    }
    PyBuffer_Release(&message);
    return result;
}

/* wait(timeout): whether it is done. A failed transfer raises its error. */
static PyObject *wait_for(transfer *self, PyObject *timeout)
{
    double deadline;
    if (check_process(self) < 0 || iris_py_deadline_after(timeout, &deadline) < 0)
        return NULL;
    for (;;) {
        const double slice = iris_py_next_slice(deadline);
        PyThreadState *thread = PyEval_SaveThread();
        const iris_status status = iris_transfer_wait(self->handle, slice);
        PyEval_RestoreThread(thread);
        self->is_unsettled &= status == IRIS_PENDING;
        if (status != IRIS_PENDING || slice == 0)
            return tell_whether_done(status);
        if (PyErr_CheckSignals() < 0)
            return NULL;
    }
}

static PyObject *test_request(transfer *self, PyObject *argument)
{
    uint64_t index;
    if (check_process(self) < 0 || iris_py_read_integer(argument, "the index", &index) < 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    /* A request can fail while the rest of its batch runs on. */
    const bool has_ended = iris_transfer_test(self->handle) != IRIS_PENDING;
    const iris_status status = iris_transfer_test_request(self->handle, index);
    PyEval_RestoreThread(thread);
    self->is_unsettled &= !has_ended || status == IRIS_OK;
    return tell_whether_done(status);
}

static PyObject *cancel(transfer *self, PyObject *unused)
{
    (void)unused;
    if (check_process(self) < 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const iris_status status = iris_transfer_cancel(self->handle);
    PyEval_RestoreThread(thread);
    self->is_unsettled &= status != IRIS_OK;
    return iris_py_none_or_raise(status);
}

static PyObject *descriptor(transfer *self, PyObject *unused)
{
    (void)unused;
    int fd;
    if (check_process(self) < 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const iris_status status = iris_transfer_get_fd(self->handle, &fd);
    PyEval_RestoreThread(thread);
    return status == IRIS_OK ? PyLong_FromLong(fd) : iris_py_raise(status);
}

static PyObject *get_info(transfer *self, PyObject *unused)
{
    (void)unused;
    iris_transfer_info info = IRIS_TRANSFER_INFO_INIT;
    if (check_process(self) < 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const iris_status status = iris_transfer_get_info(self->handle, &info);
    PyEval_RestoreThread(thread);
    if (status != IRIS_OK)
        return iris_py_raise(status);
    return Py_BuildValue("kkkIOkddd", info.bytes, info.blocks, info.pieces, info.paths,
                         info.fell_back ? Py_True : Py_False, info.gpu_calls, info.posted_at,
                         info.post_seconds, info.seconds);
}

static PyObject *get_unsettled(PyObject *object, void *unused)
{
    (void)unused;
    return PyBool_FromLong(((transfer *)object)->is_unsettled);
}

static PyMethodDef methods[] = {
    {"post", IRIS_PY_METHOD(post), METH_VARARGS},
    {"wait", IRIS_PY_METHOD(wait_for), METH_O},
    {"test_request", IRIS_PY_METHOD(test_request), METH_O},
    {"cancel", IRIS_PY_METHOD(cancel), METH_NOARGS},
    {"fileno", IRIS_PY_METHOD(descriptor), METH_NOARGS},
    {"info", IRIS_PY_METHOD(get_info), METH_NOARGS},
    {NULL},
};

static PyGetSetDef properties[] = {{"unsettled", get_unsettled}, {NULL}};

static PyTypeObject transfer_type = {
    IRIS_PY_TYPE_HEAD,
    .tp_name = "iris_shmem._core.Transfer",
    .tp_basicsize = sizeof(transfer),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = destroy,
    .tp_methods = methods,
    .tp_getset = properties,
};

int iris_py_add_transfer(PyObject *module)
{
    return PyModule_AddType(module, &transfer_type);
}
