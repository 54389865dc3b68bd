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

/* For AMD, clang works out the addresses of every variant of a copy ahead of an outer loop, and
 * runs out of registers. It cannot do that with a value that has passed through here. */
IRIS_FUNCTION uint32_t iris_afresh_(uint32_t value)
{
#if IRIS_TARGET_HIP
    asm volatile("" : "+v"(value));
#endif
    return value;
}

/* Four loads are in flight before the first store, which hides the latency of a link. */
#define IRIS_DEFINE_UNIT_COPY_(name, T)                                                      \
    IRIS_FUNCTION void name(char *to, const char *from, size_t count, uint32_t lane,         \
                            uint32_t lanes)                                                  \
    {                                                                                        \
        T *out = (T *)(void *)to;                                                            \
        const T *in = (const T *)(const void *)from;                                         \
        const size_t step = lanes;                                                           \
        size_t i = lane;                                                                     \
        IRIS_NO_UNROLL_ for (; i + 3 * step < count; i += 4 * step)                          \
        {                                                                                    \
            const T a = in[i], b = in[i + step], c = in[i + 2 * step], d = in[i + 3 * step]; \
            out[i] = a;                                                                      \
            out[i + step] = b;                                                               \
            out[i + 2 * step] = c;                                                           \
            out[i + 3 * step] = d;                                                           \
        }                                                                                    \
        IRIS_NO_UNROLL_ for (; i < count; i += step) out[i] = in[i];                         \
    }
IRIS_DEFINE_UNIT_COPY_(iris_copy_vectors_, iris_copy_vector_)
IRIS_DEFINE_UNIT_COPY_(iris_copy_words_, iris_word32_)

IRIS_FUNCTION void iris_copy_singly_(char *to, const char *from, size_t bytes, uint32_t lane,
                                     uint32_t lanes)
{
    IRIS_NO_UNROLL_ for (size_t i = lane; i < bytes; i += lanes) to[i] = from[i];
}

IRIS_FUNCTION void iris_copy_lanes_(char *to, const char *from, size_t bytes, uint32_t lane,
                                    uint32_t lanes)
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
    const size_t to_boundary = (0 - (uintptr_t)to) & mask;
    const size_t head = skew % 4 != 0 || to_boundary > bytes ? bytes : to_boundary;
    const size_t body = (bytes - head) & ~(size_t)mask;
    iris_copy_singly_(to, from, head, lane, lanes);
    if (mask == 15)
        iris_copy_vectors_(to + head, from + head, body / 16, lane, lanes);
    else
        iris_copy_words_(to + head, from + head, body / 4, lane, lanes);
    iris_copy_singly_(to + head + body, from + head + body, bytes - head - body, lane, lanes);
}

/* Rows that are narrower than the group are copied several at a time. */
IRIS_FUNCTION void iris_copy_rows_(char *to, size_t to_stride, const char *from, size_t from_stride,
                                   size_t row_bytes, size_t rows, uint32_t lane, uint32_t lanes)
{
    uint32_t team = 1;
    while (team < lanes && (size_t)team * 64 < row_bytes)
        team *= 2;
    team = team < lanes ? team : lanes;
    const uint32_t teams = lanes / team;
    for (size_t row = lane / team; lane < teams * team && row < rows; row += teams)
        iris_copy_lanes_(to + row * to_stride, from + row * from_stride, row_bytes, lane % team,
                         team);
}

#endif
