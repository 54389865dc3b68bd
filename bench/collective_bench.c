/* Times each collective, and messages, over a range of sizes. Sizes and bandwidths are defined as
 * in nccl-tests. */
#include "collective_calls.h"
#include "harness/check.h"
#include "harness/trial.h"

#include <string.h>
#include <time.h>

static const char *const names[] = {"barrier",
                                    "stream_barrier",
                                    "send",
                                    "exchange",
                                    "broadcast",
                                    "gather",
                                    "scatter",
                                    "all_gather",
                                    "all_to_all",
                                    "all_gather_uneven",
                                    "all_to_all_uneven",
                                    "reduce_scatter_uneven",
                                    "reduce_scatter",
                                    "reduce",
                                    "scan",
                                    "all_reduce"};

static bool scatters(enum kind kind)
{
    return kind == SCATTER || kind == ALL_TO_ALL ||
           (kind >= ALL_TO_ALL_UNEVEN && kind <= REDUCE_SCATTER);
}

/* The elements that one rank has for another. Uneven pieces are a quarter above and below the mean
 * in turn. */
static size_t count_of(const work_item *work, int sender, int receiver)
{
    const enum kind kind = work->kind;
    if (kind >= ALL_GATHER_UNEVEN && kind <= REDUCE_SCATTER_UNEVEN) {
        const int turn = (kind != REDUCE_SCATTER_UNEVEN ? sender : 0) +
                         (kind != ALL_GATHER_UNEVEN ? receiver : 0);
        const size_t change = (work->count + 2) / 4;
        return turn % 2 ? work->count + change : work->count - change;
    }
    const bool has_piece = kind <= EXCHANGE ? receiver == partner_of(work, sender)
                           : kind == BROADCAST || kind == SCATTER ? sender == work->root
                           : kind == GATHER || kind == REDUCE     ? receiver == work->root
                                                              : kind != SCAN || sender <= receiver;
    return has_piece ? work->count : 0;
}

static void lay_out(work_item *work)
{
    const int own = work->cell.dev.rank;
    const size_t element = work->cell.datatype->size;
    const bool sums = work->kind >= REDUCE_SCATTER_UNEVEN;
    size_t src_count = 0, dst_count = 0;
    for (int rank = 0; rank < work->cell.dev.num_ranks; rank++) {
        const size_t to = count_of(work, own, rank), from = count_of(work, rank, own);
        work->sent[rank] = sums ? to : to * element;
        work->received[rank] = from * element;
        work->mpi_counts[0][rank] = (int)to;
        work->mpi_counts[1][rank] = (int)from;
        work->mpi_starts[0][rank] = (int)src_count;
        work->mpi_starts[1][rank] = (int)dst_count;
        src_count = scatters(work->kind) ? src_count + to : to ? to : src_count;
        dst_count = !sums ? dst_count + from : from ? from : dst_count;
    }
    work->src_bytes = src_count * element;
    work->cell.bytes = work->dst_bytes = dst_count * element;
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
    const int own = work->cell.dev.rank;
    const bool sums = work->kind >= REDUCE_SCATTER_UNEVEN;
    uint64_t sum = 0;
    for (int sender = 0; sender < work->cell.dev.num_ranks; sender++) {
        const size_t count = count_of(work, sender, own);
        if (index >= count) {
            index -= sums ? 0 : count;
            continue;
        }
        size_t start = 0;
        for (int rank = 0; rank < own && scatters(work->kind); rank++)
            start += count_of(work, sender, rank);
        sum += input_value(work, start + index, sender);
        if (!sums)
            break;
    }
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
    return !work->src_bytes ? NULL : work->kind == BROADCAST ? work->dst : work->src;
}

/* The cell, as the context that holds the buffers sees it. */
static work_item at_owner(const work_item *work)
{
    work_item seen = *work;
    seen.cell.buffer = work->dst;
    seen.cell.ctx = work->owner;
    return seen;
}

