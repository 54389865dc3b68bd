/* The same arithmetic for one CPU thread, as plain loops over a tile, which compilers vectorise. */
#include "host/collective/fp16.h"
#include "host/collective/kernels/float_mode.inl"
#include "host/fused/packs.inl"

#include <stdbool.h>

#define TILE 256

/* The loops see a tile of fp16 as floats, in a scratch buffer. */
IRIS_FUNCTION const char *to_read(const char *tile, size_t count, float *scratch, iris_dtype dtype)
{
    if (dtype != IRIS_FLOAT16)
        return tile;
    iris_widen_fp16(scratch, tile, count);
    return (const char *)scratch;
}

IRIS_FUNCTION char *to_write(char *tile, float *scratch, iris_dtype dtype)
{
    return dtype == IRIS_FLOAT16 ? (char *)scratch : tile;
}

IRIS_FUNCTION void write_back(char *tile, size_t count, const float *scratch, iris_dtype dtype)
{
    if (dtype == IRIS_FLOAT16)
        iris_narrow_fp16(tile, scratch, count);
}

IRIS_FUNCTION float load(const char *tile, size_t e, iris_dtype dtype)
{
    return dtype == IRIS_BFLOAT16
               ? widened(((const half_word *)(const void *)tile)[e], dtype)
               : iris_float_of_bits_(((const iris_word32_ *)(const void *)tile)[e]);
}

IRIS_FUNCTION void store(char *tile, size_t e, float value, iris_dtype dtype)
{
    if (dtype == IRIS_BFLOAT16)
        ((half_word *)(void *)tile)[e] = (uint16_t)narrowed(value, dtype);
    else
        ((iris_word32_ *)(void *)tile)[e] = iris_bits_of_float_(value);
}

IRIS_FUNCTION size_t in_tile(size_t at, size_t end, iris_dtype dtype)
{
    return (end - at) / bytes_in(dtype) < TILE ? (end - at) / bytes_in(dtype) : TILE;
}

IRIS_FUNCTION void sum_rows(const iris_row_sum *sum, iris_dtype dtype)
{
    for (size_t at = sum->begin; at < sum->end; at += TILE * bytes_in(dtype)) {
        const size_t count = in_tile(at, sum->end, dtype);
        _Alignas(64) float totals[TILE], scratch[TILE];
        char *to = sum->to + at;
        bool is_first = true;
        for (uint32_t input = 0; input < sum->inputs; input++) {
            if (!sum->from[input])
                continue;
            const char *row = to_read(sum->from[input] + at, count, scratch, dtype);
            const float weight = sum->weights[input];
            if (is_first)
                FOR_EACH_IN_TILE (count)
                    totals[e] = 0.0F + product(weight, load(row, e, dtype));
            else
                FOR_EACH_IN_TILE (count)
                    totals[e] += product(weight, load(row, e, dtype));
            is_first = false;
        }
        if (is_first)
            __builtin_memset(to, 0, count * bytes_in(dtype));
        else if (dtype == IRIS_FLOAT16)
            iris_narrow_fp16(to, totals, count);
        else
            FOR_EACH_IN_TILE (count)
                store(to, e, totals[e], dtype);
    }
}

