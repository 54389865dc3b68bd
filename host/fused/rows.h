/* The arithmetic of the fused operations, on rows of float32, float16 or bfloat16. */
#pragma once

#include <iris/device/types.h>

#define IRIS_GROUP_ELEMENTS 128 /* of FP8, with one scale */

/* Rows with their weights, added in order. */
typedef struct iris_row_sum {
    char *to;
    const char *const *from; /* NULL: none */
    const float *weights;
    uint32_t inputs;
    uint32_t begin, end; /* the bytes of each row */
    iris_dtype dtype;
} iris_row_sum;

/* The reduced rows lie where the normed ones go. */
typedef struct iris_norm {
    char *summed;
    const char *residual, *weight;
    uint64_t rows, hidden;
    iris_dtype dtype;
    float epsilon;
} iris_norm;

#ifndef __cplusplus
/* By one CPU thread. `at` is where the row starts in each operand. */
void iris_sum_rows_alone(const iris_row_sum *sum);
void iris_norm_row_alone(const iris_norm *norm, char *normed, uint64_t at);
void iris_quantize_alone(iris_e4m3 *to, float *scales, const char *from, uint32_t groups,
                         iris_dtype dtype);
#endif
