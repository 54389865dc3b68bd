/* How the threads of a GPU work on rows: in packs of 16 bytes, counted from the row's start. So no
 * result depends on where a row lies. */
#pragma once

#include "../collective/kernels/arithmetic.inl"
#include "rows.h"

#define MOST_IN_PACK 8

/* Calls a function with the type as a constant, which its loops need to stay in registers. */
#define WITH_TYPE(dtype, function, ...)                               \
    ((dtype) == IRIS_BFLOAT16  ? function(__VA_ARGS__, IRIS_BFLOAT16) \
     : (dtype) == IRIS_FLOAT16 ? function(__VA_ARGS__, IRIS_FLOAT16)  \
                               : function(__VA_ARGS__, IRIS_FLOAT32))

#define FOR_EACH_IN_PACK(e, dtype) \
    UNROLL                         \
    for (uint32_t e = 0; e < 16 / bytes_in(dtype); e++)

IRIS_FUNCTION uint32_t bytes_in(iris_dtype dtype)
{
    return dtype == IRIS_FLOAT32 ? 4 : 2;
}

/* Never fused with a later sum, which compilers would do in some loops and not in others. */
IRIS_FUNCTION float product(float a, float b)
{
#if IRIS_TARGET_CUDA
    return __fmul_rn(a, b);
#else
#ifdef __clang__
#pragma clang fp contract(off)
#endif
    return a * b;
#endif
}

IRIS_FUNCTION float widened(uint32_t bits, iris_dtype dtype)
{
    const iris_fp16 half = {(uint16_t)bits};
    return dtype == IRIS_FLOAT16 ? iris_fp16_to_float(half)
                                 : iris_float_of_bits_(dtype == IRIS_FLOAT32 ? bits : bits << 16);
}

IRIS_FUNCTION uint32_t narrowed(float value, iris_dtype dtype)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    uint16_t bits;
    if (dtype == IRIS_BFLOAT16) {
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
        return bits;
    }
#endif
    return dtype == IRIS_FLOAT16    ? iris_float_to_fp16(value).bits
           : dtype == IRIS_BFLOAT16 ? iris_float_to_bf16(value).bits
                                    : iris_bits_of_float_(value);
}

IRIS_FUNCTION float element_of(iris_vec16 pack, uint32_t e, iris_dtype dtype)
{
    const uint32_t bit = 8 * bytes_in(dtype) * e;
    return widened((uint32_t)((bit < 64 ? pack.low : pack.high) >> bit % 64), dtype);
}

/* Into a place that holds zeros. */
IRIS_FUNCTION void add_bits(iris_vec16 *pack, uint32_t bit, uint64_t bits)
{
    pack->low |= bit < 64 ? bits << bit % 64 : 0;
    pack->high |= bit < 64 ? 0 : bits << bit % 64;
}

IRIS_FUNCTION void set_element(iris_vec16 *pack, uint32_t e, float value, iris_dtype dtype)
{
    add_bits(pack, 8 * bytes_in(dtype) * e, narrowed(value, dtype));
}

/* What lies past the row's `end` is zero. */
IRIS_FUNCTION iris_vec16 load_of_row(const char *row, uint64_t at, uint64_t end)
{
    uint64_t low = 0, high = 0;
    if (at + 16 <= end && (uintptr_t)row % 16 == 0) {
        const iris_vec16 whole = *(const iris_vec16 *)(const void *)(row + at);
        low = whole.low;
        high = whole.high;
    } else {
        IRIS_NO_UNROLL_
        for (uint64_t i = end < at ? 0 : end - at < 16 ? end - at : 16; i; i -= 2) {
            high = high << 16 | low >> 48;
            low = low << 16 | *(const half_word *)(const void *)(row + at + i - 2);
        }
    }
    const iris_vec16 pack = {low, high};
    return pack;
}

IRIS_FUNCTION void store_in_row(char *row, uint64_t at, uint64_t end, iris_vec16 pack)
{
    if (at + 16 <= end && (uintptr_t)row % 16 == 0) {
        *(iris_vec16 *)(void *)(row + at) = pack;
        return;
    }
    IRIS_NO_UNROLL_
    for (uint32_t i = 0; i < 16 && at + i < end; i += 2) {
        *(half_word *)(void *)(row + at + i) = (uint16_t)pack.low;
        pack.low = pack.low >> 16 | pack.high << 48;
        pack.high >>= 16;
    }
}

/* Magnitudes are compared as bits, so that a NaN is the largest and spoils its whole group. */
IRIS_FUNCTION uint32_t larger_magnitude(uint32_t bits, float value)
{
    const uint32_t magnitude = iris_bits_of_float_(value) & 0x7fffffff;
    return magnitude > bits ? magnitude : bits;
}

#define LEAST_MAGNITUDE (27U << 23) /* 2^-100, so that the scale of zeros has an inverse */

/* The largest of a group becomes the largest of FP8. */
IRIS_FUNCTION float scale_for(uint32_t magnitude)
{
    return product(iris_float_of_bits_(magnitude), 1.0F / 448);
}

IRIS_FUNCTION float inverse_root_of_mean(float squares, const iris_norm *norm)
{
    const float mean = squares / (float)norm->hidden + norm->epsilon;
#if IRIS_TARGET_CUDA
    return 1 / sqrtf(mean);
#else
    return 1 / __builtin_sqrtf(mean);
#endif
}
