/* Agent: the life of an iris_agent among Python's threads, forks and garbage collection. */
#include "agent.h"

#include <math.h>
#include <pthread.h>

#define SLICE_SECONDS 0.05
#define GRACE_SECONDS 3.0 /* for dropped transfers, when the agent closes */

static unsigned generation;
static PyObject *close_later_call;

static void count_fork(void)
{
    generation++;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int iris_py_deadline_after(PyObject *timeout, double *deadline)
{
    const double seconds = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout);
    if (seconds >= 0) {
        *deadline = seconds == 0 ? 0 : now() + seconds;
        return 0;
    }
    if (!PyErr_Occurred())
        iris_py_fail(IRIS_ERR_ARGUMENT, "the timeout is %R; expected seconds, or None", timeout);
    return -1;
}

double iris_py_next_slice(double deadline)
{
    const double left = deadline == 0 ? 0 : deadline - now();
    return left < 0 ? 0 : left < SLICE_SECONDS ? left : SLICE_SECONDS;
}

PyObject *iris_py_decode_name(const char *name)
{
    return name ? PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "backslashreplace")
                : Py_NewRef(Py_None);
}

bool iris_py_agent_is_inherited(const iris_py_agent *agent)
{
    return agent->generation != generation;
}

int iris_py_agent_check(const iris_py_agent *agent)
{
    if (iris_py_agent_is_inherited(agent))
        iris_py_fail(IRIS_ERR_ARGUMENT, "agent %R does not survive fork; make one in this process",
                     agent->name);
    else if (agent->state != IRIS_PY_OPEN)
        iris_py_fail(IRIS_ERR_ARGUMENT, "agent %R is closed", agent->name);
    else
        return 0;
    return -1;
}

PyThreadState *iris_py_agent_enter(iris_py_agent *agent)
{
    agent->calls++;
    return PyEval_SaveThread();
}

void iris_py_agent_leave(iris_py_agent *agent, PyThreadState *thread)
{
    PyEval_RestoreThread(thread);
    agent->calls--;
}

typedef struct losses {
    size_t count;
    char first[1024];
} losses;

static void discard(iris_transfer *transfer, iris_status outcome, losses *lost)
{
    if (outcome != IRIS_OK && !lost->count++)
        snprintf(lost->first, sizeof lost->first, "%s",
                 outcome == IRIS_PENDING ? "it was still running when its agent closed"
                                         : iris_last_error());
    iris_transfer_destroy(transfer);
}

/* May run within a destructor. */
static void warn_of(const losses *lost)
{
    if (!lost->count)
        return;
    PyObject *type, *value, *trace;
    PyErr_Fetch(&type, &value, &trace);
    if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1,
                         "%zu transfers or notifications that nobody waited for failed: %s",
                         lost->count, lost->first) < 0)
        PyErr_WriteUnraisable(NULL);
    PyErr_Restore(type, value, trace);
}

/* Sweeps ever more rarely while a stalled peer lets them pile up. */
static void sweep(iris_py_agent *self, losses *lost)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->dropped_count; i++) {
        const iris_status outcome = iris_transfer_test(self->dropped[i]);
        if (outcome == IRIS_PENDING)
            self->dropped[kept++] = self->dropped[i];
        else
            discard(self->dropped[i], outcome, lost);
    }
    self->dropped_count = kept;
    self->sweep_at = 2 * kept;
}

void iris_py_agent_adopt(iris_py_agent *self, iris_transfer *transfer)
{
    losses lost;
    lost.count = 0;
    if (self->dropped_count >= self->sweep_at)
        sweep(self, &lost);
    if (self->dropped_count == self->dropped_room) {
        const size_t room = 2 * self->dropped_room + 16;
        iris_transfer **larger = realloc(self->dropped, room * sizeof(iris_transfer *));
        self->dropped = larger ? larger : self->dropped;
        self->dropped_room = larger ? room : self->dropped_room;
    }
    if (self->dropped_count < self->dropped_room)
        self->dropped[self->dropped_count++] = transfer;
    else
        discard(transfer, iris_transfer_wait(transfer, GRACE_SECONDS), &lost);
    warn_of(&lost);
}

