/* Measuring every pair of ranks, one pair at a time. */
#include "harness/check.h"
#include "harness/trial.h"

#include <iris/device.h>

#include <stdio.h>
#include <string.h>

static void show_step(const bench_trial *run, const char *step)
{
    const int ranks = run->cell.dev.num_ranks;
    bench_show_progress(run, "pair %d of %d: %s",
                        run->cell.source * ranks + run->cell.destination + 1, ranks * ranks, step);
}

static iris_status take_turn(const bench_trial *run, const bench_method *method, double *seconds)
{
    const bench_cell *cell = &run->cell;
    const bool takes_part = cell->dev.rank == cell->source ||
                            (run->spec->method.hops && cell->dev.rank == cell->destination);
    *seconds = 0;
    return takes_part ? bench_time_once(run, method, cell, seconds) : IRIS_OK;
}

/* The methods take turns, so that a noisy moment hits both alike. The ranks meet after each turn,
 * so that none waits longer than one run however many there are. */
static iris_status time_methods(bench_trial *run, const bench_method *const *methods, size_t count)
{
    bench_cell *cell = &run->cell;
    const uint64_t untimed = run->flags->warmups + 1, timed = run->flags->experiments;
    for (cell->runs = 0; cell->runs < untimed + timed; cell->runs++) {
        for (size_t place = 0; place < count; place++) {
            /* Going first is a handicap, so the order alternates. It ends with the last method. */
            const size_t m = (untimed + timed - cell->runs) % 2 ? place : count - 1 - place;
            double seconds;
            BENCH_TRY(take_turn(run, methods[m], &seconds));
            if (cell->runs >= untimed)
                run->times[m * timed + cell->runs - untimed] = seconds;
        }
        BENCH_TRY(iris_barrier(cell->ctx));
    }
    return iris_host_broadcast(cell->ctx, run->times, count * timed * sizeof *run->times,
                               cell->source);
}

static iris_status clear_and_prepare(const bench_trial *run, const bench_method *method)
{
    const bench_cell *cell = &run->cell;
    BENCH_TRY(iris_memset(cell->ctx, cell->scratch, 0, BENCH_SCRATCH_BYTES, cell->dev.rank, NULL));
    if (cell->dev.rank == cell->destination)
        BENCH_TRY(iris_memset(cell->ctx, cell->buffer, 0, bench_padded(cell->bytes), cell->dev.rank,
                              NULL));
    BENCH_TRY(iris_barrier(cell->ctx));
    if (method->prepare)
        BENCH_TRY(method->prepare(cell));
    return iris_barrier(cell->ctx);
}

static iris_status validate(const bench_trial *run, const bench_method *method)
{
    bench_verdict own = {{0}};
    char what[64];
    snprintf(what, sizeof what, "from rank %d to rank %d", run->cell.source, run->cell.destination);
    BENCH_TRY(method->check(&run->cell, &own));
    return bench_share_verdict(run, &own, what);
}

/* The baseline's result was overwritten in turn, so it is checked in a run of its own. */
static iris_status validate_baseline(const bench_trial *run)
{
    const bench_method *baseline = run->spec->baseline;
    double seconds;
    BENCH_TRY(clear_and_prepare(run, &run->spec->method));
    BENCH_TRY(take_turn(run, baseline, &seconds));
    BENCH_TRY(iris_barrier(run->cell.ctx));
    return validate(run, baseline);
}

static double figure_from(const bench_trial *run, const char *what, double *times)
{
    const bench_cell *cell = &run->cell;
    const bench_method *method = &run->spec->method;
    const size_t count = run->flags->experiments;
    const double seconds = bench_median(times, count);
    if (run->flags->verbose && cell->dev.rank == 0) {
        bench_clear_progress(run);
        printf("rank %d to rank %d%s: a run takes %.6f s (%.6f to %.6f)\n", cell->source,
               cell->destination, what, seconds, times[0], times[count - 1]);
        fflush(stdout);
    }
    if (method->hops)
        return seconds * 1e9 / (double)method->hops(cell);
    return seconds > 0 ? (double)cell->bytes / BENCH_GIBIBYTE / seconds : 0;
}

static iris_status measure_cell(bench_trial *run)
{
    bench_cell *cell = &run->cell;
    const int from = cell->source, to = cell->destination;
    cell->remote = run->results->measured.remote[from][to];
    /* The baselines are bare accesses, which need a mapping. */
    const bool compared = run->flags->baseline && run->spec->baseline && !cell->remote;
    const bench_method *method = cell->remote ? run->spec->remote_method : &run->spec->method;
    const bench_method *const methods[] = {run->spec->baseline, method};
    cell->pattern.seed = bench_seed(from * cell->dev.num_ranks + to);

    show_step(run, "measuring");
    BENCH_TRY(clear_and_prepare(run, method));
    BENCH_TRY(time_methods(run, methods + !compared, 1 + (size_t)compared));
    bench_results *results = run->results;
    results->measured.cells[from][to] =
        figure_from(run, "", compared ? run->times + run->flags->experiments : run->times);
    if (compared) {
        const double limit = results->baseline.cells[from][to] =
            figure_from(run, ", baseline", run->times);
        results->ratio.cells[from][to] = limit > 0 ? results->measured.cells[from][to] / limit : 0;
    }
    if (!run->flags->validate)
        return IRIS_OK;
    show_step(run, "validating");
    BENCH_TRY(validate(run, method));
    return compared ? validate_baseline(run) : IRIS_OK;
}

static iris_status mark_remote_pairs(const bench_trial *run)
{
    bench_results *results = run->results;
    const int ranks = run->cell.dev.num_ranks;
    bool own[IRIS_MAX_MAPPED] = {0};
    for (int peer = 0; peer < ranks; peer++)
        own[peer] = !iris_is_mapped(run->cell.dev, peer);
    if (bench_maps_all(run->cell.ctx))
        return IRIS_OK;
    BENCH_TRY(iris_host_all_gather(run->cell.ctx, results->measured.remote, own, sizeof own));
    memcpy(results->baseline.remote, results->measured.remote, sizeof results->baseline.remote);
    memcpy(results->ratio.remote, results->measured.remote, sizeof results->ratio.remote);
    results->measured.remote_note = run->spec->remote_note;
    results->baseline.remote_note = results->ratio.remote_note =
        "Not mapped, so it has no baseline.";
    return IRIS_OK;
}

iris_status bench_measure_pairs(bench_trial *run)
{
    bench_cell *cell = &run->cell;
    bench_results *results = run->results;
    results->measured.ranks = results->baseline.ranks = results->ratio.ranks = cell->dev.num_ranks;
    results->measured.label = run->spec->method.label;
    results->measured.key = run->spec->method.hops ? "latency_ns" : "bandwidth_gbps";
    results->baseline.label = run->spec->baseline ? run->spec->baseline->label : NULL;
    results->ratio.label = "Ratio to the baseline";
    BENCH_TRY(mark_remote_pairs(run));
    for (cell->source = 0; cell->source < cell->dev.num_ranks; cell->source++)
        for (cell->destination = 0; cell->destination < cell->dev.num_ranks; cell->destination++)
            BENCH_TRY(measure_cell(run));
    return IRIS_OK;
}
