/* Jacobi iteration on a ring of rows, divided among the ranks. Each step, a rank sends its first
 * and last row into its neighbours' halos. There is no barrier: the signals carry the step's
 * number, and the two grids take turns, so a neighbour that is a step ahead writes the one that is
 * not in use. */
#include <iris/kernel.h>

#define ROWS 16 /* of each rank */
#define COLUMNS 128
#define STEPS 30

typedef float row[COLUMNS];

typedef struct {
    iris_device dev;
    row *from, *to; /* ROWS + 2 rows: the first and the last are halos */
    uint64_t *arrived;
    uint64_t step;
} jacobi_args;

IRIS_FUNCTION float relaxed(const float *above, const float *here, const float *below,
                            size_t column)
{
    return 0.25F * (above[column] + below[column] + here[(column + 1) % COLUMNS] +
                    here[(column + COLUMNS - 1) % COLUMNS]);
}

IRIS_KERNEL(relax, jacobi_args, args)
{
    for (size_t i = iris_global_index(); i < ROWS * COLUMNS; i += iris_global_size()) {
        const size_t r = i / COLUMNS + 1;
        args->to[r][i % COLUMNS] =
            relaxed(args->from[r - 1], args->from[r], args->from[r + 1], i % COLUMNS);
    }
}

IRIS_KERNEL(swap_halos, jacobi_args, args)
{
    const int ranks = args->dev.num_ranks;
    const int up = (args->dev.rank + ranks - 1) % ranks, down = (args->dev.rank + 1) % ranks;
    iris_put_signal(args->dev, args->to[ROWS + 1], args->to[1], sizeof(row), &args->arrived[0],
                    args->step, IRIS_SIGNAL_SET, up, IRIS_BLOCK);
    iris_put_signal(args->dev, args->to[0], args->to[ROWS], sizeof(row), &args->arrived[1],
                    args->step, IRIS_SIGNAL_SET, down, IRIS_BLOCK);
    if (iris_thread_index() == 0)
        iris_wait_all(args->dev, args->arrived, 2, IRIS_CMP_GE, args->step);
}

#if IRIS_TARGET_CPU
#include "example.h"

static float start_value(int r, size_t column)
{
    return (float)((size_t)r * 37 % 11 + column % 7);
}

/* Solves the whole problem on the host. */
static size_t count_wrong(row *found, int rank, int rows)
{
    row grids[2][8 * ROWS];
    size_t wrong = 0;
    for (int step = 0; step <= STEPS; step++) {
        row *from = grids[(step + 1) % 2];
        for (int r = 0; r < rows; r++)
            for (size_t c = 0; c < COLUMNS; c++)
                grids[step % 2][r][c] =
                    step ? relaxed(from[(r + rows - 1) % rows], from[r], from[(r + 1) % rows], c)
                         : start_value(r, c);
    }
    for (int r = 0; r < ROWS && rank * ROWS + r < rows; r++)
        for (size_t c = 0; c < COLUMNS; c++)
            wrong += found[r + 1][c] != grids[STEPS % 2][rank * ROWS + r][c];
    return wrong;
}

static int rank_main(iris_context *ctx, void *user)
{
    const int rank = iris_rank(ctx), rows = ROWS * iris_num_ranks(ctx);
    jacobi_args args = {iris_get_device(ctx)};
    row grid[ROWS + 2];
    iris_stream stream;
    (void)user;
    for (int r = 0; r < ROWS + 2; r++)
        for (size_t c = 0; c < COLUMNS; c++)
            grid[r][c] = start_value((rank * ROWS + r - 1 + rows) % rows, c);
    TRY(iris_kernel_load(ctx, &relax));
    TRY(iris_kernel_load(ctx, &swap_halos));
    TRY(iris_stream_create(ctx, &stream));
    TRY(iris_alloc(ctx, sizeof grid, (void **)&args.from));
    TRY(iris_write(ctx, args.from, grid, sizeof grid, rank, NULL));
    TRY(iris_alloc(ctx, sizeof grid, (void **)&args.to));
    TRY(iris_alloc(ctx, 2 * sizeof(uint64_t), (void **)&args.arrived));

    for (args.step = 1; args.step <= STEPS; args.step++) {
        TRY(iris_launch(ctx, &relax, (iris_grid){0}, &args, sizeof args, stream));
        TRY(iris_launch(ctx, &swap_halos, (iris_grid){.blocks = 1}, &args, sizeof args, stream));
        row *newest = args.to;
        args.to = args.from;
        args.from = newest;
    }
    TRY(iris_stream_sync(ctx, stream));
    TRY(iris_read(ctx, grid, args.from, sizeof grid, rank, NULL));
    return example_verdict(ctx, count_wrong(grid, rank, rows));
}

int main(int argc, char **argv)
{
    return example_main(argc, argv, rank_main);
}
#endif
