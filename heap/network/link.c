/* Connections: numbering messages, acknowledging them, and noticing that a peer is gone. UCX's
 * callbacks never send; they leave that to the next iris_links_serve(). */
#include "heap/network/state.h"
#include "lib/sanitizer.h"

#include <stdlib.h>
#include <string.h>

/* A receipt that nobody waits for rides on the next message, if that comes this soon. */
#define RECEIPT_DELAY 1e-3
#define MILLISECONDS_TO_LET_GO 1000

typedef struct iris_sending {
    iris_dispatch dispatch;
    struct iris_sending *next, **from;
    iris_peer_link *link;
    iris_link_message message;
    iris_payload payload;
    bool had_to_wait; /* only then can anything be waiting for it */
} iris_sending;

/* The race check cannot see through UCX, so every message orders ranks that are threads. */
static char race_token;
static const iris_payload nothing;

static void stir(iris_peer_link *link)
{
    link->stirred = link->network->stirred = true;
}

static void note_outcome(iris_peer_link *link, ucs_status_t outcome)
{
    if (link->failure == UCS_OK)
        link->failure = outcome;
    link->network->stirred = true;
}

static void on_endpoint_failure(iris_endpoint *endpoint)
{
    note_outcome((iris_peer_link *)(void *)endpoint, endpoint->failure);
}

iris_peer_link *iris_link_to(iris_network *network, int rank)
{
    iris_peer_link *link = network->links[rank];
    if (link || !(link = calloc(1, sizeof *link)))
        return link;
    *link = (iris_peer_link){.endpoint.on_failure = on_endpoint_failure,
                             .next = network->first_link,
                             .network = network,
                             .rank = rank,
                             .closed = network->down};
    stir(link);
    return network->links[rank] = network->first_link = link;
}

void iris_link_break(iris_peer_link *link)
{
    if (iris_link_works(link))
        iris_log(link->network->parts.logger, IRIS_LOG_WARN, "closing the link to rank %d: %s",
                 link->rank, iris_error_text());
    note_outcome(link, UCS_ERR_CANCELED);
}

static void release_payload(const iris_payload *payload)
{
    iris_buffer_give_back(payload->pool, payload->owned);
}

static void finish_sending(iris_sending *sending)
{
    if ((*sending->from = sending->next))
        sending->next->from = sending->from;
    sending->link->sends--;
    sending->link->network->in_ucx--;
    if (sending->payload.sends)
        --*sending->payload.sends;
    release_payload(&sending->payload);
    free(sending);
}

static void on_sent(iris_dispatch *dispatch, ucs_status_t outcome)
{
    iris_sending *sending = (iris_sending *)(void *)dispatch;
    if (outcome != UCS_OK || sending->had_to_wait)
        note_outcome(sending->link, outcome);
    sending->link->stirred |= sending->payload.bytes > IRIS_EAGER_BYTES;
    finish_sending(sending);
}

static void hand_to_ucx(iris_sending *sending)
{
    iris_peer_link *link = sending->link;
    iris_network *network = link->network;
    const iris_payload *payload = &sending->payload;
    if ((sending->next = network->sendings))
        sending->next->from = &sending->next;
    sending->from = &network->sendings;
    network->sendings = sending;
    link->sends++;
    network->messages_sent++;
    network->in_ucx++;
    if (payload->sends)
        ++*payload->sends;

    sending->dispatch = (iris_dispatch){
        on_sent,
        &sending->message,
        sizeof sending->message,
        payload->data,
        payload->bytes,
        .is_knock = sending->message.kind == IRIS_LINK_MESSAGE_KNOCK,
        .is_offer = payload->bytes > IRIS_EAGER_BYTES,
        .memory_type = payload->on_gpu ? network->gpu_memory_type : UCS_MEMORY_TYPE_HOST};
    iris_race_release(&race_token);
    if (iris_endpoint_send(&link->endpoint, &sending->dispatch))
        sending->had_to_wait = true;
}

static void transmit(iris_peer_link *link, iris_link_message message, const iris_payload *payload)
{
    iris_sending *sending = iris_link_works(link) ? malloc(sizeof *sending) : NULL;
    if (sending) {
        *sending = (iris_sending){.link = link, .message = message, .payload = *payload};
        sending->message.context = link->network->context;
        hand_to_ucx(sending);
    } else {
        note_outcome(link, UCS_ERR_NO_MEMORY);
        release_payload(payload);
    }
}

