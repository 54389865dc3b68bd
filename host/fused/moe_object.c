/* Creating and releasing a mixture of experts. */
#include "host/fused/moe_object.h"

#include <stdlib.h>
#include <string.h>

#define MOST_TOKENS ((size_t)1 << 19) /* a count fits a flag's note */
#define MOST_HIDDEN ((size_t)1 << 24)
#define MOST_EXPERTS ((size_t)1 << 20)

_Static_assert(IRIS_MOE_TOP_K == IRIS_MOE_MAX_TOP_K && IRIS_GROUP_ELEMENTS == IRIS_FP8_GROUP,
               "kernels cannot include the host's header");

/* What the ranks tell each other. */
typedef struct request {
    uint64_t team, bytes;
    uint32_t num_experts, top_k, hidden, max_tokens, dtype, blocks;
} request;

static iris_status check_range(const char *name, size_t value, size_t most)
{
    return value >= 1 && value <= most
               ? IRIS_OK
               : iris_fail(IRIS_ERR_ARGUMENT, "%s is %zd; expected 1 to %zu", name, value, most);
}

static iris_status check_options(const iris_moe_options *options, uint64_t ranks)
{
    IRIS_NEED(options);
    if (options->size != sizeof *options)
        return iris_fail(IRIS_ERR_ARGUMENT, "the options do not start from IRIS_MOE_OPTIONS_INIT");
    IRIS_TRY(check_range("num_experts", options->num_experts, MOST_EXPERTS));
    IRIS_TRY(check_range("top_k", options->top_k, IRIS_MOE_MAX_TOP_K));
    IRIS_TRY(check_range("hidden", options->hidden, MOST_HIDDEN));
    IRIS_TRY(check_range("max_tokens", options->max_tokens, MOST_TOKENS));
    IRIS_TRY(iris_check_row_type(options->dtype));
    const uint64_t most = (options->num_experts + ranks - 1) / ranks;
    if ((most > options->top_k ? most : options->top_k) * (ranks + 1) * options->max_tokens >
        INT32_MAX)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "a rank would have 2^31 rows or more; lower max_tokens from %zu",
                         options->max_tokens);
    return IRIS_OK;
}

static uint64_t take(uint64_t *end, uint64_t bytes)
{
    const uint64_t at = *end;
    *end = iris_round_up(at + bytes, IRIS_PIECE_ALIGNMENT);
    return at;
}

/* Lays the buffers out from `block` on, and returns their size. */
static uint64_t lay_out(const iris_context *ctx, const iris_moe_options *options, uintptr_t block,
                        iris_moe *moe)
{
    const uint64_t ranks = (uint64_t)ctx->size, rank = (uint64_t)ctx->rank;
    const uint64_t each = options->num_experts / ranks, spare = options->num_experts % ranks;
    const uint64_t tokens = options->max_tokens, entries = tokens * options->top_k;
    const uint64_t row_bytes = options->hidden * iris_element_bytes(options->dtype);
    const uint64_t scratch = options->num_experts * ((tokens + 31) / 32) * sizeof(uint32_t);
    iris_moe_plan *plan = &moe->plan;
    *plan = (iris_moe_plan){.num_experts = (uint32_t)options->num_experts,
                            .most_experts = (uint32_t)(each + (spare != 0)),
                            .top_k = (uint32_t)options->top_k,
                            .hidden = (uint32_t)options->hidden,
                            .max_tokens = (uint32_t)tokens,
                            .row_bytes = (uint32_t)row_bytes,
                            .row_stride = (uint32_t)iris_round_up(row_bytes, 128),
                            .identity = (uint32_t)(block / IRIS_PIECE_ALIGNMENT * 2654435761U) | 1,
                            .dtype = options->dtype};
    uint64_t end = 0;
    take(&end, sizeof(iris_moe_mailbox) + (plan->most_experts + entries) * sizeof(int32_t));
    plan->weights_at = take(&end, entries * sizeof(uint64_t));
    plan->returned_at = take(&end, tokens * plan->row_stride);
    plan->outbox_bytes = plan->tokens_at = take(&end, tokens * plan->row_stride);
    plan->inbox_bytes = end;

    end = 0;
    /* NOLINTBEGIN(performance-no-int-to-ptr): at first, only the size is wanted */
    plan->state = (void *)(block + take(&end, sizeof(iris_moe_state)));
    plan->bitmaps = (void *)(block + take(&end, scratch));
    plan->before = (void *)(block + take(&end, scratch));
    plan->owners = (void *)(block + take(&end, entries * sizeof(int32_t)));
    plan->weights = (void *)(block + take(&end, ranks * entries * sizeof(float)));
    plan->staged = (void *)(block + take(&end, 2 * tokens * plan->row_stride));
    plan->inboxes = (void *)(block + take(&end, 2 * ranks * plan->inbox_bytes));
    if (iris_spans_domains(ctx))
        plan->outboxes = (void *)(block + take(&end, 2 * ranks * plan->outbox_bytes));
    /* NOLINTEND(performance-no-int-to-ptr) */
    moe->info = (iris_moe_info){sizeof moe->info, rank * each + iris_min(rank, spare),
                                each + (rank < spare), tokens * ranks,
                                sizeof(iris_moe_handle) +
                                    (ranks + (ranks + 1) * entries) * sizeof(int32_t)};
    return end;
}

