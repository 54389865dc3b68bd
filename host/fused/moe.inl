/* What dispatch and combine have in common. Block b looks after the tokens b, b + blocks and so on
 * of every rank, so it hears only from the same block of its peers. */
#pragma once

#include "../collective/kernels/copy.inl"
#include "../collective/kernels/flagged_words.inl"
#include "moe.h"
#include "packs.inl"

#define NOTE_BITS 24
#define VERDICT_SHIFT 20   /* in a note, above a rank or a serial number */
#define GAVE_UP UINT32_MAX /* in place of a note */
#define SHARE_ALIGNMENT 512

typedef iris_moe_args moe_args;

typedef struct moe_place {
    uint32_t lane, lanes, block, blocks;
    uint32_t warp, warps, lane_in_warp, warp_lanes;
    uint32_t own, ranks;
    uint64_t call;
    iris_moe_shared *shared;
} moe_place;

#define FOR_EACH_IN_BLOCK(i, count) \
    IRIS_NO_UNROLL_                 \
    for (uint32_t i = me.lane; i < (count); i += me.lanes)

/* A part of one item's row, for a warp. */
typedef struct job {
    uint32_t item, begin, end;
} job;

/* Rows are cut until each warp has several jobs, since many items turn out to have none. */
IRIS_FUNCTION uint32_t shares_of(moe_place me, uint32_t items)
{
    return me.lanes == 1 || !items || items >= 2 * me.warps ? 1 : 2 * me.warps / items + 1;
}

IRIS_FUNCTION job job_at(uint32_t index, uint32_t items, uint32_t shares, uint32_t bytes)
{
    const uint32_t share = (bytes / shares / SHARE_ALIGNMENT + 1) * SHARE_ALIGNMENT;
    const uint32_t begin = index / items * share < bytes ? index / items * share : bytes;
    const job part = {index % items, begin, bytes - begin < share ? bytes : begin + share};
    return part;
}

#define FOR_EACH_JOB(index, items) \
    IRIS_NO_UNROLL_                \
    for (uint32_t index = me.warp; index < (items)*shares_of(me, items); index += me.warps)

IRIS_FUNCTION uint32_t tokens_of_block(moe_place me, uint32_t tokens)
{
    return (tokens + me.blocks - 1 - me.block) / me.blocks;
}

IRIS_FUNCTION uint32_t token_at(moe_place me, uint32_t index)
{
    return index * me.blocks + me.block;
}

/* Entries are a token's experts. This gives the place of the block's `index`th among all. */
IRIS_FUNCTION uint32_t entry_at(const iris_moe_plan *plan, moe_place me, uint32_t index)
{
    return token_at(me, index / plan->top_k) * plan->top_k + index % plan->top_k;
}

/* The ranks in an order that differs on each, so that no link gets all the traffic at once. */
IRIS_FUNCTION uint32_t rank_of_item(moe_place me, uint32_t item)
{
    return (me.own + 1 + item) % me.ranks;
}

/* Which block tells a rank about all tokens. The last blocks have the fewest of their own. */
IRIS_FUNCTION uint32_t block_for_rank(moe_place me, uint32_t rank)
{
    return me.blocks - 1 - rank % me.blocks;
}

IRIS_FUNCTION uint32_t first_expert_of(const iris_moe_plan *plan, uint32_t rank)
{
    const uint32_t ranks = (uint32_t)plan->dev.num_ranks, spare = plan->num_experts % ranks;
    return rank * (plan->num_experts / ranks) + (rank < spare ? rank : spare);
}

IRIS_FUNCTION uint32_t capacity_of(const iris_moe_plan *plan)
{
    return plan->max_tokens * (uint32_t)plan->dev.num_ranks;
}

IRIS_FUNCTION int32_t *tokens_in(const moe_args *args)
{
    return (int32_t *)(void *)(args->handle + 1);
}

IRIS_FUNCTION int32_t *owners_in(const moe_args *args, uint32_t token)
{
    return tokens_in(args) + args->plan.dev.num_ranks + token * args->plan.top_k;
}

