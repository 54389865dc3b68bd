#include "tiles.h"

IRIS_FUNCTION void store_bytes(const tile_args *args, const tile_walk *walk, size_t begin,
                               size_t end)
{
    for (size_t i = begin + walk->lane; i < end; i += walk->lanes)
        iris_store(args->dev, &args->buffer[i], bench_byte(args->pattern, i), walk->peer);
}

/* Each thread makes four stores a round, so a round covers as many 64-byte lines as threads. */
IRIS_FUNCTION void store_lines(const tile_args *args, const tile_walk *walk, size_t first,
                               size_t end)
{
    iris_vec16 *vectors = (iris_vec16 *)(void *)args->buffer;
    for (size_t line = first; line < end; line += walk->lanes) {
        for (uint32_t step = 0; step < 4; step++) {
            const uint32_t i = step * walk->lanes + walk->lane;
            if (line + i / 4 < end)
                iris_store_streaming(args->dev, &vectors[4 * line + i],
                                     bench_quarter(args->pattern, line + i / 4, i % 4), walk->peer);
        }
    }
}

IRIS_KERNEL(store_tiles, tile_args, args)
{
    for (tile_walk walk = start_walk(args); next_tile(args, &walk);) {
        const tile_lines lines = lines_of(&walk);
        store_lines(args, &walk, lines.first, lines.last);
        if ((walk.begin | walk.end) % 64) {
            store_bytes(args, &walk, walk.begin, lines.head_end);
            store_bytes(args, &walk, lines.tail_begin, walk.end);
        }
    }
}

#if IRIS_TARGET_CPU

#include "methods.h"

iris_status bench_enqueue_stores(const bench_cell *cell)
{
    return enqueue_tiles(cell, &store_tiles, 0);
}

#endif
