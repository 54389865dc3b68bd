/* The data that benchmarks move. It depends on the position and the cell, no byte of it is zero,
 * and as floats it is finite. */
#ifndef BENCH_PATTERN_H
#define BENCH_PATTERN_H

#include <iris/device.h>

typedef struct bench_pattern {
    uint64_t seed;
    uint64_t mask; /* clears the top bit of each element's exponent */
} bench_pattern;

#define BENCH_LOW_BITS 0x0101010101010101ULL

/* The 16 bytes at offset 16 * index. It is cheap enough to hide behind the stores. */
IRIS_FUNCTION iris_vec16 bench_vector(bench_pattern pattern, uint64_t index)
{
    const uint64_t low =
        (((index + pattern.seed) * 0x9e3779b97f4a7c15ULL) & pattern.mask) | BENCH_LOW_BITS;
    const iris_vec16 vector = {low, low ^ (pattern.mask & ~BENCH_LOW_BITS)};
    return vector;
}

IRIS_FUNCTION unsigned char bench_byte(bench_pattern pattern, uint64_t offset)
{
    const iris_vec16 vector = bench_vector(pattern, offset / 16);
    return (unsigned char)((offset & 8 ? vector.high : vector.low) >> offset % 8 * 8);
}

#endif
