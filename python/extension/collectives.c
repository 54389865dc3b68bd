/* The calls that all ranks make together. */
#include "context.h"

typedef struct request {
    enum iris_py_collective kind;
    int op, root;
    iris_stream stream;
    iris_py_span dst, src;
    iris_py_shape *shapes; /* room for two */
    size_t count;          /* in a piece: elements of a reduction, else bytes */
    size_t *counts;        /* of an uneven call: those of dst, and then those of src */
} request;

PyObject *iris_py_barrier(PyObject *self, PyObject *unused)
{
    (void)unused;
    iris_py_call call;
    if (iris_py_begin(&call, (iris_py_context *)self, true) < 0)
        return NULL;
    return iris_py_end_with_none(&call, iris_barrier(call.context->ctx));
}

PyObject *iris_py_sync(PyObject *self, PyObject *stream)
{
    iris_stream handle = PyLong_AsVoidPtr(stream);
    iris_py_call call;
    if (PyErr_Occurred() || iris_py_begin(&call, (iris_py_context *)self, false) < 0)
        return NULL;
    return iris_py_end_with_none(&call, iris_stream_sync(call.context->ctx, handle));
}

/* A rank with bad arguments still takes its turn, so that the call fails on all ranks. */
static void refuse(iris_py_context *context, iris_status (*bad_call)(iris_context *, iris_stream),
                   iris_stream stream)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    iris_py_call call = {0};
    if (iris_py_begin(&call, context, true) == 0)
        iris_py_end(&call, bad_call(context->ctx, stream));
    if (!call.interrupted) {
        PyErr_Restore(type, value, traceback);
        return;
    }
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
}

/* The library refuses these two, and tells the other ranks. */

static iris_status refuse_in_stream(iris_context *ctx, iris_stream stream)
{
    return iris_broadcast(ctx, NULL, NULL, 0, -1, stream);
}

static iris_status refuse_on_host(iris_context *ctx, iris_stream unused)
{
    (void)unused;
    return iris_host_broadcast(ctx, NULL, 0, -1);
}

PyObject *iris_py_host_broadcast(PyObject *self, PyObject *args)
{
    Py_buffer data;
    int root;
    if (!PyArg_ParseTuple(args, "w*O&", &data, iris_py_to_rank, &root)) {
        refuse((iris_py_context *)self, refuse_on_host, NULL);
        return NULL;
    }
    iris_py_call call;
    PyObject *result = NULL;
    if (iris_py_begin(&call, (iris_py_context *)self, true) == 0)
        result = iris_py_end_with_none(
            &call, iris_host_broadcast(call.context->ctx, data.buf, (size_t)data.len, root));
    PyBuffer_Release(&data);
    return result;
}

PyObject *iris_py_host_all_gather(PyObject *self, PyObject *mine)
{
    iris_py_context *context = (iris_py_context *)self;
    const Py_ssize_t bytes = PyBytes_Size(mine);
    PyObject *all = bytes < 0 ? NULL : PyBytes_FromStringAndSize(NULL, bytes * context->size);
    iris_py_call call;
    if (all &&
        (iris_py_begin(&call, context, true) < 0 ||
         iris_py_end(&call, iris_host_all_gather(context->ctx, PyBytes_AS_STRING(all),
                                                 PyBytes_AS_STRING(mine), (size_t)bytes)) < 0))
        Py_CLEAR(all);
    return all;
}

static bool gathers(enum iris_py_collective kind)
{
    return kind == ALL_GATHER || kind == ALL_TO_ALL || kind == GATHER;
}

static bool scatters(enum iris_py_collective kind)
{
    return kind == ALL_TO_ALL || kind == SCATTER || kind == REDUCE_SCATTER;
}

/* A rank that is not the root may lack one operand. */
static const iris_py_span *typed_operand(const request *call)
{
    return call->src.type_name ? &call->src : &call->dst;
}

