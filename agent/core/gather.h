/* What the host and the gather kernel share. */
#pragma once

#include <iris/device/types.h>

#define IRIS_GATHER_THREADS 256
#define IRIS_GATHER_MOST_TILES_PER_BLOCK 64

/* A piece, or part of a long one. Its ends are distances from the start of the list: a pointer that
 * a kernel loads could be to any address space, and accesses through it are slower. */
typedef struct iris_gather_tile {
    int64_t to, from;
    uint64_t bytes;
} iris_gather_tile;

/* The blocks take runs of `tiles_per_block` tiles in turn, and need shared memory for as many. */
typedef struct iris_gather_args {
    iris_gather_tile *tiles;
    uint32_t count, tiles_per_block;
} iris_gather_args;

#ifndef __cplusplus
extern const iris_kernel iris_gather_kernel;

static inline iris_gather_tile iris_gather_tile_of(const void *list, const void *to,
                                                   const void *from, uint64_t bytes)
{
    return (iris_gather_tile){(int64_t)((uintptr_t)to - (uintptr_t)list),
                              (int64_t)((uintptr_t)from - (uintptr_t)list), bytes};
}
#endif
