/* A matrix of results, on standard output and in files. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "harness/flags.h"

typedef struct bench_matrix {
    const char *label;
    char caption[200];
    int ranks;
    double cells[IRIS_MAX_MAPPED][IRIS_MAX_MAPPED]; /* by source, then destination */
} bench_matrix;

void bench_print_matrix(const bench_matrix *matrix);

/* Whether the name has a known format and can be written. It leaves nothing behind. */
bool bench_check_output(const char *path, bench_message *why);

/* Replaces the file whole, or leaves it as it was. */
bool bench_write_output(const char *path, const bench_matrix *matrix, bench_message *why);

#endif
