/* Making prepared lists and transfers. */
#include "agent.h"

#define LIST_CAPSULE "iris_shmem.list"

static void destroy_list(PyObject *capsule)
{
    iris_py_agent *agent = PyCapsule_GetContext(capsule);
    if (!iris_py_agent_is_inherited(agent))
        iris_list_destroy(PyCapsule_GetPointer(capsule, LIST_CAPSULE));
    Py_DECREF(agent);
}

static PyObject *prepare(iris_py_agent *self, const char *peer, const iris_py_blocks *blocks)
{
    iris_list *list;
    iris_status status;
    IRIS_PY_AGENT_CALL(
        status, self,
        iris_list_prepare(self->handle, peer, blocks->descriptors, blocks->count, &list));
    if (status != IRIS_OK)
        return iris_py_raise(status);
    PyObject *capsule = PyCapsule_New(list, LIST_CAPSULE, destroy_list);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(&self->base));
    else
        iris_list_destroy(list);
    return capsule;
}

/* After a failure, the rows are read again as they are, so that the error has the user's index. */
static bool tries_unfolded(const PyObject *result, bool has_folded)
{
    if (result || !has_folded || !PyErr_ExceptionMatches(PyExc_RuntimeError))
        return false;
    PyErr_Clear();
    return true;
}

/* prepare(peer, blocks): a capsule. */
PyObject *iris_py_prepare(iris_py_agent *self, PyObject *args)
{
    const char *peer;
    PyObject *memory;
    if (!PyArg_ParseTuple(args, "zO", &peer, &memory))
        return NULL;
    for (bool folds = true;; folds = false) {
        iris_py_blocks blocks;
        PyObject *list =
            iris_py_read_blocks(memory, peer ? "the remote memory" : "the local memory",
                                peer ? peer : self->name_text, folds, &blocks)
                ? NULL
                : prepare(self, peer, &blocks);
        iris_py_free_blocks(&blocks);
        if (!tries_unfolded(list, blocks.has_folded))
            return list;
    }
}

static iris_direction direction_of(int writes)
{
    return writes ? IRIS_WRITE : IRIS_READ;
}

static uint64_t count_blocks(const iris_py_blocks *side)
{
    uint64_t blocks = 0;
    for (size_t i = 0; i < side->count; i++)
        blocks += Py_MAX(side->descriptors[i].count, 1);
    return blocks;
}

static bool is_cut_alike(iris_transfer *transfer, const iris_py_blocks *local,
                         const iris_py_blocks *remote)
{
    iris_transfer_info info = IRIS_TRANSFER_INFO_INIT;
    iris_transfer_get_info(transfer, &info);
    return info.blocks == count_blocks(local) && info.blocks == count_blocks(remote);
}

static PyObject *pair(iris_py_agent *self, const char *peer, int writes, bool by_block,
                      const iris_py_blocks *local, const iris_py_blocks *remote)
{
    iris_transfer *transfer;
    iris_status status;
    IRIS_PY_AGENT_CALL(status, self,
                       iris_transfer_create(self->handle, peer, direction_of(writes),
                                            local->descriptors, local->count, remote->descriptors,
                                            remote->count, &transfer));
    if (status == IRIS_OK && by_block && !is_cut_alike(transfer, local, remote)) {
        iris_transfer_destroy(transfer);
        return iris_py_fail(IRIS_ERR_ARGUMENT,
                            "the two lists differ in their blocks' number or sizes");
    }
    return status == IRIS_OK ? iris_py_new_transfer(self, transfer) : iris_py_raise(status);
}

/* pair(peer, writes, local, remote[, by_block]): with the last, the sides must be cut alike. */
PyObject *iris_py_pair(iris_py_agent *self, PyObject *args)
{
    const char *peer;
    int writes, by_block = false;
    PyObject *here, *there;
    if (!PyArg_ParseTuple(args, "spOO|p", &peer, &writes, &here, &there, &by_block))
        return NULL;
    for (bool folds = true;; folds = false) {
        iris_py_blocks local, remote = {0};
        const bool failed =
            iris_py_read_blocks(here, "the local memory", self->name_text, folds, &local) ||
            iris_py_read_blocks(there, "the remote memory", peer, folds, &remote);
        PyObject *transfer = failed ? NULL : pair(self, peer, writes, by_block, &local, &remote);
        iris_py_free_blocks(&local);
        iris_py_free_blocks(&remote);
        if (!tries_unfolded(transfer, local.has_folded || remote.has_folded))
            return transfer;
    }
}

typedef struct selection {
    const iris_list *list;
    iris_py_integers indices;
} selection;

