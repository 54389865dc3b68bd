/* The calls that collective_bench times, in Iris and in MPI. */
#pragma once

#include "harness/bench.h"

enum kind {
    BARRIER,
    STREAM_BARRIER,
    SEND,     /* from each even rank to the next, and back */
    EXCHANGE, /* between those two, both ways at once */
    BROADCAST,
    GATHER, /* from here on, a buffer has a piece for each rank */
    SCATTER,
    ALL_GATHER,
    ALL_TO_ALL,
    ALL_GATHER_UNEVEN,
    ALL_TO_ALL_UNEVEN,
    REDUCE_SCATTER_UNEVEN, /* from here on, they are sums */
    REDUCE_SCATTER,
    REDUCE, /* and these have one piece again */
    SCAN,
    ALL_REDUCE
};

typedef struct work_item {
    bench_cell cell; /* first, so that the functions of bench_compare() find the rest */
    enum kind kind;
    size_t count; /* elements in a piece; in an uneven call, on average */
    size_t src_bytes, dst_bytes;
    bool on_gpu;
    int root;
    char *dst, *src;
    iris_context *owner; /* of those two */
    /* Of an uneven call, by rank: elements for a sum, and otherwise bytes. */
    size_t sent[IRIS_MAX_MAPPED], received[IRIS_MAX_MAPPED];
    int mpi_counts[2][IRIS_MAX_MAPPED], mpi_starts[2][IRIS_MAX_MAPPED];
} work_item;

/* The other rank of a pair. The last of an odd number is its own. */
static inline int partner_of(const work_item *work, int rank)
{
    return (rank ^ 1) < work->cell.dev.num_ranks ? rank ^ 1 : rank;
}

iris_status call_iris(const work_item *work, iris_stream stream);

/* MPI's default error handler ends the job. The harness allows --baseline only where this works. */
void call_mpi(const work_item *work);