IRIS_FUNCTION void norm_row(const iris_norm *norm, char *normed, uint64_t start, iris_dtype dtype)
{
    const size_t bytes = norm->hidden * bytes_in(dtype);
    const char *residual = norm->residual, *weight = norm->weight;
    char *summed = norm->summed;
    _Alignas(64) float squares[TILE] = {0}, scratch[TILE], second_scratch[TILE];
    for (size_t at = start; at < start + bytes; at += TILE * bytes_in(dtype)) {
        const size_t count = in_tile(at, start + bytes, dtype);
        const char *reduced = to_read(normed + at, count, scratch, dtype);
        char *to = to_write(summed + at, scratch, dtype);
        if (residual) {
            const char *added = to_read(residual + at, count, second_scratch, dtype);
            FOR_EACH_IN_TILE (count)
                store(to, e, load(reduced, e, dtype) + load(added, e, dtype), dtype);
        } else {
            FOR_EACH_IN_TILE (count)
                store(to, e, load(reduced, e, dtype), dtype);
        }
        write_back(summed + at, count, scratch, dtype);
        const char *rounded = to_read(summed + at, count, scratch, dtype);
        FOR_EACH_IN_TILE (count)
            squares[e] += product(load(rounded, e, dtype), load(rounded, e, dtype));
    }
    for (size_t half = TILE / 2; half; half /= 2)
        FOR_EACH_IN_TILE (half)
            squares[e] += squares[half + e];
    const float factor = inverse_root_of_mean(squares[0], norm);
    for (size_t at = 0; at < bytes; at += TILE * bytes_in(dtype)) {
        const size_t count = in_tile(at, bytes, dtype);
        const char *from = to_read(summed + start + at, count, scratch, dtype);
        const char *scale = to_read(weight + at, count, second_scratch, dtype);
        char *to = to_write(normed + start + at, scratch, dtype);
        FOR_EACH_IN_TILE (count)
            store(to, e, load(from, e, dtype) * factor * load(scale, e, dtype), dtype);
        write_back(normed + start + at, count, scratch, dtype);
    }
}

IRIS_FUNCTION void quantize(iris_e4m3 *restrict to, float *scales, const char *from,
                            uint32_t groups, iris_dtype dtype)
{
    for (size_t group = 0; group < groups; group++) {
        _Alignas(64) float scratch[IRIS_GROUP_ELEMENTS];
        const char *row = to_read(from + group * IRIS_GROUP_ELEMENTS * bytes_in(dtype),
                                  IRIS_GROUP_ELEMENTS, scratch, dtype);
        uint32_t largest = LEAST_MAGNITUDE;
        for (size_t e = 0; e < IRIS_GROUP_ELEMENTS; e++)
            largest = larger_magnitude(largest, load(row, e, dtype));
        const float inverse = 1 / (scales[group] = scale_for(largest));
        FOR_EACH_IN_TILE (IRIS_GROUP_ELEMENTS)
            to[group * IRIS_GROUP_ELEMENTS + e] = iris_float_to_e4m3(load(row, e, dtype) * inverse);
    }
}

/* Rounding to 16 bits takes most of the time here, and AVX-512 halves that. */
#ifdef __x86_64__
#define WIDEST __attribute__((target("avx512bw,avx512vl")))
#define HAS_WIDEST() (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
#else
#define WIDEST
#define HAS_WIDEST() 0
#endif

#define DEFINE_BUILD(attributes, name, parameters, call)             \
    attributes __attribute__((noinline)) static void name parameters \
    {                                                                \
        call;                                                        \
    }

/* Defines `name`, which takes the widest build that the CPU has. All give the same bits, but for
 * the payload of a NaN. */
#define DEFINE_ALL(name, parameters, arguments, call)                                              \
    DEFINE_BUILD(WIDEST, name##_widest, parameters, call)                                          \
    DEFINE_BUILD(IRIS_WIDE_, name##_wide, parameters, call)                                        \
    DEFINE_BUILD(, name##_narrow, parameters, call)                                                \
    void name parameters                                                                           \
    {                                                                                              \
        const float_mode mode = enter_default_float_mode();                                        \
        (HAS_WIDEST() ? name##_widest : IRIS_HAS_WIDE_() ? name##_wide : name##_narrow) arguments; \
        restore_float_mode(mode);                                                                  \
    }

DEFINE_ALL(iris_sum_rows_alone, (const iris_row_sum *sum), (sum),
           WITH_TYPE(sum->dtype, sum_rows, sum))
DEFINE_ALL(iris_norm_row_alone, (const iris_norm *norm, char *normed, uint64_t at),
           (norm, normed, at), WITH_TYPE(norm->dtype, norm_row, norm, normed, at))
DEFINE_ALL(iris_quantize_alone,
           (iris_e4m3 * to, float *scales, const char *from, uint32_t groups, iris_dtype dtype),
           (to, scales, from, groups, dtype), WITH_TYPE(dtype, quantize, to, scales, from, groups))
