/* Collectives among the hosts. A rank with a bad argument still takes part, so that all ranks
 * fail. */
#include "host/context.h"

static iris_status barrier(iris_context *ctx)
{
    IRIS_NEED(ctx);
    IRIS_TRY(iris_gather_to_drain(ctx, IRIS_TOPIC_BARRIER));
    return iris_meet(&ctx->meeting, IRIS_TOPIC_BARRIER, iris_complete_work(ctx), NULL, 0);
}

iris_status iris_barrier(iris_context *ctx)
{
    return iris_report(ctx, __func__, barrier(ctx));
}

static iris_status check_broadcast(iris_context *ctx, const void *buffer, size_t bytes, int root)
{
    if (bytes)
        IRIS_NEED(buffer);
    IRIS_TRY(iris_check_rank(ctx, "root", root));
    return iris_take_fault(ctx);
}

static iris_status broadcast(iris_context *ctx, void *buffer, size_t bytes, int root)
{
    IRIS_NEED(ctx);
    return iris_meeting_broadcast(&ctx->meeting, check_broadcast(ctx, buffer, bytes, root), buffer,
                                  bytes, root);
}

iris_status iris_host_broadcast(iris_context *ctx, void *buffer, size_t bytes, int root)
{
    return iris_report(ctx, __func__, broadcast(ctx, buffer, bytes, root));
}

static iris_status check_all_gather(iris_context *ctx, const void *all, const void *mine,
                                    size_t bytes)
{
    if (bytes) {
        IRIS_NEED(all);
        IRIS_NEED(mine);
    }
    return iris_take_fault(ctx);
}

static iris_status all_gather(iris_context *ctx, void *all, const void *mine, size_t bytes)
{
    IRIS_NEED(ctx);
    return iris_meeting_all_gather(&ctx->meeting, check_all_gather(ctx, all, mine, bytes), all,
                                   mine, bytes);
}

iris_status iris_host_all_gather(iris_context *ctx, void *all, const void *mine, size_t bytes)
{
    return iris_report(ctx, __func__, all_gather(ctx, all, mine, bytes));
}
