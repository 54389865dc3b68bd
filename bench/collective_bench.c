/* Times each collective over a range of sizes. Sizes and bandwidths are defined as in nccl-
 * tests. */
#include "harness/check.h"
#include "harness/trial.h"

#ifdef BENCH_HAVE_MPI
#include <mpi.h>
#endif

#include <string.h>
#include <time.h>

enum kind {
    BARRIER,
    STREAM_BARRIER,
    BROADCAST,
    ALL_GATHER,
    ALL_TO_ALL,
    REDUCE_SCATTER,
    ALL_REDUCE
};

static const char *const names[] = {"barrier",    "stream_barrier", "broadcast", "all_gather",
                                    "all_to_all", "reduce_scatter", "all_reduce"};

typedef struct work_item {
    bench_cell cell; /* first, so that the functions of bench_compare() find the rest */
    enum kind kind;
    size_t piece, src_bytes, dst_bytes;
    bool on_gpu;
    int root;
} work_item;

static iris_status call_iris(const work_item *work, iris_stream stream)
{
    const bench_cell *cell = &work->cell;
    char *dst = cell->buffer;
    const char *src = cell->second_buffer;
    const size_t count = work->piece / cell->datatype->size;
    switch (work->kind) {
    case BARRIER:
        return iris_barrier(cell->ctx);
    case STREAM_BARRIER:
        return iris_stream_barrier(cell->ctx, stream);
    case BROADCAST:
        return iris_broadcast(cell->ctx, dst, dst, work->piece, work->root, stream);
    case ALL_GATHER:
        return iris_all_gather(cell->ctx, dst, src, work->piece, stream);
    case ALL_TO_ALL:
        return iris_all_to_all(cell->ctx, dst, src, work->piece, stream);
    case REDUCE_SCATTER:
        return iris_reduce_scatter(cell->ctx, dst, src, count, cell->datatype->dtype, IRIS_SUM,
                                   stream);
    default:
        return iris_all_reduce(cell->ctx, dst, src, count, cell->datatype->dtype, IRIS_SUM, stream);
    }
}

/* MPI's default error handler ends the job. The harness allows --baseline only where this works. */
static void call_mpi(const work_item *work)
{
#ifdef BENCH_HAVE_MPI
    const iris_dtype dtype = work->cell.datatype->dtype;
    MPI_Datatype type = dtype == IRIS_FLOAT32 ? MPI_FLOAT
                        : dtype == IRIS_INT32 ? MPI_INT32_T
                                              : MPI_INT64_T;
    char *dst = work->cell.buffer;
    const char *src = work->cell.second_buffer;
    const int count = (int)(work->piece / work->cell.datatype->size);
    if (work->kind <= STREAM_BARRIER)
        MPI_Barrier(MPI_COMM_WORLD);
    else if (work->kind == BROADCAST)
        MPI_Bcast(dst, count, type, work->root, MPI_COMM_WORLD);
    else if (work->kind == ALL_GATHER)
        MPI_Allgather(src, count, type, dst, count, type, MPI_COMM_WORLD);
    else if (work->kind == ALL_TO_ALL)
        MPI_Alltoall(src, count, type, dst, count, type, MPI_COMM_WORLD);
    else if (work->kind == REDUCE_SCATTER)
        MPI_Reduce_scatter_block(src, dst, count, type, MPI_SUM, MPI_COMM_WORLD);
    else
        MPI_Allreduce(src, dst, count, type, MPI_SUM, MPI_COMM_WORLD);
#else
    (void)work;
#endif
}

/* Small whole numbers, so that every sum is exact in every type. */
static uint64_t input_value(const work_item *work, size_t index, int rank)
{
    const uint64_t mixed = (index * IRIS_MAX_MAPPED + (uint64_t)rank + work->cell.pattern.seed) *
                           UINT64_C(0x9e3779b97f4a7c15);
    return (mixed >> (work->cell.datatype->size == 2 ? 63 : 52)) + 1;
}

static uint64_t output_value(const work_item *work, size_t index)
{
    const size_t count = work->piece / work->cell.datatype->size,
                 own = (size_t)work->cell.dev.rank * count;
    uint64_t sum = 0;
    if (work->kind <= ALL_TO_ALL)
        return input_value(work, index % count + (work->kind == ALL_TO_ALL ? own : 0),
                           work->kind == BROADCAST ? work->root : (int)(index / count));
    for (int rank = 0; rank < work->cell.dev.num_ranks; rank++)
        sum += input_value(work, index + (work->kind == REDUCE_SCATTER ? own : 0), rank);
    return sum;
}

