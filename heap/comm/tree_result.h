/* What a domain knows of the other domains: who is gone, and how each round of the communicator
 * ended. It lies behind the leader's slot, and the leader's proxy (proxy/tree.c) writes it. */
#pragma once

#include "heap/comm/comm.h"
#include "heap/layout.h"

/* What `ranks` ranks in a row, in the layout's order, all said. Bulk data follows, padded to 8. */
typedef struct iris_record {
    iris_call_header header;
    uint32_t ranks, bulk_bytes;
} iris_record;

/* An aggregate is whole before `decided` reaches its round. A presence changes at most once. */
struct iris_tree_result {
    _Alignas(128) atomic_uint_fast64_t decided; /* the last round with an aggregate */
    atomic_uint_fast64_t aborting;              /* a round whose end a rank will not wait for */
    atomic_uint departures;                     /* grows when `presence` changes */
    atomic_uchar presence[IRIS_MAX_RANKS];
    _Alignas(128) char digests[]; /* two, used in turn: the records of all ranks */
};

/* So that an aggregate stays within about 8 MiB, and those of hundreds of teams take little address
 * space. A rank's error text always fits. */
static inline size_t iris_bulk_room(int ranks, bool is_team)
{
    const size_t share = ((size_t)(is_team ? 256 : 8192) << 10) / (size_t)ranks / 8 * 8;
    return share < IRIS_ERROR_BYTES ? IRIS_ERROR_BYTES : iris_min(share, IRIS_BULK_BYTES);
}

static inline size_t iris_aggregate_room(int ranks, size_t bulk_room)
{
    return (size_t)ranks * (sizeof(iris_record) + bulk_room);
}

static inline size_t iris_tree_result_bytes(int ranks, size_t bulk_room)
{
    return sizeof(iris_tree_result) + 2 * iris_aggregate_room(ranks, bulk_room);
}

static inline char *iris_aggregate(const iris_comm *comm, uint64_t round)
{
    return comm->result->digests + round % 2 * iris_aggregate_room(comm->size, comm->room);
}

static inline size_t iris_record_bytes(const iris_record *record)
{
    return sizeof *record + iris_round_up(record->bulk_bytes, 8);
}

/* Records that a rank of another domain is gone, unless that is already known. */
static inline void iris_tree_result_mark(iris_tree_result *result, int rank, int presence)
{
    unsigned char expected = IRIS_PRESENT;
    if (atomic_compare_exchange_strong(&result->presence[rank], &expected, (unsigned char)presence))
        atomic_fetch_add(&result->departures, 1);
}
