/* Private: how the threads of a group share a copy. Neighbouring threads take neighbouring units,
 * of the widest size that the alignment allows. */
#ifndef IRIS_DEVICE_COPY_LANES_H
#define IRIS_DEVICE_COPY_LANES_H

#include <iris/device/target.h>

#if defined(__CUDACC__) || defined(__clang__)
#define IRIS_NO_UNROLL_ _Pragma("unroll 1")
#else
#define IRIS_NO_UNROLL_
#endif

/* For AMD, clang keeps a struct that is held across a store in scratch memory, but not a vector. */
#if IRIS_TARGET_HIP
typedef uint32_t iris_copy_vector_ __attribute__((vector_size(16), may_alias));
#else
typedef iris_vec16 iris_copy_vector_;
#endif

/* Compilers work out the addresses of every variant of a copy ahead of an outer loop, and
 * run out of registers. They cannot do that with a value that has passed through here. */
IRIS_FUNCTION uint32_t iris_afresh_(uint32_t value)
{
#if IRIS_TARGET_HIP
    asm volatile("" : "+v"(value));
#elif IRIS_TARGET_CUDA && defined(IRIS_MOST_THREADS_)
    asm volatile("" : "+r"(value));
#endif
    return value;
}

/* What neighbouring threads move at once: a GPU's cache line. */
#define IRIS_LINE_BYTES_ 128U

/* A thread loads a unit from each of four lines before it stores any, which hides the latency of a
 * link. The lines lie side by side, so that one address in registers serves for all four. `i`
 * counts the bytes of the first lines. */
#define IRIS_DEFINE_UNIT_COPY_(name, T)                                                        \
    IRIS_FUNCTION void name(char *to, const char *from, size_t bytes, uint32_t line,           \
                            uint32_t lane, uint32_t lanes)                                     \
    {                                                                                          \
        const size_t quarter = bytes / 4 & ~(size_t)(line - 1);                                \
        const uint32_t first = lane * (uint32_t)sizeof(T), step = lanes * (uint32_t)sizeof(T); \
        const size_t gap = line / sizeof(T);                                                   \
        IRIS_NO_UNROLL_                                                                        \
        for (size_t at = 4 * quarter + first; at < bytes; at += step) {                        \
            *(T *)(void *)(to + at) = *(const T *)(const void *)(from + at);                   \
        }                                                                                      \
        IRIS_NO_UNROLL_                                                                        \
        for (size_t i = first; i < quarter; i += step) {                                       \
            const size_t at = 4 * i - 3 * ((uint32_t)i & (line - 1));                          \
            const T *in = (const T *)(const void *)(from + at);                                \
            T *out = (T *)(void *)(to + at);                                                   \
            const T a = in[0], b = in[gap], c = in[2 * gap], d = in[3 * gap];                  \
            out[0] = a;                                                                        \
            out[gap] = b;                                                                      \
            out[2 * gap] = c;                                                                  \
            out[3 * gap] = d;                                                                  \
        }                                                                                      \
    }
IRIS_DEFINE_UNIT_COPY_(iris_copy_vectors_, iris_copy_vector_)
IRIS_DEFINE_UNIT_COPY_(iris_copy_words_, iris_word32_)

/* `line` is a power of two, and at least 16. */
IRIS_FUNCTION void iris_copy_lines_(char *to, const char *from, size_t bytes, uint32_t line,
                                    uint32_t lane, uint32_t lanes)
{
    if (to == from)
        return;
#if IRIS_TARGET_CPU
    if (lanes == 1) {
        if (bytes)
            __builtin_memcpy(to, from, bytes);
        return;
    }
#endif
    const uint32_t skew = (uint32_t)((uintptr_t)to ^ (uintptr_t)from);
    const uint32_t mask = skew % 16 == 0 ? 15 : 3;
    const uint32_t head = (0 - (uint32_t)(uintptr_t)to) & mask;
    const size_t body = skew % 4 != 0 || head > bytes ? 0 : (bytes - head) & ~(size_t)mask;
    /* The bytes before and after the body. */
    IRIS_NO_UNROLL_
    for (size_t i = lane; i < bytes - body; i += lanes) {
        const size_t at = i < head ? i : i + body;
        to[at] = from[at];
    }
    if (mask == 15)
        iris_copy_vectors_(to + head, from + head, body, line, lane, lanes);
    else
        iris_copy_words_(to + head, from + head, body, line, lane, lanes);
}

IRIS_FUNCTION void iris_copy_lanes_(char *to, const char *from, size_t bytes, uint32_t lane,
                                    uint32_t lanes)
{
    iris_copy_lines_(to, from, bytes, IRIS_LINE_BYTES_, lane, lanes);
}

/* Rows that are narrower than the group are copied several at a time. */
IRIS_FUNCTION void iris_copy_rows_(char *to, size_t to_stride, const char *from, size_t from_stride,
                                   size_t row_bytes, size_t rows, uint32_t lane, uint32_t lanes)
{
    uint32_t team = 1;
    while (team < lanes && (size_t)team * 64 < row_bytes)
        team *= 2;
    const uint32_t line = 16 * team < IRIS_LINE_BYTES_ ? 16 * team : IRIS_LINE_BYTES_;
    team = team < lanes ? team : lanes;
    const uint32_t teams = lanes / team;
    for (size_t row = lane / team; lane < teams * team && row < rows; row += teams)
        iris_copy_lines_(to + row * to_stride, from + row * from_stride, row_bytes, line,
                         lane % team, team);
}

#endif
