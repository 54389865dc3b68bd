/* A UCX context with one worker, and its endpoints. Unless a call says otherwise, one thread at a
 * time may use a worker, and callbacks run only inside that thread's calls. */
#ifndef IRIS_LIB_NETWORK_WORKER_H
#define IRIS_LIB_NETWORK_WORKER_H

#include "lib/network/ucx.h"

#include <stdbool.h>

/* All zero is one that holds nothing. */
typedef struct iris_worker {
    ucp_context_h context;
    ucp_worker_h handle;
    int descriptor;         /* readable when an armed worker has work */
    ucp_address_t *address; /* plain bytes, for peers to connect to */
    size_t address_bytes;
    size_t largest_header; /* of an active message */
    uint64_t memory_types; /* the bits of ucs_memory_type_t that this UCX moves itself */
} iris_worker;

typedef struct iris_tcp_style {
    const char *segment; /* the most that is sent at once, such as "64K"; peers must agree on it */
    /* Smaller sends go through UCX's own buffers; NULL leaves that to UCX. 1.13 completes an eager
     * zero-copy send twice, and aborts, if the peer goes while it is half sent; and it reads on
     * after the send was cancelled. */
    const char *zero_copy_from;
} iris_tcp_style;

/* Loads UCX if need be. `interface` is as for iris_interface_find(); a UCX_NET_DEVICES of the
 * user's replaces any but loopback. `features` are UCP_FEATURE_ bits, and waking is added. */
iris_status iris_worker_create(const char *interface, uint64_t features, iris_tcp_style tcp,
                               iris_worker *out);

/* Close the endpoints first. */
void iris_worker_destroy(iris_worker *worker);

/* Calls `handler` with each whole active message of that id. */
iris_status iris_worker_listen(iris_worker *worker, unsigned id, ucp_am_recv_callback_t handler,
                               void *user);

/* Whether anything happened. */
static inline bool iris_worker_progress(iris_worker *worker)
{
    return iris_ucx.worker_progress(worker->handle) != 0;
}

/* Call once progress finds nothing. If it returns true, the next event makes the descriptor
 * readable; if not, there is work already. */
static inline bool iris_worker_arm(iris_worker *worker)
{
    return iris_ucx.worker_arm(worker->handle) == UCS_OK;
}

/* After arming: sleeps until an event, until `also` (or -1) is readable, or for `seconds`
 * (negative: no limit). Other threads may use the worker meanwhile. */
void iris_worker_sleep(const iris_worker *worker, int also, double seconds);

/* Drives the worker until what a ucp_*_nbx call returned is complete, and frees it. After `seconds`
 * (0: no limit) it gives UCS_ERR_TIMED_OUT, and the operation goes on unobserved. */
ucs_status_t iris_worker_await(iris_worker *worker, ucs_status_ptr_t request, double seconds);

/* It must stay at one address while it is open. */
typedef struct iris_endpoint {
    ucp_ep_h handle;      /* NULL: closed */
    ucs_status_t failure; /* set when the peer or the link fails; close the endpoint then */
    /* Optional, and set by the owner: called after `failure` is set, inside a call to UCX. */
    void (*on_failure)(struct iris_endpoint *endpoint);
} iris_endpoint;

/* Never blocks: the connection is made as the worker progresses. UCX trusts `address`. */
iris_status iris_endpoint_open(iris_worker *worker, const void *address, iris_endpoint *endpoint);

/* Cancels what is in flight, without waiting or driving the worker. Each request still completes,
 * with an error, during this call or later progress. A closed endpoint is accepted. */
void iris_endpoint_abort(iris_endpoint *endpoint);

/* Drives the worker for up to `seconds` (0: no limit) to deliver what is in flight, then closes the
 * endpoint whatever the outcome. */
iris_status iris_endpoint_close(iris_worker *worker, iris_endpoint *endpoint, double seconds);

#endif