static void write_inputs(const bench_cell *cell, size_t offset, size_t bytes, void *out)
{
    for (size_t at = 0; at < bytes; at += cell->datatype->size)
        bench_encode(cell->datatype,
                     input_value((const work_item *)cell, (offset + at) / cell->datatype->size,
                                 cell->dev.rank),
                     (char *)out + at);
}

static void write_outputs(const bench_cell *cell, size_t offset, size_t bytes, void *out)
{
    for (size_t at = 0; at < bytes; at += cell->datatype->size)
        bench_encode(cell->datatype,
                     output_value((const work_item *)cell, (offset + at) / cell->datatype->size),
                     (char *)out + at);
}

/* A broadcast is in place, as MPI's is, and only its root has an input. */
static char *input_of(const work_item *work)
{
    if (work->kind != BROADCAST)
        return work->cell.second_buffer;
    return work->cell.dev.rank == work->root ? work->cell.buffer : NULL;
}

static iris_status reset_buffers(const work_item *work)
{
    const bench_cell *cell = &work->cell;
    BENCH_TRY(iris_memset(cell->ctx, cell->buffer, 0, bench_padded(work->dst_bytes), cell->dev.rank,
                          NULL));
    return input_of(work) ? bench_fill(cell, input_of(work), work->src_bytes, write_inputs)
                          : IRIS_OK;
}

