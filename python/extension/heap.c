/* Blocks of the heap, peers' copies of them, and moving bytes and signals from the host. */
#include "context.h"

#include <search.h>

/* What a Buffer over a heap holds on to. */
typedef struct block {
    PyObject base;
    iris_py_context *context;
    void *address;    /* NULL for a peer's copy, which has instead */
    PyObject *keeper; /* the local block */
    size_t bytes;
} block;

/* Ranges that overlap are equal. */
static int compare_blocks(const void *one, const void *other)
{
    const block *a = one, *b = other;
    return ((uintptr_t)a->address >= (uintptr_t)b->address + b->bytes) -
           ((uintptr_t)b->address >= (uintptr_t)a->address + a->bytes);
}

static void destroy_block(PyObject *object)
{
    block *self = (block *)object;
    if (self->address)
        tdelete(self, &self->context->blocks, compare_blocks);
    if (self->context->generation == iris_py_generation())
        iris_free(self->context->ctx, self->address);
    Py_XDECREF(self->keeper);
    iris_py_drop_user(self->context);
    Py_DECREF(self->context);
    PyObject_Free(self);
}

PyTypeObject iris_py_block_type = {
    IRIS_PY_TYPE_HEAD,
    .tp_name = "iris_shmem._core.Block",
    .tp_basicsize = sizeof(block),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = destroy_block,
};

/* It belongs to the root, even if a team asks for it. */
static block *new_block(iris_py_context *context)
{
    block *self =
        iris_py_check_usable(context) < 0 ? NULL : PyObject_New(block, &iris_py_block_type);
    if (self) {
        self->context = (iris_py_context *)Py_NewRef(context->root);
        self->address = self->keeper = NULL;
        context->root->users++;
    }
    return self;
}

/* A new reference to the block that holds all of a span, or NULL. Holding the array or its storage
 * would not do: PyTorch can move either to other memory. */
static PyObject *block_around(const iris_py_context *context, const iris_py_span *span)
{
    block **found = tfind(&(block){.address = span->address, .bytes = 1}, &context->root->blocks,
                          compare_blocks);
    if (!found || span->address + span->bytes > (char *)(*found)->address + (*found)->bytes)
        return iris_py_fail(IRIS_ERR_ARGUMENT,
                            "the array is not in this context's heap, within one allocation");
    return Py_NewRef(*found);
}

static PyObject *buffer_of(block *owner, void *address, size_t bytes)
{
    const iris_py_context *context = owner->context;
    return iris_py_new_buffer(&owner->base, address, bytes, context->backend, context->gpu);
}

/* With None, this rank takes its turn only to fail the call on all ranks. */
PyObject *iris_py_allocate(PyObject *self, PyObject *size)
{
    const bool refused = size == Py_None;
    const size_t bytes = refused ? 0 : PyLong_AsSize_t(size);
    block *owner = PyErr_Occurred() ? NULL : new_block((iris_py_context *)self);
    iris_py_call call;
    PyObject *result = NULL;
    if (owner && iris_py_begin(&call, (iris_py_context *)self, true) == 0) {
        const iris_status status =
            iris_alloc(call.context->ctx, bytes, refused ? NULL : &owner->address);
        const char *text = iris_last_error();
        const char *culprit = status == IRIS_ERR_ARGUMENT && strstr(text, "out is NULL")
                                  ? strstr(text, "on rank ")
                                  : NULL;
        owner->bytes = bytes;
        if (iris_py_end(&call, status) == 0)
            result = bytes && !tsearch(owner, &owner->context->blocks, compare_blocks)
                         ? PyErr_NoMemory()
                         : buffer_of(owner, owner->address, bytes);
        else if (culprit && !call.interrupted)
            iris_py_fail(IRIS_ERR_MISMATCH,
                         "the allocation failed on rank %ld, whose error says why",
                         strtol(culprit + strlen("on rank "), NULL, 10));
    }
    Py_XDECREF(owner);
    return result;
}

static bool is_in_heap(const iris_py_context *context, const iris_py_span *span)
{
    const size_t offset = (uintptr_t)span->address - (uintptr_t)context->heap;
    return context->ctx && offset < context->heap_size &&
           span->bytes <= context->heap_size - offset;
}