static void connect_link(iris_peer_link *link)
{
    iris_network *network = link->network;
    const iris_first_error before = iris_error_save();
    iris_log(network->parts.logger, IRIS_LOG_DEBUG, "connecting to rank %d", link->rank);
    const iris_status status = iris_endpoint_open(
        &network->worker, network->addresses + (size_t)link->rank * network->address_room,
        &link->endpoint);
    if (status == IRIS_ERR_MEMORY || status == IRIS_ERR_SYSTEM)
        iris_link_break(link);
    else if (status != IRIS_OK)
        note_outcome(link, UCS_ERR_UNREACHABLE);
    else if (!link->endpoint.is_answered)
        transmit(link, (iris_link_message){network->rank, IRIS_LINK_MESSAGE_KNOCK}, &nothing);
    iris_error_restore(&before);
}

uint64_t iris_link_send(iris_peer_link *link, iris_link_message message,
                        const iris_payload *payload)
{
    message.from = link->network->rank;
    message.number = message.kind < IRIS_LINK_MESSAGE_REPLY ? ++link->sent : link->sent;
    message.applied = link->reported = link->applied;
    if (message.urgent)
        link->asked = link->sent;
    if (iris_link_works(link) && !link->endpoint.handle)
        connect_link(link);
    transmit(link, message, payload ? payload : &nothing);
    return message.number;
}

void iris_link_ask(iris_peer_link *link)
{
    if (link->acknowledged < link->sent && link->asked < link->sent)
        iris_link_send(link, (iris_link_message){.kind = IRIS_LINK_MESSAGE_RECEIPT, .urgent = true},
                       NULL);
}

static void finish_receiving(iris_arrival *arrival, ucs_status_t outcome)
{
    arrival->receiving = false;
    arrival->spoilt = outcome != UCS_OK;
    arrival->link->receives--;
    arrival->link->network->in_ucx--;
    note_outcome(arrival->link, outcome);
    stir(arrival->link);
}

static void on_received(void *request, ucs_status_t outcome, size_t bytes, void *arrival)
{
    (void)bytes;
    finish_receiving(arrival, outcome);
    iris_ucx.request_free(request);
}

void iris_link_receive(iris_arrival *arrival, const iris_area *area)
{
    iris_network *network = arrival->link->network;
    const ucp_request_param_t how = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .cb.recv_am = on_received,
        .user_data = arrival,
        .memory_type =
            !arrival->data && area->on_gpu ? network->gpu_memory_type : UCS_MEMORY_TYPE_HOST,
    };
    void *offer = arrival->offer;
    arrival->offer = NULL;
    arrival->receiving = true;
    arrival->link->receives++;
    network->in_ucx++;
    ucs_status_ptr_t request = iris_ucx.am_recv_data_nbx(
        network->worker.handle, offer, arrival->data ? arrival->data : area->start, arrival->bytes,
        &how);
    if (!UCS_PTR_IS_PTR(request))
        finish_receiving(arrival, UCS_PTR_STATUS(request));
}

void iris_arrival_free(iris_arrival *arrival)
{
    iris_buffer_give_back(arrival->pool, arrival->data);
    free(arrival);
}

static ucs_status_t hold(iris_peer_link *link, const iris_link_message *message, void *data,
                         size_t bytes, bool offered)
{
    iris_arrival *arrival = calloc(1, sizeof *arrival);
    if (!arrival || (!offered && bytes && !(arrival->data = malloc(bytes)))) {
        free(arrival);
        note_outcome(link, UCS_ERR_NO_MEMORY);
        return offered ? UCS_ERR_NO_MEMORY : UCS_OK;
    }
    if (arrival->data)
        memcpy(arrival->data, data, bytes);
    arrival->link = link;
    arrival->message = *message;
    arrival->bytes = bytes;
    arrival->offer = offered ? data : NULL;
    iris_arrival **place = message->kind == IRIS_LINK_MESSAGE_REPLY ? &link->replies : &link->held;
    while (*place && (*place)->message.number <= message->number)
        place = &(*place)->next;
    arrival->next = *place;
    *place = arrival;
    return offered ? UCS_INPROGRESS : UCS_OK;
}

