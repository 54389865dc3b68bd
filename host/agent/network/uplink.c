/* The agent's UCX worker. */
#include "host/agent/network/line.h"
#include "host/agent/peer.h"
#include "lib/network/interface.h"

#include <stdlib.h>
#include <string.h>

#define PROGRESS_CALLS 8 /* in one round */
#define GREETING_SECONDS 600.0

static void note_farewell(iris_uplink *uplink, iris_reader body)
{
    uint64_t incarnation[2];
    iris_take_raw(&body, incarnation, sizeof incarnation);
    for (iris_trunk *trunk = uplink->trunks; trunk; trunk = trunk->next)
        if (trunk->farewells_awaited &&
            memcmp(trunk->incarnation, incarnation, sizeof incarnation) == 0)
            trunk->farewells_awaited--;
}

static void note_answer(iris_uplink *uplink, uint64_t line)
{
    for (iris_trunk *trunk = uplink->trunks; trunk; trunk = trunk->next)
        trunk->endpoint.is_answered |= trunk->knocking_line == line;
}

static ucs_status_t on_packet(void *user, const void *raw_header, size_t header_bytes, void *data,
                              size_t bytes, const ucp_am_recv_param_t *facts)
{
    iris_uplink *uplink = user;
    iris_packet_header header;
    if (header_bytes != sizeof header || bytes > IRIS_PACKET_BYTES ||
        facts->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)
        return UCS_OK;
    memcpy(&header, raw_header, sizeof header);
    const iris_reader body = {data, bytes, false};
    iris_line *line = iris_line_find(uplink, header.line);
    if (uplink->round)
        uplink->round->moved = true;
    if (header.kind == IRIS_PACKET_CHALLENGE)
        note_answer(uplink, header.line);
    if (header.kind == IRIS_PACKET_HELLO) {
        if (uplink->round && iris_take_hello(uplink, header.line, body) != IRIS_OK)
            iris_agent_log(uplink->agent, IRIS_LOG_INFO, "dropped a caller: %s", iris_error_text());
    } else if (line) {
        iris_line_receive(line, &header, data, bytes);
    } else if (header.kind == IRIS_PACKET_FAREWELL) {
        note_farewell(uplink, body);
    }
    return UCS_OK;
}

static iris_status make_address(iris_uplink *uplink)
{
    const iris_worker *worker = &uplink->worker;
    uplink->address_bytes = sizeof *uplink->address + worker->address_bytes;
    if (uplink->address_bytes > IRIS_MAX_NETWORK_ADDRESS)
        return iris_fail(IRIS_ERR_UNSUPPORTED, "UCX's address is too long; name one interface");
    if (!(uplink->address = malloc(uplink->address_bytes)))
        return iris_fail_no_memory();
    uplink->address->fingerprint = iris_key_fingerprint(uplink->agent, &uplink->agent->card);
    memcpy(uplink->address->worker, worker->address, worker->address_bytes);
    return iris_secret_random(&uplink->address->pass);
}

iris_status iris_uplink_start(iris_agent *agent, const char *network)
{
    iris_interface interface;
    IRIS_TRY(iris_interface_find(network, &interface));
    if (!interface.is_loopback && !agent->has_key)
        return iris_fail_keyless();
    IRIS_TRY(iris_crypto_load());
    iris_uplink *uplink = agent->uplink = calloc(1, sizeof *uplink);
    if (!uplink)
        return iris_fail_no_memory();
    uplink->agent = agent;
    const iris_tcp_style tcp = {IRIS_PACKET_SEGMENT, .zero_copy_from = "inf"};
    IRIS_TRY(iris_worker_create(network, tcp, &uplink->worker));
    IRIS_TRY(iris_worker_listen(&uplink->worker, on_packet, uplink));
    return make_address(uplink);
}

void iris_uplink_end(iris_agent *agent)
{
    iris_uplink *uplink = agent->uplink;
    uplink->round = NULL;
    while (uplink->lines)
        uplink->lines->base.ops->close(&uplink->lines->base, IRIS_ENDED_LEFT);
    iris_trunks_end(uplink);
    free(uplink->address);
    free(uplink);
}

iris_bytes iris_uplink_address(const iris_agent *agent)
{
    return (iris_bytes){agent->uplink->address, agent->uplink->address_bytes};
}

iris_status iris_uplink_connect(iris_peer *peer, const iris_metadata *metadata)
{
    const iris_agent *agent = peer->agent;
    const iris_network_address *address = metadata->network_address;
    if (!agent->uplink || metadata->network_address_bytes <= sizeof *address)
        return iris_fail(IRIS_ERR_UNSUPPORTED,
                         "the network of %s is off; name an interface and a key with the options "
                         "network and key, or IRIS_AGENT_NETWORK and IRIS_AGENT_KEY_FILE",
                         agent->uplink ? "that agent" : "this agent");
    const iris_secret fingerprint = iris_key_fingerprint(agent, &metadata->card);
    if (!iris_secrets_match(&fingerprint, &address->fingerprint))
        return iris_fail(IRIS_ERR_MISMATCH, "the two agents do not have the same key");
    iris_line *line = iris_line_create(agent->uplink, &metadata->card);
    if (!line || !(line->address = malloc(metadata->network_address_bytes))) {
        free(line);
        return iris_fail_no_memory();
    }
    memcpy(line->address, address, metadata->network_address_bytes);
    line->worker_address_bytes = metadata->network_address_bytes - sizeof *address;
    line->peer = peer;
    peer->channel = &line->base;
    return IRIS_OK;
}

void iris_uplink_receive(iris_agent *agent, iris_turn *round)
{
    iris_uplink *uplink = agent->uplink;
    uplink->round = round;
    for (int call = 0; call < PROGRESS_CALLS && iris_worker_progress(&uplink->worker); call++)
        iris_turn_due(round, round->now);
}

/* A target's end belongs to nobody until it has its proof. */
static bool is_abandoned(iris_line *line, iris_turn *round)
{
    if (line->peer || line->guest)
        return false;
    iris_turn_due(round, line->greeted_at + GREETING_SECONDS);
    return line->base.ops->ending(&line->base, false) ||
           round->now >= line->greeted_at + GREETING_SECONDS;
}

void iris_uplink_send(iris_agent *agent, iris_turn *round)
{
    iris_uplink *uplink = agent->uplink;
    for (iris_line *line = uplink->lines, *next; line; line = next) {
        next = line->next;
        if (is_abandoned(line, round))
            line->base.ops->close(&line->base, IRIS_ENDED_DETACHED);
        else if (line->filling && (line->is_urgent || round->then_sleep))
            iris_line_flush(line);
    }
    iris_trunks_tend(uplink, round);
    if (round->then_sleep && !round->moved && !iris_worker_arm(&uplink->worker))
        iris_turn_due(round, round->now);
    uplink->round = NULL;
}

int iris_uplink_descriptor(const iris_agent *agent)
{
    return agent->uplink->worker.descriptor;
}
