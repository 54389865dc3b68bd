/* Channels over UCX, called lines. Their messages travel in active messages, called packets,
 * several to a packet when they are small.
 *
 * UCX pairs the endpoints that two workers make to each other, so closing one can break another.
 * All lines between two agents therefore share one endpoint each way, their trunk. It stays until
 * it fails, is given up on, or the agent ends. */
#ifndef IRIS_HOST_AGENT_NETWORK_LINE_H
#define IRIS_HOST_AGENT_NETWORK_LINE_H

#include "host/agent/uplink.h"
#include "lib/network/endpoint.h"

#define IRIS_PACKET_BYTES IRIS_LARGEST_MESSAGE
#define IRIS_PACKET_SEGMENT "144K" /* holds any packet, so UCX has none to put together */
_Static_assert(IRIS_PACKET_BYTES + 1024 < 144 << 10, "a packet fits a segment");

enum iris_packet_kind {
    /* The handshake. Only the first is outside the sequence. */
    IRIS_PACKET_HELLO = 1,
    IRIS_PACKET_CHALLENGE,
    IRIS_PACKET_PROOF,
    IRIS_PACKET_MESSAGES,
    IRIS_PACKET_FAREWELL /* each end sends one */
};

typedef struct iris_packet_header {
    uint64_t line; /* random; its lowest bit is set for the target's end */
    uint64_t sequence;
    uint32_t kind, farewell;
} iris_packet_header;

typedef struct iris_packet {
    iris_dispatch dispatch;
    struct iris_packet *next;
    struct iris_trunk *trunk; /* while it is being sent */
    iris_packet_header header;
    size_t bytes;
    /* Its last bytes may be lent, in which case `next` lists it until it is sent. */
    iris_lent lent;
    uint64_t lent_at_epoch;
    double recalled_at;
    ucp_dt_iov_t halves[2];
    char data[];
} iris_packet;

typedef struct iris_trunk {
    iris_endpoint endpoint;
    iris_uplink *uplink;
    struct iris_trunk *next;
    uint64_t incarnation[2];
    /* Each agent numbers its trunks, so that the other learns when one was replaced. */
    uint64_t generation, other_generation;
    size_t lines, sending, farewells_awaited;
    uint64_t knocking_line; /* the last that has greeted, which may be gone */
    double heard_at, failed_at;
    enum iris_ending ending; /* of its lines, once it is broken */
    bool is_retired;         /* it is broken, but its endpoint stays */
    bool is_unopened;
    unsigned char worker_address[];
} iris_trunk;

/* How an agent is reached. */
typedef struct iris_network_address {
    iris_secret pass;        /* only holders of the metadata may connect */
    iris_secret fingerprint; /* of the shared key */
    unsigned char worker[];
} iris_network_address;

enum iris_line_state {
    IRIS_LINE_NEW,
    IRIS_LINE_GREETING,
    IRIS_LINE_OPEN
};

typedef struct iris_line {
    iris_channel base;
    uint64_t id;
    iris_uplink *uplink;
    iris_trunk *trunk; /* NULL unless it is listed */
    struct iris_line *next, **place;
    enum iris_line_state state;
    enum iris_ending ending;
    iris_peer *peer;
    iris_guest *guest; /* a target's end has one once it is open */
    iris_card card;    /* of the other agent */
    iris_network_address *address;
    size_t worker_address_bytes;
    iris_secret key, nonces[2];
    double greeted_at;

    iris_packet *filling;
    unsigned lazy_messages;
    bool is_urgent;
    uint64_t sent, received;
    const char *unread; /* of the packet that UCX is showing, or of the first in the queue */
    size_t unread_bytes;
    bool reads_from_queue;
    iris_packet *queue, **queue_end, *early; /* the last have overtaken others */
    size_t held_bytes;
    _Atomic uint64_t unshared[IRIS_WINDOW + 3];
} iris_line;

struct iris_uplink {
    iris_agent *agent;
    iris_worker worker;
    iris_network_address *address;
    size_t address_bytes;
    iris_trunk *trunks;
    uint64_t last_generation;
    iris_line *lines;
    void *lines_by_id;
    size_t greeting_count; /* targets' ends that await their proof */
    iris_packet *spares, *lending;
    size_t spare_count;
    iris_turn *round; /* NULL while the agent ends */
};

/* trunk.c */

/* The trunk to an agent, which is made if there is none that works. `other_generation` is 0 if it
 * is not known. */
iris_status iris_trunk_to(iris_uplink *uplink, const uint64_t incarnation[2],
                          iris_bytes worker_address, uint64_t other_generation, iris_trunk **out);

/* Its endpoint is closed at the end of the round. */
void iris_trunk_give_up(iris_trunk *trunk);

/* Makes way for a new trunk, unless this one is still waiting for its first answer. */
void iris_trunk_replace(iris_trunk *trunk);

/* A packet to fill, or NULL if memory is short. */
iris_packet *iris_packet_take(iris_uplink *uplink);
void iris_packet_return(iris_uplink *uplink, iris_packet *packet);

/* Holds the tables. A deregistration of that memory then waits for the packet to leave. */
void iris_packet_lend(iris_uplink *uplink, iris_packet *packet, iris_lent payload);

/* Takes the packet. A failure breaks the trunk. */
void iris_trunk_send(iris_trunk *trunk, iris_packet *packet);

void iris_trunks_tend(iris_uplink *uplink, iris_turn *round);
void iris_trunks_end(iris_uplink *uplink);

/* line.c */

iris_line *iris_line_create(iris_uplink *uplink, const iris_card *card);
iris_status iris_line_list(iris_line *line, iris_trunk *trunk, uint64_t id);
iris_line *iris_line_find(const iris_uplink *uplink, uint64_t id);

/* Sends a packet of the handshake, or a farewell. */
void iris_line_say(iris_line *line, iris_packet_header header, iris_bytes body);
void iris_line_flush(iris_line *line);
void iris_line_receive(iris_line *line, const iris_packet_header *header, const char *data,
                       size_t bytes);

/* handshake.c */

iris_secret iris_key_fingerprint(const iris_agent *agent, const iris_card *card);
iris_status iris_line_greet(iris_line *line);
iris_status iris_take_hello(iris_uplink *uplink, uint64_t id, iris_reader body);
iris_status iris_line_take_handshake(iris_line *line, uint32_t kind, iris_reader body);

#endif
