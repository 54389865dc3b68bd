/* Communication with the arithmetic around it, in one launch. These are collectives on streams, as
 * in <iris/host/collective.h>. Their types are IRIS_FLOAT32, IRIS_FLOAT16 and IRIS_BFLOAT16, and
 * they compute in float. */
#ifndef IRIS_HOST_FUSED_H
#define IRIS_HOST_FUSED_H

#include <iris/host/stream.h>

/* For each of `rows` rows of `hidden` elements:
 *
 *     summed = iris_all_reduce(src) + residual
 *     normed = summed / sqrt(mean(summed * summed) + epsilon) * weight
 *
 * `weight` is one row, and `residual` may be NULL. The sum over the ranks, `summed` and `normed`
 * are each rounded to the type. A row's bits depend neither on the other rows nor on their number.
 * In place: normed == src, summed == residual, or both. To its peers this is iris_all_reduce(), so
 * the ranks need agree only on what that call takes. */
IRIS_API iris_status iris_all_reduce_rms_norm(iris_context *ctx, void *normed, void *summed,
                                              const void *src, const void *residual,
                                              const void *weight, size_t rows, size_t hidden,
                                              iris_dtype dtype, float epsilon, iris_stream stream);

/* A mixture of experts: buffers for sending tokens to their experts' ranks, and the results back.
 * Experts are dealt to the ranks in consecutive runs. If they do not divide, the first ranks have
 * one more. One serves any number of layers. */
typedef struct iris_moe iris_moe;

#define IRIS_MOE_MAX_TOP_K 32
#define IRIS_FP8_GROUP 128 /* elements that share a scale */

/* Start from IRIS_MOE_OPTIONS_INIT, and set every field. */
typedef struct iris_moe_options {
    size_t size;
    size_t num_experts; /* of all ranks */
    size_t top_k;       /* experts for each token */
    size_t hidden;      /* elements in a token */
    size_t max_tokens;  /* that one rank dispatches in one call */
    iris_dtype dtype;
} iris_moe_options;

#define IRIS_MOE_OPTIONS_INIT                               \
    {                                                       \
        sizeof(iris_moe_options), 0, 0, 0, 0, IRIS_BFLOAT16 \
    }

/* Collective, for all ranks of `ctx`, since it allocates as iris_alloc() does: about
 * 4 * ranks * max_tokens tokens, and across hosts 6. With a `team`, the experts are that team's,
 * and it takes the place of `ctx` in the calls below. Ranks may pass different teams, but the
 * members of one pass the same options. Its context's end also releases it. */
IRIS_API iris_status iris_moe_create(iris_context *ctx, iris_context *team,
                                     const iris_moe_options *options, iris_moe **out);

/* Local, as iris_free() is. NULL is accepted. */
IRIS_API iris_status iris_moe_destroy(iris_context *ctx, iris_moe *moe);

/* Start from IRIS_MOE_INFO_INIT. */
typedef struct iris_moe_info {
    size_t size;
    size_t first_expert, local_experts; /* this rank's */
    size_t capacity;                    /* rows for each expert: max_tokens * ranks */
    size_t handle_bytes;
} iris_moe_info;

#define IRIS_MOE_INFO_INIT                \
    {                                     \
        sizeof(iris_moe_info), 0, 0, 0, 0 \
    }

IRIS_API iris_status iris_moe_get_info(iris_context *ctx, const iris_moe *moe, iris_moe_info *info);

/* What a rank dispatches. Its count may differ from the other ranks', and may be 0. */
typedef struct iris_tokens {
    const void *data; /* [count][hidden] */
    /* [count][top_k]; -1 is none. An expert that a token names twice gets one row. */
    const int64_t *expert_ids;
    size_t count;
    /* Sends them as IRIS_FLOAT8_E4M3, which times its group's scale gives an element. All ranks
     * choose alike, and IRIS_FP8_GROUP must divide `hidden`. */
    int as_fp8;
} iris_tokens;

/* What a rank's experts get. */
typedef struct iris_routed {
    /* [local_experts][capacity][hidden]. An expert's rows are in the order of their ranks, and then
     * of the tokens there. Those past its count are left as they were. */
    void *rows;
    float *scales;   /* only for FP8: [local_experts][capacity][hidden / IRIS_FP8_GROUP] */
    int32_t *counts; /* [local_experts] */
    void *handle;    /* handle_bytes, aligned to 4, which tell a combine the way back */
} iris_routed;

/* A token crosses to a rank once, however many of its experts are there. An id that is no expert's
 * fails the call on all ranks; the counts are then 0, and later calls work. */
IRIS_API iris_status iris_moe_dispatch(iris_context *ctx, iris_moe *moe, const iris_routed *dst,
                                       const iris_tokens *src, iris_stream stream);

/* Token t of `dst` becomes the sum over k of weights[t][k] times the row that its expert k has made
 * of it. `rows` is laid out as the dispatch's, in the type of the options, and `count` is as it was
 * there. All ranks pass their handles of one dispatch, which may be used again.
 *
 * Each rank sums its own experts' rows and rounds that, so a token crosses back once from each. The
 * bits are the same in every run. */
IRIS_API iris_status iris_moe_combine(iris_context *ctx, iris_moe *moe, void *dst, const void *rows,
                                      const float *weights, size_t count, const void *handle,
                                      iris_stream stream);

/* The same in halves, so that other work fits between. One dispatch and one combine of an iris_moe
 * may be under way at a time. After a send, its operands may be changed. A failure on the device
 * shows at the receive. Ranks that send a dispatch where others send a combine, or another
 * collective, find out only at the deadline.
 *
 * Sending a dispatch waits for no peer. Sending a combine waits for the peers' weights, so they may
 * go ahead, at any time after the dispatch while no combine is under way. The combine then takes
 * NULL for them. If sending them fails, so does that combine on the other ranks. */
IRIS_API iris_status iris_moe_dispatch_send(iris_context *ctx, iris_moe *moe,
                                            const iris_tokens *src, iris_stream stream);
IRIS_API iris_status iris_moe_dispatch_receive(iris_context *ctx, iris_moe *moe,
                                               const iris_routed *dst, iris_stream stream);
IRIS_API iris_status iris_moe_send_weights(iris_context *ctx, iris_moe *moe, const float *weights,
                                           size_t count, const void *handle, iris_stream stream);
IRIS_API iris_status iris_moe_combine_send(iris_context *ctx, iris_moe *moe, const void *rows,
                                           const float *weights, size_t count, const void *handle,
                                           iris_stream stream);
IRIS_API iris_status iris_moe_combine_receive(iris_context *ctx, iris_moe *moe, void *dst,
                                              size_t count, const void *handle, iris_stream stream);

#endif
