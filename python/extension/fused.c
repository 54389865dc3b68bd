/* The fused operations. Their callers in Python have checked the shapes and types. */
#include "context.h"

#define MOST_OPERANDS 6

typedef struct experts {
    PyObject base;
    iris_py_context *context;
    iris_moe *moe;
} experts;

typedef struct operands {
    void *at[MOST_OPERANDS];
    PyObject *keepers[MOST_OPERANDS];
} operands;

/* None is NULL. */
static int take_operands(const iris_py_context *context, PyObject *arrays, operands *out)
{
    for (Py_ssize_t i = 0; i < Py_MIN(PyTuple_GET_SIZE(arrays), MOST_OPERANDS); i++) {
        iris_py_span span = {0};
        PyObject *array = PyTuple_GET_ITEM(arrays, i);
        const int code =
            array == Py_None ? 0 : iris_py_get_operand(context, array, "a tensor", 0, NULL, &span);
        out->at[i] = span.address;
        out->keepers[i] = span.keeper;
        if (code < 0)
            return -1;
    }
    return 0;
}

static void drop_operands(const operands *taken)
{
    for (int i = 0; i < MOST_OPERANDS; i++)
        Py_XDECREF(taken->keepers[i]);
}

PyObject *iris_py_all_reduce_rms_norm(PyObject *self, PyObject *args)
{
    iris_py_context *context = (iris_py_context *)self;
    PyObject *arrays, *result = NULL;
    Py_ssize_t rows, hidden;
    int dtype;
    float epsilon;
    unsigned long long stream;
    operands its = {0};
    iris_py_call call;
    if (PyArg_ParseTuple(args, "O!nnifK", &PyTuple_Type, &arrays, &rows, &hidden, &dtype, &epsilon,
                         &stream) &&
        take_operands(context, arrays, &its) == 0 && iris_py_begin(&call, context, true) == 0)
        result = iris_py_end_with_none(
            &call, iris_all_reduce_rms_norm(context->ctx, its.at[0], its.at[1], its.at[2],
                                            its.at[3], its.at[4], (size_t)rows, (size_t)hidden,
                                            (iris_dtype)dtype, epsilon, (void *)(uintptr_t)stream));
    drop_operands(&its);
    return result;
}

/* A dispatch has tokens, ids, rows, scales, counts and a handle. A combine has rows, weights, a
 * handle and its result. */
static iris_status run(const experts *self, int kind, void *const *at, size_t count, int as_fp8,
                       iris_stream stream)
{
    iris_context *ctx = self->context->ctx;
    const iris_tokens tokens = {at[0], at[1], count, as_fp8};
    const iris_routed routed = {at[2], at[3], at[4], at[5]};
    switch (kind) {
    case DISPATCH:
        return iris_moe_dispatch(ctx, self->moe, &routed, &tokens, stream);
    case DISPATCH_SEND:
        return iris_moe_dispatch_send(ctx, self->moe, &tokens, stream);
    case DISPATCH_RECEIVE:
        return iris_moe_dispatch_receive(ctx, self->moe, &routed, stream);
    case COMBINE:
        return iris_moe_combine(ctx, self->moe, at[3], at[0], at[1], count, at[2], stream);
    case COMBINE_SEND:
        return iris_moe_combine_send(ctx, self->moe, at[0], at[1], count, at[2], stream);
    case COMBINE_RECEIVE:
        return iris_moe_combine_receive(ctx, self->moe, at[3], count, at[2], stream);
    default:
        return iris_moe_send_weights(ctx, self->moe, at[1], count, at[2], stream);
    }
}

static PyObject *call_experts(PyObject *object, PyObject *args)
{
    const experts *self = (experts *)object;
    PyObject *arrays, *result = NULL;
    Py_ssize_t count;
    int kind, as_fp8;
    unsigned long long stream;
    operands its = {0};
    iris_py_call call;
    if (PyArg_ParseTuple(args, "iO!npK", &kind, &PyTuple_Type, &arrays, &count, &as_fp8, &stream) &&
        take_operands(self->context, arrays, &its) == 0 &&
        iris_py_begin(&call, self->context, true) == 0)
        result = iris_py_end_with_none(
            &call, run(self, kind, its.at, (size_t)count, as_fp8, (void *)(uintptr_t)stream));
    drop_operands(&its);
    return result;
}

/* A context that ends first releases its experts itself. */
static void destroy_experts(PyObject *object)
{
    experts *self = (experts *)object;
    if (self->context->ctx && self->context->generation == iris_py_generation())
        iris_moe_destroy(self->context->ctx, self->moe);
    Py_DECREF(self->context);
    PyObject_Free(self);
}

PyTypeObject iris_py_experts_type = {
    IRIS_PY_TYPE_HEAD,
    .tp_name = "iris_shmem._core.Experts",
    .tp_basicsize = sizeof(experts),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = destroy_experts,
    .tp_methods = (PyMethodDef[]){{"call", call_experts, METH_VARARGS}, {NULL}},
};

PyObject *iris_py_create_experts(PyObject *object, PyObject *args)
{
    iris_py_context *context = (iris_py_context *)object, *team;
    iris_moe_options options = IRIS_MOE_OPTIONS_INIT;
    iris_moe_info info = IRIS_MOE_INFO_INIT;
    if (!PyArg_ParseTuple(args, "O!nnnni", Py_TYPE(object), &team, &options.num_experts,
                          &options.top_k, &options.hidden, &options.max_tokens, &options.dtype) ||
        iris_py_check_usable(team) < 0)
        return NULL;
    experts *self = PyObject_New(experts, &iris_py_experts_type);
    if (!self)
        return NULL;
    self->context = (iris_py_context *)Py_NewRef(team);
    self->moe = NULL;
    PyObject *result = NULL;
    iris_py_call call;
    team->users++;
    if (iris_py_begin(&call, context, true) == 0) {
        iris_status status = iris_moe_create(context->ctx, team->ctx, &options, &self->moe);
        if (status == IRIS_OK)
            status = iris_moe_get_info(team->ctx, self->moe, &info);
        if (iris_py_end(&call, status) == 0)
            result = Py_BuildValue("Onnn", self, info.first_expert, info.local_experts,
                                   info.handle_bytes);
    }
    iris_py_drop_user(team);
    Py_DECREF(self);
    return result;
}
