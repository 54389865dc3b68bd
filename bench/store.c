/* The kernel of store_bench. The buffer is cut into tiles of --block_size elements. A warp stores a
 * tile, or a whole block does if tiles are large, with neighbouring threads 16 bytes apart. */
#include "harness/pattern.h"

#include <iris/kernel.h>

typedef struct store_args {
    iris_device dev;
    unsigned char *buffer;
    size_t bytes, tile_bytes;
    size_t span_bytes; /* a block's share: a whole number of tiles */
    bench_pattern pattern;
    iris_group group;
    int peer;
} store_args;

IRIS_FUNCTION size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

IRIS_FUNCTION void store_bytes(const store_args *args, size_t begin, size_t end, size_t lane,
                               size_t lanes)
{
    for (size_t i = begin + lane; i < end; i += lanes)
        iris_store(args->dev, &args->buffer[i], bench_byte(args->pattern, i), args->peer);
}

IRIS_KERNEL(store_tiles, store_args, args)
{
    const size_t lane = iris_group_index(args->group), lanes = iris_group_size(args->group);
    const size_t group = iris_thread_index() / (uint32_t)lanes,
                 groups = iris_block_size() / (uint32_t)lanes;
    const size_t span_begin = iris_block_index() * args->span_bytes;
    const size_t span_end = smaller(span_begin + args->span_bytes, args->bytes);
    iris_vec16 *vectors = (iris_vec16 *)(void *)args->buffer;

    for (size_t begin = span_begin + group * args->tile_bytes; begin < span_end;
         begin += groups * args->tile_bytes) {
        const size_t end = smaller(begin + args->tile_bytes, span_end);
        const size_t first = (begin + 15) / 16, last = end / 16;
        for (size_t i = first + lane; i < last; i += lanes)
            iris_store_streaming(args->dev, &vectors[i], bench_vector(args->pattern, i),
                                 args->peer);
        if ((begin | end) % 16) {
            store_bytes(args, begin, smaller(16 * first, end), lane, lanes);
            store_bytes(args, 16 * (first > last ? first : last), end, lane, lanes);
        }
    }
}

#if IRIS_TARGET_CPU

#include "store.h"

#define SPAN_BYTES ((size_t)32 << 10)
#define BLOCK_TILE_BYTES 4096

iris_status bench_enqueue_stores(const bench_cell *cell)
{
    const size_t tile = cell->block_bytes;
    const store_args args = {
        .dev = cell->dev,
        .buffer = (unsigned char *)cell->buffer,
        .bytes = cell->bytes,
        .tile_bytes = tile,
        .span_bytes = (SPAN_BYTES + tile - 1) / tile * tile,
        .pattern = cell->pattern,
        .group = tile < BLOCK_TILE_BYTES ? IRIS_WARP : IRIS_BLOCK,
        .peer = cell->destination,
    };
    const iris_grid grid = {.blocks =
                                (uint32_t)((args.bytes + args.span_bytes - 1) / args.span_bytes)};
    return iris_launch(cell->ctx, &store_tiles, grid, &args, sizeof args, cell->stream);
}

#endif
