#include "harness/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define PIECE_BYTES ((size_t)256 << 10)

size_t bench_padded(size_t bytes)
{
    return (bytes + 255) / 256 * 256;
}

static size_t piece_at(size_t offset, size_t end)
{
    return end - offset < PIECE_BYTES ? end - offset : PIECE_BYTES;
}

void bench_pattern_contents(const bench_cell *cell, size_t offset, size_t bytes, void *out)
{
    for (size_t i = 0; i < (bytes + 15) / 16; i++)
        ((iris_vec16 *)out)[i] = bench_vector(cell->pattern, offset / 16 + i);
}

iris_status bench_compare(const bench_cell *cell, bench_contents *expected, bench_verdict *verdict)
{
    _Alignas(16) unsigned char wanted[PIECE_BYTES] = {0}, found[PIECE_BYTES];
    for (size_t offset = 0; offset < cell->bytes; offset += PIECE_BYTES) {
        const size_t bytes = piece_at(offset, cell->bytes), padded = bench_padded(bytes);
        expected(cell, offset, bytes, wanted);
        memset(wanted + bytes, 0, padded - bytes);
        BENCH_TRY(iris_read(cell->ctx, found, cell->buffer + offset, padded, cell->dev.rank, NULL));
        if (memcmp(found, wanted, padded) == 0)
            continue;
        size_t i = 0;
        while (i + 1 < padded && found[i] == wanted[i])
            i++;
        snprintf(verdict->wrong, sizeof verdict->wrong, "byte %zu is 0x%02x, expected 0x%02x",
                 offset + i, found[i], wanted[i]);
        break;
    }
    return IRIS_OK;
}

iris_status bench_check_pattern(const bench_cell *cell, bench_verdict *verdict)
{
    const bool is_destination =
        cell->destination == BENCH_EVERY_RANK || cell->dev.rank == cell->destination;
    return is_destination ? bench_compare(cell, bench_pattern_contents, verdict) : IRIS_OK;
}

iris_status bench_compare_word(const bench_cell *cell, const uint64_t *word, uint64_t expected,
                               const char *what, bench_verdict *verdict)
{
    uint64_t found;
    BENCH_TRY(iris_stream_sync(cell->ctx, cell->stream));
    BENCH_TRY(iris_read(cell->ctx, &found, word, sizeof found, cell->dev.rank, NULL));
    if (found != expected)
        snprintf(verdict->wrong, sizeof verdict->wrong, "%s is %" PRIu64 ", expected %" PRIu64,
                 what, found, expected);
    return IRIS_OK;
}

iris_status bench_fill(const bench_cell *cell, char *to, size_t bytes, bench_contents *contents)
{
    _Alignas(16) unsigned char piece[PIECE_BYTES];
    for (size_t offset = 0; offset < bytes; offset += PIECE_BYTES) {
        contents(cell, offset, piece_at(offset, bytes), piece);
        BENCH_TRY(iris_write(cell->ctx, to + offset, piece, piece_at(offset, bytes), cell->dev.rank,
                             NULL));
    }
    return IRIS_OK;
}

void bench_encode(const bench_datatype *datatype, uint64_t value, void *out)
{
    const float real = (float)value;
    if (datatype->dtype == IRIS_FLOAT16)
        *(iris_fp16 *)out = iris_float_to_fp16(real);
    else if (datatype->dtype == IRIS_BFLOAT16)
        *(iris_bf16 *)out = iris_float_to_bf16(real);
    else if (datatype->dtype == IRIS_FLOAT32)
        *(float *)out = real;
    else
        memcpy(out, &value, datatype->size);
}

uint64_t bench_sum(bench_pattern pattern, size_t begin, size_t end)
{
    uint64_t sum = 0;
    while (begin < end) {
        const iris_vec16 vector = bench_vector(pattern, begin / 16);
        const bool whole = begin % 16 == 0 && end - begin >= 16;
        sum += whole ? vector.low + vector.high
                     : (uint64_t)bench_byte(pattern, begin) << begin % 8 * 8;
        begin += whole ? 16 : 1;
    }
    return sum;
}
