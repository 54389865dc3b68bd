/* Dispatch. A sender writes each token once into every rank that has an expert of it, and tells
 * that rank where the token stands among its own for each expert. The receiver adds up the senders'
 * counts, and copies the tokens into their rows. */
#define IRIS_NO_ARGS_COPY_
#define IRIS_MOST_THREADS_ IRIS_MOE_THREADS

#include "moe.inl"

IRIS_FUNCTION uint32_t *counts_in(char *mailbox)
{
    return (uint32_t *)(void *)(head_of(mailbox) + 1);
}

IRIS_FUNCTION int32_t *routes_in(const iris_moe_plan *plan, char *mailbox)
{
    return (int32_t *)(counts_in(mailbox) + plan->most_experts);
}

IRIS_FUNCTION uint32_t scale_bytes(const iris_moe_plan *plan)
{
    return plan->hidden / IRIS_GROUP_ELEMENTS * (uint32_t)sizeof(float);
}

/* In FP8, a token's scales follow its elements. */
IRIS_FUNCTION uint32_t sent_bytes(const moe_args *args)
{
    return args->as_fp8 ? args->plan.hidden + scale_bytes(&args->plan) : args->plan.row_bytes;
}

IRIS_FUNCTION uint64_t token_offset(const iris_moe_plan *plan, uint32_t token)
{
    return plan->tokens_at + (uint64_t)token * plan->row_stride;
}

IRIS_FUNCTION char *staged_token(const iris_moe_plan *plan, moe_place me, uint32_t token)
{
    return plan->staged + (me.call % 2 * plan->max_tokens + token) * plan->row_stride;
}

IRIS_FUNCTION const char *given_token(const moe_args *args, uint32_t token)
{
    return args->src + (uint64_t)token * args->plan.row_bytes;
}

/* Or -1, also for an id that is no expert's. */
IRIS_FUNCTION int32_t owner_of(const iris_moe_plan *plan, int64_t id)
{
    if ((uint64_t)id >= plan->num_experts)
        return -1;
    const uint32_t expert = (uint32_t)id, ranks = (uint32_t)plan->dev.num_ranks;
    const uint32_t each = plan->num_experts / ranks, spare = plan->num_experts % ranks;
    return (int32_t)(expert < spare * (each + 1) ? expert / (each + 1) : (expert - spare) / each);
}

IRIS_FUNCTION void find_owners(const moe_args *args, moe_place me)
{
    const iris_moe_plan *plan = &args->plan;
    FOR_EACH_IN_BLOCK (index, tokens_of_block(me, args->tokens) * plan->top_k) {
        const uint32_t entry = entry_at(plan, me, index);
        const int32_t owner = owner_of(plan, args->ids[entry]);
        int is_first = 1;
        IRIS_NO_UNROLL_
        for (uint32_t k = 1; k <= index % plan->top_k; k++)
            is_first &= owner_of(plan, args->ids[entry - k]) != owner;
        plan->owners[entry] = owner < 0 ? -1 : 2 * owner + is_first;
    }
}

IRIS_FUNCTION uint32_t ones_in(uint32_t word)
{
#if IRIS_TARGET_CUDA
    return (uint32_t)__popc(word);
#else
    return (uint32_t)__builtin_popcount(word);
#endif
}

/* Sets a bit for each token of each of `experts`, whose order no race can change. */
IRIS_FUNCTION void mark_tokens(const moe_args *args, moe_place me, uint32_t first, uint32_t experts,
                               uint32_t *bitmaps, uint32_t *bad_entry)
{
    const iris_moe_plan *plan = &args->plan;
    const uint32_t words = (args->tokens + 31) / 32;
    FOR_EACH_IN_BLOCK (word, experts * words)
        bitmaps[word] = 0;
    if (me.lane == 0)
        *bad_entry = UINT32_MAX;
    iris_sync(IRIS_BLOCK);
    FOR_EACH_IN_BLOCK (entry, args->tokens * plan->top_k) {
        const int64_t id = args->ids[entry];
        const uint32_t token = entry / plan->top_k;
        if ((uint64_t)id - first < experts)
            iris_rmw32_(IRIS_RMW_OR_, &bitmaps[((uint32_t)id - first) * words + token / 32],
                        1U << token % 32, IRIS_RELAXED, IRIS_SCOPE_BLOCK);
        else if (id < -1 || id >= plan->num_experts)
            iris_rmw32_(IRIS_RMW_MIN_, bad_entry, entry, IRIS_RELAXED, IRIS_SCOPE_BLOCK);
    }
    iris_sync(IRIS_BLOCK);
}