/* This also loads the kernels, so that none is loaded behind one that waits for it. */
static iris_status make_request(iris_context *ctx, iris_context *team,
                                const iris_moe_options *options, iris_moe *moe, request *out)
{
    IRIS_TRY(iris_check_context(team));
    if (team->shared != ctx->shared)
        return iris_fail(IRIS_ERR_ARGUMENT, "the team does not share the heap of this context");
    IRIS_TRY(check_options(options, (uint64_t)team->size));
    uint64_t blocks =
        iris_min(team->workspace.most_blocks, iris_min(IRIS_MOE_BLOCKS, options->max_tokens));
    for (int direction = 0; direction < IRIS_DIRECTIONS; direction++) {
        uint32_t filling, resident;
        IRIS_TRY(ctx->driver->backend->occupancy(
            ctx->driver, direction == IRIS_DISPATCH ? &iris_dispatch_kernel : &iris_combine_kernel,
            iris_moe_shape(ctx, 1), &filling, &resident));
        blocks = iris_min(blocks, resident);
    }
    *out = (request){
        team->team.id,    lay_out(team, options, 0, moe), moe->plan.num_experts, moe->plan.top_k,
        moe->plan.hidden, moe->plan.max_tokens,           options->dtype,        (uint32_t)blocks};
    return IRIS_OK;
}

static void describe(int rank, request its)
{
    iris_error_append("rank %d has %u experts, top_k %u, and up to %u tokens of %u elements", rank,
                      its.num_experts, its.top_k, its.max_tokens, its.hidden);
    iris_describe_element(1 + (int)(its.dtype - IRIS_INT32));
}

/* Compares the team's requests of the last round, and takes what suits all into `own`. */
static iris_status agree(const iris_context *ctx, const iris_context *team, request *own)
{
    request theirs;
    for (int rank = 0; rank < ctx->size; rank++) {
        memcpy(&theirs, iris_comm_payload(&ctx->comm, rank), sizeof theirs);
        own->bytes = theirs.bytes > own->bytes ? theirs.bytes : own->bytes;
    }
    for (int member = 0; member < team->size; member++) {
        const int rank = iris_root_rank(&team->comm, member);
        memcpy(&theirs, iris_comm_payload(&ctx->comm, rank), sizeof theirs);
        own->blocks = theirs.blocks < own->blocks ? theirs.blocks : own->blocks;
        if (theirs.team != own->team)
            return iris_fail(IRIS_ERR_MISMATCH, "rank %d has not passed the team that rank %d has",
                             rank, ctx->rank);
        if (memcmp(&theirs.num_experts, &own->num_experts, 5 * sizeof(uint32_t)) != 0) {
            iris_error_set("%s", "");
            describe(ctx->rank, *own);
            iris_error_append(", but ");
            describe(rank, theirs);
            return IRIS_ERR_MISMATCH;
        }
    }
    return IRIS_OK;
}

