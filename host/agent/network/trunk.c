/* Endpoints to other agents, and the packets that go out on them. */
#include "host/agent/network/line.h"

#include <stdlib.h>
#include <string.h>

#define MOST_SPARES 32

/* The other agent's last packets may come on another connection than the one that failed. */
#define FAILURE_GRACE 5e-3
#define FAREWELL_SECONDS 1.0
#define RECALL_GRACE 0.25

iris_packet *iris_packet_take(iris_uplink *uplink)
{
    iris_packet *packet = uplink->spares;
    if (packet) {
        uplink->spares = packet->next;
        uplink->spare_count--;
    } else if (!(packet = malloc(sizeof *packet + IRIS_PACKET_BYTES))) {
        return NULL;
    }
    *packet = (iris_packet){0};
    return packet;
}

void iris_packet_lend(iris_uplink *uplink, iris_packet *packet, iris_lent payload)
{
    packet->lent = payload;
    packet->lent_at_epoch = atomic_load(&uplink->agent->memory.serials[0]);
    packet->next = uplink->lending;
    uplink->lending = packet;
    if (!uplink->agent->lent_at_epoch)
        uplink->agent->lent_at_epoch = packet->lent_at_epoch;
}

/* Packets whose regions are still there move on to the present epoch. One that is stuck with memory
 * that is wanted back costs its trunk. */
static void review_loans(iris_uplink *uplink, iris_turn *round)
{
    const _Atomic uint64_t *serials = uplink->agent->memory.serials;
    const uint64_t epoch = atomic_load(&serials[0]);
    uint64_t earliest = 0;
    for (iris_packet *packet = uplink->lending; packet; packet = packet->next) {
        if (atomic_load(&serials[packet->lent.slot]) == packet->lent.serial) {
            packet->lent_at_epoch = epoch;
        } else {
            packet->recalled_at = packet->recalled_at != 0 ? packet->recalled_at : round->now;
            iris_turn_due(round, round->now + FAILURE_GRACE);
            if (round->now >= packet->recalled_at + RECALL_GRACE)
                iris_trunk_give_up(packet->trunk);
        }
        earliest = earliest && earliest < packet->lent_at_epoch ? earliest : packet->lent_at_epoch;
    }
    uplink->agent->lent_at_epoch = earliest;
}

void iris_packet_return(iris_uplink *uplink, iris_packet *packet)
{
    if (packet && packet->lent.data) {
        iris_packet **place = &uplink->lending;
        while (*place != packet)
            place = &(*place)->next;
        *place = packet->next;
    }
    if (!packet || uplink->spare_count == MOST_SPARES) {
        free(packet);
        return;
    }
    packet->next = uplink->spares;
    uplink->spares = packet;
    uplink->spare_count++;
}

static void note_failure(iris_trunk *trunk, ucs_status_t code)
{
    trunk->is_retired = false;
    if (trunk->failed_at != 0 || trunk->ending)
        return;
    trunk->failed_at = iris_now();
    iris_agent_log(trunk->uplink->agent, IRIS_LOG_INFO, "a connection ended: %s",
                   iris_ucx.status_string(code));
}

static void on_failure(iris_endpoint *endpoint)
{
    note_failure((iris_trunk *)endpoint, endpoint->failure);
}

void iris_trunk_give_up(iris_trunk *trunk)
{
    if (!trunk->ending)
        trunk->ending = IRIS_ENDED_DIED;
    trunk->is_retired = false;
}

/* The endpoint stays until UCX finds it dead. If it were closed with bytes stuck in its socket, UCX
 * 1.13 would crash when the link came back; and the other agent's UCX could pair each later
 * endpoint with a closed one. */
static void retire(iris_trunk *trunk)
{
    iris_trunk_give_up(trunk);
    trunk->is_retired = trunk->failed_at == 0;
}

static bool leads_to(const iris_trunk *trunk, const uint64_t incarnation[2])
{
    return memcmp(trunk->incarnation, incarnation, sizeof trunk->incarnation) == 0;
}

/* Connections that arrive out of order leave the other agent's UCX 1.13 in a state that aborts. */
void iris_trunk_replace(iris_trunk *trunk)
{
    if (trunk->heard_at != 0)
        retire(trunk);
}

static iris_trunk *working_trunk(iris_uplink *uplink, const uint64_t incarnation[2])
{
    iris_trunk *trunk = uplink->trunks;
    while (trunk && (trunk->ending || !leads_to(trunk, incarnation)))
        trunk = trunk->next;
    return trunk;
}

/* Opening an endpoint in the handler of that peer's packet would pull the buffer from under UCX
 * 1.13. So a trunk that answers a hello is opened at the end of the round. */
static iris_status create_trunk(iris_uplink *uplink, const uint64_t incarnation[2],
                                iris_bytes worker_address, bool is_answer, iris_trunk **out)
{
    iris_trunk *trunk = malloc(sizeof *trunk + worker_address.count);
    if (!trunk)
        return iris_fail_no_memory();
    *trunk = (iris_trunk){{.on_failure = on_failure},
                          uplink,
                          uplink->trunks,
                          {incarnation[0], incarnation[1]},
                          ++uplink->last_generation,
                          .is_unopened = is_answer};
    memcpy(trunk->worker_address, worker_address.data, worker_address.count);
    const iris_status status =
        is_answer ? IRIS_OK
                  : iris_endpoint_open(&uplink->worker, trunk->worker_address, &trunk->endpoint);
    if (status == IRIS_OK)
        *out = uplink->trunks = trunk;
    else
        free(trunk);
    return status;
}

