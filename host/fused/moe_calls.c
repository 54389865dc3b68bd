/* Dispatch and combine: checking a call, and launching its phases. */
#include "host/fused/moe_object.h"

#define WHOLE (IRIS_SENDS | IRIS_RECEIVES)

typedef struct moe_call {
    enum iris_moe_direction direction;
    unsigned phases;
    const iris_tokens *tokens; /* of a dispatch */
    const iris_routed *routed;
    void *dst; /* of a combine */
    const void *rows;
    const float *weights;
    size_t count;
    const void *handle;
} moe_call;

static iris_status check_buffer(iris_context *ctx, const char *what, const void *buffer,
                                uint64_t count, uint64_t element)
{
    uint64_t offset;
    return iris_examine_buffer(ctx, what, buffer, count * element, element, &offset);
}

static iris_status take_count(const iris_moe *moe, size_t count, iris_moe_args *args)
{
    if (count > moe->plan.max_tokens)
        return iris_fail(IRIS_ERR_ARGUMENT, "there are %zu tokens, and max_tokens is %u", count,
                         moe->plan.max_tokens);
    args->tokens = (uint32_t)count;
    return IRIS_OK;
}

static iris_status take_tokens(iris_context *ctx, const iris_moe *moe, const iris_tokens *src,
                               iris_moe_args *args)
{
    const iris_moe_plan *plan = &moe->plan;
    IRIS_NEED(src);
    IRIS_TRY(take_count(moe, src->count, args));
    if (src->as_fp8 && plan->hidden % IRIS_FP8_GROUP)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "FP8 has a scale for every %d elements, but hidden is %u", IRIS_FP8_GROUP,
                         plan->hidden);
    args->src = src->data;
    args->ids = src->expert_ids;
    args->as_fp8 = src->as_fp8 != 0;
    IRIS_TRY(check_buffer(ctx, "data", src->data, src->count * plan->hidden,
                          iris_element_bytes(plan->dtype)));
    return check_buffer(ctx, "expert_ids", src->expert_ids, src->count * plan->top_k,
                        sizeof(int64_t));
}

static uint64_t elements_of_rows(const iris_moe *moe)
{
    return moe->info.local_experts * moe->info.capacity * moe->plan.hidden;
}

static iris_status take_routed(iris_context *ctx, const iris_moe *moe, const iris_routed *dst,
                               iris_moe_args *args)
{
    IRIS_NEED(dst);
    args->dst = dst->rows;
    args->scales = dst->scales;
    args->counts = dst->counts;
    args->handle = dst->handle;
    IRIS_TRY(check_buffer(ctx, "rows", dst->rows, elements_of_rows(moe),
                          args->as_fp8 ? 1 : iris_element_bytes(moe->plan.dtype)));
    IRIS_TRY(check_buffer(ctx, "scales", dst->scales,
                          args->as_fp8 ? elements_of_rows(moe) / IRIS_FP8_GROUP : 0,
                          sizeof(float)));
    IRIS_TRY(check_buffer(ctx, "counts", dst->counts, moe->info.local_experts, sizeof(int32_t)));
    return check_buffer(ctx, "handle", dst->handle, moe->info.handle_bytes / 4, 4);
}

static iris_status check_apart(const char *what, const void *input, uint64_t input_bytes,
                               const void *output, uint64_t output_bytes)
{
    return iris_overlap(input, input_bytes, output, output_bytes)
               ? iris_fail(IRIS_ERR_ARGUMENT,
                           "the rows overlap %s, which only the halves of this call allow", what)
               : IRIS_OK;
}

