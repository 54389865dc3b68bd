/* Checking a collective's arguments, and working out who has a piece for whom. */
#include "host/collective/collective.h"

enum trait {
    SCATTERS = 1,
    GATHERS = 2,
    ROOT_SENDS = 4,
    ROOT_RECEIVES = 8
};

static const unsigned char traits[IRIS_KINDS] = {
    [IRIS_KIND_BROADCAST] = ROOT_SENDS,
    [IRIS_KIND_ALL_GATHER] = GATHERS,
    [IRIS_KIND_ALL_TO_ALL] = SCATTERS | GATHERS,
    [IRIS_KIND_GATHER] = GATHERS | ROOT_RECEIVES,
    [IRIS_KIND_SCATTER] = SCATTERS | ROOT_SENDS,
    [IRIS_KIND_ALL_GATHER_UNEVEN] = GATHERS,
    [IRIS_KIND_ALL_TO_ALL_UNEVEN] = SCATTERS | GATHERS,
    [IRIS_KIND_REDUCE_SCATTER_UNEVEN] = SCATTERS,
    [IRIS_KIND_REDUCE_SCATTER] = SCATTERS,
    [IRIS_KIND_REDUCE] = ROOT_RECEIVES,
};

static iris_status measure(iris_context *ctx, const iris_collective *call, iris_extents *out)
{
    iris_collective_args *args = &ctx->collectives.hierarchical.call;
    const unsigned its = traits[call->kind];
    args->scatters = its & SCATTERS;
    args->gathers = its & GATHERS;
    args->sender = its & ROOT_SENDS ? call->root : -1;
    args->receiver = its & ROOT_RECEIVES ? call->root : -1;
    args->reducer = (iris_reducer){.element_bytes = 1};
    if (IRIS_KIND_REDUCES(call->kind))
        IRIS_TRY(iris_choose_reducer(call->dtype, call->op, ctx->size, &args->reducer));
    if (call->kind == IRIS_KIND_SCAN && call->op == IRIS_AVG)
        return iris_fail(IRIS_ERR_ARGUMENT, "a scan has no average");
    if (its & (ROOT_SENDS | ROOT_RECEIVES))
        IRIS_TRY(iris_check_rank(ctx, "root", call->root));
    out->element = args->reducer.element_bytes;
    if (IRIS_KIND_IS_UNEVEN(call->kind))
        return iris_measure_uneven(ctx, call, out);

    out->piece = call->count * out->element;
    if (call->count > IRIS_LARGEST_PIECE || out->piece > IRIS_LARGEST_PIECE)
        return iris_fail(IRIS_ERR_ARGUMENT, "the size is %zu, and a piece holds less than 1 TiB",
                         call->count);
    const uint64_t all = out->piece * (uint64_t)ctx->size;
    const bool is_root = ctx->rank == call->root;
    out->src_bytes = its & ROOT_SENDS && !is_root ? 0 : its & SCATTERS ? all : out->piece;
    out->dst_bytes = its & ROOT_RECEIVES && !is_root ? 0 : its & GATHERS ? all : out->piece;
    out->own_at = out->piece * (uint64_t)ctx->rank;
    return IRIS_OK;
}

iris_status iris_examine_buffer(iris_context *ctx, const char *what, const char *buffer,
                                uint64_t bytes, uint64_t element, uint64_t *offset)
{
    *offset = 0;
    if (bytes == 0)
        return IRIS_OK;
    if (!buffer)
        return iris_fail(IRIS_ERR_ARGUMENT, "%s is NULL", what);
    if ((uintptr_t)buffer & (element - 1))
        return iris_fail(IRIS_ERR_ARGUMENT, "%s (%p) is not aligned to its elements of %s", what,
                         (const void *)buffer, IRIS_SIZE(element));
    *offset = (uintptr_t)buffer - (uintptr_t)ctx->device.heap_;
    if (*offset < ctx->device.heap_size_)
        return iris_check_symmetric(ctx, what, buffer, bytes);
    *offset = IRIS_NOT_DIRECT;
    const iris_status status = ctx->driver->backend->check_reachable
                                   ? ctx->driver->backend->check_reachable(ctx->driver, buffer)
                                   : IRIS_OK;
    if (status != IRIS_OK)
        iris_error_prefix("%s: ", what);
    return status;
}

