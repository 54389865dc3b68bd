#include "agent/transport/ucx/endpoint.h"

#include <stdlib.h>
#include <string.h>

#define MOST_SPARES 32

/* The other agent's last packets may come on another connection than the one that failed. */
#define SECONDS_TO_CONNECT 2.0
#define FAILURE_GRACE 5e-3
#define DISCONNECT_SECONDS 1.0
#define REVOKE_GRACE 0.25

iris_packet *iris_packet_take(iris_net_worker *worker)
{
    iris_packet *packet = worker->spares;
    if (packet) {
        worker->spares = packet->next;
        worker->spare_count--;
    } else if (!(packet = malloc(sizeof *packet + IRIS_PACKET_BYTES))) {
        return NULL;
    }
    *packet = (iris_packet){0};
    return packet;
}

void iris_packet_attach(iris_net_worker *worker, iris_packet *packet, iris_zero_copy payload)
{
    packet->zero_copy = payload;
    packet->zero_copy_epoch = atomic_load(&worker->agent->memory.generations[0]);
    packet->next = worker->zero_copy_packets;
    worker->zero_copy_packets = packet;
    if (!worker->agent->zero_copy_epoch)
        worker->agent->zero_copy_epoch = packet->zero_copy_epoch;
}

/* Packets whose regions are still there move on to the present epoch. If one is stuck with
 * deregistered memory, its endpoint is closed. */
uint64_t iris_packets_review(iris_net_worker *worker, iris_step *round)
{
    const _Atomic uint64_t *generations = worker->agent->memory.generations;
    const uint64_t epoch = atomic_load(&generations[0]);
    uint64_t earliest = 0;
    for (iris_packet *packet = worker->zero_copy_packets; packet; packet = packet->next) {
        if (atomic_load(&generations[packet->zero_copy.slot]) == packet->zero_copy.generation) {
            packet->zero_copy_epoch = epoch;
        } else {
            packet->revoked_at = packet->revoked_at != 0 ? packet->revoked_at : round->now;
            iris_step_due(round, round->now + FAILURE_GRACE);
            if (round->now >= packet->revoked_at + REVOKE_GRACE)
                iris_net_endpoint_give_up(packet->endpoint);
        }
        earliest =
            earliest && earliest < packet->zero_copy_epoch ? earliest : packet->zero_copy_epoch;
    }
    return earliest;
}

void iris_packet_return(iris_net_worker *worker, iris_packet *packet)
{
    if (packet && packet->zero_copy.data) {
        iris_packet **place = &worker->zero_copy_packets;
        while (*place != packet)
            place = &(*place)->next;
        *place = packet->next;
    }
    if (!packet || worker->spare_count == MOST_SPARES) {
        free(packet);
        return;
    }
    packet->next = worker->spares;
    worker->spares = packet;
    worker->spare_count++;
}

static void note_failure(iris_net_endpoint *endpoint, ucs_status_t code)
{
    endpoint->is_retired = false;
    if (endpoint->failed_at != 0 || endpoint->close_reason)
        return;
    endpoint->failed_at = iris_now();
    /* A peer that is gone gets its event. Anything else is for the user to mend. */
    const bool is_plain =
        endpoint->ucx.ucx || code == UCS_ERR_NOT_CONNECTED || code == UCS_ERR_CONNECTION_RESET;
    const iris_first_error earlier = iris_error_save();
    (void)iris_fail_ucx(code, "a connection");
    iris_agent_log(endpoint->worker->agent, is_plain ? IRIS_LOG_INFO : IRIS_LOG_WARN, "%s",
                   iris_error_text());
    iris_error_restore(&earlier);
}

static void on_failure(iris_endpoint *endpoint)
{
    note_failure((iris_net_endpoint *)endpoint, endpoint->failure);
}

void iris_net_endpoint_give_up(iris_net_endpoint *endpoint)
{
    if (!endpoint->close_reason)
        endpoint->close_reason = IRIS_CLOSED_DIED;
    endpoint->is_retired = false;
}

static bool must_stay_open(const iris_net_endpoint *endpoint)
{
    return endpoint->ucx.ucx && !endpoint->ucx.is_rdma && iris_quirk_keeps_endpoints();
}

/* Gives it up, but may leave it open until UCX finds it dead. */
static void retire(iris_net_endpoint *endpoint)
{
    iris_net_endpoint_give_up(endpoint);
    endpoint->is_retired = endpoint->failed_at == 0 && must_stay_open(endpoint);
}

static bool leads_to(const iris_net_endpoint *endpoint, const uint64_t incarnation[2])
{
    return memcmp(endpoint->incarnation, incarnation, sizeof endpoint->incarnation) == 0;
}

void iris_net_endpoint_replace(iris_net_endpoint *endpoint)
{
    /* With a timeout shorter than connecting takes, starting again each time would never end. */
    const bool is_connecting = iris_now() < endpoint->made_at + SECONDS_TO_CONNECT;
    if (endpoint->heard_at != 0 || !(is_connecting || must_stay_open(endpoint)))
        retire(endpoint);
}

static iris_net_endpoint *working_endpoint(iris_net_worker *worker, const uint64_t incarnation[2])
{
    iris_net_endpoint *endpoint = worker->endpoints;
    while (endpoint && (endpoint->close_reason || !leads_to(endpoint, incarnation)))
        endpoint = endpoint->next;
    return endpoint;
}

static iris_status create_endpoint(iris_net_worker *worker, const uint64_t incarnation[2],
                                   const void *worker_address, bool is_answer,
                                   iris_net_endpoint **out)
{
    iris_net_endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        return iris_fail_no_memory();
    *endpoint = (iris_net_endpoint){{.on_failure = on_failure, .is_answered = is_answer},
                                    worker,
                                    worker->endpoints,
                                    {incarnation[0], incarnation[1]},
                                    ++worker->last_number,
                                    .made_at = iris_now()};
    const iris_status status = iris_endpoint_open(&worker->ucx, worker_address, &endpoint->ucx);
    if (status == IRIS_OK)
        *out = worker->endpoints = endpoint;
    else
        free(endpoint);
    return status;
}

