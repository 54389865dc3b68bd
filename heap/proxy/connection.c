/* Connections: numbering messages, acknowledging them, and noticing that a peer is gone. UCX's
 * callbacks never send; they leave that to the next iris_connections_serve(). */
#include "heap/proxy/state.h"
#include "lib/sanitizer.h"

#include <stdlib.h>
#include <string.h>

/* An ack that nobody waits for rides on the next message, if that comes this soon. */
#define ACK_DELAY 1e-3
#define MILLISECONDS_TO_LET_GO 1000

typedef struct iris_send {
    iris_send_request outgoing;
    struct iris_send *next, **from;
    iris_connection *conn;
    iris_proxy_message message;
    iris_payload payload;
    bool had_to_wait; /* only then can anything be waiting for it */
} iris_send;

/* The race check cannot see through UCX, so every message orders ranks that are threads. */
static char race_token;
static const iris_payload nothing;

static void note_work(iris_connection *conn)
{
    conn->has_work = conn->proxy->has_work = true;
}

static void note_outcome(iris_connection *conn, ucs_status_t outcome)
{
    if (conn->failure == UCS_OK)
        conn->failure = outcome;
    conn->proxy->has_work = true;
}

static void on_endpoint_failure(iris_endpoint *endpoint)
{
    note_outcome((iris_connection *)(void *)endpoint, endpoint->failure);
}

iris_connection *iris_connection_to(iris_proxy *proxy, int rank)
{
    iris_connection *conn = proxy->connections[rank];
    if (conn || !(conn = calloc(1, sizeof *conn)))
        return conn;
    *conn = (iris_connection){.endpoint.on_failure = on_endpoint_failure,
                              .next = proxy->first_connection,
                              .proxy = proxy,
                              .rank = rank,
                              .closed = proxy->down};
    note_work(conn);
    return proxy->connections[rank] = proxy->first_connection = conn;
}

void iris_connection_break(iris_connection *conn)
{
    if (iris_connection_works(conn))
        iris_log(conn->proxy->parts.logger, IRIS_LOG_WARN, "closing the link to rank %d: %s",
                 conn->rank, iris_error_text());
    note_outcome(conn, UCS_ERR_CANCELED);
}

static void release_payload(const iris_payload *payload)
{
    iris_buffer_give_back(payload->pool, payload->owned);
}

static void finish_sending(iris_send *send)
{
    if ((*send->from = send->next))
        send->next->from = send->from;
    send->conn->sends--;
    send->conn->proxy->in_ucx--;
    if (send->payload.sends)
        --*send->payload.sends;
    release_payload(&send->payload);
    free(send);
}

static void on_sent(iris_send_request *outgoing, ucs_status_t outcome)
{
    iris_send *send = (iris_send *)(void *)outgoing;
    if (outcome != UCS_OK || send->had_to_wait)
        note_outcome(send->conn, outcome);
    send->conn->has_work |= outgoing->is_rendezvous;
    finish_sending(send);
}

static void hand_to_ucx(iris_send *send)
{
    iris_connection *conn = send->conn;
    iris_proxy *proxy = conn->proxy;
    const iris_payload *payload = &send->payload;
    const bool by_rdma =
        conn->endpoint.ucx ? conn->endpoint.is_rdma : proxy->worker.context.has_rdma;
    const bool is_fetched = payload->bytes > IRIS_EAGER_BYTES || payload->on_gpu ||
                            (by_rdma && !payload->owned && payload->bytes >= IRIS_RDMA_FETCH_FROM);
    if ((send->next = proxy->sends_in_flight))
        send->next->from = &send->next;
    send->from = &proxy->sends_in_flight;
    proxy->sends_in_flight = send;
    conn->sends++;
    proxy->messages_sent++;
    proxy->in_ucx++;
    if (payload->sends)
        ++*payload->sends;

    send->outgoing = (iris_send_request){on_sent,
                                         &send->message,
                                         sizeof send->message,
                                         payload->data,
                                         payload->bytes,
                                         .is_wireup = send->message.kind == IRIS_PROXY_WIREUP,
                                         .is_rendezvous = is_fetched,
                                         .memory_type = payload->on_gpu ? proxy->gpu_memory_type
                                                                        : UCS_MEMORY_TYPE_HOST};
    iris_race_release(&race_token);
    if (iris_endpoint_send(&conn->endpoint, &send->outgoing))
        send->had_to_wait = true;
}

static void transmit(iris_connection *conn, iris_proxy_message message, const iris_payload *payload)
{
    iris_send *send = iris_connection_works(conn) ? malloc(sizeof *send) : NULL;
    if (send) {
        *send = (iris_send){.conn = conn, .message = message, .payload = *payload};
        hand_to_ucx(send);
    } else {
        note_outcome(conn, UCS_ERR_NO_MEMORY);
        release_payload(payload);
    }
}

