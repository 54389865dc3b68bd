/* Exact comparison of a buffer, on the host, so that it shares no kernel with what it checks. */
#ifndef BENCH_CHECK_H
#define BENCH_CHECK_H

#include "harness/bench.h"

/* Zero bytes follow the buffer up to here, to show an overrun. */
size_t bench_padded(size_t bytes);

/* Checks this rank's buffer against `byte`, or against the cell's pattern if that is negative. */
iris_status bench_compare(const bench_cell *cell, int byte, bench_verdict *verdict);

#endif
