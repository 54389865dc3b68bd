/* An agent's way to other hosts. Only the agent's thread uses UCX, so it takes every turn of a
 * remote peer. An agent whose network is off has no uplink. */
#ifndef IRIS_HOST_AGENT_UPLINK_H
#define IRIS_HOST_AGENT_UPLINK_H

#include "host/agent/agent.h"

/* `network` is as for iris_interface_find(). Fails with what to install. */
iris_status iris_uplink_start(iris_agent *agent, const char *network);

/* After the last channel is closed. */
void iris_uplink_end(iris_agent *agent);

/* The network address for the agent's metadata. */
iris_bytes iris_uplink_address(const iris_agent *agent);

/* From any thread. The channel connects at its first turn. */
iris_status iris_uplink_connect(iris_peer *peer, const iris_metadata *metadata);

/* The start and the end of the thread's round. */
void iris_uplink_receive(iris_agent *agent, iris_turn *round);
void iris_uplink_send(iris_agent *agent, iris_turn *round);

/* The descriptor that wakes the thread, after a round that was to end in sleep. */
int iris_uplink_descriptor(const iris_agent *agent);

#endif
