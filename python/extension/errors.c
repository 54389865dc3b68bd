/* From an iris_status to an exception of iris_shmem._errors. */
#include "extension.h"

static PyObject *class_of_status, *base_class;

static PyObject *raise_with(iris_status status, PyObject *message)
{
    if (!message)
        return NULL;
    PyObject *class = PyDict_GetItemString(class_of_status, iris_status_name(status));
    PyErr_SetObject(class ? class : base_class, message);
    Py_DECREF(message);
    return NULL;
}

PyObject *iris_py_raise(iris_status status)
{
    /* A message may quote a peer's bytes, or be cut within a character. */
    const char *text = iris_last_error();
    return raise_with(status,
                      PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace"));
}

PyObject *iris_py_fail(iris_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyObject *message = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    return raise_with(status, message);
}

PyObject *iris_py_none_or_raise(iris_status status)
{
    return status == IRIS_OK ? Py_NewRef(Py_None) : iris_py_raise(status);
}

int iris_py_add_errors(PyObject *module)
{
    (void)module;
    PyObject *errors = PyImport_ImportModule("iris_shmem._errors");
    if (!errors)
        return -1;
    base_class = PyObject_GetAttrString(errors, "Error");
    class_of_status = base_class ? PyObject_GetAttrString(errors, "CLASS_OF_STATUS") : NULL;
    Py_DECREF(errors);
    return class_of_status ? 0 : -1;
}
