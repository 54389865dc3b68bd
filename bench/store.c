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

IRIS_KERNEL(put_spans, tile_args, args)
{
    const size_t begin = iris_block_index() * args->span_bytes;
    iris_put(args->dev, args->buffer + begin, args->buffer + begin,
             smaller(args->span_bytes, args->bytes - begin), args->first_peer, IRIS_BLOCK);
    if (iris_thread_index() == 0)
        iris_quiet(args->dev);
}

#if IRIS_TARGET_CPU

#include "methods.h"

iris_status bench_enqueue_stores(const bench_cell *cell)
{
    return enqueue_tiles(cell, &store_tiles, 0);
}

iris_status bench_prepare_puts(const bench_cell *cell)
{
    bench_cell own = *cell;
    own.destination = cell->source;
    return cell->dev.rank == cell->source ? bench_enqueue_stores(&own) : IRIS_OK;
}

iris_status bench_enqueue_puts(const bench_cell *cell)
{
    const tile_args args = {.dev = cell->dev,
                            .buffer = (unsigned char *)cell->buffer,
                            .bytes = cell->bytes,
                            .span_bytes = (size_t)16 << 20,
                            .first_peer = cell->destination};
    const iris_grid grid = {.blocks =
                                (uint32_t)((args.bytes + args.span_bytes - 1) / args.span_bytes)};
    return iris_launch(cell->ctx, &put_spans, grid, &args, sizeof args, cell->stream);
}

#endif
