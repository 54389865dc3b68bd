/* The words of the table in reducers.h, and what the library's arithmetic shares. */
#pragma once

#include "reducers.h"

#include <iris/kernel.h>

#if IRIS_TARGET_CPU
#define UNROLL
#else
#define UNROLL _Pragma("unroll")
#endif

/* A loop for one CPU thread, whose rounds do not depend on each other. */
#ifdef __clang__
#define INDEPENDENTLY _Pragma("clang loop vectorize(assume_safety)")
#define UNROLL_TILE
#else
#define INDEPENDENTLY _Pragma("GCC ivdep")
/* For loops so short that the counting takes half of their time. Clang unrolls them unasked. */
#define UNROLL_TILE _Pragma("GCC unroll 4")
#endif
#define FOR_EACH_IN_TILE(count) INDEPENDENTLY for (size_t e = 0; e < (count); e++)

typedef uint16_t __attribute__((may_alias)) half_word;

#define AS_IS(value) (value)
#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))
#define BIT_AND(a, b) ((a) & (b))
#define BIT_OR(a, b) ((a) | (b))
#define BIT_XOR(a, b) ((a) ^ (b))
#define LESSER(a, b) ((b) < (a) ? (b) : (a))
#define GREATER(a, b) ((b) > (a) ? (b) : (a))
#define LESSER_OR_NAN(a, b) ((((b) < (a)) | ((b) != (b))) ? (b) : (a))
#define GREATER_OR_NAN(a, b) ((((b) > (a)) | ((b) != (b))) ? (b) : (a))

/* Which of two NaNs survives a sum is up to the compiler, and may differ between its loops. */
#define KEPT(A, total, divisor) (total)
#define ONE_NAN(A, total, divisor) ((total) != (total) ? (A)__builtin_nanf("") : (total))
#define DIVIDED(A, total, divisor) ONE_NAN(A, (total) / (A)(divisor), divisor)
