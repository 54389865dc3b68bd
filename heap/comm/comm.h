/* The communicator for host collectives after start-up. Each rank has a slot in shared memory.
 * Every collective host call is one or more rounds, and a round ends the same way on every rank. If
 * there are several domains, their leaders combine the slots along a tree, and ranks read its
 * result. */
#pragma once

#include "lib/error.h"
#include "lib/wait.h"

#include <iris/device/shared_state.h>

#include <pthread.h>
#include <stdatomic.h>

#define IRIS_PAYLOAD_BYTES 48
#define IRIS_BULK_BYTES 32768

enum iris_opcode {
    IRIS_OPCODE_BARRIER,
    IRIS_OPCODE_ALLOC,
    IRIS_OPCODE_BROADCAST,
    IRIS_OPCODE_ALL_GATHER,
    IRIS_OPCODE_FINALIZE,
    IRIS_OPCODE_ABSENT, /* in an aggregate: the rank did not come */
    IRIS_OPCODE_CLOSE,
    IRIS_OPCODE_TEAM,
    IRIS_OPCODE_MOE,
    /* Calls that take no round, but have their place in the order: see order.h. */
    IRIS_OPCODE_GRAPH,
    IRIS_OPCODE_DISPATCH,
    IRIS_OPCODE_COMBINE,
    IRIS_OPCODE_STREAM /* plus an iris_collective_kind */
};

enum iris_presence {
    IRIS_PRESENT,
    IRIS_LEFT,    /* it has unmapped its peers and takes no more part */
    IRIS_SILENT,  /* the network cannot reach it, or it does not answer */
    IRIS_CUT_OFF, /* its connection has broken, and UCX does not say how */
    IRIS_DIED
};

typedef struct iris_call_header {
    uint32_t opcode, status;
    unsigned char payload[IRIS_PAYLOAD_BYTES];
} iris_call_header;

/* The payload travels in the cache line of its flag. Neighbouring lines are fetched in pairs. */
typedef struct iris_contribution {
    _Alignas(128) atomic_uint_fast64_t round;
    iris_call_header header;
    uint32_t bulk_bytes; /* only if there are several domains */
} iris_contribution;

/* An iris_activity, as other threads may read it: see activity.h. */
typedef struct iris_shown_activity {
    atomic_uint_fast64_t words[6];
} iris_shown_activity;

typedef struct iris_inquiry {
    atomic_bool is_due;
    iris_shown_activity answers[]; /* by rank */
} iris_inquiry;

/* One rank's slot. All zero is a fresh one. Only its rank writes a contribution, before it
 * publishes `round`. Rounds use the two halves in turn: a rank can be at most one round ahead of
 * the slowest. */
typedef struct iris_comm_slot {
    iris_contribution contributions[2];
    /* If there are just two ranks, this stands in for their contributions' `round`, on rank 0's
     * slot. A rank then fetches the other's arrival with the line that it announces its own in. */
    _Alignas(128) atomic_uint_fast64_t rounds_of_pair[2][2];
    _Alignas(128) atomic_int presence;
    atomic_bool watched;               /* `life` is held: see watchdog.h */
    atomic_uint_fast64_t abort_reason; /* 0, IRIS_ABORTED or a conflict: see order.h */
    pthread_mutex_t life;
    /* Positions, as in order.h. Peers read these only in a long wait. */
    _Alignas(128) atomic_uint_fast64_t enqueued; /* after its last collective on a stream */
    atomic_uint_fast64_t waiting, waiting_round; /* for the tree: it has waited long there */
    _Alignas(128) iris_shown_activity activity;  /* only on the root's slot */
    _Alignas(128) unsigned char bulk[2][IRIS_BULK_BYTES];
} iris_comm_slot;

typedef struct iris_tree_result iris_tree_result;

typedef struct iris_comm {
    int rank, size;
    iris_comm_slot **slots; /* by rank; NULL for those of other domains */
    iris_wait_policy wait_policy;
    iris_status_page_ *status_page; /* NULL during start-up */
    uint64_t round;
    iris_first_error broken; /* set for good once a rank has missed a round */
    size_t posted_bytes;
    bool count_is_unsure; /* a graph may replay collectives that `enqueued` does not count */

    const struct iris_layout *layout;
    size_t room; /* for a rank's bulk data in one round */

    /* These are zero if there is one domain. */
    iris_tree_result *result;
    iris_inquiry *inquiry;
    const struct iris_record **records; /* by rank, in the last aggregate */
    void (*serve)(void *server);        /* moves the tree on */
    void *server;

    /* And these unless it is a team's. */
    const struct iris_comm *root; /* that of all ranks */
    const int *root_ranks;
} iris_comm;

static inline int iris_root_rank(const iris_comm *comm, int rank)
{
    return comm->root ? comm->root_ranks[rank] : rank;
}

/* Tells the watchdog if a wait for a rank is long. The own rank stands for all that are behind. */
static inline void iris_note_wait(const iris_comm *comm, double seconds, int rank)
{
    if (comm->status_page && seconds * 1e3 > comm->status_page->patience)
        __atomic_store_n(&comm->status_page->awaited[rank % IRIS_AWAITED_], IRIS_AWAITS_(rank),
                         __ATOMIC_RELAXED);
}

/* Holds `round` once that mapped rank has come to it. */
static inline atomic_uint_fast64_t *iris_arrival_word(const iris_comm *comm, int rank,
                                                      uint64_t round)
{
    return comm->size == 2 && !comm->result ? &comm->slots[0]->rounds_of_pair[rank][round % 2]
                                            : &comm->slots[rank]->contributions[round % 2].round;
}

/* One round. It fails on all ranks if any passes a failure, with that rank's text, or if their
 * opcodes differ; the communicator then goes on. A timeout, a missing rank or a rank that is
 * in a collective on a stream instead breaks it for good. */
iris_status iris_comm_round(iris_comm *comm, enum iris_opcode opcode, iris_status status,
                            const void *payload, size_t payload_bytes);

/* A rank's payload of the last round, valid until this rank's next. */
const void *iris_comm_payload(const iris_comm *comm, int rank);

/* Larger data: post this rank's before a round, and read any rank's after it. */
void iris_comm_post(iris_comm *comm, const void *data, size_t bytes);
const void *iris_comm_bulk(const iris_comm *comm, int rank);

iris_status iris_comm_broadcast(iris_comm *comm, iris_status status, void *buffer, size_t bytes,
                                int root);
iris_status iris_comm_all_gather(iris_comm *comm, iris_status status, void *all, const void *mine,
                                 size_t bytes);

/* An iris_presence, as far as this rank knows. A rank that has aborted counts as having left. */
int iris_comm_presence(const iris_comm *comm, int rank);

bool iris_comm_has_lost_a_rank(const iris_comm *comm);

/* What follows "has", for a rank that is gone. */
const char *iris_presence_text(int presence);

iris_status iris_fail_gone(int rank, int presence);

/* Records that a rank is gone, unless that is already known. */
void iris_comm_slot_mark(iris_comm_slot *slot, enum iris_presence presence);
