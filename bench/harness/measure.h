/* Timing every pair of ranks. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include "harness/report.h"

typedef struct bench_results {
    bench_matrix measured, baseline, ratio;
    int wrong_cells;
} bench_results;

/* Collective. Every rank gets the results. `progress` draws a line on standard error. */
iris_status bench_measure(iris_context *ctx, const bench_spec *spec, const bench_flags *flags,
                          bool progress, bench_results *results);

#endif
