/* A small collective on a CPU, in the calling thread. It speaks the kernel's protocol in far fewer
 * instructions, and leaves anything unusual to the kernel's own code. Included by kernels.c. */
#pragma once

#include "long_copy.inl"
#include "mailboxes.inl"

/* A few lines are worth moving between cores ahead of time. More only get in each other's way. */
#define MOST_PREFETCHED_BYTES (5 * (uint64_t)LINE_BYTES)

IRIS_FUNCTION void post_alone(const call_args *args, iris_envelope envelope)
{
    const int own = args->dev.rank, ranks = args->dev.num_ranks;
    const uint64_t bytes = sends(args, own) ? args->piece_bytes : 0,
                   stride = source_offset(args, 1);
    const iris_envelope *box = mailbox_in(args, envelope.call, own);
    for (int rank = 0; rank < ranks; rank++) {
        if (rank == own)
            continue;
        iris_envelope *theirs = (iris_envelope *)(void *)on_rank(args, box, rank);
        if (bytes)
            __builtin_memcpy(payload_of(args, theirs), args->src + (uint64_t)rank * stride, bytes);
        __atomic_store_n(&theirs->signature, envelope.signature, __ATOMIC_RELEASE);
    }
}

/* Whether a rank's envelope comes soon, and is for the same call. A short payload is fetched while
 * waiting, so that it arrives with the flag instead of after it. */
IRIS_FUNCTION int agrees_soon(const call_args *args, iris_envelope own, int rank)
{
    const iris_envelope *box = mailbox_in(args, own.call, rank);
    const uint64_t used = args->payload_offset + args->piece_bytes;
    const int prefetches = used > LINE_BYTES && used <= MOST_PREFETCHED_BYTES && sends(args, rank);
    uint64_t differences;
    for (uint64_t polls = 0;
         (differences = __atomic_load_n(&box->signature, __ATOMIC_ACQUIRE) ^ own.signature) &
         IRIS_SENSE_BIT;
         polls++) {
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
    const thread_place me = {.lanes = 1, .blocks = 1, .shared = &shared};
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
    const int own = args->dev.rank, ranks = args->dev.num_ranks, kind = kind_of(args);
    const uint64_t bytes = args->piece_bytes;
    const char *from[IRIS_MAX_MAPPED];
    for (int rank = 0; rank < ranks; rank++)
        from[rank] = payload_of(args, mailbox_in(args, call, rank));
    from[own] = args->src + source_offset(args, own);

    if (kind >= IRIS_KIND_REDUCE_SCATTER) {
        reduction work = {from, &args->dst, ranks, 1, bytes, .lanes = 1};
        reduce_for_call(&work, args->signature);
    } else if (kind == IRIS_KIND_BROADCAST) {
        iris_copy_lanes_(args->dst, from[IRIS_SIGNATURE_ROOT(args->signature)], bytes, 0, 1);
    } else {
        for (int rank = 0; rank < ranks; rank++)
            iris_copy_lanes_(args->dst + (uint64_t)rank * bytes, from[rank], bytes, 0, 1);
    }
}

void iris_run_small_collective(const iris_collective_args *args)
{
    const uint64_t call = args->state->calls + 1;
    const iris_envelope envelope = {with_sense(args->signature, call), call};
    int agreed = !args->state->failure;
    (void)iris_fifo_sync_(&args->dev);
    if (agreed)
        post_alone(args, envelope);
    for (int distance = 1; distance < args->dev.num_ranks && agreed; distance++)
        agreed = agrees_soon(args, envelope, rank_after(args, distance));
    if (!agreed && !agrees_in_the_end(args))
        return;
    args->state->calls = envelope.call;
    claim_mailboxes(args, envelope.call + 1);
    if (args->piece_bytes)
        take_payloads(args, envelope.call);
}
