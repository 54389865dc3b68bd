/* Each rank multiplies over a part of K, and the partial results are summed. Fused, a partial tile
 * goes to the tile's owner as soon as it is done, and the owner sends the sum to all. */
#include "gemm.h"

IRIS_FUNCTION float *inbox_of(const gemm_args *args, uint32_t tile, int sender)
{
    return args->inbox +
           ((size_t)tile * (size_t)args->dev.num_ranks + (size_t)sender) * TILE * TILE;
}

/* Ends a range on the timeline of IRIS_TRACE, and begins the next. */
IRIS_FUNCTION uint64_t mark(const gemm_args *args, uint64_t began, const char *name)
{
    if (iris_thread_index() == 0)
        iris_trace_end(args->dev, began, name);
    return iris_trace_begin(args->dev);
}

IRIS_FUNCTION void sum_and_share(const gemm_args *args, uint32_t tile)
{
    const int ranks = args->dev.num_ranks;
    float *sums = (float *)iris_shared_memory();
    uint64_t began = iris_trace_begin(args->dev);
    if (iris_thread_index() == 0)
        iris_wait_all(args->dev, &args->arrived[tile * (uint32_t)ranks], (size_t)ranks, IRIS_CMP_EQ,
                      args->round);
    iris_sync(IRIS_BLOCK);
    began = mark(args, began, "wait");
    for (uint32_t i = iris_thread_index(); i < TILE * TILE; i += iris_block_size()) {
        sums[i] = 0;
        for (int sender = 0; sender < ranks; sender++)
            sums[i] += inbox_of(args, tile, sender)[i];
    }
    for (int peer = 0; peer < ranks; peer++)
        put_tile(args, tile, sums, TILE, peer);
    mark(args, began, "sum and send");
}

/* A block sends all of its tiles before it waits for any, and the grid is resident: no deadlock. */
IRIS_KERNEL(multiply, gemm_args, args)
{
    const int rank = args->dev.rank, ranks = args->dev.num_ranks;
    for (uint32_t tile = iris_block_index(); tile < TILES; tile += iris_grid_size()) {
        uint64_t began = iris_trace_begin(args->dev);
        const float *partial = multiply_tile(args, tile, K * rank / ranks, K * (rank + 1) / ranks);
        began = mark(args, began, "multiply");
        if (args->fused)
            iris_put_signal(args->dev, inbox_of(args, tile, rank), partial, TILE_BYTES,
                            &args->arrived[(int)tile * ranks + rank], args->round, IRIS_SIGNAL_SET,
                            (int)tile % ranks, IRIS_BLOCK);
        else
            put_tile(args, tile, partial, TILE, rank);
        mark(args, began, args->fused ? "send" : "store");
    }
    for (uint32_t tile = iris_block_index(); args->fused && tile < TILES; tile += iris_grid_size())
        if ((int)tile % ranks == rank)
            sum_and_share(args, tile);
}

#if IRIS_TARGET_CPU
static int step(iris_context *ctx, const gemm_args *args, iris_stream stream)
{
    iris_grid grid = {.shared_bytes = TILE_BYTES};
    TRY(iris_get_resident_blocks(ctx, &multiply, grid, &grid.blocks));
    TRY(iris_launch(ctx, &multiply, grid, args, sizeof *args, stream));
    if (args->fused)
        TRY(iris_stream_barrier(ctx, stream));
    else
        TRY(iris_all_reduce(ctx, args->m->c, args->m->c, M * N, IRIS_FLOAT32, IRIS_SUM, stream));
    return 0;
}

static int rank_main(iris_context *ctx, void *user)
{
    const size_t slots = TILES * (size_t)iris_num_ranks(ctx);
    gemm_args args = {iris_get_device(ctx)};
    (void)user;
    TRY(iris_kernel_load(ctx, &multiply));
    TRY(iris_alloc(ctx, slots * TILE_BYTES, (void **)&args.inbox));
    TRY(iris_alloc(ctx, slots * sizeof(uint64_t), (void **)&args.arrived));
    return compare_forms(ctx, args, step);
}

int main(int argc, char **argv)
{
    return example_main(argc, argv, rank_main);
}
#endif
