/* The agent's UCX worker. */
#include "agent/transport/ucx/handshake.h"

#include <stdlib.h>
#include <string.h>

#define PROGRESS_CALLS 8 /* in one round */
#define HANDSHAKE_SECONDS 600.0

static void note_disconnect(iris_net_worker *worker, iris_reader body)
{
    uint64_t incarnation[2];
    iris_take_raw(&body, incarnation, sizeof incarnation);
    for (iris_net_endpoint *endpoint = worker->endpoints; endpoint; endpoint = endpoint->next)
        if (endpoint->disconnects_awaited &&
            memcmp(endpoint->incarnation, incarnation, sizeof incarnation) == 0)
            endpoint->disconnects_awaited--;
}

static void note_answer(iris_net_worker *worker, uint64_t channel)
{
    for (iris_net_endpoint *endpoint = worker->endpoints; endpoint; endpoint = endpoint->next)
        endpoint->ucx.is_answered |= endpoint->wireup_channel == channel;
}

static ucs_status_t on_packet(void *user, const void *raw_header, size_t header_bytes, void *data,
                              size_t bytes, const ucp_am_recv_param_t *facts)
{
    iris_net_worker *worker = user;
    iris_packet_header header;
    if (header_bytes != sizeof header || bytes > IRIS_PACKET_BYTES ||
        facts->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)
        return UCS_OK;
    memcpy(&header, raw_header, sizeof header);
    const iris_reader body = {data, bytes, false};
    iris_net_channel *channel = iris_net_channel_find(worker, header.channel);
    if (worker->round)
        worker->round->moved = true;
    if (header.kind == IRIS_PACKET_RESPONSE)
        note_answer(worker, header.channel);
    if (header.kind == IRIS_PACKET_HELLO) {
        if (worker->round && iris_take_hello(worker, header.channel, body) != IRIS_OK)
            iris_agent_log(worker->agent, IRIS_LOG_INFO, "dropped a caller: %s", iris_error_text());
    } else if (channel) {
        iris_net_channel_receive(channel, &header, data, bytes);
    } else if (header.kind == IRIS_PACKET_DISCONNECT) {
        note_disconnect(worker, body);
    }
    return UCS_OK;
}

static iris_status make_address(iris_net_worker *worker)
{
    const iris_worker *ucx = &worker->ucx;
    const size_t bytes = sizeof *worker->address + ucx->address_bytes;
    if (bytes > IRIS_MAX_NETWORK_ADDRESS)
        return iris_fail(IRIS_ERR_UNSUPPORTED, "UCX's address is too long; name one interface");
    if (!(worker->address = malloc(bytes)))
        return iris_fail_no_memory();
    worker->agent->network_address = (iris_bytes){worker->address, bytes};
    worker->address->fingerprint = iris_key_fingerprint(worker->agent, &worker->agent->id);
    memcpy(worker->address->worker, ucx->address, ucx->address_bytes);
    IRIS_TRY(iris_secret_random(&worker->address->pass));
    iris_mask_address(&worker->agent->key, &worker->address->pass, worker->address->worker);
    return IRIS_OK;
}

iris_status iris_network_open(iris_agent *agent, const char *name, iris_acceptor *accept,
                              int *descriptor)
{
    iris_network network;
    IRIS_TRY(iris_network_find(name, &network));
    if (!network.is_loopback && !agent->has_key)
        return iris_fail_keyless();
    IRIS_TRY(iris_crypto_load());
    iris_net_worker *worker = agent->network = calloc(1, sizeof *worker);
    if (!worker)
        return iris_fail_no_memory();
    worker->agent = agent;
    worker->accept = accept;
    const iris_worker_style style = {IRIS_PACKET_SEGMENT, .zero_copy_from = "inf",
                                     .lends_keys = true};
    iris_ports ports = {""};
    if (!network.is_loopback)
        IRIS_TRY(iris_ports_find(&ports));
    iris_network_add_devices(&network, &ports);
    IRIS_TRY(iris_worker_create(&network, style, &worker->ucx));
    IRIS_TRY(iris_worker_listen(&worker->ucx, on_packet, worker));
    *descriptor = worker->ucx.descriptor;
    return make_address(worker);
}

