/* Measuring with every rank at work, over a range of sizes. */
#include "harness/trial.h"

#include <stdio.h>

#define SMALLEST_SLICE ((size_t)1 << 20)

static bench_cell slice_of(const bench_trial *run, int source, size_t bytes, int row)
{
    bench_cell cell = run->cell;
    cell.buffer += (size_t)source * bytes;
    cell.bytes = bytes;
    cell.source = source;
    cell.destination = BENCH_EVERY_RANK;
    cell.pattern.seed = bench_seed(row * cell.dev.num_ranks + source);
    return cell;
}

static iris_status validate(const bench_trial *run, size_t bytes, int row)
{
    bench_verdict own = {{0}};
    for (int source = 0; source < run->cell.dev.num_ranks && !own.wrong[0]; source++) {
        const bench_cell slice = slice_of(run, source, bytes, row);
        BENCH_TRY(run->spec->method.check(&slice, &own));
    }
    return bench_share_verdict(run, &own, BENCH_SIZE(bytes));
}

static iris_status measure_size(bench_trial *run, size_t bytes)
{
    const bench_method *method = &run->spec->method;
    bench_table *table = &run->results->table;
    const int ranks = run->cell.dev.num_ranks, row = table->rows;
    const bench_cell own = slice_of(run, run->cell.dev.rank, bytes, row);
    const uint64_t untimed = run->flags->warmups + 1, timed = run->flags->experiments;
    bench_show_progress(run, "%s for each pair", BENCH_SIZE(bytes));
    BENCH_TRY(iris_memset(own.ctx, run->cell.buffer, 0, bytes * (size_t)ranks, own.dev.rank, NULL));
    BENCH_TRY(iris_barrier(own.ctx));
    if (method->prepare)
        BENCH_TRY(method->prepare(&own));
    for (uint64_t turn = 0; turn < untimed + timed; turn++) {
        BENCH_TRY(iris_barrier(own.ctx));
        BENCH_TRY(
            bench_time_once(run, method, &own, &run->times[turn < untimed ? 0 : turn - untimed]));
    }
    BENCH_TRY(iris_barrier(own.ctx));

    const double seconds = bench_median(run->times, timed);
    const double rate = seconds > 0 ? (double)bytes * ranks / BENCH_GIBIBYTE / seconds : 0;
    double *values = bench_add_row(table, NULL, bytes);
    BENCH_TRY(iris_host_all_gather(own.ctx, values, &rate, sizeof rate));
    for (int rank = 0; rank < ranks; rank++)
        values[ranks] += values[rank];
    return run->flags->validate ? validate(run, bytes, row) : IRIS_OK;
}

iris_status bench_sweep_all_at_once(bench_trial *run)
{
    bench_table *table = &run->results->table;
    const int ranks = run->cell.dev.num_ranks;
    table->label = run->spec->method.label;
    for (int rank = 0; rank < ranks; rank++)
        bench_add_column(table, "GPU_%02d", rank);
    bench_add_column(table, "total");

    const size_t largest = run->cell.bytes / (size_t)ranks / 256 * 256;
    for (size_t bytes = SMALLEST_SLICE; bytes < largest; bytes *= 4)
        BENCH_TRY(measure_size(run, bytes));
    return measure_size(run, largest);
}
