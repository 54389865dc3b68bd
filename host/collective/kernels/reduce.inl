/* A block reduces several inputs, in order, into one or more outputs. */
#pragma once

#include "arithmetic.inl"

#if IRIS_TARGET_CPU
#include "float_mode.inl"
#endif

#define BITS uint32_t

#define LOOP_OF_COMMON UNROLL
#define LOOP_OF_RARE IRIS_NO_UNROLL_

/* A thread loads a pack from so many inputs before it uses any, so a reduction among eight ranks
 * takes one round trip. A pack is a vector or, where that would be misaligned, one element. */
#define INPUTS_IN_FLIGHT 8

typedef struct packs {
    iris_vec16 inputs[INPUTS_IN_FLIGHT];
    iris_vec16 totals[4]; /* as A */
} packs;

/* Adds inputs from `first` on to the totals. After the last, inputs[0] is the result. The inputs
 * move down one by one, so that they stay in registers although the loop is not unrolled. */
#define DEFINE_COMBINING(name, T, A, widen, combine, finish, narrow, use)                 \
    IRIS_FUNCTION void combine_##name(packs *held, int first, const iris_reduction *work) \
    {                                                                                     \
        T values[16 / sizeof(T)];                                                         \
        A totals[16 / sizeof(T)];                                                         \
        __builtin_memcpy(totals, held->totals, sizeof totals);                            \
        LOOP_OF_##use for (int k = 0; k < INPUTS_IN_FLIGHT; k++)                          \
        {                                                                                 \
            if (first + k >= work->inputs)                                                \
                break;                                                                    \
            __builtin_memcpy(values, &held->inputs[0], 16);                               \
            UNROLL                                                                        \
            for (int i = 1; i < INPUTS_IN_FLIGHT; i++)                                    \
                held->inputs[i - 1] = held->inputs[i];                                    \
            UNROLL                                                                        \
            for (size_t e = 0; e < 16 / sizeof(T); e++) {                                 \
                const A value = widen(values[e]);                                         \
                totals[e] = k == 0 && first == 0 ? value : combine(totals[e], value);     \
            }                                                                             \
        }                                                                                 \
        __builtin_memcpy(held->totals, totals, sizeof totals);                            \
        UNROLL                                                                            \
        for (size_t e = 0; e < 16 / sizeof(T); e++) {                                     \
            values[e] = narrow(finish(A, totals[e], (int)work->reducer.divisor));         \
        }                                                                                 \
        __builtin_memcpy(&held->inputs[0], values, 16);                                   \
    }
IRIS_REDUCERS(DEFINE_COMBINING)

#define COMBINING_CASE(name, ...)           \
    case iris_reducer_##name:               \
        combine_##name(&held, first, work); \
        break;

#define LOAD_PACKS(T, pack)                                                  \
    UNROLL                                                                   \
    for (int k = 0; k < INPUTS_IN_FLIGHT; k++) {                             \
        T loaded = {0};                                                      \
        if (first + k < work->inputs)                                        \
            loaded = *(const T *)(const void *)(work->from[first + k] + at); \
        held.inputs[k] = pack;                                               \
    }

IRIS_FUNCTION iris_vec16 pack_of(uint64_t element)
{
    const iris_vec16 pack = {element, 0};
    return pack;
}

IRIS_FUNCTION void store_pack(char *to, iris_vec16 pack, size_t width)
{
    if (width == 16)
        *(iris_vec16 *)(void *)to = pack;
    else if (width == 8)
        *(iris_word64_ *)(void *)to = pack.low;
    else if (width == 4)
        *(iris_word32_ *)(void *)to = (uint32_t)pack.low;
    else if (width == 2)
        *(half_word *)(void *)to = (uint16_t)pack.low;
    else
        *to = (char)pack.low;
}

