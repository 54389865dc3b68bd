/* How the library's kernels copy. */
#pragma once

#include <iris/kernel.h>

#if IRIS_TARGET_CPU
#include "lib/copy/copy.h"
#endif

IRIS_DEFINE_UNIT_COPY_(copy_bytes, char)

/* A kernel's put saves registers by moving bytes one at a time. Here the latency counts more. */
IRIS_FUNCTION void copy_in_lanes(char *to, const char *from, uint64_t bytes, uint32_t lane,
                                 uint32_t lanes)
{
    lane = iris_afresh_(lane);
    lanes = iris_afresh_(lanes);
    if (((uintptr_t)to ^ (uintptr_t)from) % 4 != 0 && lanes > 1)
        copy_bytes(to, from, bytes, IRIS_LINE_BYTES_, lane, lanes);
    else
        iris_copy_lanes_(to, from, bytes, lane, lanes);
}

/* Into the program's buffer. On a CPU, `streaming` goes around the cache. */
IRIS_FUNCTION void copy_result(char *to, const char *from, uint64_t bytes, int streaming,
                               uint32_t lane, uint32_t lanes)
{
#if IRIS_TARGET_CPU
    if (lanes == 1 && to != from && bytes >= 4096) {
        if (streaming)
            iris_stream_copy(to, from, bytes);
        else
            iris_cached_copy(to, from, bytes);
        return;
    }
#endif
    (void)streaming;
    copy_in_lanes(to, from, bytes, lane, lanes);
}
