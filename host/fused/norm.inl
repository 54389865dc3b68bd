/* The RMS norm that follows an all-reduce in its launch. Every rank has all rows by then and norms
 * them itself, so nothing more crosses a link. Included by both kernels for collectives. */
#pragma once

#include "../collective/kernels/call.inl"
#include "packs.inl"

/* Gives every thread the sum of all threads' values, added in an order that is always the same. */
IRIS_FUNCTION float sum_of_block(thread_place me, float value)
{
    float *partial = me.shared->partial, *second = partial + IRIS_COLLECTIVE_GPU_THREADS, total = 0;
    partial[me.lane] = value;
    sync_block(me);
    if (me.lane < IRIS_SECOND_SUMS) {
        for (uint32_t lane = me.lane; lane < me.lanes; lane += IRIS_SECOND_SUMS)
            total += partial[lane];
        second[me.lane] = total;
    }
    sync_block(me);
    total = 0;
    for (uint32_t lane = 0; lane < IRIS_SECOND_SUMS; lane++)
        total += second[lane];
    return total;
}

/* These two work on the thread's packs of the row at `start`. The first gives their squares. */
IRIS_FUNCTION float add_residual(const call_args *args, thread_place me, uint64_t start,
                                 iris_dtype dtype)
{
    const iris_norm *norm = &args->norm;
    const uint64_t bytes = norm->hidden * bytes_in(dtype);
    float squares = 0;
    IRIS_NO_UNROLL_
    for (uint64_t at = 16 * me.lane; at < bytes; at += 16 * me.lanes) {
        iris_vec16 summed = load_of_row(args->dst + start, at, bytes);
        if (norm->residual) {
            const iris_vec16 residual = load_of_row(norm->residual + start, at, bytes);
            iris_vec16 both = {0, 0};
            FOR_EACH_IN_PACK (e, dtype)
                set_element(&both, e, element_of(summed, e, dtype) + element_of(residual, e, dtype),
                            dtype);
            summed = both;
        }
        store_in_row(norm->summed + start, at, bytes, summed);
        FOR_EACH_IN_PACK (e, dtype)
            squares += product(element_of(summed, e, dtype), element_of(summed, e, dtype));
    }
    return squares;
}

IRIS_FUNCTION void scale_row(const call_args *args, thread_place me, uint64_t start, float factor,
                             iris_dtype dtype)
{
    const iris_norm *norm = &args->norm;
    const uint64_t bytes = norm->hidden * bytes_in(dtype);
    IRIS_NO_UNROLL_
    for (uint64_t at = 16 * me.lane; at < bytes; at += 16 * me.lanes) {
        const iris_vec16 summed = load_of_row(norm->summed + start, at, bytes),
                         weight = load_of_row(norm->weight, at, bytes);
        iris_vec16 normed = {0, 0};
        FOR_EACH_IN_PACK (e, dtype)
            set_element(&normed, e,
                        element_of(summed, e, dtype) * factor * element_of(weight, e, dtype),
                        dtype);
        store_in_row(args->dst + start, at, bytes, normed);
    }
}

/* A row is made by several blocks, and peers may read it until all of those have ended the call. */
IRIS_FUNCTION uint32_t await_other_blocks(const call_args *args, thread_place me)
{
    uint64_t *count = &args->state->reduced_blocks;
    if (args->streaming)
        iris_streaming_fence();
    sync_block(me);
    if (me.blocks == 1)
        return 0;
    if (me.lane == 0) {
        iris_rmw64_(IRIS_RMW_ADD_, count, 1, IRIS_RELEASE, IRIS_SCOPE_DEVICE);
        me.shared->failure =
            finding_of(iris_await_(&args->dev, IRIS_SITE_("a collective"), count, 1, IRIS_CMP_GE,
                                   me.blocks, NULL, args->dev.rank));
    }
    sync_block(me);
    return me.shared->failure;
}

#if IRIS_TARGET_CPU
__attribute__((noinline)) static
#else
IRIS_FUNCTION
#endif
    uint32_t
    norm_rows(const call_args *args, thread_place me)
{
    const iris_norm *norm = &args->norm;
    const uint32_t found = await_other_blocks(args, me);
    IRIS_NO_UNROLL_
    for (uint64_t row = me.block; row < norm->rows && !found; row += me.blocks) {
        const uint64_t start = row * norm->hidden * bytes_in(norm->dtype);
#if IRIS_TARGET_CPU
        if (me.lanes == 1) {
            iris_norm_row_alone(norm, args->dst, start);
            continue;
        }
#endif
        const float squares =
            sum_of_block(me, WITH_TYPE(norm->dtype, add_residual, args, me, start));
        const float factor = inverse_root_of_mean(squares, norm);
        WITH_TYPE(norm->dtype, scale_row, args, me, start, factor);
    }
    return found;
}
