/* Collectives stream only what outgrows the cache, so the edges of that copy are tested here. */
#include "host/kernels/fan_out.h"

#include <criterion/criterion.h>
#include <string.h>

#define MOST_OUTPUTS 5
#define ROOM ((size_t)LONG_COPY_BYTES + TILE_BYTES)

static void check_fan_out(int outputs, size_t bytes, size_t skew, int streaming)
{
    _Alignas(LINE_BYTES) static char source[ROOM], targets[MOST_OUTPUTS][ROOM], expected[ROOM];
    const char *from = source + skew % 5;
    char *to[MOST_OUTPUTS];
    for (size_t i = 0; i < bytes + 5; i++)
        source[i] = (char)((i + skew) % 251 + 1);
    memset(targets, 0, sizeof targets);
    for (int output = 0; output < outputs; output++)
        to[output] = targets[output] + (skew + 23 * (size_t)output) % LINE_BYTES;

    fan_out(to, outputs, from, bytes, streaming);
    iris_streaming_fence();
    for (int output = 0; output < outputs; output++) {
        memset(expected, 0, ROOM);
        memcpy(expected + (to[output] - targets[output]), from, bytes);
        if (memcmp(targets[output], expected, ROOM) != 0)
            cr_assert_fail("output %d of %d is wrong for %zu bytes, skew %zu, streaming %d", output,
                           outputs, bytes, skew, streaming);
    }
}

Test(fan_out, every_output_gets_exactly_the_bytes)
{
    static const size_t sizes[] = {0,
                                   1,
                                   LINE_BYTES + 1,
                                   TILE_BYTES + LINE_BYTES - 1,
                                   TILE_BYTES + LINE_BYTES,
                                   2 * TILE_BYTES,
                                   9 * TILE_BYTES + 77,
                                   LONG_COPY_BYTES + 131};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        for (int outputs = 0; outputs <= MOST_OUTPUTS; outputs++)
            for (size_t skew = 0; skew < LINE_BYTES; skew++)
                for (int streaming = 0; streaming < 2; streaming++)
                    check_fan_out(outputs, sizes[i], skew, streaming);
}