IRIS_FUNCTION int32_t *rows_in(const moe_args *args, uint32_t rank, uint32_t token)
{
    return owners_in(args, (rank + 1) * args->plan.max_tokens + token);
}

IRIS_FUNCTION char *inbox_in(const iris_moe_plan *plan, uint64_t call, uint32_t sender)
{
    return plan->inboxes + (call % 2 * (uint64_t)plan->dev.num_ranks + sender) * plan->inbox_bytes;
}

IRIS_FUNCTION iris_moe_mailbox *head_of(char *mailbox)
{
    return (iris_moe_mailbox *)(void *)mailbox;
}

IRIS_FUNCTION int is_remote(const iris_moe_plan *plan, uint32_t rank)
{
    return iris_is_remote_(&plan->dev, (int)rank);
}

/* Where to write for a rank: its own memory if that is mapped, or else an outbox. */
IRIS_FUNCTION char *mailbox_for(const iris_moe_plan *plan, moe_place me, uint32_t rank)
{
    return is_remote(plan, rank)
               ? plan->outboxes + (me.call % 2 * me.ranks + rank) * plan->outbox_bytes
               : (char *)iris_translate_(&plan->dev, inbox_in(plan, me.call, me.own), (int)rank);
}

/* By one thread, to a rank that is not mapped. It need not be waited for: `from` is in the heap,
 * and is not written again until that rank has answered the next call. */
IRIS_SLOW_FUNCTION_ void ship(const iris_moe_plan *plan, moe_place me, uint32_t rank, uint64_t at,
                              char *from, uint64_t bytes)
{
    iris_work_request_ work =
        iris_work_for_(&plan->dev, IRIS_WORK_PUT_ | IRIS_WORK_PAIRWISE_ | IRIS_WORK_DIRECT_,
                       (int)rank, inbox_in(plan, me.call, me.own) + at, bytes);
    work.local = iris_offset_(&plan->dev, from);
    iris_submit_(&plan->dev, &work, from, 0, IRIS_THREAD);
}

IRIS_FUNCTION void raise_flag(const iris_moe_plan *plan, moe_place me, uint64_t *flag,
                              uint32_t note, uint32_t rank, iris_order order)
{
    const uint64_t value = me.call << NOTE_BITS | note;
    if (is_remote(plan, rank))
        iris_signal_remote_(&plan->dev, IRIS_WORK_PUT_ | IRIS_WORK_PAIRWISE_, flag, value,
                            IRIS_SIGNAL_SET, (int)rank);
    else
        iris_store64_(iris_translate_(&plan->dev, flag, (int)rank), value, order,
                      IRIS_SCOPE_SYSTEM);
}

/* Ends a send. Every rank is told, with data or without, so none gets two calls ahead. */
IRIS_FUNCTION void announce(const iris_moe_plan *plan, moe_place me,
                            enum iris_moe_direction direction, uint32_t note)
{
    iris_sync(IRIS_BLOCK);
    uint64_t *flag = &head_of(inbox_in(plan, me.call, me.own))->arrived[direction][me.block];
    FOR_EACH_IN_BLOCK (item, me.ranks)
        raise_flag(plan, me, flag, note, rank_of_item(me, item), IRIS_RELEASE);
}

IRIS_FUNCTION void note_failure(moe_place me, iris_status status)
{
    if (status != IRIS_OK)
        me.shared->failure = status;
}

/* Gives the flag's note, or GAVE_UP. */
IRIS_FUNCTION uint32_t await_flag(const iris_moe_plan *plan, moe_place me, const uint64_t *flag,
                                  uint32_t rank)
{
    const iris_status status = iris_await_(&plan->dev, IRIS_SITE_("a collective"), flag, 1,
                                           IRIS_CMP_GE, me.call << NOTE_BITS, NULL, (int)rank);
    note_failure(me, status);
    return status != IRIS_OK
               ? GAVE_UP
               : (uint32_t)iris_load64_(flag, IRIS_RELAXED, IRIS_SCOPE_SYSTEM) % (1U << NOTE_BITS);
}

