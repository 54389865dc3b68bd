/* Serves the kernels' FIFO. Requests to one peer go out in order. Those to different peers do not
 * wait for each other, except that a signal follows every earlier put. */
#include "heap/proxy/state.h"
#include "lib/sanitizer.h"

#include <string.h>

#define CHUNK_BYTES ((size_t)4 << 20)
#define FORWARD (IRIS_WORK_GET_ | IRIS_WORK_PUT_)

static iris_fifo_slot_ *slot_of(const iris_proxy *proxy, uint64_t ticket)
{
    return &proxy->fifo->requests[ticket % IRIS_FIFO_SLOTS_];
}

static iris_operation *operation_of(iris_proxy *proxy, uint64_t ticket)
{
    return &proxy->operations[ticket % IRIS_FIFO_SLOTS_];
}

static uint64_t admitted(const iris_proxy *proxy)
{
    return atomic_load_explicit(&proxy->admitted, memory_order_relaxed);
}

bool iris_proxy_has_request(const iris_proxy *proxy)
{
    const uint64_t next = admitted(proxy);
    return __atomic_load_n(&slot_of(proxy, next)->posted, __ATOMIC_ACQUIRE) == next + 1 &&
           !iris_proxy_was_stuck(proxy);
}

static void fail(iris_proxy *proxy, iris_operation *operation, iris_status status)
{
    const iris_work_request_ *work = &operation->work;
    iris_tree *tree = proxy->trees[operation->team];
    operation->failed = true;
    operation->data_to_issue = operation->signal_to_issue = false;
    /* The library's kernels learn of a lost peer in their waits, and say more. */
    if (!tree || (work->kind & IRIS_WORK_PAIRWISE_ && !iris_connection_works(operation->conn)))
        return;
    if (operation->manner & IRIS_WORK_ATOMIC_)
        iris_error_prefix("an atomic on rank %d failed: ", work->peer);
    else if (work->row_bytes)
        iris_error_prefix(
            "%s %s %s rank %d failed: ", work->kind & IRIS_WORK_GET_ ? "reading" : "writing",
            IRIS_SIZE(work->row_bytes * work->rows), work->kind & IRIS_WORK_GET_ ? "from" : "to",
            work->peer);
    else
        iris_error_prefix("signalling rank %d failed: ", work->peer);
    if (operation->team)
        iris_error_append("; these ranks are numbered among all");
    iris_error_keep(&tree->failure, status);
    tree->doubtful = admitted(proxy);
    __atomic_store_n(&tree->status_page->transfer_failed, 1, __ATOMIC_RELEASE);
}

/* All heaps are alike, so a bad range is found here, by the rank that can mend it. */
static iris_status begin(iris_proxy *proxy, iris_operation *operation, uint64_t ticket)
{
    const iris_work_request_ *work = &operation->work;
    iris_area checked;
    operation->conn = iris_connection_to(proxy, work->peer);
    operation->issued = operation->data_number = operation->last_number = 0;
    operation->data_to_issue = work->row_bytes != 0;
    operation->signal_to_issue = work->signal_op != 0;
    if (work->row_bytes)
        IRIS_TRY(iris_area_in_heap(proxy, work->remote, work->row_bytes, work->rows,
                                   work->remote_stride, &checked));
    if (work->signal_op)
        IRIS_TRY(iris_area_in_heap(proxy, work->signal, 8, 1, 0, &checked));
    if (work->signal_op && work->signal % 8)
        return iris_fail(IRIS_ERR_ARGUMENT, "the signal is not aligned to 8 bytes");
    if (operation->manner & IRIS_WORK_ATOMIC_) {
        operation->local = (iris_area){(char *)&slot_of(proxy, ticket)->old, work->row_bytes, 1};
        return work->remote % work->row_bytes == 0
                   ? IRIS_OK
                   : iris_fail(IRIS_ERR_ARGUMENT, "it is not aligned to %s",
                               IRIS_SIZE(work->row_bytes));
    }
    operation->local =
        (iris_area){proxy->fifo->data[ticket % IRIS_FIFO_SLOTS_], work->row_bytes * work->rows, 1};
    if (!(work->kind & IRIS_WORK_DIRECT_) || work->kind & IRIS_WORK_FILL_ || !work->row_bytes)
        return IRIS_OK;
    return iris_area_anywhere(proxy, (char *)((uintptr_t)proxy->parts.heap->base + work->local),
                              work->row_bytes, operation->manner, &operation->local);
}

