/* The baselines. On a CPU, a bare loop is the widest streaming store that the machine has, through
 * a plain pointer. It is a kernel only so that it gets the same threads as what it is compared to.
 */
#include "harness/check.h"

#include <iris/kernel.h>

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

typedef struct bare_args {
    char *to;
    size_t bytes;
    int byte;
} bare_args;

#ifdef __x86_64__
#define DEFINE_FILL(name, isa, type, splat, store)                                   \
    __attribute__((target(isa))) static void name(char *to, size_t bytes, char byte) \
    {                                                                                \
        const type value = splat(byte);                                              \
        for (size_t i = 0; i < bytes; i += sizeof value)                             \
            store((void *)(to + i), value);                                          \
    }
DEFINE_FILL(fill_sse2, "sse2", __m128i, _mm_set1_epi8, _mm_stream_si128)
DEFINE_FILL(fill_avx, "avx", __m256i, _mm256_set1_epi8, _mm256_stream_si256)
DEFINE_FILL(fill_avx512, "avx512f", __m512i, _mm512_set1_epi8, _mm512_stream_si512)
#endif

static void fill_lines(char *to, size_t bytes, char byte)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        fill_avx512(to, bytes, byte);
    else if (__builtin_cpu_supports("avx"))
        fill_avx(to, bytes, byte);
    else
        fill_sse2(to, bytes, byte);
    _mm_sfence();
#else
    memset(to, byte, bytes);
#endif
}

IRIS_KERNEL(bare_fill, bare_args, args)
{
    const size_t lines = args->bytes / 64;
    const size_t first = lines * iris_block_index() / iris_grid_size();
    const size_t end = lines * (iris_block_index() + 1) / iris_grid_size();
    fill_lines(args->to + 64 * first, 64 * (end - first), (char)args->byte);
    if (iris_block_index() == 0)
        memset(args->to + 64 * lines, args->byte, args->bytes % 64);
}

static int byte_of(const bench_cell *cell)
{
    return bench_byte(cell->pattern, 7);
}

static iris_status enqueue_stores(const bench_cell *cell)
{
    iris_rank_info own = IRIS_RANK_INFO_INIT;
    BENCH_TRY(iris_get_rank_info(cell->ctx, cell->dev.rank, &own));
    if (own.gpu >= 0)
        return iris_memset(cell->ctx, cell->buffer, byte_of(cell), cell->bytes, cell->destination,
                           cell->stream);
    const bare_args args = {iris_translate(cell->dev, cell->buffer, cell->destination), cell->bytes,
                            byte_of(cell)};
    return iris_launch(cell->ctx, &bare_fill, (iris_grid){0}, &args, sizeof args, cell->stream);
}

static iris_status check_stores(const bench_cell *cell, bench_verdict *verdict)
{
    return cell->dev.rank == cell->destination ? bench_compare(cell, byte_of(cell), verdict)
                                               : IRIS_OK;
}

const bench_method bench_bare_stores = {
    .label = "Baseline GiB/s [bare streaming stores on a CPU, the device's memset on a GPU]",
    .enqueue = enqueue_stores,
    .check = check_stores,
};
