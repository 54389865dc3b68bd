/* Launching portable kernels. */
#include "host/context.h"

static iris_status shape_of(const iris_context *ctx, const iris_kernel *kernel, iris_grid grid,
                            iris_launch_shape *out)
{
    IRIS_TRY(iris_check_alive(ctx));
    IRIS_NEED(kernel);
    if (kernel->layout_ != IRIS_KERNEL_LAYOUT_)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "%p is not a kernel from IRIS_KERNEL, or is newer than Iris " IRIS_VERSION,
                         (const void *)kernel);
    if (grid.blocks > INT32_MAX)
        return iris_fail(
            IRIS_ERR_ARGUMENT,
            "%u blocks are more than the %d of a grid; let fewer blocks stride over the work",
            grid.blocks, INT32_MAX);
    if (grid.threads > IRIS_MAX_THREADS)
        return iris_fail(IRIS_ERR_ARGUMENT, "%u threads are more than the %d of a block",
                         grid.threads, IRIS_MAX_THREADS);
    if (grid.shared_bytes > IRIS_MAX_SHARED_BYTES)
        return iris_fail(IRIS_ERR_ARGUMENT, "%u shared bytes are more than the %d of a block",
                         grid.shared_bytes, IRIS_MAX_SHARED_BYTES);
    *out = (iris_launch_shape){grid.blocks,
                               grid.threads ? grid.threads : ctx->driver->backend->default_threads,
                               grid.shared_bytes};
    return IRIS_OK;
}

static iris_status launch(iris_context *ctx, const iris_kernel *kernel, iris_grid grid,
                          const void *args, size_t args_size, iris_stream stream)
{
    iris_launch_shape shape;
    uint32_t resident;
    IRIS_TRY(shape_of(ctx, kernel, grid, &shape));
    IRIS_NEED(args);
    if (args_size != kernel->args_size_)
        return iris_fail(IRIS_ERR_ARGUMENT, "kernel %s takes %u bytes of arguments, not %zu",
                         kernel->name_, kernel->args_size_, args_size);
    if (args_size > IRIS_MAX_ARGS_BYTES)
        return iris_fail(
            IRIS_ERR_ARGUMENT,
            "kernel %s has %zu bytes of arguments, and the most is %d; pass large data by pointer",
            kernel->name_, args_size, IRIS_MAX_ARGS_BYTES);
    IRIS_TRY(iris_begin_work(ctx, stream));
    if (shape.blocks == 0)
        IRIS_TRY(
            ctx->driver->backend->occupancy(ctx->driver, kernel, shape, &shape.blocks, &resident));
    IRIS_TRY(ctx->driver->backend->launch(ctx->driver, kernel, shape, args, stream));
    return stream ? IRIS_OK : iris_conclude_work(ctx);
}

iris_status iris_launch(iris_context *ctx, const iris_kernel *kernel, iris_grid grid,
                        const void *args, size_t args_size, iris_stream stream)
{
    return IRIS_CALL_AS(launch(ctx, kernel, grid, args, args_size, stream), stream, 0, -1,
                        kernel && kernel->layout_ == IRIS_KERNEL_LAYOUT_ ? kernel->name_ : NULL);
}

static iris_status count_resident(iris_context *ctx, const iris_kernel *kernel, iris_grid grid,
                                  uint32_t *blocks)
{
    iris_launch_shape shape;
    uint32_t filling;
    grid.blocks = 0;
    IRIS_TRY(shape_of(ctx, kernel, grid, &shape));
    IRIS_NEED(blocks);
    return ctx->driver->backend->occupancy(ctx->driver, kernel, shape, &filling, blocks);
}

iris_status iris_kernel_load(iris_context *ctx, const iris_kernel *kernel)
{
    uint32_t blocks;
    return iris_report(ctx, __func__,
                       count_resident(ctx, kernel, (iris_grid){.threads = 1}, &blocks));
}

iris_status iris_get_resident_blocks(iris_context *ctx, const iris_kernel *kernel, iris_grid grid,
                                     uint32_t *blocks)
{
    return iris_report(ctx, __func__, count_resident(ctx, kernel, grid, blocks));
}
