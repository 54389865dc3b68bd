#ifndef BENCH_STORE_H
#define BENCH_STORE_H

#include "harness/bench.h"

/* Stores the cell's pattern into the destination's buffer. */
iris_status bench_enqueue_stores(const bench_cell *cell);

#endif