IRIS_FUNCTION void send_routing(const moe_args *args, moe_place me, uint32_t rank)
{
    const iris_moe_plan *plan = &args->plan;
    const uint32_t first = first_expert_of(plan, rank),
                   experts = first_expert_of(plan, rank + 1) - first;
    const uint32_t words = (args->tokens + 31) / 32,
                   scratch = first * ((plan->max_tokens + 31) / 32);
    uint32_t *bitmaps = plan->bitmaps + scratch, *before = plan->before + scratch;
    uint32_t *bad_entry = &plan->state->bad_entries[me.block];
    char *mailbox = mailbox_for(plan, me, rank);
    mark_tokens(args, me, first, experts, bitmaps, bad_entry);
    FOR_EACH_IN_BLOCK (expert, experts) {
        uint32_t count = 0;
        for (uint32_t word = expert * words; word < (expert + 1) * words; word++) {
            before[word] = count;
            count += ones_in(bitmaps[word]);
        }
        counts_in(mailbox)[expert] = count;
    }
    if (me.lane == 0) {
        iris_moe_mailbox *head = head_of(mailbox);
        const uint32_t bad = *bad_entry;
        head->verdict = args->is_refused    ? IRIS_MOE_REFUSED
                        : bad != UINT32_MAX ? IRIS_MOE_BAD_ID
                                            : IRIS_MOE_SOUND;
        head->bad_id = bad != UINT32_MAX ? args->ids[bad] : 0;
        head->bad_token = bad / plan->top_k;
        head->tokens = args->tokens;
        head->as_fp8 = args->as_fp8;
    }
    iris_sync(IRIS_BLOCK);
    int32_t *routes = routes_in(plan, mailbox);
    FOR_EACH_IN_BLOCK (entry, args->tokens * plan->top_k) {
        const uint64_t expert = (uint64_t)args->ids[entry] - first;
        const uint32_t token = entry / plan->top_k, word = (uint32_t)expert * words + token / 32;
        routes[entry] = expert >= experts
                            ? -1
                            : (int32_t)((uint32_t)expert * capacity_of(plan) + before[word] +
                                        ones_in(bitmaps[word] & ((1U << token % 32) - 1)));
    }
    iris_sync(IRIS_BLOCK);
    char *start = (char *)&head_of(mailbox)->bad_id;
    if (me.lane == 0 && is_remote(plan, rank))
        ship(plan, me, rank, (uint64_t)(start - mailbox), start,
             (uint64_t)((char *)(routes + args->tokens * plan->top_k) - start));
}

IRIS_FUNCTION void quantize_together(const moe_args *args, moe_place me, iris_dtype dtype)
{
    const iris_moe_plan *plan = &args->plan;
    const uint32_t tokens = tokens_of_block(me, args->tokens),
                   groups = plan->hidden / IRIS_GROUP_ELEMENTS;
    const uint32_t group_bytes = IRIS_GROUP_ELEMENTS * bytes_in(dtype),
                   packs = plan->row_bytes / 16;
    FOR_EACH_IN_BLOCK (index, tokens * groups) {
        const uint32_t token = token_at(me, index / groups), group = index % groups;
        uint32_t largest = LEAST_MAGNITUDE;
        IRIS_NO_UNROLL_
        for (uint32_t at = 0; at < group_bytes; at += 16) {
            const iris_vec16 pack =
                load_of_row(given_token(args, token), group * group_bytes + at, plan->row_bytes);
            FOR_EACH_IN_PACK (e, dtype)
                largest = larger_magnitude(largest, element_of(pack, e, dtype));
        }
        ((float *)(void *)(staged_token(plan, me, token) + plan->hidden))[group] =
            scale_for(largest);
    }
    iris_sync(IRIS_BLOCK);
    IRIS_NO_UNROLL_
    for (uint64_t index = me.lane; index < (uint64_t)tokens * packs; index += me.lanes) {
        const uint32_t token = token_at(me, (uint32_t)(index / packs)),
                       at = (uint32_t)(index % packs) * 16;
        char *staged = staged_token(plan, me, token);
        const iris_vec16 pack = load_of_row(given_token(args, token), at, plan->row_bytes);
        const float inverse =
            1 / ((const float *)(void *)(staged + plan->hidden))[at / group_bytes];
        uint64_t small = 0;
        FOR_EACH_IN_PACK (e, dtype)
            small |= (uint64_t)iris_float_to_e4m3(product(element_of(pack, e, dtype), inverse)).bits
                     << 8 * e;
        if (dtype == IRIS_FLOAT32)
            *(iris_word32_ *)(void *)(staged + at / 4) = (uint32_t)small;
        else
            *(iris_word64_ *)(void *)(staged + at / 2) = small;
    }
}

