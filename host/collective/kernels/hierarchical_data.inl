/* How a collective's data moves between domains. Each step has three parts: members contribute to
 * the staging of their domain's gateways; each gateway reduces what it can, and sends to the same
 * gateway on every domain; members take their results from their gateways. So a byte crosses to a
 * domain once, and the first members of each domain share the crossing. Included by hierarchical.c.
 */
#pragma once

#include "call.inl"
#include "hierarchical.h"

#define PAIRWISE_PUT (IRIS_WORK_PUT_ | IRIS_WORK_PAIRWISE_)

typedef iris_hierarchical_args span_args;

/* One step's regions, as addresses in this rank's own staging. */
typedef struct stage {
    char *out, *slices, *in;
    uint64_t begin; /* of the first gateway's share of a piece */
} stage;

/* What goes to one domain, counted from the start of the regions. */
typedef struct shipment {
    uint64_t from, to, bytes;
} shipment;

IRIS_FUNCTION stage stage_for(const span_args *args, thread_place me, uint64_t turn, uint64_t begin)
{
    const uint64_t region = args->call.slot_bytes;
    char *start = args->call.staging + me.block * (uint64_t)IRIS_REGIONS * region;
    const stage regions = {start + IRIS_REGION_OUT * region, start + IRIS_REGION_SLICES * region,
                           start + (IRIS_REGION_IN + turn % 2) * region, begin};
    return regions;
}

IRIS_FUNCTION uint64_t start_of(const span_args *args, int domain)
{
    return (uint64_t)args->first[domain];
}

IRIS_FUNCTION uint64_t size_of(const span_args *args, int domain)
{
    return (uint64_t)(args->first[domain + 1] - args->first[domain]);
}

IRIS_FUNCTION int member_of(const span_args *args, int domain, int index)
{
    return args->order[args->first[domain] + index];
}

IRIS_FUNCTION char *on_member(const span_args *args, const void *pointer, int index)
{
    return on_rank(&args->call, pointer, member_of(args, args->domain, index));
}

IRIS_FUNCTION int reduces_on_the_way(const span_args *args)
{
    return IRIS_KIND_REDUCES(args->route);
}

/* The last shares of a piece may be short or empty. They travel padded. */
IRIS_FUNCTION uint64_t share_at(const span_args *args, uint64_t begin)
{
    const uint64_t left = begin < args->call.piece_bytes ? args->call.piece_bytes - begin : 0;
    return left < args->call.span_bytes ? left : args->call.span_bytes;
}

/* One copy of the reductions serves all three places that need one. */
#if IRIS_TARGET_CPU
static
#else
static
    __attribute__((device, noinline))
#endif
    void
    reduce_once(const char *const *from, char *const *to, int inputs, uint64_t bytes,
                iris_reducer reducer, uint32_t lane, uint32_t lanes)
{
    iris_reduction work = {from, to, inputs, 1, bytes, reducer, 0};
    reduce(&work, lane, lanes);
}

IRIS_FUNCTION const char **inputs_in(thread_place me)
{
    return (const char **)(void *)((iris_hierarchical_shared *)(void *)me.shared + 1);
}

IRIS_FUNCTION void reduce_inputs(thread_place me, char *to, int inputs, uint64_t bytes,
                                 iris_reducer reducer)
{
    if (me.lane == 0)
        me.shared->to[0] = to;
    sync_block(me);
    reduce_once(inputs_in(me), me.shared->to, inputs, bytes, reducer, me.lane, me.lanes);
    sync_block(me);
}

IRIS_FUNCTION void reduce_rows(thread_place me, char *to, const char *first, uint64_t stride,
                               uint64_t rows, uint64_t bytes, iris_reducer reducer)
{
    for (uint32_t row = me.lane; row < rows; row += me.lanes)
        inputs_in(me)[row] = first + row * stride;
    reduce_inputs(me, to, (int)rows, bytes, reducer);
}

/* Pieces for every rank lie in the layout's order, so that each domain's are side by side: for an
 * all-to-all as [receiver][member], and for a reduction as [member][receiver]. */
