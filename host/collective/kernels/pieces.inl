/* Which rank has what piece for whom, in a collective among mapped ranks. */
#pragma once

#include "call.inl"

#define FOR_EACH_RANK_IN_PARALLEL(rank) \
    for (int rank = (int)me.lane; rank < args->dev.num_ranks; rank += (int)me.lanes)

IRIS_FUNCTION int is_uneven(const call_args *args)
{
    return IRIS_KIND_IS_UNEVEN(kind_of(args));
}

IRIS_FUNCTION int receives(const call_args *args, int rank)
{
    return args->receiver < 0 || rank == args->receiver;
}

/* In the first of two shots, every rank receives. */
IRIS_FUNCTION int has_piece(const call_args *args, int sender, int receiver)
{
    return (args->sender < 0 || sender == args->sender) &&
           (args->two_shots || receives(args, receiver)) &&
           (kind_of(args) != IRIS_KIND_SCAN || sender <= receiver);
}

/* The last slices may be short. */
IRIS_FUNCTION uint64_t even_bytes(const call_args *args, int receiver)
{
    if (!args->two_shots)
        return args->piece_bytes;
    const uint64_t start = (uint64_t)receiver * args->piece_bytes;
    const uint64_t total = IRIS_SIGNATURE_BYTES(args->signature);
    return start >= total                      ? 0
           : total - start < args->piece_bytes ? total - start
                                               : args->piece_bytes;
}

IRIS_FUNCTION uint64_t bytes_to(const call_args *args, int rank)
{
    return is_uneven(args)                         ? args->sent[rank + 1] - args->sent[rank]
           : has_piece(args, args->dev.rank, rank) ? even_bytes(args, rank)
                                                   : 0;
}

IRIS_FUNCTION uint64_t bytes_from(const call_args *args, int rank)
{
    return is_uneven(args)                         ? args->received[rank + 1] - args->received[rank]
           : has_piece(args, rank, args->dev.rank) ? even_bytes(args, args->dev.rank)
                                                   : 0;
}

/* Where the piece for a rank starts in `src`. */
IRIS_FUNCTION uint64_t source_offset(const call_args *args, int rank)
{
    return !args->scatters && !args->two_shots ? 0
           : is_uneven(args)                   ? args->sent[rank]
                                               : (uint64_t)rank * args->piece_bytes;
}

/* And that from a rank, in `dst`. */
IRIS_FUNCTION uint64_t result_offset(const call_args *args, int rank)
{
    return !args->gathers    ? 0
           : is_uneven(args) ? args->received[rank]
                             : (uint64_t)rank * args->piece_bytes;
}

/* How much of a piece lies in [begin, end). */
IRIS_FUNCTION uint64_t bytes_within(uint64_t bytes, uint64_t begin, uint64_t end)
{
    end = end < bytes ? end : bytes;
    return end > begin ? end - begin : 0;
}

/* The ranks in an order that differs on each, so that no link gets all the traffic at once. */
IRIS_FUNCTION int rank_after(const call_args *args, int distance)
{
    const int rank = args->dev.rank + distance;
    return rank < args->dev.num_ranks ? rank : rank - args->dev.num_ranks;
}

/* A CPU's block is one thread. It takes the rank's piece for itself straight from `src`. */
IRIS_FUNCTION int is_alone(thread_place me)
{
    return IRIS_TARGET_CPU && me.lanes == 1;
}

IRIS_FUNCTION char *staging_slot(const call_args *args, thread_place me, uint32_t region,
                                 int sender)
{
    const uint64_t row = (uint64_t)region * me.blocks + me.block;
    return args->staging +
           (row * (uint64_t)args->dev.num_ranks + (uint64_t)sender) * args->slot_bytes;
}
