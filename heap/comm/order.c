#include "heap/comm/order.h"

#include "heap/layout.h"

_Static_assert(IRIS_MAX_RANKS *IRIS_OPCODES <= 1 << IRIS_CALLER_BITS, "a position holds any rank");

static const char *const calls[IRIS_OPCODES] = {
    [IRIS_OPCODE_BARRIER] = "iris_barrier",
    [IRIS_OPCODE_ALLOC] = "iris_alloc",
    [IRIS_OPCODE_BROADCAST] = "iris_host_broadcast",
    [IRIS_OPCODE_ALL_GATHER] = "iris_host_all_gather",
    [IRIS_OPCODE_FINALIZE] = "iris_finalize",
    [IRIS_OPCODE_CLOSE] = "iris_close",
    [IRIS_OPCODE_TEAM] = "iris_team_create",
    [IRIS_OPCODE_MOE] = "iris_moe_create",
    [IRIS_OPCODE_GRAPH] = "iris_graph_launch",
    [IRIS_OPCODE_DISPATCH] = "iris_moe_dispatch",
    [IRIS_OPCODE_COMBINE] = "iris_moe_combine",
    [IRIS_OPCODE_STREAM] = "a collective with a bad argument",
    "iris_stream_barrier",
    "iris_broadcast",
    "iris_all_gather",
    "iris_all_to_all",
    "iris_gather",
    "iris_scatter",
    "iris_all_gather_uneven",
    "iris_all_to_all_uneven",
    "iris_reduce_scatter_uneven",
    "iris_reduce_scatter",
    "iris_all_reduce",
    "iris_reduce",
    "iris_scan",
};

static uint64_t caller_of(uint64_t position)
{
    return position % (1 << IRIS_CALLER_BITS);
}

void iris_comm_slot_abort(iris_comm_slot *slot, uint64_t reason)
{
    uint_fast64_t none = 0;
    atomic_compare_exchange_strong(&slot->abort_reason, &none, reason);
}

void iris_share_conflict(const iris_comm *comm, uint64_t reason)
{
    for (int rank = 0; rank < comm->size && reason && reason != IRIS_ABORTED; rank++)
        if (comm->slots[rank])
            iris_comm_slot_abort(comm->slots[rank], reason);
}

void iris_find_conflict(const iris_comm *comm, uint64_t round, uint64_t waiter)
{
    for (int rank = 0; rank < comm->size; rank++) {
        if (!comm->slots[rank])
            continue;
        /* The count is read first, since a rank that has passed the round may rightly be ahead. */
        const uint64_t theirs = atomic_load(&comm->slots[rank]->enqueued);
        if (iris_position_count(theirs) > iris_position_count(waiter) &&
            atomic_load(iris_arrival_word(comm, rank, round)) < round) {
            iris_share_conflict(comm, caller_of(waiter) << IRIS_CALLER_BITS | caller_of(theirs));
            return;
        }
    }
}

const char *iris_call_name(uint64_t position)
{
    const char *name = calls[position % IRIS_OPCODES];
    return name ? name : "another call";
}

iris_status iris_fail_different_calls(uint64_t one, uint64_t other)
{
    return iris_fail(IRIS_ERR_MISMATCH,
                     "rank %d is in %s while rank %d is in %s; all ranks must make the same "
                     "collective calls in the same order",
                     (int)(caller_of(one) / IRIS_OPCODES), iris_call_name(one),
                     (int)(caller_of(other) / IRIS_OPCODES), iris_call_name(other));
}

iris_status iris_fail_aborted(uint64_t reason)
{
    if (reason == IRIS_ABORTED)
        return iris_fail(IRIS_ERR_CANCELLED, "this rank has aborted the context; start a new one");
    const iris_status status = iris_fail_different_calls(reason >> IRIS_CALLER_BITS, reason);
    iris_error_append(", and this context is now out of step for good");
    return status;
}
