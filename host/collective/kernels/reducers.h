/* The ways to combine elements. Types and ops that give the same bits share one. */
#pragma once

#include <iris/device/types.h>

/* X(name, T, A, widen, combine, finish, narrow, use), where T is stored and A is accumulated. A
 * GPU unrolls those whose use is COMMON. */
#define IRIS_INTEGER_REDUCERS(X, bits, A)                                              \
    X(sum_##bits, uint##bits##_t, A, AS_IS, SUM, KEPT, (uint##bits##_t), RARE)         \
    X(product_##bits, uint##bits##_t, A, AS_IS, PRODUCT, KEPT, (uint##bits##_t), RARE) \
    X(min_i##bits, int##bits##_t, int##bits##_t, AS_IS, LESSER, KEPT, AS_IS, RARE)     \
    X(max_i##bits, int##bits##_t, int##bits##_t, AS_IS, GREATER, KEPT, AS_IS, RARE)    \
    X(min_u##bits, uint##bits##_t, uint##bits##_t, AS_IS, LESSER, KEPT, AS_IS, RARE)   \
    X(max_u##bits, uint##bits##_t, uint##bits##_t, AS_IS, GREATER, KEPT, AS_IS, RARE)

/* In the order of iris_op. */
#define IRIS_FLOAT_REDUCERS(X, name, T, A, widen, narrow, use)        \
    X(sum_##name, T, A, widen, SUM, ONE_NAN, narrow, use)             \
    X(min_##name, T, A, widen, LESSER_OR_NAN, ONE_NAN, narrow, RARE)  \
    X(max_##name, T, A, widen, GREATER_OR_NAN, ONE_NAN, narrow, RARE) \
    X(average_##name, T, A, widen, SUM, DIVIDED, narrow, use)         \
    X(product_##name, T, A, widen, PRODUCT, ONE_NAN, narrow, RARE)

#define IRIS_NATIVE_REDUCERS(X)                                      \
    IRIS_INTEGER_REDUCERS(X, 8, uint32_t)                            \
    IRIS_INTEGER_REDUCERS(X, 16, uint32_t)                           \
    IRIS_INTEGER_REDUCERS(X, 32, uint32_t)                           \
    IRIS_INTEGER_REDUCERS(X, 64, uint64_t)                           \
    X(bit_and, BITS, BITS, AS_IS, BIT_AND, KEPT, AS_IS, RARE)        \
    X(bit_or, BITS, BITS, AS_IS, BIT_OR, KEPT, AS_IS, RARE)          \
    X(bit_xor, BITS, BITS, AS_IS, BIT_XOR, KEPT, AS_IS, RARE)        \
    IRIS_FLOAT_REDUCERS(X, fp32, float, float, AS_IS, AS_IS, COMMON) \
    IRIS_FLOAT_REDUCERS(X, fp64, double, double, AS_IS, AS_IS, RARE)

/* These are accumulated in float. */
#define IRIS_NARROW_REDUCERS(X)                                                                    \
    IRIS_FLOAT_REDUCERS(X, e4m3, iris_e4m3, float, iris_e4m3_to_float, iris_float_to_e4m3, RARE)   \
    IRIS_FLOAT_REDUCERS(X, e5m2, iris_e5m2, float, iris_e5m2_to_float, iris_float_to_e5m2, RARE)   \
    IRIS_FLOAT_REDUCERS(X, fp16, iris_fp16, float, iris_fp16_to_float, iris_float_to_fp16, COMMON) \
    IRIS_FLOAT_REDUCERS(X, bf16, iris_bf16, float, iris_bf16_to_float, iris_float_to_bf16, COMMON)

#define IRIS_REDUCERS(X) IRIS_NATIVE_REDUCERS(X) IRIS_NARROW_REDUCERS(X)

#define IRIS_REDUCER_CODE(name, ...) iris_reducer_##name,
enum iris_reducer_code {
    IRIS_REDUCERS(IRIS_REDUCER_CODE)
    /* These two serve every width. */
    iris_reducer_average_signed,
    iris_reducer_average_unsigned
};

typedef struct iris_reducer {
    uint16_t code, element_bytes;
    uint32_t divisor; /* of an average */
} iris_reducer;

/* Several inputs, in order, into one or more outputs. An output may be an input, but only element
 * for element. */
typedef struct iris_reduction {
    const char *const *from;
    char *const *to;
    int inputs, outputs;
    size_t bytes;
    iris_reducer reducer;
    int streaming; /* only if the outputs are aligned to 16 */
} iris_reduction;

#ifndef __cplusplus
/* The sum for an average of floats, which must divide only once. Any other stays as it is. */
static inline iris_reducer iris_without_division(iris_reducer reducer)
{
    if (reducer.divisor && reducer.code < iris_reducer_average_signed) {
        reducer.code -= iris_reducer_average_fp32 - iris_reducer_sum_fp32;
        reducer.divisor = 0;
    }
    return reducer;
}

/* By one CPU thread. It takes every reducer but the last two. */
void iris_reduce_alone(const iris_reduction *work);
#endif
