/* Sends and receives. The context keeps a message's buffers alive until it has been waited for. */
#include "context.h"

static PyObject *start(iris_py_context *context, enum iris_py_message kind,
                       const iris_py_span *data, const iris_py_span *origin,
                       const int *peer_and_tag, iris_stream stream)
{
    /* Made first, so that nothing is likely to fail once the library has the buffers. */
    PyObject *keepers =
        Py_BuildValue("OO", data->keeper, origin->keeper ? origin->keeper : Py_None);
    iris_py_call call;
    iris_message_id id = 0;
    PyObject *result = NULL;
    if (keepers && iris_py_begin(&call, context, false) == 0) {
        iris_set_element_type(context->ctx, data->type_name);
        const iris_status status =
            kind == RECEIVE
                ? iris_irecv(context->ctx, data->address, (void *)origin->address, data->bytes,
                             peer_and_tag[0], peer_and_tag[1], stream, &id)
                : (kind == SEND ? iris_isend : iris_issend)(context->ctx, data->address,
                                                            data->bytes, peer_and_tag[0],
                                                            peer_and_tag[1], stream, &id);
        if (iris_py_end(&call, status) == 0 && (result = PyLong_FromUnsignedLongLong(id)) &&
            PyDict_SetItem(context->messages, result, keepers) < 0)
            Py_CLEAR(result);
    }
    if (result || !id)
        Py_XDECREF(keepers);
    return result;
}

static int to_tag(PyObject *number, int *out)
{
    const Py_ssize_t tag = PyNumber_AsSsize_t(number, NULL);
    *out = (int)tag;
    if (!PyErr_Occurred() && (tag != *out || PyBool_Check(number)))
        iris_py_fail(IRIS_ERR_ARGUMENT, "the tag is %R, but tags are 0 to 2**31 - 1", number);
    return !PyErr_Occurred();
}

PyObject *iris_py_start_message(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    iris_py_context *context = (iris_py_context *)self;
    if (count != 6)
        return PyErr_Format(PyExc_TypeError, "start_message() takes 6 arguments");
    const enum iris_py_message kind = (enum iris_py_message)PyLong_AsLong(args[0]);
    iris_stream stream = PyLong_AsVoidPtr(args[5]);
    iris_py_span data = {0}, origin = {0};
    int peer_and_tag[2];
    PyObject *result = NULL;
    if (!PyErr_Occurred() && iris_py_to_rank(args[3], &peer_and_tag[0]) &&
        to_tag(args[4], &peer_and_tag[1]) &&
        iris_py_get_operand(context, args[1], "the tensor", kind == RECEIVE ? IRIS_PY_WRITABLE : 0,
                            NULL, &data) == 0 &&
        (args[2] == Py_None ||
         iris_py_get_operand(context, args[2], "the origin", IRIS_PY_WRITABLE, NULL, &origin) == 0))
        result = start(context, kind, &data, &origin, peer_and_tag, stream);
    Py_XDECREF(data.keeper);
    Py_XDECREF(origin.keeper);
    return result;
}

PyObject *iris_py_wait_message(PyObject *self, PyObject *id)
{
    iris_py_context *context = (iris_py_context *)self;
    const iris_message_id message = PyLong_AsUnsignedLongLong(id);
    if (PyErr_Occurred() || iris_py_check_usable(context) < 0)
        return NULL;
    PyObject *keepers = Py_XNewRef(PyDict_GetItem(context->messages, id)), *result = NULL;
    iris_py_call call;
    if ((!keepers || PyDict_DelItem(context->messages, id) == 0) &&
        iris_py_begin(&call, context, false) == 0)
        result = iris_py_end_with_none(&call, iris_wait_message(context->ctx, message));
    Py_XDECREF(keepers);
    return result;
}

void iris_py_drop_messages(iris_py_context *context)
{
    if (!context->messages || !PyDict_Size(context->messages))
        return;
    if (context->ctx && context->generation == iris_py_generation()) {
        PyObject *id;
        iris_interrupt(context->ctx);
        for (Py_ssize_t at = 0; PyDict_Next(context->messages, &at, &id, NULL);)
            iris_wait_message(context->ctx, PyLong_AsUnsignedLongLong(id));
    }
    PyDict_Clear(context->messages);
}
