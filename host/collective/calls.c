/* The public collectives on streams. */
#include "host/collective/collective.h"

/* Of a piece. An uneven call has none. */
static uint64_t bytes_of(const iris_collective *call)
{
    return call->count * (IRIS_KIND_REDUCES(call->kind) ? iris_element_bytes(call->dtype) : 1);
}

static inline iris_status enqueue(iris_context *ctx, const char *name, const iris_collective *what,
                                  iris_stream stream)
{
    iris_call call = {ctx, name, stream, 0, -1, name};
    iris_enter(&call);
    if (call.began)
        call.bytes = bytes_of(what);
    return iris_exit(&call, iris_enqueue_collective(ctx, what, stream));
}

#define ENQUEUE(...) enqueue(ctx, __func__, &(iris_collective){__VA_ARGS__}, stream)

iris_status iris_stream_barrier(iris_context *ctx, iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_BARRIER);
}

iris_status iris_broadcast(iris_context *ctx, void *dst, const void *src, size_t bytes, int root,
                           iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_BROADCAST, dst, src, bytes, .root = root);
}

iris_status iris_all_gather(iris_context *ctx, void *dst, const void *src, size_t bytes,
                            iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_ALL_GATHER, dst, src, bytes);
}

iris_status iris_all_to_all(iris_context *ctx, void *dst, const void *src, size_t bytes,
                            iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_ALL_TO_ALL, dst, src, bytes);
}

iris_status iris_gather(iris_context *ctx, void *dst, const void *src, size_t bytes, int root,
                        iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_GATHER, dst, src, bytes, .root = root);
}

iris_status iris_scatter(iris_context *ctx, void *dst, const void *src, size_t bytes, int root,
                         iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_SCATTER, dst, src, bytes, .root = root);
}

iris_status iris_all_gather_uneven(iris_context *ctx, void *dst, const void *src,
                                   const size_t *bytes, iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_ALL_GATHER_UNEVEN, dst, src, .dst_counts = bytes);
}

iris_status iris_all_to_all_uneven(iris_context *ctx, void *dst, const void *src,
                                   const size_t *dst_bytes, const size_t *src_bytes,
                                   iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_ALL_TO_ALL_UNEVEN, dst, src, .dst_counts = dst_bytes,
                   .src_counts = src_bytes);
}

iris_status iris_reduce_scatter(iris_context *ctx, void *dst, const void *src, size_t count,
                                iris_dtype dtype, iris_op op, iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_REDUCE_SCATTER, dst, src, count, dtype, op);
}

iris_status iris_reduce_scatter_uneven(iris_context *ctx, void *dst, const void *src,
                                       const size_t *counts, iris_dtype dtype, iris_op op,
                                       iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_REDUCE_SCATTER_UNEVEN, dst, src, 0, dtype, op, .src_counts = counts);
}

iris_status iris_all_reduce(iris_context *ctx, void *dst, const void *src, size_t count,
                            iris_dtype dtype, iris_op op, iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_ALL_REDUCE, dst, src, count, dtype, op);
}

iris_status iris_reduce(iris_context *ctx, void *dst, const void *src, size_t count,
                        iris_dtype dtype, iris_op op, int root, iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_REDUCE, dst, src, count, dtype, op, root);
}

iris_status iris_scan(iris_context *ctx, void *dst, const void *src, size_t count, iris_dtype dtype,
                      iris_op op, iris_stream stream)
{
    return ENQUEUE(IRIS_KIND_SCAN, dst, src, count, dtype, op);
}

iris_status iris_all_reduce_rms_norm(iris_context *ctx, void *normed, void *summed, const void *src,
                                     const void *residual, const void *weight, size_t rows,
                                     size_t hidden, iris_dtype dtype, float epsilon,
                                     iris_stream stream)
{
    const iris_norm norm = {summed, residual, weight, rows, hidden, dtype, epsilon};
    const size_t count = hidden && rows > SIZE_MAX / hidden ? SIZE_MAX : rows * hidden;
    return ENQUEUE(IRIS_KIND_ALL_REDUCE, normed, src, count, dtype, IRIS_SUM, .norm = &norm);
}
