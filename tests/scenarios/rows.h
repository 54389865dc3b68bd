/* Rows of float32, float16 or bfloat16, on the host. */
#pragma once

#include "buffers.h"

#include <iris/device.h>

static const iris_dtype row_types[] = {IRIS_BFLOAT16, IRIS_FLOAT16, IRIS_FLOAT32};

static inline size_t bytes_of_type(iris_dtype dtype)
{
    return dtype == IRIS_FLOAT32 ? 4 : 2;
}

static inline float element_at(const void *row, size_t i, iris_dtype dtype)
{
    return dtype == IRIS_FLOAT32   ? ((const float *)row)[i]
           : dtype == IRIS_FLOAT16 ? iris_fp16_to_float(((const iris_fp16 *)row)[i])
                                   : iris_bf16_to_float(((const iris_bf16 *)row)[i]);
}

static inline void set_element_at(void *row, size_t i, float value, iris_dtype dtype)
{
    if (dtype == IRIS_FLOAT32)
        ((float *)row)[i] = value;
    else if (dtype == IRIS_FLOAT16)
        ((iris_fp16 *)row)[i] = iris_float_to_fp16(value);
    else
        ((iris_bf16 *)row)[i] = iris_float_to_bf16(value);
}

static inline float rounded_to(float value, iris_dtype dtype)
{
    union {
        float whole;
        iris_fp16 half;
        iris_bf16 brain;
    } room;
    set_element_at(&room, 0, value, dtype);
    return element_at(&room, 0, dtype);
}

static inline uint64_t hash_of(uint64_t a, uint64_t b, uint64_t c)
{
    uint64_t state = (a * 1000003 + b) * 10000019 + c + 1;
    next_random(&state);
    return next_random(&state) * 0x9e3779b97f4a7c15 >> 20;
}

/* Between -2 and 2, with all the bits of a float, so that the order of a sum shows. */
static inline float random_float(uint64_t a, uint64_t b, uint64_t c)
{
    return (float)(hash_of(a, b, c) % (1 << 24)) / (1 << 22) - 2;
}

static inline void download(void *to, place from, size_t bytes)
{
    OK(iris_read(from.owner->ctx, to, from.at, bytes, from.owner->rank, NULL));
}
