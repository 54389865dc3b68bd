/* What an island knows of the other islands: who is gone, and how each round of the meeting ended.
 * It lies behind the leader's board, where the leader's relay (network/relay.c) keeps it. */
#ifndef IRIS_HEAP_BULLETIN_H
#define IRIS_HEAP_BULLETIN_H

#include "heap/layout.h"
#include "heap/meeting.h"

/* What `ranks` ranks in a row, in the layout's order, all said. Bulk data follows, padded to 8. */
typedef struct iris_record {
    iris_statement said;
    uint32_t ranks, bulk_bytes;
} iris_record;

struct iris_bulletin {
    _Alignas(128) atomic_uint_fast64_t decided; /* the last round with a digest */
    atomic_uint_fast64_t hurried;               /* a round whose end a rank will not wait for */
    atomic_uint departures;                     /* grows when `presence` changes */
    atomic_uchar presence[IRIS_MAX_RANKS];
    _Alignas(128) char digests[]; /* two, used in turn: the records of all ranks */
};

/* So that a digest stays within about 8 MiB. */
static inline size_t iris_bulk_room(int ranks)
{
    const size_t share = ((size_t)8 << 20) / (size_t)ranks / 8 * 8;
    return share < IRIS_BULK_BYTES ? share : IRIS_BULK_BYTES;
}

static inline size_t iris_digest_room(int ranks)
{
    return (size_t)ranks * (sizeof(iris_record) + iris_bulk_room(ranks));
}

static inline size_t iris_bulletin_bytes(int ranks)
{
    return sizeof(iris_bulletin) + 2 * iris_digest_room(ranks);
}

static inline char *iris_digest(iris_bulletin *bulletin, int ranks, uint64_t round)
{
    return bulletin->digests + round % 2 * iris_digest_room(ranks);
}

static inline size_t iris_record_bytes(const iris_record *record)
{
    return sizeof *record + iris_round_up(record->bulk_bytes, 8);
}

/* Records that a rank of another island is gone, unless that is already known. */
static inline void iris_bulletin_mark(iris_bulletin *bulletin, int rank, int presence)
{
    unsigned char expected = IRIS_PRESENT;
    if (atomic_compare_exchange_strong(&bulletin->presence[rank], &expected,
                                       (unsigned char)presence))
        atomic_fetch_add(&bulletin->departures, 1);
}

#endif
