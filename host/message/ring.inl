/* What a rank writes to a peer: cells, and single words. And the buffers that it lends. All of it
 * is for the one thread that holds the lock. */
#pragma once

#include "protocol.h"

#include "../collective/kernels/copy.inl"

typedef iris_message_plan plan_t;

/* Sets the peer's copy of `word`, after that of `cell` unless that is NULL. */
IRIS_FUNCTION void tell(const plan_t *plan, int peer, uint64_t *word, uint64_t value,
                        iris_cell *cell, const iris_cell *content)
{
    const iris_device *dev = &plan->dev;
    const size_t bytes = cell ? offsetof(iris_cell, stamp) : 0;
    if (iris_is_remote_(dev, peer)) {
        iris_work_request_ work = iris_work_for_(dev, IRIS_WORK_PUT_ | IRIS_WORK_PAIRWISE_, peer,
                                                 cell ? (void *)cell : (void *)word, bytes);
        iris_add_signal_(dev, &work, word, value, IRIS_SIGNAL_SET);
        iris_submit_(dev, &work, (char *)content, 0, IRIS_THREAD);
        return;
    }
    if (cell)
        __builtin_memcpy((iris_cell *)iris_translate_(dev, cell, peer), content, bytes);
    iris_store64_(iris_translate_(dev, word, peer), value, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
}

IRIS_FUNCTION void tell_word(const plan_t *plan, int peer, uint64_t *word, uint64_t value)
{
    tell(plan, peer, word, value, NULL, NULL);
}

IRIS_FUNCTION iris_cell *cell_at(const plan_t *plan, int sender, uint64_t number)
{
    return &plan->rings[(uint32_t)sender * plan->cells + ((uint32_t)number & (plan->cells - 1))];
}

IRIS_FUNCTION int has_room(const plan_t *plan, int peer)
{
    const iris_peer_counts *counts = &plan->peers[peer];
    return counts->sent + counts->reserved <
           iris_load64_(&counts->credit, IRIS_ACQUIRE, IRIS_SCOPE_SYSTEM) + plan->cells;
}

IRIS_FUNCTION void send_cell(const plan_t *plan, int peer, const iris_cell *content)
{
    iris_peer_counts *counts = &plan->peers[peer];
    iris_cell *cell = cell_at(plan, plan->dev.rank, counts->sent++);
    tell(plan, peer, &cell->stamp, counts->sent, cell, content);
}

/* The next cell from a peer, or NULL. */
IRIS_FUNCTION const iris_cell *peek(const plan_t *plan, int peer)
{
    const uint64_t consumed = plan->peers[peer].consumed;
    const iris_cell *cell = cell_at(plan, peer, consumed);
    return iris_poll_(&cell->stamp, IRIS_CMP_EQ, consumed + 1) ? cell : NULL;
}

IRIS_FUNCTION void consume(const plan_t *plan, int peer)
{
    const uint64_t consumed = ++plan->peers[peer].consumed;
    if (!(consumed & (plan->cells / 2 - 1)))
        tell_word(plan, peer, &plan->peers[plan->dev.rank].credit, consumed);
}

IRIS_FUNCTION char *buffer_at(const plan_t *plan, int index)
{
    const uint32_t eager = index < IRIS_EAGER_BUFFERS ? (uint32_t)index : IRIS_EAGER_BUFFERS;
    return plan->buffers + eager * plan->eager_bytes +
           ((uint32_t)index - eager) * plan->chunk_bytes;
}

/* One of `count` buffers from `first` on, or -1. Receivers write the words that say which are back,
 * so those are looked at only when none is left. */
IRIS_FUNCTION int lend_buffer(const plan_t *plan, uint32_t first, uint32_t count)
{
    iris_message_state *state = plan->state;
    const uint32_t all = ((1U << count) - 1) << first;
    if ((state->lent & all) == all) {
        IRIS_NO_UNROLL_ for (uint32_t i = first; i < first + count; i++)
        {
            if (!iris_poll_(&state->returned[i], IRIS_CMP_NE, 0))
                continue;
            iris_store64_(&state->returned[i], 0, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
            state->lent &= ~(1U << i);
        }
    }
    IRIS_NO_UNROLL_ for (uint32_t i = first; i < first + count; i++)
    {
        if (!(state->lent >> i & 1)) {
            state->lent |= 1U << i;
            return (int)i;
        }
    }
    return -1;
}