IRIS_FUNCTION void contribute(const span_args *args, thread_place me, stage at)
{
    const call_args *call = &args->call;
    const int kind = args->route;
    const int scatters = kind == IRIS_KIND_ALL_TO_ALL || kind == IRIS_KIND_REDUCE_SCATTER ||
                         kind == IRIS_KIND_SCATTER;
    const uint64_t pieces = scatters ? (uint64_t)call->dev.num_ranks : 1;
    const uint64_t index = call->sender >= 0 ? 0 : (uint64_t)args->index;
    if (call->sender >= 0 && call->dev.rank != call->sender)
        return;
    for (uint32_t gateway = 0; gateway < args->gateways; gateway++) {
        const uint64_t begin = at.begin + gateway * call->span_bytes, bytes = share_at(args, begin);
        char *out = on_member(args, at.out, (int)gateway);
        for (uint64_t piece = 0; bytes && piece < pieces; piece++) {
            const uint64_t row = kind == IRIS_KIND_ALL_TO_ALL
                                     ? piece * size_of(args, args->domain) + index
                                     : index * pieces + piece;
            const uint64_t receiver = scatters ? (uint64_t)args->order[piece] : 0;
            copy_together(me, out + row * call->span_bytes,
                          call->src + receiver * call->piece_bytes + begin, bytes);
        }
    }
}

/* An average divides here, so that no sum of a domain overflows its type. */
IRIS_FUNCTION void reduce_members(const span_args *args, thread_place me, stage at)
{
    const int scatters = args->route == IRIS_KIND_REDUCE_SCATTER;
    const uint64_t bytes =
        args->call.span_bytes * (scatters ? (uint64_t)args->call.dev.num_ranks : 1);
    if (reduces_on_the_way(args) &&
        (size_of(args, args->domain) > 1 || args->call.reducer.code != args->later_reducer.code))
        reduce_rows(me, at.out, at.out, bytes, size_of(args, args->domain), bytes,
                    args->call.reducer);
}

IRIS_FUNCTION shipment shipment_for(const span_args *args, int domain, int second_shot)
{
    const int kind = args->route, own = args->domain;
    const uint64_t unit = args->slice_bytes ? args->slice_bytes : args->call.span_bytes;
    const uint64_t here = size_of(args, own), there = size_of(args, domain);
    uint64_t from = args->slice_bytes ? (uint64_t)domain : 0, to = (uint64_t)own, count = 1;
    if (second_shot) {
        from = to;
        count = kind != IRIS_KIND_BROADCAST || domain != args->root_domain;
    } else if (kind == IRIS_KIND_BROADCAST) {
        to = args->slice_bytes ? from : 0;
        count = own == args->root_domain;
    } else if (kind == IRIS_KIND_ALL_GATHER) {
        to = start_of(args, own);
        count = here;
    } else if (kind == IRIS_KIND_ALL_TO_ALL) {
        from = start_of(args, domain) * here;
        to = start_of(args, own) * there;
        count = here * there;
    } else if (kind == IRIS_KIND_REDUCE_SCATTER) {
        from = start_of(args, domain);
        to *= there;
        count = there;
    } else if (kind == IRIS_KIND_SCATTER) {
        from = start_of(args, domain);
        to = 0;
        count = own == args->root_domain ? there : 0;
    }
    if (args->call.receiver >= 0 && domain != args->root_domain &&
        (second_shot || !args->slice_bytes))
        count = 0;
    const shipment exchange = {from * unit, to * unit, count * unit};
    return exchange;
}

/* The warps take the domains in turn, each starting after its own so that no link gets all at
 * once. */
#define FOR_EACH_OTHER_DOMAIN(domain, team)                                                      \
    for (int stride = (int)(team == IRIS_WARP ? iris_warp_size() : 1),                           \
             distance = (int)me.lane / stride + 1, domain;                                       \
         domain = (args->domain + distance) % args->domain_count, distance < args->domain_count; \
         distance += ((int)me.lanes + stride - 1) / stride)