IRIS_FUNCTION uint32_t larger(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

/* A complaint is larger than any count of tokens. */
IRIS_FUNCTION uint32_t complaint(uint32_t verdict, uint32_t about)
{
    return verdict << VERDICT_SHIFT | about;
}

/* Gives every thread the largest note of the first `count`, or GAVE_UP if a wait has. */
IRIS_FUNCTION uint32_t share_largest(moe_place me, uint32_t note, uint32_t count)
{
    me.shared->notes[me.lane] = note;
    iris_sync(IRIS_BLOCK);
    for (uint32_t lane = 0; lane < count && lane < me.lanes; lane++)
        note = larger(note, me.shared->notes[lane]);
    if (me.shared->failure)
        note = GAVE_UP;
    iris_sync(IRIS_BLOCK);
    return note;
}

IRIS_FUNCTION int is_complaint(uint32_t note)
{
    return note >> VERDICT_SHIFT != 0;
}

IRIS_FUNCTION void report(const moe_args *args, moe_place me, enum iris_moe_direction direction,
                          uint32_t note)
{
    const uint32_t culprit = note % (1U << VERDICT_SHIFT);
    if (me.block != 0 || me.lane != 0 || args->is_refused || note == GAVE_UP)
        return;
    const iris_moe_mailbox *theirs = head_of(inbox_in(&args->plan, me.call, culprit));
    const int is_id = note >> VERDICT_SHIFT == IRIS_MOE_BAD_ID;
    iris_report_(&args->plan.dev, iris_site_at_("", "", 0), IRIS_FAULT_ROUTING_, args->plan.state,
                 (int)culprit, note >> VERDICT_SHIFT << 1 | (uint32_t)direction,
                 is_id ? (uint64_t)args->plan.num_experts << 32 | theirs->bad_token : 0,
                 is_id ? (uint64_t)theirs->bad_id : 0);
}

/* `call` is 0 if the ranks are out of step for good. */
IRIS_FUNCTION moe_place begin_launch(const iris_moe_plan *plan, enum iris_moe_direction direction)
{
    const uint32_t lane = iris_thread_index(), lanes = iris_block_size();
    const uint32_t warp_lanes = lanes == 1 ? 1 : iris_warp_size();
    moe_place me = {lane,
                    lanes,
                    iris_block_index(),
                    iris_grid_size(),
                    lane / warp_lanes,
                    lanes / warp_lanes,
                    lane % warp_lanes,
                    warp_lanes,
                    (uint32_t)plan->dev.rank,
                    (uint32_t)plan->dev.num_ranks,
                    0,
                    (iris_moe_shared *)iris_shared_memory()};
    if (lane == 0) {
        const uint32_t failure =
            iris_load32_(&plan->state->failure, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
        me.shared->call = failure ? 0 : plan->state->calls[direction] + 1;
        me.shared->failure = 0;
        if (failure)
            iris_report_(&plan->dev, iris_site_at_("", "", 0), IRIS_FAULT_BROKEN_, plan->state, -1,
                         failure, 0, 0);
    }
    iris_sync(IRIS_BLOCK);
    me.call = me.shared->call;
    return me;
}

/* The last block to receive moves the counter on, since by then all have read it. */
IRIS_FUNCTION void end_launch(const moe_args *args, moe_place me, enum iris_moe_direction direction)
{
    iris_moe_state *state = args->plan.state;
    iris_sync(IRIS_BLOCK);
    if (me.lane != 0)
        return;
    if (me.shared->failure)
        iris_store32_(&state->failure, me.shared->failure, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
    if (!(args->phases & IRIS_RECEIVES) ||
        iris_rmw32_(IRIS_RMW_ADD_, &state->finished_blocks, 1, IRIS_ACQ_REL, IRIS_SCOPE_DEVICE) +
                1 <
            me.blocks)
        return;
    state->finished_blocks = 0;
    state->calls[direction] = me.call;
}
