#include <iris/device.h>

#include <criterion/criterion.h>
#include <math.h>

static float fp16_by_definition(unsigned bits)
{
    const int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    return exponent ? ldexpf((float)(1024 + fraction), exponent - 25)
                    : ldexpf((float)fraction, -24);
}

/* Between each value and the next: the value itself, the tie, and the floats on both sides of
 * it. */
Test(half, fp16_rounds_to_nearest_even)
{
    for (unsigned bits = 0; bits < 0x7c00; bits++) {
        const float value = fp16_by_definition(bits),
                    tie = (value + fp16_by_definition(bits + 1)) / 2;
        if (iris_fp16_to_float((iris_fp16){(uint16_t)bits}) != value ||
            iris_fp16_to_float((iris_fp16){(uint16_t)(bits | 0x8000)}) != -value ||
            iris_float_to_fp16(-value).bits != (bits | 0x8000) ||
            iris_float_to_fp16(tie).bits != bits + bits % 2 ||
            iris_float_to_fp16(nextafterf(tie, 0)).bits != bits ||
            iris_float_to_fp16(nextafterf(tie, INFINITY)).bits != bits + 1)
            cr_assert_fail("at %#x", bits);
    }
    cr_assert(iris_float_to_fp16(1e30F).bits == 0x7c00 &&
              isinf(iris_fp16_to_float((iris_fp16){0x7c00})));
    cr_assert(isnan(iris_fp16_to_float(iris_float_to_fp16(NAN))));
}

Test(half, bf16_rounds_to_nearest_even)
{
    cr_assert_eq(iris_bf16_to_float(iris_float_to_bf16(257)), 256);
    cr_assert_eq(iris_bf16_to_float(iris_float_to_bf16(-259)), -260);
    cr_assert_eq(iris_bf16_to_float(iris_float_to_bf16(257.01F)), 258);
    cr_assert(isnan(iris_bf16_to_float(iris_float_to_bf16(iris_float_of_bits_(0x7f800001)))));
    cr_assert(isnan(iris_bf16_to_float(iris_float_to_bf16(iris_float_of_bits_(0xffffffff)))));
}

static float fp8_by_definition(unsigned bits, int mantissa)
{
    const int exponent = (int)bits >> mantissa, one = 1 << mantissa, bias = mantissa == 3 ? 7 : 15;
    return ldexpf((float)((int)bits % one + (exponent ? one : 0)),
                  (exponent ? exponent : 1) - bias - mantissa);
}

static unsigned to_fp8(float value, int mantissa)
{
    return mantissa == 3 ? iris_float_to_e4m3(value).bits : iris_float_to_e5m2(value).bits;
}

Test(half, fp8_rounds_to_nearest_even)
{
    for (int mantissa = 2; mantissa <= 3; mantissa++) {
        const unsigned most = mantissa == 3 ? 0x7e : 0x7c;
        for (unsigned bits = 0; bits < most; bits++) {
            const float value = fp8_by_definition(bits, mantissa),
                        tie = (value + fp8_by_definition(bits + 1, mantissa)) / 2;
            const uint8_t negative = (uint8_t)(bits | 0x80);
            cr_assert_eq(mantissa == 3 ? iris_e4m3_to_float((iris_e4m3){negative})
                                       : iris_e5m2_to_float((iris_e5m2){negative}),
                         -value);
            cr_assert(to_fp8(-value, mantissa) == negative &&
                          to_fp8(tie, mantissa) == bits + bits % 2 &&
                          to_fp8(nextafterf(tie, 0), mantissa) == bits &&
                          to_fp8(nextafterf(tie, INFINITY), mantissa) == bits + 1,
                      "at %#x", bits);
        }
        cr_assert(to_fp8(1e9F, mantissa) == most && to_fp8(INFINITY, mantissa) == most);
    }
    cr_assert(iris_e4m3_to_float((iris_e4m3){0x7e}) == 448 &&
              isinf(iris_e5m2_to_float((iris_e5m2){0x7c})));
    cr_assert(isnan(iris_e4m3_to_float(iris_float_to_e4m3(NAN))) &&
              isnan(iris_e5m2_to_float(iris_float_to_e5m2(NAN))));
}
