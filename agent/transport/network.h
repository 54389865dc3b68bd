/* Channels to other hosts, over UCX. */
#pragma once

#include "agent/core/agent.h"
#include "agent/transport/channel.h"
#include "lib/ucx/version.h"

/* Takes the target's end of a channel whose initiator has proved the key, if it succeeds. */
typedef iris_status iris_acceptor(iris_agent *agent, const iris_agent_id *id,
                                  iris_channel *channel);

#ifdef IRIS_HAVE_UCX

/* Sets the agent's network and its address, even if it fails later on. `name` is as for
 * iris_network_find(). `descriptor` becomes readable after a round that was to end in sleep. */
iris_status iris_network_open(iris_agent *agent, const char *name, iris_acceptor *accept,
                              int *descriptor);

/* After the last channel is closed. */
void iris_network_end(iris_agent *agent);

/* From any thread. The channel connects at its first step. */
iris_status iris_network_connect(iris_agent *agent, const iris_metadata *metadata,
                                 iris_channel **out);

/* The start and the end of the progress thread's round. */
void iris_network_receive(iris_agent *agent, iris_step *round);
void iris_network_send(iris_agent *agent, iris_step *round);

#else

#define iris_network_open(agent, name, accept, descriptor) iris_fail_without_ucx()
#define iris_network_end(agent) ((void)0)
#define iris_network_connect(agent, metadata, out) iris_fail_without_ucx()
#define iris_network_receive(agent, round) ((void)0)
#define iris_network_send(agent, round) ((void)0)

#endif
