/* Collectives on streams: checking a call and launching the library's kernel for it. */
#include "host/collective/collective.h"

#define BYTES_PER_BLOCK_ON_CPU ((uint64_t)256 << 10)
/* On a GPU, a block gets what its threads can have in flight at once, or a few words for each. */
#define BYTES_PER_BLOCK_ON_GPU ((uint64_t)4 << 10)
#define SMALL_BYTES_PER_BLOCK ((uint64_t)512)
#define CPU_LINE_BYTES 64
#define LARGEST_CPU_SLOT ((uint64_t)128 << 10)

typedef struct request {
    enum iris_collective_kind kind;
    char *dst;
    const char *src;
    size_t count; /* elements in a piece; bytes unless it is a reduction */
    iris_dtype dtype;
    iris_op op;
    int root;
} request;

/* What checking a request has worked out. */
typedef struct extents {
    uint64_t piece, src_bytes, dst_bytes, element;
} extents;

static iris_status measure(const iris_context *ctx, const request *call, extents *out)
{
    static const unsigned char sizes[] = {4, 8, 2, 2, 4, 8};
    const enum iris_collective_kind kind = call->kind;
    out->element = 1;
    if (kind >= IRIS_KIND_REDUCE_SCATTER) {
        if (call->dtype < IRIS_INT32 || call->dtype > IRIS_FLOAT64)
            return iris_fail(IRIS_ERR_ARGUMENT, "dtype is %#x, which is not an iris_dtype",
                             call->dtype);
        if (call->op < IRIS_SUM || call->op > IRIS_MAX)
            return iris_fail(IRIS_ERR_ARGUMENT,
                             "op is %#x; expected IRIS_SUM, IRIS_MIN or IRIS_MAX", call->op);
        out->element = sizes[call->dtype - IRIS_INT32];
    }
    if (kind == IRIS_KIND_BROADCAST)
        IRIS_TRY(iris_check_rank(ctx, "root", call->root));
    out->piece = call->count * out->element;
    if (call->count > IRIS_LARGEST_PIECE || out->piece > IRIS_LARGEST_PIECE)
        return iris_fail(IRIS_ERR_ARGUMENT, "the size is %zu, and a piece holds less than 8 TiB",
                         call->count);

    const uint64_t all = out->piece * (uint64_t)ctx->size;
    out->src_bytes =
        kind == IRIS_KIND_ALL_TO_ALL || kind == IRIS_KIND_REDUCE_SCATTER ? all : out->piece;
    out->dst_bytes =
        kind == IRIS_KIND_ALL_TO_ALL || kind == IRIS_KIND_ALL_GATHER ? all : out->piece;
    if (kind == IRIS_KIND_BROADCAST && ctx->rank != call->root)
        out->src_bytes = 0;
    return IRIS_OK;
}

/* Gives the buffer's offset in the heap, or IRIS_NOT_DIRECT. */
static iris_status examine_buffer(iris_context *ctx, const char *what, const char *buffer,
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
    *offset = (uintptr_t)buffer - (uintptr_t)ctx->shared->heap.base;
    if (*offset < ctx->shared->heap.size)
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
    *offset = (uintptr_t)buffer - (uintptr_t)ctx->shared->heap.base;
    if (*offset < ctx->shared->heap.size && bytes <= ctx->shared->heap.size - *offset &&
        !(*offset & (element - 1)))
        return IRIS_OK;
    return examine_buffer(ctx, what, buffer, bytes, element, offset);
}

static bool buffers_overlap(const request *call, const extents *sizes)
{
    const uintptr_t src = (uintptr_t)call->src, dst = (uintptr_t)call->dst;
    return sizes->src_bytes && (src - dst < sizes->dst_bytes || dst - src < sizes->src_bytes);
}

static uint64_t bytes_touched(const request *call, const extents *sizes)
{
    if (!buffers_overlap(call, sizes))
        return sizes->src_bytes + sizes->dst_bytes;
    return sizes->src_bytes > sizes->dst_bytes ? sizes->src_bytes : sizes->dst_bytes;
}

static iris_status check_overlap(const iris_context *ctx, const request *call, const extents *sizes)
{
    const uintptr_t src = (uintptr_t)call->src, dst = (uintptr_t)call->dst;
    const uint64_t own_piece = sizes->piece * (uint64_t)ctx->rank;
    if (!buffers_overlap(call, sizes))
        return IRIS_OK;
    if (src + (call->kind == IRIS_KIND_REDUCE_SCATTER ? own_piece : 0) ==
        dst + (call->kind == IRIS_KIND_ALL_GATHER ? own_piece : 0))
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT,
                     "src (%p) and dst (%p) overlap, but not as this call works in place",
                     (const void *)call->src, (void *)call->dst);
}