static void nap(void)
{
    PyThreadState *thread = PyEval_SaveThread();
    nanosleep(&(struct timespec){0, 500000}, NULL);
    PyEval_RestoreThread(thread);
}

/* Needs no GIL: nothing else touches a closing agent. */
static iris_status finish(iris_py_agent *self, losses *lost)
{
    const double deadline = now() + GRACE_SECONDS;
    for (size_t i = 0; i < self->dropped_count; i++) {
        const double left = deadline - now();
        discard(self->dropped[i], iris_transfer_wait(self->dropped[i], left > 0 ? left : 0), lost);
    }
    self->dropped_count = 0;
    const iris_status status = iris_agent_close(self->handle);
    return status == IRIS_OK ? iris_agent_destroy(self->handle) : status;
}

/* The thread's reference keeps the agent, and so the registered memory, until the peer lets go. */
static void close_later(iris_py_agent *self)
{
    PyObject *type, *value, *trace;
    PyErr_Fetch(&type, &value, &trace);
    Py_XDECREF(PyObject_CallOneArg(close_later_call, &self->base));
    PyErr_Restore(type, value, trace);
}

static PyObject *close_agent(iris_py_agent *self, PyObject *unused)
{
    (void)unused;
    if (iris_py_agent_is_inherited(self))
        Py_RETURN_NONE;
    while (self->state == IRIS_PY_CLOSING)
        nap();
    if (self->state == IRIS_PY_CLOSED)
        Py_RETURN_NONE;
    const bool is_first = self->state == IRIS_PY_OPEN;
    self->state = IRIS_PY_CLOSING;
    while (self->calls)
        nap();
    losses lost = {0};
    PyThreadState *thread = PyEval_SaveThread();
    const iris_status status = finish(self, &lost);
    PyEval_RestoreThread(thread);
    self->state = status == IRIS_OK ? IRIS_PY_CLOSED : IRIS_PY_HELD_UP;
    PyObject *result = iris_py_none_or_raise(status);
    if (result)
        PyDict_Clear(self->keepers);
    else if (is_first)
        close_later(self);
    warn_of(&lost);
    return result;
}

static void finalize(PyObject *object)
{
    iris_py_agent *self = (iris_py_agent *)object;
    PyObject *type, *value, *trace;
    PyErr_Fetch(&type, &value, &trace);
    PyObject *result = self->state == IRIS_PY_OPEN ? close_agent(self, NULL) : Py_NewRef(Py_None);
    if (!result)
        PyErr_WriteUnraisable(self->name);
    Py_XDECREF(result);
    PyErr_Restore(type, value, trace);
}

static void destroy(PyObject *object)
{
    iris_py_agent *self = (iris_py_agent *)object;
    if (PyObject_CallFinalizerFromDealloc(object) < 0)
        return;
    /* No thread could be started, and a peer may yet write. */
    if (self->state != IRIS_PY_HELD_UP)
        Py_XDECREF(self->keepers);
    free(self->dropped);
    Py_XDECREF(self->name);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"name",        "timeout", "backend", "log",    "gpu", "listen_address",
                            "listen_port", "network", "key",     "folder", NULL};
    iris_agent_options options = IRIS_AGENT_OPTIONS_INIT;
    options.gpu = -1;
    const char *name;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "s|$dzzizizzz:Agent", names, &name,
                                     &options.timeout, &options.backend, &options.log, &options.gpu,
                                     &options.listen_address, &options.listen_port,
                                     &options.network, &options.key, &options.folder))
        return NULL;
    options.gpu = iris_py_gpu_option(options.gpu);
    if (isinf(options.timeout) && options.timeout > 0)
        options.timeout = IRIS_NO_TIMEOUT;
    iris_py_agent *self = (iris_py_agent *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->state = IRIS_PY_CLOSED;
    self->generation = generation;
    if ((self->name = iris_py_decode_name(name)) &&
        (self->name_text = PyUnicode_AsUTF8(self->name)) && (self->keepers = PyDict_New())) {
        PyThreadState *thread = PyEval_SaveThread();
        const iris_status status = iris_agent_create(name, &options, &self->handle);
        PyEval_RestoreThread(thread);
        if (status == IRIS_OK) {
            self->state = IRIS_PY_OPEN;
            return &self->base;
        }
        iris_py_raise(status);
    }
    Py_DECREF(self);
    return NULL;
}

