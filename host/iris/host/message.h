/* Messages between two ranks, with tags. These calls are local and thread-safe, reach every rank,
 * the caller included, and can be captured in a graph. Buffers are as for the collectives.
 *
 * A receive takes the oldest message that has its sender and its tag. A rank's sends keep the order
 * in which they start, and so do its receives. Those in different streams or threads have none. A
 * team's messages are apart from all others. A message follows the sender's earlier puts.
 *
 * If the two sides differ in size or in element type, the receive fails with IRIS_ERR_MISMATCH and
 * its buffer is untouched. So does the send, unless it was small and is complete by then. After a
 * timeout, the context's messages fail for good. No byte lands after that, and none is read. If
 * several threads wait in one context, any of them may be the one that reports a failure. */
#ifndef IRIS_HOST_MESSAGE_H
#define IRIS_HOST_MESSAGE_H

#include <iris/host/stream.h>

/* For a receive. Other tags are 0 or more. */
#define IRIS_ANY_RANK (-1)
#define IRIS_ANY_TAG (-1)

/* Where a message came from. */
typedef struct iris_origin {
    int32_t rank, tag;
} iris_origin;

/* Complete once `src` may be reused. That may take the matching receive, so two ranks must not both
 * send first in this way. */
IRIS_API iris_status iris_send(iris_context *ctx, const void *src, size_t bytes, int peer, int tag,
                               iris_stream stream);

/* `origin` is NULL, or memory that kernels can reach. It is written along with `dst`. */
IRIS_API iris_status iris_recv(iris_context *ctx, void *dst, iris_origin *origin, size_t bytes,
                               int peer, int tag, iris_stream stream);

/* These two start the message at their place in the stream, and hold nothing up. It moves on
 * whatever the rank does next, and fastest while the rank waits for any message. Until
 * iris_wait_message(), the buffer is the library's.
 *
 * A context may have 992 open at a time, and as many unclaimed that are ahead of one it waits for.
 * A team with small buffers may have as few as 32. A receive that is behind more fails with
 * IRIS_ERR_MEMORY within a second, and may be made again. */
typedef uint64_t iris_message_id;
IRIS_API iris_status iris_isend(iris_context *ctx, const void *src, size_t bytes, int peer, int tag,
                                iris_stream stream, iris_message_id *out);
IRIS_API iris_status iris_irecv(iris_context *ctx, void *dst, iris_origin *origin, size_t bytes,
                                int peer, int tag, iris_stream stream, iris_message_id *out);

/* iris_isend(), but complete only once a receive has taken the message, unless that is empty. So
 * the sender learns of any mismatch. A small one takes three times as long. */
IRIS_API iris_status iris_issend(iris_context *ctx, const void *src, size_t bytes, int peer,
                                 int tag, iris_stream stream, iris_message_id *out);

/* Holds the stream in which the message was started, or else the caller, until it is complete. Call
 * it once for each, in any order. */
IRIS_API iris_status iris_wait_message(iris_context *ctx, iris_message_id message);

#endif
