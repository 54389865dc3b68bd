/* The all-reduce with an RMS norm. */
#include "rows.h"

#include <math.h>
#include <stdlib.h>

#define EPSILON 0.01F

typedef struct batch {
    iris_dtype dtype;
    size_t hidden, first_row, rows;
    enum layout layout;
    bool has_residual;
} batch;

enum operand {
    RESIDUAL = -1,
    WEIGHT = -2
};

/* `whose` is a rank or an operand. */
static float value_of(const batch *job, int whose, size_t i)
{
    const size_t first = whose == WEIGHT ? 0 : job->first_row * job->hidden;
    return rounded_to(random_float((uint64_t)whose, first + i, 0), job->dtype);
}

static void upload_values(const batch *job, place to, int whose)
{
    const size_t count = (whose == WEIGHT ? 1 : job->rows) * job->hidden;
    void *values = malloc(4 * count + 1);
    CHECK(values);
    for (size_t i = 0; i < count; i++)
        set_element_at(values, i, value_of(job, whose, i), job->dtype);
    upload(to, values, count * bytes_of_type(job->dtype));
    free(values);
}

static void expect_normed(const batch *job, const void *reduced, const void *summed,
                          const void *normed)
{
    const double tolerance = job->dtype == IRIS_FLOAT32   ? 1e-5
                             : job->dtype == IRIS_FLOAT16 ? 0x1.1p-11
                                                          : 0x1.1p-8;
    for (size_t start = 0; start < job->rows * job->hidden; start += job->hidden) {
        double squares = 0;
        for (size_t i = start; i < start + job->hidden; i++) {
            const float value = element_at(summed, i, job->dtype);
            const float residual = job->has_residual ? value_of(job, RESIDUAL, i) : 0;
            CHECK(value == rounded_to(element_at(reduced, i, job->dtype) + residual, job->dtype));
            squares += (double)value * value;
        }
        for (size_t i = start; i < start + job->hidden; i++) {
            const double expected = element_at(summed, i, job->dtype) /
                                    sqrt(squares / (double)job->hidden + EPSILON) *
                                    value_of(job, WEIGHT, i - start);
            CHECK(fabs(element_at(normed, i, job->dtype) - expected) <=
                  tolerance * fabs(expected) + 1e-7);
        }
    }
}

/* Gives the normed rows, to be freed. */
static char *check_batch(const buffers *all, const batch *job)
{
    const world *w = all->w;
    const size_t element = bytes_of_type(job->dtype), count = job->rows * job->hidden;
    const size_t bytes = count * element;
    const place src = place_for(all, job->layout, 0, element),
                normed = is_in_place(job->layout) ? src : place_for(all, job->layout, 1, element);
    const place residual = {src.owner, src.at + ROOM / 4}, weight = {src.owner, src.at + ROOM / 2};
    const place summed =
        is_in_place(job->layout) ? residual : (place){normed.owner, normed.at + ROOM / 4};
    char *results = malloc(3 * bytes + 1);
    CHECK(results);
    upload_values(job, src, w->rank);
    OK(iris_all_reduce(w->ctx, normed.at, src.at, count, job->dtype, IRIS_SUM, NULL));
    download(results + 2 * bytes, normed, bytes);

    clear_with_guards(normed, bytes);
    clear_with_guards(summed, bytes);
    upload_values(job, src, w->rank);
    upload_values(job, residual, RESIDUAL);
    upload_values(job, weight, WEIGHT);
    OK(iris_all_reduce_rms_norm(w->ctx, normed.at, summed.at, src.at,
                                job->has_residual ? residual.at : NULL, weight.at, job->rows,
                                job->hidden, job->dtype, EPSILON, NULL));
    download(results, normed, bytes);
    download(results + bytes, summed, bytes);
    expect_normed(job, results + 2 * bytes, results + bytes, results);
    expect_guards(normed, bytes);
    expect_guards(summed, bytes);
    return results;
}

void a_rows_norm_is_right_and_the_same_in_any_batch(world *w)
{
    const buffers all = new_buffers(w);
    static const size_t hiddens[] = {4168, 33, 1024};
    for (size_t type = 0; type < COUNT_OF(row_types); type++) {
        const size_t hidden = hiddens[type], row_bytes = hidden * bytes_of_type(row_types[type]);
        const batch whole = {row_types[type], hidden, 0, type ? 7 : 40, IN_HEAP, type != 1};
        char *expected = check_batch(&all, &whole);
        for (size_t part = 0; part < LAYOUTS / 2; part++) {
            batch some = whole;
            some.first_row = part + 1;
            some.rows = 1 + part * part;
            some.rows -= some.first_row + some.rows > whole.rows;
            some.layout = (enum layout)((2 * part + type + 1) % LAYOUTS);
            char *normed = check_batch(&all, &some);
            CHECK(!memcmp(normed, expected + some.first_row * row_bytes, some.rows * row_bytes));
            free(normed);
        }
        free(expected);
    }
    free(check_batch(&all, &(batch){IRIS_FLOAT32, 8}));
    free(check_batch(&all, &(batch){IRIS_FLOAT16, 549, 0, 2, IN_HEAP, true}));
    if (own_info(w).gpu < 0) /* in several chunks */
        free(check_batch(&all, &(batch){IRIS_FLOAT32, 1001, 0, 400, OUTSIDE_IN_PLACE, true}));
}

void a_norm_replays_in_a_graph_and_names_bad_operands(world *w)
{
    batch job = {IRIS_FLOAT32, 2000, 0, 5, IN_HEAP, false};
    const size_t count = job.rows * job.hidden, bytes = count * sizeof(float);
    char *src = allocate(w, 5 * bytes), *normed = src + bytes, *summed = normed + bytes;
    char *reduced = summed + bytes, *weight = reduced + bytes, *results = malloc(3 * bytes);
    iris_stream stream;
    iris_graph *graph;
    CHECK(results);
    upload_values(&job, (place){w, weight}, WEIGHT);
    OK(iris_stream_create(w->ctx, &stream));
    OK(iris_capture_begin(w->ctx, stream));
    OK(iris_all_reduce_rms_norm(w->ctx, normed, summed, src, NULL, weight, job.rows, job.hidden,
                                job.dtype, EPSILON, stream));
    OK(iris_all_reduce(w->ctx, reduced, src, count, job.dtype, IRIS_SUM, stream));
    OK(iris_capture_end(w->ctx, stream, &graph));
    OK(iris_barrier(w->ctx)); /* ending a capture can wait for another thread's replay */
    for (; job.first_row < 3; job.first_row++) {
        upload_values(&job, (place){w, src}, w->rank);
        OK(iris_graph_launch(w->ctx, graph, NULL));
        download(results, (place){w, normed}, 3 * bytes);
        expect_normed(&job, results + 2 * bytes, results + bytes, results);
    }
    free(results);
    FAILS(iris_all_reduce_rms_norm(w->ctx, normed, summed, src, NULL, weight, 1, 8, IRIS_INT32, 0,
                                   NULL),
          IRIS_ERR_ARGUMENT, "int32");
    FAILS(iris_all_reduce_rms_norm(w->ctx, normed, normed + 4, src, NULL, weight, 1, 8, job.dtype,
                                   0, NULL),
          IRIS_ERR_ARGUMENT, "overlap");
    FAILS(iris_all_reduce_rms_norm(w->ctx, normed, summed, src, NULL, weight, 1 + (size_t)w->rank,
                                   8, job.dtype, 0, NULL),
          IRIS_ERR_MISMATCH, "rank 1");
}
