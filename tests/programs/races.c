/* Kernels that race within one rank, each with its fix: races lanes|warps|blocks|shared [fixed]. */
#include "../../examples/example.h"

#include <iris/kernel.h>

#include <string.h>

typedef struct race_args {
    iris_device dev;
    uint64_t *words;
    int fixed;
} race_args;

IRIS_KERNEL(lanes, race_args, args)
{
    args->words[iris_thread_index()] = 1;
    if (args->fixed)
        iris_sync(IRIS_WARP);
    args->words[64 + iris_thread_index()] = args->words[iris_thread_index() ^ 1];
}

/* A warp's barrier does not order two warps. */
IRIS_KERNEL(warps, race_args, args)
{
    args->words[iris_thread_index()] = 1;
    iris_sync(args->fixed ? IRIS_BLOCK : IRIS_WARP);
    args->words[64 + iris_thread_index()] = args->words[iris_thread_index() ^ 32];
}

/* The second barrier is the one that is often forgotten. */
IRIS_KERNEL(shared, race_args, args)
{
    uint64_t *tile = iris_shared_memory();
    for (uint64_t round = 0; round < 2; round++) {
        tile[iris_thread_index()] = round;
        iris_sync(IRIS_BLOCK);
        args->words[iris_global_index()] += tile[iris_thread_index() ^ 1];
        if (args->fixed)
            iris_sync(IRIS_BLOCK);
    }
}

IRIS_KERNEL(blocks, race_args, args)
{
    if (iris_block_index() == 0) {
        args->words[1] = 1;
        iris_atomic_store(args->dev, args->words, 1, 0);
    } else if (args->fixed ? iris_atomic_load(args->dev, args->words, 0)
                           : iris_atomic_load_explicit(args->dev, args->words, 0, IRIS_RELAXED,
                                                       IRIS_SCOPE_DEVICE)) {
        args->words[2] = args->words[1];
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const iris_kernel *kernel;
        iris_grid grid;
    } cases[] = {{&lanes, {1, 2}}, {&warps, {1, 64}}, {&shared, {40, 4, 64}}, {&blocks, {2, 1}}};
    iris_options options = IRIS_OPTIONS_INIT;
    options.cpu_threads = 1;
    iris_context *ctx;
    TRY(iris_init(0, 1, NULL, NULL, &options, &ctx));
    race_args args = {iris_get_device(ctx), NULL, argc > 2};
    TRY(iris_alloc(ctx, 4096, (void **)&args.words));
    for (size_t i = 0; argc > 1 && i < sizeof cases / sizeof *cases; i++)
        for (int again = 0; again < 2 && strcmp(argv[1], cases[i].kernel->name_) == 0; again++)
            TRY(iris_launch(ctx, cases[i].kernel, cases[i].grid, &args, sizeof args, NULL));
    TRY(iris_finalize(ctx));
    return 0;
}
