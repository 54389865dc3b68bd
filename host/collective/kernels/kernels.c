/* The library's own kernels. Every collective is the same: each rank has a piece for each other
 * rank, and places or reduces the pieces that are meant for it. They differ in how the pieces
 * travel:
 *
 * - small:  in the mailboxes, with the envelopes that open the call. One shot.
 * - direct: read straight from the peers' heaps.
 * - staged: pushed chunk by chunk through staging, if any rank's buffer is outside its heap.
 *
 * A large all-reduce takes two shots: each rank reduces a slice, and then collects the others. So
 * do a large reduce and, among GPUs, a large broadcast, which spreads the root's work over all
 * links.
 *
 * No rank writes a peer's buffers, since one that stalls would do so after the peer has given up.
 */
/* The arguments are large, and these kernels hoist what they need themselves. */
#define IRIS_NO_ARGS_COPY_
#define IRIS_MOST_THREADS_ IRIS_COLLECTIVE_GPU_THREADS

#include "../../fused/norm.inl"
#include "inline_flags.inl"

#if IRIS_TARGET_CPU
#include "small_on_cpu.inl"
#endif

/* On a CPU, so much of a slice is reduced at a time, and collected while it is in the cache. */
#define CACHED_CHUNK_BYTES ((uint64_t)128 << 10)

/* A part of the block's share of every piece. */
typedef struct chunk {
    uint64_t begin, end;
    uint32_t first_region, second_region;
} chunk;

/* Which of a call's two shots go through staging. */
typedef struct staging_use {
    int first, second;
} staging_use;

enum phase {
    PUSH,   /* pieces into the receivers' staging */
    TAKE,   /* the pieces for this rank, into place */
    COLLECT /* the other ranks' slices */
};

typedef struct copy_ends {
    char *to;
    const char *from;
    uint64_t bytes;
} copy_ends;

IRIS_FUNCTION char *in_heap_of(const call_args *args, int rank, uint64_t offset)
{
    return on_rank(args, args->dev.heap_ + offset, rank);
}

IRIS_FUNCTION const char *src_of(const call_args *args, thread_place me, int rank)
{
    return in_heap_of(args, rank, word_from(args, me, rank, IRIS_SRC_WORD));
}

/* Where a rank's piece for this one is. */
IRIS_FUNCTION const char *piece_from(const call_args *args, thread_place me, staging_use staged,
                                     chunk part, int rank)
{
    const uint64_t within = source_offset(args, args->dev.rank);
    if (is_alone(me) && rank == args->dev.rank)
        return args->src + within + part.begin;
    if (me.small && !args->flags_in_data)
        return payload_of(args, mailbox(args, me, rank)) + part.begin;
    if (me.small || staged.first)
        return staging_slot(args, me, part.first_region, rank);
    return src_of(args, me, rank) + (is_uneven(args) ? 0 : within) + part.begin;
}

/* Where this rank's slice goes for a rank, in a call with two shots. */
IRIS_FUNCTION char *slice_to(const call_args *args, thread_place me, chunk part, int rank)
{
    const int own = args->dev.rank;
    return rank == own ? args->dst + source_offset(args, own) + part.begin
                       : on_rank(args, staging_slot(args, me, part.second_region, own), rank);
}

/* What a phase copies to or from one rank. */
IRIS_FUNCTION copy_ends ends_of(const call_args *args, thread_place me, staging_use staged,
                                chunk part, enum phase phase, int rank)
{
    const int own = args->dev.rank, sender = args->sender < 0 ? rank : args->sender;
    const uint64_t at = source_offset(args, rank) + part.begin;
    copy_ends ends;
    if (phase == PUSH) {
        ends.to = on_rank(args, staging_slot(args, me, part.first_region, own), rank);
        ends.from = args->src + at;
        ends.bytes = is_alone(me) && rank == own ? 0 : bytes_to(args, rank);
    } else if (phase == COLLECT) {
        ends.to = args->dst + at;
        ends.from = own == args->sender ? args->src + at
                    : staged.second
                        ? staging_slot(args, me, part.second_region, rank)
                        : in_heap_of(args, rank, word_from(args, me, rank, IRIS_DST_WORD) + at);
        ends.bytes = rank == own || !receives(args, own) ? 0 : even_bytes(args, rank);
    } else {
        ends.to = args->two_shots ? slice_to(args, me, part, rank)
                                  : args->dst + result_offset(args, rank) + part.begin;
        ends.from = piece_from(args, me, staged, part, sender);
        ends.bytes = bytes_from(args, sender);
    }
    ends.bytes = bytes_within(ends.bytes, part.begin, part.end);
    return ends;
}

