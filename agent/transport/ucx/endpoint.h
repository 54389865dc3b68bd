/* Endpoints to other agents, and the active messages, called packets, that go out on them.
 *
 * UCX pairs the endpoints that two workers make to each other, so closing one can break another.
 * All channels between two agents therefore share one endpoint each way. It stays until it fails,
 * is given up on, or the agent ends. */
#pragma once

#include "agent/transport/network.h"
#include "lib/ucx/quirks.h"

#define IRIS_PACKET_BYTES IRIS_LARGEST_MESSAGE
#define IRIS_PACKET_SEGMENT "144K" /* holds any packet, so UCX has none to put together */
_Static_assert(IRIS_PACKET_BYTES + 1024 < 144 << 10, "a packet fits a segment");

enum iris_packet_kind {
    /* The handshake. Only the first is outside the sequence. */
    IRIS_PACKET_HELLO = 1,
    IRIS_PACKET_RESPONSE,
    IRIS_PACKET_CONFIRMATION,
    IRIS_PACKET_MESSAGES,
    IRIS_PACKET_DISCONNECT /* each end sends one */
};

typedef struct iris_packet_header {
    uint64_t channel; /* random; its lowest bit is set for the target's end */
    uint64_t sequence;
    uint32_t kind, reason;
} iris_packet_header;

typedef struct iris_packet {
    iris_send_request request;
    struct iris_packet *next;
    struct iris_net_endpoint *endpoint; /* while it is being sent */
    iris_packet_header header;
    size_t bytes;
    /* Its last bytes may lie in registered memory, in which case `next` lists it until it is sent.
     */
    iris_zero_copy zero_copy;
    uint64_t zero_copy_epoch;
    double revoked_at;
    ucp_dt_iov_t halves[2];
    char data[];
} iris_packet;

typedef struct iris_net_endpoint {
    iris_endpoint ucx;
    struct iris_net_worker *worker;
    struct iris_net_endpoint *next;
    uint64_t incarnation[2];
    /* Each agent numbers its endpoints, so that the other learns when one was replaced. */
    uint64_t number, other_number;
    size_t channels, sending, moves, disconnects_awaited;
    uint64_t wireup_channel; /* the last that has sent a hello, which may be gone */
    double made_at, heard_at, failed_at;
    enum iris_close_reason close_reason; /* of its channels, once it is broken */
    bool is_retired;                     /* it is broken, but stays open in UCX */
} iris_net_endpoint;

/* How an agent is reached. */
typedef struct iris_network_address {
    iris_secret pass;        /* only holders of the metadata may connect */
    iris_secret fingerprint; /* of the shared key */
    unsigned char worker[];  /* with its secret masked, so that it takes the key too */
} iris_network_address;

/* Only the progress thread uses it, and all that hangs from it. */
typedef struct iris_net_worker {
    iris_agent *agent;
    iris_worker ucx;
    iris_network_address *address;
    iris_acceptor *accept;
    iris_net_endpoint *endpoints;
    uint64_t last_number;
    struct iris_net_channel *channels;
    void *channels_by_id;
    size_t handshake_count; /* targets' ends that await their proof */
    iris_packet *spares, *zero_copy_packets;
    size_t spare_count;
    /* See direct.h. */
    struct iris_pinning *pinnings;
    void *pinned; /* by generation */
    bool has_retired_pinnings;
    uint64_t reviewed_epoch;
    struct iris_move *moves;
    iris_step *round; /* NULL while the agent ends */
} iris_net_worker;

/* The endpoint to an agent, which is made if there is none that works. `other_number` is 0 if it
 * is not known. */
iris_status iris_net_endpoint_to(iris_net_worker *worker, const uint64_t incarnation[2],
                                 const void *worker_address, uint64_t other_number,
                                 iris_net_endpoint **out);

/* It is closed at the end of the round. */
void iris_net_endpoint_give_up(iris_net_endpoint *endpoint);

/* Makes way for a new endpoint, unless this one is still waiting for its first answer. */
void iris_net_endpoint_replace(iris_net_endpoint *endpoint);

/* A packet to fill, or NULL if memory is short. */
iris_packet *iris_packet_take(iris_net_worker *worker);
void iris_packet_return(iris_net_worker *worker, iris_packet *packet);

/* Holds the tables. A deregistration of that memory then waits for the packet to leave. */
void iris_packet_attach(iris_net_worker *worker, iris_packet *packet, iris_zero_copy payload);

/* Takes the packet. A failure breaks the endpoint. */
void iris_net_endpoint_send(iris_net_endpoint *endpoint, iris_packet *packet);

/* Returns the epoch of the oldest memory that packets are sent from, or 0. */
uint64_t iris_packets_review(iris_net_worker *worker, iris_step *round);

void iris_net_endpoints_progress(iris_net_worker *worker, iris_step *round);

/* The worker is destroyed between these two. */
void iris_net_endpoints_close(iris_net_worker *worker);
void iris_net_endpoints_free(iris_net_worker *worker);
