/* What the host and the kernel for messages share. docs/collectives.md explains the protocol. */
#pragma once

#include <iris/device/shared_state.h>

#define IRIS_INLINE_BYTES 288
#define IRIS_SHORT_BYTES \
    32 /* of those, in the cell's first line. A GPU's one thread sends no more. */
#define IRIS_COLLECTIVE_TAG (-2) /* no wildcard matches it */
#define IRIS_BATCH_POSTS 32
#define IRIS_MESSAGE_THREADS 512
#define IRIS_MESSAGE_BLOCKS 16

enum iris_cell_kind {
    /* A message's header, which says where its data is. */
    IRIS_CELL_INLINE,
    IRIS_CELL_EAGER,     /* in one of the sender's buffers */
    IRIS_CELL_DIRECT,    /* in its heap */
    IRIS_CELL_PIPELINED, /* it comes in chunks, once the receiver has asked */
    IRIS_CELL_CHUNK
};

/* An entry of the ring that each sender has at each receiver. */
typedef struct __attribute__((aligned(16))) iris_cell {
    uint64_t stamp; /* its number in the ring, from 1. It is written last. */
    uint64_t bytes;
    uint64_t where; /* from the heap's base */
    int32_t tag;    /* of a chunk: its buffer */
    uint16_t index; /* the sender's buffer or operation; of a chunk, the receiver's operation */
    uint8_t kind, element;
    uint64_t data[IRIS_INLINE_BYTES / 8]; /* of a chunk: its place in the message */
} iris_cell;

/* In a ring, a cell ends with the data that it can have. */
#define IRIS_CELL_BYTES(inline_bytes) (offsetof(iris_cell, data) + (inline_bytes))

/* A header that no receive has wanted yet. */
typedef struct iris_unclaimed {
    iris_cell cell;
    int32_t peer;
    uint32_t next;
} iris_unclaimed;

/* A send or a receive, as the program made it. */
typedef struct iris_message_post {
    char *buffer;
    uint64_t bytes;
    int32_t peer, tag;
    int32_t *origin;
    uint16_t is_send, is_synchronous;
    uint32_t element;
} iris_message_post;

/* done <= claimed <= post.bytes: what has been copied, and what a block has taken on. */
typedef struct iris_open_message {
    iris_message_post post;
    uint64_t id, claimed, done;
    uint64_t where; /* a send's turn; where a receive's data is; after a mismatch, the other side */
    uint16_t next, stage, partner, is_direct;
} iris_open_message;

/* For one peer's ring: credit <= sent <= sent + reserved <= credit + cells. And announced <=
 * posted.
 */
typedef struct __attribute__((aligned(64))) iris_peer_counts {
    uint64_t sent, reserved, posted, announced;
    uint64_t credit;   /* the peer writes it */
    uint64_t consumed; /* of its ring here */
} iris_peer_counts;

/* Entries count from 1, and 0 is none. Those past `used` have never been handed out. */
typedef struct iris_message_list {
    uint32_t first, last, spare, used;
} iris_message_list;

#define IRIS_EAGER_BUFFERS 16
#define IRIS_MOST_CHUNKS 16

/* `lock` guards all but the last two fields, and the tables. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): peers' words get lines of their own */
typedef struct iris_message_state {
    uint32_t lock;
    uint32_t jobs;  /* copies that blocks are making, outside the lock */
    uint32_t lent;  /* a bit for each buffer that a receiver may still read */
    uint32_t shown; /* what the status page says of open messages */
    uint32_t next_sender;
    iris_message_list open, unclaimed;
    uint64_t moves;                        /* grows with any progress */
    uint64_t crowded_after, crowded_since; /* `moves` and the clock when `unclaimed` blocked */
    __attribute__((aligned(128))) uint64_t failure; /* an iris_status; receivers look at it */
    __attribute__((aligned(128))) uint64_t returned[IRIS_EAGER_BUFFERS + IRIS_MOST_CHUNKS];
} iris_message_state;

typedef struct iris_message_plan {
    iris_device dev;
    iris_message_state *state;
    iris_open_message *open; /* these three have `capacity` entries, after an unused one */
    iris_unclaimed *unclaimed;
    uint64_t *replies;
    iris_peer_counts *peers;
    char *rings;
    char *buffers;            /* the eager ones, and then the chunks */
    uint32_t capacity, cells; /* the second is a power of two */
    uint32_t inline_bytes, eager_bytes, chunk_bytes, chunks;
    uint64_t direct_bytes; /* that one block copies at a time */
    uint64_t streaming_from;
} iris_message_plan;

enum iris_message_goal {
    IRIS_GOAL_START,  /* the posts */
    IRIS_GOAL_FINISH, /* start the posts, and complete all that have the id */
    IRIS_GOAL_HELP    /* move any on, for a while */
};

/* Only one block may have posts. */
typedef struct iris_message_batch {
    uint64_t id;
    const uint64_t *gate; /* NULL, or nothing is done unless this is 0 */
    uint32_t goal, count;
    iris_message_post posts[IRIS_BATCH_POSTS];
} iris_message_batch;

typedef struct iris_message_args {
    iris_message_plan plan;
    iris_message_batch batch;
} iris_message_args;

/* A copy that a block makes together. */
typedef struct iris_message_job {
    char *to;
    const char *from;
    uint64_t bytes, at;
    int32_t peer;   /* whose memory `from` stands for, or -1 if it is the program's */
    int32_t buffer; /* or -1 */
    uint32_t message, streaming, is_direct;
} iris_message_job;

/* A block's shared memory. */
typedef struct iris_message_shared {
    iris_cell cell; /* on its way out */
    iris_message_job job;
    uint64_t senders_failure;
} iris_message_shared;

/* In a fault's `wanted` and `seen`: one side of a message. */
#define IRIS_MESSAGE_SIDE(bytes, element, is_send) \
    ((uint64_t)(bytes) << 8 | (uint64_t)(element) << 1 | (uint64_t)(is_send))
#define IRIS_CROWDED_OUT UINT64_MAX /* in place of the other side */

#ifndef __cplusplus
/* On a CPU, in the calling thread. */
void iris_run_messages(const iris_message_plan *plan, const iris_message_batch *batch);

extern const iris_kernel iris_message_kernel;
#endif
