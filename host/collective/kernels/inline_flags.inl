/* A small call on a GPU, whose mailboxes have flags in the data. */
#pragma once

#include "flagged_words.inl"
#include "mailboxes.inl"

#define WORD_DATA 4

IRIS_FUNCTION uint64_t *words_in(const call_args *args, uint64_t call, int sender)
{
    return (uint64_t *)(void *)((char *)mailbox_in(args, call, sender) + IRIS_WORDS_OFFSET);
}

/* Call it before posting the envelope, which is what lets a peer go on to write that half. */
IRIS_FUNCTION void clear_next_mailboxes(const call_args *args, thread_place me)
{
    if (!is_time_to_clear(me.shared->call))
        return;
    const uint32_t words = (uint32_t)(args->mailbox_bytes - IRIS_WORDS_OFFSET) / 8;
    for (int sender = 0; sender < args->dev.num_ranks; sender++) {
        IRIS_NO_UNROLL_
        for (uint32_t i = me.lane; i < words; i += me.lanes) {
            iris_store64_(words_in(args, me.shared->call + 1, sender) + i, 0, IRIS_RELAXED,
                          IRIS_SCOPE_SYSTEM);
        }
    }
    iris_system_fence_();
    sync_block(me);
}

/* The block's words of every rank's piece, numbered so that neighbouring threads get neighbours. */
typedef struct word_range {
    uint32_t first, each;
} word_range;

IRIS_FUNCTION word_range words_of_block(const call_args *args, thread_place me)
{
    const uint32_t begin = me.block * (uint32_t)args->span_bytes;
    const word_range range = {begin / WORD_DATA, (uint32_t)(bytes_within(args->piece_bytes, begin,
                                                                         begin + args->span_bytes) +
                                                            WORD_DATA - 1) /
                                                     WORD_DATA};
    return range;
}

IRIS_FUNCTION uint32_t load_data(const char *from, uint32_t bytes_left)
{
    uint32_t data = 0;
    if (bytes_left >= WORD_DATA && (uintptr_t)from % WORD_DATA == 0)
        return *(const iris_word32_ *)(const void *)from;
    for (uint32_t i = 0; i < WORD_DATA; i++)
        data |= i < bytes_left ? (uint32_t)(unsigned char)from[i] << 8 * i : 0;
    return data;
}

/* A rank sends to itself too, so that a call in place has read its input before it writes. */
IRIS_FUNCTION void send_words(const call_args *args, thread_place me)
{
    const word_range range = words_of_block(args, me);
    uint64_t *words = words_in(args, me.shared->call, args->dev.rank);
    const uint32_t count = range.each * (uint32_t)args->dev.num_ranks;
    IRIS_NO_UNROLL_
    for (uint32_t i = me.lane; i < count; i += me.lanes) {
        const int rank = rank_after(args, (int)(i / range.each));
        const uint32_t word = range.first + i % range.each, at = word * WORD_DATA;
        const uint32_t bytes = (uint32_t)bytes_to(args, rank);
        if (at >= bytes)
            continue;
        const uint32_t data = load_data(args->src + source_offset(args, rank) + at, bytes - at);
        iris_store64_(on_rank(args, words + word, rank), flagged_word(me.shared->call, data),
                      IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    }
}

/* Waits for the words, and puts their data into staging. Their senders have posted envelopes. */
IRIS_FUNCTION uint32_t receive_words(const call_args *args, thread_place me)
{
    const word_range range = words_of_block(args, me);
    iris_status status = IRIS_OK;
    IRIS_NO_UNROLL_
    for (uint32_t i = me.lane; i < range.each * (uint32_t)args->dev.num_ranks && status == IRIS_OK;
         i += me.lanes) {
        const int rank = (int)(i / range.each);
        if ((range.first + i % range.each) * WORD_DATA >= bytes_from(args, rank))
            continue;
        const uint64_t *word = words_in(args, me.shared->call, rank) + range.first + i % range.each;
        uint32_t data;
        if ((status = await_flagged_word(&args->dev, word, me.shared->call, rank, &data)) !=
            IRIS_OK)
            me.shared->failure = finding_of(status);
        ((iris_word32_ *)(void *)staging_slot(args, me, 0, rank))[i % range.each] = data;
    }
    sync_block(me);
    return me.shared->failure;
}
