#include "harness/measure.h"

#include "harness/check.h"

#include <stdio.h>
#include <stdlib.h>

#define GIBIBYTE 1073741824.0

typedef struct session {
    const bench_spec *spec;
    const bench_flags *flags;
    bool progress;
    bench_cell cell;
    iris_event *start, *end;
    bench_results *results;
} session;

static void show_progress(const session *run, const char *step)
{
    const int ranks = run->cell.dev.num_ranks;
    if (run->progress)
        fprintf(stderr, "\r\033[Kpair %d of %d: %s\r",
                run->cell.source * ranks + run->cell.destination + 1, ranks * ranks, step);
}

static void clear_progress(const session *run)
{
    if (run->progress)
        fputs("\r\033[K", stderr);
}

static iris_status time_once(const session *run, const bench_method *method, double *seconds)
{
    const bench_cell *cell = &run->cell;
    BENCH_TRY(iris_event_record(cell->ctx, run->start, cell->stream));
    BENCH_TRY(method->enqueue(cell));
    BENCH_TRY(iris_event_record(cell->ctx, run->end, cell->stream));
    BENCH_TRY(iris_stream_sync(cell->ctx, cell->stream));
    return iris_event_elapsed(cell->ctx, run->start, run->end, seconds);
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Sorts the times. */
static double median(double *times, size_t count)
{
    qsort(times, count, sizeof *times, by_value);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

/* The methods take turns, so that a noisy moment hits both alike. The ranks meet after each turn,
 * so that none waits longer than one run however many there are. */
static iris_status time_methods(const session *run, const bench_method *const *methods,
                                size_t count, double *times)
{
    const bench_cell *cell = &run->cell;
    const uint64_t untimed = run->flags->warmups + 1, timed = run->flags->experiments;
    for (uint64_t turn = 0; turn < untimed + timed; turn++) {
        for (size_t place = 0; place < count; place++) {
            /* Going first is a handicap, so the order alternates, and ends with the last method. */
            const size_t m = (untimed + timed - turn) % 2 ? place : count - 1 - place;
            double seconds = 0;
            if (cell->dev.rank == cell->source)
                BENCH_TRY(time_once(run, methods[m], &seconds));
            if (turn >= untimed)
                times[m * timed + turn - untimed] = seconds;
        }
        BENCH_TRY(iris_barrier(cell->ctx));
    }
    return iris_host_broadcast(cell->ctx, times, count * timed * sizeof *times, cell->source);
}

static iris_status clear_and_prepare(const session *run, const bench_method *method)
{
    const bench_cell *cell = &run->cell;
    if (cell->dev.rank == cell->destination)
        BENCH_TRY(iris_memset(cell->ctx, cell->buffer, 0, bench_padded(cell->bytes), cell->dev.rank,
                              NULL));
    if (method->prepare)
        BENCH_TRY(method->prepare(cell));
    return iris_barrier(cell->ctx);
}

static iris_status validate(const session *run, const bench_method *method)
{
    const bench_cell *cell = &run->cell;
    bench_verdict own = {{0}}, all[IRIS_MAX_MAPPED];
    BENCH_TRY(method->check(cell, &own));
    BENCH_TRY(iris_host_all_gather(cell->ctx, all, &own, sizeof own));
    for (int rank = 0; rank < cell->dev.num_ranks; rank++) {
        if (!all[rank].wrong[0])
            continue;
        run->results->wrong_cells++;
        clear_progress(run);
        if (cell->dev.rank == 0)
            fprintf(stderr, "%s: from rank %d to rank %d: on rank %d, %s\n", run->spec->name,
                    cell->source, cell->destination, rank, all[rank].wrong);
        break;
    }
    return IRIS_OK;
}

/* Taking turns, the baseline is overwritten, so it is checked in a run of its own. */
static iris_status validate_baseline(const session *run)
{
    double seconds;
    BENCH_TRY(clear_and_prepare(run, run->spec->baseline));
    if (run->cell.dev.rank == run->cell.source)
        BENCH_TRY(time_once(run, run->spec->baseline, &seconds));
    BENCH_TRY(iris_barrier(run->cell.ctx));
    return validate(run, run->spec->baseline);
}

static double bandwidth(const session *run, const char *what, double *times)
{
    const bench_cell *cell = &run->cell;
    const size_t count = run->flags->experiments;
    const double seconds = median(times, count);
    const double rate = seconds > 0 ? (double)cell->bytes / GIBIBYTE / seconds : 0;
    if (run->flags->verbose && cell->dev.rank == 0) {
        clear_progress(run);
        printf("rank %d to rank %d%s: %s in %.6f s (%.6f to %.6f), %.4f GiB/s\n", cell->source,
               cell->destination, what, BENCH_SIZE(cell->bytes), seconds, times[0],
               times[count - 1], rate);
        fflush(stdout);
    }
    return rate;
}

static iris_status measure_cell(session *run, double *times)
{
    bench_cell *cell = &run->cell;
    const int from = cell->source, to = cell->destination;
    const bool compared = run->flags->baseline;
    const bench_method *const methods[] = {run->spec->baseline, &run->spec->method};
    cell->pattern.seed =
        UINT64_C(0x5851f42d4c957f2d) * (uint64_t)(from * cell->dev.num_ranks + to + 1);

    show_progress(run, "measuring");
    BENCH_TRY(clear_and_prepare(run, &run->spec->method));
    BENCH_TRY(time_methods(run, methods + !compared, 1 + (size_t)compared, times));
    bench_results *results = run->results;
    results->measured.cells[from][to] =
        bandwidth(run, "", compared ? times + run->flags->experiments : times);
    if (compared) {
        const double limit = results->baseline.cells[from][to] =
            bandwidth(run, ", baseline", times);
        results->ratio.cells[from][to] = limit > 0 ? results->measured.cells[from][to] / limit : 0;
    }
    if (!run->flags->validate)
        return IRIS_OK;
    show_progress(run, "validating");
    BENCH_TRY(validate(run, &run->spec->method));
    return compared ? validate_baseline(run) : IRIS_OK;
}

static iris_status measure_cells(session *run, double *times)
{
    bench_cell *cell = &run->cell;
    show_progress(run, "allocating");
    BENCH_TRY(iris_alloc(cell->ctx, cell->bytes, (void **)&cell->buffer));
    BENCH_TRY(iris_stream_create(cell->ctx, &cell->stream));
    BENCH_TRY(iris_event_create(cell->ctx, &run->start));
    BENCH_TRY(iris_event_create(cell->ctx, &run->end));
    for (cell->source = 0; cell->source < cell->dev.num_ranks; cell->source++)
        for (cell->destination = 0; cell->destination < cell->dev.num_ranks; cell->destination++)
            BENCH_TRY(measure_cell(run, times));
    return IRIS_OK;
}

iris_status bench_measure(iris_context *ctx, const bench_spec *spec, const bench_flags *flags,
                          bool progress, bench_results *results)
{
    session run = {spec, flags, progress, .results = results};
    run.cell = (bench_cell){.ctx = ctx,
                            .dev = iris_get_device(ctx),
                            .bytes = flags->buffer_size,
                            .block_bytes = flags->block_size * flags->datatype->size,
                            .pattern.mask = flags->datatype->finite_mask};
    results->measured.ranks = results->baseline.ranks = results->ratio.ranks = iris_num_ranks(ctx);
    results->measured.label = spec->method.label;
    results->baseline.label = spec->baseline ? spec->baseline->label : NULL;
    results->ratio.label = "Ratio to the baseline";

    double *times = calloc(2 * flags->experiments, sizeof *times);
    const iris_status status = times ? measure_cells(&run, times) : IRIS_ERR_MEMORY;
    clear_progress(&run);
    free(times);
    return status;
}
