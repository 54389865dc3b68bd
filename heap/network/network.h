/* A rank's way to the ranks that it does not map. A thread serves the kernels' queue and the peers'
 * messages, and any thread that waits may do that work in its place. docs/network.md explains the
 * protocol. Only contexts with several islands have one. */
#ifndef IRIS_HEAP_NETWORK_NETWORK_H
#define IRIS_HEAP_NETWORK_NETWORK_H

#include "heap/heap.h"
#include "lib/network/network.h"

#include <iris/device/shared_state.h>

typedef struct iris_network iris_network;

/* What the network works on. All of it outlives the network. */
typedef struct iris_network_parts {
    iris_driver *driver;
    const iris_heap *heap;
    iris_meeting *meeting;
    iris_watch_ *watch;
    const iris_logger *logger;
    /* Enqueues an atomic add to a word of a GPU's heap. */
    iris_status (*add_on_gpu)(void *owner, uint64_t *word, uint64_t value, void *stream);
    void *owner;
} iris_network_parts;

#ifdef IRIS_HAVE_UCX

/* Collective: agrees on `status`, swaps addresses, and fills in the queue's part of `device` and
 * the relay's part of the meeting. Only leaders connect. On failure, destroy *out. */
iris_status iris_network_start(const iris_network_parts *parts, iris_bootstrap *bootstrap,
                               iris_status status, iris_device *device, iris_network **out);

/* Waits until the requests that kernels have made so far are complete, well or badly. */
iris_status iris_network_drain(iris_network *network);

/* The first failure of a request since the last call, if the watch says that there is one. */
iris_status iris_network_take_failure(iris_network *network);

/* Tells the connected peers, and gives them `seconds` (0: no limit) to hear it. Later requests
 * fail. */
void iris_network_leave(iris_network *network, double seconds);

void iris_network_destroy(iris_network *network);

#else

/* Start-up fails before any of these could be reached. */
#define iris_network_start(parts, bootstrap, status, device, out) \
    ((void)(parts), (void)(bootstrap), (void)(status), iris_fail_without_ucx())
#define iris_network_drain(network) iris_fail_without_ucx()
#define iris_network_take_failure(network) iris_fail_without_ucx()
#define iris_network_leave(network, seconds) ((void)(seconds))
#define iris_network_destroy(network) ((void)0)

#endif

#endif
