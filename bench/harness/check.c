#include "harness/check.h"

#include <stdio.h>
#include <string.h>

#define PIECE_BYTES ((size_t)256 << 10)

size_t bench_padded(size_t bytes)
{
    return (bytes + 255) / 256 * 256;
}

static void expect(const bench_cell *cell, int byte, size_t offset, size_t bytes, iris_vec16 *out)
{
    if (byte >= 0)
        memset(out, byte, bytes);
    for (size_t i = 0; byte < 0 && i < bytes / 16; i++)
        out[i] = bench_vector(cell->pattern, offset / 16 + i);
    if (offset + bytes > cell->bytes)
        memset((char *)out + (cell->bytes - offset), 0, offset + bytes - cell->bytes);
}

iris_status bench_compare(const bench_cell *cell, int byte, bench_verdict *verdict)
{
    iris_vec16 expected[PIECE_BYTES / 16] = {{0}};
    unsigned char found[PIECE_BYTES];
    const size_t end = bench_padded(cell->bytes);
    for (size_t offset = 0; offset < end; offset += PIECE_BYTES) {
        const size_t bytes = end - offset < PIECE_BYTES ? end - offset : PIECE_BYTES;
        expect(cell, byte, offset, bytes, expected);
        BENCH_TRY(iris_read(cell->ctx, found, cell->buffer + offset, bytes, cell->dev.rank, NULL));
        if (memcmp(found, expected, bytes) == 0)
            continue;
        const unsigned char *wanted = (const unsigned char *)expected;
        size_t i = 0;
        while (i + 1 < bytes && found[i] == wanted[i])
            i++;
        snprintf(verdict->wrong, sizeof verdict->wrong, "byte %zu is 0x%02x, expected 0x%02x",
                 offset + i, found[i], wanted[i]);
        break;
    }
    return IRIS_OK;
}

iris_status bench_check_pattern(const bench_cell *cell, bench_verdict *verdict)
{
    return cell->dev.rank == cell->destination ? bench_compare(cell, -1, verdict) : IRIS_OK;
}
