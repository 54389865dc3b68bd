/* The reductions for one CPU thread. They take two operands at a time, in plain loops over a tile
 * that stays in the first-level cache. Compilers vectorise those, and nothing richer. */
#include "host/collective/fp16.h"
#include "host/collective/kernels/arithmetic.inl"

#include <string.h>

#define TILE_BYTES 1024
#define BITS uint8_t

/* Without `second`, it only finishes `first`. */
typedef void combine_fn(const void *first, const void *second, size_t bytes, int divisor, void *out,
                        void *also);

#define DEFINE_COMBINE(name, attributes, T, A, combine, finish)                                   \
    attributes static void name(const void *first, const void *second, size_t bytes,              \
                                __attribute__((unused)) int divisor, void *out, void *also)       \
    {                                                                                             \
        if (!second) {                                                                            \
            FOR_EACH_IN_TILE (bytes / sizeof(T))                                                  \
                ((T *)out)[e] = ((T *)also)[e] = finish(T, ((const T *)first)[e], divisor);       \
            return;                                                                               \
        }                                                                                         \
        UNROLL_TILE                                                                               \
        FOR_EACH_IN_TILE (bytes / sizeof(T)) {                                                    \
            const A a = ((const T *)first)[e], b = ((const T *)second)[e], total = combine(a, b); \
            ((T *)out)[e] = ((T *)also)[e] = (T)finish(A, total, divisor);                        \
        }                                                                                         \
    }

