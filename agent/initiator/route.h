/* Finding a piece's regions as they are now, and the path between them. */
#pragma once

#include "agent/initiator/transfer.h"

typedef struct iris_route {
    iris_path path;
    bool fell_back;
    int device; /* the GPU that copies at this end, or -1 */
    bool local_on_gpu, remote_on_gpu;
    bool by_kernel;     /* this end copies a mapped file */
    bool may_be_direct; /* adapters can move it */
    uint64_t shift;     /* from the remote address to where it is mapped, or lies in its file */
    int fd;             /* of that file */
    uint64_t remote_generation;
} iris_route;

/* A pass over a transfer's pieces, for as long as the tables are held. */
typedef struct iris_walk {
    iris_transfer *transfer;
    iris_cursor at;
    double since; /* regions must have been seen mapped from then on */
    iris_route route;
    uint32_t local_slot, remote_slot; /* that the route is for; 0: none */
} iris_walk;

/* The piece at the cursor, past those of refused requests; NULL at the end. */
static inline iris_piece *iris_walk_piece(iris_walk *walk)
{
    const iris_transfer *transfer = walk->transfer;
    while (transfer->refused_count && walk->at.piece < transfer->piece_count &&
           transfer->requests[transfer->pieces[walk->at.piece].index].status != IRIS_OK)
        walk->at.piece++;
    return walk->at.piece < transfer->piece_count ? &transfer->pieces[walk->at.piece] : NULL;
}

static inline void iris_walk_pass(iris_walk *walk, const iris_piece *piece, uint64_t bytes)
{
    if ((walk->at.offset += bytes) == piece->bytes)
        walk->at = (iris_cursor){walk->at.piece + 1, 0};
}

iris_status iris_walk_find_route(iris_walk *walk, iris_piece *piece);

static inline bool iris_walk_is_routed(const iris_walk *walk, const iris_piece *piece)
{
    return piece->local_slot == walk->local_slot && piece->remote_slot == walk->remote_slot;
}

/* Sets the route for a piece. IRIS_PENDING while the peer has yet to answer. */
static inline iris_status iris_walk_route(iris_walk *walk, iris_piece *piece)
{
    return iris_walk_is_routed(walk, piece) ? IRIS_OK : iris_walk_find_route(walk, piece);
}

iris_status iris_local_region(const iris_walk *walk, iris_piece *piece, const iris_region **out);

/* Adds a piece's index to this thread's error text. */
iris_status iris_blame(const iris_transfer *transfer, const iris_piece *piece, iris_status status);

/* A walk from where the post's last one stopped. The tables are held from the first call to the
 * second, which gives `status` back. */
iris_walk iris_walk_begin(iris_transfer *transfer, const iris_step *step);
iris_status iris_walk_end(const iris_walk *walk, iris_status status);