PyObject *iris_py_holds(PyObject *self, PyObject *array)
{
    iris_py_span span;
    if (iris_py_get_span(array, "the array", IRIS_PY_STRIDED, &span) < 0)
        return NULL;
    Py_DECREF(span.keeper);
    return PyBool_FromLong(!span.bytes || is_in_heap((iris_py_context *)self, &span));
}

static int find_heap_of(const iris_py_context *context, int peer, char **out)
{
    iris_rank_info info = IRIS_RANK_INFO_INIT;
    uint64_t *bases = PyMem_Calloc((size_t)context->size, sizeof *bases);
    if (!bases) {
        PyErr_NoMemory();
        return -1;
    }
    iris_status status = iris_get_rank_info(context->ctx, peer, &info);
    if (status == IRIS_OK)
        status = iris_get_heap_bases(context->ctx, bases, (size_t)context->size);
    if (status != IRIS_OK)
        iris_py_raise(status);
    else if (!info.mapped)
        iris_py_fail(IRIS_ERR_UNSUPPORTED,
                     "rank %d is reached through the network, so its heap has no address here; use "
                     "read() and write()",
                     peer);
    else
        *out = (char *)(uintptr_t)bases[peer];
    PyMem_Free(bases);
    return status == IRIS_OK && info.mapped ? 0 : -1;
}

PyObject *iris_py_peer_buffer(PyObject *self, PyObject *args)
{
    iris_py_context *context = (iris_py_context *)self;
    PyObject *array, *result = NULL;
    int peer;
    block *owner =
        PyArg_ParseTuple(args, "OO&", &array, iris_py_to_rank, &peer) ? new_block(context) : NULL;
    iris_py_span span;
    char *theirs = NULL;
    if (owner && find_heap_of(context, peer, &theirs) == 0 &&
        iris_py_get_span(array, "the array", IRIS_PY_STRIDED, &span) == 0) {
        if (!span.bytes)
            result = buffer_of(owner, NULL, 0);
        else if ((owner->keeper = block_around(context, &span)))
            result = buffer_of(owner, theirs + (span.address - context->heap), span.bytes);
        Py_DECREF(span.keeper);
    }
    Py_XDECREF(owner);
    return result;
}

static PyObject *move_spans(iris_py_context *context, const iris_py_span *remote,
                            const iris_py_span *local, int peer, bool outward, iris_stream stream)
{
    if (iris_py_check_usable(context) < 0)
        return NULL;
    if (remote->bytes && !is_in_heap(context, remote))
        return iris_py_fail(IRIS_ERR_ARGUMENT,
                            "remote is not in this rank's heap; %s takes this rank's own copy as "
                            "remote, and not a peer_view()",
                            outward ? "write(remote, local, rank)" : "read(local, remote, rank)");
    if (local->on_gpu && context->gpu < 0)
        return iris_py_fail(IRIS_ERR_ARGUMENT, "local is on a GPU, but the backend is cpu");
    iris_py_call call;
    if (iris_py_begin(&call, context, false) < 0)
        return NULL;
    iris_status status =
        outward
            ? iris_write(context->ctx, remote->address, local->address, local->bytes, peer, stream)
            : iris_read(context->ctx, local->address, remote->address, local->bytes, peer, stream);
    /* Nothing keeps host memory alive for a stream. */
    if (status == IRIS_OK && stream && !local->on_gpu)
        status = iris_stream_sync(context->ctx, stream);
    return iris_py_end_with_none(&call, status);
}

