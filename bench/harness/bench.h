/* The benchmarks' harness. It parses the flags, starts the ranks, sizes the buffer, times every
 * pair of ranks and prints the matrix. A benchmark is a kernel and a bench_spec. */
#ifndef BENCH_H
#define BENCH_H

#include "harness/pattern.h"

#include <iris/iris.h>

#include <stdbool.h>

#define BENCH_TRY(expression)                   \
    do {                                        \
        const iris_status tried = (expression); \
        if (tried != IRIS_OK)                   \
            return tried;                       \
    } while (0)

/* One cell of the matrix. */
typedef struct bench_cell {
    iris_context *ctx;
    iris_device dev;
    iris_stream stream;
    char *buffer; /* symmetric */
    size_t bytes;
    size_t block_bytes; /* --block_size elements */
    int source, destination;
    bench_pattern pattern; /* differs from cell to cell */
} bench_cell;

/* What a check found. It starts empty, which means right. */
typedef struct bench_verdict {
    char wrong[200];
} bench_verdict;

/* One way of doing the work. The destination's buffer is zero before `prepare`. */
typedef struct bench_method {
    const char *label;
    /* Optional. Runs on every rank before a cell. */
    iris_status (*prepare)(const bench_cell *cell);
    /* Runs on the source: puts the work into the cell's stream, once. */
    iris_status (*enqueue)(const bench_cell *cell);
    /* Runs on every rank after a cell, with --validate. */
    iris_status (*check)(const bench_cell *cell, bench_verdict *verdict);
} bench_method;

typedef struct bench_spec {
    const char *name;
    const char *summary;
    bench_method method;
    const bench_method *baseline; /* optional: measured beside it with --baseline */
} bench_spec;

/* Returns 0, or 1 if the run or its validation failed, or 2 for bad flags. */
int bench_main(int argc, char **argv, const bench_spec *spec);

/* A check: the destination's buffer holds the cell's pattern, to the byte, and nothing follows. */
iris_status bench_check_pattern(const bench_cell *cell, bench_verdict *verdict);

/* The limit for stores: a bare loop of streaming stores on a CPU, the device's memset on a GPU. */
extern const bench_method bench_bare_stores;

#endif