static PyObject *check_types(const request *call)
{
    const iris_py_span *typed = typed_operand(call);
    if (call->dst.type_name &&
        (typed->dtype != call->dst.dtype ||
         (!typed->dtype && strcmp(typed->type_name, call->dst.type_name) != 0)))
        return iris_py_fail(IRIS_ERR_ARGUMENT, "the input holds %s and the output %s",
                            typed->type_name, call->dst.type_name);
    if (call->kind >= REDUCE_SCATTER && !(typed->dtype && typed->dtype->reducible_as))
        return iris_py_fail(IRIS_ERR_ARGUMENT,
                            "reductions take bool, integers and real floats, not %s",
                            typed->type_name);
    return Py_None;
}

static size_t element_of(const request *call)
{
    const iris_py_dtype *dtype = typed_operand(call)->dtype;
    return dtype ? dtype->bits / 8 : 1;
}

static PyObject *measure_even(const iris_py_context *context, request *call)
{
    const size_t ranks = (size_t)context->size, element = element_of(call);
    const size_t src_pieces = scatters(call->kind) ? ranks : 1,
                 dst_pieces = gathers(call->kind) ? ranks : 1;
    const size_t piece = call->src.type_name ? call->src.bytes / src_pieces : call->dst.bytes;
    call->count = call->kind >= REDUCE_SCATTER ? piece / element : piece;
    if (!call->src.type_name || !call->dst.type_name)
        return Py_None;
    if (call->src.bytes % (src_pieces * element))
        return iris_py_fail(IRIS_ERR_ARGUMENT,
                            "the input's %zu elements do not divide among %zu ranks",
                            call->src.bytes / element, ranks);
    if (call->dst.bytes != piece * dst_pieces)
        return iris_py_fail(IRIS_ERR_ARGUMENT,
                            "the output has %zu elements, but this input on %zu ranks gives %zu",
                            call->dst.bytes / element, ranks, piece * dst_pieces / element);
    const enum iris_py_collective like = gathers(call->kind) && scatters(call->kind) ? ALL_TO_ALL
                                         : gathers(call->kind)                       ? ALL_GATHER
                                         : scatters(call->kind) ? REDUCE_SCATTER
                                                                : ALL_REDUCE;
    return iris_py_check_shapes(like, context->size, &call->dst, &call->src) < 0 ? NULL : Py_None;
}

static PyObject *measure_uneven(const iris_py_context *context, PyObject *const *rows,
                                request *call)
{
    const int ranks = context->size;
    const size_t element = element_of(call), unit = call->kind == REDUCE_SCATTER ? element : 1;
    if (!(call->counts = PyMem_Calloc(2 * (size_t)ranks, sizeof *call->counts)))
        return PyErr_NoMemory();
    if ((gathers(call->kind) &&
         iris_py_count_pieces(rows[0], "the output", &call->dst, ranks, unit, call->counts) < 0) ||
        (scatters(call->kind) && iris_py_count_pieces(rows[1], "the input", &call->src, ranks, unit,
                                                      call->counts + ranks) < 0))
        return NULL;
    const bool gathered = call->kind == ALL_GATHER;
    const size_t own = call->counts[(gathered ? 0 : ranks) + context->rank] * unit;
    const size_t given = gathered ? call->src.bytes : call->dst.bytes;
    if (call->kind != ALL_TO_ALL && given != own)
        return iris_py_fail(IRIS_ERR_ARGUMENT,
                            "the %s has %zu elements, but this rank's piece has %zu",
                            gathered ? "input" : "output", given / element, own / element);
    return iris_py_check_rows(&call->dst, &call->src) < 0 ? NULL : Py_None;
}