#define DEFINE_COMBINES(name, T, A, widen, combine, finish, ...) \
    DEFINE_COMBINE(name##_plain, , T, A, combine, finish)        \
    DEFINE_COMBINE(name##_wide, IRIS_WIDE_, T, A, combine, finish)
IRIS_NATIVE_REDUCERS(DEFINE_COMBINES)

#define COMBINES(name, ...) [iris_reducer_##name] = {name##_plain, name##_wide},
static combine_fn *const combiners[][2] = {IRIS_NATIVE_REDUCERS(COMBINES)};

/* A float of fewer than 32 bits, which is combined as one of 32. */
typedef struct narrow_type {
    void (*widen)(float *to, const void *from, size_t count);
    void (*narrow)(void *to, const float *from, size_t count);
} narrow_type;

#define DEFINE_CONVERSIONS(name, attributes, type, round)                           \
    attributes static void widen_##name(float *to, const void *from, size_t count)  \
    {                                                                               \
        UNROLL_TILE                                                                 \
        FOR_EACH_IN_TILE (count)                                                    \
            to[e] = iris_##type##_to_float(((const iris_##type *)from)[e]);         \
    }                                                                               \
    attributes static void narrow_##name(void *to, const float *from, size_t count) \
    {                                                                               \
        UNROLL_TILE                                                                 \
        FOR_EACH_IN_TILE (count)                                                    \
            ((iris_##type *)to)[e] = round(from[e]);                                \
    }

/* The one NaN that a reduction gives needs no case of its own. */
IRIS_FUNCTION iris_bf16 round_to_bf16(float value)
{
    const uint32_t bits = iris_bits_of_float_(value);
    return (iris_bf16){(uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

DEFINE_CONVERSIONS(e4m3_plain, , e4m3, iris_float_to_e4m3)
DEFINE_CONVERSIONS(e5m2_plain, , e5m2, iris_float_to_e5m2)
DEFINE_CONVERSIONS(bf16_plain, , bf16, round_to_bf16)
DEFINE_CONVERSIONS(e4m3_wide, IRIS_WIDE_, e4m3, iris_float_to_e4m3)
DEFINE_CONVERSIONS(e5m2_wide, IRIS_WIDE_, e5m2, iris_float_to_e5m2)
DEFINE_CONVERSIONS(bf16_wide, IRIS_WIDE_, bf16, round_to_bf16)

#define CONVERSIONS(type)                              \
    {                                                  \
        {widen_##type##_plain, narrow_##type##_plain}, \
        {                                              \
            widen_##type##_wide, narrow_##type##_wide  \
        }                                              \
    }
/* In the order of IRIS_NARROW_REDUCERS. */
static const narrow_type narrow_types[][2] = {
    CONVERSIONS(e4m3),
    CONVERSIONS(e5m2),
    {{iris_widen_fp16, iris_narrow_fp16}, {iris_widen_fp16, iris_narrow_fp16}},
    CONVERSIONS(bf16)};

typedef struct method {
    combine_fn *partial, *last; /* only the last step of an average divides */
    const narrow_type *type;    /* or NULL */
} method;

static method method_for(iris_reducer reducer)
{
    const int is_wide = IRIS_HAS_WIDE_() != 0, ops = iris_reducer_sum_e5m2 - iris_reducer_sum_e4m3;
    const narrow_type *type = NULL;
    const int narrow = reducer.code - iris_reducer_sum_e4m3;
    if (narrow >= 0) {
        type = &narrow_types[narrow / ops][is_wide];
        reducer.code = (uint16_t)(iris_reducer_sum_fp32 + narrow % ops);
    }
    return (method){combiners[iris_without_division(reducer).code][is_wide],
                    combiners[reducer.code][is_wide], type};
}

IRIS_FUNCTION const void *operand(const method *how, const char *input, size_t count,
                                  float *scratch)
{
    if (!how->type)
        return input;
    how->type->widen(scratch, input, count);
    return scratch;
}

/* At most a tile, unless two inputs need no conversion. */
IRIS_FUNCTION void reduce_part(const iris_reduction *work, const method *how, size_t at,
                               size_t bytes, void *out, void *also)
{
    _Alignas(64) float totals[TILE_BYTES], next[TILE_BYTES]; /* a tile of FP8, widened */
    const size_t count = how->type ? bytes / work->reducer.element_bytes : 0;
    const size_t widened = how->type ? count * sizeof(float) : bytes;
    const int divisor = (int)work->reducer.divisor, last = work->inputs - 1;
    const void *first = operand(how, work->from[0] + at, count, totals);
    for (int input = 1; input < last; input++, first = totals)
        how->partial(first, operand(how, work->from[input] + at, count, next), widened, divisor,
                     totals, totals);
    const void *second = last ? operand(how, work->from[last] + at, count, next) : NULL;
    if (!how->type) {
        how->last(first, second, bytes, divisor, out, also);
        return;
    }
    how->last(first, second, widened, divisor, totals, totals);
    how->type->narrow(out, totals, count);
    if (also != out)
        memcpy(also, out, bytes);
}

/* `to` is aligned to 16. */
IRIS_FUNCTION void stream_tile(char *to, const char *tile)
{
    for (size_t at = 0; at < TILE_BYTES; at += sizeof(iris_vec16))
        iris_stream128_(to + at, *(const iris_vec16 *)(const void *)(tile + at));
}

void iris_reduce_alone(const iris_reduction *work)
{
    const method how = method_for(work->reducer);
    const int in_one_pass =
        work->inputs == 2 && work->outputs <= 2 && !work->streaming && !how.type;
    const size_t step = in_one_pass ? work->bytes : TILE_BYTES;
    for (size_t at = 0; at < work->bytes; at += step) {
        const size_t bytes = work->bytes - at < step ? work->bytes - at : step;
        _Alignas(64) char tile[TILE_BYTES];
        if (work->streaming && bytes == TILE_BYTES) {
            reduce_part(work, &how, at, bytes, tile, tile);
            for (int output = 0; output < work->outputs; output++)
                stream_tile(work->to[output] + at, tile);
            continue;
        }
        reduce_part(work, &how, at, bytes, work->to[0] + at, work->to[work->outputs > 1] + at);
        for (int output = 2; output < work->outputs; output++)
            memcpy(work->to[output] + at, work->to[0] + at, bytes);
    }
}
