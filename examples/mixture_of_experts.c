/* Each rank has tokens and one expert. Tokens go to the experts that the router chose, and come
 * back transformed. No rank knows ahead how many it will get: the count travels in the signal. */
#include <iris/kernel.h>

#define RANKS 8
#define MOST_TOKENS 80
#define HIDDEN 64

typedef float token[HIDDEN];

typedef struct {
    token input[MOST_TOKENS], output[MOST_TOKENS];
    token received[RANKS][MOST_TOKENS]; /* by sender, packed */
    token returned[RANKS][MOST_TOKENS]; /* by expert, in the same order */
    uint64_t received_count[RANKS];     /* one more than the count, since zero means "not yet" */
    uint64_t has_returned[RANKS];
} layer;

typedef struct {
    iris_device dev;
    layer *layer;
    int tokens;
} layer_args;

/* Low experts are popular, and the last may get nothing at all. */
IRIS_FUNCTION int route(int rank, int index, int experts)
{
    const int draw = (index * 29 + rank * 11) % 31;
    return draw * draw * experts / 1200;
}

/* Block e serves expert e. */
IRIS_KERNEL(dispatch, layer_args, args)
{
    const int expert = (int)iris_block_index(), rank = args->dev.rank;
    uint64_t count = 0;
    for (int i = 0; i < args->tokens; i++)
        if (route(rank, i, args->dev.num_ranks) == expert)
            iris_put_nbi(args->dev, args->layer->received[rank][count++], args->layer->input[i],
                         sizeof(token), expert, IRIS_BLOCK);
    if (iris_thread_index() == 0 && iris_quiet(args->dev) == IRIS_OK)
        iris_signal(args->dev, &args->layer->received_count[rank], count + 1, IRIS_SIGNAL_SET,
                    expert);
}

/* Block s serves sender s. */
IRIS_KERNEL(run_expert, layer_args, args)
{
    const int sender = (int)iris_block_index(), rank = args->dev.rank;
    uint64_t *signal = &args->layer->received_count[sender];
    token *tokens = args->layer->received[sender];
    size_t *count = (size_t *)iris_shared_memory();
    if (iris_thread_index() == 0)
        *count = iris_wait_until(args->dev, signal, IRIS_CMP_GT, 0) == IRIS_OK ? *signal - 1 : 0;
    iris_sync(IRIS_BLOCK);
    for (size_t i = iris_thread_index(); i < *count * HIDDEN; i += iris_block_size())
        tokens[i / HIDDEN][i % HIDDEN] *= (float)(rank + 2);
    iris_put_signal(args->dev, args->layer->returned[rank], tokens, *count * sizeof(token),
                    &args->layer->has_returned[rank], 1, IRIS_SIGNAL_SET, sender, IRIS_BLOCK);
}

IRIS_KERNEL(combine, layer_args, args)
{
    const int expert = (int)iris_block_index();
    if (iris_thread_index() == 0)
        iris_wait_until(args->dev, &args->layer->has_returned[expert], IRIS_CMP_EQ, 1);
    iris_sync(IRIS_BLOCK);
    for (int i = 0, place = 0; i < args->tokens; i++) {
        if (route(args->dev.rank, i, args->dev.num_ranks) != expert)
            continue;
        for (uint32_t h = iris_thread_index(); h < HIDDEN; h += iris_block_size())
            args->layer->output[i][h] =
                args->layer->input[i][h] + args->layer->returned[expert][place][h];
        place++;
    }
}

#if IRIS_TARGET_CPU
#include "example.h"

static int rank_main(iris_context *ctx, void *user)
{
    const iris_kernel *const stages[] = {&dispatch, &run_expert, &combine};
    const int rank = iris_rank(ctx), ranks = iris_num_ranks(ctx);
    const iris_grid grid = {(uint32_t)ranks, 32, sizeof(size_t)};
    layer_args args = {iris_get_device(ctx), NULL, MOST_TOKENS - 9 * rank};
    token input[MOST_TOKENS], output[MOST_TOKENS];
    (void)user;
    for (int i = 0; i < MOST_TOKENS * HIDDEN; i++)
        input[i / HIDDEN][i % HIDDEN] = (float)(rank * 10000 + i);
    for (int stage = 0; stage < 3; stage++)
        TRY(iris_kernel_load(ctx, stages[stage]));
    TRY(iris_alloc(ctx, sizeof(layer), (void **)&args.layer));
    TRY(iris_write(ctx, args.layer->input, input, sizeof input, rank, NULL));
    for (int stage = 0; stage < 3; stage++)
        TRY(iris_launch(ctx, stages[stage], grid, &args, sizeof args, NULL));
    TRY(iris_read(ctx, output, args.layer->output, sizeof output, rank, NULL));

    size_t wrong = 0;
    for (int i = 0; i < args.tokens; i++)
        for (int h = 0; h < HIDDEN; h++)
            wrong += output[i][h] != input[i][h] * (float)(route(rank, i, ranks) + 3);
    return example_verdict(ctx, wrong);
}

int main(int argc, char **argv)
{
    return example_main(argc, argv, rank_main);
}
#endif
