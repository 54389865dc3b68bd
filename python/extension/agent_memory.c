/* An agent's regions, and what keeps their memory allocated. */
#include "agent.h"

static const char *const kind_names[] = {"host", "device", "vmm_device", "vmm_host", "file"};

typedef struct registration {
    void *address;
    size_t bytes;
    const char *name;
    int read_only;
    const char *label;
} registration;

/* Returns its key among the keepers. */
static PyObject *read_registration(PyObject *args, registration *out, PyObject **keeper)
{
    PyObject *address, *size;
    uint64_t start;
    if (!PyArg_ParseTuple(args, "OOz|Opz", &address, &size, &out->name, keeper, &out->read_only,
                          &out->label) ||
        iris_py_read_integer(address, "the address", &start) < 0 ||
        iris_py_read_integer(size, "the size", &out->bytes) < 0)
        return NULL;
    out->address = (void *)(uintptr_t)start;
    return Py_BuildValue("kkz", start, out->bytes, out->name);
}

/* Equal registrations cannot be told apart, so the last to go takes all their keepers. A list
 * starts with their number. */
static int count_registration(iris_py_agent *self, PyObject *key, long change, PyObject *keeper)
{
    PyObject *fresh = Py_BuildValue("[i]", 0);
    PyObject *list = fresh ? Py_XNewRef(PyDict_SetDefault(self->keepers, key, fresh)) : NULL;
    Py_XDECREF(fresh);
    if (!list)
        return -1;
    const long count = PyLong_AsLong(PyList_GET_ITEM(list, 0)) + change;
    PyObject *number = count > 0 ? PyLong_FromLong(count) : NULL;
    int code = count <= 0 ? PyDict_DelItem(self->keepers, key)
               : number   ? PyList_SetItem(list, 0, number)
                          : -1;
    if (code == 0 && keeper != Py_None)
        code = PyList_Append(list, keeper);
    Py_DECREF(list);
    return code;
}

static PyObject *change_registration(iris_py_agent *self, PyObject *args, bool adds)
{
    registration given = {0};
    PyObject *keeper = Py_None, *key = read_registration(args, &given, &keeper);
    if (!key || iris_py_agent_check(self) < 0) {
        Py_XDECREF(key);
        return NULL;
    }
    PyThreadState *thread = iris_py_agent_enter(self);
    const iris_status status =
        adds ? iris_agent_register_labeled(self->handle, given.address, given.bytes, given.name,
                                           given.label, given.read_only)
             : iris_agent_deregister(self->handle, given.address, given.bytes, given.name);
    iris_py_agent_leave(self, thread);
    PyObject *result = iris_py_none_or_raise(status);
    if (result && count_registration(self, key, adds ? 1 : -1, keeper) < 0) {
        Py_INCREF(keeper);
        Py_CLEAR(result);
    }
    Py_DECREF(key);
    return result;
}

PyObject *iris_py_register(iris_py_agent *self, PyObject *args)
{
    return change_registration(self, args, true);
}

PyObject *iris_py_deregister(iris_py_agent *self, PyObject *args)
{
    return change_registration(self, args, false);
}

/* register_file(fd, offset, bytes, name): its address. */
PyObject *iris_py_register_file(iris_py_agent *self, PyObject *args)
{
    int fd;
    PyObject *start, *size;
    const char *name;
    uint64_t offset, bytes;
    void *address;
    iris_status status;
    if (!PyArg_ParseTuple(args, "iOOz", &fd, &start, &size, &name) ||
        iris_py_read_integer(start, "the offset", &offset) < 0 ||
        iris_py_read_integer(size, "the size", &bytes) < 0)
        return NULL;
    IRIS_PY_AGENT_CALL(status, self,
                       iris_agent_register_file(self->handle, fd, offset, bytes, name, &address));
    return status == IRIS_OK ? PyLong_FromVoidPtr(address) : iris_py_raise(status);
}

static void free_block(PyObject *capsule)
{
    iris_py_agent *owner = PyCapsule_GetContext(capsule);
    void *block = PyCapsule_GetPointer(capsule, NULL);
    if (owner->state == IRIS_PY_OPEN && !iris_py_agent_is_inherited(owner)) {
        PyThreadState *thread = iris_py_agent_enter(owner);
        iris_agent_free(owner->handle, block);
        iris_py_agent_leave(owner, thread);
    }
    Py_DECREF(owner);
}

static iris_status allocate(iris_agent *agent, iris_memory_kind kind, int *place, size_t bytes,
                            void **block)
{
    static _Atomic unsigned long serial;
    char name[32];
    iris_region_info region;
    snprintf(name, sizeof name, "%lu", serial++);
    iris_status status = iris_agent_alloc(agent, kind, *place, bytes ? bytes : 1, name, block);
    if (status == IRIS_OK &&
        (status = iris_agent_find_region(agent, NULL, name, &region)) == IRIS_OK)
        *place = region.gpu;
    return status;
}

