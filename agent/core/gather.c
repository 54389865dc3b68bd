/* Copies a list of unrelated pieces in one launch of IRIS_GATHER_THREADS threads a block. */
#include "gather.h"

#include <iris/device/copy_lanes.h>
#include <iris/kernel.h>

/* A team has up to four vectors a lane in flight, so these copy 512 bytes and 4 KiB at a time. */
#define SMALL_TEAM 8
#define MIDDLE_TEAM 64
#define MOST_FOR_SMALL_TEAM 512
#define MOST_FOR_MIDDLE_TEAM 8192

IRIS_FUNCTION uint32_t team_for(uint64_t bytes)
{
    if (bytes <= MOST_FOR_SMALL_TEAM)
        return SMALL_TEAM;
    return bytes <= MOST_FOR_MIDDLE_TEAM ? MIDDLE_TEAM : IRIS_GATHER_THREADS;
}

/* The list lies in host memory. Neighbouring threads read neighbouring words, so the block pays for
 * one trip across the bus. */
IRIS_FUNCTION void fetch_tiles(iris_gather_tile *to, const iris_gather_tile *from, uint32_t count,
                               uint32_t thread)
{
    IRIS_REQUIRE_(IRIS_GATHER_MOST_TILES_PER_BLOCK * sizeof *to / 8 <= IRIS_GATHER_THREADS,
                  "a thread fetches one word at most");
    if (thread < count * (uint32_t)(sizeof *to / 8))
        ((iris_word64_ *)(void *)to)[thread] = ((const iris_word64_ *)(const void *)from)[thread];
    iris_sync(IRIS_BLOCK);
}

/* The block splits into teams of one size, which share out the tiles that suit them. */
IRIS_FUNCTION void copy_in_teams(char *origin, const iris_gather_tile *tiles, uint32_t count,
                                 uint32_t thread, uint32_t team)
{
    IRIS_NO_UNROLL_
    for (uint32_t i = thread / team; i < count; i += IRIS_GATHER_THREADS / team) {
        if (team_for(tiles[i].bytes) == team)
            iris_copy_lanes_(origin + tiles[i].to, origin + tiles[i].from, tiles[i].bytes,
                             thread % team, team);
    }
}

IRIS_KERNEL(iris_gather_kernel, iris_gather_args, args)
{
    iris_gather_tile *tiles = (iris_gather_tile *)iris_shared_memory();
    char *origin = (char *)args->tiles;
    const uint32_t thread = iris_thread_index();
    IRIS_NO_UNROLL_
    for (uint32_t first = iris_block_index() * args->tiles_per_block; first < args->count;
         first += iris_grid_size() * args->tiles_per_block) {
        const uint32_t left = args->count - first;
        const uint32_t count = left < args->tiles_per_block ? left : args->tiles_per_block;
        fetch_tiles(tiles, args->tiles + first, count, thread);
        copy_in_teams(origin, tiles, count, thread, SMALL_TEAM);
        copy_in_teams(origin, tiles, count, thread, MIDDLE_TEAM);
        copy_in_teams(origin, tiles, count, thread, IRIS_GATHER_THREADS);
        iris_sync(IRIS_BLOCK);
    }
}
