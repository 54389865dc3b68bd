/* The library's own kernels. Every collective is the same: each rank has a piece for each other
 * rank, and places or reduces the pieces that are meant for it. They differ in how the pieces
 * travel:
 *
 * - small:  in the mailboxes, behind the flags that open the call. One shot.
 * - direct: read straight from the peers' heaps.
 * - staged: pushed chunk by chunk through staging, if any rank's buffer is outside its heap.
 *
 * A large all-reduce takes two shots: each rank reduces a slice and writes it to all. */
#include "collective.h"
#include "reduce.h"

#include <iris/kernel.h>

enum finding {
    FOUND_NOT_DIRECT = 1,
    FOUND_MISMATCH = 2,
    FOUND_TIMEOUT = 4,
    FOUND_PEER_GONE = 8
};

typedef iris_collective_args call_args;

#define FOR_EACH_RANK_IN_PARALLEL(rank)                                   \
    for (int rank = (int)iris_thread_index(); rank < args->dev.num_ranks; \
         rank += (int)iris_block_size())

IRIS_FUNCTION iris_collective_shared *block_state(void)
{
    return (iris_collective_shared *)iris_shared_memory();
}

IRIS_FUNCTION int kind_of(const call_args *args)
{
    return IRIS_SIGNATURE_KIND(args->signature);
}

IRIS_FUNCTION int takes_two_shots(const call_args *args)
{
    return kind_of(args) == IRIS_KIND_ALL_REDUCE && !args->small;
}

IRIS_FUNCTION int sends(const call_args *args, int rank)
{
    return kind_of(args) != IRIS_KIND_BROADCAST || rank == IRIS_SIGNATURE_ROOT(args->signature);
}

/* Where the piece for a rank starts in `src`. */
IRIS_FUNCTION uint64_t source_offset(const call_args *args, int rank)
{
    const int kind = kind_of(args);
    const int scatters =
        kind == IRIS_KIND_ALL_TO_ALL || kind == IRIS_KIND_REDUCE_SCATTER || takes_two_shots(args);
    return scatters ? (uint64_t)rank * args->piece_bytes : 0;
}

/* How much of the piece for a rank lies in [begin, end). An all-reduce's last slices may be short.
 */
IRIS_FUNCTION uint64_t bytes_within(const call_args *args, int rank, uint64_t begin, uint64_t end)
{
    const uint64_t start = takes_two_shots(args) ? source_offset(args, rank) : 0;
    const uint64_t total = IRIS_SIGNATURE_BYTES(args->signature);
    end = end < args->piece_bytes ? end : args->piece_bytes;
    end = start + end < total ? start + end : total;
    return end > start + begin ? end - start - begin : 0;
}

IRIS_FUNCTION char *on_rank(const call_args *args, const void *pointer, int rank)
{
    return (char *)iris_translate_(&args->dev, pointer, rank);
}

IRIS_FUNCTION void copy_together(char *to, const char *from, uint64_t bytes)
{
    iris_copy_lanes_(to, from, bytes, iris_thread_index(), iris_block_size());
}

/* The ranks in an order that differs on each, so that no link gets all the traffic at once. */
IRIS_FUNCTION int rank_after(const call_args *args, int distance)
{
    const int rank = args->dev.rank + distance;
    return rank < args->dev.num_ranks ? rank : rank - args->dev.num_ranks;
}

IRIS_FUNCTION iris_envelope *mailbox(const call_args *args, int sender)
{
    const uint64_t index =
        block_state()->call % 2 * (uint64_t)args->dev.num_ranks + (uint64_t)sender;
    return (iris_envelope *)(void *)(args->mailboxes + index * args->mailbox_bytes);
}

IRIS_FUNCTION iris_offsets offsets_of(const call_args *args, int rank)
{
    return rank == args->dev.rank ? args->offsets
                                  : *(const iris_offsets *)(const void *)(mailbox(args, rank) + 1);
}

IRIS_FUNCTION char *staging_slot(const call_args *args, uint64_t step, int sender)
{
    const uint64_t row = step % 2 * iris_grid_size() + iris_block_index();
    return args->staging +
           (row * (uint64_t)args->dev.num_ranks + (uint64_t)sender) * args->slot_bytes;
}

IRIS_FUNCTION uint32_t finding_of(iris_status status)
{
    return status == IRIS_OK ? 0 : status == IRIS_ERR_PEER ? FOUND_PEER_GONE : FOUND_TIMEOUT;
}

/* Thread t looks after ranks t, t + threads and so on. This gives every thread what all have found.
 */
