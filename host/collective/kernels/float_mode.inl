/* A CPU thread may flush subnormals to zero, round another way or trap, as its program chose. A
 * reduction must not, or ranks would get different bits. On a GPU the mode is compiled in. */
#pragma once

#include <iris/kernel.h>

/* <fenv.h> would need libm, and takes as long as a small collective. */
#if defined(__x86_64__)
typedef uint32_t float_mode;
#define DEFAULT_FLOAT_MODE 0x1f80
#define FLOAT_FLAGS 0x3f /* these record what has happened, and control nothing */
#define GET_FLOAT_MODE(mode) __asm__ volatile("stmxcsr %0" : "=m"(mode))
#define SET_FLOAT_MODE(mode) __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory")
#elif defined(__aarch64__)
typedef uint64_t float_mode;
#define DEFAULT_FLOAT_MODE 0
#define FLOAT_FLAGS 0
#define GET_FLOAT_MODE(mode) __asm__ volatile("mrs %0, fpcr" : "=r"(mode))
#define SET_FLOAT_MODE(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory")
#else
typedef uint32_t float_mode;
#define DEFAULT_FLOAT_MODE 0
#define FLOAT_FLAGS 0
#define GET_FLOAT_MODE(mode) ((mode) = 0)
#define SET_FLOAT_MODE(mode) ((void)(mode))
#endif

/* Returns the mode to restore. */
IRIS_FUNCTION float_mode enter_default_float_mode(void)
{
    const float_mode standard = DEFAULT_FLOAT_MODE;
    float_mode own;
    GET_FLOAT_MODE(own);
    if ((own & ~(float_mode)FLOAT_FLAGS) == standard)
        return standard;
    SET_FLOAT_MODE(standard);
    return own;
}

IRIS_FUNCTION void restore_float_mode(float_mode mode)
{
    if (mode != DEFAULT_FLOAT_MODE)
        SET_FLOAT_MODE(mode);
}
