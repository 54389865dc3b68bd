/* What a rank writes to a peer: cells, and single words. And the buffers that it lends. All of it
 * is for the one thread that holds the lock. */
#pragma once

#include "protocol.h"

#include "../collective/kernels/copy.inl"

typedef iris_message_plan plan_t;

/* What follows a cell's stamp: in its first line, and beyond. */
#define FIRST_LINE_BYTES (offsetof(iris_cell, data) + IRIS_SHORT_BYTES - offsetof(iris_cell, bytes))

IRIS_FUNCTION size_t further_bytes(const iris_cell *cell)
{
    return IRIS_TARGET_CPU && cell->kind == IRIS_CELL_INLINE && cell->bytes > IRIS_SHORT_BYTES
               ? cell->bytes - IRIS_SHORT_BYTES
               : 0;
}

/* The first line comes last, since a receiver may be polling it. */
IRIS_FUNCTION void copy_cell(iris_cell *to, const iris_cell *from)
{
    if (further_bytes(from))
        __builtin_memcpy((char *)to->data + IRIS_SHORT_BYTES,
                         (const char *)from->data + IRIS_SHORT_BYTES, further_bytes(from));
    __builtin_memcpy((char *)to + offsetof(iris_cell, bytes),
                     (const char *)from + offsetof(iris_cell, bytes), FIRST_LINE_BYTES);
}

/* Sets the peer's copy of `word`, after that of `cell` unless that is NULL. */
IRIS_FUNCTION void tell(const plan_t *plan, int peer, uint64_t *word, uint64_t value,
                        iris_cell *cell, const iris_cell *content)
{
    const iris_device *dev = &plan->dev;
    if (iris_is_remote_(dev, peer)) {
        iris_work_request_ work = iris_work_for_(
            dev, IRIS_WORK_PUT_ | IRIS_WORK_PAIRWISE_, peer, cell ? &cell->bytes : word,
            cell ? FIRST_LINE_BYTES + further_bytes(content) : 0);
        iris_add_signal_(dev, &work, word, value, IRIS_SIGNAL_SET);
        iris_submit_(dev, &work, cell ? (char *)&content->bytes : NULL, 0, IRIS_THREAD);
        return;
    }
    if (cell)
        copy_cell((iris_cell *)iris_translate_(dev, cell, peer), content);
    iris_store64_(iris_translate_(dev, word, peer), value, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
}

IRIS_FUNCTION void tell_word(const plan_t *plan, int peer, uint64_t *word, uint64_t value)
{
    tell(plan, peer, word, value, NULL, NULL);
}

IRIS_FUNCTION iris_cell *cell_at(const plan_t *plan, int sender, uint64_t number)
{
    const uint32_t index = (uint32_t)sender * plan->cells + ((uint32_t)number & (plan->cells - 1));
    return (iris_cell *)(void *)(plan->rings + index * IRIS_CELL_BYTES(plan->inline_bytes));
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
        IRIS_NO_UNROLL_
        for (uint32_t i = first; i < first + count; i++) {
            if (!iris_poll_(&state->returned[i], IRIS_CMP_NE, 0))
                continue;
            iris_store64_(&state->returned[i], 0, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
            state->lent &= ~(1U << i);
        }
    }
    IRIS_NO_UNROLL_
    for (uint32_t i = first; i < first + count; i++) {
        if (!(state->lent >> i & 1)) {
            state->lent |= 1U << i;
            return (int)i;
        }
    }
    return -1;
}
