/* One end of the connection from an initiator to a target: messages in order, both ways. No call
 * blocks, and one thread uses an end at a time. The table holds all that differs between shared
 * memory and the network. */
#pragma once

#include "agent/core/key.h"
#include "agent/format/protocol.h"
#include "agent/format/regions.h"
#include "lib/sanitizer.h"

#include <iris/agent.h>

#include <stdatomic.h>
#include <sys/types.h>

/* What the other end wakes the progress thread for. */
enum iris_arming {
    IRIS_DISARMED,
    IRIS_ARM_FOR_MESSAGE,
    IRIS_ARM_FOR_MESSAGE_OR_ROOM
};

/* Registered host memory that is sent from where it lies. Smaller payloads are copied. */
typedef struct iris_zero_copy {
    const void *data;
    uint32_t slot;
    uint64_t generation;
} iris_zero_copy;
#define IRIS_ZERO_COPY_FROM ((size_t)32 << 10)

/* What a transport keeps for one post, to tell when its writes can no longer land. */
typedef struct iris_fencing {
    double failed_at;
    bool has_timed_out;
    uint64_t epoch;                                   /* gate.c's */
    double writes_expire_at, notification_expires_at; /* lease.c's */
    int renewals;
    uint64_t ticket;
} iris_fencing;

typedef struct iris_channel iris_channel;

typedef struct iris_channel_ops {
    iris_path path;             /* of data that travels in messages */
    bool needs_progress_thread; /* no other thread may send or receive */
    bool acks_notifications;    /* a message that was sent may still be lost */
    const char *silence;        /* what it may mean that the target does not answer */

    /* Room for a message of up to `bytes`, or NULL. It need not be sent. */
    iris_message *(*reserve)(iris_channel *channel, size_t bytes);
    void (*send)(iris_channel *channel, iris_message *message);
    /* The next message, which is sound, or NULL. */
    const iris_message *(*peek)(iris_channel *channel);
    void (*consume)(iris_channel *channel);
    /* Each step starts with this. */
    void (*arm)(iris_channel *channel, enum iris_arming arming);
    /* All that was sent before a close can be read once it shows. Unless `ask_now`, a death shows
     * only after the progress thread has heard of it. */
    enum iris_close_reason (*close_reason)(iris_channel *channel, bool ask_now);
    void (*close)(iris_channel *channel, enum iris_close_reason reason);

    /* Lets the target act on a request that is about to be sent. */
    void (*stamp)(iris_channel *channel, iris_message *request, iris_fencing *fencing);
    /* For a post that has failed: whether none of its requests can take effect any more. */
    bool (*is_fenced)(iris_channel *channel, const iris_fencing *fencing, double now);

    /* The rest are NULL where the transport cannot do it. */

    /* The name of what carries an open channel. */
    const char *(*transport)(iris_channel *channel);
    /* Takes back the stamps of a post that has failed. */
    void (*revoke)(iris_channel *channel, uint64_t ticket, iris_fencing *fencing);
    /* After a stamp has expired: whether a later one would last longer. */
    bool (*renew)(iris_channel *channel, iris_fencing *fencing);
    /* Whether stamping has to wait for a reply from the target. */
    bool (*needs_round_trip)(iris_channel *channel, double now);
    /* With these, memory can be mapped. A descriptor goes ahead of its message. */
    iris_status (*send_fd)(iris_channel *channel, int fd);
    iris_status (*take_fd)(iris_channel *channel, int *fd);
    /* Whether the payload for a read or a write goes into the channel around the cache. */
    bool (*streams)(iris_channel *channel, const iris_message *request, size_t bytes);
    /* The reserved message gets its payload from there. Holds the tables. */
    void (*attach)(iris_channel *channel, iris_zero_copy payload);
    /* Pins a region, and gives the key for the direct request that is sent next. IRIS_PENDING if
     * too many are under way, and IRIS_ERR_UNSUPPORTED if it cannot be pinned. Holds the tables. */
    iris_status (*lend)(iris_channel *channel, iris_region *region, iris_bytes *key);
    /* Starts on a direct request whose parts are checked. Holds the tables. The second gives
     * IRIS_PENDING until the data has moved. With IRIS_ERR_UNSUPPORTED, it has to be copied. */
    iris_status (*start_move)(iris_channel *channel, const iris_message *request,
                              uint64_t *refused_part);
    iris_status (*test_move)(iris_channel *channel);
    /* Starts afresh, on a new connection unless the other agent was heard from after that time. A
     * transport that has this cannot tell a death from a broken connection. */
    void (*reconnect)(iris_channel *channel, double unless_heard_since);
} iris_channel_ops;

struct iris_channel {
    const iris_channel_ops *ops;
    pid_t process; /* the other end's, or 0 */
    bool in_process;
    bool is_direct; /* the initiator's end: both can serve direct requests */
    int sender_cpu; /* where the other end last sent from, or -1 */

    /* The transport may call this while a message lies in its own buffer, which saves a copy. */
    void (*on_message)(void *owner);
    void *owner;

    _Atomic uint64_t *gates, *own_access, *other_access; /* see gate.h; or NULL */
    double longest_lease, clock_lead, clock_read_at;     /* see lease.h */
};

/* The race check cannot be told to look away from UCX's copy alone. */
static inline bool iris_may_zero_copy(const iris_channel *channel, uint32_t parts, size_t bytes)
{
    return channel->ops->attach && parts == 1 && bytes >= IRIS_ZERO_COPY_FROM &&
           !iris_race_check_is_on();
}

/* A file's pages may be taken away. */
static inline bool iris_may_be_direct(const iris_region *region)
{
    return !region->is_file && !region->refuses_direct;
}

static inline bool iris_channel_streams(iris_channel *channel, const iris_message *request,
                                        size_t bytes)
{
    return channel->ops->streams && channel->ops->streams(channel, request, bytes);
}

/* Fills in the size of a reserved message, and sends it. */
static inline void iris_channel_send(iris_channel *channel, iris_message *message)
{
    message->bytes = (uint32_t)IRIS_MESSAGE_BYTES(message->parts, message->payload_bytes);
    channel->ops->send(channel, message);
}

/* Sends a message that is only a header. Returns false if there is no room. */
static inline bool iris_channel_send_header(iris_channel *channel, iris_message header)
{
    iris_message *message = channel->ops->reserve(channel, IRIS_MESSAGE_BYTES(0, 0));
    if (message) {
        *message = header;
        iris_channel_send(channel, message);
    }
    return message != NULL;
}
