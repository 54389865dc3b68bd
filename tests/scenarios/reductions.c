#include "buffers.h"

#include <iris/device.h>

#include <math.h>
#include <stdlib.h>

__extension__ typedef __int128 wide_integer;

static size_t size_of(iris_dtype dtype)
{
    static const unsigned char sizes[] = {4, 8, 2, 2, 4, 8, 1, 1, 1, 2, 2, 4, 8, 1, 1};
    return sizes[dtype - IRIS_INT32];
}

static bool is_float(iris_dtype dtype)
{
    return (dtype >= IRIS_FLOAT16 && dtype <= IRIS_FLOAT64) || dtype >= IRIS_FLOAT8_E4M3;
}

static bool exists(const reduction *job)
{
    return job->op == IRIS_AVG ? job->dtype != IRIS_BOOL && job->kind != SCAN
                               : job->op < IRIS_BIT_AND || !is_float(job->dtype);
}

typedef union element {
    uint64_t bits;
    iris_e4m3 e4m3;
    iris_e5m2 e5m2;
    iris_fp16 f16;
    iris_bf16 b16;
    float f32;
    double f64;
} element;

static element narrowed(iris_dtype dtype, double value)
{
    return dtype == IRIS_FLOAT64       ? (element){.f64 = value}
           : dtype == IRIS_FLOAT32     ? (element){.f32 = (float)value}
           : dtype == IRIS_FLOAT16     ? (element){.f16 = iris_float_to_fp16((float)value)}
           : dtype == IRIS_BFLOAT16    ? (element){.b16 = iris_float_to_bf16((float)value)}
           : dtype == IRIS_FLOAT8_E4M3 ? (element){.e4m3 = iris_float_to_e4m3((float)value)}
                                       : (element){.e5m2 = iris_float_to_e5m2((float)value)};
}

static double widened(iris_dtype dtype, element value)
{
    return dtype == IRIS_FLOAT64       ? value.f64
           : dtype == IRIS_FLOAT32     ? value.f32
           : dtype == IRIS_FLOAT16     ? iris_fp16_to_float(value.f16)
           : dtype == IRIS_BFLOAT16    ? iris_bf16_to_float(value.b16)
           : dtype == IRIS_FLOAT8_E4M3 ? iris_e4m3_to_float(value.e4m3)
                                       : iris_e5m2_to_float(value.e5m2);
}

static wide_integer integer_of(iris_dtype dtype, element value)
{
    const int unused = 64 - 8 * (int)size_of(dtype);
    const bool is_signed = dtype <= IRIS_INT64 || dtype == IRIS_INT8 || dtype == IRIS_INT16;
    return is_signed ? (wide_integer)((int64_t)(value.bits << unused) >> unused)
                     : (wide_integer)(value.bits << unused >> unused);
}

/* Integers overflow, and floats round, so both the width and the order of a sum show. Now and then
 * every rank has a NaN of its own. */
static element input_for(const reduction *job, size_t i, int rank)
{
    const uint64_t bits =
        (i * 8 + (uint64_t)rank + ((uint64_t)job->round << 40) + 1) * UINT64_C(0x9e3779b97f4a7c15);
    const double real = (double)(int64_t)(bits * bits) * 0x1p-54 / (double)(1 << (bits >> 61));
    if (!is_float(job->dtype))
        return (element){job->dtype == IRIS_BOOL ? bits >> 63 : bits ^ bits >> 32};
    if (i % 37 == 5 && (i % 2 || rank == 1))
        return narrowed(
            job->dtype,
            (element){0xfff8000000000000 ^ (uint64_t)rank << 63 ^ (uint64_t)rank << 47}.f64);
    return narrowed(job->dtype, real);
}

static element reduced_integers(const reduction *job, const element *inputs, int count)
{
    wide_integer total = integer_of(job->dtype, inputs[0]);
    for (int i = 1; i < count; i++) {
        const wide_integer next = integer_of(job->dtype, inputs[i]), sum = total + next;
        const wide_integer results[] = {job->dtype == IRIS_BOOL ? sum != 0 : sum,
                                        next < total ? next : total,
                                        next > total ? next : total,
                                        sum,
                                        (uint64_t)total * (uint64_t)next,
                                        total & next,
                                        total | next,
                                        total ^ next};
        total = results[job->op - IRIS_SUM];
    }
    return (element){(uint64_t)(job->op == IRIS_AVG ? total / count : total)};
}

