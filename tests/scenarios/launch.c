#include <iris/kernel.h>

typedef struct launch_args {
    iris_device dev;
    uint64_t *out;
    uint64_t count;
} launch_args;

IRIS_KERNEL(count_visits, launch_args, args)
{
    for (size_t i = iris_global_index(); i < args->count; i += iris_global_size())
        args->out[i] +=
            ((uint64_t)iris_grid_size() << 48) + ((uint64_t)iris_block_size() << 32) + i;
}

/* Passes values to the next thread of the warp, then to the next of the block, three times. */
IRIS_KERNEL(rotate, launch_args, args)
{
    uint64_t *slots = (uint64_t *)iris_shared_memory();
    const uint32_t thread = iris_thread_index(), lane = iris_group_index(IRIS_WARP);
    uint64_t wrong = 0;
    for (uint64_t round = 1; round <= 3; round++) {
        const uint64_t tag = round << 32 | (uint64_t)iris_block_index() << 16;
        const uint32_t in_warp = thread - lane + (lane + 1) % iris_group_size(IRIS_WARP);
        const uint32_t in_block = (thread + 1) % iris_block_size();
        slots[thread] = tag + thread;
        iris_sync(IRIS_WARP);
        wrong += slots[in_warp] != tag + in_warp;
        iris_sync(IRIS_BLOCK);
        wrong += slots[in_block] != tag + in_block;
        iris_sync(IRIS_BLOCK);
    }
    args->out[iris_global_index()] = wrong ? 0 : iris_warp_size();
}

/* Each block waits for the one after it, so all must be resident. */
IRIS_KERNEL(wait_for_successor, launch_args, args)
{
    const uint32_t block = iris_block_index();
    if (iris_thread_index() == 0) {
        uint64_t later = 0;
        while (block + 1 < iris_grid_size() && !later)
            later = iris_atomic_load(args->dev, &args->out[block + 1], args->dev.rank);
        iris_atomic_store(args->dev, &args->out[block], later + 1, args->dev.rank);
    }
    iris_sync(IRIS_BLOCK);
}

#if IRIS_TARGET_CPU

#include "scenario.h"

#include <stdlib.h>

IRIS_KERNEL(mix_barriers, launch_args, args)
{
    iris_sync(iris_thread_index() % 2 ? IRIS_WARP : IRIS_BLOCK);
}

static uint64_t *run_and_fetch(const world *w, const iris_kernel *kernel, iris_grid grid,
                               size_t count)
{
    const launch_args args = {w->dev, allocate(w, 8 * count), count};
    uint64_t *found = malloc(8 * count);
    LAUNCH(w, *kernel, grid, args, NULL);
    OK(iris_read(w->ctx, found, args.out, 8 * count, w->rank, NULL));
    OK(iris_free(w->ctx, args.out));
    return found;
}

static void check_visits(const world *w, uint32_t most_threads)
{
    static const iris_grid grids[] = {{0, 0},  {1, 1},   {1000, 1}, {7, 0},
                                      {0, 64}, {35, 33}, {2, 1024}};
    for (size_t g = 0; g < COUNT_OF(grids) && grids[g].threads <= most_threads; g++) {
        uint64_t *found = run_and_fetch(w, &count_visits, grids[g], 5003);
        const uint64_t blocks = found[0] >> 48, threads = found[0] >> 32 & 0xffff;
        CHECK(blocks && (blocks == grids[g].blocks || !grids[g].blocks));
        CHECK(threads == (grids[g].threads ? grids[g].threads : own_info(w).gpu < 0 ? 1 : 256));
        for (size_t i = 0; i < 5003; i++)
            CHECK(found[i] == found[0] + i);
        free(found);
    }
    CHECK(iris_block_size() == 1 && iris_block_index() == 0 && iris_grid_size() == 1);
}

void every_thread_of_every_block_runs_once(world *w)
{
    check_visits(w, 1024);
}

