/* Serves the peers' messages. Each takes effect only after all before it on its connection, which
 * is how data precedes its signal on any transport. */
#include "heap/proxy/state.h"

#include <stdlib.h>

static iris_status area_of(const iris_connection *conn, const iris_proxy_message *message,
                           iris_area *out)
{
    return iris_area_in_heap(conn->proxy, message->offset, message->row_bytes, message->rows,
                             message->stride, out);
}

static iris_status area_for_data(const iris_connection *conn, const iris_proxy_message *message,
                                 size_t bytes, iris_area *out)
{
    IRIS_TRY(area_of(conn, message, out));
    if (iris_area_bytes(out) != bytes)
        return iris_fail(IRIS_ERR_MISMATCH, "it announced %s and sent %s",
                         IRIS_SIZE(iris_area_bytes(out)), IRIS_SIZE(bytes));
    return IRIS_OK;
}

static iris_status put(iris_connection *conn, const iris_proxy_message *message, const char *data,
                       size_t bytes)
{
    iris_area area;
    if (data && bytes) {
        IRIS_TRY(area_for_data(conn, message, bytes, &area));
        IRIS_TRY(iris_area_write(conn->proxy, &area, data));
    } else if (bytes) {
        IRIS_TRY(iris_gpu_flush(conn->proxy));
    }
    if (!message->signal_op)
        return IRIS_OK;
    IRIS_TRY(iris_area_in_heap(conn->proxy, message->signal & ~7ULL, 8, 1, 0, &area));
    return iris_word_signal(conn->proxy, (uint64_t *)(void *)area.start, message->value,
                            message->signal_op);
}

/* A message that fails is never acknowledged, and nothing after it takes effect. */
static void conclude(iris_connection *conn, iris_status status)
{
    if (status == IRIS_OK)
        conn->applied++;
    else
        iris_connection_break(conn);
}

/* `data` is NULL if it was fetched into place. */
void iris_proxy_apply_put(iris_connection *conn, const iris_proxy_message *message,
                          const char *data, size_t bytes)
{
    conclude(conn, put(conn, message, data, bytes));
}

static iris_status reply(iris_connection *conn, const iris_proxy_message *get)
{
    iris_proxy *proxy = conn->proxy;
    iris_area area;
    iris_payload payload;
    IRIS_TRY(area_of(conn, get, &area));
    if (iris_area_needs_bounce(&area) && !proxy->serving_buffers.count)
        return IRIS_PENDING;
    IRIS_TRY(iris_area_pack(proxy, &area, &proxy->serving_buffers, &payload));
    iris_connection_send(conn, (iris_proxy_message){.kind = IRIS_PROXY_REPLY, .value = get->value},
                         &payload);
    return IRIS_OK;
}

static iris_status take_note(const iris_receive *receive)
{
    const iris_proxy *proxy = receive->conn->proxy;
    if (receive->bytes != sizeof(iris_note))
        return iris_fail(IRIS_ERR_MISMATCH, "its part in creating a team is malformed");
    iris_rendezvous_deliver(proxy->parts.rendezvous, receive->conn->rank, proxy->rank,
                            (const iris_note *)(const void *)receive->data);
    return IRIS_OK;
}

static iris_status reply_to_atomic(iris_connection *conn, const iris_proxy_message *atomic)
{
    iris_area area;
    IRIS_TRY(iris_area_in_heap(conn->proxy, atomic->offset, atomic->row_bytes, 1, 0, &area));
    uint64_t *old = malloc(sizeof *old);
    const iris_status status =
        old ? iris_word_apply(conn->proxy, area.start, area.row_bytes, atomic->signal_op,
                              atomic->stride, atomic->signal, old)
            : iris_fail_no_memory();
    if (status == IRIS_OK)
        iris_connection_send(conn,
                             (iris_proxy_message){.kind = IRIS_PROXY_REPLY, .value = atomic->value},
                             &(iris_payload){old, area.row_bytes, .owned = old});
    else
        free(old);
    return status;
}