/* A double has enough bits that rounding it gives what float arithmetic does. */
static element reduced_floats(const reduction *job, const element *inputs, int count, int divisor)
{
    double total = widened(job->dtype, inputs[0]);
    for (int i = 1; i <= count; i++) {
        const double next = i < count ? widened(job->dtype, inputs[i]) : 0;
        if (i == count)
            total /= job->op == IRIS_AVG ? divisor : 1;
        else if (job->op == IRIS_MIN || job->op == IRIS_MAX)
            total =
                isnan(next) || (job->op == IRIS_MIN ? next < total : next > total) ? next : total;
        else
            total = job->op == IRIS_PRODUCT ? total * next : total + next;
        total = job->dtype == IRIS_FLOAT64 ? total : (float)total;
    }
    return narrowed(job->dtype, isnan(total) ? NAN : total);
}

/* Each host's ranks in order, and then the hosts in order. */
static element result_for(const reduction *job, size_t i, const int *leaders, int ranks)
{
    element of_hosts[8] = {{0}}, of_members[8];
    int hosts = 0;
    for (int leader = 0; leader < ranks; leader++) {
        int members = 0;
        for (int rank = leader; rank < ranks && leaders[leader] == leader; rank++)
            if (leaders[rank] == leader)
                of_members[members++] = input_for(job, i, rank);
        if (members && !is_float(job->dtype))
            return reduced_integers(job, of_members, members);
        if (members)
            of_hosts[hosts++] = reduced_floats(job, of_members, members, ranks);
    }
    return reduced_floats(job, of_hosts, hosts, 1);
}

static size_t count_for(const world *w, const reduction *job, int rank)
{
    return job->kind == REDUCE_SCATTER_UNEVEN ? uneven_count(0, rank, job->count, job->round)
           : job->kind != REDUCE || rank == job->round % w->size ? job->count
                                                                 : 0;
}

/* Where a rank's result starts among the inputs. */
static size_t start_for(const world *w, const reduction *job, int rank)
{
    size_t start = 0;
    while (rank-- > 0 && (job->kind == REDUCE_SCATTER || job->kind == REDUCE_SCATTER_UNEVEN))
        start += count_for(w, job, rank);
    return start;
}

void upload_inputs(const world *w, const reduction *job, place src)
{
    const size_t size = size_of(job->dtype), all = start_for(w, job, w->size);
    const size_t count = all ? all : job->count;
    char *data = malloc(count * size + 8);
    CHECK(data);
    for (size_t i = 0; i < count; i++)
        memcpy(data + i * size, (element[]){input_for(job, i, w->rank)}, 8);
    upload(src, data, count * size);
    free(data);
}

void expect_results(const world *w, const reduction *job, place dst)
{
    const size_t size = size_of(job->dtype), count = count_for(w, job, w->rank),
                 first = start_for(w, job, w->rank);
    char *expected = malloc(count * size + 8);
    int leaders[8] = {0};
    CHECK(expected);
    for (int rank = 0; rank < w->size && is_float(job->dtype) && job->kind != SCAN; rank++)
        leaders[rank] = leader_of(w, rank);
    const int ranks = job->kind == SCAN ? w->rank + 1 : w->size;
    element nan = {0}; /* which one it is depends on the GPU's conversions */
    for (size_t i = 0; i < count; i++) {
        const element result = result_for(job, first + i, leaders, ranks);
        const bool is_nan = is_float(job->dtype) && isnan(widened(job->dtype, result));
        if (is_nan && !isnan(widened(job->dtype, nan))) {
            OK(iris_read(dst.owner->ctx, &nan, dst.at + i * size, size, dst.owner->rank, NULL));
            CHECK(isnan(widened(job->dtype, nan)));
        }
        memcpy(expected + i * size, is_nan ? &nan : &result, 8);
    }
    expect_bytes(dst, expected, count * size);
    free(expected);
}

static iris_status reduce(const world *w, const reduction *job, char *dst, const char *src)
{
    size_t counts[8];
    for (int rank = 0; rank < w->size; rank++)
        counts[rank] = count_for(w, job, rank);
    if (job->kind == REDUCE_SCATTER_UNEVEN)
        return iris_reduce_scatter_uneven(w->ctx, dst, src, counts, job->dtype, job->op, NULL);
    if (job->kind == REDUCE)
        return iris_reduce(w->ctx, dst, src, job->count, job->dtype, job->op, job->round % w->size,
                           NULL);
    return (job->kind == SCAN ? iris_scan
            : job->kind == ALL_REDUCE
                ? iris_all_reduce
                : iris_reduce_scatter)(w->ctx, dst, src, job->count, job->dtype, job->op, NULL);
}