IRIS_FUNCTION void reduce_pack(const iris_reduction *work, size_t at, size_t width)
{
    packs held;
    held.totals[0] = held.totals[1] = held.totals[2] = held.totals[3] = held.inputs[0] = pack_of(0);
    IRIS_NO_UNROLL_
    for (int first = 0; first < work->inputs; first += INPUTS_IN_FLIGHT) {
        if (width == 16) {
            LOAD_PACKS(iris_vec16, loaded)
        } else if (width == 8) {
            LOAD_PACKS(iris_word64_, pack_of(loaded))
        } else if (width == 4) {
            LOAD_PACKS(iris_word32_, pack_of(loaded))
        } else if (width == 2) {
            LOAD_PACKS(half_word, pack_of(loaded))
        } else {
            LOAD_PACKS(uint8_t, pack_of(loaded))
        }
        switch (work->reducer.code) {
            IRIS_REDUCERS(COMBINING_CASE)
        default:
            break;
        }
    }
    IRIS_NO_UNROLL_
    for (int output = 0; output < work->outputs; output++) {
        store_pack(work->to[output] + at, held.inputs[0], width);
    }
}

IRIS_FUNCTION uintptr_t address_bits(const char *const *pointers, int count)
{
    uintptr_t bits = 0;
    for (int i = 0; i < count; i++)
        bits |= (uintptr_t)pointers[i];
    return bits;
}

IRIS_FUNCTION void reduce_together(const iris_reduction *work, uint32_t lane, uint32_t lanes)
{
    const size_t element = work->reducer.element_bytes;
    const uintptr_t addresses = address_bits(work->from, work->inputs) |
                                address_bits((const char *const *)work->to, work->outputs);
    const size_t vectors = addresses % 16 == 0 ? work->bytes / 16 : 0;
    IRIS_NO_UNROLL_
    for (size_t i = iris_afresh_(lane);; i += lanes) {
        const size_t at = i < vectors ? 16 * i : 16 * vectors + (i - vectors) * element;
        if (at >= work->bytes)
            break;
        reduce_pack(work, at, i < vectors ? 16 : element);
    }
}

/* Quotients and remainders are summed apart, so that nothing overflows. Signed elements are first
 * moved up by half of their range. The result rounds towards zero. */
IRIS_FUNCTION void average_integers(const iris_reduction *work, uint32_t lane, uint32_t lanes)
{
    const uint32_t element = work->reducer.element_bytes, inputs = (uint32_t)work->inputs;
    const uint64_t half = (uint64_t)(work->reducer.code == iris_reducer_average_signed)
                          << (8 * element - 1);
    IRIS_NO_UNROLL_
    for (size_t at = (size_t)lane * element; at < work->bytes; at += (size_t)lanes * element) {
        uint64_t mean = 0;
        uint32_t rest = 0;
        IRIS_NO_UNROLL_
        for (uint32_t input = 0; input < inputs; input++) {
            const void *from = work->from[input] + at;
            const uint64_t value = half ^ (element == 8   ? *(const iris_word64_ *)from
                                           : element == 4 ? *(const iris_word32_ *)from
                                           : element == 2 ? *(const half_word *)from
                                                          : *(const uint8_t *)from);
            mean += value / inputs;
            rest += (uint32_t)(value % inputs);
        }
        mean += rest / inputs;
        mean += mean < half && rest % inputs;
        IRIS_NO_UNROLL_
        for (int output = 0; output < work->outputs; output++) {
            store_pack(work->to[output] + at, pack_of(mean ^ half), element);
        }
    }
}

#if IRIS_TARGET_CPU
/* Only a stand-in for a GPU has several lanes, so one copy of this is enough. */
__attribute__((noinline)) static void reduce_in_lanes(const iris_reduction *work, uint32_t lane,
                                                      uint32_t lanes)
{
    reduce_together(work, lane, lanes);
}
#endif

IRIS_FUNCTION void reduce(iris_reduction *work, uint32_t lane, uint32_t lanes)
{
    if (work->reducer.code >= iris_reducer_average_signed) {
        average_integers(work, lane, lanes);
        return;
    }
#if IRIS_TARGET_CPU
    const float_mode mode = enter_default_float_mode();
    work->streaming =
        work->streaming && address_bits((const char *const *)work->to, work->outputs) % 16 == 0;
    if (lanes == 1)
        iris_reduce_alone(work);
    else
        reduce_in_lanes(work, lane, lanes);
    restore_float_mode(mode);
#else
    reduce_together(work, lane, lanes);
#endif
}
