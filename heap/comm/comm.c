#include "heap/comm/comm.h"

#include "heap/comm/order.h"
#include "heap/comm/tree_result.h"
#include "lib/sanitizer.h"

#include <string.h>

#define EXCLUDED (1ULL << 63)
#define RANKS_NAMED 8
/* How long the leaders get to end a round that a rank has aborted. */
#define ABORT_GRACE 2.0
/* How long a rank waits before it looks for a conflict. */
#define CONFLICT_GRACE 0.5

static iris_contribution *contribution_of(const iris_comm *comm, int rank)
{
    return &comm->slots[rank]->contributions[comm->round % 2];
}

static atomic_uint_fast64_t *round_of(const iris_comm *comm, int rank)
{
    return iris_arrival_word(comm, rank, comm->round);
}

static const iris_call_header *header_of(const iris_comm *comm, int rank)
{
    return comm->result ? &comm->records[rank]->header : &contribution_of(comm, rank)->header;
}

static uint64_t round_before(const iris_comm *comm)
{
    return comm->round > 2 ? comm->round - 2 : 0;
}

static bool has_arrived(const iris_comm *comm, int rank)
{
    if (comm->result)
        return comm->records[rank] && header_of(comm, rank)->opcode != IRIS_OPCODE_ABSENT;
    return atomic_load_explicit(round_of(comm, rank), memory_order_acquire) == comm->round;
}

/* A rank arrives, and a peer excludes it, by swapping the same word. Only one of them can win, so
 * every rank learns the same outcome however close the call. */
static bool swap_round(const iris_comm *comm, int rank, uint64_t value)
{
    uint_fast64_t expected = round_before(comm);
    return atomic_compare_exchange_strong(round_of(comm, rank), &expected, value) ||
           expected == value;
}

static bool is_excluded(const iris_comm *comm, int rank)
{
    return atomic_load_explicit(round_of(comm, rank), memory_order_relaxed) == EXCLUDED;
}

static int presence_within(const iris_comm *comm, int rank)
{
    const iris_comm_slot *slot = comm->slots[rank];
    if (!slot)
        return atomic_load(&comm->result->presence[rank]);
    const int presence = atomic_load(&slot->presence);
    return presence == IRIS_PRESENT && atomic_load(&slot->abort_reason) ? IRIS_LEFT : presence;
}

int iris_comm_presence(const iris_comm *comm, int rank)
{
    const int in_job = comm->root ? presence_within(comm->root, comm->root_ranks[rank]) : 0;
    return in_job != IRIS_PRESENT ? in_job : presence_within(comm, rank);
}

static bool has_departures(const iris_comm *comm)
{
    return comm && comm->result && atomic_load(&comm->result->departures);
}

bool iris_comm_has_lost_a_rank(const iris_comm *comm)
{
    const iris_layout *layout = comm->layout;
    const bool looks_at_all = has_departures(comm->root);
    bool gone = has_departures(comm);
    for (int i = 0; i < (looks_at_all ? comm->size : layout->size) && !gone; i++)
        gone = iris_comm_presence(comm, looks_at_all ? i : layout->members[i]) != IRIS_PRESENT;
    return gone;
}

const char *iris_presence_text(int presence)
{
    static const char *const texts[] = {[IRIS_LEFT] = "left",
                                        [IRIS_SILENT] = "stopped answering",
                                        [IRIS_CUT_OFF] = "died, or the link to it has broken",
                                        [IRIS_DIED] = "died"};
    return texts[presence > IRIS_PRESENT && presence <= IRIS_DIED ? presence : IRIS_LEFT];
}

iris_status iris_fail_gone(int rank, int presence)
{
    return iris_fail(IRIS_ERR_PEER, "rank %d has %s; %s", rank, iris_presence_text(presence),
                     presence == IRIS_SILENT ? "check its process, its host and the network"
                                             : "its own output should say why");
}

/* The absent rank that best explains a failure: a dead one before one that left. Or -1. */
static int find_gone(const iris_comm *comm)
{
    int gone = -1;
    for (int rank = 0; rank < comm->size; rank++) {
        const int presence = iris_comm_presence(comm, rank);
        /* Across domains, a loss cuts the round short even if that rank had come. */
        const bool explains = !has_arrived(comm, rank) || (comm->result && presence > IRIS_LEFT);
        if (presence != IRIS_PRESENT && explains &&
            (gone < 0 || presence > iris_comm_presence(comm, gone)))
            gone = rank;
    }
    return gone;
}

