/* The channel on one host: a ring each way in shared memory. A Unix socket wakes the other end,
 * carries descriptors, and shows when it is gone. */
#ifndef IRIS_HOST_AGENT_RING_H
#define IRIS_HOST_AGENT_RING_H

#include "host/agent/channel.h"
#include "host/agent/metadata.h"

/* The initiator's end. It does not wait for the target. */
iris_status iris_ring_connect(int poller, const iris_card *own, const iris_card *target,
                              iris_channel **out);

/* The target's end. It takes the socket if it succeeds, and never `memory_fd`. */
iris_status iris_ring_accept(int poller, int socket, int memory_fd, bool in_process,
                             iris_channel **out);

#endif