static int read_selection(PyObject *capsule, PyObject *indices, const char *what, selection *out)
{
    if (!(out->list = PyCapsule_GetPointer(capsule, LIST_CAPSULE)))
        return -1;
    out->indices.count = iris_list_size(out->list);
    return indices == Py_None ? 0 : iris_py_read_integers(indices, what, &out->indices);
}

static PyObject *select_entries(iris_py_agent *self, int writes, selection local, selection remote)
{
    if (local.indices.count != remote.indices.count)
        return iris_py_fail(IRIS_ERR_ARGUMENT, "there are %zu local indices and %zu remote ones",
                            local.indices.count, remote.indices.count);
    iris_transfer *transfer;
    iris_status status;
    IRIS_PY_AGENT_CALL(status, self,
                       iris_transfer_select(direction_of(writes), local.list, local.indices.values,
                                            remote.list, remote.indices.values, local.indices.count,
                                            &transfer));
    return status == IRIS_OK ? iris_py_new_transfer(self, transfer) : iris_py_raise(status);
}

/* select(writes, local list, its indices, remote list, its indices); None is every entry. */
PyObject *iris_py_select(iris_py_agent *self, PyObject *args)
{
    int writes;
    PyObject *here, *local_indices, *there, *remote_indices;
    if (!PyArg_ParseTuple(args, "pO!OO!O", &writes, &PyCapsule_Type, &here, &local_indices,
                          &PyCapsule_Type, &there, &remote_indices))
        return NULL;
    if (PyCapsule_GetContext(here) != self || PyCapsule_GetContext(there) != self)
        return iris_py_fail(IRIS_ERR_ARGUMENT, "agent %R did not prepare both lists", self->name);
    selection local = {0}, remote = {0};
    const bool failed = read_selection(here, local_indices, "the local indices", &local) ||
                        read_selection(there, remote_indices, "the remote indices", &remote);
    PyObject *transfer = failed ? NULL : select_entries(self, writes, local, remote);
    Py_XDECREF(local.indices.keeper);
    Py_XDECREF(remote.indices.keeper);
    return transfer;
}

static PyObject *make_batch(iris_py_agent *self, const char *peer, const char *writes,
                            const iris_py_blocks *local, const iris_py_blocks *remote)
{
    if (iris_py_agent_check(self) < 0)
        return NULL;
    iris_request *requests = calloc(local->count + 1, sizeof *requests);
    if (!requests)
        return PyErr_NoMemory();
    for (size_t i = 0; i < local->count; i++)
        requests[i] =
            (iris_request){direction_of(writes[i]), local->descriptors[i], remote->descriptors[i]};
    iris_transfer *batch;
    PyThreadState *thread = iris_py_agent_enter(self);
    const iris_status status =
        iris_transfer_create_batch(self->handle, peer, requests, local->count, &batch);
    iris_py_agent_leave(self, thread);
    free(requests);
    return status == IRIS_OK ? iris_py_new_transfer(self, batch) : iris_py_raise(status);
}

static int read_sides(PyObject *sides, size_t count, const char *what, const char *owner,
                      iris_py_blocks *out)
{
    if (iris_py_read_blocks(sides, what, owner, false, out) < 0)
        return -1;
    if (out->count == count && !out->has_uneven_items)
        return 0;
    iris_py_fail(IRIS_ERR_ARGUMENT, "each side of a request is one block, or one run");
    return -1;
}

/* batch(peer, a byte for each request that is 1 for a write, their local sides, their remote ones)
 */
PyObject *iris_py_batch(iris_py_agent *self, PyObject *args)
{
    const char *peer, *writes;
    Py_ssize_t count;
    PyObject *here, *there;
    if (!PyArg_ParseTuple(args, "sy#OO", &peer, &writes, &count, &here, &there))
        return NULL;
    iris_py_blocks local, remote = {0};
    const bool failed =
        read_sides(here, (size_t)count, "a request's local memory", self->name_text, &local) ||
        read_sides(there, (size_t)count, "a request's remote memory", peer, &remote);
    PyObject *batch = failed ? NULL : make_batch(self, peer, writes, &local, &remote);
    iris_py_free_blocks(&local);
    iris_py_free_blocks(&remote);
    return batch;
}

static PyObject *list_size(PyObject *module, PyObject *capsule)
{
    (void)module;
    const iris_list *list = PyCapsule_GetPointer(capsule, LIST_CAPSULE);
    return list ? PyLong_FromSize_t(iris_list_size(list)) : NULL;
}

static PyMethodDef functions[] = {{"list_size", list_size, METH_O}, {NULL}};

int iris_py_add_lists(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
