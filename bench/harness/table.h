/* A table of results, with a row for each size. */
#pragma once

#include <iris/iris.h>

#include <stdio.h>

#define BENCH_MAX_ROWS 320 /* 16 collectives at every fourth power of two up to 1 TiB */
#define BENCH_MAX_COLUMNS (IRIS_MAX_MAPPED + 1)

typedef struct bench_row {
    const char *name; /* of a collective, or NULL in every row */
    uint64_t bytes;
    double values[BENCH_MAX_COLUMNS];
} bench_row;

typedef struct bench_table {
    const char *label;
    int columns, rows;
    char names[BENCH_MAX_COLUMNS][16];
    bench_row row[BENCH_MAX_ROWS];
} bench_table;

void bench_add_column(bench_table *table, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Returns the row's values, all zero. */
double *bench_add_row(bench_table *table, const char *name, uint64_t bytes);

void bench_print_table(const bench_table *table);
void bench_write_table_json(FILE *file, const bench_table *table);
void bench_write_table_csv(FILE *file, const bench_table *table);