static iris_status apply(iris_receive *receive)
{
    iris_connection *conn = receive->conn;
    const iris_proxy_message *message = &receive->message;
    iris_area area;
    switch (message->kind) {
    case IRIS_PROXY_PUT:
        return put(conn, message, receive->data, receive->bytes);
    case IRIS_PROXY_GET:
        return reply(conn, message);
    case IRIS_PROXY_ATOMIC:
        return reply_to_atomic(conn, message);
    case IRIS_PROXY_FILL:
        IRIS_TRY(area_of(conn, message, &area));
        return iris_area_fill(conn->proxy, &area, (int)(message->value & 0xff));
    case IRIS_PROXY_NOTE:
        return take_note(receive);
    case IRIS_PROXY_QUESTION:
    case IRIS_PROXY_ANSWER:
        return iris_inquiry_receive(receive);
    default:
        return iris_tree_receive(receive);
    }
}

bool iris_receive_allocate(iris_receive *receive)
{
    if ((receive->data = malloc(receive->bytes + 1)))
        return true;
    (void)iris_fail_no_memory();
    iris_connection_break(receive->conn);
    return false;
}

static void start_fetching(iris_receive *receive)
{
    iris_connection *conn = receive->conn;
    iris_area area = {0};
    const bool is_put = receive->message.kind == IRIS_PROXY_PUT;
    if (is_put && area_for_data(conn, &receive->message, receive->bytes, &area) != IRIS_OK) {
        iris_connection_break(conn);
        return;
    }
    if (iris_area_needs_bounce(&area) && receive->bytes <= IRIS_BOUNCE_BYTES) {
        if (!(receive->data = iris_bounce_take(&conn->proxy->serving_buffers)))
            return;
        receive->pool = &conn->proxy->serving_buffers;
    } else if ((!is_put || area.is_bounced || area.rows > 1) && !iris_receive_allocate(receive)) {
        return;
    }
    iris_receive_start(receive, &area);
}

/* A put's data may be fetched early if only puts to other bytes come before it. */
static bool may_start_early(const iris_receive *receive)
{
    const iris_proxy_message *late = &receive->message;
    for (const iris_receive *each = receive->conn->held; each != receive; each = each->next) {
        const iris_proxy_message *early = &each->message;
        if (late->kind != IRIS_PROXY_PUT || early->kind != IRIS_PROXY_PUT || each->rendezvous ||
            early->rows > 1 || late->offset - early->offset < early->row_bytes ||
            early->offset - late->offset < late->row_bytes ||
            (early->signal_op && early->signal + 8 - late->offset < late->row_bytes + 8))
            return false;
    }
    return true;
}

static void fetch_rendezvous(iris_connection *conn)
{
    uint64_t number = conn->applied + 1;
    for (iris_receive *receive = conn->held;
         receive && receive->message.number == number &&
         number - conn->applied <= IRIS_CHUNKS_IN_FLIGHT && iris_connection_works(conn);
         receive = receive->next, number++)
        if (receive->rendezvous && may_start_early(receive))
            start_fetching(receive);
}

/* What came whole before a connection failed still counts: a peer's disconnect message is among it.
 */
static bool is_ready(const iris_connection *conn)
{
    const iris_receive *receive = conn->held;
    return receive && receive->message.number == conn->applied + 1 && !receive->rendezvous &&
           !receive->receiving && !receive->spoilt;
}

void iris_proxy_apply_held(iris_connection *conn)
{
    for (fetch_rendezvous(conn); is_ready(conn); fetch_rendezvous(conn)) {
        iris_receive *receive = conn->held;
        const iris_status status = apply(receive);
        if (status == IRIS_PENDING)
            return;
        conn->held = receive->next;
        iris_receive_free(receive);
        conclude(conn, status);
        conn->proxy->has_work = true;
    }
}