/* A team's kernels name ranks by its own numbers. Returns false if that team is gone. */
static bool renumber(const iris_proxy *proxy, iris_operation *operation)
{
    iris_work_request_ *work = &operation->work;
    const iris_tree *tree = proxy->trees[work->peer >> IRIS_TEAM_SHIFT_];
    work->peer %= 1 << IRIS_TEAM_SHIFT_;
    if (!tree || work->peer >= tree->comm->size || work->second_peer >= tree->comm->size)
        return false;
    operation->team = (int)(tree->id % IRIS_TEAM_IDS);
    work->peer = iris_root_rank(tree->comm, work->peer);
    work->second_peer = iris_root_rank(tree->comm, work->second_peer);
    return true;
}

static bool admit_requests(iris_proxy *proxy)
{
    const uint64_t first = admitted(proxy);
    for (uint64_t ticket = first; iris_proxy_has_request(proxy); ticket++) {
        iris_operation *operation = operation_of(proxy, ticket);
        iris_race_acquire(&slot_of(proxy, ticket)->posted);
        *operation = (iris_operation){slot_of(proxy, ticket)->work};
        operation->manner = operation->work.kind & ~(IRIS_WORK_DEFERRED_ - 1U);
        operation->work.kind -= operation->manner;
        if (!(operation->work.kind & IRIS_WORK_PAIRWISE_))
            atomic_store_explicit(&proxy->to_sync, ticket + 1, memory_order_relaxed);
        atomic_store_explicit(&proxy->admitted, ticket + 1, memory_order_release);
        const iris_status status =
            renumber(proxy, operation)
                ? begin(proxy, operation, ticket)
                : iris_fail(IRIS_ERR_ARGUMENT, "the kernel's team has been finalized");
        if (status != IRIS_OK)
            fail(proxy, operation, status);
    }
    return admitted(proxy) != first;
}

static iris_area next_chunk(const iris_proxy *proxy, const iris_operation *operation)
{
    /* The peer's GPU memory may need a bounce buffer, even if this rank's does not. */
    const size_t most = proxy->on_gpu ? IRIS_BOUNCE_BYTES : CHUNK_BYTES;
    iris_area chunk = operation->local;
    chunk.start += operation->issued;
    chunk.row_bytes -= operation->issued;
    if (chunk.row_bytes > most)
        chunk.row_bytes = most;
    return chunk;
}

/* Only a tile that fits a slot has several rows, so a larger one is cut by its bytes alone. */
static iris_proxy_message message_for(iris_operation *operation, enum iris_proxy_message_kind kind,
                                      size_t bytes)
{
    const iris_work_request_ *work = &operation->work;
    const iris_proxy_message message = {.kind = (uint8_t)kind,
                                        .offset = work->remote + operation->issued,
                                        .row_bytes = work->rows > 1 ? work->row_bytes : bytes,
                                        .rows = work->rows,
                                        .stride = work->remote_stride};
    operation->issued += bytes;
    operation->data_to_issue = operation->issued < operation->local.row_bytes;
    return message;
}

static void attach_signal(iris_operation *operation, iris_proxy_message *message)
{
    message->signal = operation->work.signal;
    message->value = operation->work.value;
    message->signal_op = (uint16_t)operation->work.signal_op;
    operation->signal_to_issue = false;
}

/* An ack costs a message, so it is asked for at once only when something is likely to wait for it.
 */
static bool wants_ack_soon(const iris_operation *operation)
{
    const iris_work_request_ *work = &operation->work;
    return work->kind & IRIS_WORK_DIRECT_ ||
           (work->row_bytes && !(work->kind & IRIS_WORK_PAIRWISE_) &&
            !(operation->manner & IRIS_WORK_DEFERRED_));
}

static iris_status issue_puts(iris_proxy *proxy, iris_operation *operation, bool may_signal)
{
    while (operation->data_to_issue && operation->sends < IRIS_CHUNKS_IN_FLIGHT) {
        const iris_area chunk = next_chunk(proxy, operation);
        iris_payload payload;
        if (iris_area_needs_bounce(&chunk) && !proxy->own_buffers.count)
            return IRIS_OK;
        IRIS_TRY(iris_area_pack(proxy, &chunk, &proxy->own_buffers, &payload));
        payload.sends = &operation->sends;
        iris_proxy_message message = message_for(operation, IRIS_PROXY_PUT, chunk.row_bytes);
        if (!operation->data_to_issue && operation->signal_to_issue && may_signal)
            attach_signal(operation, &message);
        message.urgent =
            operation->signal_to_issue || (!operation->data_to_issue && wants_ack_soon(operation));
        operation->data_number = operation->last_number =
            iris_connection_send(operation->conn, message, &payload);
    }
    if (!operation->data_to_issue && operation->signal_to_issue && may_signal) {
        iris_proxy_message message = {.kind = IRIS_PROXY_PUT, .urgent = wants_ack_soon(operation)};
        attach_signal(operation, &message);
        operation->last_number = iris_connection_send(operation->conn, message, NULL);
    }
    return IRIS_OK;
}

