/* How a collective among mapped ranks opens: each rank posts an envelope to every other, and
 * reads all of theirs. */
#pragma once

#include "pieces.inl"

IRIS_FUNCTION uint64_t *mailbox_in(const call_args *args, uint64_t call, int sender)
{
    const uint64_t index = call % 2 * (uint64_t)args->dev.num_ranks + (uint64_t)sender;
    return (uint64_t *)(void *)(args->mailboxes + index * args->mailbox_bytes);
}

IRIS_FUNCTION uint64_t *mailbox(const call_args *args, thread_place me, int sender)
{
    return mailbox_in(args, me.shared->call, sender);
}

IRIS_FUNCTION char *payload_of(const call_args *args, uint64_t *box)
{
    return (char *)box + args->payload_offset;
}

IRIS_FUNCTION uint64_t with_sense(uint64_t word, uint64_t call)
{
    return (word & ~IRIS_SENSE_BIT) | IRIS_SENSE_OF(call);
}

/* What this rank's envelope to a rank says. Only the sender knows where an uneven piece starts. */
IRIS_FUNCTION uint64_t word_for(const call_args *args, int rank, int word)
{
    const uint64_t src = args->offsets.src;
    switch (word) {
    case IRIS_SIGNATURE_WORD:
        return args->signature;
    case IRIS_SRC_WORD:
        return src + (is_uneven(args) && src != IRIS_NOT_DIRECT ? source_offset(args, rank) : 0);
    case IRIS_DST_WORD:
        return args->offsets.dst;
    case IRIS_BYTES_WORD:
        return bytes_to(args, rank);
    case IRIS_LARGEST_WORD:
        return args->piece_bytes;
    default:
        return args->checksum;
    }
}

IRIS_FUNCTION uint64_t word_from(const call_args *args, thread_place me, int rank, int word)
{
    return rank == args->dev.rank
               ? word_for(args, rank, word)
               : iris_load64_(&mailbox(args, me, rank)[word], IRIS_RELAXED, IRIS_SCOPE_SYSTEM) &
                     ~IRIS_SENSE_BIT;
}

IRIS_FUNCTION int words_in_use(const call_args *args)
{
    return is_uneven(args) ? IRIS_ENVELOPE_WORDS : args->small ? 1 : IRIS_DST_WORD + 1;
}

/* On a GPU, every word carries the sense bit, so no fence has to wait for a store to a peer. It is
 * right only if each call writes them all. The fence in front publishes the work of earlier
 * kernels, where peers are to read that. */