IRIS_FUNCTION void quantize(const moe_args *args, moe_place me)
{
    const iris_moe_plan *plan = &args->plan;
#if IRIS_TARGET_CPU
    for (uint32_t token = me.block; me.lanes == 1 && token < args->tokens; token += me.blocks) {
        char *staged = staged_token(plan, me, token);
        iris_quantize_alone((iris_e4m3 *)staged, (float *)(void *)(staged + plan->hidden),
                            given_token(args, token), plan->hidden / IRIS_GROUP_ELEMENTS,
                            plan->dtype);
    }
#endif
    if (me.lanes > 1)
        WITH_TYPE(plan->dtype, quantize_together, args, me);
}

/* The rank that an entry takes its token to, or -1 if it takes it to none or to one that has it. */
IRIS_FUNCTION int32_t receiver_of(const iris_moe_plan *plan, uint32_t entry)
{
    const int32_t owner = plan->owners[entry];
    return owner >= 0 && owner % 2 ? owner / 2 : -1;
}

IRIS_FUNCTION void send_tokens(const moe_args *args, moe_place me)
{
    const iris_moe_plan *plan = &args->plan;
    const uint32_t entries = tokens_of_block(me, args->tokens) * plan->top_k;
    /* The network reads the staged copy. A token's first entry makes it, whatever its own rank. */
    const int stages = plan->outboxes && !args->as_fp8;
    FOR_EACH_JOB (index, entries) {
        const job part = job_at(index, entries, shares_of(me, entries), sent_bytes(args));
        const uint32_t entry = entry_at(plan, me, part.item), token = entry / plan->top_k;
        const int32_t rank = receiver_of(plan, entry);
        const char *from = args->as_fp8 ? staged_token(plan, me, token) : given_token(args, token);
        IRIS_NO_UNROLL_
        for (int for_network = stages && entry % plan->top_k == 0; for_network >= 0;
             for_network--) {
            if (!for_network && (rank < 0 || is_remote(plan, (uint32_t)rank)))
                continue;
            char *to = for_network
                           ? staged_token(plan, me, token)
                           : mailbox_for(plan, me, (uint32_t)rank) + token_offset(plan, token);
            copy_in_lanes(to + part.begin, from + part.begin, part.end - part.begin,
                          me.lane_in_warp, me.warp_lanes);
        }
    }
    if (!plan->outboxes)
        return;
    iris_sync(IRIS_BLOCK);
    FOR_EACH_IN_BLOCK (index, entries) {
        const uint32_t entry = entry_at(plan, me, index), token = entry / plan->top_k;
        const int32_t rank = receiver_of(plan, entry);
        if (rank >= 0 && is_remote(plan, (uint32_t)rank))
            ship(plan, me, (uint32_t)rank, token_offset(plan, token), staged_token(plan, me, token),
                 sent_bytes(args));
    }
}

IRIS_FUNCTION void send_dispatch(const moe_args *args, moe_place me)
{
    find_owners(args, me);
    if (args->as_fp8)
        quantize(args, me);
    iris_sync(IRIS_BLOCK);
    send_tokens(args, me);
    IRIS_NO_UNROLL_
    for (uint32_t rank = block_for_rank(me, me.block); rank < me.ranks; rank += me.blocks)
        send_routing(args, me, rank);
    announce(&args->plan, me, IRIS_DISPATCH, 0);
}

/* Every block reads every rank's routing, so all come to the same conclusion. It is a complaint, or
 * the most tokens that a rank has. */
IRIS_FUNCTION uint32_t await_dispatch(const moe_args *args, moe_place me)
{
    const iris_moe_plan *plan = &args->plan;
    uint32_t note = 0;
    FOR_EACH_IN_BLOCK (rank, me.ranks) {
        const iris_moe_mailbox *head = head_of(inbox_in(plan, me.call, rank));
        uint32_t heard = 0;
        IRIS_NO_UNROLL_
        for (int turn = 0; turn < 2 && heard != GAVE_UP; turn++)
            heard = await_flag(
                plan, me,
                &head->arrived[IRIS_DISPATCH][turn ? me.block : block_for_rank(me, me.own)], rank);
        if (heard == GAVE_UP)
            break;
        const int has_other_form = head->as_fp8 != args->as_fp8;
        note = larger(note, head->verdict    ? complaint(head->verdict, rank)
                            : has_other_form ? complaint(IRIS_MOE_OTHER_FORM, rank)
                                             : head->tokens);
    }
    return share_largest(me, note, me.ranks);
}