static PyObject *facts(iris_py_agent *self, PyObject *unused)
{
    (void)unused;
    if (iris_py_agent_check(self) < 0)
        return NULL;
    return Py_BuildValue("sii", iris_agent_backend(self->handle), iris_agent_port(self->handle),
                         iris_agent_event_fd(self->handle));
}

static PyObject *get_closed(PyObject *object, void *unused)
{
    (void)unused;
    const iris_py_agent *self = (iris_py_agent *)object;
    return PyBool_FromLong(self->state != IRIS_PY_OPEN || iris_py_agent_is_inherited(self));
}

static PyMethodDef methods[] = {
    {"close", IRIS_PY_METHOD(close_agent), METH_NOARGS},
    {"facts", IRIS_PY_METHOD(facts), METH_NOARGS},
    {"register", IRIS_PY_METHOD(iris_py_register), METH_VARARGS},
    {"register_file", IRIS_PY_METHOD(iris_py_register_file), METH_VARARGS},
    {"deregister", IRIS_PY_METHOD(iris_py_deregister), METH_VARARGS},
    {"allocate", IRIS_PY_METHOD(iris_py_allocate_block), METH_VARARGS},
    {"regions", IRIS_PY_METHOD(iris_py_regions), METH_VARARGS},
    {"find_region", IRIS_PY_METHOD(iris_py_find_region), METH_VARARGS},
    {"label", IRIS_PY_METHOD(iris_py_label), METH_VARARGS},
    {"peers", IRIS_PY_METHOD(iris_py_peers), METH_NOARGS},
    {"metadata", IRIS_PY_METHOD(iris_py_metadata), METH_VARARGS},
    {"add_peer", IRIS_PY_METHOD(iris_py_add_peer), METH_VARARGS},
    {"remove_peer", IRIS_PY_METHOD(iris_py_remove_peer), METH_VARARGS},
    {"check_peer", IRIS_PY_METHOD(iris_py_check_peer), METH_VARARGS},
    {"call_listener", IRIS_PY_METHOD(iris_py_call_listener), METH_VARARGS},
    {"events", IRIS_PY_METHOD(iris_py_events), METH_VARARGS},
    {"prepare", IRIS_PY_METHOD(iris_py_prepare), METH_VARARGS},
    {"pair", IRIS_PY_METHOD(iris_py_pair), METH_VARARGS},
    {"select", IRIS_PY_METHOD(iris_py_select), METH_VARARGS},
    {"batch", IRIS_PY_METHOD(iris_py_batch), METH_VARARGS},
    {NULL},
};

static PyGetSetDef properties[] = {{"closed", get_closed}, {NULL}};

static PyTypeObject agent_type = {
    IRIS_PY_TYPE_HEAD,
    .tp_name = "iris_shmem._core.Agent",
    .tp_basicsize = sizeof(iris_py_agent),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_finalize = finalize,
    .tp_dealloc = destroy,
    .tp_methods = methods,
    .tp_getset = properties,
};

int iris_py_add_agents(PyObject *module)
{
    if (pthread_atfork(NULL, NULL, count_fork) != 0) {
        PyErr_NoMemory();
        return -1;
    }
    PyObject *life = PyImport_ImportModule("iris_shmem._agent_life");
    close_later_call = life ? PyObject_GetAttrString(life, "close_later") : NULL;
    Py_XDECREF(life);
    const bool failed = !close_later_call || PyModule_AddType(module, &agent_type) ||
                        iris_py_add_blocks(module) || iris_py_add_agent_memory(module) ||
                        iris_py_add_lists(module) || iris_py_add_transfer(module);
    return failed ? -1 : 0;
}
