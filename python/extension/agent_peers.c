/* An agent's peers: metadata, listeners and events. */
#include "agent.h"

#include <math.h>

static const char *const event_names[] = {"notification", "added", "removed",
                                          "detached",     "left",  "died"};

/* None leaves the descriptors NULL, which asks for full metadata. */
static int read_only_these(PyObject *only, iris_py_blocks *out)
{
    *out = (iris_py_blocks){0};
    return only == Py_None ? 0 : iris_py_read_blocks(only, "the memory", NULL, false, out);
}

static PyObject *write_metadata(iris_py_agent *self, const iris_py_blocks *only, bool as_text)
{
    void *data;
    size_t bytes;
    iris_status status;
    IRIS_PY_AGENT_CALL(status, self,
                       iris_agent_get_metadata(self->handle, only->descriptors, only->count,
                                               as_text ? IRIS_FORMAT_TEXT : IRIS_FORMAT_BINARY,
                                               &data, &bytes));
    if (status != IRIS_OK)
        return iris_py_raise(status);
    PyObject *result = Py_BuildValue(as_text ? "s#" : "y#", data, (Py_ssize_t)bytes);
    iris_release_result(data);
    return result;
}

PyObject *iris_py_metadata(iris_py_agent *self, PyObject *args)
{
    PyObject *memory;
    int as_text;
    iris_py_blocks only;
    if (!PyArg_ParseTuple(args, "Op", &memory, &as_text))
        return NULL;
    PyObject *result = read_only_these(memory, &only) ? NULL : write_metadata(self, &only, as_text);
    iris_py_free_blocks(&only);
    return result;
}

static PyObject *add_peer(iris_py_agent *self, const Py_buffer *metadata)
{
    char name[IRIS_NAME_BYTES];
    iris_status status;
    IRIS_PY_AGENT_CALL(
        status, self,
        iris_agent_add_peer(self->handle, metadata->buf, (size_t)metadata->len, name));
    return status == IRIS_OK ? iris_py_decode_name(name) : iris_py_raise(status);
}

PyObject *iris_py_add_peer(iris_py_agent *self, PyObject *args)
{
    Py_buffer metadata;
    if (!PyArg_ParseTuple(args, "s*", &metadata))
        return NULL;
    PyObject *name = add_peer(self, &metadata);
    PyBuffer_Release(&metadata);
    return name;
}

static PyObject *call_on_peer(iris_py_agent *self, PyObject *args,
                              iris_status (*call)(iris_agent *, const char *))
{
    const char *peer;
    iris_status status;
    if (!PyArg_ParseTuple(args, "s", &peer))
        return NULL;
    IRIS_PY_AGENT_CALL(status, self, call(self->handle, peer));
    return iris_py_none_or_raise(status);
}

PyObject *iris_py_remove_peer(iris_py_agent *self, PyObject *args)
{
    return call_on_peer(self, args, iris_agent_remove_peer);
}

PyObject *iris_py_check_peer(iris_py_agent *self, PyObject *args)
{
    return call_on_peer(self, args, iris_agent_check_peer);
}

PyObject *iris_py_peers(iris_py_agent *self, PyObject *args)
{
    const char **names;
    size_t count;
    iris_status status;
    (void)args;
    IRIS_PY_AGENT_CALL(status, self, iris_agent_list_peers(self->handle, &names, &count));
    if (status != IRIS_OK)
        return iris_py_raise(status);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *name = iris_py_decode_name(names[i]);
        if (name)
            PyList_SET_ITEM(list, (Py_ssize_t)i, name);
        else
            Py_CLEAR(list);
    }
    iris_release_result(names);
    return list;
}

typedef struct control_call {
    const char *purpose, *address;
    int port;
    double timeout;
    iris_py_blocks only;
    char name[IRIS_NAME_BYTES];
} control_call;

static iris_status dial(iris_agent *agent, control_call *call)
{
    const double timeout = call->timeout == INFINITY ? IRIS_NO_TIMEOUT : call->timeout;
    if (strcmp(call->purpose, "fetch") == 0)
        return iris_agent_fetch_metadata(agent, call->address, call->port, timeout, call->name);
    if (strcmp(call->purpose, "send") == 0)
        return iris_agent_send_metadata(agent, call->address, call->port, call->only.descriptors,
                                        call->only.count, timeout);
    return iris_agent_invalidate_metadata(agent, call->address, call->port, timeout);
}

static PyObject *call_listener(iris_py_agent *self, control_call *call)
{
    iris_status status;
    IRIS_PY_AGENT_CALL(status, self, dial(self->handle, call));
    return status == IRIS_OK ? iris_py_decode_name(call->name) : iris_py_raise(status);
}

/* call_listener(purpose, address, port, timeout, only): after a fetch, the peer's name. */
PyObject *iris_py_call_listener(iris_py_agent *self, PyObject *args)
{
    control_call call = {0};
    PyObject *memory;
    if (!PyArg_ParseTuple(args, "ssidO", &call.purpose, &call.address, &call.port, &call.timeout,
                          &memory))
        return NULL;
    PyObject *name = read_only_these(memory, &call.only) ? NULL : call_listener(self, &call);
    iris_py_free_blocks(&call.only);
    return name;
}

/* Returns NULL for a failure, and None if nothing came. Signal handlers run only while no event is
 * in hand. */
static PyObject *take_event(iris_py_agent *self, double deadline)
{
    iris_agent_event *event;
    if (iris_py_agent_check(self) < 0)
        return NULL;
    iris_status status = iris_agent_next_event(self->handle, 0, &event);
    for (double slice; status == IRIS_PENDING && (slice = iris_py_next_slice(deadline)) > 0;) {
        if (PyErr_CheckSignals() < 0)
            return NULL;
        IRIS_PY_AGENT_CALL(status, self, iris_agent_next_event(self->handle, slice, &event));
    }
    if (status != IRIS_OK)
        return status == IRIS_PENDING ? Py_NewRef(Py_None) : iris_py_raise(status);
    const size_t kind = event->kind - IRIS_NOTIFICATION;
    PyObject *fields =
        Py_BuildValue("sNy#", kind < Py_ARRAY_LENGTH(event_names) ? event_names[kind] : "unknown",
                      iris_py_decode_name(event->peer), event->bytes ? event->data : "",
                      (Py_ssize_t)event->bytes);
    iris_release_result(event);
    return fields;
}

/* events(timeout, most): waits for the first, and takes those that are there. */
PyObject *iris_py_events(iris_py_agent *self, PyObject *args)
{
    PyObject *timeout;
    Py_ssize_t most;
    double deadline;
    if (!PyArg_ParseTuple(args, "On", &timeout, &most) ||
        iris_py_deadline_after(timeout, &deadline) < 0)
        return NULL;
    PyObject *list = PyList_New(0);
    for (bool more = true; list && more && PyList_GET_SIZE(list) < most; deadline = 0) {
        PyObject *event = take_event(self, deadline);
        more = event != Py_None;
        if (!event || (more && PyList_Append(list, event) < 0))
            Py_CLEAR(list);
        Py_XDECREF(event);
    }
    return list;
}
