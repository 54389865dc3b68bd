/* The kernel adds up what it loads, so nothing but loads is timed. To validate, the same kernel
 * runs once more and records the sums, each weighted by its span. */
#include "tiles.h"

enum {
    TIMED,
    RECORDING
};

IRIS_FUNCTION uint64_t load_bytes(const tile_args *args, const tile_walk *walk, size_t begin,
                                  size_t end)
{
    uint64_t sum = 0;
    for (size_t i = begin + walk->lane; i < end; i += walk->lanes)
        sum += (uint64_t)iris_load(args->dev, &args->buffer[i], walk->peer) << i % 8 * 8;
    return sum;
}

IRIS_KERNEL(load_tiles, tile_args, args)
{
    const iris_vec16 *vectors = (const iris_vec16 *)(const void *)args->buffer;
    uint64_t sums[8] = {0}, sum = 0;
    tile_walk walk = start_walk(args);
    while (next_tile(args, &walk)) {
        const tile_lines lines = lines_of(&walk);
        for (size_t line = lines.first; line < lines.last; line += walk.lanes) {
            for (uint32_t step = 0; step < 4; step++) {
                const uint32_t i = step * walk.lanes + walk.lane;
                if (line + i / 4 < lines.last) {
                    const iris_vec16 vector =
                        iris_load(args->dev, &vectors[4 * line + i], walk.peer);
                    sums[2 * step] += vector.low;
                    sums[2 * step + 1] += vector.high;
                }
            }
        }
        if ((walk.begin | walk.end) % 64)
            sum += load_bytes(args, &walk, walk.begin, lines.head_end) +
                   load_bytes(args, &walk, lines.tail_begin, walk.end);
    }
    for (int i = 0; i < 8; i++)
        sum += sums[i];
    /* The comparison keeps the compiler from dropping the loads of a timed run. */
    if (args->variant == RECORDING || sum == args->pattern.seed)
        iris_atomic_add(args->dev, args->scratch, sum * (2 * (uint64_t)walk.span + 1),
                        args->dev.rank);
}

#if IRIS_TARGET_CPU

#include "harness/check.h"
#include "methods.h"

iris_status bench_prepare_loads(const bench_cell *cell)
{
    return cell->dev.rank == cell->source ? bench_enqueue_stores(cell) : IRIS_OK;
}

iris_status bench_enqueue_loads(const bench_cell *cell)
{
    return enqueue_tiles(cell, &load_tiles, TIMED);
}

iris_status bench_check_loads(const bench_cell *cell, bench_verdict *verdict)
{
    if (cell->dev.rank != cell->source)
        return IRIS_OK;
    const size_t span = span_bytes_of(cell);
    uint64_t expected = 0;
    for (size_t at = 0; at < cell->bytes; at += span)
        expected +=
            bench_sum(cell->pattern, at, smaller(at + span, cell->bytes)) * (2 * (at / span) + 1);
    if (cell->destination == BENCH_EVERY_RANK)
        expected *= (uint64_t)cell->dev.num_ranks;
    BENCH_TRY(iris_memset(cell->ctx, cell->scratch, 0, 8, cell->dev.rank, cell->stream));
    BENCH_TRY(enqueue_tiles(cell, &load_tiles, RECORDING));
    return bench_compare_word(cell, cell->scratch, expected, "the sum of the loaded words",
                              verdict);
}

#endif