static void connect_connection(iris_connection *conn)
{
    iris_proxy *proxy = conn->proxy;
    const iris_first_error before = iris_error_save();
    iris_log(proxy->parts.logger, IRIS_LOG_DEBUG, "connecting to rank %d", conn->rank);
    const iris_status status = iris_endpoint_open(
        &proxy->worker, proxy->addresses + (size_t)conn->rank * proxy->address_room,
        &conn->endpoint);
    if (status == IRIS_ERR_MEMORY || status == IRIS_ERR_SYSTEM)
        iris_connection_break(conn);
    else if (status != IRIS_OK)
        note_outcome(conn, UCS_ERR_UNREACHABLE);
    else if (!conn->endpoint.is_answered)
        transmit(conn, (iris_proxy_message){proxy->rank, IRIS_PROXY_WIREUP}, &nothing);
    iris_error_restore(&before);
}

uint64_t iris_connection_send(iris_connection *conn, iris_proxy_message message,
                              const iris_payload *payload)
{
    message.from = conn->proxy->rank;
    message.number = message.kind < IRIS_PROXY_REPLY ? ++conn->sent : conn->sent;
    message.applied = conn->reported = conn->applied;
    if (message.urgent)
        conn->asked = conn->sent;
    if (iris_connection_works(conn) && !conn->endpoint.handle)
        connect_connection(conn);
    transmit(conn, message, payload ? payload : &nothing);
    return message.number;
}

void iris_connection_request_ack(iris_connection *conn)
{
    if (conn->acknowledged < conn->sent && conn->asked < conn->sent)
        iris_connection_send(conn, (iris_proxy_message){.kind = IRIS_PROXY_ACK, .urgent = true},
                             NULL);
}

static void finish_receiving(iris_receive *receive, ucs_status_t outcome)
{
    receive->receiving = false;
    receive->spoilt = outcome != UCS_OK;
    receive->conn->proxy->must_flush |= receive->goes_to_gpu;
    receive->conn->receives--;
    receive->conn->proxy->in_ucx--;
    note_outcome(receive->conn, outcome);
    note_work(receive->conn);
}

static void on_received(void *request, ucs_status_t outcome, size_t bytes, void *receive)
{
    (void)bytes;
    finish_receiving(receive, outcome);
    iris_ucx.request_free(request);
}

void iris_receive_start(iris_receive *receive, const iris_area *area)
{
    iris_proxy *proxy = receive->conn->proxy;
    receive->goes_to_gpu = !receive->data && area->on_gpu;
    const ucp_request_param_t how = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .cb.recv_am = on_received,
        .user_data = receive,
        .memory_type = receive->goes_to_gpu ? proxy->gpu_memory_type : UCS_MEMORY_TYPE_HOST,
    };
    void *rendezvous = receive->rendezvous;
    receive->rendezvous = NULL;
    receive->receiving = true;
    receive->conn->receives++;
    proxy->in_ucx++;
    ucs_status_ptr_t request = iris_ucx.am_recv_data_nbx(
        proxy->worker.handle, rendezvous, receive->data ? receive->data : area->start,
        receive->bytes, &how);
    if (!UCS_PTR_IS_PTR(request))
        finish_receiving(receive, UCS_PTR_STATUS(request));
}

void iris_receive_free(iris_receive *receive)
{
    iris_buffer_give_back(receive->pool, receive->data);
    free(receive);
}

static ucs_status_t hold(iris_connection *conn, const iris_proxy_message *message, void *data,
                         size_t bytes, bool is_rendezvous)
{
    iris_receive *receive = calloc(1, sizeof *receive);
    if (!receive || (!is_rendezvous && bytes && !(receive->data = malloc(bytes)))) {
        free(receive);
        note_outcome(conn, UCS_ERR_NO_MEMORY);
        return is_rendezvous ? UCS_ERR_NO_MEMORY : UCS_OK;
    }
    if (receive->data)
        memcpy(receive->data, data, bytes);
    receive->conn = conn;
    receive->message = *message;
    receive->bytes = bytes;
    receive->rendezvous = is_rendezvous ? data : NULL;
    iris_receive **place = message->kind == IRIS_PROXY_REPLY ? &conn->replies : &conn->held;
    while (*place && (*place)->message.number <= message->number)
        place = &(*place)->next;
    receive->next = *place;
    *place = receive;
    return is_rendezvous ? UCS_INPROGRESS : UCS_OK;
}