/* This depends only on what the signature holds, so ranks that agree get the same plan. */
static uint32_t divide_work(iris_context *ctx, enum iris_collective_kind kind, uint64_t piece)
{
    if (iris_spans_domains(ctx))
        return iris_plan_hierarchical(ctx, kind, piece);
    iris_collectives *plan = &ctx->collectives;
    iris_collective_args *args = &plan->hierarchical.call;
    const uint64_t ranks = (uint64_t)ctx->size;
    const bool on_cpu = iris_is_cpu(ctx->driver);
    /* A payload that does not fit into the envelope's line starts at the next. */
    args->payload_offset =
        sizeof(iris_envelope) + piece > CPU_LINE_BYTES ? CPU_LINE_BYTES : sizeof(iris_envelope);
    args->small = on_cpu ? piece <= args->mailbox_bytes - args->payload_offset
                         : 2 * piece <= args->mailbox_bytes - IRIS_WORDS_OFFSET;
    args->two_shots = !args->small && (kind == IRIS_KIND_ALL_REDUCE ||
                                       (kind == IRIS_KIND_BROADCAST && !on_cpu && ranks > 2));
    args->piece_bytes = args->span_bytes = piece;
    if (args->small && on_cpu)
        return 1;

    if (args->two_shots)
        args->piece_bytes = iris_round_up((piece + ranks - 1) / ranks, IRIS_PIECE_ALIGNMENT);
    const uint64_t wanted = args->piece_bytes / (on_cpu        ? BYTES_PER_BLOCK_ON_CPU
                                                 : args->small ? SMALL_BYTES_PER_BLOCK
                                                               : BYTES_PER_BLOCK_ON_GPU);
    const uint64_t blocks = wanted < 1 ? 1 : iris_min(wanted, ctx->workspace.most_blocks);
    const uint64_t regions = IRIS_FIRST_REGIONS + (args->two_shots ? IRIS_SECOND_REGIONS : 0);
    args->span_bytes =
        iris_round_up((args->piece_bytes + blocks - 1) / blocks, IRIS_PIECE_ALIGNMENT);
    args->slot_bytes = ctx->workspace.staging_bytes / (regions * blocks * ranks) /
                       IRIS_PIECE_ALIGNMENT * IRIS_PIECE_ALIGNMENT;
    if (on_cpu && args->slot_bytes > LARGEST_CPU_SLOT)
        args->slot_bytes = LARGEST_CPU_SLOT;
    return (uint32_t)blocks;
}

static iris_status prepare(iris_context *ctx, const request *call, iris_stream stream,
                           uint32_t *blocks)
{
    iris_collective_args *args = &ctx->collectives.hierarchical.call;
    extents sizes;
    /* Refusing a call over an earlier mismatch would cause the next mismatch, on the other
     * ranks. */
    if (!stream || iris_has_fault_other_than_mismatch(ctx))
        IRIS_TRY(iris_take_fault(ctx));
    IRIS_TRY(measure(ctx, call, &sizes));
    IRIS_TRY(
        check_buffer(ctx, "src", call->src, sizes.src_bytes, sizes.element, &args->offsets.src));
    IRIS_TRY(
        check_buffer(ctx, "dst", call->dst, sizes.dst_bytes, sizes.element, &args->offsets.dst));
    IRIS_TRY(check_overlap(ctx, call, &sizes));

    args->dst = call->dst;
    args->src = call->src;
    const int code = call->kind == IRIS_KIND_BARRIER ? 0 : ctx->collectives.element_code;
    args->signature = call->kind >= IRIS_KIND_REDUCE_SCATTER
                          ? IRIS_SIGNATURE(call->kind, call->dtype, call->op, 0, sizes.piece)
                          : IRIS_SIGNATURE(call->kind, code, code >> 3, call->root, sizes.piece);
    args->streaming = bytes_touched(call, &sizes) >= ctx->collectives.streaming_from;
    *blocks = divide_work(ctx, call->kind, sizes.piece);
    /* A second shot reads peers' dst too. An all-to-all in place would overwrite what is read. */
    if ((args->two_shots && args->offsets.dst == IRIS_NOT_DIRECT) ||
        (call->kind == IRIS_KIND_ALL_TO_ALL && call->src == call->dst))
        args->offsets.src = IRIS_NOT_DIRECT;
    return IRIS_OK;
}

iris_status iris_follow_last_collective(iris_context *ctx, iris_stream stream)
{
    iris_collectives *plan = &ctx->collectives;
    if (!plan->last_stream || plan->last_stream == stream)
        return IRIS_OK;
    IRIS_TRY(ctx->driver->backend->await_event(ctx->driver, plan->last_event, stream));
    if (!stream)
        plan->last_stream = NULL;
    return IRIS_OK;
}

/* It cannot be left to the next change of stream: by then the program may have destroyed this one,
 * or have put work into it that waits for that next call. */
iris_status iris_mark_last_collective(iris_context *ctx, iris_stream stream)
{
    if (stream)
        IRIS_TRY(
            ctx->driver->backend->mark_stream(ctx->driver, stream, &ctx->collectives.last_event));
    ctx->collectives.last_stream = stream;
    return IRIS_OK;
}

