/* The host's part in collectives among several domains: their tables, and planning each call. */
#include "host/collective/collective.h"

#define BYTES_PER_BLOCK ((uint64_t)256 << 10)
/* Below this, a second shot costs more than the traffic that it saves. */
#define TWO_SHOTS_FROM ((uint64_t)32 << 10)

static uint64_t divide_up(uint64_t a, uint64_t b)
{
    return (a + b - 1) / b;
}

/* How many shares of a piece the fullest region holds. */
static uint64_t shares_in_region(const iris_layout *layout, enum iris_collective_kind kind,
                                 bool two_shots)
{
    const uint64_t members = (uint64_t)layout->largest, domains = (uint64_t)layout->domains;
    if (kind == IRIS_KIND_ALL_TO_ALL || kind == IRIS_KIND_REDUCE_SCATTER)
        return members * (uint64_t)layout->ranks;
    if (kind == IRIS_KIND_ALL_GATHER || kind == IRIS_KIND_SCATTER)
        return (uint64_t)layout->ranks;
    if (kind == IRIS_KIND_ALL_REDUCE)
        return two_shots || members > domains ? members : domains;
    return 1;
}

/* And how many the largest message holds. */
static uint64_t shares_in_message(const iris_layout *layout, enum iris_collective_kind kind)
{
    const uint64_t members = (uint64_t)layout->largest;
    if (kind == IRIS_KIND_ALL_TO_ALL)
        return members * members;
    return kind == IRIS_KIND_ALL_GATHER || kind == IRIS_KIND_REDUCE_SCATTER ||
                   kind == IRIS_KIND_SCATTER
               ? members
               : 1;
}

iris_launch_shape iris_hierarchical_shape(const iris_context *ctx, uint32_t blocks)
{
    return (iris_launch_shape){
        blocks, ctx->driver->backend->default_threads,
        (uint32_t)(sizeof(iris_hierarchical_shared) + (size_t)ctx->size * sizeof(char *))};
}

/* The stream is the library's own, because the default one may be waiting for this very context. */
static iris_status upload_tables(iris_context *ctx, void *stream)
{
    const iris_layout *layout = &ctx->layout;
    iris_driver *driver = ctx->driver;
    const iris_hierarchical_args *args = &ctx->collectives.hierarchical;
    iris_control_ barrier = {0};
    for (int distance = 1; layout->index == 0 && distance < layout->domains; distance *= 2) {
        barrier.signalled[barrier.stages] =
            iris_leader_of(layout, (layout->domain + distance) % layout->domains);
        barrier.signallers[barrier.stages++] =
            iris_leader_of(layout, (layout->domain + layout->domains - distance) % layout->domains);
    }
    iris_first_error outcome = {0};
    iris_error_keep(&outcome, driver->backend->copy(driver, ctx->device.control_, &barrier,
                                                    sizeof barrier, stream));
    /* The two tables lie side by side, here as there. */
    iris_error_keep(
        &outcome,
        driver->backend->copy(driver, (void *)args->order, layout->order,
                              sizeof(int) * (size_t)(layout->ranks + layout->domains + 1), stream));
    iris_error_keep(&outcome, driver->backend->sync_stream(driver, stream));
    return iris_error_restore(&outcome);
}

iris_status iris_prepare_hierarchical(iris_context *ctx)
{
    const iris_layout *layout = &ctx->layout;
    const iris_workspace *space = &ctx->workspace;
    const int32_t *order = (const int32_t *)(void *)(space->start + space->tables);
    iris_collectives *plan = &ctx->collectives;
    plan->hierarchical = (iris_hierarchical_args){
        .call = plan->hierarchical.call,
        .state = (iris_hierarchical_state *)(void *)(space->start + space->hierarchical_state),
        .domains = (iris_domain_flags *)(void *)(space->start + space->domain_flags),
        .order = order,
        .first = order + layout->ranks,
        .domain_count = layout->domains,
        .domain = layout->domain,
        .index = layout->index,
    };

    void *stream = NULL;
    if (!iris_is_cpu(ctx->driver))
        IRIS_TRY(ctx->driver->backend->create_stream(ctx->driver, &stream));
    const iris_status status = upload_tables(ctx, stream);
    if (stream)
        ctx->driver->backend->destroy_stream(ctx->driver, stream);
    return status;
}

/* Every gateway of every block takes an equal share in each step, with as little padding as can
 * be. */
