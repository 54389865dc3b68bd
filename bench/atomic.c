#include "tiles.h"

#define RELAXED(op, pointer, value)                                                 \
    iris_atomic_##op##_explicit(args->dev, pointer, value, walk.peer, IRIS_RELAXED, \
                                IRIS_SCOPE_SYSTEM)

#define FOR_EACH_ELEMENT(type, i)                                                           \
    for (tile_walk walk = start_walk(args); next_tile(args, &walk);)                        \
        for (size_t i = walk.begin / sizeof(type) + walk.lane; i < walk.end / sizeof(type); \
             i += walk.lanes)

/* Small, so that float sums stay exact. */
IRIS_FUNCTION uint32_t addend(bench_pattern pattern, size_t i)
{
    return (uint32_t)(((i + pattern.seed) * 0x9e3779b97f4a7c15) >> 61) + 1;
}

#define ADD_ALL(type)          \
    FOR_EACH_ELEMENT (type, i) \
    RELAXED(add, (type *)(void *)args->buffer + i, (type)addend(args->pattern, i))

IRIS_KERNEL(add_tiles, tile_args, args)
{
    if (args->variant == IRIS_INT32) {
        ADD_ALL(uint32_t);
    } else if (args->variant == IRIS_INT64) {
        ADD_ALL(uint64_t);
    } else {
        ADD_ALL(float);
    }
}

/* What comes back is zero in the first run, and the same value after that. */
#define EXCHANGE_ALL(type)                                                                         \
    FOR_EACH_ELEMENT (type, i) {                                                                   \
        const iris_vec16 vector = bench_vector(args->pattern, i * sizeof(type) / 16);              \
        const type value =                                                                         \
            (type)((i * sizeof(type) & 8 ? vector.high : vector.low) >> i * sizeof(type) % 8 * 8); \
        const type old = RELAXED(xchg, (type *)(void *)args->buffer + i, value);                   \
        wrong += old != (args->variant < 0 ? 0 : value);                                           \
    }

/* The variant is the element's size, negative in the first run. */
IRIS_KERNEL(exchange_tiles, tile_args, args)
{
    uint64_t wrong = 0;
    if (args->variant % 8) {
        EXCHANGE_ALL(uint32_t)
    } else {
        EXCHANGE_ALL(uint64_t)
    }
    if (wrong)
        iris_atomic_add(args->dev, args->scratch, wrong, args->dev.rank);
}

#if IRIS_TARGET_CPU

#include "harness/check.h"
#include "methods.h"

iris_status bench_enqueue_adds(const bench_cell *cell)
{
    return enqueue_tiles(cell, &add_tiles, (int)cell->datatype->dtype);
}

static void expect_sums(const bench_cell *cell, size_t offset, size_t bytes, void *out)
{
    const size_t size = cell->datatype->size;
    for (size_t at = 0; at < bytes; at += size)
        bench_encode(cell->datatype, cell->runs * addend(cell->pattern, (offset + at) / size),
                     (char *)out + at);
}

iris_status bench_check_adds(const bench_cell *cell, bench_verdict *verdict)
{
    return cell->dev.rank == cell->destination ? bench_compare(cell, expect_sums, verdict)
                                               : IRIS_OK;
}

iris_status bench_enqueue_exchanges(const bench_cell *cell)
{
    const int size = (int)cell->datatype->size;
    return enqueue_tiles(cell, &exchange_tiles, cell->runs ? size : -size);
}

iris_status bench_check_exchanges(const bench_cell *cell, bench_verdict *verdict)
{
    BENCH_TRY(bench_compare_word(cell, cell->scratch, 0, "the count of wrong old values", verdict));
    return bench_check_pattern(cell, verdict);
}

#endif
