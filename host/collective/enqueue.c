/* Collectives on streams: planning a call and launching the library's kernel for it. */
#include "host/collective/collective.h"

#define BYTES_PER_BLOCK_ON_CPU ((uint64_t)256 << 10)
/* On a GPU, a block gets what its threads can have in flight at once, or a few words for each. */
#define BYTES_PER_BLOCK_ON_GPU ((uint64_t)4 << 10)
#define SMALL_BYTES_PER_BLOCK ((uint64_t)512)
#define CPU_LINE_BYTES 64
#define LARGEST_CPU_SLOT ((uint64_t)128 << 10)

/* Ranks that agree get the same plan. An uneven all-to-all learns its largest piece only from the
 * envelopes, so it always has the whole grid. */
static uint32_t plan_in_domain(iris_context *ctx, enum iris_collective_kind kind, uint64_t piece)
{
    iris_collective_args *args = &ctx->collectives.hierarchical.call;
    const iris_workspace *space = &ctx->workspace;
    const uint64_t ranks = (uint64_t)ctx->size;
    const bool on_cpu = iris_is_cpu(ctx->driver), has_grid = kind == IRIS_KIND_ALL_TO_ALL_UNEVEN;
    /* A payload that does not fit into the envelope's line starts at the next. */
    const uint32_t envelope = IRIS_KIND_IS_UNEVEN(kind) ? 8 * IRIS_ENVELOPE_WORDS : 16;
    args->payload_offset =
        envelope + piece <= CPU_LINE_BYTES || has_grid ? envelope : CPU_LINE_BYTES;
    args->small = piece <= args->most_in_mailbox;
    args->two_shots =
        !args->small &&
        (kind == IRIS_KIND_ALL_REDUCE ||
         (ranks > 2 && (kind == IRIS_KIND_REDUCE || (kind == IRIS_KIND_BROADCAST && !on_cpu))));
    args->piece_bytes = args->span_bytes = piece;
    if (args->small && on_cpu && !has_grid)
        return 1;

    if (args->two_shots)
        args->piece_bytes = iris_round_up((piece + ranks - 1) / ranks, IRIS_PIECE_ALIGNMENT);
    const uint64_t wanted = args->piece_bytes / (on_cpu        ? BYTES_PER_BLOCK_ON_CPU
                                                 : args->small ? SMALL_BYTES_PER_BLOCK
                                                               : BYTES_PER_BLOCK_ON_GPU);
    const uint64_t blocks =
        has_grid ? space->most_blocks : iris_min(wanted + !wanted, space->most_blocks);
    const uint64_t regions = IRIS_FIRST_REGIONS + (args->two_shots ? IRIS_SECOND_REGIONS : 0);
    args->span_bytes =
        iris_round_up((args->piece_bytes + blocks - 1) / blocks, IRIS_PIECE_ALIGNMENT);
    args->slot_bytes = space->staging_bytes / (regions * blocks * ranks) / IRIS_PIECE_ALIGNMENT *
                       IRIS_PIECE_ALIGNMENT;
    if (on_cpu && args->slot_bytes > LARGEST_CPU_SLOT)
        args->slot_bytes = LARGEST_CPU_SLOT;
    /* The second shot reads the peers' dst too, unless only one of them has any. */
    if (args->two_shots && args->offsets.dst == IRIS_NOT_DIRECT && args->receiver < 0)
        args->offsets.src = IRIS_NOT_DIRECT;
    return (uint32_t)blocks;
}

static bool moves_as_messages(const iris_context *ctx, enum iris_collective_kind kind)
{
    return iris_spans_domains(ctx) && IRIS_KIND_IS_UNEVEN(kind) && !IRIS_KIND_REDUCES(kind);
}

static uint32_t plan_across_domains(iris_context *ctx, const iris_collective *call,
                                    const iris_extents *sizes)
{
    iris_hierarchical_args *all = &ctx->collectives.hierarchical;
    if (moves_as_messages(ctx, call->kind)) {
        all->call.src = all->call.dst = (char *)&all->state->checksum;
        all->call.reducer = (iris_reducer){iris_reducer_sum_64, sizeof(uint64_t)};
        return iris_plan_hierarchical(ctx, sizeof(uint64_t), 0, sizeof(uint64_t));
    }
    if (call->kind != IRIS_KIND_REDUCE_SCATTER_UNEVEN)
        return iris_plan_hierarchical(ctx, sizes->piece, 0, sizes->dst_bytes ? sizes->piece : 0);
    /* An all-reduce, of which each rank keeps its part. */
    all->call.signature |=
        IRIS_SIGNATURE(0, 0, 0, iris_hash_counts(call->src_counts, ctx->size) & IRIS_LARGEST_PIECE);
    return iris_plan_hierarchical(ctx, sizes->src_bytes, sizes->own_at,
                                  sizes->own_at + sizes->dst_bytes);
}