/* allocate(kind, place, bytes): a Buffer that keeps this agent, which must never be closed. */
PyObject *iris_py_allocate_block(iris_py_agent *self, PyObject *args)
{
    const char *kind_name;
    int place;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "sin", &kind_name, &place, &bytes))
        return NULL;
    iris_memory_kind kind = 0;
    for (size_t i = 0; i <= IRIS_MEMORY_VMM_HOST - IRIS_MEMORY_HOST; i++)
        kind = strcmp(kind_name, kind_names[i]) ? kind : (iris_memory_kind)(IRIS_MEMORY_HOST + i);
    if (!kind)
        return iris_py_fail(IRIS_ERR_ARGUMENT,
                            "the kind is %R, not 'host', 'device', 'vmm_device' or 'vmm_host'",
                            PyTuple_GET_ITEM(args, 0));
    void *block;
    iris_status status;
    IRIS_PY_AGENT_CALL(status, self, allocate(self->handle, kind, &place, (size_t)bytes, &block));
    if (status != IRIS_OK)
        return iris_py_raise(status);
    PyObject *owner = PyCapsule_New(block, NULL, free_block);
    if (!owner)
        return NULL;
    PyCapsule_SetContext(owner, Py_NewRef(&self->base));
    const bool on_host = kind == IRIS_MEMORY_HOST || kind == IRIS_MEMORY_VMM_HOST;
    PyObject *buffer = iris_py_new_buffer(
        owner, block, (size_t)bytes, on_host ? "cpu" : iris_agent_backend(self->handle), place);
    Py_DECREF(owner);
    return buffer;
}

static PyObject *describe(const iris_region_info *region)
{
    return Py_BuildValue("NkksNO", iris_py_decode_name(region->name), region->address,
                         region->bytes, kind_names[region->kind - IRIS_MEMORY_HOST],
                         region->gpu < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(region->gpu),
                         region->read_only ? Py_True : Py_False);
}

/* regions(peer[, address]): all, or those that start there. */
PyObject *iris_py_regions(iris_py_agent *self, PyObject *args)
{
    const char *peer;
    iris_region_info *regions;
    size_t count;
    uint64_t address = UINT64_MAX;
    iris_status status;
    if (!PyArg_ParseTuple(args, "z|k", &peer, &address))
        return NULL;
    IRIS_PY_AGENT_CALL(status, self, iris_agent_list_regions(self->handle, peer, &regions, &count));
    if (status != IRIS_OK)
        return iris_py_raise(status);
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) {
        if (address != UINT64_MAX && regions[i].address != address)
            continue;
        PyObject *fields = describe(&regions[i]);
        if (!fields || PyList_Append(list, fields) < 0)
            Py_CLEAR(list);
        Py_XDECREF(fields);
    }
    iris_release_result(regions);
    return list;
}

PyObject *iris_py_find_region(iris_py_agent *self, PyObject *args)
{
    const char *peer, *name;
    iris_region_info region;
    iris_status status;
    if (!PyArg_ParseTuple(args, "zs", &peer, &name))
        return NULL;
    IRIS_PY_AGENT_CALL(status, self, iris_agent_find_region(self->handle, peer, name, &region));
    return status == IRIS_OK ? describe(&region) : iris_py_raise(status);
}

/* label(peer, name, address, bytes) */
PyObject *iris_py_label(iris_py_agent *self, PyObject *args)
{
    const char *peer;
    iris_region_info region = {0};
    char label[IRIS_LABEL_BYTES];
    iris_status status;
    if (!PyArg_ParseTuple(args, "zzkk", &peer, &region.name, &region.address, &region.bytes))
        return NULL;
    IRIS_PY_AGENT_CALL(status, self, iris_agent_get_label(self->handle, peer, &region, label));
    return status == IRIS_OK ? iris_py_decode_name(label) : iris_py_raise(status);
}

/* hold(array): its address, its bytes, whether it is read-only, and its keeper. */
static PyObject *hold(PyObject *module, PyObject *array)
{
    (void)module;
    iris_py_span span;
    if (iris_py_get_span(array, "the memory", IRIS_PY_STRIDED, &span) < 0)
        return NULL;
    return Py_BuildValue("kkON", (uintptr_t)span.address, span.bytes,
                         span.read_only ? Py_True : Py_False, span.keeper);
}

static PyMethodDef functions[] = {{"hold", hold, METH_O}, {NULL}};

int iris_py_add_agent_memory(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
