/* A worker's connection to another, and the active messages that go out on it.
 *
 * The side that connects first makes a control connection, and then sends a wire-up message. The
 * other side opens its own endpoint, which takes over that connection, and answers. Each owner sets
 * `is_answered` once it has heard from the other. */
#pragma once

#include "lib/ucx/worker.h"

#define IRIS_MOST_HEADER_BYTES 80

/* A message. It and all that it points to stay in place until `on_sent`. */
typedef struct iris_send_request {
    /* Called once, inside iris_endpoint_send() or a later call. */
    void (*on_sent)(struct iris_send_request *outgoing, ucs_status_t outcome);
    const void *header;
    size_t header_bytes;
    const void *data;
    size_t count; /* of bytes or, if `is_gathered`, of the ucp_dt_iov_t at `data` */
    bool is_gathered;
    bool is_rendezvous; /* the receiver fetches the data; otherwise it travels along */
    bool is_wireup;     /* it is small, and may overtake those that are held */
    ucs_memory_type_t memory_type;
    struct iris_send_request *next;
    struct {
        iris_proof proof;
        unsigned char header[IRIS_MOST_HEADER_BYTES];
    } proved;
} iris_send_request;

/* It must stay at one address while it is open. */
typedef struct iris_endpoint {
    struct iris_endpoint_state *handle; /* NULL: closed */
    ucp_ep_h ucx;                       /* NULL until the control connection stands */
    ucs_status_t failure; /* set when the peer or the link fails; close the endpoint then */
    /* Optional, and set by the owner: called after `failure` is set, as the worker progresses. */
    void (*on_failure)(struct iris_endpoint *endpoint);
    bool is_answered; /* set by the owner, at any time */
    bool is_paired;
    bool is_rdma;
    char transport[64]; /* such as "tcp/eth0" or "rc_mlx5/mlx5_0:1"; empty until `ucx` is set */
    iris_send_request *held, **held_end;
} iris_endpoint;

/* Never blocks: the connection is made as the worker progresses. UCX trusts `address`.
 * Messages are held until then. */
iris_status iris_endpoint_open(iris_worker *worker, const void *address, iris_endpoint *endpoint);

/* Returns whether `on_sent` is yet to come. */
bool iris_endpoint_send(iris_endpoint *endpoint, iris_send_request *outgoing);

/* The same, but never held. */
bool iris_endpoint_post(iris_endpoint *endpoint, iris_send_request *outgoing);

/* Cancels what is in flight, without waiting or driving the worker. Each message still completes,
 * with an error, during this call or later progress. A closed endpoint is accepted. */
void iris_endpoint_abort(iris_endpoint *endpoint);

/* The worker's part: connects, sends what was held, and reports hang-ups. Returns whether anything
 * happened. */
bool iris_endpoints_progress(iris_worker *worker);
