/* A channel over UCX. Small messages share a packet. */
#pragma once

#include "agent/core/challenge.h"
#include "agent/transport/ucx/direct.h"

enum iris_net_channel_state {
    IRIS_CHANNEL_NEW,
    IRIS_CHANNEL_IN_HANDSHAKE,
    IRIS_CHANNEL_OPEN
};

/* Packets are numbered, and taken in that order. A target's end has an owner once it is open. */
typedef struct iris_net_channel {
    iris_channel base;
    uint64_t channel_id;
    iris_net_worker *worker;
    iris_net_endpoint *endpoint; /* NULL unless it is listed */
    struct iris_net_channel *next, **place;
    enum iris_net_channel_state state;
    enum iris_close_reason close_reason;
    iris_agent_id other;
    iris_network_address *address;
    iris_secret key;
    iris_challenge challenge;
    double hello_at;

    iris_packet *filling;
    unsigned lazy_messages;
    bool is_urgent;
    uint64_t sent, received;
    const char *unread; /* of the packet that UCX is showing, or of the first in the queue */
    size_t unread_bytes;
    bool reads_from_queue;
    iris_packet *queue, **queue_end, *early; /* the last have overtaken others */
    size_t held_bytes;
    iris_direct direct;
} iris_net_channel;

iris_net_channel *iris_net_channel_create(iris_net_worker *worker, const iris_agent_id *other);
iris_status iris_net_channel_list(iris_net_channel *channel, iris_net_endpoint *endpoint,
                                  uint64_t channel_id);
iris_net_channel *iris_net_channel_find(const iris_net_worker *worker, uint64_t channel_id);

/* Sends a packet of the handshake, or a disconnect. */
void iris_net_channel_send_control(iris_net_channel *channel, iris_packet_header header,
                                   iris_bytes body);
void iris_net_channel_flush(iris_net_channel *channel);
void iris_net_channel_receive(iris_net_channel *channel, const iris_packet_header *header,
                              const char *data, size_t bytes);
