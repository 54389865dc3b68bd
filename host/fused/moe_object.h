/* A mixture of experts, as the host knows it. */
#pragma once

#include "host/collective/collective.h"
#include "host/fused/moe.h"

struct iris_moe {
    iris_moe_plan plan;
    iris_moe_info info;
    void *block;
    uint32_t blocks;
    unsigned begun[IRIS_DIRECTIONS]; /* the phases of a call that has yet to be received */
    bool sent_fp8;
};

iris_status iris_check_moe(iris_context *ctx, const iris_moe *moe);

static inline iris_launch_shape iris_moe_shape(const iris_context *ctx, uint32_t blocks)
{
    return (iris_launch_shape){blocks, iris_is_cpu(ctx->driver) ? 1 : IRIS_MOE_THREADS,
                               sizeof(iris_moe_shared)};
}