static uint32_t plan_large(iris_context *ctx, enum iris_collective_kind kind, uint64_t piece)
{
    const iris_layout *layout = &ctx->layout;
    iris_collectives *plan = &ctx->collectives;
    iris_hierarchical_args *args = &plan->hierarchical;
    const bool two_shots = (kind == IRIS_KIND_ALL_REDUCE || kind == IRIS_KIND_BROADCAST) &&
                           layout->domains > 2 && piece >= TWO_SHOTS_FROM;
    const uint64_t slices = two_shots ? (uint64_t)layout->domains : 1;
    const uint64_t granule = IRIS_UNIT_ALIGNMENT * slices;
    const uint64_t shares = shares_in_region(layout, kind, two_shots);
    const uint64_t per_message = piece * shares_in_message(layout, kind) / slices;

    args->gateways =
        (uint32_t)iris_min((uint64_t)layout->smallest, per_message / IRIS_SLOT_BYTES_ + 1);
    const uint64_t blocks = iris_min(
        iris_min(ctx->workspace.most_blocks, per_message / args->gateways / BYTES_PER_BLOCK + 1),
        ctx->workspace.staging_bytes / (IRIS_REGIONS * shares * granule));
    args->call.staging = ctx->workspace.start + ctx->workspace.staging;
    args->call.slot_bytes = ctx->workspace.staging_bytes / IRIS_REGIONS / blocks /
                            IRIS_UNIT_ALIGNMENT * IRIS_UNIT_ALIGNMENT;
    const uint64_t largest = args->call.slot_bytes / shares / granule * granule;
    const uint64_t steps = divide_up(piece, blocks * args->gateways * largest);
    args->steps = steps;
    args->call.span_bytes =
        iris_round_up(divide_up(piece, blocks * args->gateways * steps), granule);
    args->slice_bytes = two_shots ? (uint32_t)(args->call.span_bytes / slices) : 0;
    args->sends_from_staging =
        args->call.span_bytes / slices * shares_in_message(layout, kind) > IRIS_SLOT_BYTES_;
    return (uint32_t)blocks;
}

static enum iris_collective_kind route_of(const iris_collective_args *call)
{
    const int kind = IRIS_SIGNATURE_KIND(call->signature);
    if (!IRIS_KIND_REDUCES(kind))
        return kind == IRIS_KIND_GATHER    ? IRIS_KIND_ALL_GATHER
               : IRIS_KIND_IS_UNEVEN(kind) ? IRIS_KIND_ALL_REDUCE
                                           : (enum iris_collective_kind)kind;
    /* An integer average is exact only if nothing is rounded or wraps on the way. */
    if (kind == IRIS_KIND_SCAN || call->reducer.code >= iris_reducer_average_signed)
        return kind == IRIS_KIND_REDUCE_SCATTER ? IRIS_KIND_ALL_TO_ALL : IRIS_KIND_ALL_GATHER;
    return kind == IRIS_KIND_REDUCE_SCATTER ? IRIS_KIND_REDUCE_SCATTER : IRIS_KIND_ALL_REDUCE;
}

uint32_t iris_plan_hierarchical(iris_context *ctx, uint64_t piece, uint64_t keep_begin,
                                uint64_t keep_end)
{
    const iris_layout *layout = &ctx->layout;
    iris_hierarchical_args *args = &ctx->collectives.hierarchical;
    const enum iris_collective_kind kind = route_of(&args->call);
    const uint64_t unit = iris_round_up(piece, IRIS_UNIT_ALIGNMENT);
    args->route = (int32_t)kind;
    args->keep_begin = keep_begin;
    args->keep_end = keep_end;
    args->later_reducer = iris_without_division(args->call.reducer);
    args->root_domain = layout->domain_of[IRIS_SIGNATURE_ROOT(args->call.signature)];
    args->call.piece_bytes = piece;
    args->call.streaming = false;
    args->call.small =
        unit <= ctx->workspace.small_region / shares_in_region(layout, kind, false) &&
        unit <= IRIS_SLOT_BYTES_ / shares_in_message(layout, kind);
    if (!args->call.small)
        return plan_large(ctx, kind, piece);
    args->call.staging = ctx->workspace.start + ctx->workspace.small_staging;
    args->call.slot_bytes = ctx->workspace.small_region;
    args->call.span_bytes = unit;
    args->steps = args->gateways = 1;
    args->slice_bytes = args->sends_from_staging = 0;
    return 1;
}
