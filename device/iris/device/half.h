/* Conversions between float and the 16-bit and 8-bit types. They round to nearest, ties to even. */
#ifndef IRIS_DEVICE_HALF_H
#define IRIS_DEVICE_HALF_H

#include <iris/device/atomic_typed.h>

IRIS_FUNCTION float iris_bf16_to_float(iris_bf16 value)
{
    return iris_float_of_bits_((uint32_t)value.bits << 16);
}

IRIS_FUNCTION iris_bf16 iris_float_to_bf16(float value)
{
    const uint32_t bits = iris_bits_of_float_(value);
    const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    const uint32_t quiet_nan = bits | 0x400000;
    const iris_bf16 result = {
        (uint16_t)(((bits & 0x7fffffff) > 0x7f800000 ? quiet_nan : rounded) >> 16)};
    return result;
}

/* The CPU forms have no branches, so that loops over them vectorise. */
IRIS_FUNCTION uint32_t iris_choose_(int condition, uint32_t if_true, uint32_t if_false)
{
    const uint32_t mask = 0 - (uint32_t)condition;
    return (if_true & mask) | (if_false & ~mask);
}

IRIS_FUNCTION float iris_fp16_to_float(iris_fp16 value)
{
#if IRIS_TARGET_CUDA
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
#elif IRIS_TARGET_HIP
    return __builtin_bit_cast(_Float16, value.bits);
#else
    const int32_t magnitude = value.bits & 0x7fff;
    const uint32_t rebias = iris_choose_(magnitude >= 0x7c00, 224U << 23, 112U << 23);
    const uint32_t subnormal = iris_bits_of_float_((float)magnitude * (1.0F / 16777216));
    const uint32_t bits =
        iris_choose_(magnitude < 0x400, subnormal, ((uint32_t)magnitude << 13) + rebias);
    return iris_float_of_bits_(bits | (uint32_t)(value.bits & 0x8000) << 16);
#endif
}

IRIS_FUNCTION iris_fp16 iris_float_to_fp16(float value)
{
    iris_fp16 result;
#if IRIS_TARGET_CUDA
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#elif IRIS_TARGET_HIP
    result.bits = __builtin_bit_cast(uint16_t, (_Float16)value);
#else
    const uint32_t bits = iris_bits_of_float_(value);
    const uint32_t magnitude = bits & 0x7fffffff;
    const uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* One unit in the last place of 0.5 is the smallest fp16, so the addition does the rounding. */
    const uint32_t subnormal = iris_bits_of_float_(iris_float_of_bits_(magnitude) + 0.5F) & 0x7ff;
    uint32_t half = iris_choose_(magnitude < 113U << 23, subnormal, normal);
    half = iris_choose_(magnitude >= 143U << 23, 0x7c00, half);
    half = iris_choose_(magnitude > 0x7f800000, 0x7e00, half);
    result.bits = (uint16_t)(half | (bits >> 16 & 0x8000));
#endif
    return result;
}

IRIS_FUNCTION float iris_e5m2_to_float(iris_e5m2 value)
{
    const iris_fp16 wider = {(uint16_t)(value.bits << 8)};
    return iris_fp16_to_float(wider);
}

IRIS_FUNCTION float iris_e4m3_to_float(iris_e4m3 value)
{
    const uint32_t magnitude = value.bits & 0x7fU;
    const iris_fp16 scaled = {(uint16_t)(iris_choose_(magnitude == 0x7f, 0x7e00, magnitude << 7) |
                                         (value.bits & 0x80U) << 8)};
    return iris_fp16_to_float(scaled) * 256;
}

/* `most` is what any larger magnitude becomes. */
IRIS_FUNCTION uint8_t iris_float_to_fp8_(float value, uint32_t mantissa, uint32_t bias,
                                         uint32_t most)
{
    const uint32_t bits = iris_bits_of_float_(value), magnitude = bits & 0x7fffffff;
    const uint32_t dropped = 23 - mantissa, rebias = (127 - bias) << 23;
    const uint32_t normal =
        (magnitude - rebias + (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
    const float rounder = iris_float_of_bits_(rebias + ((dropped + 1) << 23));
    const uint32_t subnormal = iris_bits_of_float_(iris_float_of_bits_(magnitude) + rounder) & 0xff;
    uint32_t small = iris_choose_(magnitude < rebias + (1U << 23), subnormal, normal);
    small = iris_choose_(small > most, most, small);
    return (uint8_t)(iris_choose_(magnitude > 0x7f800000, 0x7f, small) | (bits >> 24 & 0x80));
}

/* It has no infinity, so whatever is larger becomes 448. */
IRIS_FUNCTION iris_e4m3 iris_float_to_e4m3(float value)
{
    const iris_e4m3 result = {iris_float_to_fp8_(value, 3, 7, 0x7e)};
    return result;
}

IRIS_FUNCTION iris_e5m2 iris_float_to_e5m2(float value)
{
    const iris_e5m2 result = {iris_float_to_fp8_(value, 2, 15, 0x7c)};
    return result;
}

#endif