/* The block's warps share out the ranks, so that all links are busy at once. */
IRIS_FUNCTION void copy_for_ranks(const call_args *args, thread_place me, staging_use staged,
                                  chunk part, enum phase phase)
{
    /* One sender means one piece to take, unless that goes on to every rank's staging. */
    const int has_one = phase == TAKE && args->sender >= 0 && !staged.second;
    const uint32_t ranks = has_one ? 1 : (uint32_t)args->dev.num_ranks;
    thread_place team = me;
    team.lanes = is_alone(me) ? 1 : iris_warp_size();
    team.lane = me.lane % team.lanes;
    const uint32_t warps = me.lanes / team.lanes, shares = warps > ranks ? warps / ranks : 1;
    IRIS_NO_UNROLL_
    for (uint32_t job = me.lane / team.lanes; job < ranks * shares; job += warps) {
        const copy_ends ends =
            ends_of(args, me, staged, part, phase, rank_after(args, (int)(job % ranks)));
        const uint64_t share = (ends.bytes / shares + IRIS_PIECE_ALIGNMENT) / IRIS_PIECE_ALIGNMENT *
                               IRIS_PIECE_ALIGNMENT;
        const uint64_t at = job / ranks * share;
        if (at < ends.bytes)
            copy_result(ends.to + at, ends.from + at,
                        ends.bytes - at < share ? ends.bytes - at : share,
                        args->streaming && phase != PUSH, team.lane, team.lanes);
    }
}

IRIS_FUNCTION void reduce_pieces(const call_args *args, thread_place me, staging_use staged,
                                 chunk part)
{
    iris_collective_shared *shared = me.shared;
    FOR_EACH_RANK_IN_PARALLEL (rank) {
        shared->from[rank] = piece_from(args, me, staged, part, rank);
        const int receiver = args->receiver < 0 ? rank_after(args, rank) : args->receiver;
        shared->to[rank] =
            args->two_shots ? slice_to(args, me, part, receiver) : args->dst + part.begin;
    }
    sync_block(me);
    iris_reduction work = {shared->from,
                           shared->to,
                           inputs_of(args),
                           staged.second && args->receiver < 0 ? args->dev.num_ranks : 1,
                           bytes_within(bytes_from(args, args->dev.rank), part.begin, part.end),
                           args->reducer,
                           args->streaming && !args->two_shots};
    reduce(&work, me.lane, me.lanes);
}

/* Slices that are written ahead of a step's wait need the longer ring. */
IRIS_FUNCTION chunk chunk_at(thread_place me, staging_use staged, uint64_t bytes, uint32_t index)
{
    const uint64_t first = me.block * me.span, last = first + me.span,
                   begin = first + index * bytes;
    const chunk part = {begin, begin + bytes < last ? begin + bytes : last,
                        index % IRIS_FIRST_REGIONS,
                        staged.first ? IRIS_FIRST_REGIONS + index % IRIS_SECOND_REGIONS
                                     : index % IRIS_FIRST_REGIONS};
    return part;
}

/* Two CPUs read as much of each other in one shot as in two, and no line that one has just written.
 * That takes inputs that stay as they are, and pays while they fit the cache. */
IRIS_FUNCTION int reduces_as_a_pair(const call_args *args, thread_place me)
{
    if (!is_alone(me) || args->dev.num_ranks != 2 || !args->two_shots || args->streaming)
        return 0;
    const uint64_t bytes = IRIS_SIGNATURE_BYTES(args->signature);
    for (int rank = 0; rank < 2; rank++) {
        const uint64_t apart =
            word_from(args, me, rank, IRIS_SRC_WORD) - word_from(args, me, rank, IRIS_DST_WORD);
        if (apart < bytes || 0 - apart < bytes)
            return 0;
    }
    return 1;
}

IRIS_FUNCTION void reduce_both_slices(const call_args *args, thread_place me)
{
    const uint64_t begin = me.block * me.span;
    for (int slice = 0; slice < 2; slice++) {
        const uint64_t at = source_offset(args, slice) + begin;
        const char *const from[] = {src_of(args, me, 0) + at, src_of(args, me, 1) + at};
        char *const to = args->dst + at;
        iris_reduction work = {
            from,          &to, 2, 1, bytes_within(even_bytes(args, slice), begin, begin + me.span),
            args->reducer, 0};
        reduce(&work, 0, 1);
    }
}

/* Peers may still be reading this rank's buffers. */
IRIS_FUNCTION uint32_t await_readers(const call_args *args, thread_place me, uint64_t *step)
{
    const uint32_t found = finish_step(args, me, ++*step);
    if (!found)
        check_offers_stand(args, me);
    return found;
}

/* The phases are a pipeline: each step pushes one chunk, takes the one before, and collects the one
 * before that. A block waits for the last step's flags only when it needs that step's data, so they
 * travel while it works. A region is written again only after its readers have signalled a later
 * step. Every block takes the same number of steps, even if its share is empty. */
