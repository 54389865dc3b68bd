/* Ranks that are not mapped: starting the proxy, and the host's transfers to them. */
#include "host/context.h"

static iris_status add_on_gpu(void *owner, uint64_t *word, uint64_t value, void *stream)
{
    iris_context *ctx = owner;
    iris_signal_args args = {
        .signal = word, .value = value, .how = IRIS_SIGNAL_ADD, .peer = ctx->rank};
    /* Without the FIFO, since the proxy thread is waiting for this kernel. */
    args.dev = ctx->device;
    args.dev.fifo_ = NULL;
    return ctx->driver->backend->launch(ctx->driver, &iris_signal_kernel,
                                        (iris_launch_shape){1, 1, 0}, &args, stream);
}

iris_status iris_start_proxy(iris_context *ctx, iris_bootstrap *bootstrap, iris_status status)
{
    const iris_proxy_parts parts = {
        ctx->driver,  &ctx->shared->heap, &ctx->comm, ctx->status_page,
        &ctx->logger, add_on_gpu,         ctx,        &ctx->shared->teams.rendezvous};
    IRIS_TRY(iris_proxy_start(&parts, bootstrap, status, &ctx->device, &ctx->proxy));
    ctx->collectives.hierarchical.call.dev = ctx->messages.plan.dev = ctx->device;
    return IRIS_OK;
}

iris_status iris_run_work(iris_context *ctx, iris_work_request_ work, iris_stream stream)
{
    const iris_work_args args = {ctx->device, work};
    IRIS_TRY(ctx->driver->backend->launch(ctx->driver, &iris_work_kernel,
                                          (iris_launch_shape){1, 1, 0}, &args, stream));
    return stream ? IRIS_OK : iris_take_fault(ctx);
}

iris_work_request_ iris_host_work(const iris_context *ctx, uint32_t kind, const void *remote,
                                  const void *local, size_t bytes, int peer)
{
    const uintptr_t base = (uintptr_t)ctx->shared->heap.base;
    return (iris_work_request_){.kind = kind | IRIS_WORK_DIRECT_,
                                .peer = peer,
                                .remote = (uintptr_t)remote - base,
                                .row_bytes = bytes,
                                .rows = 1,
                                .local = (uintptr_t)local - base};
}
