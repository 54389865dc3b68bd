/* The messages between an initiator and a target. */
#pragma once

#include "lib/error.h"

#include <string.h>

/* Agents that differ in this refuse each other, by the metadata or in the target's welcome. So
 * the handshake on one host and that message stay as they are in every protocol. */
#define IRIS_PROTOCOL 2

/* A failure that is newer than the protocol travels as this one, with its text. So adding a status
 * takes no new protocol. */
static inline iris_status iris_wire_status(uint64_t status)
{
    return status < IRIS_PENDING ? (iris_status)status : IRIS_ERR_SYSTEM;
}

#define IRIS_MAX_PARTS 512
#define IRIS_MAX_PAYLOAD ((size_t)128 << 10)

/* The limits of a direct request. */
#define IRIS_DIRECT_FROM ((uint32_t)16 << 10)
#define IRIS_MOST_DIRECT_BYTES ((uint32_t)4 << 20)
#define IRIS_MOST_KEY_BYTES 2048

/* How many transfers to one peer run at once. */
#define IRIS_WINDOW 64

/* How many requests may await their replies. */
#define IRIS_MOST_REQUESTS 256

/* A sender starts no notification while the receiver holds this much of its earlier ones. */
#define IRIS_CREDIT_BYTES ((uint64_t)4 << 20)
#define IRIS_NOTIFICATION_COST(bytes) ((uint64_t)(bytes) + 128)

/* Why a channel is closed. An end that closes it sends one of the first two. */
enum iris_close_reason {
    IRIS_STILL_OPEN,
    IRIS_CLOSED_DETACHED, /* the other agent lives on */
    IRIS_CLOSED_LEFT,
    IRIS_CLOSED_DIED,
    /* This agent's own reasons to end a peer. */
    IRIS_CLOSED_REMOVED,
    IRIS_CLOSED_REPLACED
};

enum iris_message_type {
    /* To the target. Each of the first three gets one reply, in order, and so does the last
     * fragment of a notification from another host. */
    IRIS_MESSAGE_WRITE = 1,
    IRIS_MESSAGE_READ,
    IRIS_MESSAGE_CHECK,    /* the reply has the parts whose regions are gone */
    IRIS_MESSAGE_NOTIFY,   /* a fragment; value: the whole size */
    IRIS_MESSAGE_IMPORT,   /* one part, for its region; ticket: the chunk; value: the GPU + 1 */
    IRIS_MESSAGE_RELEASED, /* value: how many revokes were obeyed in all */
    /* To the initiator. */
    IRIS_MESSAGE_WELCOME, /* on one host, with the descriptor of the target's generations */
    IRIS_MESSAGE_REPLY,   /* the data of a read; or a status, and its text */
    IRIS_MESSAGE_EXPORT,  /* an iris_export; or a status, and its text */
    IRIS_MESSAGE_REVOKE,  /* value: the backing to unmap */
    IRIS_MESSAGE_CREDIT   /* value: the cost of the notifications taken in all */
};

enum iris_message_flag {
    IRIS_FLAG_STREAMING = 1, /* the transfer is too large for the cache */
    IRIS_FLAG_FIRST = 2,     /* of a notification's fragments */
    IRIS_FLAG_HAS_FD = 4,
    IRIS_FLAG_MORE = 8,  /* requests follow, so the reply may be lazy */
    IRIS_FLAG_LAZY = 16, /* it may wait for others, to share their packet */
    IRIS_FLAG_AT_ONCE = 32,
    /* The target moves the data by RDMA. The payload is the initiator's address for each part, and
     * then its key. The reply has the flag too, and so has the welcome of a target that can. */
    IRIS_FLAG_DIRECT = 64
};

/* The parts follow, and then the payload from the next multiple of 64 bytes. In a packet, a
 * message may lie at any address. */
typedef struct __attribute__((packed)) iris_message {
    uint32_t bytes; /* of all that */
    uint8_t type, flags, status, unused;
    uint32_t parts;
    uint32_t payload_bytes;
    uint64_t ticket; /* of the post */
    uint64_t value;
    /* Between hosts, on the target's clock. In a request: when it expires, or 0. From the target:
     * now. */
    double time;
} iris_message;

typedef struct __attribute__((packed)) iris_part {
    uint64_t address, generation;
    uint32_t slot, bytes;
} iris_part;

/* One chunk of the allocation behind a region. */
typedef struct iris_export {
    uint64_t base, size; /* of the whole, at the target */
    uint64_t chunk_bytes;
    uint32_t sharing;
    int16_t device;
    uint16_t as_it_is; /* the initiator shares the process, and uses the same addresses */
    unsigned char handle[64];
} iris_export;

_Static_assert(sizeof(iris_message) == 40 && sizeof(iris_part) == 24 && sizeof(iris_export) == 96,
               "other processes rely on these layouts");

#define IRIS_MESSAGE_BYTES(parts, payload_bytes) \
    ((sizeof(iris_message) + (parts) * sizeof(iris_part) + 63) / 64 * 64 + (payload_bytes))
#define IRIS_LARGEST_MESSAGE IRIS_MESSAGE_BYTES(IRIS_MAX_PARTS, IRIS_MAX_PAYLOAD)

static inline iris_part *iris_parts_of(const iris_message *message)
{
    return (iris_part *)(message + 1);
}

static inline char *iris_payload_of(const iris_message *message)
{
    return (char *)message + IRIS_MESSAGE_BYTES(message->parts, 0);
}

/* Whether a request changes anything at the target. */
static inline bool iris_request_writes(uint8_t type)
{
    return type == IRIS_MESSAGE_WRITE || type == IRIS_MESSAGE_NOTIFY;
}

static inline bool iris_message_is_sound(const iris_message *message)
{
    return message->parts <= IRIS_MAX_PARTS && message->payload_bytes <= IRIS_MAX_PAYLOAD &&
           message->bytes == IRIS_MESSAGE_BYTES(message->parts, message->payload_bytes) &&
           message->status != IRIS_PENDING;
}

/* Makes a reserved message carry a failure, with this thread's error text. */
static inline void iris_message_refuse(iris_message *message, iris_status status)
{
    message->status = (uint8_t)iris_wire_status(status);
    message->payload_bytes = (uint32_t)strlen(iris_error_text());
    memcpy(iris_payload_of(message), iris_error_text(), message->payload_bytes);
}

/* The status of a message, with its text as this thread's if that is a failure. */
static inline iris_status iris_message_outcome(const iris_message *message)
{
    if (message->status == IRIS_OK)
        return IRIS_OK;
    return iris_fail(iris_wire_status(message->status), "%.*s", (int)message->payload_bytes,
                     iris_payload_of(message));
}

#define iris_fail_senseless() iris_fail(IRIS_ERR_MISMATCH, "it sent a message that makes no sense")
#define iris_fail_too_late() iris_fail(IRIS_ERR_TIMEOUT, "the request reached the peer too late")
