/* Ranks that are not mapped: starting the network, and the host's transfers to them. */
#include "heap/bulletin.h"
#include "host/context.h"

#include <stdlib.h>

static iris_status add_on_gpu(void *owner, uint64_t *word, uint64_t value, void *stream)
{
    iris_context *ctx = owner;
    iris_signal_args args = {
        .signal = word, .value = value, .how = IRIS_SIGNAL_ADD, .peer = ctx->rank};
    /* Without the queue, whose thread is the one that waits for this kernel. */
    iris_heap_describe(&ctx->heap, &args.dev);
    return ctx->driver->backend->launch(ctx->driver, &iris_signal_kernel,
                                        (iris_launch_shape){1, 1, 0}, &args, stream);
}

static iris_status prepare_meeting(iris_context *ctx)
{
    iris_meeting *meeting = &ctx->meeting;
    meeting->layout = &ctx->layout;
    meeting->records = calloc((size_t)ctx->size, sizeof(iris_record *));
    return meeting->records ? IRIS_OK : iris_fail_no_memory();
}

iris_status iris_start_network(iris_context *ctx, iris_bootstrap *bootstrap, iris_status status)
{
    const iris_network_parts parts = {
        ctx->driver, &ctx->heap, &ctx->meeting, ctx->watch, &ctx->logger, add_on_gpu, ctx};
    if (status == IRIS_OK)
        status = prepare_meeting(ctx);
    IRIS_TRY(iris_network_start(&parts, bootstrap, status, &ctx->device, &ctx->network));
    ctx->collectives.spanning.call.dev = ctx->device;
    return IRIS_OK;
}

iris_status iris_run_errand(iris_context *ctx, iris_errand_ errand, iris_stream stream)
{
    const iris_errand_args args = {ctx->device, errand};
    IRIS_TRY(ctx->driver->backend->launch(ctx->driver, &iris_errand_kernel,
                                          (iris_launch_shape){1, 1, 0}, &args, stream));
    return stream ? IRIS_OK : iris_take_fault(ctx);
}

iris_errand_ iris_host_errand(const iris_context *ctx, uint32_t kind, const void *remote,
                              const void *local, size_t bytes, int peer)
{
    const uintptr_t base = (uintptr_t)ctx->heap.base;
    return (iris_errand_){.kind = kind | IRIS_ERRAND_DIRECT_,
                          .peer = peer,
                          .remote = (uintptr_t)remote - base,
                          .row_bytes = bytes,
                          .rows = 1,
                          .local = (uintptr_t)local - base};
}
