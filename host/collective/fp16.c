#include "host/collective/fp16.h"

#include "host/collective/kernels/arithmetic.inl"

#ifdef __x86_64__
#include <immintrin.h>

/* Every CPU with AVX2 has F16C, but compilers do not vectorise with it. Both functions
 * return how many elements they took. */
#define WITH_F16C(convert) (__builtin_cpu_supports("avx2") ? (convert) : 0)

__attribute__((target("f16c"))) static size_t widen(float *to, const iris_fp16 *from, size_t count)
{
    size_t e = 0;
    UNROLL_TILE
    for (; e + 8 <= count; e += 8)
        _mm256_storeu_ps(to + e, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + e))));
    return e;
}

__attribute__((target("f16c"))) static size_t narrow(iris_fp16 *to, const float *from, size_t count)
{
    size_t e = 0;
    UNROLL_TILE
    for (; e + 8 <= count; e += 8)
        _mm_storeu_si128((void *)(to + e),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + e), _MM_FROUND_TO_NEAREST_INT));
    return e;
}
#else
#define WITH_F16C(convert) 0
#endif

void iris_widen_fp16(float *to, const void *from, size_t count)
{
    for (size_t e = WITH_F16C(widen(to, from, count)); e < count; e++)
        to[e] = iris_fp16_to_float(((const iris_fp16 *)from)[e]);
}

void iris_narrow_fp16(void *to, const float *from, size_t count)
{
    for (size_t e = WITH_F16C(narrow(to, from, count)); e < count; e++)
        ((iris_fp16 *)to)[e] = iris_float_to_fp16(from[e]);
}