static ucs_status_t on_message(void *user, const void *header, size_t header_bytes, void *data,
                               size_t bytes, const ucp_am_recv_param_t *facts)
{
    iris_network *network = user;
    const bool offered = facts->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    iris_link_message message;
    iris_peer_link *link = NULL;
    if (header_bytes == sizeof message) {
        memcpy(&message, header, sizeof message);
        if (message.context == network->context && message.from >= 0 &&
            message.from < network->layout->ranks &&
            !iris_layout_maps(network->layout, message.from))
            link = iris_link_to(network, message.from);
    }
    /* An offer that is dropped without an error would look delivered to its sender. */
    if (!link || link->closed)
        return offered ? UCS_ERR_CANCELED : UCS_OK;

    iris_race_acquire(&race_token);
    link->endpoint.is_answered = true;
    link->owes_answer |= message.kind == IRIS_LINK_MESSAGE_KNOCK;
    stir(link);
    if (message.applied > link->acknowledged)
        link->acknowledged = message.applied;
    if (message.urgent && message.number > link->demanded)
        link->demanded = message.number;
    if (message.kind >= IRIS_LINK_MESSAGE_KNOCK)
        return UCS_OK;
    if (message.kind == IRIS_LINK_MESSAGE_REPLY && !offered)
        iris_origin_take_reply(link, &message, data, bytes);
    else if (message.kind == IRIS_LINK_MESSAGE_PUT && !offered &&
             message.number == link->applied + 1)
        iris_target_put(link, &message, data, bytes);
    else
        return hold(link, &message, data, bytes, offered);
    return UCS_OK;
}

iris_status iris_links_listen(iris_network *network)
{
    return iris_worker_listen(&network->worker, on_message, network);
}

static void drop_arrivals(iris_network *network, iris_arrival **place)
{
    while (*place) {
        iris_arrival *arrival = *place;
        if (arrival->receiving) {
            place = &arrival->next;
            continue;
        }
        if (arrival->offer)
            iris_ucx.am_data_release(network->worker.handle, arrival->offer);
        *place = arrival->next;
        iris_arrival_free(arrival);
    }
}

static int presence_after(const iris_peer_link *link)
{
    if (!link->endpoint.is_answered || link->timed_out)
        return IRIS_SILENT;
    return link->failure == UCS_ERR_CONNECTION_RESET ? IRIS_DIED : IRIS_CUT_OFF;
}

static void go_down_over(iris_peer_link *link)
{
    if (link->network->downed_by < 0)
        link->network->downed_by = link->rank;
    atomic_store(&link->network->must_go_down, true);
}

static void close_failed(iris_peer_link *link)
{
    iris_network *network = link->network;
    if (!network->leaving)
        iris_note_gone(network, link->rank, presence_after(link));
    /* UCX lets go only of a connection that it has found broken. Closing another endpoint does not
     * stop TCP from delivering what a peer sends when it wakes, and may crash UCX then. A peer that
     * is still there also has to learn that nobody listens. */
    const bool is_broken = link->endpoint.failure != UCS_OK;
    iris_endpoint_cancel_held(&link->endpoint);
    if (!is_broken && (link->receives || link->sends || !link->timed_out)) {
        go_down_over(link);
        return;
    }
    link->closed = true;
    stir(link);
    if (is_broken)
        iris_endpoint_abort(&link->endpoint);
}

static void serve_link(iris_peer_link *link, bool receipts_are_due)
{
    iris_network *network = link->network;
    /* UCX answers an offer through this rank's own endpoint, so that comes first. */
    if (iris_link_works(link) && link->owes_answer) {
        link->owes_answer = false;
        iris_link_send(link, (iris_link_message){.kind = IRIS_LINK_MESSAGE_RECEIPT}, NULL);
    }
    if (!link->closed && link->held)
        iris_target_serve(link);
    if (iris_link_works(link) && link->replies)
        iris_origin_fetch_replies(link);
    if (iris_link_works(link) && link->reported < link->applied) {
        if (receipts_are_due || link->reported < link->demanded)
            iris_link_send(link, (iris_link_message){.kind = IRIS_LINK_MESSAGE_RECEIPT}, NULL);
        else if (network->receipts_due == 0)
            network->receipts_due = iris_now() + RECEIPT_DELAY;
    }
    if (!link->closed && !iris_link_works(link))
        close_failed(link);
    if (link->closed) {
        drop_arrivals(network, &link->held);
        drop_arrivals(network, &link->replies);
    }
}

void iris_links_serve(iris_network *network, bool stirred)
{
    const bool receipts_are_due = network->receipts_due != 0 && iris_now() >= network->receipts_due;
    if (receipts_are_due)
        network->receipts_due = 0;
    else if (!stirred && !network->in_ucx)
        return;
    for (iris_peer_link *link = network->first_link; link; link = link->next) {
        if (stirred || receipts_are_due)
            serve_link(link, receipts_are_due);
        if (link->endpoint.held && !link->closed)
            iris_endpoint_release_held(&link->endpoint);
    }
}

