/* The initiator's side of a channel. Whoever holds a peer's lock moves its transfers on: the thread
 * that posts, one that waits, or else the progress thread. */
#pragma once

#include "agent/core/copy_engine.h"
#include "agent/initiator/imports.h"
#include "agent/transport/channel.h"

/* docs/architecture.md draws the transitions. */
enum iris_peer_state {
    IRIS_STATE_CONNECTING, /* until the target's welcome */
    IRIS_STATE_CONNECTED,
    IRIS_STATE_RECONNECTING, /* after it was lost, until the next welcome */
    /* From here on it has ended: its transfers fail, and it has a close reason. */
    IRIS_STATE_BROKEN, /* its connection has broken, and the event is due */
    IRIS_STATE_LOST,   /* the program has been told, and a post connects again */
    /* From here on for good. Its channel is closed once nothing is in flight. */
    IRIS_STATE_CLOSING,
    IRIS_STATE_ANNOUNCED /* the same, and the program has been told that it is gone */
};

/* A place in a transfer's pieces. */
typedef struct iris_cursor {
    size_t piece;
    uint64_t offset;
} iris_cursor;

/* A message that awaits its reply. */
typedef struct iris_sent {
    uint64_t ticket;
    iris_cursor start;
    uint32_t bytes;
    uint8_t type;
    bool is_direct;
} iris_sent;

/* Each post that starts takes a ticket. None below `oldest_ticket` is running, none below
 * `next_to_issue` has pieces left, and next_ticket <= oldest_ticket + IRIS_WINDOW. Likewise
 * replies <= requests <= replies + IRIS_MOST_REQUESTS. */
struct iris_peer {
    atomic_int references;
    iris_agent *agent;
    iris_agent_id id;
    iris_peer *next;
    iris_regions known;
    iris_regions *regions;       /* `known`, or the agent's own */
    const iris_channel_ops *ops; /* its channel's, also once that is closed */

    _Atomic double driven_at; /* when a caller that waits last took a step */
    atomic_bool caller_drives;
    atomic_int lock_seekers;
    _Atomic uint64_t gpu_epoch; /* the agent's, when the running GPU batch began; or 0 */

    pthread_mutex_t lock; /* guards changes to what follows, and to the peer's transfers */
    pthread_cond_t changed;
    _Atomic enum iris_peer_state state;
    enum iris_close_reason close_reason;
    iris_first_error *failure;           /* what broke the channel, if that is known */
    iris_channel *channel;               /* NULL once it is closed */
    const _Atomic uint64_t *generations; /* the target's, if they can be mapped */
    char transport[64];                  /* from the welcome on */
    iris_imports imports;
    iris_copy_engine engine;
    iris_transfer *on_gpu; /* whose batch is running, on a GPU or with files */
    bool gpu_is_staging;   /* that batch is between the GPU and a message */
    iris_sent packed;      /* the write whose payload the copy engine has staged */

    iris_transfer *first_waiting, *last_waiting;
    iris_transfer *running[IRIS_WINDOW]; /* by ticket */
    uint64_t oldest_ticket, next_to_issue, next_ticket;
    double progress_at;
    iris_sent sent[IRIS_MOST_REQUESTS];
    uint64_t requests, replies;
    uint64_t notified, credited; /* costs */

    double silent_since; /* when a transfer timed out on it; 0 once it answers */
    double reconnect_at; /* or 0. No transfer starts meanwhile. */
};

iris_peer *iris_peer_ref(iris_peer *peer);
void iris_peer_unref(iris_peer *peer);

/* Gets in ahead of a thread that takes step after step. */
void iris_peer_lock(iris_peer *peer);
bool iris_peer_try_lock(iris_peer *peer);

static inline bool iris_peer_has_ended(const iris_peer *peer)
{
    return peer->state >= IRIS_STATE_BROKEN;
}

/* Fails, with the reason, if the peer has ended for good. */
iris_status iris_peer_check(iris_peer *peer);

/* The rest hold the peer's lock. */

/* IRIS_STILL_OPEN changes nothing. */
void iris_peer_end(iris_peer *peer, enum iris_close_reason reason);
iris_status iris_peer_fail_ended(const iris_peer *peer);

static inline bool iris_peer_is_idle(const iris_peer *peer)
{
    return !peer->first_waiting && peer->oldest_ticket == peer->next_ticket;
}
