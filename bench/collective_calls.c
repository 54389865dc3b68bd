#include "collective_calls.h"

#ifdef BENCH_HAVE_MPI
#include <mpi.h>
#endif

static iris_status pass_with_iris(const work_item *work, size_t bytes, iris_stream stream)
{
    iris_context *ctx = work->cell.ctx;
    const int own = work->cell.dev.rank, peer = partner_of(work, own);
    if (work->kind == EXCHANGE || peer == own) {
        iris_message_id sent;
        BENCH_TRY(iris_isend(ctx, work->src, bytes, peer, 0, stream, &sent));
        BENCH_TRY(iris_recv(ctx, work->dst, NULL, bytes, peer, 0, stream));
        return iris_wait_message(ctx, sent);
    }
    if (own < peer)
        BENCH_TRY(iris_send(ctx, work->src, bytes, peer, 0, stream));
    BENCH_TRY(iris_recv(ctx, work->dst, NULL, bytes, peer, 0, stream));
    return own < peer ? IRIS_OK : iris_send(ctx, work->src, bytes, peer, 0, stream);
}

iris_status call_iris(const work_item *work, iris_stream stream)
{
    iris_context *ctx = work->cell.ctx;
    char *dst = work->dst;
    const char *src = work->src;
    const size_t count = work->count, bytes = count * work->cell.datatype->size;
    const iris_dtype dtype = work->cell.datatype->dtype;
    switch (work->kind) {
    case BARRIER:
        return iris_barrier(ctx);
    case STREAM_BARRIER:
        return iris_stream_barrier(ctx, stream);
    case SEND:
    case EXCHANGE:
        return pass_with_iris(work, bytes, stream);
    case BROADCAST:
        return iris_broadcast(ctx, dst, dst, bytes, work->root, stream);
    case GATHER:
        return iris_gather(ctx, dst, src, bytes, work->root, stream);
    case SCATTER:
        return iris_scatter(ctx, dst, src, bytes, work->root, stream);
    case ALL_GATHER:
        return iris_all_gather(ctx, dst, src, bytes, stream);
    case ALL_TO_ALL:
        return iris_all_to_all(ctx, dst, src, bytes, stream);
    case ALL_GATHER_UNEVEN:
        return iris_all_gather_uneven(ctx, dst, src, work->received, stream);
    case ALL_TO_ALL_UNEVEN:
        return iris_all_to_all_uneven(ctx, dst, src, work->received, work->sent, stream);
    case REDUCE_SCATTER_UNEVEN:
        return iris_reduce_scatter_uneven(ctx, dst, src, work->sent, dtype, IRIS_SUM, stream);
    case REDUCE_SCATTER:
        return iris_reduce_scatter(ctx, dst, src, count, dtype, IRIS_SUM, stream);
    case REDUCE:
        return iris_reduce(ctx, dst, src, count, dtype, IRIS_SUM, work->root, stream);
    case SCAN:
        return iris_scan(ctx, dst, src, count, dtype, IRIS_SUM, stream);
    default:
        return iris_all_reduce(ctx, dst, src, count, dtype, IRIS_SUM, stream);
    }
}

#ifdef BENCH_HAVE_MPI

static void pass_with_mpi(const work_item *work, int count, MPI_Datatype type)
{
    const int own = work->cell.dev.rank, peer = partner_of(work, own);
    if (work->kind == EXCHANGE || peer == own) {
        MPI_Sendrecv(work->src, count, type, peer, 0, work->dst, count, type, peer, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return;
    }
    if (own < peer)
        MPI_Send(work->src, count, type, peer, 0, MPI_COMM_WORLD);
    MPI_Recv(work->dst, count, type, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (own > peer)
        MPI_Send(work->src, count, type, peer, 0, MPI_COMM_WORLD);
}

void call_mpi(const work_item *work)
{
    const iris_dtype dtype = work->cell.datatype->dtype;
    MPI_Datatype type = dtype == IRIS_FLOAT32 ? MPI_FLOAT
                        : dtype == IRIS_INT32 ? MPI_INT32_T
                                              : MPI_INT64_T;
    MPI_Comm all = MPI_COMM_WORLD;
    char *dst = work->dst;
    const char *src = work->src;
    const int count = (int)work->count, *sent = work->mpi_counts[0],
              *received = work->mpi_counts[1];
    if (work->kind <= STREAM_BARRIER)
        MPI_Barrier(all);
    else if (work->kind <= EXCHANGE)
        pass_with_mpi(work, count, type);
    else if (work->kind == BROADCAST)
        MPI_Bcast(dst, count, type, work->root, all);
    else if (work->kind == GATHER)
        MPI_Gather(src, count, type, dst, count, type, work->root, all);
    else if (work->kind == SCATTER)
        MPI_Scatter(src, count, type, dst, count, type, work->root, all);
    else if (work->kind == ALL_GATHER)
        MPI_Allgather(src, count, type, dst, count, type, all);
    else if (work->kind == ALL_TO_ALL)
        MPI_Alltoall(src, count, type, dst, count, type, all);
    else if (work->kind == ALL_GATHER_UNEVEN)
        MPI_Allgatherv(src, sent[0], type, dst, received, work->mpi_starts[1], type, all);
    else if (work->kind == ALL_TO_ALL_UNEVEN)
        MPI_Alltoallv(src, sent, work->mpi_starts[0], type, dst, received, work->mpi_starts[1],
                      type, all);
    else if (work->kind == REDUCE_SCATTER_UNEVEN)
        MPI_Reduce_scatter(src, dst, sent, type, MPI_SUM, all);
    else if (work->kind == REDUCE_SCATTER)
        MPI_Reduce_scatter_block(src, dst, count, type, MPI_SUM, all);
    else if (work->kind == REDUCE)
        MPI_Reduce(src, dst, count, type, MPI_SUM, work->root, all);
    else if (work->kind == SCAN)
        MPI_Scan(src, dst, count, type, MPI_SUM, all);
    else
        MPI_Allreduce(src, dst, count, type, MPI_SUM, all);
}

#else

void call_mpi(const work_item *work)
{
    (void)work;
}

#endif
