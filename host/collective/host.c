/* Collectives among the hosts. A rank with a bad argument still takes part, so that all ranks
 * fail. */
#include "host/context.h"

#include <stdlib.h>
#include <string.h>

static iris_status barrier(iris_context *ctx)
{
    IRIS_TRY(iris_check_context(ctx));
    IRIS_TRY(iris_gather_to_drain(ctx, IRIS_OPCODE_BARRIER));
    return iris_comm_round(&ctx->comm, IRIS_OPCODE_BARRIER, iris_complete_work(ctx), NULL, 0);
}

iris_status iris_barrier(iris_context *ctx)
{
    return IRIS_HOST_CALL(barrier(ctx));
}

static iris_status round_to_close(iris_context *ctx, bool in_use, int *any_in_use)
{
    IRIS_TRY(iris_check_context(ctx));
    IRIS_TRY(iris_gather_to_drain(ctx, IRIS_OPCODE_CLOSE));
    const iris_status status =
        any_in_use ? iris_complete_work(ctx) : iris_fail(IRIS_ERR_ARGUMENT, "any_in_use is NULL");
    IRIS_TRY(iris_comm_round(&ctx->comm, IRIS_OPCODE_CLOSE, status, &in_use, sizeof in_use));
    for (int rank = 0; rank < ctx->size; rank++)
        in_use |= *(const bool *)iris_comm_payload(&ctx->comm, rank);
    if (any_in_use)
        *any_in_use = in_use;
    return IRIS_OK;
}

iris_status iris_close(iris_context *ctx, int in_use, int *any_in_use)
{
    return IRIS_HOST_CALL(round_to_close(ctx, in_use, any_in_use));
}

void iris_abort(iris_context *ctx)
{
    if (!ctx || !ctx->shared || ctx->forks != iris_forks)
        return;
    iris_comm_slot_abort(ctx->comm.slots[ctx->rank], IRIS_ABORTED);
    iris_interrupt(ctx);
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
    IRIS_TRY(iris_check_context(ctx));
    return iris_comm_broadcast(&ctx->comm, check_broadcast(ctx, buffer, bytes, root), buffer, bytes,
                               root);
}

iris_status iris_host_broadcast(iris_context *ctx, void *buffer, size_t bytes, int root)
{
    return IRIS_CALL_AS(broadcast(ctx, buffer, bytes, root), NULL, bytes, -1);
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
    IRIS_TRY(iris_check_context(ctx));
    iris_status status = check_all_gather(ctx, all, mine, bytes);
    /* Early rounds would overwrite what later ones send. */
    const uintptr_t offset = (uintptr_t)mine - (uintptr_t)all;
    const bool overlaps =
        offset + bytes < bytes * (size_t)(ctx->size + 1) && offset != bytes * (size_t)ctx->rank;
    void *copy = status == IRIS_OK && overlaps ? malloc(bytes) : NULL;
    if (copy)
        mine = memcpy(copy, mine, bytes);
    else if (status == IRIS_OK && overlaps)
        status = iris_fail_no_memory();
    status = iris_comm_all_gather(&ctx->comm, status, all, mine, bytes);
    free(copy);
    return status;
}

iris_status iris_host_all_gather(iris_context *ctx, void *all, const void *mine, size_t bytes)
{
    return IRIS_CALL_AS(all_gather(ctx, all, mine, bytes), NULL, bytes, -1);
}
