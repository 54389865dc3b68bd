#include "harness/trial.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void bench_clear_progress(const bench_trial *trial)
{
    if (trial->progress)
        fputs("\r\033[K", stderr);
}

void bench_show_progress(const bench_trial *trial, const char *format, ...)
{
    if (!trial->progress)
        return;
    va_list values;
    va_start(values, format);
    bench_clear_progress(trial);
    vfprintf(stderr, format, values);
    fputc('\r', stderr);
    va_end(values);
}

iris_status bench_time_once(const bench_trial *trial, const bench_method *method,
                            const bench_cell *cell, double *seconds)
{
    if (method->line_up)
        BENCH_TRY(method->line_up(cell));
    BENCH_TRY(iris_event_record(cell->ctx, trial->start, cell->stream));
    BENCH_TRY(method->enqueue(cell));
    BENCH_TRY(iris_event_record(cell->ctx, trial->end, cell->stream));
    BENCH_TRY(iris_stream_sync(cell->ctx, cell->stream));
    return iris_event_elapsed(cell->ctx, trial->start, trial->end, seconds);
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double bench_median(double *times, size_t count)
{
    qsort(times, count, sizeof *times, by_value);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

iris_status bench_share_verdict(const bench_trial *trial, const bench_verdict *own,
                                const char *what)
{
    const bench_cell *cell = &trial->cell;
    bench_verdict all[IRIS_MAX_MAPPED];
    BENCH_TRY(iris_host_all_gather(cell->ctx, all, own, sizeof *own));
    for (int rank = 0; rank < cell->dev.num_ranks; rank++) {
        if (!all[rank].wrong[0])
            continue;
        trial->results->wrong_cells++;
        bench_clear_progress(trial);
        if (cell->dev.rank == 0)
            fprintf(stderr, "%s: %s: on rank %d, %s\n", trial->spec->name, what, rank,
                    all[rank].wrong);
        break;
    }
    return IRIS_OK;
}

uint64_t bench_seed(int number)
{
    return UINT64_C(0x5851f42d4c957f2d) * (uint64_t)(number + 1);
}

/* iris_finalize() releases all of this. */
static iris_status set_up_and_measure(bench_trial *trial)
{
    bench_cell *cell = &trial->cell;
    bench_show_progress(trial, "allocating");
    BENCH_TRY(iris_alloc(cell->ctx, BENCH_SCRATCH_BYTES, (void **)&cell->scratch));
    BENCH_TRY(iris_alloc(cell->ctx, cell->bytes, (void **)&cell->buffer));
    if (trial->flags->buffers == 2)
        BENCH_TRY(iris_alloc(cell->ctx, cell->bytes, (void **)&cell->second_buffer));
    BENCH_TRY(iris_stream_create(cell->ctx, &cell->stream));
    BENCH_TRY(iris_event_create(cell->ctx, &trial->start));
    BENCH_TRY(iris_event_create(cell->ctx, &trial->end));
    return trial->spec->sweep ? trial->spec->sweep(trial) : bench_measure_pairs(trial);
}

iris_status bench_measure(iris_context *ctx, bench_trial *trial)
{
    const bench_flags *flags = trial->flags;
    trial->cell = (bench_cell){.ctx = ctx,
                               .dev = iris_get_device(ctx),
                               .bytes = flags->buffer_size,
                               .block_bytes = flags->block_size * flags->datatype->size,
                               .datatype = flags->datatype,
                               .pattern.mask = flags->datatype->finite_mask};
    trial->times = calloc(2 * flags->experiments, sizeof *trial->times);
    const iris_status status = trial->times ? set_up_and_measure(trial) : IRIS_ERR_MEMORY;
    bench_clear_progress(trial);
    free(trial->times);
    return status;
}