static void issue_gets(iris_proxy *proxy, iris_operation *operation)
{
    for (int i = 0; i < IRIS_CHUNKS_IN_FLIGHT && operation->data_to_issue; i++) {
        iris_fetch *fetch = &operation->fetches[i];
        if (fetch->wanted)
            continue;
        /* The bounce buffer is taken now, so that a reply never waits for one. */
        fetch->area = next_chunk(proxy, operation);
        if (iris_area_needs_bounce(&fetch->area) &&
            !(fetch->bounce = iris_bounce_take(&proxy->own_buffers)))
            return;
        fetch->wanted = true;
        operation->conn->fetches++;
        iris_proxy_message message = message_for(operation, IRIS_PROXY_GET, fetch->area.row_bytes);
        message.value =
            (uint64_t)(operation - proxy->operations) * IRIS_CHUNKS_IN_FLIGHT + (uint64_t)i;
        if (operation->manner & IRIS_WORK_ATOMIC_) {
            message.kind = IRIS_PROXY_ATOMIC;
            message.signal_op = (uint16_t)(operation->manner >> IRIS_WORK_OP_SHIFT_);
            message.stride = operation->work.value;
            message.signal = operation->work.signal;
        }
        iris_connection_send(operation->conn, message, NULL);
    }
}

static void issue_fill(iris_operation *operation)
{
    iris_proxy_message message =
        message_for(operation, IRIS_PROXY_FILL, operation->local.row_bytes);
    message.value = operation->work.value;
    message.urgent = true;
    operation->last_number = iris_connection_send(operation->conn, message, NULL);
}

static void end_fetch(iris_connection *conn, iris_fetch *fetch)
{
    iris_buffer_give_back(&conn->proxy->own_buffers, fetch->bounce);
    *fetch = (iris_fetch){0};
    conn->fetches--;
    conn->proxy->has_work = true;
}

static iris_operation *operation_for(iris_connection *conn, const iris_proxy_message *reply)
{
    return operation_of(conn->proxy, reply->value / IRIS_CHUNKS_IN_FLIGHT);
}

/* NULL, with the connection broken, if no such reply was asked for. */
static iris_fetch *fetch_for(iris_connection *conn, const iris_proxy_message *reply, size_t bytes)
{
    iris_operation *operation = operation_for(conn, reply);
    iris_fetch *fetch = &operation->fetches[reply->value % IRIS_CHUNKS_IN_FLIGHT];
    if (operation->conn == conn && fetch->wanted && fetch->area.row_bytes == bytes)
        return fetch;
    iris_error_set("it sent a reply that was not asked for");
    iris_connection_break(conn);
    return NULL;
}

/* `data` is NULL if it was fetched into place. */
void iris_proxy_take_reply(iris_connection *conn, const iris_proxy_message *reply, const char *data,
                           size_t bytes)
{
    iris_fetch *fetch = fetch_for(conn, reply, bytes);
    if (!fetch)
        return;
    const iris_status status =
        data ? iris_area_write(conn->proxy, &fetch->area, data) : iris_gpu_flush(conn->proxy);
    if (status != IRIS_OK)
        fail(conn->proxy, operation_for(conn, reply), status);
    end_fetch(conn, fetch);
}

static void start_reply(iris_receive *receive)
{
    iris_connection *conn = receive->conn;
    iris_fetch *fetch = fetch_for(conn, &receive->message, receive->bytes);
    if (!fetch)
        return;
    if (fetch->bounce) {
        receive->data = fetch->bounce;
        receive->pool = &conn->proxy->own_buffers;
        fetch->bounce = NULL;
    } else if (fetch->area.is_bounced && !iris_receive_allocate(receive)) {
        return;
    }
    iris_receive_start(receive, &fetch->area);
}

void iris_proxy_fetch_replies(iris_connection *conn)
{
    for (iris_receive **place = &conn->replies; *place && iris_connection_works(conn);) {
        iris_receive *receive = *place;
        if (receive->rendezvous)
            start_reply(receive);
        if (receive->receiving || !iris_connection_works(conn)) {
            place = &receive->next;
            continue;
        }
        iris_proxy_take_reply(conn, &receive->message, receive->data, receive->bytes);
        *place = receive->next;
        iris_receive_free(receive);
    }
}

