/* Context: starting and closing. */
#include "context.h"

#include <structmember.h>

typedef struct bootstrap {
    PyObject *all_gather;
    int size;
    PyObject *type, *value, *traceback; /* what it raised */
} bootstrap;

static int call_all_gather(const bootstrap *start, void *all, const void *mine, size_t bytes,
                           double timeout)
{
    PyObject *result =
        PyObject_CallFunction(start->all_gather, "y#d", mine, (Py_ssize_t)bytes, timeout);
    if (!result)
        return 1;
    const size_t total = bytes * (size_t)start->size;
    const bool fits = PyBytes_Check(result) && (size_t)PyBytes_GET_SIZE(result) == total;
    if (fits)
        memcpy(all, PyBytes_AS_STRING(result), total);
    else
        iris_py_fail(IRIS_ERR_MISMATCH, "the ranks are at different steps of starting a context");
    Py_DECREF(result);
    return !fits;
}

static int gather(void *user, void *all, const void *mine, size_t bytes, double timeout)
{
    bootstrap *start = user;
    const PyGILState_STATE state = PyGILState_Ensure();
    const int code = start->type || call_all_gather(start, all, mine, bytes, timeout);
    if (code == 0)
        iris_py_release_parked(); /* the peers have let go by now, and the new heap comes later */
    else if (!start->type)
        PyErr_Fetch(&start->type, &start->value, &start->traceback);
    PyGILState_Release(state);
    return code;
}

/* The all-gather may also fail while start-up unwinds from the real cause. */
static void raise_cause(iris_status status, bootstrap *start)
{
    if (start->type &&
        (status == IRIS_ERR_SYSTEM || !PyErr_GivenExceptionMatches(start->type, PyExc_Exception))) {
        PyErr_Restore(start->type, start->value, start->traceback);
        return;
    }
    iris_py_raise(status);
    Py_XDECREF(start->type);
    Py_XDECREF(start->value);
    Py_XDECREF(start->traceback);
}

static iris_status describe(iris_py_context *self)
{
    iris_rank_info info = IRIS_RANK_INFO_INIT;
    self->rank = iris_rank(self->ctx);
    self->size = iris_num_ranks(self->ctx);
    const iris_status status = iris_get_rank_info(self->ctx, self->rank, &info);
    if (status == IRIS_OK) {
        snprintf(self->backend, sizeof self->backend, "%s", info.backend);
        self->gpu = info.gpu;
        self->heap = iris_get_device(self->ctx).heap_;
        self->heap_size = info.heap_size;
    }
    return status;
}

static iris_py_context *new_context(PyTypeObject *type, iris_py_context *root)
{
    iris_py_context *self = (iris_py_context *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->generation = iris_py_generation();
    self->root = root ? (iris_py_context *)Py_NewRef(root) : self;
    if (root) {
        self->next_team = root->next_team;
        root->next_team = self;
    }
    if (!(self->messages = PyDict_New()))
        Py_CLEAR(self);
    return self;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"rank",    "size",    "all_gather", "heap_size",
                            "timeout", "backend", "gpu",        NULL};
    iris_options options = IRIS_OPTIONS_INIT;
    bootstrap start = {0};
    int rank, gpu;
    Py_ssize_t heap_size;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "iiOndzi:Context", names, &rank, &start.size,
                                     &start.all_gather, &heap_size, &options.timeout,
                                     &options.backend, &gpu))
        return NULL;
    options.heap_size = (size_t)heap_size;
    options.gpu = iris_py_gpu_option(gpu);
    iris_py_context *self = new_context(type, NULL);
    if (!self)
        return NULL;
    iris_py_release_parked();

    PyThreadState *thread = PyEval_SaveThread();
    iris_status status = iris_init(rank, start.size, gather, &start, &options, &self->ctx);
    PyEval_RestoreThread(thread);
    if (status == IRIS_OK)
        status = describe(self);
    if (status != IRIS_OK)
        raise_cause(status, &start);
    else if (iris_py_track(self->ctx) == 0)
        return &self->base;
    Py_DECREF(self);
    return NULL;
}