/* The rows of an expert that come from ranks below `rank`. */
IRIS_FUNCTION uint32_t rows_before(const iris_moe_plan *plan, moe_place me, uint32_t expert,
                                   uint32_t rank)
{
    uint32_t rows = 0;
    for (uint32_t sender = 0; sender < rank; sender++)
        rows += counts_in(inbox_in(plan, me.call, sender))[expert];
    return rows;
}

IRIS_FUNCTION void fill_handle(const moe_args *args, moe_place me)
{
    const iris_moe_plan *plan = &args->plan;
    const uint32_t entries = tokens_of_block(me, plan->max_tokens) * plan->top_k;
    FOR_EACH_IN_BLOCK (index, entries * me.ranks) {
        const uint32_t rank = index / entries, entry = entry_at(plan, me, index % entries);
        char *inbox = inbox_in(plan, me.call, rank);
        const int is_token = entry < head_of(inbox)->tokens * plan->top_k;
        const int32_t route = is_token ? routes_in(plan, inbox)[entry] : -1;
        rows_in(args, rank, 0)[entry] =
            route < 0
                ? -1
                : route + (int32_t)rows_before(plan, me, (uint32_t)route / capacity_of(plan), rank);
        if (rank == me.own)
            owners_in(args, 0)[entry] = is_token ? plan->owners[entry] : -1;
    }
    iris_sync(IRIS_BLOCK);
}

IRIS_FUNCTION void fill_rows(const moe_args *args, moe_place me, uint32_t most_tokens)
{
    const iris_moe_plan *plan = &args->plan;
    const uint32_t items = tokens_of_block(me, most_tokens) * me.ranks;
    const uint32_t bytes = args->as_fp8 ? plan->hidden : plan->row_bytes;
    FOR_EACH_JOB (index, items) {
        const job part = job_at(index, items, shares_of(me, items), bytes);
        const uint32_t rank = part.item % me.ranks, token = token_at(me, part.item / me.ranks);
        const int32_t *rows = rows_in(args, rank, token);
        const char *from = inbox_in(plan, me.call, rank) + token_offset(plan, token);
        IRIS_NO_UNROLL_
        for (uint32_t k = 0; k < plan->top_k && part.begin < part.end; k++) {
            if (rows[k] < 0)
                continue;
            copy_result(args->dst + (uint64_t)rows[k] * bytes + part.begin, from + part.begin,
                        part.end - part.begin, (int)args->streaming, me.lane_in_warp,
                        me.warp_lanes);
            const uint32_t groups = args->as_fp8 && !part.begin ? bytes / IRIS_GROUP_ELEMENTS : 0;
            IRIS_NO_UNROLL_
            for (uint32_t group = me.lane_in_warp; group < groups; group += me.warp_lanes)
                args->scales[(uint64_t)rows[k] * groups + group] =
                    ((const float *)(const void *)(from + bytes))[group];
        }
    }
}

IRIS_FUNCTION void receive_dispatch(const moe_args *args, moe_place me)
{
    const iris_moe_plan *plan = &args->plan;
    const uint32_t note = me.call ? await_dispatch(args, me) : GAVE_UP;
    const int has_failed = is_complaint(note);
    if (args->is_refused)
        return;
    if (me.block == block_for_rank(me, 0)) {
        FOR_EACH_IN_BLOCK (expert,
                           first_expert_of(plan, me.own + 1) - first_expert_of(plan, me.own))
            args->counts[expert] =
                has_failed ? 0 : (int32_t)rows_before(plan, me, expert, me.ranks);
        FOR_EACH_IN_BLOCK (rank, me.ranks)
            tokens_in(args)[rank] =
                has_failed ? 0 : (int32_t)head_of(inbox_in(plan, me.call, rank))->tokens;
        if (me.lane == 0) {
            args->handle->identity = has_failed ? 0 : plan->identity;
            args->handle->serial = (uint32_t)me.call % (1U << VERDICT_SHIFT);
        }
    }
    if (has_failed) {
        report(args, me, IRIS_DISPATCH, note);
        return;
    }
    fill_handle(args, me);
    fill_rows(args, me, note);
}

IRIS_KERNEL(iris_dispatch_kernel, iris_moe_args, args)
{
    const moe_place me = begin_launch(&args->plan, IRIS_DISPATCH);
    if (args->phases & IRIS_SENDS && me.call)
        send_dispatch(args, me);
    if (args->phases & IRIS_RECEIVES)
        receive_dispatch(args, me);
    end_launch(args, me, IRIS_DISPATCH);
}
