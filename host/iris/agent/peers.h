/* Peers. An agent starts transfers and sends notifications only to peers that it has added, from
 * their metadata. It serves any agent of the same user, or through the network with the same key,
 * without adding it, and is always its own peer.
 *
 * When the connection to another host breaks, its transfers fail, and the next post connects again.
 * Lists and transfers stay valid. */
#ifndef IRIS_AGENT_PEERS_H
#define IRIS_AGENT_PEERS_H

#include <iris/agent/memory.h>

/* How to reach the agent, and its regions as they are now; for iris_release_result(). Unless `only`
 * is NULL, the metadata is partial: it has just the regions that hold those `count` descriptors. */
IRIS_API iris_status iris_agent_get_metadata(iris_agent *agent, const iris_descriptor *only,
                                             size_t count, iris_format format, void **data,
                                             size_t *bytes);

/* Adds a peer, or refreshes one, without waiting for it. Full metadata replaces the regions that
 * were known, and partial metadata adds to them; lists and transfers stay valid for regions that
 * remain. A new incarnation replaces the old, whose lists and transfers fail from then on, with
 * a warning unless the old one is known to have ended. The metadata of an agent that is gone is
 * IRIS_ERR_PEER, here or, for another host, at the first transfer. `name` may be NULL. */
IRIS_API iris_status iris_agent_add_peer(iris_agent *agent, const void *metadata, size_t bytes,
                                         char name[IRIS_NAME_BYTES]);

/* Cancels the transfers to a peer, unmaps its memory and forgets it; posting them again is
 * IRIS_ERR_PEER. A peer that has died or left is remembered, by name only, until this call or its
 * next incarnation. After IRIS_ERR_TIMEOUT, as in iris_transfer_cancel(), repeat the call. */
IRIS_API iris_status iris_agent_remove_peer(iris_agent *agent, const char *peer);

/* IRIS_OK if the peer is added and still there. */
IRIS_API iris_status iris_agent_check_peer(iris_agent *agent, const char *peer);

/* The names of the other agents that are added and not known to be gone, in the order of strcmp().
 * They come in one block for iris_release_result(). */
IRIS_API iris_status iris_agent_list_peers(iris_agent *agent, const char ***names, size_t *count);

/* These three speak to another agent's listener, and are complete on return. They fail with
 * IRIS_ERR_PEER if nothing listens there. */

/* Adds the listening agent as a peer. `name` may be NULL. */
IRIS_API iris_status iris_agent_fetch_metadata(iris_agent *agent, const char *address, int port,
                                               double timeout, char name[IRIS_NAME_BYTES]);

/* Makes the listening agent add this one, with `only` as in iris_agent_get_metadata(). */
IRIS_API iris_status iris_agent_send_metadata(iris_agent *agent, const char *address, int port,
                                              const iris_descriptor *only, size_t count,
                                              double timeout);

/* Makes the listening agent remove this one, if it had added it. */
IRIS_API iris_status iris_agent_invalidate_metadata(iris_agent *agent, const char *address,
                                                    int port, double timeout);

#endif