static iris_status take_dispatch(iris_context *ctx, const iris_moe *moe, const moe_call *call,
                                 iris_moe_args *args)
{
    args->as_fp8 = moe->sent_fp8;
    if (args->phases & IRIS_SENDS)
        IRIS_TRY(take_tokens(ctx, moe, call->tokens, args));
    if (args->phases & IRIS_RECEIVES)
        IRIS_TRY(take_routed(ctx, moe, call->routed, args));
    const uint64_t element = args->as_fp8 ? 1 : iris_element_bytes(moe->plan.dtype);
    return check_apart("the tokens", args->src, (uint64_t)args->tokens * moe->plan.row_bytes,
                       args->dst, args->dst ? elements_of_rows(moe) * element : 0);
}

static iris_status take_combine(iris_context *ctx, const iris_moe *moe, const moe_call *call,
                                iris_moe_args *args)
{
    const uint64_t element = iris_element_bytes(moe->plan.dtype);
    IRIS_TRY(take_count(moe, call->count, args));
    args->src = call->rows;
    args->dst = call->dst;
    args->weights = call->weights;
    args->handle = (iris_moe_handle *)call->handle;
    if (args->phases & IRIS_SENDS_WEIGHTS)
        IRIS_TRY(check_buffer(ctx, "weights", call->weights, call->count * moe->plan.top_k,
                              sizeof(float)));
    else if (call->weights)
        return iris_fail(IRIS_ERR_ARGUMENT, "the weights have gone ahead, so this call takes none");
    if (args->phases & IRIS_SENDS)
        IRIS_TRY(check_buffer(ctx, "rows", call->rows, elements_of_rows(moe), element));
    if (args->phases & IRIS_RECEIVES)
        IRIS_TRY(check_buffer(ctx, "dst", call->dst, call->count * moe->plan.hidden, element));
    IRIS_TRY(check_buffer(ctx, "handle", call->handle, moe->info.handle_bytes / 4, 4));
    return check_apart("dst", args->src, args->src ? elements_of_rows(moe) * element : 0, args->dst,
                       args->dst ? call->count * moe->plan.row_bytes : 0);
}

/* A call out of turn changes nothing. */
static iris_status check_turn(const iris_moe *moe, const moe_call *call)
{
    const char *name = call->direction == IRIS_DISPATCH ? "dispatch" : "combine";
    const unsigned begun = moe->begun[call->direction];
    if (call->phases == IRIS_RECEIVES)
        return begun & IRIS_SENDS ? IRIS_OK
                                  : iris_fail(IRIS_ERR_ARGUMENT, "no %s has been sent", name);
    if (begun & IRIS_SENDS)
        return iris_fail(IRIS_ERR_ARGUMENT, "the last %s has been sent, but not received", name);
    return begun & call->phases
               ? iris_fail(IRIS_ERR_ARGUMENT,
                           "the weights of the next combine have already been sent")
               : IRIS_OK;
}

static iris_status launch(iris_context *ctx, iris_moe *moe, enum iris_moe_direction direction,
                          iris_moe_args *args, iris_stream stream, bool capturing)
{
    const bool dispatches = direction == IRIS_DISPATCH;
    args->plan = moe->plan;
    args->plan.dev = ctx->device;
    args->streaming = (uint64_t)args->tokens * moe->plan.top_k * moe->plan.row_bytes >=
                      ctx->collectives.streaming_from;
    if (args->phases & IRIS_SENDS)
        iris_count_collective(ctx, dispatches ? IRIS_OPCODE_DISPATCH : IRIS_OPCODE_COMBINE, stream,
                              capturing);
    IRIS_TRY(ctx->driver->backend->launch(ctx->driver,
                                          dispatches ? &iris_dispatch_kernel : &iris_combine_kernel,
                                          iris_moe_shape(ctx, moe->blocks), args, stream));
    moe->begun[direction] = args->phases & IRIS_RECEIVES ? 0 : moe->begun[direction] | args->phases;
    if (dispatches)
        moe->sent_fp8 = args->as_fp8;
    return iris_conclude_launch(ctx, stream, capturing);
}

