/* The connection layer that the heap and agents share: a UCX worker behind a firewall, with a
 * control connection beside each endpoint, and a proof in every message.
 *
 * One thread at a time may use a worker, and callbacks run only inside that thread's calls. */
#pragma once

#include "lib/ucx/context.h"
#include "lib/ucx/control.h"

enum iris_arming_stage {
    IRIS_UNARMED,
    IRIS_ARMED,
    IRIS_ARMED_AND_IDLE
};

/* All zero is one that holds nothing. It stays in place. */
typedef struct iris_worker {
    iris_ucx_context context;
    ucp_worker_h handle;
    int descriptor; /* readable when an armed worker has work */
    /* Plain bytes, for peers to connect to. They start with the worker's secret, an iris_proof, so
     * whoever has them is trusted. */
    void *address;
    size_t address_bytes;

    iris_contact contact;
    iris_proof proof; /* that messages to it start with */
    iris_firewall firewall;
    iris_controls *controls;
    double controls_due;
    struct iris_endpoint_state *endpoints;
    bool endpoints_have_work, is_in_ucx, is_waking;
    enum iris_arming_stage arming;
    ucp_am_recv_callback_t handler;
    void *user;
} iris_worker;

/* Loads UCX if need be. */
iris_status iris_worker_create(const iris_network *network, iris_worker_style style,
                               iris_worker *out);

/* Close the endpoints first. It drives the worker, so handlers may still run. If a connection stays
 * stuck, it returns false and leaves the worker, never driven again, to the end of the process. */
bool iris_worker_destroy(iris_worker *worker);
#define IRIS_STUCK_WORKER "a connection is stuck, so UCX keeps its sockets until the process ends"

/* Calls `handler` with each whole active message that has the proof. A worker has one kind. */
#define IRIS_ACTIVE_MESSAGE_ID 0
iris_status iris_worker_listen(iris_worker *worker, ucp_am_recv_callback_t handler, void *user);

/* Whether anything happened. */
bool iris_worker_progress(iris_worker *worker);

/* Call once progress finds nothing. If it returns true, the next event makes the descriptor
 * readable; if not, progress has to be called again. */
bool iris_worker_arm(iris_worker *worker);

/* After arming: sleeps until an event, or for `seconds`. */
void iris_worker_sleep(const iris_worker *worker, double seconds);

/* Gives what has been sent over RDMA a moment to leave. No kernel sends it after a close. */
void iris_worker_flush(iris_worker *worker);

/* Only UCX's part of progress. */
static inline bool iris_worker_drive_ucx(iris_worker *worker)
{
    worker->is_in_ucx = true;
    const bool moved = iris_ucx.worker_progress(worker->handle) != 0;
    worker->is_in_ucx = false;
    return moved;
}

/* What messages to that worker start with. It does not give the secret away. */
static inline iris_proof iris_message_proof(const iris_contact *contact)
{
    return iris_proof_of(contact->secret, &contact->id, sizeof contact->id);
}

/* Whether these bytes have the form of a worker's address. */
bool iris_address_is_sound(const void *address, size_t bytes);
