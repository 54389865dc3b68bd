/* A small collective on a CPU, in the calling thread. It speaks the kernel's protocol in far fewer
 * instructions, and leaves anything unusual to the kernel's own code. Included by kernels.c. */
#pragma once

#include "mailboxes.inl"

#define LINE_BYTES 64
/* A few lines are worth moving between cores ahead of time. More only get in each other's way. */
#define MOST_PREFETCHED_BYTES (5 * (uint64_t)LINE_BYTES)

/* Compilers emit x86's instruction only for -mprfchw, though every x86-64 accepts it. */
IRIS_FUNCTION void prefetch_for_writing(const char *line)
{
#ifdef __x86_64__
    __asm__ volatile("prefetchw %0" : : "m"(*line));
#else
    __builtin_prefetch(line, 1);
#endif
}

IRIS_FUNCTION void post_alone(const call_args *args, uint64_t call)
{
    const int own = args->dev.rank, ranks = args->dev.num_ranks;
    const uint64_t *box = mailbox_in(args, call, own), stride = source_offset(args, 1);
    for (int rank = 0; rank < ranks; rank++) {
        if (rank == own)
            continue;
        uint64_t *theirs = (uint64_t *)(void *)on_rank(args, box, rank);
        if (args->piece_bytes && has_piece(args, own, rank))
            __builtin_memcpy(payload_of(args, theirs), args->src + (uint64_t)rank * stride,
                             args->piece_bytes);
        __atomic_store_n(theirs, with_sense(args->signature, call), __ATOMIC_RELEASE);
    }
}

/* Whether a rank's envelope comes soon, and is for the same call. A short payload is fetched while
 * waiting, so that it arrives with the flag instead of after it. */
IRIS_FUNCTION int agrees_soon(const call_args *args, uint64_t call, int rank)
{
    const uint64_t *box = mailbox_in(args, call, rank), own = with_sense(args->signature, call);
    const uint64_t used = args->payload_offset + args->piece_bytes;
    const int prefetches =
        used > LINE_BYTES && used <= MOST_PREFETCHED_BYTES && has_piece(args, rank, args->dev.rank);
    uint64_t differences;
    for (uint64_t polls = 0;
         (differences = __atomic_load_n(box, __ATOMIC_ACQUIRE) ^ own) & IRIS_SENSE_BIT; polls++) {
        if (polls >= args->dev.spins_ / 8)
            return 0;
        if (!prefetches)
            continue;
        iris_relax_(); /* lets the writer finish a line */
        for (uint64_t at = LINE_BYTES; at < used; at += LINE_BYTES)
            __builtin_prefetch((const char *)box + at);
    }
    return !differences;
}

/* Waits up to the deadline, and reports what is wrong. Returns whether all is well after all. */
__attribute__((noinline)) static int agrees_in_the_end(const call_args *args)
{
    iris_collective_shared shared;
    const thread_place me = {.lanes = 1, .blocks = 1, .shared = &shared, .small = 1};
    if (!begin_call(args, me))
        return 0;
    const uint32_t found = read_envelopes(args, me);
    if (found >= FOUND_TIMEOUT)
        withdraw(args, me);
    count_call(args, me, found, shared.step);
    return !found;
}

/* The peers are done with the mailboxes of the next call, which is likely to be of the same size.
 * Taking their lines over now hides part of its latency behind the host's work. */
IRIS_FUNCTION void claim_mailboxes(const call_args *args, uint64_t call)
{
    const char *box = (const char *)mailbox_in(args, call, args->dev.rank);
    const uint64_t used = args->payload_offset + args->piece_bytes;
    for (int distance = 1; distance < args->dev.num_ranks; distance++) {
        const char *theirs = on_rank(args, box, rank_after(args, distance));
        for (uint64_t at = 0; at < used && at < MOST_PREFETCHED_BYTES; at += LINE_BYTES)
            prefetch_for_writing(theirs + at);
    }
}

IRIS_FUNCTION void take_payloads(const call_args *args, uint64_t call)
{
    const int own = args->dev.rank, ranks = args->dev.num_ranks;
    const uint64_t bytes = args->piece_bytes;
    const char *from[IRIS_MAX_MAPPED];
    for (int rank = 0; rank < ranks; rank++)
        from[rank] = payload_of(args, mailbox_in(args, call, rank));
    from[own] = args->src + source_offset(args, own);

    if (IRIS_KIND_REDUCES(kind_of(args))) {
        reduce(&(iris_reduction){from, &args->dst, inputs_of(args), 1, bytes, args->reducer}, 0, 1);
    } else if (args->sender >= 0) {
        iris_copy_lanes_(args->dst, from[args->sender], bytes, 0, 1);
    } else {
        for (int rank = 0; rank < ranks; rank++)
            iris_copy_lanes_(args->dst + (uint64_t)rank * bytes, from[rank], bytes, 0, 1);
    }
}

IRIS_FUNCTION void run_small_and_even(const call_args *args)
{
    const uint64_t call = args->state->calls + 1;
    int agreed = !args->state->failure;
    (void)iris_fifo_sync_(&args->dev);
    if (agreed)
        post_alone(args, call);
    for (int distance = 1; distance < args->dev.num_ranks && agreed; distance++)
        agreed = agrees_soon(args, call, rank_after(args, distance));
    if (!agreed && !agrees_in_the_end(args))
        return;
    args->state->calls = call;
    claim_mailboxes(args, call + 1);
    if (args->piece_bytes && receives(args, args->dev.rank))
        take_payloads(args, call);
}