PyObject *iris_py_move(PyObject *self, PyObject *args)
{
    PyObject *remote_array, *local_array, *result = NULL;
    int peer, outward;
    unsigned long long stream;
    iris_py_span remote, local;
    iris_py_shape shapes[2];
    if (!PyArg_ParseTuple(args, "OOO&pK", &remote_array, &local_array, iris_py_to_rank, &peer,
                          &outward, &stream) ||
        iris_py_get_shaped_span(remote_array, "remote", IRIS_PY_TYPED, &shapes[0], &remote) < 0)
        return NULL;
    const unsigned flags = IRIS_PY_TYPED | (outward ? 0 : IRIS_PY_WRITABLE);
    if (iris_py_get_shaped_span(local_array, "local", flags, &shapes[1], &local) == 0) {
        if (iris_py_check_copy(remote_array, &remote, local_array, &local) == 0)
            result = move_spans((iris_py_context *)self, &remote, &local, peer, outward,
                                (iris_stream)(uintptr_t)stream);
        Py_DECREF(local.keeper);
    }
    Py_DECREF(remote.keeper);
    return result;
}

static int to_signal_value(PyObject *number, void *out)
{
    PyObject *index = PyNumber_Index(number);
    *(uint64_t *)out = index ? PyLong_AsUnsignedLongLong(index) : 0;
    if (index && PyErr_Occurred())
        iris_py_fail(IRIS_ERR_ARGUMENT, "the value is %R, but a signal holds 0 to 2**64 - 1",
                     index);
    Py_XDECREF(index);
    return !PyErr_Occurred();
}

/* Sends to `peer`, or waits if `how` is a comparison. */
PyObject *iris_py_signal(PyObject *self, PyObject *args)
{
    iris_py_context *context = (iris_py_context *)self;
    PyObject *array, *result = NULL;
    uint64_t value;
    int how, peer;
    unsigned long long handle;
    iris_py_span flag;
    if (!PyArg_ParseTuple(args, "OO&iO&K", &array, to_signal_value, &value, &how, iris_py_to_rank,
                          &peer, &handle) ||
        iris_py_get_span(array, "the signal", IRIS_PY_TYPED, &flag) < 0)
        return NULL;
    iris_stream stream = (iris_stream)(uintptr_t)handle;
    uint64_t *word = (void *)flag.address;
    iris_py_call call;
    if (flag.bytes != sizeof *word || !flag.dtype || !strstr(flag.dtype->name, "int64"))
        iris_py_fail(IRIS_ERR_ARGUMENT,
                     "a signal is one int64 or uint64 element, such as flags[i:i+1]");
    else if (iris_py_begin(&call, context, false) == 0)
        result = iris_py_end_with_none(
            &call, how >= IRIS_CMP_EQ
                       ? iris_wait_signal(context->ctx, word, (iris_cmp)how, value, stream)
                       : iris_write_signal(context->ctx, NULL, NULL, 0, word, value,
                                           (iris_signal_op)how, peer, stream));
    Py_DECREF(flag.keeper);
    return result;
}

/* The operands and the result are one element each, as bytes. */
PyObject *iris_py_atomic(PyObject *self, PyObject *args)
{
    iris_py_context *context = (iris_py_context *)self;
    PyObject *array, *result = NULL;
    const char *value, *expected;
    Py_ssize_t bytes, expected_bytes;
    int op, peer;
    unsigned long long stream;
    iris_py_span word;
    if (!PyArg_ParseTuple(args, "Oiy#y#O&K", &array, &op, &value, &bytes, &expected,
                          &expected_bytes, iris_py_to_rank, &peer, &stream) ||
        iris_py_get_span(array, "remote", IRIS_PY_TYPED, &word) < 0)
        return NULL;
    iris_py_call call;
    uint64_t old = 0;
    if (!word.dtype || word.bytes * 8 != word.dtype->bits || word.bytes != (size_t)bytes ||
        expected_bytes != bytes) {
        iris_py_fail(IRIS_ERR_ARGUMENT, "an atomic takes one element, such as counts[i:i+1]");
    } else if (iris_py_begin(&call, context, false) == 0) {
        iris_status status =
            stream ? iris_stream_sync(context->ctx, (iris_stream)(uintptr_t)stream) : IRIS_OK;
        if (status == IRIS_OK)
            status = iris_host_atomic(context->ctx, (iris_atomic_op)op,
                                      (iris_dtype)word.dtype->reducible_as, word.address, value,
                                      expected, &old, peer);
        if (iris_py_end(&call, status) == 0)
            result = PyBytes_FromStringAndSize((const char *)&old, bytes);
    }
    Py_DECREF(word.keeper);
    return result;
}
