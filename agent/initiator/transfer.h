/* A transfer, and its way through its peer's queue and window. */
#pragma once

#include "agent/initiator/peer.h"

/* One or more neighbouring pairs of blocks. The slots are where its regions were last found. */
typedef struct iris_piece {
    uint64_t local, remote, bytes;
    uint32_t local_slot, remote_slot;
    uint32_t index; /* of its first block or, in a batch, of its request */
    bool is_write;
} iris_piece;

/* A status, with its text for free(). */
typedef struct iris_saved_status {
    iris_status status;
    char *text;
} iris_saved_status;

/* Keeps the first failure, with this thread's error text. */
void iris_status_save(iris_saved_status *saved, iris_status status);

/* The status, with its text as this thread's. */
iris_status iris_status_restore(const iris_saved_status *saved);

enum iris_phase {
    IRIS_PHASE_WAITING, /* for its place in the window */
    IRIS_PHASE_STREAM,
    IRIS_PHASE_CHECKING,
    IRIS_PHASE_ASKING, /* until the target has answered every request so far */
    IRIS_PHASE_MOVING,
    IRIS_PHASE_MOVED, /* every piece is copied or asked for */
    IRIS_PHASE_NOTIFIED,
    IRIS_PHASE_FAILING /* until nothing more can land */
};

/* What one post of a transfer has come to. */
typedef struct iris_post {
    enum iris_phase phase;
    uint64_t ticket;
    iris_transfer *before, *after; /* while it waits */
    iris_driver *event_driver;
    void *event;
    iris_cursor at;
    uint32_t unanswered, unanswered_writes;
    iris_fencing fencing;
    iris_saved_status failure;
    bool notifies, outlived_a_step, must_check_again, has_warned;
    size_t notification_bytes, notified_bytes;
    unsigned paths;
    bool fell_back;
    uint64_t gpu_calls, direct_bytes;
    double posted_at, post_seconds, seconds;
} iris_post;

static inline void iris_post_drop_event(iris_post *post)
{
    if (post->event)
        post->event_driver->backend->destroy_event(post->event_driver, post->event);
    post->event = NULL;
}

struct iris_transfer {
    iris_peer *peer;
    iris_piece *pieces;
    size_t piece_count;
    uint64_t bytes, block_count;
    uint64_t local_snapshot, remote_snapshot;
    bool has_one_remote_region;
    iris_saved_status *requests; /* of a batch: why each is left out, if it is */
    size_t request_count, refused_count;

    /* The peer's lock guards the rest. */
    _Atomic iris_status result;
    _Atomic double tested_at;
    iris_post post;
    char *notification;
    size_t notification_room;
    int fd;
    bool is_orphan; /* destroyed while it could not be stopped */
};

iris_status iris_transfer_allocate(iris_peer *peer, size_t blocks, iris_transfer **out);
void iris_transfer_free(iris_transfer *transfer);

static inline iris_status iris_transfer_report(const iris_transfer *transfer, const char *call,
                                               iris_status status)
{
    return iris_agent_report(transfer ? transfer->peer->agent : NULL, call, status);
}

/* The rest hold the peer's lock. */

/* IRIS_PENDING, or how the last post ended, with its text as this thread's. A batch's refusals
 * count unless `of_the_rest`. */
iris_status iris_transfer_outcome(const iris_transfer *transfer, bool of_the_rest);

static inline iris_transfer *iris_running(const iris_peer *peer, uint64_t ticket)
{
    iris_transfer *transfer = peer->running[ticket % IRIS_WINDOW];
    return transfer && transfer->post.ticket == ticket ? transfer : NULL;
}

/* Those behind the oldest transfer wait for it, so only its progress puts deadlines off. */
static inline void iris_note_progress(const iris_transfer *transfer, const iris_step *step)
{
    if (transfer->post.ticket == transfer->peer->oldest_ticket)
        transfer->peer->progress_at = step->now;
}

void iris_transfer_enqueue(iris_transfer *transfer);

/* Gives the first waiting transfer a ticket. NULL if there is none, or the window is full. */
iris_transfer *iris_transfer_start_next(iris_peer *peer);

/* With this thread's error text. The transfer ends in a later step, unless it was still waiting. */
void iris_transfer_fail(iris_transfer *transfer, iris_status status);

/* Publishes the result. It frees an orphan. */
void iris_transfer_finish(iris_transfer *transfer);

/* Ends every transfer at once, whatever may still be under way. */
void iris_peer_abandon_transfers(iris_peer *peer);
