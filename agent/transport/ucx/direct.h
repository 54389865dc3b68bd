/* Direct requests, whose data only the adapters move.
 *
 * The initiator pins its region and lends the key with the request. The target checks every block,
 * as for any request, and then reads or writes the initiator's memory by RDMA. So no key to a
 * target's memory ever leaves it.
 *
 * Nothing can make such an access expire, but unpinning makes its key worthless. That is how a
 * region is deregistered, and how a post that the target does not answer is fenced. */
#pragma once

#include "agent/transport/ucx/endpoint.h"

#define IRIS_MOST_LOANS 64

/* A direct request that awaits its reply. */
typedef struct iris_loan {
    struct iris_pinning *pinning; /* NULL once the key is worthless */
    uint64_t ticket;
    uint32_t bytes;
    bool is_void; /* its post has failed, so the key need last no longer */
} iris_loan;

/* A channel's part. All zero is one with nothing under way. */
typedef struct iris_direct {
    iris_loan loans[IRIS_MOST_LOANS];
    uint64_t lent, returned, lent_bytes;
    struct iris_pinning *offered; /* for the request that is being made */
    struct iris_move *move;       /* the target's */
} iris_direct;

/* The initiator's side. These are as in the channel's table. */
iris_status iris_direct_offer(iris_net_worker *worker, iris_direct *direct, iris_region *region,
                              iris_bytes *key);
void iris_direct_note_request(iris_direct *direct, const iris_message *request);
void iris_direct_note_reply(iris_direct *direct);

/* Gives up the keys of a post, and returns whether all are worthless by now. Unless `is_due`, it
 * only looks whether there are none. */
bool iris_direct_fence(iris_direct *direct, uint64_t ticket, bool is_due);

/* The target's side. */
iris_status iris_direct_start(iris_net_endpoint *endpoint, iris_direct *direct,
                              const iris_message *request, uint64_t *refused_part);
iris_status iris_direct_test(iris_direct *direct);

/* When a channel closes. What is under way ends by itself. */
void iris_direct_end(iris_direct *direct);

/* Each round: unpins what is deregistered or given up. Returns the agent's epoch up to which no
 * deregistered memory is pinned, or 0 if none is. */
uint64_t iris_pinnings_review(iris_net_worker *worker, iris_step *round);

/* Before the worker is destroyed, and after its endpoints are closed. */
void iris_pinnings_end(iris_net_worker *worker);
