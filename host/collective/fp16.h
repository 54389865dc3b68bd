/* Conversions of whole arrays on the CPU. They round to nearest, and may keep a NaN's payload. */
#pragma once

#include <stddef.h>

void iris_widen_fp16(float *to, const void *from, size_t count);
void iris_narrow_fp16(void *to, const float *from, size_t count);
