/* The reductions for one CPU thread. They are plain loops over a tile that stays in the first-level
 * cache, which compilers vectorise well. */
#include "host/collective/kernels/arithmetic.inl"

#define TILE_BYTES 1024
#define BITS uint8_t

/* `to` is aligned to 16. */
IRIS_FUNCTION void stream_tile(char *to, const char *tile)
{
    for (size_t at = 0; at < TILE_BYTES; at += sizeof(iris_vec16))
        iris_stream128_(to + at, *(const iris_vec16 *)(const void *)(tile + at));
}

/* GCC does not vectorise a chain of assignments of structs. */
#define STORE_TWICE(T, value) \
    const T result = value;   \
    ((T *)out)[e] = result;   \
    ((T *)also)[e] = result

/* Combines a tile, or all of two inputs, into `out` and `also`. */
typedef void combine_fn(const iris_reduction *work, size_t at, size_t bytes, void *out, void *also);

#define DEFINE_LOOPS(name, attributes, T, A, widen, combine, finish, narrow)                    \
    attributes static void name(const iris_reduction *work, size_t at, size_t bytes, void *out, \
                                void *also)                                                     \
    {                                                                                           \
        const size_t count = bytes / sizeof(T);                                                 \
        const int divisor __attribute__((unused)) = (int)work->reducer.divisor;                 \
        const T *first = (const T *)(const void *)(work->from[0] + at);                         \
        if (work->inputs == 2) {                                                                \
            const T *second = (const T *)(const void *)(work->from[1] + at);                    \
            FOR_EACH_IN_TILE (count) {                                                          \
                const A a = widen(first[e]), b = widen(second[e]), total = combine(a, b);       \
                STORE_TWICE(T, narrow(finish(A, total, divisor)));                              \
            }                                                                                   \
            return;                                                                             \
        }                                                                                       \
        _Alignas(64) A totals[TILE_BYTES / sizeof(T)];                                          \
        FOR_EACH_IN_TILE (count)                                                                \
            totals[e] = widen(first[e]);                                                        \
        for (int input = 1; input < work->inputs; input++) {                                    \
            const T *next = (const T *)(const void *)(work->from[input] + at);                  \
            FOR_EACH_IN_TILE (count) {                                                          \
                const A a = totals[e], b = widen(next[e]);                                      \
                totals[e] = combine(a, b);                                                      \
            }                                                                                   \
        }                                                                                       \
        FOR_EACH_IN_TILE (count) {                                                              \
            STORE_TWICE(T, narrow(finish(A, totals[e], divisor)));                              \
        }                                                                                       \
    }

#define DEFINE_BOTH(name, T, A, widen, combine, finish, narrow, use)    \
    DEFINE_LOOPS(name##_narrow, , T, A, widen, combine, finish, narrow) \
    DEFINE_LOOPS(name##_wide, IRIS_WIDE_, T, A, widen, combine, finish, narrow)
IRIS_REDUCERS(DEFINE_BOTH)

#define BOTH(name, ...) {name##_narrow, name##_wide},
static combine_fn *const combiners[][2] = {IRIS_REDUCERS(BOTH)};

void iris_reduce_alone(const iris_reduction *work)
{
    combine_fn *combine = combiners[work->reducer.code][IRIS_HAS_WIDE_() != 0];
    const int in_one_pass = work->inputs == 2 && work->outputs <= 2 && !work->streaming;
    const size_t step = in_one_pass ? work->bytes : TILE_BYTES;
    for (size_t at = 0; at < work->bytes; at += step) {
        const size_t bytes = work->bytes - at < step ? work->bytes - at : step;
        _Alignas(64) char tile[TILE_BYTES];
        if (work->streaming && bytes == TILE_BYTES) {
            combine(work, at, bytes, tile, tile);
            for (int output = 0; output < work->outputs; output++)
                stream_tile(work->to[output] + at, tile);
            continue;
        }
        combine(work, at, bytes, work->to[0] + at, work->to[work->outputs > 1] + at);
        for (int output = 2; output < work->outputs; output++)
            __builtin_memcpy(work->to[output] + at, work->to[0] + at, bytes);
    }
}