/* The same, with the usual case inline: a small call takes about a hundred nanoseconds in all. */
static inline iris_status check_buffer(iris_context *ctx, const char *what, const char *buffer,
                                       uint64_t bytes, uint64_t element, uint64_t *offset)
{
    *offset = (uintptr_t)buffer - (uintptr_t)ctx->device.heap_;
    if (*offset < ctx->device.heap_size_ && bytes <= ctx->device.heap_size_ - *offset &&
        !(*offset & (element - 1)))
        return IRIS_OK;
    return iris_examine_buffer(ctx, what, buffer, bytes, element, offset);
}

static iris_status check_in_place(const iris_collective *call, const iris_extents *sizes)
{
    const uintptr_t src = (uintptr_t)call->src, dst = (uintptr_t)call->dst;
    const unsigned its = traits[call->kind] & (SCATTERS | GATHERS);
    if (src + (its == SCATTERS ? sizes->own_at : 0) == dst + (its == GATHERS ? sizes->own_at : 0) &&
        call->kind != IRIS_KIND_ALL_TO_ALL_UNEVEN)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT,
                     "src (%p) and dst (%p) overlap, but not as this call works in place",
                     (const void *)call->src, (void *)call->dst);
}

static iris_status check_norm(iris_context *ctx, const iris_collective *call,
                              const iris_extents *sizes)
{
    const iris_norm *norm = call->norm;
    const uint64_t bytes = sizes->piece, residual_bytes = norm->residual ? bytes : 0,
                   weight_bytes = bytes ? norm->hidden * sizes->element : 0;
    uint64_t offset;
    IRIS_TRY(iris_check_row_type(call->dtype));
    if (!(norm->epsilon >= 0))
        return iris_fail(IRIS_ERR_ARGUMENT, "epsilon is %g; expected 0 or more",
                         (double)norm->epsilon);
    IRIS_TRY(iris_examine_buffer(ctx, "summed", norm->summed, bytes, sizes->element, &offset));
    IRIS_TRY(iris_examine_buffer(ctx, "residual", norm->residual, residual_bytes, sizes->element,
                                 &offset));
    IRIS_TRY(
        iris_examine_buffer(ctx, "weight", norm->weight, weight_bytes, sizes->element, &offset));
    if (iris_overlap(call->dst, bytes, norm->summed, bytes) ||
        iris_overlap(call->dst, bytes, norm->residual, residual_bytes) ||
        iris_overlap(call->dst, bytes, norm->weight, weight_bytes) ||
        iris_overlap(norm->summed, bytes, norm->weight, weight_bytes) ||
        (norm->summed != norm->residual &&
         iris_overlap(norm->summed, bytes, norm->residual, residual_bytes)))
        return iris_fail(
            IRIS_ERR_ARGUMENT,
            "the operands overlap; only normed may be src, and summed may be residual");
    ctx->collectives.hierarchical.call.norm = *norm;
    return IRIS_OK;
}

iris_status iris_take_operands(iris_context *ctx, const iris_collective *call, iris_extents *out)
{
    iris_collective_args *args = &ctx->collectives.hierarchical.call;
    IRIS_TRY(measure(ctx, call, out));
    IRIS_TRY(check_buffer(ctx, "src", call->src, out->src_bytes, out->element, &args->offsets.src));
    IRIS_TRY(check_buffer(ctx, "dst", call->dst, out->dst_bytes, out->element, &args->offsets.dst));
    args->norm.rows = 0;
    if (call->norm)
        IRIS_TRY(check_norm(ctx, call, out));
    uint64_t touched = out->src_bytes + out->dst_bytes;
    if (iris_overlap(call->src, out->src_bytes, call->dst, out->dst_bytes)) {
        IRIS_TRY(check_in_place(call, out));
        touched -= iris_min(out->src_bytes, out->dst_bytes);
        /* These would overwrite what a peer has yet to read. */
        if (call->kind == IRIS_KIND_ALL_TO_ALL || call->kind == IRIS_KIND_SCAN)
            args->offsets.src = IRIS_NOT_DIRECT;
    }
    args->dst = call->dst;
    args->src = call->src;
    args->streaming = touched >= ctx->collectives.streaming_from;
    const int element = IRIS_KIND_REDUCES(call->kind) ? iris_reduction_code(call->dtype, call->op)
                        : call->kind <= IRIS_KIND_BARRIER ? 0
                                                          : iris_element_code(ctx);
    args->signature = IRIS_SIGNATURE(call->kind, element, call->root,
                                     IRIS_KIND_IS_UNEVEN(call->kind) ? 0 : out->piece);
    return IRIS_OK;
}
