/* Combine. A token's rank sends its weights to the experts' ranks, in words with their own flags.
 * Each of those sums the token's rows that it has, and sends one row back. The token's rank adds
 * those up. */
#define IRIS_NO_ARGS_COPY_
#define IRIS_MOST_THREADS_ IRIS_MOE_THREADS

#include "moe.inl"

#define PACKS_IN_FLIGHT 4

IRIS_FUNCTION uint64_t *weights_in(const iris_moe_plan *plan, char *mailbox)
{
    return (uint64_t *)(void *)(mailbox + plan->weights_at);
}

IRIS_FUNCTION uint64_t returned_offset(const iris_moe_plan *plan, uint32_t token)
{
    return plan->returned_at + (uint64_t)token * plan->row_stride;
}

IRIS_FUNCTION void sum_together(const iris_row_sum *sum, moe_place me, iris_dtype dtype)
{
    const uint32_t step = 16 * me.warp_lanes;
    IRIS_NO_UNROLL_
    for (uint32_t at = sum->begin + 16 * me.lane_in_warp; at < sum->end;
         at += PACKS_IN_FLIGHT * step) {
        float totals[PACKS_IN_FLIGHT][MOST_IN_PACK] = {{0}};
        IRIS_NO_UNROLL_
        for (uint32_t input = 0; input < sum->inputs; input++) {
            iris_vec16 loaded[PACKS_IN_FLIGHT];
            if (!sum->from[input])
                continue;
            UNROLL
            for (uint32_t i = 0; i < PACKS_IN_FLIGHT; i++)
                loaded[i] = load_of_row(sum->from[input], at + i * step, sum->end);
            UNROLL
            for (uint32_t i = 0; i < PACKS_IN_FLIGHT; i++) {
                FOR_EACH_IN_PACK (e, dtype)
                    totals[i][e] += product(sum->weights[input], element_of(loaded[i], e, dtype));
            }
        }
        UNROLL
        for (uint32_t i = 0; i < PACKS_IN_FLIGHT; i++) {
            iris_vec16 pack = {0, 0};
            if (at + i * step >= sum->end)
                break;
            FOR_EACH_IN_PACK (e, dtype)
                set_element(&pack, e, totals[i][e], dtype);
            store_in_row(sum->to, at + i * step, sum->end, pack);
        }
    }
}

/* Of the inputs that the warp has listed in shared memory. */
IRIS_SLOW_FUNCTION_ void sum_listed(const iris_moe_plan *plan, moe_place me, char *to, job part)
{
    const iris_row_sum sum = {to,
                              me.shared->from[me.warp],
                              me.shared->weights[me.warp],
                              plan->top_k,
                              part.begin,
                              part.end,
                              plan->dtype};
#if IRIS_TARGET_CPU
    if (me.lanes == 1) {
        iris_sum_rows_alone(&sum);
        return;
    }
#endif
    WITH_TYPE(plan->dtype, sum_together, &sum, me);
}

IRIS_FUNCTION int has_sound_handle(const moe_args *args, moe_place me)
{
    return !args->is_refused && args->handle->identity == args->plan.identity &&
           (uint32_t)tokens_in(args)[me.own] == args->tokens;
}

/* What a rank says of itself: a complaint, or which dispatch it means. */
IRIS_FUNCTION uint32_t own_note(const moe_args *args, moe_place me)
{
    return has_sound_handle(args, me)
               ? args->handle->serial % (1U << VERDICT_SHIFT)
               : complaint(args->is_refused ? IRIS_MOE_REFUSED : IRIS_MOE_BAD_HANDLE, me.own);
}

