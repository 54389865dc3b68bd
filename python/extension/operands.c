/* Whether the operands of a call fit each other: as copy_() and torch.distributed would have it,
 * wherever moving their bytes would otherwise give other values. */
#include "context.h"

int iris_py_to_rank(PyObject *number, void *out)
{
    const long rank = PyLong_AsLong(number);
    if (rank == -1 && PyErr_Occurred())
        return 0;
    *(int *)out = (int)rank;
    if (rank == (int)rank && !PyBool_Check(number))
        return 1;
    iris_py_fail(IRIS_ERR_ARGUMENT, "there is no rank %R", number);
    return 0;
}

/* A GPU can reach pinned host memory too, but nothing would keep that alive for the stream. */
int iris_py_get_operand(const iris_py_context *context, PyObject *array, const char *what,
                        unsigned flags, iris_py_shape *shape, iris_py_span *span)
{
    if (iris_py_get_shaped_span(array, what, flags | IRIS_PY_TYPED, shape, span) < 0)
        return -1;
    if (span->on_gpu == (context->gpu >= 0) && (span->gpu < 0 || span->gpu == context->gpu))
        return 0;
    if (context->gpu < 0)
        iris_py_fail(IRIS_ERR_ARGUMENT, "%s is on a GPU, but the backend is cpu", what);
    else
        iris_py_fail(IRIS_ERR_ARGUMENT, "%s is not on this rank's device, cuda:%d", what,
                     context->gpu);
    return -1;
}

int iris_py_count_pieces(PyObject *rows, const char *what, const iris_py_span *whole, int ranks,
                         size_t unit, size_t *counts)
{
    const size_t all = whole->shape->ndim ? (size_t)whole->shape->sizes[0] : 1;
    PyObject *list = PySequence_Fast(rows, "the sizes must be a sequence, with one for each rank");
    if (!list)
        return -1;
    bool fit = PySequence_Fast_GET_SIZE(list) == ranks;
    size_t sum = 0;
    for (int rank = 0; rank < ranks && fit; rank++) {
        PyObject *item = PySequence_Fast_GET_ITEM(list, rank);
        const size_t count = (size_t)PyNumber_AsSsize_t(item, NULL);
        fit = count <= all && !PyBool_Check(item);
        sum += count;
        counts[rank] = all ? count * (whole->bytes / all / unit) : 0;
    }
    if (!PyErr_Occurred() && (!fit || sum != all))
        iris_py_fail(IRIS_ERR_ARGUMENT,
                     "the sizes are %R, but there must be %d that add up to the %zu rows of %s",
                     list, ranks, all, what);
    Py_DECREF(list);
    return PyErr_Occurred() ? -1 : 0;
}

typedef struct dimensions {
    const int64_t *sizes;
    Py_ssize_t count;
} dimensions;

/* Leading sizes of 1 change nothing, as in broadcasting. */
static dimensions dimensions_of(const iris_py_span *span)
{
    dimensions all = {span->shape->sizes, span->shape->ndim};
    while (all.count && all.sizes[0] == 1)
        all = (dimensions){all.sizes + 1, all.count - 1};
    return all;
}

static bool end_alike(dimensions a, dimensions b, Py_ssize_t count)
{
    return memcmp(a.sizes + a.count - count, b.sizes + b.count - count,
                  (size_t)count * sizeof *a.sizes) == 0;
}

static bool have_one_shape(const iris_py_span *one, const iris_py_span *other)
{
    const dimensions a = dimensions_of(one), b = dimensions_of(other);
    return a.count == b.count && end_alike(a, b, a.count);
}

/* The sizes are known to match. The pieces are flat, or stacked, or joined along dimension 0. */
static bool is_made_of(const iris_py_span *whole_span, const iris_py_span *piece_span, int ranks)
{
    const dimensions whole = dimensions_of(whole_span), piece = dimensions_of(piece_span);
    if (whole.count <= 1 || (piece.count <= 1 && (ranks == 1 || whole.sizes[0] == ranks)))
        return true;
    if (whole.count == piece.count + 1)
        return end_alike(whole, piece, piece.count);
    return whole.count == piece.count && end_alike(whole, piece, piece.count - 1);
}

static bool divides_by_rows(const iris_py_span *span, int ranks)
{
    const dimensions all = dimensions_of(span);
    return (all.count ? all.sizes[0] : 1) % ranks == 0;
}

static int refuse_shapes(const char *format, const iris_py_span *first, const iris_py_span *second)
{
    PyObject *one = iris_py_shape_tuple(first->shape->sizes, first->shape->ndim);
    PyObject *other = one ? iris_py_shape_tuple(second->shape->sizes, second->shape->ndim) : NULL;
    if (other)
        iris_py_fail(IRIS_ERR_ARGUMENT, format, one, other);
    Py_XDECREF(one);
    Py_XDECREF(other);
    return -1;
}

int iris_py_check_shapes(enum iris_py_collective kind, int ranks, const iris_py_span *dst,
                         const iris_py_span *src)
{
    if (!src->shape || !src->bytes)
        return 0;
    if (kind == ALL_REDUCE)
        return have_one_shape(src, dst)
                   ? 0
                   : refuse_shapes("the input has the shape %R and the output %R", src, dst);
    if (kind == ALL_TO_ALL   ? divides_by_rows(src, ranks) && divides_by_rows(dst, ranks)
        : kind == ALL_GATHER ? is_made_of(dst, src, ranks)
                             : is_made_of(src, dst, ranks))
        return 0;
    return refuse_shapes("the input has the shape %R and the output %R, but the ranks' pieces lie "
                         "along the first dimension",
                         src, dst);
}

int iris_py_check_rows(const iris_py_span *dst, const iris_py_span *src)
{
    const dimensions a = {dst->shape->sizes, dst->shape->ndim},
                     b = {src->shape->sizes, src->shape->ndim};
    if (a.count <= 1 || b.count <= 1 || (a.count == b.count && end_alike(a, b, a.count - 1)))
        return 0;
    return refuse_shapes("the input has the shape %R and the output %R, whose rows differ", src,
                         dst);
}

/* Such as a bytearray, an mmap or a Buffer of uint8. An array of uint8 holds numbers. */
static bool is_plain_bytes(PyObject *object, const iris_py_span *span)
{
    const char *name = span->type_name + (*span->type_name == '<');
    return (strcmp(name, "uint8") == 0 || strcmp(name, "c") == 0) &&
           (iris_py_is_buffer(object) ||
            (PyObject_CheckBuffer(object) && !PyObject_HasAttrString(object, "dtype")));
}

int iris_py_check_copy(PyObject *remote_array, const iris_py_span *remote, PyObject *local_array,
                       const iris_py_span *local)
{
    const bool same_type = strcmp(remote->type_name, local->type_name) == 0;
    const bool fit = (same_type && have_one_shape(remote, local)) ||
                     is_plain_bytes(remote_array, remote) || is_plain_bytes(local_array, local);
    if (!fit && !same_type)
        iris_py_fail(IRIS_ERR_ARGUMENT,
                     "remote holds %s and local %s; convert one, or view() it as the other's type",
                     remote->type_name, local->type_name);
    else if (remote->bytes != local->bytes)
        iris_py_fail(IRIS_ERR_ARGUMENT, "remote has %zu bytes and local has %zu", remote->bytes,
                     local->bytes);
    else if (!fit)
        refuse_shapes("remote has the shape %R and local %R; reshape one", remote, local);
    else
        return 0;
    return -1;
}