static iris_status plan(iris_context *ctx, const iris_collective *call, uint32_t *blocks)
{
    iris_extents sizes;
    IRIS_TRY(iris_take_operands(ctx, call, &sizes));
    *blocks = iris_spans_domains(ctx) ? plan_across_domains(ctx, call, &sizes)
                                      : plan_in_domain(ctx, call->kind, sizes.piece);
    return IRIS_OK;
}

iris_status iris_follow_last_collective(iris_context *ctx, iris_stream stream)
{
    iris_collectives *all = &ctx->collectives;
    if (!all->last_stream || all->last_stream == stream)
        return IRIS_OK;
    IRIS_TRY(ctx->driver->backend->await_event(ctx->driver, all->last_event, stream));
    if (!stream)
        all->last_stream = NULL;
    return IRIS_OK;
}

/* It cannot be left to the next change of stream: by then the program may have destroyed this one,
 * or have put work into it that waits for that next call. */
iris_status iris_mark_last_collective(iris_context *ctx, iris_stream stream)
{
    if (stream)
        IRIS_TRY(
            ctx->driver->backend->mark_stream(ctx->driver, stream, &ctx->collectives.last_event));
    ctx->collectives.last_stream = stream;
    return IRIS_OK;
}

iris_status iris_prepare_launch(iris_context *ctx, iris_stream stream, bool *capturing)
{
    *capturing = false;
    if (stream) {
        IRIS_TRY(iris_check_stream(ctx, stream));
        IRIS_TRY(ctx->driver->backend->is_capturing(ctx->driver, stream, capturing));
    }
    return *capturing ? IRIS_OK : iris_follow_last_collective(ctx, stream);
}

iris_status iris_conclude_launch(iris_context *ctx, iris_stream stream, bool capturing)
{
    if (!capturing)
        return iris_mark_last_collective(ctx, stream);
    atomic_store_explicit(&ctx->collectives.capturing_stream, stream, memory_order_relaxed);
    return IRIS_OK;
}

static iris_status launch(iris_context *ctx, const iris_collective *call, uint32_t blocks,
                          iris_stream stream, bool capturing)
{
    iris_collectives *all = &ctx->collectives;
    const bool spans = iris_spans_domains(ctx);
    iris_count_collective(ctx, IRIS_OPCODE_STREAM + (unsigned)call->kind, stream, capturing);
    if (!stream && all->hierarchical.call.small && !spans && !call->norm &&
        iris_is_cpu(ctx->driver) && iris_run_small_collective(&all->hierarchical.call))
        return IRIS_OK;
    IRIS_TRY(ctx->driver->backend->launch(
        ctx->driver, spans ? &iris_hierarchical_kernel : &iris_collective_kernel,
        spans ? iris_hierarchical_shape(ctx, blocks) : iris_collective_shape(ctx, blocks),
        &all->hierarchical, stream));
    if (moves_as_messages(ctx, call->kind))
        IRIS_TRY(iris_exchange_pieces(ctx, call, stream));
    return iris_conclude_launch(ctx, stream, capturing);
}

/* A call that failed here still takes its turn, so that it fails on the other ranks too and they do
 * not pair theirs with this rank's next. */
iris_status iris_send_refusals(iris_context *ctx, iris_stream stream)
{
    static const iris_collective refusal = {IRIS_KIND_REFUSED};
    for (uint32_t blocks; ctx->collectives.refusals_owed; ctx->collectives.refusals_owed--) {
        IRIS_TRY(plan(ctx, &refusal, &blocks));
        IRIS_TRY(launch(ctx, &refusal, blocks, stream, false));
    }
    return IRIS_OK;
}

static iris_status refuse(iris_context *ctx, iris_status status, iris_stream stream)
{
    iris_first_error cause = {0};
    iris_error_keep(&cause, status);
    ctx->collectives.refusals_owed++;
    if (iris_send_refusals(ctx, stream) == IRIS_OK && !stream)
        iris_take_fault(ctx);
    return iris_error_restore(&cause);
}

iris_status iris_enqueue_collective(iris_context *ctx, const iris_collective *call,
                                    iris_stream stream)
{
    uint32_t blocks = 1;
    bool capturing;
    IRIS_TRY(iris_check_context(ctx));
    IRIS_TRY(iris_check_not_aborted(&ctx->comm));
    iris_status status = iris_prepare_launch(ctx, stream, &capturing);
    if (status != IRIS_OK) {
        ctx->collectives.refusals_owed++; /* there is no stream to send it in yet */
        return status;
    }
    if (!capturing)
        IRIS_TRY(iris_send_refusals(ctx, stream));
    status = iris_take_earlier_fault(ctx, stream);
    if (status == IRIS_OK)
        status = plan(ctx, call, &blocks);
    if (status != IRIS_OK)
        return capturing ? status : refuse(ctx, status, stream);
    IRIS_TRY(launch(ctx, call, blocks, stream, capturing));
    return stream ? IRIS_OK : iris_take_fault(ctx);
}