/* Plain stores, as from the code that computes an input. These bytes make normal floats. */
static iris_status rewrite_input(const work_item *work, size_t call, iris_stream stream)
{
    const int byte = 0x30 + (int)(call % 16);
    char *input = input_of(work);
    if (input && stream)
        return iris_memset(work->cell.ctx, input, byte, work->src_bytes, work->cell.dev.rank,
                           stream);
    if (input)
        memset(input, byte, work->src_bytes);
    return IRIS_OK;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The time of one call, from many back to back, on the slowest rank. On a CPU they run in the
 * calling thread, as MPI's do. */
static iris_status time_calls(const bench_trial *run, work_item *work, bool with_mpi,
                              double *seconds)
{
    const bench_cell *cell = &work->cell;
    const size_t most = work->on_gpu || !bench_maps_all(cell->ctx) ? 20 : 2000,
                 fitting = ((size_t)16 << 20) / (work->dst_bytes + 1) + 1;
    const size_t calls = fitting < most ? fitting : most;
    iris_stream stream = work->on_gpu ? cell->stream : NULL;
    double own, all[IRIS_MAX_MAPPED];
    BENCH_TRY(iris_barrier(cell->ctx));
    if (stream)
        BENCH_TRY(iris_event_record(cell->ctx, run->start, stream));
    const double start = now();
    for (size_t i = 0; i < calls; i++) {
        if (run->flags->rotate_root && ++work->root == cell->dev.num_ranks)
            work->root = 0;
        if (run->flags->fresh)
            BENCH_TRY(rewrite_input(work, i, stream));
        if (with_mpi)
            call_mpi(work);
        else
            BENCH_TRY(call_iris(work, stream));
    }
    own = now() - start;
    if (stream) {
        BENCH_TRY(iris_event_record(cell->ctx, run->end, stream));
        BENCH_TRY(iris_event_elapsed(cell->ctx, run->start, run->end, &own));
    }
    BENCH_TRY(iris_host_all_gather(cell->ctx, all, &own, sizeof own));
    for (int rank = 0; rank < cell->dev.num_ranks; rank++)
        own = all[rank] > own ? all[rank] : own;
    *seconds = own / (double)calls;
    return IRIS_OK;
}

static iris_status validate(const bench_trial *run, const work_item *work, bool with_mpi)
{
    bench_verdict verdict = {{0}};
    char what[80];
    BENCH_TRY(reset_buffers(work));
    BENCH_TRY(iris_barrier(work->cell.ctx));
    if (with_mpi)
        call_mpi(work);
    else
        BENCH_TRY(call_iris(work, NULL));
    BENCH_TRY(bench_compare(&work->cell, write_outputs, &verdict));
    snprintf(what, sizeof what, "%s%s of %s", with_mpi ? "MPI's " : "", names[work->kind],
             BENCH_SIZE(work->dst_bytes));
    return bench_share_verdict(run, &verdict, what);
}

static void add_results(const bench_trial *run, const work_item *work)
{
    const size_t timed = run->flags->experiments;
    const size_t bytes = work->src_bytes > work->dst_bytes ? work->src_bytes : work->dst_bytes;
    const double ranks = work->cell.dev.num_ranks, seconds = bench_median(run->times, timed);
    double *values = bench_add_row(&run->results->table, names[work->kind], bytes);
    values[0] = seconds * 1e6;
    values[1] = seconds > 0 ? (double)bytes / seconds / 1e9 : 0;
    values[2] =
        values[1] *
        (work->kind == BROADCAST ? 1 : (work->kind == ALL_REDUCE ? 2 : 1) * (ranks - 1) / ranks);
    if (run->flags->baseline) {
        values[3] = bench_median(run->times + timed, timed) * 1e6;
        values[4] = values[3] / values[0];
    }
}

static iris_status measure(const bench_trial *run, enum kind kind, size_t bytes, bool on_gpu)
{
    const size_t ranks = (size_t)run->cell.dev.num_ranks, element = run->cell.datatype->size;
    const size_t pieces = kind >= ALL_GATHER && kind <= REDUCE_SCATTER ? ranks : 1;
    work_item work = {run->cell, kind, bytes / pieces / element * element, .on_gpu = on_gpu};
    if (bytes && !work.piece)
        return IRIS_OK;
    work.src_bytes = kind == ALL_GATHER ? work.piece : pieces * work.piece;
    work.cell.bytes = work.dst_bytes = kind == REDUCE_SCATTER ? work.piece : pieces * work.piece;
    work.cell.pattern.seed = bench_seed(run->results->table.rows);
    bench_show_progress(run, "%s of %s", names[kind], BENCH_SIZE(bytes));
    BENCH_TRY(reset_buffers(&work));

    const uint64_t untimed = run->flags->warmups + 1, timed = run->flags->experiments;
    const uint64_t libraries = run->flags->baseline ? 2 : 1;
    for (uint64_t turn = 0; turn < untimed + timed; turn++) {
        for (uint64_t place = 0; place < libraries; place++) {
            const uint64_t library = (turn + place) % libraries;
            BENCH_TRY(
                time_calls(run, &work, library,
                           &run->times[library * timed + (turn < untimed ? 0 : turn - untimed)]));
        }
    }
    add_results(run, &work);
    for (uint64_t library = 0; run->flags->validate && bytes && library < libraries; library++)
        BENCH_TRY(validate(run, &work, library));
    return IRIS_OK;
}

static iris_status sweep(bench_trial *run)
{
    static const char *const columns[] = {"time_us", "algbw", "busbw", "mpi_us", "speedup"};
    iris_rank_info info = IRIS_RANK_INFO_INIT;
    BENCH_TRY(iris_get_rank_info(run->cell.ctx, 0, &info));
    run->results->table.label = "Collectives: time of one call, and bandwidths in GB/s";
    for (int i = 0; i < (run->flags->baseline ? 5 : 3); i++)
        bench_add_column(&run->results->table, "%s", columns[i]);

    for (enum kind kind = BARRIER; kind <= ALL_REDUCE; kind++) {
        if (run->flags->collective && strcmp(run->flags->collective, names[kind]) != 0)
            continue;
        for (size_t bytes = 8; kind > STREAM_BARRIER && bytes < run->cell.bytes;
             bytes *= bytes == 8 ? 2 : 4)
            BENCH_TRY(measure(run, kind, bytes, info.gpu >= 0));
        BENCH_TRY(measure(run, kind, kind > STREAM_BARRIER ? run->cell.bytes : 0, info.gpu >= 0));
    }
    return IRIS_OK;
}

int main(int argc, char **argv)
{
    static const bench_spec spec = {
        .name = "collective_bench",
        .summary = "Measures the collectives, from 8 bytes up to the buffer's size.",
        .datatypes = "fp32 fp16 bf16 int32 int64",
        .buffer_size = 64 << 20,
        .sweep = sweep,
        .collectives =
            "barrier stream_barrier broadcast all_gather all_to_all reduce_scatter all_reduce",
    };
    return bench_main(argc, argv, &spec);
}
