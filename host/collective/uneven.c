/* Collectives whose pieces differ in size. A rank knows only what it sends and what it expects. It
 * adds a hash of each piece that it sends and subtracts one for each that it expects, so the sum
 * over all ranks is 0 if their counts fit each other. */
#include "host/collective/collective.h"

static uint64_t hash_of(int sender, int receiver, uint64_t bytes)
{
    uint64_t mixed = bytes << 24 | (uint64_t)sender << 12 | (uint64_t)receiver;
    for (int round = 0; round < 2; round++)
        mixed = (mixed ^ mixed >> 31) * UINT64_C(0x9e3779b97f4a7c15);
    return mixed ^ mixed >> 29;
}

static size_t count_to(const iris_context *ctx, const iris_collective *call, int rank)
{
    return call->src_counts ? call->src_counts[rank] : call->dst_counts[ctx->rank];
}

static size_t count_from(const iris_context *ctx, const iris_collective *call, int rank)
{
    return call->dst_counts ? call->dst_counts[rank] : call->src_counts[ctx->rank];
}

iris_status iris_measure_uneven(iris_context *ctx, const iris_collective *call, iris_extents *out)
{
    iris_collective_args *args = &ctx->collectives.hierarchical.call;
    if ((args->scatters && !call->src_counts) || (args->gathers && !call->dst_counts))
        return iris_fail(IRIS_ERR_ARGUMENT, "an array of counts is NULL");
    uint64_t sent = 0, received = 0, checksum = 0;
    out->piece = 0;
    for (int rank = 0; rank < ctx->size; rank++) {
        const uint64_t to = count_to(ctx, call, rank), from = count_from(ctx, call, rank);
        const uint64_t larger = to > from ? to : from;
        if (larger > IRIS_LARGEST_PIECE || larger * out->element > IRIS_LARGEST_PIECE)
            return iris_fail(IRIS_ERR_ARGUMENT, "a count is %zu, and a piece holds less than 1 TiB",
                             (size_t)larger);
        if (rank == ctx->rank)
            out->own_at = args->scatters ? sent : received;
        sent += to * out->element;
        received += from * out->element;
        checksum += hash_of(ctx->rank, rank, to) - hash_of(rank, ctx->rank, from);
        out->piece = larger * out->element > out->piece ? larger * out->element : out->piece;
        if (rank < IRIS_MAX_MAPPED) {
            args->sent[rank + 1] = sent;
            args->received[rank + 1] = received;
        }
    }
    args->checksum = checksum;
    out->src_bytes = args->scatters ? sent : count_to(ctx, call, 0) * out->element;
    out->dst_bytes = args->gathers ? received : count_from(ctx, call, 0) * out->element;
    return IRIS_OK;
}

uint64_t iris_hash_counts(const size_t *counts, int ranks)
{
    uint64_t sum = 0;
    for (int rank = 0; rank < ranks; rank++)
        sum += hash_of(rank, 0, counts[rank]);
    return sum;
}

/* Each batch pairs this rank with those at a few distances, so that all ranks get through it. */
iris_status iris_exchange_pieces(iris_context *ctx, const iris_collective *call, iris_stream stream)
{
    uint64_t src_at = 0, dst_at = 0, src_end = 0, dst_end = 0;
    for (int rank = 0; rank < ctx->size; rank++) {
        src_at = rank == ctx->rank ? src_end : src_at;
        src_end += call->src_counts ? call->src_counts[rank] : 0;
        dst_end += call->dst_counts[rank];
        dst_at = rank == ctx->rank ? dst_end : dst_at;
    }
    iris_message_batch batch = {.gate = &ctx->collectives.hierarchical.state->checksum};
    for (int distance = 0; distance < ctx->size; distance++) {
        const int to = (ctx->rank + distance) % ctx->size,
                  from = (ctx->rank + ctx->size - distance) % ctx->size;
        const size_t sent = count_to(ctx, call, to), received = call->dst_counts[from];
        src_at = to == 0 ? 0 : src_at;
        dst_at = (from == ctx->size - 1 ? dst_end : dst_at) - received;
        const bool is_in_place = distance == 0 && call->src + src_at == call->dst + dst_at;
        if (received && !is_in_place)
            batch.posts[batch.count++] =
                (iris_message_post){call->dst + dst_at, received, from, IRIS_COLLECTIVE_TAG};
        if (sent && !is_in_place)
            batch.posts[batch.count++] = (iris_message_post){(char *)call->src + src_at, sent, to,
                                                             IRIS_COLLECTIVE_TAG, .is_send = 1};
        src_at += call->src_counts ? sent : 0;
        if (batch.count &&
            ((distance + 1) % (IRIS_BATCH_POSTS / 2) == 0 || distance == ctx->size - 1)) {
            IRIS_TRY(iris_run_batch(ctx, &batch, stream));
            batch.count = 0;
        }
    }
    return IRIS_OK;
}
