/* Work-arounds for the ways in which UCX aborts. quirks.c says which releases need each. */
#pragma once

#include "lib/ucx/endpoint.h"

/* Fails unless the process has the descriptors and the address space that UCX needs to start, or
 * else to connect. */
iris_status iris_quirk_check_headroom(bool to_start);

/* For a worker that has only TCP. */
iris_status iris_quirk_configure_tcp(ucp_config_t *config, iris_worker_style style,
                                     iris_ucx_context *context);

/* Whether the send has to wait for the endpoint's wire-up. If so, it is now held. */
bool iris_quirk_hold_send(iris_endpoint *endpoint, iris_send_request *outgoing);

/* Sends what need be held no longer, and returns whether there was any. */
bool iris_endpoint_release_held(iris_endpoint *endpoint);

/* Each completes with an error. */
void iris_endpoint_cancel_held(iris_endpoint *endpoint);

/* Whether an endpoint that is given up must stay open until UCX finds it dead, and one that is
 * still connecting must not be replaced. */
bool iris_quirk_keeps_endpoints(void);

/* Breaks all of the worker's TCP connections, and drives it until it has seen that. Requests that
 * were stuck end with an error, and nothing that a peer sends later arrives. */
void iris_worker_sever(iris_worker *worker);

/* Whether the worker has come to a state in which it can be destroyed. */
bool iris_quirk_quiesce(iris_worker *worker);