void iris_network_end(iris_agent *agent)
{
    iris_net_worker *worker = agent->network;
    worker->round = NULL;
    while (worker->channels)
        worker->channels->base.ops->close(&worker->channels->base, IRIS_CLOSED_LEFT);
    iris_net_endpoints_close(worker);
    iris_pinnings_end(worker);
    if (!iris_worker_destroy(&worker->ucx))
        iris_agent_log(agent, IRIS_LOG_WARN, IRIS_STUCK_WORKER);
    iris_net_endpoints_free(worker);
    free(worker->address);
    free(worker);
}

iris_status iris_network_connect(iris_agent *agent, const iris_metadata *metadata,
                                 iris_channel **out)
{
    const iris_network_address *address = metadata->network_address;
    if (!agent->network || metadata->network_address_bytes <= sizeof *address)
        return iris_fail(IRIS_ERR_UNSUPPORTED,
                         "the network of %s is off; name an interface and a key with the options "
                         "network and key, or IRIS_AGENT_NETWORK and IRIS_AGENT_KEY_FILE",
                         agent->network ? "that agent" : "this agent");
    const iris_secret fingerprint = iris_key_fingerprint(agent, &metadata->id);
    if (!iris_secrets_match(&fingerprint, &address->fingerprint))
        return iris_fail(IRIS_ERR_MISMATCH, "the two agents do not have the same key");
    if (!iris_address_is_sound(address->worker, metadata->network_address_bytes - sizeof *address))
        return iris_fail(IRIS_ERR_ARGUMENT, "the address in its metadata is malformed");
    iris_net_channel *channel = iris_net_channel_create(agent->network, &metadata->id);
    if (!channel || !(channel->address = malloc(metadata->network_address_bytes))) {
        free(channel);
        return iris_fail_no_memory();
    }
    memcpy(channel->address, address, metadata->network_address_bytes);
    iris_mask_address(&agent->key, &address->pass, channel->address->worker);
    *out = &channel->base;
    return IRIS_OK;
}

void iris_network_receive(iris_agent *agent, iris_step *round)
{
    iris_net_worker *worker = agent->network;
    worker->round = round;
    for (int call = 0; call < PROGRESS_CALLS && iris_worker_progress(&worker->ucx); call++)
        iris_step_due(round, round->now);
}

/* A target's end belongs to nobody until it has its proof. */
static bool is_abandoned(iris_net_channel *channel, iris_step *round)
{
    if (channel->base.owner)
        return false;
    iris_step_due(round, channel->hello_at + HANDSHAKE_SECONDS);
    return channel->base.ops->close_reason(&channel->base, false) ||
           round->now >= channel->hello_at + HANDSHAKE_SECONDS;
}

void iris_network_send(iris_agent *agent, iris_step *round)
{
    iris_net_worker *worker = agent->network;
    for (iris_net_channel *channel = worker->channels, *next; channel; channel = next) {
        next = channel->next;
        if (is_abandoned(channel, round))
            channel->base.ops->close(&channel->base, IRIS_CLOSED_DETACHED);
        else if (channel->filling && (channel->is_urgent || round->then_sleep))
            iris_net_channel_flush(channel);
    }
    const uint64_t sent_from = iris_packets_review(worker, round);
    const uint64_t pinned_from = iris_pinnings_review(worker, round);
    agent->zero_copy_epoch = sent_from - 1 < pinned_from - 1 ? sent_from : pinned_from;
    iris_net_endpoints_progress(worker, round);
    if (round->then_sleep && !round->moved && !iris_worker_arm(&worker->ucx))
        iris_step_due(round, round->now);
    worker->round = NULL;
}
