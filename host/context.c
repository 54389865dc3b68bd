/* The steps that a root and a team both start with. */
#include "heap/comm/tree_result.h"
#include "host/collective/collective.h"

#include <stdlib.h>

#define KERNEL_SPINS 1024
#define LONGEST_TIMEOUT 1e9

uint32_t iris_blocks_of_all(const iris_context *ctx)
{
    uint64_t blocks = UINT32_MAX;
    for (int rank = 0; rank < ctx->size; rank++)
        blocks = iris_min(blocks, iris_member_of(ctx, rank)->collective_blocks);
    return (uint32_t)blocks;
}

iris_status iris_open_comm(iris_context *ctx, size_t at, size_t room)
{
    iris_comm *comm = &ctx->comm;
    const iris_layout *layout = &ctx->layout;
    comm->rank = ctx->rank;
    comm->size = ctx->size;
    comm->layout = layout;
    comm->room = room;
    comm->wait_policy = (iris_wait_policy){ctx->settings.timeout, ctx->driver->wait_policy.crowded};
    comm->slots = calloc((size_t)ctx->size, sizeof(iris_comm_slot *));
    comm->records = calloc((size_t)ctx->size, sizeof(iris_record *));
    if (!comm->slots || !comm->records)
        return iris_fail_no_memory();
    for (const int *rank = layout->members; rank < layout->members + layout->size; rank++) {
        char *window = ctx->shared->slots.views[iris_root_rank(comm, *rank)].base;
        comm->slots[*rank] = (iris_comm_slot *)(void *)(window + at);
    }
    if (layout->domains == 1)
        return IRIS_OK;
    comm->result = (iris_tree_result *)(void *)(comm->slots[layout->members[0]] + 1);
    comm->inquiry =
        calloc(1, sizeof(iris_inquiry) + (size_t)ctx->size * sizeof(iris_shown_activity));
    return comm->inquiry ? IRIS_OK : iris_fail_no_memory();
}

/* The clock may be a tick behind when a wait starts, and no wait ends early. */
static uint64_t timeout_for_kernels(double seconds)
{
    return seconds != 0 ? (uint64_t)(seconds * 1e3) + IRIS_TICK_MILLISECONDS + 1 : 0;
}

iris_status iris_prepare_kernels(iris_context *ctx, int number)
{
    const iris_resources *shared = ctx->shared;
    static atomic_uint_fast64_t contexts;
    iris_device *device = &ctx->device;
    ctx->serial = atomic_fetch_add(&contexts, 1) + 1;
    const double patience = ctx->settings.warn_after * 1e3;
    ctx->comm.status_page = ctx->status_page = &shared->pages[number].page;
    *ctx->status_page = (iris_status_page_){
        .refused_peer = ctx->rank,
        .patience = patience > 0 && patience < UINT32_MAX ? (uint32_t)patience : UINT32_MAX};
    *device = shared->root->device; /* for the FIFO and the trace */
    iris_heap_describe(&shared->heap, &ctx->comm, device);
    device->team_bits_ = (uint32_t)number << IRIS_TEAM_SHIFT_;
    device->control_ = (iris_control_ *)(void *)ctx->workspace.start;
    device->root_control_ = (iris_control_ *)(void *)shared->root->workspace.start;
    device->status_page_ = &shared->pages_for_kernels[number].page;
    device->root_status_page_ = &shared->pages_for_kernels[0].page;
    device->timeout_ = timeout_for_kernels(ctx->settings.timeout);
    device->spins_ = ctx->driver->wait_policy.crowded ? 0 : KERNEL_SPINS;
    device->idle_ = iris_idle;
    iris_plan_messages(ctx);
    return iris_plan_collectives(ctx);
}

static iris_status set_timeout(iris_context *ctx, double seconds)
{
    IRIS_TRY(iris_check_context(ctx));
    if (seconds != IRIS_NO_TIMEOUT && !(seconds > 0 && seconds <= LONGEST_TIMEOUT))
        return iris_fail(
            IRIS_ERR_ARGUMENT,
            "the timeout is %g; expected seconds above 0, up to %g, or IRIS_NO_TIMEOUT", seconds,
            LONGEST_TIMEOUT);
    ctx->settings.overridden |= 1U << IRIS_SETTING_TIMEOUT;
    ctx->comm.wait_policy.timeout = ctx->settings.timeout = seconds > 0 ? seconds : 0;
    ctx->device.timeout_ = ctx->messages.plan.dev.timeout_ =
        ctx->collectives.hierarchical.call.dev.timeout_ =
            timeout_for_kernels(ctx->settings.timeout);
    return IRIS_OK;
}

iris_status iris_set_timeout(iris_context *ctx, double seconds)
{
    return iris_report(ctx, __func__, set_timeout(ctx, seconds));
}

iris_status iris_check_kernels(iris_context *ctx)
{
    const iris_status status = iris_check_context(ctx);
    return iris_report(ctx, __func__, status == IRIS_OK ? iris_take_fault(ctx) : status);
}

void iris_context_free(iris_context *ctx)
{
    iris_layout_destroy(&ctx->layout);
    pthread_mutex_destroy(&ctx->messages.lock);
    iris_registry_destroy(&ctx->busy_streams);
    free(ctx->messages.started);
    iris_destroy_moes(ctx);
    iris_registry_destroy(&ctx->moes);
    free(ctx->comm.inquiry);
    free(ctx->comm.records);
    free(ctx->comm.slots);
    free(ctx->team.root_ranks);
    free(ctx);
}
