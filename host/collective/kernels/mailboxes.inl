/* How a collective among mapped ranks opens: each rank posts an envelope to every other, and
 * reads all of theirs. */
#pragma once

#include "pieces.inl"

IRIS_FUNCTION iris_envelope *mailbox_in(const call_args *args, uint64_t call, int sender)
{
    const uint64_t index = call % 2 * (uint64_t)args->dev.num_ranks + (uint64_t)sender;
    return (iris_envelope *)(void *)(args->mailboxes + index * args->mailbox_bytes);
}

IRIS_FUNCTION iris_envelope *mailbox(const call_args *args, thread_place me, int sender)
{
    return mailbox_in(args, me.shared->call, sender);
}

IRIS_FUNCTION char *payload_of(const call_args *args, iris_envelope *box)
{
    return (char *)box + args->payload_offset;
}

/* Field by field: a choice between the two structs makes clang copy all arguments to scratch. */
IRIS_FUNCTION iris_offsets offsets_of(const call_args *args, thread_place me, int rank)
{
    const iris_offsets own = args->offsets;
    const iris_offsets theirs = *(const iris_offsets *)(const void *)(mailbox(args, me, rank) + 1);
    const int is_own = rank == args->dev.rank;
    const iris_offsets chosen = {is_own ? own.src : theirs.src & ~IRIS_SENSE_BIT,
                                 is_own ? own.dst : theirs.dst & ~IRIS_SENSE_BIT};
    return chosen;
}

IRIS_FUNCTION uint64_t with_sense(uint64_t word, uint64_t call)
{
    return (word & ~IRIS_SENSE_BIT) | IRIS_SENSE_OF(call);
}

IRIS_FUNCTION void post_word(thread_place me, uint64_t *to, uint64_t word)
{
    iris_store64_(to, with_sense(word, me.shared->call),
                  IRIS_TARGET_CPU ? IRIS_RELEASE : IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
}

IRIS_FUNCTION uint32_t await_word(const call_args *args, thread_place me, const uint64_t *word,
                                  int rank)
{
    return finding_of(iris_await_(&args->dev, IRIS_SITE_("a collective"), word, 1,
                                  IRIS_SENSE_OF(me.shared->call) ? IRIS_CMP_GE : IRIS_CMP_LT,
                                  IRIS_SENSE_BIT, NULL, rank));
}

/* On a GPU, the offsets carry the sense bit too, so no fence has to wait for a store to a peer.
 * The one in front publishes the work of earlier kernels, where peers are to read that. */
IRIS_FUNCTION void post(const call_args *args, thread_place me)
{
    const int own = args->dev.rank;
    iris_envelope *box = mailbox(args, me, own);
    FOR_EACH_RANK_IN_PARALLEL (rank) {
        iris_envelope *theirs = (iris_envelope *)(void *)on_rank(args, box, rank);
        iris_offsets *offsets = (iris_offsets *)(void *)(theirs + 1);
        if (rank == own)
            continue;
        (void)iris_fifo_sync_(&args->dev); /* a team on one host may be part of a larger job */
        if (!IRIS_TARGET_CPU && (!args->small || kind_of(args) == IRIS_KIND_BARRIER))
            iris_system_fence_();
        if (!args->small || args->flags_in_data) {
            post_word(me, &offsets->src, args->offsets.src);
            post_word(me, &offsets->dst, args->offsets.dst);
        } else if (IRIS_TARGET_CPU && sends(args, own)) {
            iris_copy_lanes_(payload_of(args, theirs), args->src + source_offset(args, rank),
                             args->piece_bytes, 0, 1);
        }
        post_word(me, &theirs->signature, args->signature);
    }
}

/* Every block reads every envelope, so all blocks of all ranks come to the same conclusion. */
IRIS_FUNCTION uint32_t read_envelopes(const call_args *args, thread_place me)
{
    uint32_t found = 0;
    FOR_EACH_RANK_IN_PARALLEL (rank) {
        const iris_envelope *box = mailbox(args, me, rank);
        if (rank != args->dev.rank) {
            const iris_offsets *offsets = (const iris_offsets *)(const void *)(box + 1);
            const int words = args->flags_in_data && !args->small ? 3 : 1;
            IRIS_NO_UNROLL_ for (int i = 0; i < words && found < FOUND_TIMEOUT; i++)
            {
                found |= await_word(args, me,
                                    i == 0   ? &box->signature
                                    : i == 1 ? &offsets->src
                                             : &offsets->dst,
                                    rank);
            }
            if (found >= FOUND_TIMEOUT)
                break;
            const uint64_t theirs =
                iris_load64_(&box->signature, IRIS_RELAXED, IRIS_SCOPE_SYSTEM) & ~IRIS_SENSE_BIT;
            if (theirs != args->signature) {
                found |= FOUND_MISMATCH;
                if (me.block == 0 && kind_of(args) != IRIS_KIND_REFUSED)
                    iris_report_(&args->dev, iris_site_at_("", "", 0), IRIS_FAULT_MISMATCH_, box,
                                 rank, 0, args->signature, theirs);
                continue;
            }
        }
        if (!args->small && offsets_of(args, me, rank).src == IRIS_NOT_DIRECT)
            found |= FOUND_NOT_DIRECT;
    }
    return share_findings(args, me, found);
}

/* A rank that comes too late must not take up an offer of buffers that are no longer there. */
IRIS_FUNCTION void withdraw(const call_args *args, thread_place me)
{
    FOR_EACH_RANK_IN_PARALLEL (rank) {
        iris_store64_(on_rank(args, &mailbox(args, me, args->dev.rank)->signature, rank),
                      with_sense(IRIS_SIGNATURE(IRIS_KIND_REFUSED, 0, 0, 0, 0), me.shared->call),
                      IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
    }
}

/* A peer that gave up while this rank stalled may have changed what this rank has read since. */
IRIS_FUNCTION void check_offers_stand(const call_args *args, thread_place me)
{
    FOR_EACH_RANK_IN_PARALLEL (rank) {
        if (rank == args->dev.rank ||
            iris_load64_(&mailbox(args, me, rank)->signature, IRIS_RELAXED, IRIS_SCOPE_SYSTEM) ==
                with_sense(args->signature, me.shared->call))
            continue;
        iris_store32_(&args->state->failure, IRIS_ERR_TIMEOUT, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
        iris_report_(&args->dev, iris_site_at_("", "", 0), IRIS_FAULT_BROKEN_, args->state, -1,
                     IRIS_ERR_TIMEOUT, 0, 0);
    }
}