/* A send that failed here still takes its turn, so that the call fails on the other ranks too. */
static iris_status refuse(iris_context *ctx, iris_moe *moe, enum iris_moe_direction direction,
                          iris_status status, iris_stream stream)
{
    iris_first_error cause = {0};
    iris_error_keep(&cause, status);
    iris_moe_args args = {.phases = (IRIS_SENDS_WEIGHTS | WHOLE) & ~moe->begun[direction],
                          .is_refused = 1};
    if (launch(ctx, moe, direction, &args, stream, false) == IRIS_OK && !stream)
        iris_take_fault(ctx);
    return iris_error_restore(&cause);
}

static iris_status enqueue(iris_context *ctx, iris_moe *moe, moe_call call, iris_stream stream)
{
    iris_moe_args args = {.phases = call.phases};
    bool capturing;
    IRIS_TRY(iris_check_moe(ctx, moe));
    IRIS_TRY(iris_check_not_aborted(&ctx->comm));
    IRIS_TRY(check_turn(moe, &call));
    IRIS_TRY(iris_prepare_launch(ctx, stream, &capturing));
    if (!capturing)
        IRIS_TRY(iris_send_refusals(ctx, stream));
    if (call.direction == IRIS_COMBINE && call.phases & IRIS_SENDS && !moe->begun[IRIS_COMBINE])
        args.phases |= IRIS_SENDS_WEIGHTS;
    iris_status status = iris_take_earlier_fault(ctx, stream);
    if (status == IRIS_OK)
        status = (call.direction == IRIS_DISPATCH ? take_dispatch : take_combine)(ctx, moe, &call,
                                                                                  &args);
    if (status != IRIS_OK)
        return capturing || call.phases == IRIS_RECEIVES
                   ? status
                   : refuse(ctx, moe, call.direction, status, stream);
    IRIS_TRY(launch(ctx, moe, call.direction, &args, stream, capturing));
    return stream ? IRIS_OK : iris_take_fault(ctx);
}

#define ENQUEUE(...) IRIS_STREAM_CALL(enqueue(ctx, moe, (moe_call){__VA_ARGS__}, stream), 0, -1)

iris_status iris_moe_dispatch(iris_context *ctx, iris_moe *moe, const iris_routed *dst,
                              const iris_tokens *src, iris_stream stream)
{
    return ENQUEUE(IRIS_DISPATCH, WHOLE, src, dst);
}

iris_status iris_moe_dispatch_send(iris_context *ctx, iris_moe *moe, const iris_tokens *src,
                                   iris_stream stream)
{
    return ENQUEUE(IRIS_DISPATCH, IRIS_SENDS, src);
}

iris_status iris_moe_dispatch_receive(iris_context *ctx, iris_moe *moe, const iris_routed *dst,
                                      iris_stream stream)
{
    return ENQUEUE(IRIS_DISPATCH, IRIS_RECEIVES, NULL, dst);
}

iris_status iris_moe_combine(iris_context *ctx, iris_moe *moe, void *dst, const void *rows,
                             const float *weights, size_t count, const void *handle,
                             iris_stream stream)
{
    return ENQUEUE(IRIS_COMBINE, WHOLE, .dst = dst, rows, weights, count, handle);
}

iris_status iris_moe_send_weights(iris_context *ctx, iris_moe *moe, const float *weights,
                                  size_t count, const void *handle, iris_stream stream)
{
    return ENQUEUE(IRIS_COMBINE, IRIS_SENDS_WEIGHTS, .weights = weights, count, handle);
}

iris_status iris_moe_combine_send(iris_context *ctx, iris_moe *moe, const void *rows,
                                  const float *weights, size_t count, const void *handle,
                                  iris_stream stream)
{
    return ENQUEUE(IRIS_COMBINE, IRIS_SENDS, .rows = rows, weights, count, handle);
}

iris_status iris_moe_combine_receive(iris_context *ctx, iris_moe *moe, void *dst, size_t count,
                                     const void *handle, iris_stream stream)
{
    return ENQUEUE(IRIS_COMBINE, IRIS_RECEIVES, .dst = dst, .count = count, handle);
}