iris_status iris_net_endpoint_to(iris_net_worker *worker, const uint64_t incarnation[2],
                                 const void *worker_address, uint64_t other_number,
                                 iris_net_endpoint **out)
{
    iris_net_endpoint *endpoint = working_endpoint(worker, incarnation);
    const uint64_t known = endpoint ? endpoint->other_number : 0;
    if (other_number && other_number < known)
        return iris_fail(IRIS_ERR_PEER, "it has connected anew since");
    if (endpoint && (endpoint->failed_at != 0 || (known && other_number > known))) {
        retire(endpoint);
        endpoint = NULL;
    }
    if (!endpoint)
        IRIS_TRY(
            create_endpoint(worker, incarnation, worker_address, other_number != 0, &endpoint));
    if (other_number) {
        endpoint->other_number = other_number;
        endpoint->ucx.is_answered = true;
    }
    *out = endpoint;
    return IRIS_OK;
}

static void on_sent(iris_send_request *request, ucs_status_t code)
{
    iris_packet *packet = (iris_packet *)(void *)request;
    iris_net_endpoint *endpoint = packet->endpoint;
    if (code != UCS_OK)
        note_failure(endpoint, code);
    if (endpoint->worker->round)
        endpoint->worker->round->moved = true;
    endpoint->sending--;
    iris_packet_return(endpoint->worker, packet);
}

/* Eager packets land in UCX's own buffers, so no byte reaches the program's memory unchecked. */
void iris_net_endpoint_send(iris_net_endpoint *endpoint, iris_packet *packet)
{
    if (endpoint->close_reason || endpoint->failed_at != 0) {
        iris_packet_return(endpoint->worker, packet);
        return;
    }
    packet->endpoint = endpoint;
    endpoint->sending++;
    packet->request = (iris_send_request){on_sent, &packet->header, sizeof packet->header,
                                          packet->data, packet->bytes};
    if ((packet->request.is_wireup = packet->header.kind == IRIS_PACKET_HELLO))
        endpoint->wireup_channel = packet->header.channel ^ 1;
    if (packet->zero_copy.data) {
        packet->halves[0] = (ucp_dt_iov_t){packet->data, packet->bytes - packet->halves[1].length};
        packet->halves[1].buffer = (void *)packet->zero_copy.data;
        packet->request.data = packet->halves;
        packet->request.count = 2;
        packet->request.is_gathered = true;
    }
    iris_endpoint_send(&endpoint->ucx, &packet->request);
}

void iris_net_endpoints_progress(iris_net_worker *worker, iris_step *round)
{
    for (iris_net_endpoint **place = &worker->endpoints, *endpoint; (endpoint = *place);) {
        if (endpoint->failed_at != 0 && round->now >= endpoint->failed_at + FAILURE_GRACE)
            iris_net_endpoint_give_up(endpoint);
        else if (endpoint->failed_at != 0)
            iris_step_due(round, endpoint->failed_at + FAILURE_GRACE);
        if (endpoint->close_reason)
            iris_endpoint_cancel_held(&endpoint->ucx);
        if (endpoint->close_reason && !endpoint->is_retired && endpoint->ucx.handle) {
            iris_endpoint_abort(&endpoint->ucx);
            round->moved = true;
        }
        if (!endpoint->ucx.handle && !endpoint->channels && !endpoint->sending &&
            !endpoint->moves) {
            *place = endpoint->next;
            free(endpoint);
        } else {
            place = &endpoint->next;
        }
    }
}

static bool is_settled(const iris_net_worker *worker)
{
    for (const iris_net_endpoint *endpoint = worker->endpoints; endpoint; endpoint = endpoint->next)
        if (endpoint->moves || (endpoint->sending && !endpoint->is_retired) ||
            (endpoint->disconnects_awaited && !endpoint->close_reason && endpoint->failed_at == 0))
            return false;
    return true;
}

static void settle(iris_net_worker *worker)
{
    for (const double end = iris_now() + DISCONNECT_SECONDS;
         !is_settled(worker) && iris_now() < end;) {
        if (!iris_worker_progress(&worker->ucx) && !is_settled(worker) &&
            iris_worker_arm(&worker->ucx))
            iris_worker_sleep(&worker->ucx, FAILURE_GRACE);
    }
}

/* Peers get a moment to answer the disconnects, so that they do not take this agent for dead. */
void iris_net_endpoints_close(iris_net_worker *worker)
{
    bool is_stuck = false;
    settle(worker);
    iris_worker_flush(&worker->ucx);
    for (const iris_net_endpoint *endpoint = worker->endpoints; endpoint; endpoint = endpoint->next)
        is_stuck |= endpoint->is_retired || endpoint->sending || endpoint->disconnects_awaited;
    if (is_stuck)
        iris_worker_sever(&worker->ucx);
    for (iris_net_endpoint *endpoint = worker->endpoints; endpoint; endpoint = endpoint->next) {
        iris_net_endpoint_give_up(endpoint);
        iris_endpoint_abort(&endpoint->ucx);
    }
    settle(worker);
}

void iris_net_endpoints_free(iris_net_worker *worker)
{
    for (iris_net_endpoint *endpoint = worker->endpoints, *next; endpoint; endpoint = next) {
        next = endpoint->next;
        free(endpoint);
    }
    for (iris_packet *packet = worker->spares, *next; packet; packet = next) {
        next = packet->next;
        free(packet);
    }
}