static iris_status explain_break(const iris_comm *comm)
{
    const int gone = find_gone(comm);
    if (gone >= 0)
        return iris_fail_gone(gone, iris_comm_presence(comm, gone));
    if (comm->result && !comm->records[comm->rank])
        return iris_fail(IRIS_ERR_TIMEOUT,
                         "no word came from the other hosts within IRIS_TIMEOUT (%g s); check the "
                         "network, and that no host's first rank is stopped",
                         comm->wait_policy.timeout);
    if (!has_arrived(comm, comm->rank))
        return iris_fail(IRIS_ERR_TIMEOUT,
                         "the other ranks had given up waiting for rank %d; raise IRIS_TIMEOUT if "
                         "it may be this late",
                         comm->rank);

    int missing = 0;
    iris_error_set("gave up waiting for");
    for (int rank = 0; rank < comm->size; rank++)
        if (!has_arrived(comm, rank) && ++missing <= RANKS_NAMED)
            iris_error_append("%s rank %d", missing > 1 ? "," : "", rank);
    if (missing > RANKS_NAMED)
        iris_error_append(" and %d more", missing - RANKS_NAMED);
    iris_error_append(" (IRIS_TIMEOUT is %g s); every rank must make each collective call",
                      comm->wait_policy.timeout);
    return IRIS_ERR_TIMEOUT;
}

static iris_status break_comm(iris_comm *comm)
{
    const iris_status status = explain_break(comm);
    iris_error_keep(&comm->broken, status);
    return status;
}

/* With several domains the leaders look, since the rank that is ahead may be on any of them. */
static void check_order(const iris_comm *comm, const iris_wait *wait)
{
    iris_note_wait(comm, wait->waited.seconds, comm->rank);
    if (wait->waited.seconds < CONFLICT_GRACE || comm->count_is_unsure)
        return;
    iris_comm_slot *own = comm->slots[comm->rank];
    const uint64_t position =
        iris_position_after(comm, 0, contribution_of(comm, comm->rank)->header.opcode);
    if (comm->result) {
        atomic_store(&own->waiting, position);
        atomic_store(&own->waiting_round, comm->round);
    } else {
        iris_find_conflict(comm, comm->round, position);
    }
}

/* Whether the peer arrives. If not, it never will. */
static bool await_peer(const iris_comm *comm, int peer, iris_wait *wait)
{
    while (!has_arrived(comm, peer)) {
        const bool in_time = iris_wait_more(wait);
        if (!iris_wait_is_long(wait))
            continue;
        if (is_excluded(comm, peer))
            return false;
        check_order(comm, wait);
        const int hopeless = in_time ? find_gone(comm) : peer;
        if (hopeless >= 0 && swap_round(comm, hopeless, EXCLUDED))
            return false;
    }
    return true;
}

static bool round_in_slots(const iris_comm *comm)
{
    if (!swap_round(comm, comm->rank, comm->round))
        return false;
    iris_wait wait = {.wait_policy = comm->wait_policy};
    for (int peer = 0; peer < comm->size; peer++) {
        if (peer == comm->rank)
            continue;
        if (!await_peer(comm, peer, &wait))
            return false;
        iris_race_acquire(contribution_of(comm, peer));
    }
    return true;
}

static bool is_decided(const iris_comm *comm)
{
    return atomic_load_explicit(&comm->result->decided, memory_order_acquire) >= comm->round;
}

/* A rank does not give up on its own. It asks for the round to be ended, and rank 0 decides for all
 * who came in time. */
static bool await_aggregate(const iris_comm *comm)
{
    iris_wait wait = {.wait_policy = comm->wait_policy};
    const iris_comm_slot *leader = comm->slots[comm->layout->members[0]];
    bool aborting = false;
    for (comm->serve(comm->server); !is_decided(comm);) {
        const bool in_time = iris_wait_more(&wait);
        comm->serve(comm->server);
        check_order(comm, &wait);
        if (aborting && (!in_time || atomic_load(&leader->presence) != IRIS_PRESENT))
            return is_decided(comm);
        if (!aborting && iris_wait_is_long(&wait) &&
            (!in_time || iris_comm_has_lost_a_rank(comm))) {
            aborting = true;
            atomic_store(&comm->result->aborting, comm->round);
            /* Like a wait for the device, this short one is not interrupted. */
            wait = (iris_wait){.wait_policy = {ABORT_GRACE, true}, .for_device = true};
        }
    }
    return true;
}