static PyObject *team_of(iris_py_context *parent, const int *ranks, int count)
{
    iris_py_context *self = new_context(Py_TYPE(parent), parent->root);
    iris_context *ctx = NULL;
    iris_py_call call;
    if (!self || iris_py_begin(&call, parent, false) < 0) {
        Py_XDECREF(self);
        return NULL;
    }
    const iris_status status = iris_team_create(parent->ctx, ranks, count, &ctx);
    PyEval_RestoreThread(call.thread);
    self->ctx = ctx;
    call.thread = PyEval_SaveThread();
    if (iris_py_end(&call, status == IRIS_OK ? describe(self) : status) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *create_team(PyObject *parent, PyObject *members)
{
    const Py_ssize_t count = PyTuple_Size(members);
    int *ranks = count < 0 ? NULL : PyMem_Calloc((size_t)count + 1, sizeof *ranks);
    if (!ranks)
        return count < 0 ? NULL : PyErr_NoMemory();
    Py_ssize_t taken = 0;
    while (taken < count && iris_py_to_rank(PyTuple_GET_ITEM(members, taken), &ranks[taken]))
        taken++;
    PyObject *team = taken < count
                         ? NULL
                         : team_of((iris_py_context *)parent, ranks, (int)Py_MIN(count, INT_MAX));
    PyMem_Free(ranks);
    return team;
}

static void destroy(PyObject *object)
{
    iris_py_context *self = (iris_py_context *)object, *root = self->root;
    for (iris_py_context *each = root; each; each = each->next_team)
        if (each->next_team == self)
            each->next_team = self->next_team;
    iris_py_release(self);
    Py_XDECREF(self->messages);
    if (root != self)
        Py_DECREF(root);
    Py_TYPE(object)->tp_free(object);
}

/* A team has no arrays that could outlive it. */
static int close_team(iris_py_context *self)
{
    iris_context *ctx = self->ctx;
    iris_py_call call;
    int unused;
    if (self->root->closed)
        return 0;
    if (iris_py_begin(&call, self, true) < 0 || iris_py_end(&call, iris_close(ctx, 0, &unused)) < 0)
        return -1;
    if (self->users || !self->ctx) /* another thread is in a call, and releases it afterwards */
        return 0;
    iris_py_drop_messages(self);
    self->closed = true;
    self->ctx = NULL;
    self->root->users++;
    PyThreadState *thread = PyEval_SaveThread();
    const iris_status status = iris_finalize(ctx);
    PyEval_RestoreThread(thread);
    if (status != IRIS_OK)
        iris_py_raise(status);
    iris_py_drop_user(self->root);
    return status == IRIS_OK ? 0 : -1;
}

static int close_with_peers(iris_py_context *self)
{
    const bool in_use = self->users > 0;
    int anywhere = true;
    iris_py_call call;
    int code = iris_py_begin(&call, self, true);
    if (code == 0)
        code = iris_py_end(&call, iris_close(self->ctx, in_use, &anywhere));
    if (code < 0 || anywhere || self->users) /* the last is a thread that raced with this call */
        return code;
    iris_py_drop_messages(self);
    iris_context *ctx = self->ctx;
    self->closed = true;
    self->ctx = NULL;
    iris_py_release_teams(self);
    iris_py_untrack(ctx);
    PyThreadState *thread = PyEval_SaveThread();
    const iris_status status = iris_finalize(ctx);
    PyEval_RestoreThread(thread);
    return status == IRIS_OK || iris_py_raise(status) ? 0 : -1;
}

static PyObject *close_context(PyObject *object, PyObject *together)
{
    iris_py_context *self = (iris_py_context *)object;
    if (self->closed || self->generation != iris_py_generation())
        Py_RETURN_NONE;
    int code = 0;
    if (together == Py_True && !self->interrupted) {
        if (self->in_collective)
            return iris_py_fail(IRIS_ERR_BUSY, "another thread is in a collective call");
        code = self->root == self ? close_with_peers(self) : close_team(self);
    }
    self->closed = true;
    /* A failure's traceback keeps tensors alive, so leaving may come too late to tell the peers. */
    (together == Py_True && code == 0 ? iris_interrupt : iris_abort)(self->ctx);
    iris_py_drop_messages(self);
    for (iris_py_context *team = self->next_team; team && self->root == self;
         team = team->next_team)
        iris_py_drop_messages(team);
    if (self->users == 0)
        iris_py_release(self);
    iris_py_release_parked();
    return code < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *rank_info(PyObject *object, PyObject *argument)
{
    const iris_py_context *self = (iris_py_context *)object;
    iris_rank_info info = IRIS_RANK_INFO_INIT;
    int rank;
    if (!iris_py_to_rank(argument, &rank) || iris_py_check_usable(self) < 0)
        return NULL;
    const iris_status status = iris_get_rank_info(self->ctx, rank, &info);
    return status == IRIS_OK ? Py_BuildValue("iN", info.processors, PyBool_FromLong(info.mapped))
                             : iris_py_raise(status);
}

static PyObject *set_timeout(PyObject *object, PyObject *argument)
{
    const iris_py_context *self = (iris_py_context *)object;
    const double seconds = PyFloat_AsDouble(argument);
    if (PyErr_Occurred() || iris_py_check_usable(self) < 0)
        return NULL;
    const iris_status status = iris_set_timeout(self->ctx, seconds);
    return status == IRIS_OK ? Py_NewRef(Py_None) : iris_py_raise(status);
}

static PyObject *check_kernels(PyObject *object, PyObject *unused)
{
    (void)unused;
    const iris_py_context *self = (iris_py_context *)object;
    if (iris_py_check_usable(self) < 0)
        return NULL;
    const iris_status status = iris_check_kernels(self->ctx);
    return status == IRIS_OK ? Py_NewRef(Py_None) : iris_py_raise(status);
}

static PyMethodDef methods[] = {
    {"set_timeout", set_timeout, METH_O},
    {"check_kernels", check_kernels, METH_NOARGS},
    {"close", close_context, METH_O},
    {"team", create_team, METH_O},
    {"rank_info", rank_info, METH_O},
    {"allocate", iris_py_allocate, METH_O},
    {"holds", iris_py_holds, METH_O},
    {"peer_buffer", iris_py_peer_buffer, METH_VARARGS},
    {"kernel_table", iris_py_kernel_table, METH_NOARGS},
    {"move", iris_py_move, METH_VARARGS},
    {"signal", iris_py_signal, METH_VARARGS},
    {"atomic", iris_py_atomic, METH_VARARGS},
    {"barrier", iris_py_barrier, METH_NOARGS},
    {"sync", iris_py_sync, METH_O},
    {"host_broadcast", iris_py_host_broadcast, METH_VARARGS},
    {"host_all_gather", iris_py_host_all_gather, METH_O},
    {"collective", IRIS_PY_METHOD(iris_py_collective), METH_FASTCALL},
    {"all_reduce_rms_norm", iris_py_all_reduce_rms_norm, METH_VARARGS},
    {"experts", iris_py_create_experts, METH_VARARGS},
    {"start_message", IRIS_PY_METHOD(iris_py_start_message), METH_FASTCALL},
    {"wait_message", iris_py_wait_message, METH_O},
    {NULL},
};

static PyMemberDef members[] = {
    {"rank", T_INT, offsetof(iris_py_context, rank), READONLY},
    {"size", T_INT, offsetof(iris_py_context, size), READONLY},
    {"gpu", T_INT, offsetof(iris_py_context, gpu), READONLY},
    {"backend", T_STRING_INPLACE, offsetof(iris_py_context, backend), READONLY},
    {"heap_size", T_ULONG, offsetof(iris_py_context, heap_size), READONLY},
    {"closed", T_BOOL, offsetof(iris_py_context, closed), READONLY},
    {NULL},
};

static PyTypeObject context_type = {
    IRIS_PY_TYPE_HEAD,
    .tp_name = "iris_shmem._core.Context",
    .tp_basicsize = sizeof(iris_py_context),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_methods = methods,
    .tp_members = members,
};

int iris_py_add_context(PyObject *module)
{
    if (iris_py_watch_forks() < 0 || iris_py_add_exit(module) < 0 ||
        PyType_Ready(&iris_py_block_type) < 0 || PyType_Ready(&iris_py_experts_type) < 0)
        return -1;
    return PyModule_AddType(module, &context_type);
}