IRIS_FUNCTION void post(const call_args *args, thread_place me)
{
    const int own = args->dev.rank;
    FOR_EACH_RANK_IN_PARALLEL (rank) {
        uint64_t *theirs = (uint64_t *)(void *)on_rank(args, mailbox(args, me, own), rank);
        if (rank == own)
            continue;
        (void)iris_fifo_sync_(&args->dev); /* a team on one host may be part of a larger job */
        if (!IRIS_TARGET_CPU && (!args->small || kind_of(args) == IRIS_KIND_BARRIER))
            iris_system_fence_();
        if (IRIS_TARGET_CPU && args->small && !args->flags_in_data)
            iris_copy_lanes_(payload_of(args, theirs), args->src + source_offset(args, rank),
                             bytes_to(args, rank), 0, 1);
        UNROLL
        for (int word = IRIS_ENVELOPE_WORDS - 1; word >= 0; word--) {
            if (args->flags_in_data || word < words_in_use(args))
                iris_store64_(&theirs[word],
                              with_sense(word_for(args, rank, word), me.shared->call),
                              IRIS_TARGET_CPU ? IRIS_RELEASE : IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
        }
    }
}

IRIS_FUNCTION uint32_t await_word(const call_args *args, thread_place me, const uint64_t *word,
                                  int rank)
{
    return finding_of(iris_await_(&args->dev, IRIS_SITE_("a collective"), word, 1,
                                  IRIS_SENSE_OF(me.shared->call) ? IRIS_CMP_GE : IRIS_CMP_LT,
                                  IRIS_SENSE_BIT, NULL, rank));
}

/* Every block reads every envelope, so all blocks of all ranks come to the same conclusion. */
IRIS_FUNCTION uint32_t read_envelopes(const call_args *args, thread_place me)
{
    uint32_t found = 0;
    FOR_EACH_RANK_IN_PARALLEL (rank) {
        const uint64_t *box = mailbox(args, me, rank);
        const int words = rank == args->dev.rank ? 0 : args->flags_in_data ? words_in_use(args) : 1;
        IRIS_NO_UNROLL_
        for (int word = 0; word < words && found < FOUND_TIMEOUT; word++) {
            found |= await_word(args, me, &box[word], rank);
        }
        if (found >= FOUND_TIMEOUT)
            break;
        const uint64_t theirs = word_from(args, me, rank, IRIS_SIGNATURE_WORD);
        if (theirs != args->signature) {
            found |= FOUND_MISMATCH;
            if (me.block == 0 && kind_of(args) != IRIS_KIND_REFUSED)
                iris_report_(&args->dev, iris_site_at_("", "", 0), IRIS_FAULT_MISMATCH_, box, rank,
                             0, args->signature, theirs);
        } else if (words_in_use(args) > 1 &&
                   word_from(args, me, rank, IRIS_SRC_WORD) == IRIS_NOT_DIRECT) {
            found |= FOUND_NOT_DIRECT;
        }
    }
    return share_findings(args, me, found);
}

/* After the envelopes of an uneven call: checks the counts, and finds the largest of all pieces. */
IRIS_FUNCTION uint32_t compare_counts(const call_args *args, thread_place me, uint64_t *largest)
{
    uint64_t sum = 0;
    int culprit = -1;
    IRIS_NO_UNROLL_
    for (int rank = 0; rank < args->dev.num_ranks; rank++) {
        const uint64_t theirs = word_from(args, me, rank, IRIS_LARGEST_WORD);
        *largest = theirs > *largest ? theirs : *largest;
        sum += word_from(args, me, rank, IRIS_CHECKSUM_WORD);
        if (word_from(args, me, rank, IRIS_BYTES_WORD) != bytes_from(args, rank))
            culprit = rank;
    }
    if (culprit < 0 && !(sum & ~IRIS_SENSE_BIT))
        return 0;
    if (me.block == 0 && me.lane == 0)
        iris_report_(&args->dev, iris_site_at_("", "", 0), IRIS_FAULT_COUNTS_, args->state, culprit,
                     (uint32_t)kind_of(args), culprit < 0 ? 0 : bytes_from(args, culprit),
                     culprit < 0 ? 0 : word_from(args, me, culprit, IRIS_BYTES_WORD));
    return FOUND_MISMATCH;
}

/* A rank that comes too late must not take up an offer of buffers that are no longer there. */
IRIS_FUNCTION void withdraw(const call_args *args, thread_place me)
{
    FOR_EACH_RANK_IN_PARALLEL (rank) {
        iris_store64_(on_rank(args, mailbox(args, me, args->dev.rank), rank),
                      with_sense(IRIS_REFUSAL, me.shared->call), IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
    }
}

/* A peer that gave up while this rank stalled may have changed what this rank has read since. */
IRIS_FUNCTION void check_offers_stand(const call_args *args, thread_place me)
{
    FOR_EACH_RANK_IN_PARALLEL (rank) {
        if (word_from(args, me, rank, IRIS_SIGNATURE_WORD) == args->signature)
            continue;
        iris_store32_(&args->state->failure, IRIS_ERR_TIMEOUT, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
        iris_report_(&args->dev, iris_site_at_("", "", 0), IRIS_FAULT_BROKEN_, args->state, -1,
                     IRIS_ERR_TIMEOUT, 0, 0);
    }
}
