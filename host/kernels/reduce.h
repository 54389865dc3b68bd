/* A block reduces several inputs, in order, into one or more outputs. */
#ifndef IRIS_HOST_KERNELS_REDUCE_H
#define IRIS_HOST_KERNELS_REDUCE_H

#include <iris/device.h>

typedef struct reduction {
    const char *const *from;
    char *const *to;
    int inputs, outputs;
    size_t bytes;
    int streaming;
} reduction;

/* Vectors that a thread has in flight. On a CPU they are neighbours, and fill whole cache lines. */
#define VECTORS (IRIS_TARGET_CPU ? 8 : 2)

#if IRIS_TARGET_CPU
#define UNROLL
#else
#define UNROLL _Pragma("unroll")
#endif

/* A CPU reads unaligned vectors at full speed, and a GPU not at all. */
IRIS_FUNCTION void load_vector(void *out, const char *at)
{
#if IRIS_TARGET_CPU
    __builtin_memcpy(out, at, 16);
#else
    const iris_vec16 vector = *(const iris_vec16 *)at;
    __builtin_memcpy(out, &vector, 16);
#endif
}

IRIS_FUNCTION void store_vectors(char *at, size_t stride, const void *values, int streaming)
{
    iris_vec16 vector;
    if (IRIS_TARGET_CPU && !streaming && stride == 16) {
        __builtin_memcpy(at, values, 16 * VECTORS);
        return;
    }
    UNROLL for (int v = 0; v < VECTORS; v++)
    {
        __builtin_memcpy(&vector, (const char *)values + 16 * v, 16);
        if (streaming)
            iris_stream128_(at + (size_t)v * stride, vector);
        else if (IRIS_TARGET_CPU)
            __builtin_memcpy(at + (size_t)v * stride, &vector, 16);
        else
            *(iris_vec16 *)(void *)(at + (size_t)v * stride) = vector;
    }
}

/* How many leading bytes can go in whole rounds of vectors. */
IRIS_FUNCTION size_t vector_bytes(reduction *work, size_t round_bytes)
{
    uintptr_t inputs = 0, outputs = 0;
    if (work->bytes < round_bytes)
        return 0;
    for (int i = 0; i < work->inputs; i++)
        inputs |= (uintptr_t)work->from[i];
    for (int i = 0; i < work->outputs; i++)
        outputs |= (uintptr_t)work->to[i];
    work->streaming &= outputs % 16 == 0;
    return IRIS_TARGET_CPU || (inputs | outputs) % 16 == 0 ? work->bytes - work->bytes % round_bytes
                                                           : 0;
}

#define AS_IS(value) (value)
#define SUM(a, b) ((a) + (b))
#define SUM_32(a, b) ((int32_t)((uint32_t)(a) + (uint32_t)(b)))
#define SUM_64(a, b) ((int64_t)((uint64_t)(a) + (uint64_t)(b)))
#define LESSER(a, b) ((b) < (a) ? (b) : (a))
#define GREATER(a, b) ((b) > (a) ? (b) : (a))
#define LESSER_OR_NAN(a, b) ((((b) < (a)) | ((b) != (b))) ? (b) : (a))
#define GREATER_OR_NAN(a, b) ((((b) > (a)) | ((b) != (b))) ? (b) : (a))