IRIS_FUNCTION uint32_t share_findings(const call_args *args, uint32_t found)
{
    if (iris_block_size() == 1)
        return found;
    if (iris_thread_index() < (uint32_t)args->dev.num_ranks)
        block_state()->findings[iris_thread_index()] = found;
    iris_sync(IRIS_BLOCK);
    for (uint32_t thread = 0; thread < (uint32_t)args->dev.num_ranks && thread < iris_block_size();
         thread++)
        found |= block_state()->findings[thread];
    return found;
}

IRIS_FUNCTION void post(const call_args *args)
{
    const int own = args->dev.rank;
    iris_envelope *box = mailbox(args, own);
    for (int distance = 0; args->small && sends(args, own) && distance < args->dev.num_ranks;
         distance++) {
        const int rank = rank_after(args, distance);
        copy_together(on_rank(args, box + 1, rank), args->src + source_offset(args, rank),
                      args->piece_bytes);
    }
    iris_sync(IRIS_BLOCK);
    FOR_EACH_RANK_IN_PARALLEL(rank)
    {
        iris_envelope *theirs = (iris_envelope *)(void *)on_rank(args, box, rank);
        if (rank == own)
            continue;
        if (!args->small)
            *(iris_offsets *)(void *)(theirs + 1) = args->offsets;
        theirs->signature = args->signature;
        iris_store64_(&theirs->call, block_state()->call, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
    }
}

/* Every block reads every envelope, so all blocks of all ranks come to the same conclusion. */
IRIS_FUNCTION uint32_t read_envelopes(const call_args *args)
{
    uint32_t found = 0;
    FOR_EACH_RANK_IN_PARALLEL(rank)
    {
        const iris_envelope *box = mailbox(args, rank);
        if (rank != args->dev.rank) {
            found |= finding_of(iris_await_(&args->dev, IRIS_SITE_("a collective"), &box->call, 1,
                                            IRIS_CMP_GE, block_state()->call, NULL, rank));
            if (found >= FOUND_TIMEOUT)
                break;
            if (box->signature != args->signature) {
                found |= FOUND_MISMATCH;
                if (iris_block_index() == 0 && kind_of(args) != IRIS_KIND_REFUSED)
                    iris_report_(&args->dev, iris_site_at_("", "", 0), IRIS_FAULT_MISMATCH_, box,
                                 rank, 0, args->signature, box->signature);
                continue;
            }
        }
        if (!args->small && offsets_of(args, rank).src == IRIS_NOT_DIRECT)
            found |= FOUND_NOT_DIRECT;
    }
    return share_findings(args, found);
}

/* A barrier with the same block of every other rank. */
IRIS_FUNCTION uint32_t finish_step(const call_args *args, uint64_t step)
{
    if (args->streaming)
        iris_streaming_fence();
    iris_sync(IRIS_BLOCK);
    return share_findings(
        args, finding_of(iris_exchange_flags_(&args->dev, IRIS_SITE_("a collective"),
                                              args->state->flags[iris_block_index()], step,
                                              iris_thread_index(), iris_block_size())));
}

IRIS_FUNCTION void push_to_staging(const call_args *args, uint64_t step, uint64_t begin,
                                   uint64_t end)
{
    const int own = args->dev.rank;
    for (int distance = 0; sends(args, own) && distance < args->dev.num_ranks; distance++) {
        const int rank = rank_after(args, distance);
        copy_together(on_rank(args, staging_slot(args, step, own), rank),
                      args->src + source_offset(args, rank) + begin,
                      bytes_within(args, rank, begin, end));
    }
}

/* Fills in where each rank's piece is, and where a second shot goes. */
IRIS_FUNCTION void locate_pieces(const call_args *args, int staged, uint64_t step, uint64_t begin)
{
    iris_collective_shared *shared = block_state();
    const int own = args->dev.rank;
    const uint64_t within = source_offset(args, own) + begin;
    FOR_EACH_RANK_IN_PARALLEL(rank)
    {
        if (args->small)
            shared->from[rank] = (const char *)(mailbox(args, rank) + 1);
        else if (staged)
            shared->from[rank] = staging_slot(args, step, rank);
        else
            shared->from[rank] =
                on_rank(args, args->dev.heap_ + offsets_of(args, rank).src + within, rank);

        if (!takes_two_shots(args))
            shared->to[rank] = args->dst + begin;
        else if (staged && rank != own)
            shared->to[rank] = on_rank(args, staging_slot(args, step + 1, own), rank);
        else if (staged)
            shared->to[rank] = args->dst + within;
        else
            shared->to[rank] =
                on_rank(args, args->dev.heap_ + offsets_of(args, rank).dst + within, rank);
    }
    iris_sync(IRIS_BLOCK);
}

IRIS_FUNCTION void take_pieces(const call_args *args, int staged, uint64_t begin, uint64_t end)
{
    const iris_collective_shared *shared = block_state();
    const int kind = kind_of(args), ranks = args->dev.num_ranks;
    const uint64_t bytes = bytes_within(args, args->dev.rank, begin, end);
    if (kind >= IRIS_KIND_REDUCE_SCATTER) {
        const reduction work = {shared->from, shared->to,
                                ranks,        takes_two_shots(args) ? ranks : 1,
                                bytes,        args->streaming && !staged};
        reduce(work, IRIS_INT32 + IRIS_SIGNATURE_DTYPE(args->signature),
               IRIS_SUM + IRIS_SIGNATURE_OP(args->signature));
        return;
    }
    for (int distance = 0; distance < ranks; distance++) {
        const int rank = rank_after(args, distance);
        const uint64_t place = kind == IRIS_KIND_BROADCAST ? 0 : (uint64_t)rank * args->piece_bytes;
        if (sends(args, rank))
            copy_together(args->dst + place + begin, shared->from[rank], bytes);
    }
}

IRIS_FUNCTION void collect_slices(const call_args *args, uint64_t step, uint64_t begin,
                                  uint64_t end)
{
    for (int distance = 1; distance < args->dev.num_ranks; distance++) {
        const int rank = rank_after(args, distance);
        copy_together(args->dst + source_offset(args, rank) + begin, staging_slot(args, step, rank),
                      bytes_within(args, rank, begin, end));
    }
}

/* Every block takes the same number of steps, even if its share is empty. Staging has two halves,
 * and a half is written again only after a step that its readers have passed. */
IRIS_FUNCTION uint32_t move_pieces(const call_args *args, int staged, uint64_t *step)
{
    const uint64_t first = iris_block_index() * args->span_bytes, last = first + args->span_bytes;
    const uint64_t chunk = staged ? args->slot_bytes : args->span_bytes;
    uint32_t found = 0;
    for (uint64_t begin = first; begin < last; begin += chunk) {
        const uint64_t end = begin + chunk < last ? begin + chunk : last;
        if (staged) {
            push_to_staging(args, ++*step, begin, end);
            if ((found = finish_step(args, *step)) != 0)
                break;
        }
        locate_pieces(args, staged, *step, begin);
        take_pieces(args, staged, begin, end);
        /* After a direct shot, peers may still be reading or writing this rank's buffers. */
        if (!args->small && (!staged || takes_two_shots(args)) &&
            (found = finish_step(args, ++*step)) != 0)
            break;
        if (staged && takes_two_shots(args))
            collect_slices(args, *step, begin, end);
    }
    return found;
}

/* The last block to finish moves the counters on, since by then all have read them. */
IRIS_FUNCTION void count_call(const call_args *args, uint32_t found, uint64_t step)
{
    iris_collective_state *state = args->state;
    if (found >= FOUND_TIMEOUT)
        iris_store32_(&state->failure, found & FOUND_PEER_GONE ? IRIS_ERR_PEER : IRIS_ERR_TIMEOUT,
                      IRIS_RELAXED, IRIS_SCOPE_DEVICE);
    if (iris_grid_size() > 1) {
        if (iris_rmw32_(IRIS_RMW_ADD_, &state->finished_blocks, 1, IRIS_ACQ_REL,
                        IRIS_SCOPE_DEVICE) +
                1 <
            iris_grid_size())
            return;
        state->finished_blocks = 0;
    }
    state->calls = block_state()->call;
    state->steps = step;
}

IRIS_KERNEL(iris_collective_kernel, iris_collective_args, args)
{
    iris_collective_shared *shared = block_state();
    if (iris_thread_index() == 0) {
        shared->call = args->state->calls + 1;
        shared->step = args->state->steps;
        shared->failure = iris_load32_(&args->state->failure, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
        if (shared->failure)
            iris_report_(&args->dev, iris_site_at_("", "", 0), IRIS_FAULT_BROKEN_, args->state, -1,
                         shared->failure, 0, 0);
    }
    iris_sync(IRIS_BLOCK);
    if (shared->failure)
        return;

    if (iris_block_index() == 0)
        post(args);
    uint64_t step = shared->step;
    uint32_t found = read_envelopes(args);
    if (found <= FOUND_NOT_DIRECT)
        found = move_pieces(args, found == FOUND_NOT_DIRECT, &step);
    if (iris_thread_index() == 0)
        count_call(args, found, step);
}

IRIS_KERNEL(iris_signal_kernel, iris_signal_args, args)
{
    if (args->how >= (int)IRIS_CMP_EQ)
        iris_wait_until(args->dev, args->signal, (iris_cmp)args->how, args->value);
    else
        iris_signal(args->dev, args->signal, args->value, (iris_signal_op)args->how, args->peer);
}