IRIS_FUNCTION uint32_t move_pieces(const call_args *args, thread_place me, int is_direct,
                                   uint64_t *step)
{
    if (is_direct && reduces_as_a_pair(args, me)) {
        reduce_both_slices(args, me);
        return await_readers(args, me, step);
    }
    /* Slices that fit are pushed, since the flags behind them also say that the inputs are read. */
    const int pushes_slices =
        args->flags_in_data && kind_of(args) == IRIS_KIND_ALL_REDUCE && me.span <= args->slot_bytes;
    const staging_use staged = {
        !is_direct, args->two_shots && (!is_direct || pushes_slices || args->receiver >= 0)};
    const uint64_t bytes = staged.first || staged.second     ? args->slot_bytes
                           : is_alone(me) && args->two_shots ? CACHED_CHUNK_BYTES
                                                             : me.span;
    const uint32_t chunks = bytes < me.span ? (uint32_t)((me.span + bytes - 1) / bytes) : 1;
    const int first_phase = staged.first ? PUSH : TAKE,
              last_phase = args->two_shots ? COLLECT : TAKE;
    const uint32_t steps = chunks + (uint32_t)(last_phase - first_phase);
    uint32_t found = 0;
    IRIS_NO_UNROLL_
    for (uint32_t i = 0; i < steps && !found; i++) {
        IRIS_NO_UNROLL_
        for (int phase = first_phase; phase <= last_phase; phase++) {
            const uint32_t index = i - (uint32_t)(phase - first_phase);
            if (i > 0 && phase == first_phase + 1 && (found = await_step(args, me, *step)) != 0)
                break;
            if (index >= chunks)
                continue;
            me.lane = iris_afresh_(me.lane);
            me.block = iris_afresh_(me.block);
            if (phase == TAKE && IRIS_KIND_REDUCES(kind_of(args)))
                reduce_pieces(args, me, staged, chunk_at(me, staged, bytes, index));
            else
                copy_for_ranks(args, me, staged, chunk_at(me, staged, bytes, index),
                               (enum phase)phase);
        }
        if (!found && i + 1 < steps)
            signal_step(args, me, ++*step);
    }
    if (found || staged.first || me.small)
        return found;
    if (!staged.second)
        return await_readers(args, me, step);
    check_offers_stand(args, me);
    return 0;
}

/* Returns false, with nothing counted, if `only_if_small` is set and the call is not. */
#if IRIS_TARGET_CPU
static
#else
IRIS_FUNCTION
#endif
    int
    run_call(const call_args *args, thread_place me, int only_if_small)
{
    if (!begin_call(args, me))
        return 1;
    if (me.block == 0 && args->flags_in_data)
        clear_next_mailboxes(args, me);
    if (me.block == 0)
        post(args, me);
    if (me.small && args->flags_in_data)
        send_words(args, me);
    uint64_t step = me.shared->step, largest = 0;
    uint32_t found = read_envelopes(args, me);
    if (found < FOUND_MISMATCH && is_uneven(args))
        found |= compare_counts(args, me, &largest);
    if (found < FOUND_MISMATCH && largest > args->most_in_mailbox) {
        if (only_if_small)
            return 0;
        me.small = 0;
        me.span = (largest / me.blocks / IRIS_PIECE_ALIGNMENT + 1) * IRIS_PIECE_ALIGNMENT;
        /* A rank whose own pieces are small has posted without a fence. */
        if (kind_of(args) == IRIS_KIND_ALL_TO_ALL_UNEVEN && args->flags_in_data && !found)
            found = finish_step(args, me, ++step);
    }
    if (found < FOUND_MISMATCH && me.small)
        found = args->flags_in_data ? receive_words(args, me) : 0;
    if (found < FOUND_MISMATCH)
        found = move_pieces(args, me, !(found & FOUND_NOT_DIRECT), &step);
    if (found >= FOUND_TIMEOUT)
        withdraw(args, me);
    if (args->norm.rows && found < FOUND_MISMATCH)
        found = norm_rows(args, me);
    if (me.lane == 0)
        count_call(args, me, found, step);
    return 1;
}

IRIS_KERNEL(iris_collective_kernel, iris_collective_args, args)
{
    run_call(args, place_of_thread(args), 0);
}

#if IRIS_TARGET_CPU
int iris_run_small_collective(const iris_collective_args *args)
{
    iris_collective_shared shared;
    if (is_uneven(args))
        return run_call(args, (thread_place){0, 1, 0, 1, &shared, args->piece_bytes, 1}, 1);
    run_small_and_even(args);
    return 1;
}
#endif

IRIS_KERNEL(iris_signal_kernel, iris_signal_args, args)
{
    if (args->how >= (int)IRIS_CMP_EQ)
        iris_wait_until(args->dev, args->signal, (iris_cmp)args->how, args->value);
    else
        iris_signal(args->dev, args->signal, args->value, (iris_signal_op)args->how, args->peer);
}