/* The requests so far in a pass that may not have taken effect, of those whose kernels have not
 * waited for them yet. */
typedef struct open_requests {
    iris_connection *conn; /* NULL: none */
    bool are_unordered;    /* sending on that connection is not enough to follow them */
} open_requests;

static bool is_open_put(const iris_operation *operation)
{
    const uint32_t kind = operation->work.kind;
    return (kind == IRIS_WORK_PUT_ ||
            (kind & IRIS_WORK_PUT_ && operation->manner & IRIS_WORK_DEFERRED_)) &&
           operation->conn && !operation->failed &&
           (operation->data_to_issue || operation->conn->acknowledged < operation->data_number);
}

static bool may_follow(const open_requests *earlier, const iris_connection *conn)
{
    return !earlier->are_unordered && (!earlier->conn || earlier->conn == conn);
}

static void note_open(open_requests *earlier, iris_connection *conn, bool is_unordered)
{
    earlier->are_unordered |= is_unordered || (earlier->conn && earlier->conn != conn);
    earlier->conn = conn;
}

/* Signals follow the data, and an atomic that releases follows signals too. */
typedef struct pass {
    open_requests data, data_and_signals;
} pass;

static void ask_for_acks(iris_proxy *proxy, uint64_t end, bool only_for_puts)
{
    for (uint64_t ticket = proxy->retired; ticket < end; ticket++) {
        iris_operation *operation = operation_of(proxy, ticket);
        if (!operation->finished && iris_connection_works(operation->conn) &&
            operation->last_number > operation->conn->asked &&
            (!only_for_puts || is_open_put(operation)))
            iris_connection_request_ack(operation->conn);
    }
}

static iris_status issue(iris_proxy *proxy, uint64_t ticket, const pass *earlier)
{
    iris_operation *operation = operation_of(proxy, ticket);
    const uint32_t kind = operation->work.kind;
    if (operation->manner & IRIS_WORK_RELEASE_ &&
        !may_follow(&earlier->data_and_signals, operation->conn)) {
        ask_for_acks(proxy, ticket, false);
        return IRIS_OK;
    }
    if (kind & IRIS_WORK_GET_) {
        issue_gets(proxy, operation);
        return IRIS_OK;
    }
    if (kind & IRIS_WORK_FILL_) {
        issue_fill(operation);
        return IRIS_OK;
    }
    if (!operation->signal_to_issue || kind & IRIS_WORK_PAIRWISE_)
        return issue_puts(proxy, operation, true);
    const iris_tree *tree = proxy->trees[operation->team];
    const bool is_held_back = !tree || tree->failure.status != IRIS_OK || ticket < tree->doubtful;
    /* The data still goes, since a peer that counts takes a later signal for this one. */
    if (is_held_back && !(tree && operation->data_to_issue))
        return iris_fail(IRIS_ERR_PEER, "an earlier transfer had failed, so no signal was sent");
    const bool may_signal = !is_held_back && may_follow(&earlier->data, operation->conn);
    if (!may_signal)
        ask_for_acks(proxy, ticket, true);
    return issue_puts(proxy, operation, may_signal);
}

static bool is_fetching(const iris_operation *operation)
{
    bool fetching = false;
    for (int i = 0; i < IRIS_CHUNKS_IN_FLIGHT; i++)
        fetching |= operation->fetches[i].wanted;
    return fetching;
}

static bool has_arrived(const iris_operation *operation)
{
    return !operation->data_to_issue && !operation->signal_to_issue && !is_fetching(operation) &&
           operation->conn->acknowledged >= operation->last_number;
}

/* A failed operation ends only once UCX has let go of its memory. */
static bool has_ended(iris_operation *operation)
{
    iris_connection *conn = operation->conn;
    if (!operation->failed)
        return has_arrived(operation) && !operation->sends;
    for (int i = 0; i < IRIS_CHUNKS_IN_FLIGHT; i++)
        if (operation->fetches[i].wanted && conn->closed && !conn->receives)
            end_fetch(conn, &operation->fetches[i]);
    return !operation->sends && !is_fetching(operation);
}