static iris_status reset_buffers(const work_item *work)
{
    const work_item seen = at_owner(work);
    BENCH_TRY(iris_memset(work->owner, work->dst, 0, bench_padded(work->dst_bytes),
                          work->cell.dev.rank, NULL));
    return input_of(work) ? bench_fill(&seen.cell, input_of(work), work->src_bytes, write_inputs)
                          : IRIS_OK;
}

/* Plain stores, as from the code that computes an input. These bytes make normal floats. */
static iris_status rewrite_input(const work_item *work, size_t call, iris_stream stream)
{
    const int byte = 0x30 + (int)(call % 16);
    char *input = input_of(work);
    if (input && stream)
        return iris_memset(work->owner, input, byte, work->src_bytes, work->cell.dev.rank, stream);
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

static size_t pieces_of(const work_item *work)
{
    return work->kind >= GATHER && work->kind <= REDUCE_SCATTER ? (size_t)work->cell.dev.num_ranks
                                                                : 1;
}

static size_t whole_bytes(const work_item *work)
{
    return work->count * work->cell.datatype->size * pieces_of(work);
}

/* Every rank's buffers are large enough for its turn as the root. */
static void rotate_root(work_item *work)
{
    work->root = (work->root + 1) % work->cell.dev.num_ranks;
    if (work->kind == BROADCAST || work->kind == SCATTER)
        work->src_bytes = work->root == work->cell.dev.rank ? whole_bytes(work) : 0;
}

/* The time of one call, from many back to back, on the slowest rank. On a CPU they run in the
 * calling thread, as MPI's do. */
static iris_status time_calls(const bench_trial *run, work_item *work, bool with_mpi,
                              double *seconds)
{
    const bench_cell *cell = &work->cell;
    const size_t most = work->on_gpu || !bench_maps_all(cell->ctx) ? 20 : 2000,
                 fitting = ((size_t)16 << 20) / (whole_bytes(work) + 1) + 1;
    const size_t calls = fitting < most ? fitting : most;
    iris_stream stream = work->on_gpu ? cell->stream : NULL;
    double own, all[IRIS_MAX_MAPPED];
    BENCH_TRY(iris_barrier(cell->ctx));
    if (stream)
        BENCH_TRY(iris_event_record(cell->ctx, run->start, stream));
    const double start = now();
    for (size_t i = 0; i < calls; i++) {
        if (run->flags->rotate_root)
            rotate_root(work);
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
    *seconds = own / (double)calls / (work->kind == SEND ? 2 : 1);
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
    const work_item seen = at_owner(work);
    BENCH_TRY(bench_compare(&seen.cell, write_outputs, &verdict));
    snprintf(what, sizeof what, "%s%s of %s", with_mpi ? "MPI's " : "", names[work->kind],
             BENCH_SIZE(whole_bytes(work)));
    return bench_share_verdict(run, &verdict, what);
}

static void add_results(const bench_trial *run, const work_item *work)
{
    const size_t timed = run->flags->experiments;
    const size_t bytes = whole_bytes(work);
    const double ranks = work->cell.dev.num_ranks, seconds = bench_median(run->times, timed);
    double *values = bench_add_row(&run->results->table, names[work->kind], bytes);
    values[0] = seconds * 1e6;
    values[1] = seconds > 0 ? (double)bytes / seconds / 1e9 : 0;
    values[2] = values[1] * (work->kind == ALL_REDUCE ? 2 * (ranks - 1) / ranks
                             : pieces_of(work) > 1    ? (ranks - 1) / ranks
                                                      : 1);
    if (run->flags->baseline) {
        values[3] = bench_median(run->times + timed, timed) * 1e6;
        values[4] = values[3] / values[0];
    }
}

static iris_status measure(const bench_trial *run, work_item work, size_t bytes)
{
    const enum kind kind = work.kind;
    work.count = bytes / pieces_of(&work) / run->cell.datatype->size;
    /* With an odd number of ranks, some have one more of the larger pieces. */
    if (kind == ALL_TO_ALL_UNEVEN && run->cell.dev.num_ranks % 2)
        work.count -= work.count / 4;
    if (bytes && !work.count)
        return IRIS_OK;
    lay_out(&work);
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
    lay_out(&work);
    for (uint64_t library = 0; run->flags->validate && bytes && library < libraries; library++)
        BENCH_TRY(validate(run, &work, library));
    return IRIS_OK;
}

static bool is_chosen(const char *list, const char *name)
{
    for (const char *word = list; word; word = strchr(word, ',') ? strchr(word, ',') + 1 : NULL)
        if (strcspn(word, ",") == strlen(name) && strncmp(word, name, strlen(name)) == 0)
            return true;
    return !list;
}

static iris_status measure_all(const bench_trial *run, work_item work)
{
    for (work.kind = BARRIER; work.kind <= ALL_REDUCE; work.kind++) {
        if (!is_chosen(run->flags->collective, names[work.kind]))
            continue;
        for (size_t bytes = 8; work.kind > STREAM_BARRIER && bytes < run->cell.bytes;
             bytes *= bytes == 8 ? 2 : 4)
            BENCH_TRY(measure(run, work, bytes));
        BENCH_TRY(measure(run, work, work.kind > STREAM_BARRIER ? run->cell.bytes : 0));
    }
    return IRIS_OK;
}

static int all_gather(void *ctx, void *all, const void *mine, size_t bytes, double timeout)
{
    (void)timeout;
    return (int)iris_host_all_gather(ctx, all, mine, bytes);
}

/* Memory outside the heap comes from a second context, which serves any backend. */
static iris_status measure_outside(const bench_trial *run, work_item work,
                                   const iris_rank_info *info)
{
    const size_t bytes = bench_padded(run->cell.bytes);
    const iris_options options = {sizeof options, 2 * bytes + 512, .backend = info->backend,
                                  .log = "off", .gpu = work.on_gpu ? IRIS_GPU(info->gpu) : 0};
    BENCH_TRY(iris_init(run->cell.dev.rank, run->cell.dev.num_ranks, all_gather, run->cell.ctx,
                        &options, &work.owner));
    iris_status status = iris_alloc(work.owner, bytes, (void **)&work.dst);
    if (status == IRIS_OK)
        status = iris_alloc(work.owner, bytes, (void **)&work.src);
    if (status == IRIS_OK)
        status = measure_all(run, work);
    return status == IRIS_OK ? iris_finalize(work.owner) : status;
}

static iris_status sweep(bench_trial *run)
{
    static const char *const columns[] = {"time_us", "algbw", "busbw", "mpi_us", "speedup"};
    iris_rank_info info = IRIS_RANK_INFO_INIT;
    BENCH_TRY(iris_get_rank_info(run->cell.ctx, run->cell.dev.rank, &info));
    run->results->table.label = "Collectives: time of one call, and bandwidths in GB/s";
    for (int i = 0; i < (run->flags->baseline ? 5 : 3); i++)
        bench_add_column(&run->results->table, "%s", columns[i]);
    const work_item work = {run->cell, .on_gpu = info.gpu >= 0, .dst = run->cell.buffer,
                            .src = run->cell.second_buffer, .owner = run->cell.ctx};
    return run->flags->outside ? measure_outside(run, work, &info) : measure_all(run, work);
}

int main(int argc, char **argv)
{
    static const bench_spec spec = {
        .name = "collective_bench",
        .summary = "Measures the collectives and messages, from 8 bytes up to the buffer's size.",
        .datatypes = "fp32 fp16 bf16 int32 int64",
        .buffer_size = 64 << 20,
        .sweep = sweep,
        .collectives =
            "barrier stream_barrier send exchange broadcast gather scatter all_gather all_to_all "
            "all_gather_uneven all_to_all_uneven reduce_scatter_uneven reduce_scatter reduce scan "
            "all_reduce",
    };
    return bench_main(argc, argv, &spec);
}