static ucs_status_t on_message(void *user, const void *header, size_t header_bytes, void *data,
                               size_t bytes, const ucp_am_recv_param_t *facts)
{
    iris_proxy *proxy = user;
    const bool is_rendezvous = facts->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    iris_proxy_message message;
    iris_connection *conn = NULL;
    if (header_bytes == sizeof message) {
        memcpy(&message, header, sizeof message);
        if (message.from >= 0 && message.from < proxy->layout->ranks && message.from != proxy->rank)
            conn = iris_connection_to(proxy, message.from);
    }
    /* A rendezvous that is dropped without an error would look delivered to its sender. */
    if (!conn || conn->closed)
        return is_rendezvous ? UCS_ERR_CANCELED : UCS_OK;

    iris_race_acquire(&race_token);
    conn->endpoint.is_answered = true;
    conn->owes_answer |= message.kind == IRIS_PROXY_WIREUP;
    note_work(conn);
    if (message.applied > conn->acknowledged)
        conn->acknowledged = message.applied;
    if (message.urgent && message.number > conn->demanded)
        conn->demanded = message.number;
    if (message.kind >= IRIS_PROXY_WIREUP)
        return UCS_OK;
    if (message.kind == IRIS_PROXY_REPLY && !is_rendezvous)
        iris_proxy_take_reply(conn, &message, data, bytes);
    else if (message.kind == IRIS_PROXY_PUT && !is_rendezvous &&
             message.number == conn->applied + 1)
        iris_proxy_apply_put(conn, &message, data, bytes);
    else
        return hold(conn, &message, data, bytes, is_rendezvous);
    return UCS_OK;
}

iris_status iris_connections_listen(iris_proxy *proxy)
{
    return iris_worker_listen(&proxy->worker, on_message, proxy);
}

static void drop_receives(iris_proxy *proxy, iris_receive **place)
{
    while (*place) {
        iris_receive *receive = *place;
        if (receive->receiving) {
            place = &receive->next;
            continue;
        }
        if (receive->rendezvous)
            iris_ucx.am_data_release(proxy->worker.handle, receive->rendezvous);
        *place = receive->next;
        iris_receive_free(receive);
    }
}

static int presence_after(const iris_connection *conn)
{
    if (!conn->endpoint.is_answered || conn->timed_out)
        return IRIS_SILENT;
    return conn->failure == UCS_ERR_CONNECTION_RESET ? IRIS_DIED : IRIS_CUT_OFF;
}

static void go_down_over(iris_connection *conn)
{
    if (conn->proxy->downed_by < 0)
        conn->proxy->downed_by = conn->rank;
    atomic_store(&conn->proxy->must_go_down, true);
}

static void close_failed(iris_connection *conn)
{
    iris_proxy *proxy = conn->proxy;
    if (!proxy->leaving)
        iris_note_gone(proxy, conn->rank, presence_after(conn));
    /* UCX lets go only of a connection that it has found broken. Closing another endpoint does not
     * stop TCP from delivering what a peer sends when it wakes, and may crash UCX then. A peer that
     * is still there also has to learn that nobody listens. */
    const bool is_broken = conn->endpoint.failure != UCS_OK;
    iris_endpoint_cancel_held(&conn->endpoint);
    if (!is_broken && (conn->receives || conn->sends || !conn->timed_out)) {
        go_down_over(conn);
        return;
    }
    conn->closed = true;
    note_work(conn);
    if (is_broken)
        iris_endpoint_abort(&conn->endpoint);
}

static void serve_connection(iris_connection *conn, bool acks_are_due)
{
    iris_proxy *proxy = conn->proxy;
    /* UCX answers a rendezvous through this rank's own endpoint, so that comes first. */
    if (iris_connection_works(conn) && conn->owes_answer) {
        conn->owes_answer = false;
        iris_connection_send(conn, (iris_proxy_message){.kind = IRIS_PROXY_ACK}, NULL);
    }
    if (!conn->closed && conn->held)
        iris_proxy_apply_held(conn);
    if (iris_connection_works(conn) && conn->replies)
        iris_proxy_fetch_replies(conn);
    if (iris_connection_works(conn) && conn->reported < conn->applied) {
        if (acks_are_due || conn->reported < conn->demanded)
            iris_connection_send(conn, (iris_proxy_message){.kind = IRIS_PROXY_ACK}, NULL);
        else if (proxy->acks_due == 0)
            proxy->acks_due = iris_now() + ACK_DELAY;
    }
    if (!conn->closed && !iris_connection_works(conn))
        close_failed(conn);
    if (conn->closed) {
        drop_receives(proxy, &conn->held);
        drop_receives(proxy, &conn->replies);
    }
}

void iris_connections_serve(iris_proxy *proxy, bool has_work)
{
    const bool acks_are_due = proxy->acks_due != 0 && iris_now() >= proxy->acks_due;
    if (acks_are_due)
        proxy->acks_due = 0;
    else if (!has_work)
        return;
    for (iris_connection *conn = proxy->first_connection; conn; conn = conn->next)
        serve_connection(conn, acks_are_due);
}

