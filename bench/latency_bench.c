/* Two ranks bounce a signal, each waiting for the exact value that the other must have sent. */
#include <iris/kernel.h>

typedef struct bounce_args {
    iris_device dev;
    uint64_t *signal;
    uint64_t first, last;
    int peer, serves;
} bounce_args;

IRIS_KERNEL(bounce, bounce_args, args)
{
    for (uint64_t value = args->first; value <= args->last; value++) {
        if (args->serves)
            iris_signal(args->dev, args->signal, value, IRIS_SIGNAL_SET, args->peer);
        if (iris_wait_until(args->dev, args->signal, IRIS_CMP_EQ, value) != IRIS_OK)
            return;
        if (!args->serves)
            iris_signal(args->dev, args->signal, value, IRIS_SIGNAL_SET, args->peer);
    }
}

#if IRIS_TARGET_CPU

#include "harness/check.h"

#include <string.h>

/* Processes that share a GPU may take a time slice for each hop. */
static uint64_t round_trips(const bench_cell *cell)
{
    iris_rank_info from = IRIS_RANK_INFO_INIT, to = IRIS_RANK_INFO_INIT;
    if (cell->remote)
        return 1000;
    if (iris_get_rank_info(cell->ctx, cell->source, &from) ||
        iris_get_rank_info(cell->ctx, cell->destination, &to) || from.gpu < 0)
        return 20000;
    return cell->source != cell->destination && strcmp(from.device_id, to.device_id) == 0 ? 20
                                                                                          : 1000;
}

static uint64_t hops(const bench_cell *cell)
{
    return round_trips(cell) * (cell->source == cell->destination ? 1 : 2);
}

/* A run is one round trip to line the ranks up, and then the timed ones. */
static iris_status enqueue_trips(const bench_cell *cell, uint64_t first, uint64_t last)
{
    const uint64_t before = cell->runs * (round_trips(cell) + 1) + 1;
    const int serves = cell->dev.rank == cell->source;
    const bounce_args args = {cell->dev,
                              cell->scratch,
                              before + first,
                              before + last,
                              serves ? cell->destination : cell->source,
                              serves};
    return iris_launch(cell->ctx, &bounce, (iris_grid){1, 1, 0}, &args, sizeof args, cell->stream);
}

static iris_status load_kernel(const bench_cell *cell)
{
    return iris_kernel_load(cell->ctx, &bounce);
}

static iris_status line_up(const bench_cell *cell)
{
    return enqueue_trips(cell, 0, 0);
}

static iris_status enqueue(const bench_cell *cell)
{
    return enqueue_trips(cell, 1, round_trips(cell));
}

static iris_status check(const bench_cell *cell, bench_verdict *verdict)
{
    const bool took_part = cell->dev.rank == cell->source || cell->dev.rank == cell->destination;
    return bench_compare_word(cell, cell->scratch,
                              took_part ? cell->runs * (round_trips(cell) + 1) : 0, "the signal",
                              verdict);
}

int main(int argc, char **argv)
{
    static const bench_spec spec = {
        .name = "latency_bench",
        .summary =
            "Measures half the round trip of a signal between kernels on each pair of ranks.",
        .method = {"One-way SIGNAL latency ns", load_kernel, enqueue, check, hops, line_up},
        .remote_method = &spec.method,
        .remote_note = "Not mapped, so through the network.",
        .buffer_size = 256,
    };
    return bench_main(argc, argv, &spec);
}

#endif
