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

/* Appends a rank's collective to the thread's error text. */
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
uint32_t iris_plan_hierarchical(iris_context *ctx, enum iris_collective_kind kind, uint64_t piece);
iris_launch_shape iris_hierarchical_shape(const iris_context *ctx, uint32_t blocks);
