/* The steps that a root and a team both start with. */
#include "heap/comm/tree_result.h"
#include "host/collective/collective.h"

#include <stdlib.h>

#define KERNEL_SPINS 1024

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
    comm->wait_policy = ctx->driver->wait_policy;
    comm->slots = calloc((size_t)ctx->size, sizeof(iris_comm_slot *));
    comm->records = calloc((size_t)ctx->size, sizeof(iris_record *));
    if (!comm->slots || !comm->records)
        return iris_fail_no_memory();
    for (const int *rank = layout->members; rank < layout->members + layout->size; rank++) {
        char *window = ctx->shared->slots.views[iris_root_rank(comm, *rank)].base;
        comm->slots[*rank] = (iris_comm_slot *)(void *)(window + at);
    }
    if (layout->domains > 1)
        comm->result = (iris_tree_result *)(void *)(comm->slots[layout->members[0]] + 1);
    return IRIS_OK;
}

iris_status iris_prepare_kernels(iris_context *ctx, int number)
{
    const iris_resources *shared = ctx->shared;
    static atomic_uint_fast64_t contexts;
    iris_device *device = &ctx->device;
    ctx->serial = atomic_fetch_add(&contexts, 1) + 1;
    ctx->status_page = &shared->pages[number].page;
    *ctx->status_page = (iris_status_page_){.refused_peer = ctx->rank};
    *device = shared->root->device; /* for the FIFO */
    iris_heap_describe(&shared->heap, &ctx->comm, device);
    device->team_bits_ = (uint32_t)number << IRIS_TEAM_SHIFT_;
    device->control_ = (iris_control_ *)(void *)ctx->workspace.start;
    device->root_control_ = (iris_control_ *)(void *)shared->root->workspace.start;
    device->status_page_ = &shared->pages_for_kernels[number].page;
    device->root_status_page_ = &shared->pages_for_kernels[0].page;
    /* The clock may be a tick behind when a wait starts, and no wait ends early. */
    if (ctx->settings.timeout != 0)
        device->timeout_ = (uint64_t)(ctx->settings.timeout * 1e3) + IRIS_TICK_MILLISECONDS + 1;
    device->spins_ = ctx->driver->wait_policy.crowded ? 0 : KERNEL_SPINS;
    device->idle_ = iris_idle;
    iris_plan_messages(ctx);
    return iris_plan_collectives(ctx);
}

void iris_context_free(iris_context *ctx)
{
    iris_layout_destroy(&ctx->layout);
    pthread_mutex_destroy(&ctx->messages.lock);
    free(ctx->messages.started);
    free(ctx->comm.records);
    free(ctx->comm.slots);
    free(ctx->team.root_ranks);
    free(ctx);
}
