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

IRIS_FUNCTION void store_bytes(const store_args *args, size_t begin, size_t end, uint32_t lane,
                               uint32_t lanes)
{
    for (size_t i = begin + lane; i < end; i += lanes)
        iris_store(args->dev, &args->buffer[i], bench_byte(args->pattern, i), args->peer);
}

/* Each thread makes four stores a round, so a round covers as many 64-byte lines as threads. */
IRIS_FUNCTION void store_lines(const store_args *args, size_t first, size_t end, uint32_t lane,
                               uint32_t lanes)
{
    iris_vec16 *vectors = (iris_vec16 *)(void *)args->buffer;
    for (size_t line = first; line < end; line += lanes) {
        for (uint32_t step = 0; step < 4; step++) {
            const uint32_t i = step * lanes + lane;
            if (line + i / 4 < end)
                iris_store_streaming(args->dev, &vectors[4 * line + i],
                                     bench_quarter(args->pattern, line + i / 4, i % 4), args->peer);
        }
    }
}

IRIS_KERNEL(store_tiles, store_args, args)
{
    const uint32_t lane = iris_group_index(args->group), lanes = iris_group_size(args->group);
    const uint32_t group = iris_thread_index() / lanes, groups = iris_block_size() / lanes;
    const size_t span_begin = iris_block_index() * args->span_bytes;
    const size_t span_end = smaller(span_begin + args->span_bytes, args->bytes);

    for (size_t begin = span_begin + group * args->tile_bytes; begin < span_end;
         begin += groups * args->tile_bytes) {
        const size_t end = smaller(begin + args->tile_bytes, span_end);
        const size_t first = (begin + 63) / 64, last = end / 64;
        store_lines(args, first, last, lane, lanes);
        if ((begin | end) % 64) {
            store_bytes(args, begin, smaller(64 * first, end), lane, lanes);
            store_bytes(args, 64 * (first > last ? first : last), end, lane, lanes);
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
