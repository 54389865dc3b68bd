/* Each rank computes some tiles of C, and every rank ends up with all of them. Fused, a tile goes
 * to the peers as soon as it is done, while other blocks still compute. */
#include "gemm.h"

#define FOR_EACH_OWN_TILE(tile)                                                             \
    for (uint32_t tile =                                                                    \
             (uint32_t)args->dev.rank + iris_block_index() * (uint32_t)args->dev.num_ranks; \
         tile < TILES; tile += iris_grid_size() * (uint32_t)args->dev.num_ranks)

IRIS_KERNEL(multiply, gemm_args, args)
{
    FOR_EACH_OWN_TILE (tile) {
        const float *result = multiply_tile(args, tile, 0, K);
        for (int peer = 0; peer < args->dev.num_ranks; peer++)
            if (args->fused || peer == args->dev.rank)
                put_tile(args, tile, result, TILE, peer);
    }
}

IRIS_KERNEL(scatter, gemm_args, args)
{
    FOR_EACH_OWN_TILE (tile) {
        for (int peer = 0; peer < args->dev.num_ranks; peer++)
            if (peer != args->dev.rank)
                put_tile(args, tile, corner_of(args, tile), N, peer);
    }
}

#if IRIS_TARGET_CPU
static int step(iris_context *ctx, const gemm_args *args, iris_stream stream)
{
    const iris_grid grid = {.shared_bytes = TILE_BYTES};
    TRY(iris_launch(ctx, &multiply, grid, args, sizeof *args, stream));
    if (!args->fused)
        TRY(iris_launch(ctx, &scatter, grid, args, sizeof *args, stream));
    TRY(iris_stream_barrier(ctx, stream));
    return 0;
}

static int rank_main(iris_context *ctx, void *user)
{
    (void)user;
    TRY(iris_kernel_load(ctx, &multiply));
    TRY(iris_kernel_load(ctx, &scatter));
    return compare_forms(ctx, (gemm_args){iris_get_device(ctx)}, step);
}

int main(int argc, char **argv)
{
    return example_main(argc, argv, rank_main);
}
#endif