/* The deadline counts from the last sign of life, so a long transfer that moves never meets it. */
void iris_links_tick(iris_network *network, uint64_t clock)
{
    /* Once the rank's waits are called off, a transfer that stalls must not hold it for long. */
    const bool called_off = __atomic_load_n(&network->parts.watch->rank_is_gone, __ATOMIC_RELAXED);
    const uint64_t patience =
        called_off && !network->leaving ? IRIS_LEAST_PATIENCE : network->patience;
    for (iris_peer_link *link = network->first_link; link; link = link->next) {
        const bool expects = link->sends || link->receives ||
                             (!link->closed && (link->acknowledged < link->sent || link->fetches));
        if (link->stirred || !expects)
            link->quiet_since = clock;
        link->stirred = false;
        const uint64_t quiet = clock - link->quiet_since;
        if (link->closed && quiet > MILLISECONDS_TO_LET_GO) {
            go_down_over(link);
        } else if (iris_link_works(link) && patience && quiet > patience) {
            /* Should it wake, it need not take the closed connection for a death. */
            iris_link_send(link, (iris_link_message){.kind = IRIS_LINK_MESSAGE_GOODBYE}, NULL);
            link->timed_out = patience;
            note_outcome(link, UCS_ERR_TIMED_OUT);
        }
    }
}

static void forget_receives(iris_arrival *arrival)
{
    for (; arrival; arrival = arrival->next)
        if (arrival->receiving)
            finish_receiving(arrival, UCS_ERR_CANCELED);
}

void iris_links_go_down(iris_network *network)
{
    if (network->down)
        return;
    for (iris_peer_link *link = network->first_link; link && !network->leaving; link = link->next)
        if (iris_link_works(link))
            iris_link_send(link, (iris_link_message){.kind = IRIS_LINK_MESSAGE_GOODBYE}, NULL);
    network->down = network->stirred = true;
    bool is_stuck = network->in_ucx;
    for (iris_peer_link *link = network->first_link; link; link = link->next) {
        is_stuck |= link->endpoint.handle && !iris_link_works(link);
        link->closed = true;
        drop_arrivals(network, &link->held);
        drop_arrivals(network, &link->replies);
    }
    if (is_stuck)
        iris_worker_sever(&network->worker);
    for (iris_peer_link *link = network->first_link; link; link = link->next)
        iris_endpoint_abort(&link->endpoint);
    /* This hands back the cancelled requests, which UCX would otherwise warn of. */
    for (int turn = 0; turn < 100 && network->worker.handle; turn++)
        if (!iris_worker_progress(&network->worker) && !network->in_ucx)
            break;
    if (!iris_worker_destroy(&network->worker))
        iris_log(network->parts.logger, IRIS_LOG_WARN, IRIS_STUCK_WORKER);

    for (iris_sending *sending = network->sendings, *next; sending; sending = next) {
        next = sending->next;
        finish_sending(sending);
    }
    for (iris_peer_link *link = network->first_link; link; link = link->next) {
        forget_receives(link->held);
        forget_receives(link->replies);
        drop_arrivals(network, &link->held);
        drop_arrivals(network, &link->replies);
    }
}

iris_status iris_link_explain(const iris_network *network, const iris_peer_link *link)
{
    if (link->timed_out)
        return iris_fail(IRIS_ERR_TIMEOUT,
                         "rank %d has not answered for %g s; check its process, its host and the "
                         "network, or raise IRIS_TIMEOUT",
                         link->rank, (double)link->timed_out / 1e3);
    const int presence = iris_meeting_presence(network->parts.meeting, link->rank);
    if (presence == IRIS_SILENT && link->failure != UCS_OK) {
        iris_fail_ucx(link->failure, "the connection");
        iris_error_prefix("rank %d cannot be reached: ", link->rank);
        return IRIS_ERR_PEER;
    }
    if (presence != IRIS_PRESENT)
        return iris_fail_gone(link->rank, presence);
    if (network->downed_by < 0)
        return iris_fail(IRIS_ERR_PEER, "this rank has left");
    return iris_fail(IRIS_ERR_PEER,
                     "this rank closed all its connections when the one to rank %d failed in "
                     "mid-transfer, so that no late byte can land",
                     network->downed_by);
}
