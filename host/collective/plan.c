/* Start-up's part in the library's kernels: loading them, and telling them where their memory is.
 */
#include "host/atomic_kernel.h"
#include "host/collective/collective.h"
#include "host/marker_kernel.h"
#include "lib/copy/policy.h"

iris_status iris_load_library_kernels(iris_context *ctx, uint32_t *collective_blocks)
{
    iris_driver *driver = ctx->driver;
    const iris_launch_shape shape = {1, driver->backend->default_threads,
                                     sizeof(iris_collective_shared)};
    uint32_t filling, resident;
    IRIS_TRY(driver->backend->occupancy(driver, &iris_signal_kernel, shape, &filling, &resident));
    IRIS_TRY(driver->backend->occupancy(driver, &iris_message_kernel, iris_message_shape(ctx, 1),
                                        &filling, &resident));
    if (ctx->settings.trace)
        IRIS_TRY(
            driver->backend->occupancy(driver, &iris_marker_kernel, shape, &filling, &resident));
    IRIS_TRY(driver->backend->occupancy(driver, &iris_atomic_kernel, shape, &filling, &resident));
    IRIS_TRY(driver->backend->occupancy(driver, &iris_collective_kernel,
                                        iris_collective_shape(ctx, 1), &filling, &resident));
    *collective_blocks = filling < resident ? filling : resident;
    if (ctx->layout.domains == 1)
        return IRIS_OK;
    IRIS_TRY(driver->backend->occupancy(driver, &iris_work_kernel, shape, &filling, &resident));
    IRIS_TRY(driver->backend->occupancy(driver, &iris_hierarchical_kernel,
                                        iris_hierarchical_shape(ctx, 1), &filling, &resident));
    *collective_blocks = (uint32_t)iris_min(*collective_blocks, iris_min(filling, resident));
    return IRIS_OK;
}

iris_status iris_plan_collectives(iris_context *ctx)
{
    iris_collectives *plan = &ctx->collectives;
    const iris_workspace *space = &ctx->workspace;
    plan->hierarchical.call = (iris_collective_args){
        .dev = ctx->device,
        .state = (iris_collective_state *)(void *)(space->start + space->state),
        .flags = (iris_flag_ *)(void *)(space->start + space->flags),
        .mailboxes = space->start + space->mailboxes,
        .staging = space->start + space->staging,
        .flags_in_data = !iris_is_cpu(ctx->driver),
        .mailbox_bytes = space->mailbox_bytes,
        .most_in_mailbox = iris_is_cpu(ctx->driver)
                               ? space->mailbox_bytes - 64
                               : (space->mailbox_bytes - IRIS_WORDS_OFFSET) / 2,
    };
    plan->streaming_from = iris_is_cpu(ctx->driver)
                               ? iris_streaming_from(IRIS_COLLECTIVE_SHARE(ctx->size))
                               : UINT64_MAX;
    return iris_spans_domains(ctx) ? iris_prepare_hierarchical(ctx) : IRIS_OK;
}
