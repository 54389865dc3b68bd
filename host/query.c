/* What a context can say about itself. */
#include "host/context.h"
#include "lib/options.h"

int iris_rank(const iris_context *ctx)
{
    return ctx ? ctx->rank : -1;
}

int iris_num_ranks(const iris_context *ctx)
{
    return ctx ? ctx->size : -1;
}

iris_device iris_get_device(const iris_context *ctx)
{
    return ctx && ctx->shared ? ctx->device : (iris_device){.rank = -1, .num_ranks = -1};
}

iris_status iris_check_rank(const iris_context *ctx, const char *what, int rank)
{
    if (rank >= 0 && rank < ctx->size)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT, "%s is %d, but the ranks are 0 to %d", what, rank,
                     ctx->size - 1);
}

static iris_status describe_rank(const iris_context *ctx, int rank, iris_rank_info *info)
{
    IRIS_TRY(iris_check_alive(ctx));
    IRIS_NEED(info);
    IRIS_TRY(iris_check_rank(ctx, "rank", rank));
    const iris_member *member = iris_member_of(ctx, rank);
    const iris_rank_info known = {
        .backend = ctx->driver->backend->name,
        .host = member->host,
        .device_name = member->device.name,
        .device_id = member->device.id,
        .heap_size = ctx->shared->heap.size,
        .free_memory = member->free_memory,
        .cache_size = member->device.cache_size,
        .gpu = member->gpu,
        .numa_node = member->numa_node,
        .processors = member->device.processors,
        .mapped = iris_layout_maps(&ctx->layout, rank),
    };
    return iris_info_copy(info, "IRIS_RANK_INFO_INIT", &known, sizeof known);
}

iris_status iris_get_rank_info(const iris_context *ctx, int rank, iris_rank_info *info)
{
    return iris_report(ctx, __func__, describe_rank(ctx, rank, info));
}

static iris_status list_bases(const iris_context *ctx, uint64_t *bases, size_t count)
{
    IRIS_TRY(iris_check_alive(ctx));
    IRIS_NEED(bases);
    if (count < (size_t)ctx->size)
        return iris_fail(IRIS_ERR_ARGUMENT, "count is %zu, but there are %d ranks", count,
                         ctx->size);
    for (int rank = 0; rank < ctx->size; rank++)
        bases[rank] = (uintptr_t)iris_base_of(ctx, rank);
    return IRIS_OK;
}

iris_status iris_get_heap_bases(const iris_context *ctx, uint64_t *bases, size_t count)
{
    return iris_report(ctx, __func__, list_bases(ctx, bases, count));
}