/* Sends every other domain its shipment, or `fixed` if that has bytes, and sets its `flag`. */
IRIS_FUNCTION void ship(const span_args *args, thread_place me, char *to, char *from,
                        int second_shot, shipment fixed, uint64_t *flag, uint64_t value)
{
    const iris_device *dev = &args->call.dev;
    const iris_group team = IRIS_TARGET_CPU ? IRIS_THREAD : IRIS_WARP;
    sync_block(me);
    FOR_EACH_OTHER_DOMAIN (domain, team) {
        const shipment exchange =
            fixed.bytes || !to ? fixed : shipment_for(args, domain, second_shot);
        iris_work_request_ work =
            iris_work_for_(dev, PAIRWISE_PUT, member_of(args, domain, args->index),
                           to ? to + exchange.to : dev->heap_, exchange.bytes);
        iris_add_signal_(dev, &work, flag, value, IRIS_SIGNAL_SET);
        iris_route_(dev, work, from + exchange.from, 0, team);
    }
}

/* The gateway's own domain needs no network. A broadcast's root domain has every slice. */
IRIS_FUNCTION void keep_own_shipment(const span_args *args, thread_place me, char *to, stage at)
{
    const shipment own = shipment_for(args, args->domain, 0);
    if (args->route == IRIS_KIND_BROADCAST)
        copy_together(me, to, at.out, own.bytes ? args->call.span_bytes : 0);
    else
        copy_together(me, to + own.to, at.out + own.from, own.bytes);
}

/* Of an all-gather or an all-to-all: copies every rank's piece into place, or lists it as an input.
 */
IRIS_FUNCTION void take_pieces(const span_args *args, thread_place me, const char *in,
                               uint64_t begin)
{
    const call_args *call = &args->call;
    const int all_to_all = args->route == IRIS_KIND_ALL_TO_ALL;
    const uint64_t here = size_of(args, args->domain);
    for (int domain = 0; domain < args->domain_count; domain++) {
        const uint64_t start = start_of(args, domain), there = size_of(args, domain);
        const uint64_t row = all_to_all ? start * here + (uint64_t)args->index * there : start;
        for (uint64_t member = 0; member < there; member++) {
            const char *piece = in + (row + member) * call->span_bytes;
            const uint64_t rank = (uint64_t)args->order[start + member];
            if (!IRIS_KIND_REDUCES(kind_of(call)))
                copy_together(me, call->dst + rank * call->piece_bytes + begin, piece,
                              share_at(args, begin));
            else if (me.lane == 0)
                inputs_in(me)[rank] = piece;
        }
    }
}

IRIS_FUNCTION void deliver(const span_args *args, thread_place me, stage at)
{
    const call_args *call = &args->call;
    const int scatters =
        args->route == IRIS_KIND_REDUCE_SCATTER || args->route == IRIS_KIND_SCATTER;
    for (uint32_t gateway = 0; gateway < args->gateways; gateway++) {
        const uint64_t share = at.begin + gateway * call->span_bytes;
        const uint64_t begin = share > args->keep_begin ? share : args->keep_begin;
        const uint64_t end =
            share + call->span_bytes < args->keep_end ? share + call->span_bytes : args->keep_end;
        if (end <= begin)
            continue;
        const char *in = on_member(args, at.in, (int)gateway) + (begin - share) +
                         (scatters ? (uint64_t)args->index * call->span_bytes : 0);
        char *to = call->dst + (begin - args->keep_begin);
        if (call->sender >= 0 || args->slice_bytes) {
            copy_together(me, to, in, end - begin);
        } else if (reduces_on_the_way(args)) {
            reduce_rows(me, to, in, (scatters ? size_of(args, args->domain) : 1) * call->span_bytes,
                        (uint64_t)args->domain_count, end - begin, args->later_reducer);
        } else {
            take_pieces(args, me, in, begin);
            if (IRIS_KIND_REDUCES(kind_of(call)))
                reduce_inputs(me, to, inputs_of(call), end - begin, call->reducer);
        }
    }
}