/* T is stored, and A is accumulated. */
#define DEFINE_REDUCTION(name, T, A, widen, narrow, combine)                                    \
    IRIS_FUNCTION void name(reduction work)                                                     \
    {                                                                                           \
        enum {                                                                                  \
            EACH = 16 / sizeof(T),                                                              \
            ALL = EACH * VECTORS                                                                \
        };                                                                                      \
        const size_t lane = iris_thread_index(), stride = 16 * (size_t)iris_block_size();       \
        const size_t body = vector_bytes(&work, stride * VECTORS);                              \
        for (size_t at = 16 * lane; at < body; at += stride * VECTORS) {                        \
            T values[ALL];                                                                      \
            A totals[ALL];                                                                      \
            UNROLL for (int v = 0; v < VECTORS; v++)                                            \
                load_vector(&values[v * EACH], work.from[0] + at + (size_t)v * stride);         \
            UNROLL for (int e = 0; e < ALL; e++) totals[e] = widen(values[e]);                  \
            for (int input = 1; input < work.inputs; input++) {                                 \
                UNROLL for (int v = 0; v < VECTORS; v++)                                        \
                    load_vector(&values[v * EACH], work.from[input] + at + (size_t)v * stride); \
                UNROLL for (int e = 0; e < ALL; e++)                                            \
                {                                                                               \
                    const A value = widen(values[e]);                                           \
                    totals[e] = combine(totals[e], value);                                      \
                }                                                                               \
            }                                                                                   \
            UNROLL for (int e = 0; e < ALL; e++) values[e] = narrow(totals[e]);                 \
            for (int output = 0; output < work.outputs; output++)                               \
                store_vectors(work.to[output] + at, stride, values, work.streaming);            \
        }                                                                                       \
        for (size_t i = body / sizeof(T) + lane; i < work.bytes / sizeof(T);                    \
             i += iris_block_size()) {                                                          \
            A total = widen(((const T *)(const void *)work.from[0])[i]);                        \
            for (int input = 1; input < work.inputs; input++) {                                 \
                const A value = widen(((const T *)(const void *)work.from[input])[i]);          \
                total = combine(total, value);                                                  \
            }                                                                                   \
            for (int output = 0; output < work.outputs; output++)                               \
                ((T *)(void *)work.to[output])[i] = narrow(total);                              \
        }                                                                                       \
    }

#define DEFINE_TYPE(name, T, A, widen, narrow, sum, min, max) \
    DEFINE_REDUCTION(name##_sum, T, A, widen, narrow, sum)    \
    DEFINE_REDUCTION(name##_min, T, A, widen, narrow, min)    \
    DEFINE_REDUCTION(name##_max, T, A, widen, narrow, max)    \
    IRIS_FUNCTION void name(reduction work, int op)           \
    {                                                         \
        if (op == IRIS_SUM)                                   \
            name##_sum(work);                                 \
        else if (op == IRIS_MIN)                              \
            name##_min(work);                                 \
        else                                                  \
            name##_max(work);                                 \
    }

DEFINE_TYPE(reduce_int32, int32_t, int32_t, AS_IS, AS_IS, SUM_32, LESSER, GREATER)
DEFINE_TYPE(reduce_int64, int64_t, int64_t, AS_IS, AS_IS, SUM_64, LESSER, GREATER)
DEFINE_TYPE(reduce_fp16, iris_fp16, float, iris_fp16_to_float, iris_float_to_fp16, SUM,
            LESSER_OR_NAN, GREATER_OR_NAN)
DEFINE_TYPE(reduce_bf16, iris_bf16, float, iris_bf16_to_float, iris_float_to_bf16, SUM,
            LESSER_OR_NAN, GREATER_OR_NAN)
DEFINE_TYPE(reduce_float, float, float, AS_IS, AS_IS, SUM, LESSER_OR_NAN, GREATER_OR_NAN)
DEFINE_TYPE(reduce_double, double, double, AS_IS, AS_IS, SUM, LESSER_OR_NAN, GREATER_OR_NAN)

IRIS_FUNCTION void reduce(reduction work, int dtype, int op)
{
    switch (dtype) {
    case IRIS_INT32:
        reduce_int32(work, op);
        break;
    case IRIS_INT64:
        reduce_int64(work, op);
        break;
    case IRIS_FLOAT16:
        reduce_fp16(work, op);
        break;
    case IRIS_BFLOAT16:
        reduce_bf16(work, op);
        break;
    case IRIS_FLOAT32:
        reduce_float(work, op);
        break;
    default:
        reduce_double(work, op);
        break;
    }
}

#endif