static void turn_into_put(iris_proxy *proxy, uint64_t ticket)
{
    iris_operation *operation = operation_of(proxy, ticket);
    iris_work_request_ *work = &operation->work;
    work->kind = IRIS_WORK_PUT_;
    work->peer = work->second_peer;
    work->remote = work->local;
    const iris_status status = begin(proxy, operation, ticket);
    if (status != IRIS_OK)
        fail(proxy, operation, status);
    proxy->has_work = true;
}

static void finish(iris_proxy *proxy, uint64_t ticket)
{
    iris_operation *operation = operation_of(proxy, ticket);
    /* The kernel copies the slot whatever the outcome, and must not get another request's bytes. */
    if (operation->failed && operation->work.kind == IRIS_WORK_GET_) {
        memset(proxy->fifo->data[ticket % IRIS_FIFO_SLOTS_], 0, IRIS_SLOT_BYTES_);
        slot_of(proxy, ticket)->old = operation->work.signal;
    }
    const iris_tree *tree = operation->failed ? proxy->trees[operation->team] : NULL;
    if (tree && ticket >= tree->status_page->failed_ticket &&
        !(operation->work.kind & IRIS_WORK_PAIRWISE_))
        __atomic_store_n(&tree->status_page->failed_ticket, ticket + 1, __ATOMIC_RELAXED);
    operation->finished = true;
    iris_race_release(&slot_of(proxy, ticket)->done);
    __atomic_store_n(&slot_of(proxy, ticket)->done, ticket + 1, __ATOMIC_RELEASE);
}

static void advance(iris_proxy *proxy, uint64_t ticket, pass *earlier)
{
    iris_operation *operation = operation_of(proxy, ticket);
    iris_connection *conn = operation->conn;
    iris_status status = IRIS_OK;
    if (!conn) {
        fail(proxy, operation, iris_fail_no_memory());
        finish(proxy, ticket);
        return;
    }
    if (!operation->failed && conn->closed && !has_arrived(operation))
        status = iris_connection_explain(proxy, conn);
    else if ((operation->data_to_issue || operation->signal_to_issue) &&
             conn->blocked_in_pass != proxy->passes)
        status = issue(proxy, ticket, earlier);
    if (status != IRIS_OK)
        fail(proxy, operation, status);
    if (operation->data_to_issue || operation->signal_to_issue)
        conn->blocked_in_pass = proxy->passes;
    if (!has_ended(operation)) {
        const uint32_t kind = operation->work.kind;
        /* The peer may still be sending a get's data when the next message takes effect. */
        const bool is_open_get = kind & IRIS_WORK_GET_ && operation->manner & IRIS_WORK_DEFERRED_;
        if (is_open_get || is_open_put(operation))
            note_open(&earlier->data, conn, is_open_get);
        if (kind == IRIS_WORK_PUT_ || operation->manner & IRIS_WORK_DEFERRED_)
            note_open(&earlier->data_and_signals, conn, is_open_get);
        return;
    }
    if (operation->work.kind == FORWARD && !operation->failed) {
        turn_into_put(proxy, ticket);
        return;
    }
    finish(proxy, ticket);
}

static bool retire_requests(iris_proxy *proxy)
{
    const uint64_t first = proxy->retired;
    for (; proxy->retired < admitted(proxy); proxy->retired++) {
        const iris_operation *operation = operation_of(proxy, proxy->retired);
        const uint64_t *taken = &slot_of(proxy, proxy->retired)->taken;
        if (!operation->finished || (operation->work.kind == IRIS_WORK_GET_ &&
                                     __atomic_load_n(taken, __ATOMIC_ACQUIRE) <= proxy->retired))
            break;
        iris_race_acquire(taken);
    }
    if (proxy->retired == first)
        return false;
    iris_race_release(&proxy->fifo->retired);
    __atomic_store_n(&proxy->fifo->retired, proxy->retired, __ATOMIC_RELEASE);
    return true;
}

bool iris_proxy_issue(iris_proxy *proxy, bool has_work)
{
    const bool took = admit_requests(proxy);
    if (took || has_work) {
        pass earlier = {{0}};
        proxy->passes++;
        for (uint64_t ticket = proxy->retired; ticket < admitted(proxy); ticket++)
            if (!operation_of(proxy, ticket)->finished)
                advance(proxy, ticket, &earlier);
    }
    const bool retired = retire_requests(proxy);
    const uint64_t awaited = __atomic_load_n(&proxy->fifo->awaited, __ATOMIC_RELAXED);
    if (awaited > proxy->retired && (took || has_work || awaited != proxy->awaited))
        ask_for_acks(proxy, awaited < admitted(proxy) ? awaited : admitted(proxy), false);
    proxy->awaited = awaited;
    return took || retired;
}
