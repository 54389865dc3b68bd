/* Signals from the host. They are kernels, because the vendors' stream memory operations have no
 * deadline, compare differently, and are not captured everywhere. */
#include "host/context.h"

static iris_status check_signal(const iris_context *ctx, const uint64_t *signal)
{
    IRIS_TRY(iris_check_symmetric(ctx, "signal", signal, sizeof *signal));
    if ((uintptr_t)signal % sizeof *signal)
        return iris_fail(IRIS_ERR_ARGUMENT, "signal (%p) is not aligned to 8 bytes",
                         (const void *)signal);
    return IRIS_OK;
}

static iris_status launch(iris_context *ctx, const uint64_t *signal, uint64_t value, int how,
                          int peer, iris_stream stream)
{
    const iris_signal_args args = {ctx->device, (uint64_t *)signal, value, how, peer};
    IRIS_TRY(ctx->driver->backend->launch(ctx->driver, &iris_signal_kernel,
                                          (iris_launch_shape){1, 1, 0}, &args, stream));
    return stream ? IRIS_OK : iris_take_fault(ctx);
}

static iris_status write_signal(iris_context *ctx, void *remote, const void *local, size_t bytes,
                                uint64_t *signal, uint64_t value, iris_signal_op op, int peer,
                                iris_stream stream)
{
    IRIS_TRY(iris_check_context(ctx));
    IRIS_TRY(check_signal(ctx, signal));
    if (op != IRIS_SIGNAL_SET && op != IRIS_SIGNAL_ADD)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "op is %#x; expected IRIS_SIGNAL_SET or IRIS_SIGNAL_ADD", op);
    const iris_work_request_ along = {.signal =
                                          (uintptr_t)signal - (uintptr_t)ctx->shared->heap.base,
                                      .value = value,
                                      .signal_op = op};
    IRIS_TRY(iris_move_bytes(ctx, remote, local, bytes, peer, stream, true, &along));
    return iris_is_remote(ctx, peer) ? IRIS_OK : launch(ctx, signal, value, (int)op, peer, stream);
}

iris_status iris_write_signal(iris_context *ctx, void *remote, const void *local, size_t bytes,
                              uint64_t *signal, uint64_t value, iris_signal_op op, int peer,
                              iris_stream stream)
{
    return IRIS_STREAM_CALL(
        write_signal(ctx, remote, local, bytes, signal, value, op, peer, stream), bytes, peer);
}

static iris_status wait_signal(iris_context *ctx, const uint64_t *signal, iris_cmp cmp,
                               uint64_t value, iris_stream stream)
{
    IRIS_TRY(iris_begin_work(ctx, stream));
    IRIS_TRY(check_signal(ctx, signal));
    if (cmp < IRIS_CMP_EQ || cmp > IRIS_CMP_LE)
        return iris_fail(IRIS_ERR_ARGUMENT, "cmp is %#x, which is not an iris_cmp", cmp);
    return launch(ctx, signal, value, (int)cmp, ctx->rank, stream);
}

iris_status iris_wait_signal(iris_context *ctx, const uint64_t *signal, iris_cmp cmp,
                             uint64_t value, iris_stream stream)
{
    return IRIS_STREAM_CALL(wait_signal(ctx, signal, cmp, value, stream), 0, -1);
}
