/* The channel on one host: a ring each way in shared memory. A Unix socket wakes the other end,
 * carries descriptors, and shows when it is gone. */
#pragma once

#include "agent/format/metadata.h"
#include "agent/transport/channel.h"

/* The initiator's end. It does not wait for the target. A target in another container is reached
 * through `folder`. */
iris_status iris_shm_connect(int poller, int folder, const iris_agent_id *own,
                             const iris_agent_id *target, iris_channel **out);

/* The target's end. It takes the socket if it succeeds, and never `memory_fd`. */
iris_status iris_shm_accept(int poller, int socket, int memory_fd, bool in_process,
                            iris_channel **out);
