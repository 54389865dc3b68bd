/* The key exchange of ISx, a bucket sort. Each rank has random keys, and each is to get those of
 * one range. A sender claims room in the receiver's inbox with a fetch-add, and puts its bucket
 * there. Nothing in it knows which ranks are on other hosts. */
#include <iris/kernel.h>

#define KEYS 2048 /* of each rank */
#define RANGE 512 /* of the keys that each rank gets */
#define MOST_RANKS 8

typedef struct {
    uint32_t buckets[MOST_RANKS][KEYS], sizes[MOST_RANKS];
    uint32_t inbox[MOST_RANKS * KEYS], received;
    uint32_t counts[RANGE];
} sorter;

typedef struct {
    iris_device dev;
    sorter *sorter;
} sort_args;

IRIS_FUNCTION uint32_t key_of(int rank, uint32_t index, int ranks)
{
    const uint64_t mixed = ((uint64_t)rank * KEYS + index + 1) * 0x9e3779b97f4a7c15;
    return (uint32_t)((mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9 >> 40) % (RANGE * (uint32_t)ranks);
}

IRIS_KERNEL(fill_buckets, sort_args, args)
{
    for (uint32_t i = (uint32_t)iris_global_index(); i < KEYS; i += (uint32_t)iris_global_size()) {
        const uint32_t key = key_of(args->dev.rank, i, args->dev.num_ranks);
        const uint32_t place =
            iris_atomic_add_explicit(args->dev, &args->sorter->sizes[key / RANGE], 1,
                                     args->dev.rank, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
        args->sorter->buckets[key / RANGE][place] = key;
    }
}

/* One block for each receiver. */
IRIS_KERNEL(send_buckets, sort_args, args)
{
    const int peer = (int)iris_block_index();
    const uint32_t size = args->sorter->sizes[peer];
    uint32_t *start = (uint32_t *)iris_shared_memory();
    if (iris_thread_index() == 0)
        *start = iris_atomic_add(args->dev, &args->sorter->received, size, peer);
    iris_sync(IRIS_BLOCK);
    iris_put(args->dev, &args->sorter->inbox[*start], args->sorter->buckets[peer],
             size * sizeof(uint32_t), peer, IRIS_BLOCK);
}

IRIS_KERNEL(count_keys, sort_args, args)
{
    for (size_t i = iris_global_index(); i < args->sorter->received; i += iris_global_size())
        iris_atomic_add_explicit(args->dev, &args->sorter->counts[args->sorter->inbox[i] % RANGE],
                                 1, args->dev.rank, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
}

#if IRIS_TARGET_CPU
#include "example.h"

static int rank_main(iris_context *ctx, void *user)
{
    const int rank = iris_rank(ctx), ranks = iris_num_ranks(ctx);
    const iris_grid grid = {.blocks = (uint32_t)ranks, .threads = 64, .shared_bytes = 16};
    sort_args args = {iris_get_device(ctx), NULL};
    uint32_t counts[RANGE];
    (void)user;
    TRY(iris_kernel_load(ctx, &fill_buckets));
    TRY(iris_kernel_load(ctx, &send_buckets));
    TRY(iris_alloc(ctx, sizeof(sorter), (void **)&args.sorter));
    TRY(iris_launch(ctx, &fill_buckets, grid, &args, sizeof args, NULL));
    TRY(iris_launch(ctx, &send_buckets, grid, &args, sizeof args, NULL));
    TRY(iris_barrier(ctx));
    TRY(iris_launch(ctx, &count_keys, grid, &args, sizeof args, NULL));
    TRY(iris_read(ctx, counts, args.sorter->counts, sizeof counts, rank, NULL));

    size_t wrong = 0;
    for (uint32_t i = 0; i < (uint32_t)ranks * KEYS; i++) {
        const uint32_t key = key_of((int)(i / KEYS), i % KEYS, ranks);
        counts[key % RANGE] -= key / RANGE == (uint32_t)rank;
    }
    for (uint32_t i = 0; i < RANGE; i++)
        wrong += counts[i] != 0;
    return example_verdict(ctx, wrong);
}

int main(int argc, char **argv)
{
    return example_main(argc, argv, rank_main);
}
#endif
