/* What the collectives offer to the rest of the host API. */
#pragma once

#include "host/context.h"

static inline bool iris_spans_domains(const iris_context *ctx)
{
    return ctx->layout.domains > 1;
}

/* A context's collectives run one at a time. Call these around whatever enqueues some, outside a
 * capture. */
iris_status iris_follow_last_collective(iris_context *ctx, iris_stream stream);
iris_status iris_mark_last_collective(iris_context *ctx, iris_stream stream);

/* The steps around the launch of a collective. */
iris_status iris_prepare_launch(iris_context *ctx, iris_stream stream, bool *capturing);
iris_status iris_conclude_launch(iris_context *ctx, iris_stream stream, bool capturing);

static inline void iris_count_collective(iris_context *ctx, unsigned opcode, iris_stream stream,
                                         bool capturing)
{
    if (!capturing)
        iris_count_enqueued(&ctx->comm, 1, opcode);
    else if (stream == atomic_load(&ctx->collectives.counted_stream))
        ctx->collectives.captured++;
    else
        ctx->comm.count_is_unsure = true;
}

/* Refusing a call over an earlier mismatch would cause the next mismatch, on the other ranks. */
static inline iris_status iris_take_earlier_fault(iris_context *ctx, iris_stream stream)
{
    return !stream || iris_has_fault_other_than_mismatch(ctx) ? iris_take_fault(ctx) : IRIS_OK;
}

/* A call, as the program made it. */
typedef struct iris_collective {
    enum iris_collective_kind kind;
    char *dst;
    const char *src;
    size_t count; /* elements in a piece; bytes unless it is a reduction */
    iris_dtype dtype;
    iris_op op;
    int root;
    const size_t *dst_counts, *src_counts; /* of an uneven call; NULL where all pieces are one */
    const iris_norm *norm;                 /* NULL, or what follows an all-reduce in its launch */
} iris_collective;

/* What checking a call has worked out. */
typedef struct iris_extents {
    uint64_t piece; /* of an uneven call, the largest */
    uint64_t src_bytes, dst_bytes, element;
    uint64_t own_at; /* where this rank's piece is in the longer buffer */
} iris_extents;

iris_status iris_enqueue_collective(iris_context *ctx, const iris_collective *call,
                                    iris_stream stream);

/* operands.c: checks a call, and fills in the arguments that do not depend on its path. */
iris_status iris_take_operands(iris_context *ctx, const iris_collective *call, iris_extents *out);

/* Gives a buffer's offset in the heap, or IRIS_NOT_DIRECT. */
iris_status iris_examine_buffer(iris_context *ctx, const char *what, const char *buffer,
                                uint64_t bytes, uint64_t element, uint64_t *offset);

static inline bool iris_overlap(const void *a, uint64_t a_bytes, const void *b, uint64_t b_bytes)
{
    const uintptr_t apart = (uintptr_t)a - (uintptr_t)b;
    return a_bytes && b_bytes && (apart < b_bytes || 0 - apart < a_bytes);
}

/* uneven.c */
iris_status iris_measure_uneven(iris_context *ctx, const iris_collective *call, iris_extents *out);
uint64_t iris_hash_counts(const size_t *counts, int ranks);

/* Across domains: moves the pieces, if the collective just enqueued finds that the counts fit. */
iris_status iris_exchange_pieces(iris_context *ctx, const iris_collective *call,
                                 iris_stream stream);

/* types.c */
iris_status iris_choose_reducer(iris_dtype dtype, iris_op op, int ranks, iris_reducer *out);
uint64_t iris_element_bytes(iris_dtype dtype); /* 0 if it is none */

/* Of the fused operations. */
iris_status iris_check_row_type(iris_dtype dtype);

/* What the calling thread has named with iris_set_element_type(), and a reduction's counterpart. */
int iris_element_code(const iris_context *ctx);

static inline int iris_reduction_code(iris_dtype dtype, iris_op op)
{
    return (int)(op - IRIS_SUM) * 16 + (int)(dtype - IRIS_INT32);
}

/* These append to the thread's error text. */
void iris_describe_element(int code);
void iris_describe_collective(int rank, uint64_t signature);

iris_status iris_send_refusals(iris_context *ctx, iris_stream stream);

/* Start-up: loading the library's kernels, so that none is loaded behind a kernel that waits for
 * it; and filling in ctx->collectives. */
iris_status iris_load_library_kernels(iris_context *ctx, uint32_t *collective_blocks);
iris_status iris_plan_collectives(iris_context *ctx);

static inline iris_launch_shape iris_collective_shape(const iris_context *ctx, uint32_t blocks)
{
    return (iris_launch_shape){blocks, iris_is_cpu(ctx->driver) ? 1 : IRIS_COLLECTIVE_GPU_THREADS,
                               sizeof(iris_collective_shared)};
}

iris_status iris_prepare_hierarchical(iris_context *ctx);

/* Plans the call whose signature is set, and returns its blocks. */
uint32_t iris_plan_hierarchical(iris_context *ctx, uint64_t piece, uint64_t keep_begin,
                                uint64_t keep_end);
iris_launch_shape iris_hierarchical_shape(const iris_context *ctx, uint32_t blocks);