static iris_status set_up(iris_context *ctx, iris_context *team, const iris_moe_options *options,
                          iris_status status, iris_moe *moe)
{
    request own = {0};
    if (status == IRIS_OK)
        status = make_request(ctx, team, options, moe, &own);
    IRIS_TRY(iris_comm_round(&ctx->comm, IRIS_OPCODE_MOE, status, &own, sizeof own));
    IRIS_TRY(status);
    IRIS_TRY(iris_comm_round(&ctx->comm, IRIS_OPCODE_MOE, agree(ctx, team, &own), NULL, 0));
    IRIS_TRY(iris_allocate(ctx, own.bytes, &moe->block));
    lay_out(team, options, (uintptr_t)moe->block, moe);
    moe->blocks = own.blocks;
    return iris_registry_add(&team->moes, moe, team);
}

static iris_status release(void *context, void *moe)
{
    iris_context *ctx = context;
    void *block = ((iris_moe *)moe)->block;
    free(moe);
    return block && ctx->shared ? iris_heap_free(&ctx->shared->heap, block) : IRIS_OK;
}

static iris_status create(iris_context *ctx, iris_context *team, const iris_moe_options *options,
                          iris_moe **out)
{
    IRIS_TRY(iris_check_context(ctx));
    if (iris_is_team(ctx))
        return iris_fail(IRIS_ERR_ARGUMENT, "a team has no heap of its own; create it with all "
                                            "ranks, each of which passes its team");
    iris_moe *moe = calloc(1, sizeof *moe);
    const iris_status status = set_up(ctx, team ? team : ctx, options,
                                      !out   ? iris_fail(IRIS_ERR_ARGUMENT, "out is NULL")
                                      : !moe ? iris_fail_no_memory()
                                             : IRIS_OK,
                                      moe);
    if (status == IRIS_OK)
        *out = moe;
    else if (moe)
        release(ctx, moe);
    return status;
}

iris_status iris_moe_create(iris_context *ctx, iris_context *team, const iris_moe_options *options,
                            iris_moe **out)
{
    return IRIS_HOST_CALL(create(ctx, team, options, out));
}

iris_status iris_check_moe(iris_context *ctx, const iris_moe *moe)
{
    IRIS_TRY(iris_check_context(ctx));
    return moe && iris_registry_has(&ctx->moes, moe)
               ? IRIS_OK
               : iris_fail(IRIS_ERR_ARGUMENT,
                           "%p is not an iris_moe of this context, or is already destroyed",
                           (const void *)moe);
}

static iris_status destroy(iris_context *ctx, iris_moe *moe)
{
    if (!moe)
        return IRIS_OK;
    IRIS_TRY(iris_check_moe(ctx, moe));
    return iris_registry_remove(&ctx->moes, moe) ? release(ctx, moe) : IRIS_OK;
}

iris_status iris_moe_destroy(iris_context *ctx, iris_moe *moe)
{
    return iris_report(ctx, __func__, destroy(ctx, moe));
}

void iris_destroy_moes(iris_context *ctx)
{
    iris_registry_release(&ctx->moes, ctx, release, ctx);
}

static iris_status get_info(iris_context *ctx, const iris_moe *moe, iris_moe_info *info)
{
    IRIS_TRY(iris_check_moe(ctx, moe));
    IRIS_NEED(info);
    if (info->size != sizeof *info)
        return iris_fail(IRIS_ERR_ARGUMENT, "info does not start from IRIS_MOE_INFO_INIT");
    *info = moe->info;
    return IRIS_OK;
}

iris_status iris_moe_get_info(iris_context *ctx, const iris_moe *moe, iris_moe_info *info)
{
    return iris_report(ctx, __func__, get_info(ctx, moe, info));
}