/* `arrays` are dst and src, and `rows` their sizes by rank, or None. */
static bool prepare(const iris_py_context *context, PyObject *const *arrays, PyObject *const *rows,
                    request *call)
{
    if (call->kind == STREAM_BARRIER || call->kind == REFUSAL)
        return true;
    const bool is_root = call->root == context->rank, is_one = arrays[0] == arrays[1];
    const bool has_dst = is_root || (call->kind != GATHER && call->kind != REDUCE);
    const bool is_uneven = rows[0] != Py_None || rows[1] != Py_None;
    const bool needs_shapes = !is_one || call->kind == ALL_TO_ALL || is_uneven;
    if (has_dst && iris_py_get_operand(context, arrays[0], is_one ? "the tensor" : "the output",
                                       IRIS_PY_WRITABLE, needs_shapes ? &call->shapes[0] : NULL,
                                       &call->dst) < 0)
        return false;
    if (has_dst && is_one) {
        call->src = call->dst;
        call->src.keeper = NULL;
    } else if ((is_root || call->kind != SCATTER) &&
               iris_py_get_operand(context, arrays[1], "the input", 0, &call->shapes[1],
                                   &call->src) < 0) {
        return false;
    }
    return check_types(call) &&
           (is_uneven ? measure_uneven(context, rows, call) : measure_even(context, call));
}

static iris_status run(iris_context *ctx, const request *call)
{
    void *dst = call->dst.address;
    const void *src = call->src.address;
    const iris_py_span *typed = typed_operand(call);
    const iris_dtype dtype = (iris_dtype)(typed->dtype ? typed->dtype->reducible_as : 0);
    const iris_op op = (iris_op)call->op;
    const size_t count = call->count, *dst_counts = call->counts,
                 *src_counts = dst_counts ? dst_counts + iris_num_ranks(ctx) : NULL;
    iris_stream stream = call->stream;
    if (call->kind < REDUCE_SCATTER)
        iris_set_element_type(ctx, typed->type_name);
    switch (call->kind) {
    case STREAM_BARRIER:
        return iris_stream_barrier(ctx, stream);
    case BROADCAST:
        return iris_broadcast(ctx, dst, src, count, call->root, stream);
    case ALL_GATHER:
        return dst_counts ? iris_all_gather_uneven(ctx, dst, src, dst_counts, stream)
                          : iris_all_gather(ctx, dst, src, count, stream);
    case ALL_TO_ALL:
        return dst_counts ? iris_all_to_all_uneven(ctx, dst, src, dst_counts, src_counts, stream)
                          : iris_all_to_all(ctx, dst, src, count, stream);
    case GATHER:
        return iris_gather(ctx, dst, src, count, call->root, stream);
    case SCATTER:
        return iris_scatter(ctx, dst, src, count, call->root, stream);
    case REDUCE_SCATTER:
        return src_counts ? iris_reduce_scatter_uneven(ctx, dst, src, src_counts, dtype, op, stream)
                          : iris_reduce_scatter(ctx, dst, src, count, dtype, op, stream);
    case ALL_REDUCE:
        return iris_all_reduce(ctx, dst, src, count, dtype, op, stream);
    case REDUCE:
        return iris_reduce(ctx, dst, src, count, dtype, op, call->root, stream);
    case SCAN:
        return iris_scan(ctx, dst, src, count, dtype, op, stream);
    default:
        return refuse_in_stream(ctx, stream);
    }
}

PyObject *iris_py_collective(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    iris_py_context *context = (iris_py_context *)self;
    PyObject *const even[] = {Py_None, Py_None};
    if (count != 6 && count != 8)
        return PyErr_Format(PyExc_TypeError, "collective() takes 6 or 8 arguments");
    iris_py_shape shapes[2];
    request what = {.kind = (enum iris_py_collective)PyLong_AsLong(args[0]),
                    .op = (int)PyLong_AsLong(args[3]),
                    .stream = PyLong_AsVoidPtr(args[5]),
                    .shapes = shapes};
    iris_py_call call;
    PyObject *result = NULL;
    if (PyErr_Occurred() || !iris_py_to_rank(args[4], &what.root) ||
        !prepare(context, args + 1, count == 8 ? args + 6 : even, &what))
        refuse(context, refuse_in_stream, what.stream);
    else if (iris_py_begin(&call, context, true) == 0)
        result = iris_py_end_with_none(&call, run(context->ctx, &what));
    PyMem_Free(what.counts);
    Py_XDECREF(what.dst.keeper);
    Py_XDECREF(what.src.keeper);
    return result;
}
