/* What the collective kernels have in common: counting calls, and steps among mapped ranks. */
#pragma once

#include "collective.h"
#include "copy.inl"
#include "reduce.inl"

enum finding {
    FOUND_NOT_DIRECT = 1,
    FOUND_MISMATCH = 2,
    FOUND_TIMEOUT = 4,
    FOUND_PEER_GONE = 8
};

typedef iris_collective_args call_args;

/* Read once, because in a shared library each look at the CPU's lane is a call. */
typedef struct thread_place {
    uint32_t lane, lanes, block, blocks;
    iris_collective_shared *shared;
    /* As in the arguments, until the envelopes of an uneven all-to-all say otherwise. */
    uint64_t span;
    uint32_t small;
} thread_place;

IRIS_FUNCTION thread_place place_of_thread(const call_args *args)
{
    const thread_place me = {iris_thread_index(),
                             iris_block_size(),
                             iris_block_index(),
                             iris_grid_size(),
                             (iris_collective_shared *)iris_shared_memory(),
                             args->span_bytes,
                             args->small};
    return me;
}

IRIS_FUNCTION void sync_block(thread_place me)
{
    if (!IRIS_TARGET_CPU || me.lanes > 1)
        iris_sync(IRIS_BLOCK);
}

IRIS_FUNCTION int kind_of(const call_args *args)
{
    return IRIS_SIGNATURE_KIND(args->signature);
}

IRIS_FUNCTION int inputs_of(const call_args *args)
{
    return kind_of(args) == IRIS_KIND_SCAN ? args->dev.rank + 1 : args->dev.num_ranks;
}

IRIS_FUNCTION char *on_rank(const call_args *args, const void *pointer, int rank)
{
    return (char *)iris_translate_(&args->dev, pointer, rank);
}

IRIS_FUNCTION void copy_together(thread_place me, char *to, const char *from, uint64_t bytes)
{
    copy_in_lanes(to, from, bytes, me.lane, me.lanes);
}

IRIS_FUNCTION uint32_t finding_of(iris_status status)
{
    return status == IRIS_OK ? 0 : status == IRIS_ERR_PEER ? FOUND_PEER_GONE : FOUND_TIMEOUT;
}

/* Thread t looks after mapped ranks t, t + threads and so on. This gives every thread what all have
 * found. */
IRIS_FUNCTION uint32_t share_findings(const call_args *args, thread_place me, uint32_t found)
{
    if (me.lanes == 1)
        return found;
    if (me.lane < (uint32_t)args->dev.mapped_span_)
        me.shared->findings[me.lane] = found;
    sync_block(me);
    for (uint32_t thread = 0; thread < (uint32_t)args->dev.mapped_span_ && thread < me.lanes;
         thread++)
        found |= me.shared->findings[thread];
    return found;
}

IRIS_FUNCTION iris_flag_ *flags_of_block(const call_args *args, thread_place me)
{
    return args->flags + me.block * (uint32_t)args->dev.mapped_span_;
}

/* The two halves of a barrier with the same block of every mapped rank. */
IRIS_FUNCTION void signal_step(const call_args *args, thread_place me, uint64_t step)
{
    if (args->streaming)
        iris_streaming_fence();
    sync_block(me);
    iris_raise_flags_(&args->dev, flags_of_block(args, me), step, me.lane, me.lanes);
}

IRIS_FUNCTION uint32_t await_step(const call_args *args, thread_place me, uint64_t step)
{
    return share_findings(
        args, me,
        finding_of(iris_await_flags_(&args->dev, IRIS_SITE_("a collective"),
                                     flags_of_block(args, me), step, me.lane, me.lanes)));
}

IRIS_FUNCTION uint32_t finish_step(const call_args *args, thread_place me, uint64_t step)
{
    signal_step(args, me, step);
    return await_step(args, me, step);
}

/* Reads the counters into shared memory. Returns false if the ranks are out of step for good. */
IRIS_FUNCTION int begin_call(const call_args *args, thread_place me)
{
    iris_collective_shared *shared = me.shared;
    if (me.lane == 0) {
        shared->call = args->state->calls + 1;
        shared->step = args->state->steps;
        shared->failure = iris_load32_(&args->state->failure, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
        if (shared->failure)
            iris_report_(&args->dev, iris_site_at_("", "", 0), IRIS_FAULT_BROKEN_, args->state, -1,
                         shared->failure, 0, 0);
    }
    sync_block(me);
    return !shared->failure;
}

/* The last block to finish moves the counters on, since by then all have read them. */
IRIS_FUNCTION void count_call(const call_args *args, thread_place me, uint32_t found, uint64_t step)
{
    iris_collective_state *state = args->state;
    if (found >= FOUND_TIMEOUT)
        iris_store32_(&state->failure, found & FOUND_PEER_GONE ? IRIS_ERR_PEER : IRIS_ERR_TIMEOUT,
                      IRIS_RELAXED, IRIS_SCOPE_DEVICE);
    if (me.blocks > 1) {
        if (iris_rmw32_(IRIS_RMW_ADD_, &state->finished_blocks, 1, IRIS_ACQ_REL,
                        IRIS_SCOPE_DEVICE) +
                1 <
            me.blocks)
            return;
        state->finished_blocks = 0;
        state->reduced_blocks = 0;
    }
    state->calls = me.shared->call;
    state->steps = step;
}
