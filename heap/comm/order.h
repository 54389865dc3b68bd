/* Finds ranks that make a host call and a collective on a stream in different orders. The two
 * travel apart, so each side would wait for the other until the deadline.
 *
 * Every rank counts the collectives that it has enqueued. A rank that has not come to a round, yet
 * has counted more than one that waits there, is in conflict with it. Nothing says which of their
 * later calls belong together, so a conflict aborts the context on all ranks. */
#pragma once

#include "heap/comm/comm.h"

/* A reason to abort. Any other is a conflict: the low halves of two positions. */
#define IRIS_ABORTED UINT64_MAX

#define IRIS_OPCODES 32
#define IRIS_CALLER_BITS 17 /* the low half of a position: a rank and an opcode */

/* A rank's count, the rank and its call, in one word. */
static inline uint64_t iris_position(uint64_t count, int rank, unsigned opcode)
{
    return count << IRIS_CALLER_BITS | (uint64_t)rank * IRIS_OPCODES | opcode;
}

static inline uint64_t iris_position_count(uint64_t position)
{
    return position >> IRIS_CALLER_BITS;
}

/* This rank's position in a call that enqueues `calls` collectives. */
static inline uint64_t iris_position_after(const iris_comm *comm, uint64_t calls, unsigned opcode)
{
    const uint64_t last =
        atomic_load_explicit(&comm->slots[comm->rank]->enqueued, memory_order_relaxed);
    return iris_position(iris_position_count(last) + calls, comm->rank, opcode);
}

static inline void iris_count_enqueued(const iris_comm *comm, uint64_t calls, unsigned opcode)
{
    atomic_store_explicit(&comm->slots[comm->rank]->enqueued,
                          iris_position_after(comm, calls, opcode), memory_order_release);
}

static inline uint64_t iris_abort_reason(const iris_comm *comm)
{
    const uint64_t reason = atomic_load(&comm->slots[comm->rank]->abort_reason);
    /* A conflict among all ranks is in their numbers, so a team only takes it as an abort. */
    return !reason && comm->root && atomic_load(&comm->root->slots[comm->root->rank]->abort_reason)
               ? IRIS_ABORTED
               : reason;
}

/* The first reason stays. */
void iris_comm_slot_abort(iris_comm_slot *slot, uint64_t reason);

/* Aborts every mapped rank if `reason` is a conflict. */
void iris_share_conflict(const iris_comm *comm, uint64_t reason);

/* Looks for a mapped rank in conflict with `waiter`, the position of one that waits in `round`. */
void iris_find_conflict(const iris_comm *comm, uint64_t round, uint64_t waiter);

/* Of a position, or of a bare opcode. */
const char *iris_call_name(uint64_t position);

/* Fails with the calls of two ranks. Only the low halves of their positions count. */
iris_status iris_fail_different_calls(uint64_t one, uint64_t other);

iris_status iris_fail_aborted(uint64_t reason);

static inline iris_status iris_check_not_aborted(const iris_comm *comm)
{
    const uint64_t reason = iris_abort_reason(comm);
    return reason ? iris_fail_aborted(reason) : IRIS_OK;
}