void check_reduction(const buffers *all, const reduction *job, enum layout layout)
{
    const world *w = all->w;
    const size_t size = size_of(job->dtype), bytes = count_for(w, job, w->rank) * size;
    const place src = place_for(all, layout, 0, size);
    const place dst = is_in_place(layout) && bytes
                          ? (place){src.owner, src.at + start_for(w, job, w->rank) * size}
                          : place_for(all, layout, 1, size);
    clear_with_guards(dst, bytes);
    upload_inputs(w, job, src);
    OK(reduce(w, job, bytes ? dst.at : NULL, src.at));
    expect_results(w, job, dst);
    if (!is_in_place(layout) || !start_for(w, job, w->size))
        expect_guards(dst, bytes);
}

/* On a GPU, each type and op gets one size, and the kinds and layouts take turns. */
void reductions_are_exact_for_every_type_and_op(world *w)
{
    static const size_t counts[] = {139, 20011, 1};
    const buffers all = new_buffers(w);
    reduction job = {0};
    for (job.dtype = IRIS_INT32; job.dtype <= IRIS_FLOAT8_E5M2; job.dtype++) {
        for (job.op = IRIS_SUM; job.op <= IRIS_BIT_XOR; job.op++) {
            for (int i = 0; i < (own_info(w).gpu < 0 ? 3 : 1); i++, job.round++) {
                job.count = counts[own_info(w).gpu < 0 ? i : job.round % 7 == 3];
                job.kind = (enum reduction_kind)(job.round % REDUCTION_KINDS);
                job.kind = exists(&job) ? job.kind : ALL_REDUCE;
                if (exists(&job))
                    check_reduction(&all, &job,
                                    (enum layout)((job.round + job.round / 6) % LAYOUTS));
                else
                    FAILS(reduce(w, &job, all.inside[0], all.inside[0]), IRIS_ERR_ARGUMENT,
                          "there is no");
            }
        }
    }
    OK(iris_finalize(all.other.ctx));
}

/* An element's inputs do not depend on the size, so neither does the model's result. The sizes lie
 * on both sides of every change of path, and the last takes several chunks of staging. */
void reductions_give_the_same_bits_at_every_size(world *w)
{
    static const size_t counts[] = {1, 12, 13, 528, 529, 4096, 4097, 70001};
    const buffers all = new_buffers(w);
    const bool is_cpu = own_info(w).gpu < 0;
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        for (enum reduction_kind kind = 0; kind < REDUCTION_KINDS; kind++)
            for (enum layout layout = 0; layout < LAYOUTS; layout++)
                if ((i + kind + layout) % LAYOUTS == 0 || (is_cpu && w->size < 8))
                    check_reduction(&all, &(reduction){IRIS_FLOAT32, IRIS_SUM, counts[i], kind, 1},
                                    layout);
    for (enum reduction_kind kind = 0; kind < REDUCTION_KINDS && is_cpu; kind++)
        check_reduction(&all, &(reduction){IRIS_INT8, IRIS_AVG - (kind == SCAN), 70001, kind, 2},
                        SKEWED);
    reduction job = {IRIS_FLOAT64, IRIS_SUM, 13 * MIB / 8 + 3, ALL_REDUCE, 0};
    if (is_cpu && w->size < 8 && !w->threads)
        check_reduction(&all, &job, IN_HEAP);
    if (w->size == (is_cpu ? 3 : 2) && !w->threads)
        check_reduction(&all, &job, OUTSIDE_IN_PLACE);
    job.kind = REDUCE;
    if (is_cpu && w->size == 3 && !w->threads)
        check_reduction(&all, &job, IN_HEAP);
    OK(iris_finalize(all.other.ctx));
}

void all_reduce_stays_exact_under_random_delays(world *w)
{
    const buffers all = new_buffers(w);
    uint64_t shared_seed = 1, own_seed = 100 + (uint64_t)w->rank;
    const int rounds = (own_info(w).gpu < 0 && maps_all(w) ? 4000 : 300) / w->size;
    for (int round = 0; round < rounds; round++) {
        const size_t most = next_random(&shared_seed) % 8 ? 800 : 20000;
        const reduction job = {IRIS_FLOAT32, IRIS_SUM, next_random(&shared_seed) % most, ALL_REDUCE,
                               round};
        if (next_random(&own_seed) % 16 == 0)
            pause_for((double)(next_random(&own_seed) % 300) * 1e-6);
        check_reduction(&all, &job, (enum layout)(next_random(&shared_seed) % LAYOUTS));
    }
    OK(iris_finalize(all.other.ctx));
}
