/* The network's own costs, on this host: large writes and reads between two ranks, or start-up by
 * the number of ranks. Every rank counts as a host. scripts/network-speed runs it beside
 * ucx_perftest. */
#include "harness/trial.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TRANSFER_BYTES ((size_t)16 << 20)
#define TRANSFERS 100
#define WARM_UPS 10
#define MOST_RANKS 64

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int exit_code_of(iris_status status)
{
    if (status != IRIS_OK)
        fprintf(stderr, "network_bench: %s\n", iris_last_error());
    return status != IRIS_OK;
}

/* As ucx_perftest does: the mean over all transfers, in MiB/s. */
static iris_status time_transfers(iris_context *ctx, char *block, char *buffer, bool writing,
                                  double *rate)
{
    double start = 0;
    for (int i = -WARM_UPS; i < TRANSFERS; i++) {
        if (i == 0)
            start = now();
        BENCH_TRY(writing ? iris_write(ctx, block, buffer, TRANSFER_BYTES, 1, NULL)
                          : iris_read(ctx, buffer, block, TRANSFER_BYTES, 1, NULL));
    }
    *rate = TRANSFERS * (double)(TRANSFER_BYTES >> 20) / (now() - start);
    return IRIS_OK;
}

static iris_status write_and_read_back(iris_context *ctx, char *block, char *sent, char *received,
                                       bool *right)
{
    const bench_pattern pattern = {.seed = bench_seed(1), .mask = UINT64_MAX};
    double writing, reading;
    for (size_t i = 0; i < TRANSFER_BYTES; i++)
        sent[i] = (char)bench_byte(pattern, i);
    BENCH_TRY(time_transfers(ctx, block, sent, true, &writing));
    BENCH_TRY(time_transfers(ctx, block, received, false, &reading));
    *right = memcmp(sent, received, TRANSFER_BYTES) == 0;
    if (*right)
        printf("write %.0f MiB/s\nread %.0f MiB/s\nValidation successful.\n", writing, reading);
    else
        fputs("network_bench: what was read back differs from what was written\n", stderr);
    return IRIS_OK;
}

static int transfer(iris_context *ctx, void *unused)
{
    char *block, *buffers = calloc(2, TRANSFER_BYTES);
    bool right = buffers != NULL;
    (void)unused;
    iris_status status = iris_alloc(ctx, TRANSFER_BYTES, (void **)&block);
    if (status == IRIS_OK && right && iris_rank(ctx) == 0)
        status = write_and_read_back(ctx, block, buffers, buffers + TRANSFER_BYTES, &right);
    free(buffers);
    return exit_code_of(status) || !right;
}

/* What the process holds itself, without the code that it shares with others. */
static double resident_mebibytes(void)
{
    char line[128];
    double kibibytes = 0;
    FILE *status = fopen("/proc/self/status", "re");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "RssAnon:", 8) == 0 || strncmp(line, "RssShmem:", 9) == 0)
            kibibytes += strtod(strchr(line, ':') + 1, NULL);
    if (status)
        fclose(status);
    return kibibytes / 1024;
}

static int all_gather(void *ctx, void *all, const void *mine, size_t bytes, double timeout)
{
    (void)timeout;
    return (int)iris_host_all_gather(ctx, all, mine, bytes);
}

typedef struct costs {
    double start_seconds, start_memory, connect_seconds, connect_memory;
} costs;

static iris_status greet_everyone(iris_context *ctx, uint64_t *count)
{
    for (int step = 1; step < iris_num_ranks(ctx); step++)
        BENCH_TRY(iris_write_signal(ctx, NULL, NULL, 0, count, 1, IRIS_SIGNAL_ADD,
                                    (iris_rank(ctx) + step) % iris_num_ranks(ctx), NULL));
    return iris_wait_signal(ctx, count, IRIS_CMP_EQ, (uint64_t)iris_num_ranks(ctx) - 1, NULL);
}

static iris_status measure_costs(iris_context *launcher, costs *own)
{
    const iris_options options = {sizeof options, .heap_size = 4096, .transport = "ucx"};
    iris_context *ctx;
    uint64_t *count;
    BENCH_TRY(iris_barrier(launcher));
    double start = now();
    const double memory = resident_mebibytes();
    BENCH_TRY(iris_init(iris_rank(launcher), iris_num_ranks(launcher), all_gather, launcher,
                        &options, &ctx));
    own->start_seconds = now() - start;
    own->start_memory = resident_mebibytes() - memory;
    BENCH_TRY(iris_alloc(ctx, sizeof *count, (void **)&count));
    start = now();
    BENCH_TRY(greet_everyone(ctx, count));
    own->connect_seconds = now() - start;
    own->connect_memory = resident_mebibytes() - memory;
    return iris_finalize(ctx);
}

static int start_up(iris_context *launcher, void *unused)
{
    costs own, all[MOST_RANKS];
    double series[4][MOST_RANKS];
    const size_t ranks = (size_t)iris_num_ranks(launcher);
    (void)unused;
    if (exit_code_of(measure_costs(launcher, &own)) ||
        exit_code_of(iris_host_all_gather(launcher, all, &own, sizeof own)))
        return 1;
    for (size_t rank = 0; rank < ranks; rank++) {
        series[0][rank] = all[rank].start_seconds * 1e3;
        series[1][rank] = all[rank].start_memory;
        series[2][rank] = all[rank].connect_seconds * 1e3;
        series[3][rank] = all[rank].connect_memory;
    }
    if (iris_rank(launcher) == 0)
        printf("%5zu %12.0f %12.1f %12.0f %12.1f\n", ranks, bench_median(series[0], ranks),
               bench_median(series[1], ranks), bench_median(series[2], ranks),
               bench_median(series[3], ranks));
    return 0;
}

int main(int argc, char **argv)
{
    iris_options options = {sizeof options, .heap_size = TRANSFER_BYTES, .transport = "ucx"};
    const long most = argc == 3 && strcmp(argv[1], "start") == 0 ? strtol(argv[2], NULL, 10) : 0;
    if (argc == 2 && strcmp(argv[1], "transfer") == 0)
        return exit_code_of(iris_run(2, IRIS_RUN_PROCESSES, &options, transfer, NULL));
    if (most < 2 || most > MOST_RANKS) {
        fprintf(stderr, "usage: network_bench transfer | start RANKS, with 2 to %d ranks\n",
                MOST_RANKS);
        return 2;
    }
    options.transport = "auto";
    puts("Medians over the ranks, after iris_init and after a signal to every peer.\n"
         "ranks     start_ms    start_MiB   connect_ms  connect_MiB");
    for (int ranks = 2; ranks <= most; ranks *= 2)
        if (exit_code_of(iris_run(ranks, IRIS_RUN_PROCESSES, &options, start_up, NULL)))
            return 1;
    return 0;
}
