/* The baselines. On a CPU, a bare loop is the widest streaming store that the machine has,
 * through a plain pointer. It is a kernel only so that it gets the same threads as what it is
 * compared to. */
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
    uint64_t *sum;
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

static bool is_on_gpu(const bench_cell *cell)
{
    iris_rank_info own = IRIS_RANK_INFO_INIT;
    return iris_get_rank_info(cell->ctx, cell->dev.rank, &own) == IRIS_OK && own.gpu >= 0;
}

static iris_status enqueue_stores(const bench_cell *cell)
{
    if (is_on_gpu(cell))
        return iris_memset(cell->ctx, cell->buffer, byte_of(cell), cell->bytes, cell->destination,
                           cell->stream);
    const bare_args args = {iris_translate(cell->dev, cell->buffer, cell->destination), cell->bytes,
                            byte_of(cell)};
    return iris_launch(cell->ctx, &bare_fill, (iris_grid){0}, &args, sizeof args, cell->stream);
}

static void one_byte_throughout(const bench_cell *cell, size_t offset, size_t bytes, void *out)
{
    (void)offset;
    memset(out, byte_of(cell), bytes);
}

static iris_status check_stores(const bench_cell *cell, bench_verdict *verdict)
{
    return cell->dev.rank == cell->destination ? bench_compare(cell, one_byte_throughout, verdict)
                                               : IRIS_OK;
}

const bench_method bench_bare_stores = {
    .label = "Baseline GiB/s [bare streaming stores on a CPU, the device's memset on a GPU]",
    .enqueue = enqueue_stores,
    .check = check_stores,
};

/* The dispatch runs before ThreadSanitizer is ready. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define WIDEST __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST
#endif

WIDEST static uint64_t sum_words(const uint64_t *words, size_t count)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += words[i];
    return sum;
}

IRIS_KERNEL(bare_sum, bare_args, args)
{
    const size_t words = args->bytes / 8;
    const size_t first = words * iris_block_index() / iris_grid_size();
    const size_t end = words * (iris_block_index() + 1) / iris_grid_size();
    __atomic_fetch_add(args->sum,
                       sum_words((const uint64_t *)(const void *)args->to + first, end - first),
                       __ATOMIC_RELAXED);
}

static iris_status enqueue_loads(const bench_cell *cell)
{
    if (is_on_gpu(cell))
        return iris_read(cell->ctx, cell->second_buffer, cell->buffer, cell->bytes,
                         cell->destination, cell->stream);
    const bare_args args = {iris_translate(cell->dev, cell->buffer, cell->destination), cell->bytes,
                            0, cell->scratch};
    return iris_launch(cell->ctx, &bare_sum, (iris_grid){0}, &args, sizeof args, cell->stream);
}

static iris_status check_loads(const bench_cell *cell, bench_verdict *verdict)
{
    bench_cell copy = *cell;
    copy.buffer = cell->second_buffer;
    if (cell->dev.rank != cell->source)
        return IRIS_OK;
    if (is_on_gpu(cell))
        return bench_compare(&copy, bench_pattern_contents, verdict);
    return bench_compare_word(cell, cell->scratch, bench_sum(cell->pattern, 0, cell->bytes / 8 * 8),
                              "the baseline's sum", verdict);
}

const bench_method bench_bare_loads = {
    .label = "Baseline GiB/s [bare loads on a CPU, the device's copy on a GPU]",
    .enqueue = enqueue_loads,
    .check = check_loads,
};
