/* Broadcasts and all-gathers of host memory, a piece in each round of a communicator. */
#include "heap/comm/comm.h"

#include <string.h>

typedef struct exchange_header {
    uint64_t bytes;
    int64_t root;
} exchange_header;

/* Posts one piece of `data`, if that is not NULL, and checks that all ranks mean the same. */
static iris_status post_piece(iris_comm *comm, enum iris_opcode opcode, iris_status status,
                              exchange_header payload, const char *data, size_t piece)
{
    if (status == IRIS_OK && data)
        iris_comm_post(comm, data, piece);
    IRIS_TRY(iris_comm_round(comm, opcode, status, &payload, sizeof payload));
    for (int rank = 0; rank < comm->size; rank++) {
        exchange_header theirs;
        memcpy(&theirs, iris_comm_payload(comm, rank), sizeof theirs);
        if (theirs.bytes != payload.bytes)
            return iris_fail(IRIS_ERR_MISMATCH, "rank %d passed %s and rank %d passed %s",
                             comm->rank, IRIS_SIZE(payload.bytes), rank, IRIS_SIZE(theirs.bytes));
        if (theirs.root != payload.root)
            return iris_fail(IRIS_ERR_MISMATCH, "rank %d passed root %d and rank %d passed root %d",
                             comm->rank, (int)payload.root, rank, (int)theirs.root);
    }
    return IRIS_OK;
}

static size_t piece_at(const iris_comm *comm, size_t done, size_t bytes)
{
    const size_t room = comm->room;
    return bytes - done < room ? bytes - done : room;
}

iris_status iris_comm_broadcast(iris_comm *comm, iris_status status, void *buffer, size_t bytes,
                                int root)
{
    size_t done = 0;
    do {
        const size_t piece = piece_at(comm, done, bytes);
        char *at = buffer ? (char *)buffer + done : NULL;
        IRIS_TRY(post_piece(comm, IRIS_OPCODE_BROADCAST, status, (exchange_header){bytes, root},
                            comm->rank == root ? at : NULL, piece));
        if (at && comm->rank != root)
            memcpy(at, iris_comm_bulk(comm, root), piece);
        done += piece;
    } while (done < bytes);
    return IRIS_OK;
}

iris_status iris_comm_all_gather(iris_comm *comm, iris_status status, void *all, const void *mine,
                                 size_t bytes)
{
    size_t done = 0;
    do {
        const size_t piece = piece_at(comm, done, bytes);
        IRIS_TRY(post_piece(comm, IRIS_OPCODE_ALL_GATHER, status, (exchange_header){bytes, 0},
                            mine ? (const char *)mine + done : NULL, piece));
        for (int rank = 0; all && rank < comm->size; rank++)
            memcpy((char *)all + (size_t)rank * bytes + done, iris_comm_bulk(comm, rank), piece);
        done += piece;
    } while (done < bytes);
    return IRIS_OK;
}
