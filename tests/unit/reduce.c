/* One CPU thread must give the bits that the table of reducers defines, as a GPU does. */
#include "host/collective/kernels/arithmetic.inl"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#define BITS uint8_t
#define MOST_INPUTS 8
#define BYTES 20056 /* no whole number of tiles or vectors */

static _Alignas(64) char inputs[MOST_INPUTS][BYTES + 8], outputs[3][BYTES + 8], expected[BYTES];

#define DEFINE_PLAINLY(name, T, A, widen, combine, finish, narrow, use)     \
    static size_t name(int count)                                           \
    {                                                                       \
        for (size_t e = 0; e < BYTES / sizeof(T); e++) {                    \
            T element;                                                      \
            A total = 0;                                                    \
            for (int input = 0; input < count; input++) {                   \
                memcpy(&element, inputs[input] + e * sizeof(T), sizeof(T)); \
                const A a = total, b = widen(element);                      \
                total = input ? (A)combine(a, b) : b;                       \
            }                                                               \
            element = narrow(finish(A, total, count));                      \
            memcpy(expected + e * sizeof(T), &element, sizeof(T));          \
        }                                                                   \
        return sizeof(T);                                                   \
    }
IRIS_REDUCERS(DEFINE_PLAINLY)

/* Each fills `expected`, and returns the size of an element. */
#define ROW(name, ...) {#name, name},
static const struct {
    const char *name;
    size_t (*reduce)(int count);
} reducers[] = {IRIS_REDUCERS(ROW)};

Test(reduce, random_bits_give_what_the_table_defines)
{
    const char *from[MOST_INPUTS];
    char *const to[] = {outputs[0], outputs[1], outputs[2]};
    unsigned short seed[3] = {1, 2, 3};
    for (int input = 0; input < MOST_INPUTS; input++) {
        from[input] = inputs[input];
        for (size_t at = 0; at < BYTES; at++)
            inputs[input][at] = (char)(nrand48(seed) >> 16);
    }
    for (size_t code = 0; code < sizeof reducers / sizeof *reducers; code++)
        for (int count = 1; count <= MOST_INPUTS; count++) {
            const size_t element_bytes = reducers[code].reduce(count);
            const uint32_t divisor = strstr(reducers[code].name, "average") ? (uint32_t)count : 0;
            const iris_reducer reducer = {(uint16_t)code, (uint16_t)element_bytes, divisor};
            for (int way = 0; way < 6; way++) {
                const iris_reduction work = {from, to, count, 1 + way % 3, BYTES, reducer, way / 3};
                memset(outputs, 0x55, sizeof outputs);
                iris_reduce_alone(&work);
                for (int output = 0; output < work.outputs; output++)
                    if (memcmp(to[output], expected, BYTES) != 0 || to[output][BYTES] != 0x55)
                        cr_assert_fail("%s of %d inputs", reducers[code].name, count);
            }
        }
}
