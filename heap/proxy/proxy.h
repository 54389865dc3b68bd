/* The proxy is a rank's way to the ranks that it does not map. A thread serves the kernels' FIFO
 * and the peers' messages, and any thread that waits may do that work in its place. docs/network.md
 * explains the protocol. Only contexts with several domains have one. */
#pragma once

#include "heap/comm/rendezvous.h"
#include "heap/heap.h"
#include "lib/ucx/version.h"

#include <iris/device/shared_state.h>

typedef struct iris_proxy iris_proxy;

/* What the proxy works on. All of it outlives the proxy. */
typedef struct iris_proxy_parts {
    iris_driver *driver;
    const iris_heap *heap;
    iris_comm *comm;
    iris_status_page_ *status_page;
    const iris_logger *logger;
    /* Enqueues a kernel that does the FIFO's tasks below `end`, which have that many bytes. */
    iris_status (*launch_tasks)(void *owner, uint64_t end, uint64_t bytes, void *stream);
    void *owner;
    iris_rendezvous *rendezvous;
} iris_proxy_parts;

#ifdef IRIS_HAVE_UCX

/* Collective: agrees on `status`, swaps addresses, and fills in the FIFO's part of `device` and
 * the tree's part of the communicator. Only leaders connect. On failure, destroy *out. */
iris_status iris_proxy_start(const iris_proxy_parts *parts, iris_bootstrap *bootstrap,
                             iris_status status, iris_device *device, iris_proxy **out);

/* Waits until the requests that kernels have made so far are complete, well or badly. Nothing
 * waits for the library's own unless `all` is set. */
iris_status iris_proxy_drain(iris_proxy *proxy, bool all);

/* Serves a team's kernels and communicator. No other team of its members has had that `id`, whose
 * remainder by IRIS_TEAM_IDS is the team's number on this rank, from 1. */
iris_status iris_proxy_add_team(iris_proxy *proxy, iris_comm *comm, uint64_t id,
                                iris_status_page_ *status_page);

/* First tells the other domains who has left the team. It accepts one that was never added. */
void iris_proxy_remove_team(iris_proxy *proxy, uint64_t id);

/* The first failure of a team's request since one was last taken, if its status page says that
 * there is one. The root's number is 0. */
iris_status iris_proxy_failure(iris_proxy *proxy, int team, bool takes);

/* Tells the connected peers, and gives them `seconds` (0: no limit) to hear it. Later requests
 * fail. */
void iris_proxy_leave(iris_proxy *proxy, double seconds);

void iris_proxy_destroy(iris_proxy *proxy);

#else

/* Start-up fails before any of these could be reached. */
#define iris_proxy_start(parts, bootstrap, status, device, out) \
    ((void)(parts), (void)(bootstrap), (void)(status), iris_fail_without_ucx())
#define iris_proxy_drain(proxy, all) iris_fail_without_ucx()
#define iris_proxy_add_team(proxy, comm, id, status_page) iris_fail_without_ucx()
#define iris_proxy_remove_team(proxy, id) ((void)0)
#define iris_proxy_failure(proxy, team, takes) iris_fail_without_ucx()
#define iris_proxy_leave(proxy, seconds) ((void)(seconds))
#define iris_proxy_destroy(proxy) ((void)0)

#endif