static iris_status launch(iris_context *ctx, uint32_t blocks, iris_stream stream, bool capturing)
{
    iris_collectives *plan = &ctx->collectives;
    const unsigned opcode =
        IRIS_OPCODE_STREAM + (unsigned)IRIS_SIGNATURE_KIND(plan->hierarchical.call.signature);
    if (!capturing)
        iris_count_enqueued(&ctx->comm, 1, opcode);
    else if (stream == atomic_load(&plan->counted_stream))
        plan->captured++;
    else
        ctx->comm.count_is_unsure = true;
    if (!stream && plan->hierarchical.call.small && !iris_spans_domains(ctx) &&
        iris_is_cpu(ctx->driver)) {
        iris_run_small_collective(&plan->hierarchical.call);
        return IRIS_OK;
    }
    IRIS_TRY(ctx->driver->backend->launch(
        ctx->driver, iris_spans_domains(ctx) ? &iris_hierarchical_kernel : &iris_collective_kernel,
        iris_spans_domains(ctx) ? iris_hierarchical_shape(ctx, blocks)
                                : iris_collective_shape(ctx, blocks),
        &plan->hierarchical, stream));
    if (!capturing)
        return iris_mark_last_collective(ctx, stream);
    atomic_store_explicit(&plan->capturing_stream, stream, memory_order_relaxed);
    return IRIS_OK;
}

/* A call that failed here still takes its turn, so that it fails on the other ranks too and they do
 * not pair theirs with this rank's next. */
iris_status iris_send_refusals(iris_context *ctx, iris_stream stream)
{
    for (; ctx->collectives.refusals_owed; ctx->collectives.refusals_owed--) {
        ctx->collectives.hierarchical.call.signature =
            IRIS_SIGNATURE(IRIS_KIND_REFUSED, 0, 0, 0, 0);
        IRIS_TRY(launch(ctx, divide_work(ctx, IRIS_KIND_REFUSED, 0), stream, false));
    }
    return IRIS_OK;
}

static iris_status refuse(iris_context *ctx, iris_status status, iris_stream stream)
{
    iris_first_error cause = {0};
    iris_error_keep(&cause, status);
    ctx->collectives.refusals_owed++;
    if (iris_send_refusals(ctx, stream) == IRIS_OK && !stream)
        iris_take_fault(ctx);
    return iris_error_restore(&cause);
}

static iris_status run(iris_context *ctx, const request *call, iris_stream stream)
{
    uint32_t blocks = 1;
    bool capturing = false;
    IRIS_TRY(iris_check_context(ctx));
    IRIS_TRY(iris_check_not_aborted(&ctx->comm));
    iris_status status = stream ? iris_check_stream(ctx, stream) : IRIS_OK;
    if (status == IRIS_OK && stream)
        status = ctx->driver->backend->is_capturing(ctx->driver, stream, &capturing);
    if (status == IRIS_OK && !capturing)
        status = iris_follow_last_collective(ctx, stream);
    if (status != IRIS_OK) {
        ctx->collectives.refusals_owed++; /* there is no stream to send it in yet */
        return status;
    }
    if (!capturing)
        IRIS_TRY(iris_send_refusals(ctx, stream));
    status = prepare(ctx, call, stream, &blocks);
    if (status != IRIS_OK)
        return capturing ? status : refuse(ctx, status, stream);
    IRIS_TRY(launch(ctx, blocks, stream, capturing));
    return stream ? IRIS_OK : iris_take_fault(ctx);
}

iris_status iris_stream_barrier(iris_context *ctx, iris_stream stream)
{
    return iris_report(ctx, __func__, run(ctx, &(request){IRIS_KIND_BARRIER}, stream));
}

iris_status iris_broadcast(iris_context *ctx, void *dst, const void *src, size_t bytes, int root,
                           iris_stream stream)
{
    return iris_report(
        ctx, __func__,
        run(ctx, &(request){IRIS_KIND_BROADCAST, dst, src, bytes, .root = root}, stream));
}

iris_status iris_all_gather(iris_context *ctx, void *dst, const void *src, size_t bytes,
                            iris_stream stream)
{
    return iris_report(ctx, __func__,
                       run(ctx, &(request){IRIS_KIND_ALL_GATHER, dst, src, bytes}, stream));
}

iris_status iris_all_to_all(iris_context *ctx, void *dst, const void *src, size_t bytes,
                            iris_stream stream)
{
    return iris_report(ctx, __func__,
                       run(ctx, &(request){IRIS_KIND_ALL_TO_ALL, dst, src, bytes}, stream));
}

iris_status iris_reduce_scatter(iris_context *ctx, void *dst, const void *src, size_t count,
                                iris_dtype dtype, iris_op op, iris_stream stream)
{
    return iris_report(
        ctx, __func__,
        run(ctx, &(request){IRIS_KIND_REDUCE_SCATTER, dst, src, count, dtype, op}, stream));
}

iris_status iris_all_reduce(iris_context *ctx, void *dst, const void *src, size_t count,
                            iris_dtype dtype, iris_op op, iris_stream stream)
{
    return iris_report(
        ctx, __func__,
        run(ctx, &(request){IRIS_KIND_ALL_REDUCE, dst, src, count, dtype, op}, stream));
}