static void open_if_unopened(iris_trunk *trunk)
{
    if (trunk->is_unopened && !trunk->ending &&
        iris_endpoint_open(&trunk->uplink->worker, trunk->worker_address, &trunk->endpoint) !=
            IRIS_OK) {
        iris_agent_log(trunk->uplink->agent, IRIS_LOG_WARN, "dropped a caller: %s",
                       iris_error_text());
        iris_trunk_give_up(trunk);
    }
    trunk->is_unopened = false;
}

iris_status iris_trunk_to(iris_uplink *uplink, const uint64_t incarnation[2],
                          iris_bytes worker_address, uint64_t other_generation, iris_trunk **out)
{
    iris_trunk *trunk = working_trunk(uplink, incarnation);
    const uint64_t known = trunk ? trunk->other_generation : 0;
    if (other_generation && other_generation < known)
        return iris_fail(IRIS_ERR_PEER, "it has connected anew since");
    if (trunk && (trunk->failed_at != 0 || (known && other_generation > known))) {
        retire(trunk);
        trunk = NULL;
    }
    if (!trunk)
        IRIS_TRY(create_trunk(uplink, incarnation, worker_address, other_generation != 0, &trunk));
    if (other_generation) {
        trunk->other_generation = other_generation;
        trunk->endpoint.is_answered = true;
    }
    *out = trunk;
    return IRIS_OK;
}

static void on_sent(iris_dispatch *dispatch, ucs_status_t code)
{
    iris_packet *packet = (iris_packet *)(void *)dispatch;
    iris_trunk *trunk = packet->trunk;
    if (code != UCS_OK)
        note_failure(trunk, code);
    if (trunk->uplink->round)
        trunk->uplink->round->moved = true;
    trunk->sending--;
    iris_packet_return(trunk->uplink, packet);
}

/* Eager packets land in UCX's own buffers, so no byte reaches the program's memory unchecked. */
void iris_trunk_send(iris_trunk *trunk, iris_packet *packet)
{
    if (trunk->ending || trunk->failed_at != 0) {
        iris_packet_return(trunk->uplink, packet);
        return;
    }
    packet->trunk = trunk;
    trunk->sending++;
    packet->dispatch = (iris_dispatch){on_sent, &packet->header, sizeof packet->header,
                                       packet->data, packet->bytes};
    if ((packet->dispatch.is_knock = packet->header.kind == IRIS_PACKET_HELLO))
        trunk->knocking_line = packet->header.line ^ 1;
    if (packet->lent.data) {
        packet->halves[0] = (ucp_dt_iov_t){packet->data, packet->bytes - packet->halves[1].length};
        packet->halves[1].buffer = (void *)packet->lent.data;
        packet->dispatch.data = packet->halves;
        packet->dispatch.count = 2;
        packet->dispatch.is_gathered = true;
    }
    iris_endpoint_send(&trunk->endpoint, &packet->dispatch);
}

void iris_trunks_tend(iris_uplink *uplink, iris_turn *round)
{
    review_loans(uplink, round);
    for (iris_trunk **place = &uplink->trunks, *trunk; (trunk = *place);) {
        if (trunk->failed_at != 0 && round->now >= trunk->failed_at + FAILURE_GRACE)
            iris_trunk_give_up(trunk);
        else if (trunk->failed_at != 0)
            iris_turn_due(round, trunk->failed_at + FAILURE_GRACE);
        open_if_unopened(trunk);
        if (trunk->ending)
            iris_endpoint_cancel_held(&trunk->endpoint);
        iris_endpoint_release_held(&trunk->endpoint);
        if (trunk->ending && !trunk->is_retired && trunk->endpoint.handle) {
            iris_endpoint_abort(&trunk->endpoint);
            round->moved = true;
        }
        if (!trunk->endpoint.handle && !trunk->lines && !trunk->sending) {
            *place = trunk->next;
            free(trunk);
        } else {
            place = &trunk->next;
        }
    }
}

static bool is_settled(const iris_uplink *uplink)
{
    for (const iris_trunk *trunk = uplink->trunks; trunk; trunk = trunk->next)
        if ((trunk->sending && !trunk->is_retired) ||
            (trunk->farewells_awaited && !trunk->ending && trunk->failed_at == 0))
            return false;
    return true;
}

static void settle(iris_uplink *uplink)
{
    for (const double end = iris_now() + FAREWELL_SECONDS;
         !is_settled(uplink) && iris_now() < end;) {
        for (iris_trunk *trunk = uplink->trunks; trunk; trunk = trunk->next)
            iris_endpoint_release_held(&trunk->endpoint);
        if (!iris_worker_progress(&uplink->worker) && !is_settled(uplink) &&
            iris_worker_arm(&uplink->worker))
            iris_worker_sleep(&uplink->worker, -1, FAILURE_GRACE);
    }
}

/* Peers get a moment to answer the farewells, so that they do not take this agent for dead. */
void iris_trunks_end(iris_uplink *uplink)
{
    bool is_stuck = false;
    settle(uplink);
    for (const iris_trunk *trunk = uplink->trunks; trunk; trunk = trunk->next)
        is_stuck |= trunk->is_retired || trunk->sending || trunk->farewells_awaited;
    if (is_stuck)
        iris_worker_sever(&uplink->worker);
    for (iris_trunk *trunk = uplink->trunks; trunk; trunk = trunk->next) {
        iris_trunk_give_up(trunk);
        iris_endpoint_abort(&trunk->endpoint);
    }
    settle(uplink);
    if (!iris_worker_destroy(&uplink->worker))
        iris_agent_log(uplink->agent, IRIS_LOG_WARN, IRIS_STUCK_WORKER);
    for (iris_trunk *trunk = uplink->trunks, *next; trunk; trunk = next) {
        next = trunk->next;
        free(trunk);
    }
    for (iris_packet *packet = uplink->spares, *next; packet; packet = next) {
        next = packet->next;
        free(packet);
    }
}
