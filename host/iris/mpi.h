/* Start-up over MPI. It is inline, so it works with whichever MPI the program is built against. */
#ifndef IRIS_MPI_H
#define IRIS_MPI_H

#include <iris/iris.h>

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

static inline int iris_mpi_all_gather_(void *user, void *all, const void *mine, size_t bytes,
                                       double timeout)
{
    MPI_Comm comm = *(MPI_Comm *)user;
    int ranks = 0;
    if (MPI_Comm_size(comm, &ranks) != MPI_SUCCESS)
        return 1;
    /* MPI cannot cancel a collective, so one that times out must keep a buffer of its own. */
    char *buffer = (char *)malloc(bytes * ((size_t)ranks + 1));
    if (!buffer)
        return 1;
    memcpy(buffer, mine, bytes);
    const double start = MPI_Wtime();
    MPI_Request request;
    int done = 0;
    int code = MPI_Iallgather(buffer, (int)bytes, MPI_BYTE, buffer + bytes, (int)bytes, MPI_BYTE,
                              comm, &request);
    while (code == MPI_SUCCESS && !done && (timeout == 0 || MPI_Wtime() - start < timeout))
        code = MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    if (code != MPI_SUCCESS || !done)
        return 1; /* NOLINT(clang-analyzer-*): the buffer and the request stay with MPI */
    memcpy(all, buffer + bytes, bytes * (size_t)ranks);
    free(buffer);
    return 0;
}

/* Collective over `comm`, which is not used after the call. Otherwise as iris_init(). */
static inline iris_status iris_init_mpi(MPI_Comm comm, const iris_options *options,
                                        iris_context **out)
{
    int started = 0, ended = 0, inter = 0, rank = -1, ranks = -1;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (started && !ended && comm != MPI_COMM_NULL &&
        MPI_Comm_test_inter(comm, &inter) == MPI_SUCCESS && !inter) {
        MPI_Comm_rank(comm, &rank);
        MPI_Comm_size(comm, &ranks);
    }
    return iris_init(rank, ranks, iris_mpi_all_gather_, &comm, options, out);
}

#endif
