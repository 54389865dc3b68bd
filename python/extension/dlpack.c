#include "dlpack.h"

#define PLAIN_NAME "dltensor"
#define VERSIONED_NAME "dltensor_versioned"
#define READ_ONLY_FLAG 1
#define COPIED_FLAG 2

typedef struct plain_tensor {
    dlpack_tensor tensor;
    void *owner;
    void (*release)(struct plain_tensor *self);
} plain_tensor;

typedef struct versioned_tensor {
    uint32_t major, minor;
    void *owner;
    void (*release)(struct versioned_tensor *self);
    uint64_t flags;
    dlpack_tensor tensor;
} versioned_tensor;

/* A consumer may let go in any thread, and after the interpreter has ended. */
static void release_export(void *export, PyObject *owner)
{
    free(export);
    if (!Py_IsInitialized())
        return;
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(owner);
    PyGILState_Release(state);
}

static void release_plain(plain_tensor *self)
{
    release_export(self, self->owner);
}

static void release_versioned(versioned_tensor *self)
{
    release_export(self, self->owner);
}

/* A consumer renames the capsule that it takes over. */
static void release_unless_consumed(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, PLAIN_NAME))
        release_plain(PyCapsule_GetPointer(capsule, PLAIN_NAME));
    else if (PyCapsule_IsValid(capsule, VERSIONED_NAME))
        release_versioned(PyCapsule_GetPointer(capsule, VERSIONED_NAME));
}

PyObject *iris_py_export_dlpack(PyObject *owner, const dlpack_tensor *tensor, bool versioned)
{
    union {
        plain_tensor plain;
        versioned_tensor versioned;
    } *export = malloc(sizeof *export);
    if (!export)
        return PyErr_NoMemory();
    if (versioned)
        export->versioned = (versioned_tensor){1, 0, owner, release_versioned, 0, *tensor};
    else
        export->plain = (plain_tensor){*tensor, owner, release_plain};
    PyObject *capsule =
        PyCapsule_New(export, versioned ? VERSIONED_NAME : PLAIN_NAME, release_unless_consumed);
    if (capsule)
        Py_INCREF(owner);
    else
        free(export);
    return capsule;
}

static PyObject *ask_for_capsule(PyObject *object)
{
    PyObject *method = PyObject_GetAttrString(object, "__dlpack__");
    if (!method)
        return NULL;
    PyObject *keywords = Py_BuildValue("{s(ii)sO}", "max_version", 1, 0, "copy", Py_False);
    PyObject *capsule = keywords ? PyObject_VectorcallDict(method, NULL, 0, keywords) : NULL;
    if (!capsule && PyErr_ExceptionMatches(PyExc_TypeError)) { /* a producer older than 1.0 */
        PyErr_Clear();
        capsule = PyObject_CallNoArgs(method);
    }
    Py_XDECREF(keywords);
    Py_DECREF(method);
    return capsule;
}

PyObject *iris_py_import_dlpack(PyObject *object, const dlpack_tensor **tensor, bool *read_only)
{
    PyObject *capsule = ask_for_capsule(object);
    if (!capsule)
        return NULL;
    if (PyCapsule_IsValid(capsule, PLAIN_NAME)) {
        *tensor = &((plain_tensor *)PyCapsule_GetPointer(capsule, PLAIN_NAME))->tensor;
        *read_only = false;
        return capsule;
    }
    if (PyCapsule_IsValid(capsule, VERSIONED_NAME)) {
        const versioned_tensor *given = PyCapsule_GetPointer(capsule, VERSIONED_NAME);
        if (given->major == 1 && !(given->flags & COPIED_FLAG)) {
            *tensor = &given->tensor;
            *read_only = given->flags & READ_ONLY_FLAG;
            return capsule;
        }
    }
    Py_DECREF(capsule);
    return iris_py_fail(IRIS_ERR_ARGUMENT,
                        "%s.__dlpack__ gave no DLPack 1 capsule of its own memory",
                        Py_TYPE(object)->tp_name);
}