IRIS_FUNCTION void send_weights(const moe_args *args, moe_place me, uint32_t rank)
{
    const iris_moe_plan *plan = &args->plan;
    const uint32_t note = own_note(args, me),
                   entries = is_complaint(note) ? 0 : args->tokens * plan->top_k;
    uint64_t *words = weights_in(plan, mailbox_for(plan, me, rank));
    FOR_EACH_IN_BLOCK (entry, entries) {
        const int32_t owner = owners_in(args, 0)[entry];
        if (owner >= 0 && (uint32_t)owner / 2 == rank)
            iris_store64_(&words[entry],
                          flagged_word(me.call, iris_bits_of_float_(args->weights[entry])),
                          IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    }
    iris_sync(IRIS_BLOCK);
    if (me.lane != 0)
        return;
    if (entries && is_remote(plan, rank))
        ship(plan, me, rank, plan->weights_at, (char *)words, entries * sizeof *words);
    raise_flag(plan, me, &head_of(inbox_in(plan, me.call, me.own))->weights_flag, note, rank,
               IRIS_RELAXED);
}

/* Before the flags that let a peer go on to write that half. */
IRIS_FUNCTION void clear_next_weights(const iris_moe_plan *plan, moe_place me)
{
    const uint32_t entries = plan->max_tokens * plan->top_k;
    IRIS_NO_UNROLL_
    for (uint32_t rank = me.block; rank < me.ranks; rank += me.blocks) {
        FOR_EACH_IN_BLOCK (entry, entries)
            iris_store64_(weights_in(plan, inbox_in(plan, me.call + 1, rank)) + entry, 0,
                          IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    }
}

/* Gives a complaint, or the most tokens that a rank has. */
IRIS_FUNCTION uint32_t await_weights(const moe_args *args, moe_place me)
{
    const iris_moe_plan *plan = &args->plan;
    const uint32_t own = own_note(args, me);
    uint32_t note = 0;
    FOR_EACH_IN_BLOCK (rank, me.ranks) {
        const uint32_t theirs =
            await_flag(plan, me, &head_of(inbox_in(plan, me.call, rank))->weights_flag, rank);
        if (is_complaint(own) || is_complaint(theirs))
            note = larger(note, is_complaint(own) ? own : theirs);
        else if (theirs != own || (uint32_t)tokens_in(args)[rank] > plan->max_tokens)
            note = larger(note, complaint(IRIS_MOE_OTHER_HANDLE, rank));
        else
            note = larger(note, (uint32_t)tokens_in(args)[rank]);
    }
    return share_largest(me, note, me.ranks);
}

/* The program holds the handle, so its numbers are checked. */
IRIS_FUNCTION int is_row(const iris_moe_plan *plan, moe_place me, int32_t row)
{
    return (uint32_t)row <
           (first_expert_of(plan, me.own + 1) - first_expert_of(plan, me.own)) * capacity_of(plan);
}

IRIS_FUNCTION float *weights_of(const iris_moe_plan *plan, uint32_t rank)
{
    return plan->weights + rank * plan->max_tokens * plan->top_k;
}

/* All of the block's at once, so that no sum waits behind the stores of another. */
IRIS_FUNCTION uint32_t gather_weights(const moe_args *args, moe_place me, uint32_t most_tokens)
{
    const iris_moe_plan *plan = &args->plan;
    FOR_EACH_IN_BLOCK (index, tokens_of_block(me, most_tokens) * plan->top_k * me.ranks) {
        const uint32_t rank = index % me.ranks, entry = entry_at(plan, me, index / me.ranks);
        const uint64_t *word = weights_in(plan, inbox_in(plan, me.call, rank)) + entry;
        uint32_t bits = 0;
        if (is_row(plan, me, rows_in(args, rank, 0)[entry]))
            note_failure(me, await_flagged_word(&plan->dev, word, me.call, (int)rank, &bits));
        weights_of(plan, rank)[entry] = iris_float_of_bits_(bits);
    }
    return share_largest(me, most_tokens, 0);
}

/* Lists a token's rows here, and gives where their sum goes, or NULL if there are none. */
IRIS_FUNCTION char *list_rows(const moe_args *args, moe_place me, uint32_t item)
{
    const iris_moe_plan *plan = &args->plan;
    const uint32_t rank = rank_of_item(me, item), token = token_at(me, item / me.ranks);
    IRIS_NO_UNROLL_
    for (uint32_t k = me.lane_in_warp; k < plan->top_k; k += me.warp_lanes) {
        const int32_t row = rows_in(args, rank, token)[k];
        me.shared->from[me.warp][k] =
            is_row(plan, me, row) ? args->src + (uint64_t)row * plan->row_bytes : NULL;
        me.shared->weights[me.warp][k] = weights_of(plan, rank)[token * plan->top_k + k];
    }
    iris_sync(IRIS_WARP);
    int has_any = 0;
    for (uint32_t k = 0; k < plan->top_k; k++)
        has_any |= me.shared->from[me.warp][k] != NULL;
    return has_any ? mailbox_for(plan, me, rank) + returned_offset(plan, token) : NULL;
}

/* Lists what came back for an own token, and gives where the sum goes. */
IRIS_FUNCTION char *list_returns(const moe_args *args, moe_place me, uint32_t item)
{
    const iris_moe_plan *plan = &args->plan;
    const uint32_t token = token_at(me, item);
    IRIS_NO_UNROLL_
    for (uint32_t k = me.lane_in_warp; k < plan->top_k; k += me.warp_lanes) {
        const uint32_t owner = (uint32_t)owners_in(args, token)[k];
        me.shared->from[me.warp][k] =
            owner % 2 && owner / 2 < me.ranks
                ? inbox_in(plan, me.call, owner / 2) + returned_offset(plan, token)
                : NULL;
        me.shared->weights[me.warp][k] = 1;
    }
    iris_sync(IRIS_WARP);
    return args->dst + (uint64_t)token * plan->row_bytes;
}

IRIS_FUNCTION void ship_sums(const moe_args *args, moe_place me, uint32_t items)
{
    const iris_moe_plan *plan = &args->plan;
    iris_sync(IRIS_BLOCK);
    FOR_EACH_IN_BLOCK (item, items) {
        const uint32_t rank = rank_of_item(me, item), token = token_at(me, item / me.ranks);
        int has_any = 0;
        for (uint32_t k = 0; k < plan->top_k; k++)
            has_any |= is_row(plan, me, rows_in(args, rank, token)[k]);
        if (has_any && is_remote(plan, rank))
            ship(plan, me, rank, returned_offset(plan, token),
                 mailbox_for(plan, me, rank) + returned_offset(plan, token), plan->row_bytes);
    }
}

/* Gives a complaint, or 0. Each rank has passed on the worst that it knows of. */
IRIS_FUNCTION uint32_t await_sums(const moe_args *args, moe_place me)
{
    const iris_moe_plan *plan = &args->plan;
    uint32_t note = 0;
    FOR_EACH_IN_BLOCK (rank, me.ranks) {
        const iris_moe_mailbox *head = head_of(inbox_in(plan, me.call, rank));
        note = larger(note, await_flag(plan, me, &head->arrived[IRIS_COMBINE][me.block], rank));
    }
    note = share_largest(me, note, me.ranks);
    return note || has_sound_handle(args, me) ? note : own_note(args, me);
}

/* Both halves are one loop, so that the kernel has one copy of the sum. */
IRIS_KERNEL(iris_combine_kernel, iris_moe_args, args)
{
    const iris_moe_plan *plan = &args->plan;
    const moe_place me = begin_launch(plan, IRIS_COMBINE);
    if (!me.call)
        return;
    IRIS_NO_UNROLL_
    for (uint32_t rank = block_for_rank(me, me.block);
         args->phases & IRIS_SENDS_WEIGHTS && rank < me.ranks; rank += me.blocks)
        send_weights(args, me, rank);
    IRIS_NO_UNROLL_
    for (uint32_t phase = IRIS_SENDS; phase <= IRIS_RECEIVES; phase *= 2) {
        if (!(args->phases & phase))
            continue;
        const int sends = phase == IRIS_SENDS;
        uint32_t note = sends ? await_weights(args, me) : await_sums(args, me);
        if (sends && !is_complaint(note))
            note = gather_weights(args, me, note);
        const uint32_t items = is_complaint(note) ? 0
                               : sends            ? tokens_of_block(me, note) * me.ranks
                                                  : tokens_of_block(me, args->tokens);
        FOR_EACH_JOB (index, items) {
            const job part = job_at(index, items, shares_of(me, items), plan->row_bytes);
            if (part.begin == part.end)
                continue;
            char *to = sends ? list_rows(args, me, part.item) : list_returns(args, me, part.item);
            if (to)
                sum_listed(plan, me, to, part);
            iris_sync(IRIS_WARP);
        }
        if (!sends) {
            if (note)
                report(args, me, IRIS_COMBINE, note);
            break;
        }
        if (note == GAVE_UP)
            break;
        if (plan->outboxes)
            ship_sums(args, me, items);
        if (is_time_to_clear(me.call))
            clear_next_weights(plan, me);
        announce(plan, me, IRIS_COMBINE, is_complaint(note) ? note : 0);
    }
    end_launch(args, me, IRIS_COMBINE);
}
