/* The command line that the benchmarks share. */
#pragma once

#include "harness/bench.h"

typedef struct bench_flags {
    const bench_datatype *datatype;
    uint64_t buffer_size, heap_size, block_size;
    uint64_t experiments, warmups, ranks;
    const char *output_file; /* or NULL */
    const char *heap_source; /* what asked for the heap size, or NULL */
    const char *collective;  /* or NULL for all */
    uint64_t buffers;        /* how many of that size */
    bool buffer_asked, ranks_asked;
    bool verbose, validate, baseline, threads, fresh, rotate_root, outside, help;
} bench_flags;

/* A message for the user. */
typedef struct bench_message {
    char text[600];
} bench_message;

/* Fills in `message` and returns false. */
bool bench_refuse(bench_message *message, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#define BENCH_LARGEST_SIZE ((uint64_t)1 << 56)

/* A whole number, times the unit that may follow it. */
bool bench_parse_amount(const char *flag, const char *text, uint64_t least, uint64_t most,
                        uint64_t *out, bench_message *why);

bool bench_parse_flags(int argc, char **argv, const bench_spec *spec, bench_flags *flags,
                       bench_message *why);
void bench_print_help(const bench_spec *spec);

/* BENCH_SIZE(1536) is "1.5 KiB". */
const char *bench_size_text(char *buffer, size_t room, uint64_t bytes);
#define BENCH_SIZE(bytes) bench_size_text((char[32]){0}, 32, bytes)
