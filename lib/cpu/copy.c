#include "lib/cpu/copy.h"

#include <iris/device/access.h>

#include <string.h>

#define LINE 64

/* A mark holds the number of a stride above the time at which it was last written. */
bool iris_copy_is_cold(iris_copy_history *history, uintptr_t to, size_t bytes)
{
    if (bytes < IRIS_COPY_STRIDE || history->cache_bytes == 0)
        return false;
    /* The sources take the other half of the cache. */
    const uint64_t lifetime = history->cache_bytes / 2 / IRIS_COPY_STRIDE;
    const uintptr_t first = (to + IRIS_COPY_STRIDE - 1) / IRIS_COPY_STRIDE;
    const uintptr_t end = (to + bytes - 1) / IRIS_COPY_STRIDE + 1;
    uint32_t now = atomic_load_explicit(&history->clock, memory_order_relaxed);
    size_t warm = 0;
    for (uintptr_t stride = first; stride < end; stride++, now++) {
        /* Buffers often lie a power of two apart, so the higher bits shift the place. */
        _Atomic uint64_t *mark =
            &history->marks[(stride + stride / IRIS_COPY_MARKS * 2531) % IRIS_COPY_MARKS];
        const uint64_t last = atomic_load_explicit(mark, memory_order_relaxed);
        warm += last >> 32 == (uint32_t)stride && now - (uint32_t)last < lifetime;
        atomic_store_explicit(mark, (uint64_t)stride << 32 | now, memory_order_relaxed);
    }
    atomic_store_explicit(&history->clock, now, memory_order_relaxed);
    return 2 * warm < end - first;
}

#ifdef IRIS_STREAM_X86_

#include <immintrin.h>

/* One run of addresses. Taking turns between several, as glibc does, is four times slower at some
 * distances between source and destination. */
__attribute__((target("avx"))) static void stream_lines(char *to, const char *from, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += LINE) {
        const __m256i low = _mm256_loadu_si256((const void *)(from + at));
        const __m256i high = _mm256_loadu_si256((const void *)(from + at + LINE / 2));
        _mm256_stream_si256((void *)(to + at), low);
        _mm256_stream_si256((void *)(to + at + LINE / 2), high);
    }
    iris_streaming_fence();
}

#define CAN_STREAM __builtin_cpu_supports("avx")

#else

#define stream_lines memcpy
#define CAN_STREAM false

#endif

void iris_cpu_copy(iris_copy_history *history, void *to, const void *from, size_t bytes)
{
    if (!CAN_STREAM || !iris_copy_is_cold(history, (uintptr_t)to, bytes)) {
        memcpy(to, from, bytes);
        return;
    }
    const size_t head = -(uintptr_t)to % LINE, end = bytes - (bytes - head) % LINE;
    memcpy(to, from, head);
    stream_lines((char *)to + head, (const char *)from + head, end - head);
    memcpy((char *)to + end, (const char *)from + end, bytes - end);
}