void barriers_order_shared_memory(world *w)
{
    static const uint32_t sizes[] = {1, 2, 31, 32, 70, 256};
    const char *asked = getenv("IRIS_CPU_WARP_SIZE");
    const bool must_be_wide = asked && strcmp(asked, "64") == 0 && own_info(w).gpu < 0;
    for (size_t s = 0; s < COUNT_OF(sizes); s++) {
        uint64_t *found =
            run_and_fetch(w, &rotate, (iris_grid){5, sizes[s], 8 * sizes[s]}, 5 * (size_t)sizes[s]);
        for (uint32_t i = 0; i < 5 * sizes[s]; i++)
            CHECK(found[i] == 64 || (found[i] == 32 && !must_be_wide));
        free(found);
    }
}

void resident_blocks_can_wait_for_each_other(world *w)
{
    static const uint32_t sizes[] = {1, 40, 256};
    for (size_t s = 0; s < COUNT_OF(sizes); s++) {
        iris_grid grid = {.threads = sizes[s]};
        OK(iris_get_resident_blocks(w->ctx, &wait_for_successor, grid, &grid.blocks));
        CHECK(grid.blocks >= 2);
        uint64_t *found = run_and_fetch(w, &wait_for_successor, grid, grid.blocks);
        CHECK(found[0] == grid.blocks);
        free(found);
    }
}

void several_cpu_threads_share_a_launch(world *w)
{
    iris_options options = small_heap();
    options.cpu_threads = 3;
    iris_context *ctx;
    OK(start_another(w, &options, &ctx));
    world wide = world_of(ctx, w->threads);
    CHECK(own_info(&wide).processors == 3);
    check_visits(&wide, 64);
    barriers_order_shared_memory(&wide);
    resident_blocks_can_wait_for_each_other(&wide);
    OK(iris_finalize(ctx));
}

void mixed_barriers_are_an_error(world *w)
{
    const launch_args args = {w->dev, NULL, 0};
    iris_stream stream;
    FAILS(iris_launch(w->ctx, &mix_barriers, GRID(2, 8), &args, sizeof args, NULL),
          IRIS_ERR_ARGUMENT, "mix_barriers is stuck");
    OK(iris_stream_create(w->ctx, &stream));
    LAUNCH(w, mix_barriers, GRID(2, 8), args, stream);
    FAILS(iris_stream_sync(w->ctx, stream), IRIS_ERR_ARGUMENT, "mix_barriers is stuck");
    barriers_order_shared_memory(w);
}

void bad_launches_are_named(world *w)
{
    const launch_args args = {w->dev, NULL, 0};
    const size_t size = sizeof args;
    FAILS(iris_launch(w->ctx, &rotate, GRID(1, 1), &args, 8, NULL), IRIS_ERR_ARGUMENT,
          "kernel rotate takes");
    FAILS(iris_launch(w->ctx, &rotate, GRID(1, 1025), &args, size, NULL), IRIS_ERR_ARGUMENT,
          "1025 threads");
    FAILS(iris_launch(w->ctx, &rotate, GRID(1U << 31, 1), &args, size, NULL), IRIS_ERR_ARGUMENT,
          "2147483648 blocks");
    FAILS(iris_launch(w->ctx, &rotate, ((iris_grid){1, 1, 50000}), &args, size, NULL),
          IRIS_ERR_ARGUMENT, "50000 shared");
    FAILS(iris_launch(w->ctx, NULL, GRID(1, 1), &args, size, NULL), IRIS_ERR_ARGUMENT,
          "kernel is NULL");
    FAILS(iris_launch(w->ctx, &rotate, GRID(1, 1), NULL, size, NULL), IRIS_ERR_ARGUMENT,
          "args is NULL");
    if (own_info(w).gpu >= 0) {
        iris_kernel cpu_only = rotate;
        cpu_only.cuda_image_ = cpu_only.hip_image_ = NULL;
        FAILS(iris_kernel_load(w->ctx, &cpu_only), IRIS_ERR_UNSUPPORTED, "iris-embed");
    }
}

#endif