/* The deadline counts from the last sign of life, so a long transfer that moves never meets it. */
void iris_connections_tick(iris_proxy *proxy, uint64_t clock)
{
    /* Once the rank's waits are called off, a transfer that stalls must not hold it for long. */
    const bool called_off =
        __atomic_load_n(&proxy->parts.status_page->rank_is_gone, __ATOMIC_RELAXED);
    const uint64_t timeout_ms =
        called_off && !proxy->leaving ? IRIS_LEAST_TIMEOUT_MS : proxy->timeout_ms;
    for (iris_connection *conn = proxy->first_connection; conn; conn = conn->next) {
        const bool expects = conn->sends || conn->receives ||
                             (!conn->closed && (conn->acknowledged < conn->sent || conn->fetches));
        if (conn->has_work || !expects)
            conn->quiet_since = clock;
        conn->has_work = false;
        const uint64_t quiet = clock - conn->quiet_since;
        iris_note_wait(proxy->parts.comm, (double)quiet / 1e3, conn->rank);
        if (conn->closed && quiet > MILLISECONDS_TO_LET_GO) {
            go_down_over(conn);
        } else if (iris_connection_works(conn) && timeout_ms && quiet > timeout_ms) {
            /* Should it wake, it need not take the closed connection for a death. */
            iris_connection_send(conn, (iris_proxy_message){.kind = IRIS_PROXY_DISCONNECT}, NULL);
            conn->timed_out = timeout_ms;
            note_outcome(conn, UCS_ERR_TIMED_OUT);
        }
    }
}

static void forget_receives(iris_receive *receive)
{
    for (; receive; receive = receive->next)
        if (receive->receiving)
            finish_receiving(receive, UCS_ERR_CANCELED);
}

void iris_connections_close(iris_proxy *proxy)
{
    if (proxy->down)
        return;
    for (iris_connection *conn = proxy->first_connection; conn && !proxy->leaving;
         conn = conn->next)
        if (iris_connection_works(conn))
            iris_connection_send(conn, (iris_proxy_message){.kind = IRIS_PROXY_DISCONNECT}, NULL);
    iris_worker_flush(&proxy->worker);
    proxy->down = proxy->has_work = true;
    bool is_stuck = proxy->in_ucx;
    for (iris_connection *conn = proxy->first_connection; conn; conn = conn->next) {
        is_stuck |= conn->endpoint.handle && !iris_connection_works(conn);
        conn->closed = true;
        drop_receives(proxy, &conn->held);
        drop_receives(proxy, &conn->replies);
    }
    if (is_stuck)
        iris_worker_sever(&proxy->worker);
    for (iris_connection *conn = proxy->first_connection; conn; conn = conn->next)
        iris_endpoint_abort(&conn->endpoint);
    /* This hands back the cancelled requests, which UCX would otherwise warn of. */
    for (int turn = 0; turn < 100 && proxy->worker.handle; turn++)
        if (!iris_worker_progress(&proxy->worker) && !proxy->in_ucx)
            break;
    if (!iris_worker_destroy(&proxy->worker))
        iris_log(proxy->parts.logger, IRIS_LOG_WARN, IRIS_STUCK_WORKER);

    for (iris_send *send = proxy->sends_in_flight, *next; send; send = next) {
        next = send->next;
        finish_sending(send);
    }
    for (iris_connection *conn = proxy->first_connection; conn; conn = conn->next) {
        forget_receives(conn->held);
        forget_receives(conn->replies);
        drop_receives(proxy, &conn->held);
        drop_receives(proxy, &conn->replies);
    }
}

iris_status iris_connection_explain(const iris_proxy *proxy, const iris_connection *conn)
{
    if (conn->timed_out)
        return iris_fail(IRIS_ERR_TIMEOUT,
                         "rank %d has not answered for %g s; check its process, its host and the "
                         "network, or raise IRIS_TIMEOUT",
                         conn->rank, (double)conn->timed_out / 1e3);
    const int presence = iris_comm_presence(proxy->parts.comm, conn->rank);
    if (presence == IRIS_SILENT && conn->failure != UCS_OK) {
        iris_fail_ucx(conn->failure, "the connection");
        iris_error_prefix("rank %d cannot be reached: ", conn->rank);
        return IRIS_ERR_PEER;
    }
    if (presence != IRIS_PRESENT)
        return iris_fail_gone(conn->rank, presence);
    if (proxy->downed_by < 0)
        return iris_fail(IRIS_ERR_PEER, "this rank has left");
    return iris_fail(IRIS_ERR_PEER,
                     "this rank closed all its connections when the one to rank %d failed in "
                     "mid-transfer, so that no late byte can land",
                     proxy->downed_by);
}
