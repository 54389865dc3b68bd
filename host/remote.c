/* Ranks that are not mapped: starting the proxy, and the host's transfers to them. */
#include "host/context.h"
#include "host/task_kernel.h"

/* A thread has this many bytes in flight, and a few blocks keep the bus busy. */
#define BYTES_PER_THREAD 64
#define MOST_TASK_BLOCKS 16

static iris_launch_shape shape_for(uint64_t bytes)
{
    const uint64_t blocks = iris_min(bytes / IRIS_TASK_BYTES_ + 1, MOST_TASK_BLOCKS);
    const uint64_t threads = iris_min(bytes, IRIS_TASK_BYTES_ - 1) / BYTES_PER_THREAD + 1;
    return (iris_launch_shape){(uint32_t)blocks, (uint32_t)threads, sizeof(int)};
}

static iris_status launch_tasks(void *owner, uint64_t end, uint64_t bytes, void *stream)
{
    const iris_context *ctx = owner;
    const iris_task_args args = {&ctx->device.fifo_->tasks,
                                 &ctx->device.root_control_->tasks_claimed, ctx->device.heap_,
                                 (uint32_t)end};
    return ctx->driver->backend->launch(ctx->driver, &iris_task_kernel, shape_for(bytes), &args,
                                        stream);
}

/* Loading it later could wait for a kernel that waits for it. */
static iris_status load_task_kernel(iris_driver *driver)
{
    return driver->backend->occupancy(driver, &iris_task_kernel, shape_for(0), &(uint32_t){0},
                                      &(uint32_t){0});
}

iris_status iris_start_proxy(iris_context *ctx, iris_bootstrap *bootstrap, iris_status status)
{
    const iris_proxy_parts parts = {
        ctx->driver,  &ctx->shared->heap, &ctx->comm, ctx->status_page,
        &ctx->logger, launch_tasks,       ctx,        &ctx->shared->teams.rendezvous};
    if (status == IRIS_OK)
        status = load_task_kernel(ctx->driver);
    IRIS_TRY(iris_proxy_start(&parts, bootstrap, status, &ctx->device, &ctx->proxy));
    ctx->collectives.hierarchical.call.dev = ctx->messages.plan.dev = ctx->device;
    return IRIS_OK;
}

/* The proxy must not ask the driver. */
static iris_status mark_local(iris_context *ctx, iris_work_request_ *work)
{
    const iris_heap *heap = &ctx->shared->heap;
    iris_allocation holder = {0};
    if (iris_is_cpu(ctx->driver) || !work->row_bytes || work->local < heap->size)
        return IRIS_OK;
    IRIS_TRY(ctx->driver->backend->locate(ctx->driver,
                                          (void *)((uintptr_t)heap->base + work->local), &holder));
    if (holder.size && !holder.in_host_memory)
        work->kind |=
            holder.device == ctx->driver->device ? IRIS_WORK_ON_GPU_ : IRIS_WORK_ON_OTHER_GPU_;
    return IRIS_OK;
}

iris_status iris_run_work(iris_context *ctx, iris_work_request_ work, iris_stream stream)
{
    IRIS_TRY(mark_local(ctx, &work));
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