/* Whether every rank came. */
static bool read_aggregate(const iris_comm *comm)
{
    const char *next = iris_aggregate(comm, comm->round);
    bool complete = true;
    iris_race_acquire(comm->result);
    for (int position = 0; position < comm->size;) {
        const iris_record *record = (const iris_record *)(const void *)next;
        for (uint32_t i = 0; i < record->ranks; i++)
            comm->records[comm->layout->order[position++]] = record;
        complete &= record->header.opcode != IRIS_OPCODE_ABSENT;
        next += iris_record_bytes(record);
    }
    return complete;
}

static bool round_through_tree(const iris_comm *comm)
{
    atomic_store(&contribution_of(comm, comm->rank)->round, comm->round);
    if (await_aggregate(comm))
        return read_aggregate(comm);
    memset(comm->records, 0, (size_t)comm->size * sizeof(iris_record *));
    return false;
}

static iris_status judge(const iris_comm *comm, enum iris_opcode opcode, iris_status status)
{
    for (int rank = 0; rank < comm->size; rank++) {
        const uint32_t theirs = header_of(comm, rank)->opcode;
        if (theirs != opcode)
            return iris_fail_different_calls(iris_position(0, rank, theirs % IRIS_OPCODES),
                                             iris_position(0, comm->rank, opcode));
    }
    for (int rank = 0; rank < comm->size && status == IRIS_OK; rank++) {
        status = (iris_status)header_of(comm, rank)->status;
        if (status != IRIS_OK)
            iris_error_set("on rank %d: %.*s", rank, IRIS_ERROR_BYTES - 1,
                           (const char *)iris_comm_bulk(comm, rank));
    }
    return status;
}

iris_status iris_comm_round(iris_comm *comm, enum iris_opcode opcode, iris_status status,
                            const void *payload, size_t payload_bytes)
{
    if (iris_abort_reason(comm))
        iris_error_keep(&comm->broken, iris_check_not_aborted(comm));
    if (comm->broken.status != IRIS_OK)
        return iris_fail(comm->broken.status, "an earlier collective call failed for good: %s",
                         comm->broken.text);
    if (status != IRIS_OK)
        iris_comm_post(comm, iris_error_text(), strlen(iris_error_text()) + 1);
    comm->round++;
    iris_contribution *mine = contribution_of(comm, comm->rank);
    if (comm->result) {
        memset(mine->header.payload, 0,
               sizeof mine->header.payload); /* so that equal payloads merge */
        mine->bulk_bytes = (uint32_t)comm->posted_bytes;
        comm->posted_bytes = 0;
    }
    /* A line that is left alone stays in the peers' caches. */
    if (comm->size != 2 || mine->header.opcode != opcode ||
        mine->header.status != (uint32_t)status) {
        mine->header.opcode = opcode;
        mine->header.status = status;
    }
    if (payload_bytes)
        memcpy(mine->header.payload, payload, payload_bytes);
    iris_race_release(mine);
    if (!(comm->result ? round_through_tree(comm) : round_in_slots(comm)))
        return break_comm(comm);
    return judge(comm, opcode, status);
}

const void *iris_comm_payload(const iris_comm *comm, int rank)
{
    return header_of(comm, rank)->payload;
}

void iris_comm_post(iris_comm *comm, const void *data, size_t bytes)
{
    /* After a break, a slower rank may still be reading the slot. */
    if (comm->broken.status != IRIS_OK)
        return;
    memcpy(comm->slots[comm->rank]->bulk[(comm->round + 1) % 2], data, bytes);
    comm->posted_bytes = bytes;
}

const void *iris_comm_bulk(const iris_comm *comm, int rank)
{
    if (comm->result)
        return comm->records[rank] + 1;
    return comm->slots[rank]->bulk[comm->round % 2];
}

void iris_comm_slot_mark(iris_comm_slot *slot, enum iris_presence presence)
{
    int expected = IRIS_PRESENT;
    atomic_compare_exchange_strong(&slot->presence, &expected, (int)presence);
}
